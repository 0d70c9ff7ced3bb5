"""The searcher interface, which hides the differences between tuners and algorithms."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.space import Params, Range
from kaggle_digits.errors import RunError, suggest_name
from kaggle_digits.execution.worker import TaskFailedError
from kaggle_digits.search.request import STARTUP_TRIALS, Observation, SuggestRequest, TrialPending
from kaggle_digits.settings import ProblemCollector
from kaggle_digits.trials.studies import build_study, import_optuna, to_distributions

MAX_SUGGESTIONS = 3

SubprocessRunner = Callable[[Callable[..., Any]], Any]  # runs a task in an auxiliary process


@dataclass(frozen=True)
class Searcher(ABC):
    experiment: Experiment
    controlled_params: ClassVar[
        tuple[str, ...]
    ] = ()  # the parameters that it sets, outside the space

    @abstractmethod
    def ask(self, request: SuggestRequest, run_in_subprocess: SubprocessRunner) -> Params | None:
        """Return the next parameters, or None. Raises TrialPending to await a running trial."""

    def check_experiment(self, problems: ProblemCollector) -> None:
        """Add a problem for each setting of the experiment that this searcher does not support."""
        return

    @property
    def max_trials(self) -> float:
        return math.inf if self.controlled_params else self.experiment.space.size

    def iter_candidates(
        self, history: list[Observation], run_in_subprocess: SubprocessRunner
    ) -> Iterator[Params]:
        """Yield parameters to try, best first. A finite space is eventually enumerated in full."""
        experiment, space = self.experiment, self.experiment.space
        yield experiment.get_default_params()
        rng = random.Random(f"{experiment.tune.seed} {len(history)}")
        for _ in range(MAX_SUGGESTIONS if space else 0):
            if params := self.ask(
                SuggestRequest(experiment, history, rng.randrange(1, 2**31)), run_in_subprocess
            ):
                yield params
        # Searchers repeat suggestions in a discrete space, increasingly as it is exhausted.
        yield from (space.sample_params(rng) for _ in range(100))
        if space.size < math.inf:
            yield from space.iter_grid()


class GridSearcher(Searcher):
    def ask(self, request: SuggestRequest, run_in_subprocess: SubprocessRunner) -> Params | None:
        tried = [observation.params for observation in request.history]
        return next(
            (params for params in self.experiment.space.iter_grid() if params not in tried), None
        )

    def check_experiment(self, problems: ProblemCollector) -> None:
        for name, dimension in self.experiment.space.items():
            if isinstance(dimension, Range) and not dimension.step:
                problems.add_problem(f"search.{name}", "a grid needs a list of choices, or a step.")


class OptunaSearcher(Searcher):
    def ask(self, request: SuggestRequest, run_in_subprocess: SubprocessRunner) -> Params | None:
        space = self.experiment.space
        with import_optuna() as optuna:
            study = build_study(
                space, request.impute_losses(), self.create_sampler(optuna, request.seed)
            )
            return space.decode_params(study.ask(to_distributions(space)).params)

    def create_sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.RandomSampler(seed)


class TpeSearcher(OptunaSearcher):
    """Its start-up trials perturb the best trial, since the defaults beat most random samples."""

    def ask(self, request: SuggestRequest, run_in_subprocess: SubprocessRunner) -> Params | None:
        space, startup_index = self.experiment.space, len(request.history) - 1
        if not 0 <= startup_index < STARTUP_TRIALS - 1:
            return super().ask(request, run_in_subprocess)
        # Choices precede ranges, longest first, as they tend to matter most.
        names = sorted(
            space, key=lambda name: (isinstance(space[name], Range), -len(space[name].extremes))
        )
        changed = names[startup_index % len(names) :: STARTUP_TRIALS - 1]
        scored = [
            observation for observation in request.history if observation.loss is not None
        ] or request.history
        best = min(scored, key=lambda observation: observation.loss or 0).params
        rng = random.Random(request.seed)
        return {
            name: space[name].perturb_value(best[name], rng) if name in changed else best[name]
            for name in space
        }

    def create_sampler(self, optuna: Any, seed: int) -> Any:
        return optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIALS)


class KerasTunerSearcher(Searcher):
    """keras-tuner imports TensorFlow, so its oracles are queried in a subprocess."""

    def ask(self, request: SuggestRequest, run_in_subprocess: SubprocessRunner) -> Params | None:
        try:
            reply = run_in_subprocess(partial(_query_oracle, request))
        except TaskFailedError as failure:
            raise RunError(f"keras-tuner could not propose a trial: {failure}") from None
        if isinstance(reply, TrialPending):
            raise reply
        return reply


class HyperbandSearcher(KerasTunerSearcher):
    controlled_params = ("epochs",)

    def check_experiment(self, problems: ProblemCollector) -> None:
        if not self.experiment.model_class.has_epochs:
            problem = f"hyperband needs epochs, and {self.experiment.model_name} has none"
            problems.add_problem("tune.algorithm", f'{problem}. Use "bayesian" or "random".')
        elif "epochs" in self.experiment.space:
            problems.add_problem(
                "search.epochs", "hyperband chooses the epochs. Put the maximum in [params]."
            )


def _query_oracle(request: SuggestRequest, *_: object) -> Params | TrialPending | None:
    from kaggle_digits.search.oracles import query_oracle

    return query_oracle(request)


SEARCHERS: dict[str, dict[str, type[Searcher]]] = {
    "optuna": {"tpe": TpeSearcher, "random": OptunaSearcher, "grid": GridSearcher},
    "keras-tuner": {
        "bayesian": KerasTunerSearcher,
        "random": KerasTunerSearcher,
        "hyperband": HyperbandSearcher,
    },
}


def create_searcher(experiment: Experiment) -> Searcher:
    return SEARCHERS[experiment.tune.tuner][experiment.algorithm](experiment)


def check_searcher(experiment: Experiment, problems: ProblemCollector) -> None:
    tuner, algorithm = experiment.tune.tuner, experiment.algorithm
    if algorithm in SEARCHERS[tuner]:
        create_searcher(experiment).check_experiment(problems)
    else:
        hint = suggest_name(algorithm, SEARCHERS[tuner])
        problems.add_problem("tune.algorithm", f'{tuner} has no algorithm "{algorithm}". {hint}')
