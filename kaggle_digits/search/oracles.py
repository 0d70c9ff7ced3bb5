"""keras-tuner's oracles. This imports TensorFlow, so they are queried in a subprocess."""

import math
import sys
from typing import Any

import keras_tuner

from kaggle_digits.config.space import Choices, Params, Range, SearchSpace
from kaggle_digits.search.request import STARTUP_TRIALS, SuggestRequest, TrialPending

FAILED_LOSS = 1e9  # a FAILED status would make the bracket skip its last round


def query_oracle(request: SuggestRequest) -> Params | TrialPending | None:
    experiment = request.experiment
    if experiment.algorithm == "hyperband":
        return _query_hyperband(request)
    if experiment.algorithm == "bayesian":
        oracle_class = keras_tuner.oracles.BayesianOptimizationOracle
        oracle = _create_oracle(
            oracle_class, experiment.space, request.seed, num_initial_points=STARTUP_TRIALS
        )
    else:
        oracle = _create_oracle(
            keras_tuner.oracles.RandomSearchOracle, experiment.space, request.seed
        )
    oracle.max_trials = sys.maxsize
    for number, (params, loss) in enumerate(request.impute_losses()):
        values = oracle.hyperparameters.copy()
        values.values = _encode_params(experiment.space, params)
        past_trial = keras_tuner.engine.trial.Trial(
            values, f"observed {number}", status="COMPLETED"
        )
        # The logarithm keeps one bad trial from flattening the rest.
        past_trial.score = math.log(loss + 1e-9)
        oracle.trials[past_trial.trial_id] = past_trial
    trial = oracle.create_trial("asking")
    return (
        _decode_params(experiment.space, trial.hyperparameters.values)
        if trial.status == "RUNNING"
        else None
    )


def _query_hyperband(request: SuggestRequest) -> Params | TrialPending | None:
    """Replay the brackets from the start, until the oracle requests a trial that has not run.

    A promoted trial trains from scratch, so that it gets a complete learning rate schedule.
    """
    experiment = request.experiment
    oracle = _create_oracle(
        keras_tuner.oracles.HyperbandOracle,
        experiment.space,
        1 + 1_000_003 * experiment.tune.seed,  # 0 means unseeded, and adjacent seeds overlap
        max_epochs=experiment.build_config(experiment.get_default_params()).epochs,
        hyperband_iterations=None,
    )
    if experiment.space.size < oracle._get_size(oracle._get_num_brackets() - 1, 0):
        return None  # the space cannot fill one round, so each trial gets all epochs
    # `run` adds other values to every trial.
    known, search_names = ({}, [*experiment.space, "epochs"])
    for observation in request.history:
        known[
            experiment.build_config(
                {param: v for param, v in observation.params.items() if param in search_names}
            ).key
        ] = observation.loss
    unfinished = None  # the round that a running trial is in
    while (trial := oracle.create_trial(str(len(oracle.trials)))).status == "RUNNING":
        values = trial.hyperparameters.values
        stage = values["tuner/bracket"], values["tuner/round"]
        # The oracle would start a new bracket instead of waiting.
        if unfinished not in (None, stage):
            return TrialPending()
        params = _decode_params(experiment.space, values) | {"epochs": values["tuner/epochs"]}
        key = experiment.build_config(params).key
        if key not in known:
            return params
        if (loss := known[key]) is None:
            unfinished = stage
        else:
            oracle.update_trial(trial.trial_id, {"loss": min(loss, FAILED_LOSS)})
            trial.status = "COMPLETED"
            oracle.end_trial(trial)
    return TrialPending() if unfinished else None


def _find_stepped_ranges(space: SearchSpace) -> dict[str, Range]:
    """Return the ranges that the oracle gets as step counts, as its own sums can miss `high`."""
    return {
        name: dimension
        for name, dimension in space.items()
        if isinstance(dimension, Range) and dimension.step and not dimension.log
    }


def _encode_params(space: SearchSpace, params: Params) -> Params:
    steps = {
        name: round(dimension.get_fraction(params[name]) * (dimension.size - 1))
        for name, dimension in _find_stepped_ranges(space).items()
    }
    return space.encode_params(params) | steps


def _decode_params(space: SearchSpace, values: Params) -> Params:
    stepped_values = {
        name: dimension.interpolate_value(values[name] / (dimension.size - 1))
        for name, dimension in _find_stepped_ranges(space).items()
    }
    return space.decode_params(values | stepped_values)


def _create_oracle(oracle_class: Any, space: SearchSpace, seed: int, **options: Any) -> Any:
    declared = keras_tuner.HyperParameters()
    for name, dimension in space.items():
        if isinstance(dimension, Choices):
            declared.Choice(name, list(map(dimension.encode_value, dimension.options)))
        elif name in _find_stepped_ranges(space):
            declared.Int(name, 0, int(dimension.size) - 1)
        else:  # `decode_value` rounds integers
            declared.Float(
                name, dimension.low, dimension.high, sampling="log" if dimension.log else "linear"
            )
    objective = keras_tuner.Objective("loss", "min")
    oracle = oracle_class(objective=objective, hyperparameters=declared, seed=seed, **options)
    oracle.verbose = 0
    oracle.save = oracle._save_trial = lambda *_: None  # trials are stored only in the trial store
    return oracle
