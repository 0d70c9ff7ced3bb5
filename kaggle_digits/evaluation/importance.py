"""Hyperparameter importance."""

import warnings
from collections.abc import Sequence
from typing import Any

from kaggle_digits.config.space import Choices, Range, SearchSpace
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.trials.studies import build_study, import_optuna
from kaggle_digits.trials.trial import Trial

MIN_TRIALS = 5
TARGET_QUANTILE = 0.3  # the fraction of trials that count as good; high, since searches are short


def compute_importances(trials: Sequence[Trial], scorer: Scorer) -> dict[str, float]:
    """Return Optuna's PED-ANOVA importances for the validation loss, largest first."""
    columns = find_varied_params(trials)
    if len(trials) < MIN_TRIALS or len(columns) < 2:
        return {}
    space = SearchSpace({name: _infer_dimension(values) for name, values in columns.items()})
    param_sets = (
        dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
    )
    study = build_study(space, zip(param_sets, get_shared_fold_losses(trials, scorer), strict=True))
    with import_optuna() as optuna, warnings.catch_warnings(action="ignore"):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=TARGET_QUANTILE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def get_shared_fold_losses(trials: Sequence[Trial], scorer: Scorer) -> list[float]:
    folds = min(trial.fold_count for trial in trials)
    return [float(scorer.get_score_and_loss(trial, folds)[1]) for trial in trials]


def find_varied_params(trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """Map each searched parameter that varies between `trials` to its values."""
    param_sets = [trial.params | trial.sampled_params for trial in trials]
    names = dict.fromkeys(name for trial in trials for name in trial.sampled_params)
    columns = {name: [params.get(name, "unset") for params in param_sets] for name in names}
    return {name: values for name, values in columns.items() if len(set(map(str, values))) > 1}


def is_numeric(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _infer_dimension(values: list[Any]) -> Choices | Range:
    if not is_numeric(values):
        return Choices(list({repr(value): value for value in values}.values()))
    return Range(min(values), max(values), log=0 < 30 * min(values) < max(values))
