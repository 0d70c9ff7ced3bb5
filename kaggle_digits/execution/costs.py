"""Estimates how long training will take, from a trial or a probe that was timed."""

import heapq
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.models.base import RowLimits
from kaggle_digits.trials.trial import Trial

WARM_SETUP_SECONDS = 1.5  # the rest of a network's setup is importing TensorFlow
BUDGET_FRACTION = 0.92  # of the time left, which is the most that is ever planned


class TimeLeft(NamedTuple):
    """Seconds until the deadline, and until the hard deadline that only a refit may use."""

    seconds: float
    hard_seconds: float

    def has_time_for(self, seconds: float, until_hard_deadline: bool = False) -> bool:
        return seconds < BUDGET_FRACTION * (
            self.hard_seconds if until_hard_deadline else self.seconds
        )


class DataSizes(NamedTuple):
    training_rows: int
    validation_rows: int  # in one fold
    test_rows: int
    fold_count: int

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        folds, fold_count = dataset.training.folds, dataset.training.fold_count
        return cls(len(folds), int((folds == 0).sum()), len(dataset.test_images), fold_count)


@dataclass(frozen=True)
class CostModel:
    """The times are for one fold. Without `has_epoch_cost`, all of fitting counts as setup."""

    setup_seconds: float
    epoch_seconds: float
    predict_seconds: float
    fold_count: int
    row_limits: RowLimits

    @classmethod
    def from_trial(cls, trial: Trial) -> Self:
        model, fold_count = trial.config.model, trial.fold_count
        setup_seconds, epoch_seconds = (trial.seconds - trial.predict_seconds) / fold_count, 0.0
        if model.has_epoch_cost and trial.curve:
            last = trial.curve[-1]
            setup_seconds = max(setup_seconds - last.seconds, 0)
            epoch_seconds = last.seconds / last.number
        predict_seconds = trial.predict_seconds / fold_count
        return cls(setup_seconds, epoch_seconds, predict_seconds, fold_count, model.row_limits)

    def with_warm_worker(self) -> Self:
        """For a worker that has already imported the model's libraries."""
        if not self.epoch_seconds:
            return self
        return replace(self, setup_seconds=min(self.setup_seconds, WARM_SETUP_SECONDS))

    def with_slowdown(self, factor: float) -> Self:
        epoch_seconds, predict_seconds = self.epoch_seconds * factor, self.predict_seconds * factor
        return replace(self, epoch_seconds=epoch_seconds, predict_seconds=predict_seconds)

    def estimate_fit(self, epochs: int | None) -> float:
        return self.setup_seconds + self.epoch_seconds * (epochs or 0)

    def estimate_refit(self, epochs: int | None, sizes: DataSizes) -> float:
        """Estimate fitting on every training row and predicting the test set."""
        rows, limits = sizes.training_rows, self.row_limits
        trial_rows = min(rows - sizes.validation_rows, limits.trial or rows)
        growth = min(rows, limits.refit or rows) / trial_rows
        fit_seconds = self.setup_seconds * growth
        if self.epoch_seconds:  # its setup is mostly imports, which more rows do not lengthen
            fit_seconds = self.setup_seconds + self.epoch_seconds * growth * (epochs or 0)
        return fit_seconds + self.predict_seconds * sizes.test_rows / sizes.validation_rows

    def estimate_trial_and_refit(self, config: TrialConfig, sizes: DataSizes) -> float:
        trial_seconds = self.fold_count * (self.estimate_fit(config.epochs) + self.predict_seconds)
        return trial_seconds + self.estimate_refit(
            config.model.warm_start_epochs or config.epochs, sizes
        )


def estimate_similar_trial(trial: Trial, sizes: DataSizes) -> float:
    """Estimate the seconds of another trial like `trial`, with its first refit."""
    return CostModel.from_trial(trial).estimate_trial_and_refit(trial.config, sizes)


def compute_makespan(seconds: Iterable[float], slot_count: int) -> float:
    """Return when the last of these tasks ends, if the longest start first."""
    end_times = [0.0] * slot_count
    for duration in sorted(seconds, reverse=True):
        heapq.heapreplace(end_times, end_times[0] + duration)
    return max(end_times)
