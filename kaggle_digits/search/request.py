"""The input of a searcher. Searchers are stateless, so a resumed search equals an uninterrupted
one.
"""

import math
from dataclasses import dataclass

from kaggle_digits.config.experiment import Experiment
from kaggle_digits.config.space import Params

STARTUP_TRIALS = 5  # before the surrogate model is used; the first has the defaults


@dataclass(frozen=True)
class Observation:
    params: Params
    loss: float | None  # None while it runs; infinite if it failed or was pruned


@dataclass(frozen=True)
class SuggestRequest:
    experiment: Experiment
    history: list[Observation]
    seed: int

    def impute_losses(self) -> list[tuple[Params, float]]:
        """Return the history, with the worst observed loss for failed and running trials."""
        scores = [math.inf if item.loss is None else item.loss for item in self.history]
        worst = max(filter(math.isfinite, scores), default=1.0)
        return [
            (item.params, min(loss, worst)) for item, loss in zip(self.history, scores, strict=True)
        ]


class TrialPending(Exception):
    """The next suggestion depends on a trial that is still running."""
