"""Median pruning: stop a trial whose loss is above the median of the complete trials."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Self

import numpy as np

from kaggle_digits.trials.trial import Trial

MIN_COMPLETE_TRIALS = 3


@dataclass(frozen=True)
class PruneThresholds:
    """The maximum losses, by epoch of the first fold and by number of folds scored."""

    epochs: dict[int, float] = field(default_factory=dict)
    folds: dict[int, float] = field(default_factory=dict)

    @classmethod
    def from_trials(cls, trials: Iterable[Trial], epochs: int | None) -> Self:
        complete = [trial for trial in trials if trial.state == "complete"]
        if len(complete) < MIN_COMPLETE_TRIALS:
            return cls()
        shared_folds = min(trial.fold_count for trial in complete)
        folds = {
            number: median(t.get_loss(number) for t in complete)
            for number in range(1, shared_folds)
        }
        if not epochs:
            return cls(folds=folds)
        # One-cycle losses are uninformative before annealing, and are compared at equal fractions.
        late_epochs = range((epochs + 1) // 2, epochs)
        return cls(
            {
                number: median(_interpolate_loss(t, number / epochs) for t in complete)
                for number in late_epochs
            },
            folds,
        )


def _interpolate_loss(trial: Trial, fraction: float) -> float:
    numbers, losses = [e.number for e in trial.curve], [e.loss for e in trial.curve]
    return float(np.interp(fraction * numbers[-1], numbers, losses))
