"""Measures how fast a network trains on this machine, from its first steps."""

import time
from contextlib import suppress
from dataclasses import dataclass, replace

from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.execution.costs import CostModel, DataSizes
from kaggle_digits.execution.job import Job
from kaggle_digits.progress import ProgressCallback

MIN_SECONDS, MIN_STEPS = 0.7, 4  # that are timed
FORWARD_PASS_FRACTION = 0.3  # of a training step's time


class _StopSignal(Exception):
    pass


@dataclass(frozen=True)
class ThroughputProbe:
    config: TrialConfig
    fold_count: int

    def __call__(self, dataset: Dataset, report: ProgressCallback) -> CostModel:
        """The result's `predict_seconds` is for one view."""
        model, epochs = self.config.trainable_model, self.config.epochs or 1
        start_time = time.monotonic()
        timestamps: dict[float, float] = {}  # by the fraction of the training that was done

        def on_progress(fraction: float) -> None:
            timestamps.setdefault(fraction, time.monotonic())
            elapsed = timestamps[fraction] - timestamps[min(timestamps)]
            if len(timestamps) > MIN_STEPS and elapsed > MIN_SECONDS:
                raise _StopSignal

        training = replace(
            Job(self.config, 0).build_training_set(dataset),
            on_progress=on_progress,
            on_epoch_end=lambda epoch, _: on_progress(epoch / epochs),
        )
        with suppress(_StopSignal):
            model.fit(training)
        first, last = min(timestamps), max(timestamps)
        epoch_seconds = (timestamps[last] - timestamps[first]) / ((last - first) * epochs or 1)
        row_ratio = DataSizes.from_dataset(dataset).validation_rows / len(training.labels)
        predict_seconds = epoch_seconds * FORWARD_PASS_FRACTION * row_ratio
        setup_seconds = timestamps[first] - start_time
        cost = CostModel(
            setup_seconds, epoch_seconds, predict_seconds, self.fold_count, model.row_limits
        )
        return cost.with_warm_worker()
