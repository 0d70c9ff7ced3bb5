"""One training run: a pure function of a configuration, the data and a fold, run in a worker."""

import math
import platform
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kaggle_digits.arrays import Floats, Images, Indices, Weights
from kaggle_digits.config.trial_config import TrialConfig
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.folds.assignment import sample_stratified
from kaggle_digits.errors import RunError
from kaggle_digits.evaluation.scorer import score_fold
from kaggle_digits.images.subset import ImageRows, ImageSubset
from kaggle_digits.models.base import FittedModel, Model, TrainingSet
from kaggle_digits.progress import Progress, ProgressCallback
from kaggle_digits.threads import count_cores
from kaggle_digits.trials.trial import EpochScore

CURVE_ROWS = 2000  # of the validation fold, which are scored after each epoch
MIN_EXTRAPOLATION_SECONDS = 3  # of training, before its total time is extrapolated


@dataclass(frozen=True)
class TrainingRecord:
    """What is known of a training, whether or not it ran to its end."""

    seconds: float = 0.0
    predict_seconds: float = 0.0  # included in `seconds`
    curve: list[EpochScore] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    thread_count: int = 0


@dataclass(frozen=True)
class Completed:
    probabilities: Floats  # for the validation fold, or for the test set after a refit
    record: TrainingRecord = field(default_factory=TrainingRecord)
    weights: Weights | None = None  # of a fold's model that supports warm starts
    save_error: str = ""  # why the fitted model could not be written to `output_directory`
    is_save_retryable: bool = False  # the cause was the disk, and not the model


@dataclass(frozen=True)
class Pruned:
    record: TrainingRecord


@dataclass(frozen=True)
class TimedOut:
    """The job was aborted as soon as its speed showed that it would exceed its timeout."""

    estimated_seconds: float  # that the whole training would have taken


type JobResult = Completed | Pruned | TimedOut


class WarmStart(NamedTuple):
    """Fine-tunes the model of `fold` for `epochs`. Without `weights`, that is trained first."""

    fold: int
    epochs: int
    weights: Weights | None = None


class _PruneSignal(Exception):
    pass


class _TimeoutSignal(Exception):
    """Its argument is the estimated seconds."""


@dataclass(frozen=True)
class Job:
    config: TrialConfig
    fold: int | None  # the validation fold; None is a refit, on every row
    prune_thresholds: dict[int, float] = field(default_factory=dict)  # the highest loss, by epoch
    pseudo_labels: Indices | None = None  # for each test row a class, or -1 to leave it out
    timeout_seconds: float = math.inf
    output_directory: Path | None = None  # for the fitted model
    warm_start: WarmStart | None = None
    thread_count: int = 0  # that its worker must have; 0 accepts the pool's choice

    def __call__(self, dataset: Dataset, report: ProgressCallback) -> JobResult:
        start_time, model = time.monotonic(), self.config.trainable_model
        record = TrainingRecord(metadata={"device": "CPU"}, thread_count=count_cores())

        def finish_record(predict_seconds: float) -> TrainingRecord:
            seconds, versions = time.monotonic() - start_time, _get_library_versions()
            return replace(
                record, seconds=seconds, predict_seconds=predict_seconds, versions=versions
            )

        with model.translate_errors():
            try:
                fitted = self._train_model(model, dataset, report, record)
            except _PruneSignal:
                return Pruned(finish_record(0))
            except _TimeoutSignal as signal:
                return TimedOut(signal.args[0])
            predict_start_time = time.monotonic()
            probabilities = self._predict_held_out(fitted, dataset)
            predict_seconds = time.monotonic() - predict_start_time
            keeps_weights = self.fold is not None and model.warm_start_epochs
            weights = fitted.get_weights() if keeps_weights else None
            save_result = self._save_model(fitted)
        return Completed(probabilities, finish_record(predict_seconds), weights, *save_result)

    def build_training_set(self, dataset: Dataset) -> TrainingSet:
        config, training, limits = self.config, dataset.training, self.config.model.row_limits
        rows = np.flatnonzero(training.folds != self.fold)
        max_rows = limits.refit if self.fold is None else limits.trial
        rows = rows[sample_stratified(training.labels[rows], max_rows)]
        images: ImageRows = ImageSubset(training.images, rows)
        labels, groups = training.labels[rows], training.groups[rows]
        if self.pseudo_labels is not None:
            assert self.fold is None, "pseudo-labels must never affect a validation score"
            confident = self.pseudo_labels >= 0
            images = np.concatenate([images[:], dataset.test_images[confident]])
            labels = np.append(labels, self.pseudo_labels[confident])
            groups = np.append(groups, groups.max() + 1 + np.arange(confident.sum()))
        class_count = len(training.classes)
        return TrainingSet(
            images, labels, class_count, config.augmentation, config.seed, groups=groups
        )

    def _train_model(
        self, model: Model, dataset: Dataset, report: ProgressCallback, record: TrainingRecord
    ) -> FittedModel:
        weights = None
        if warm_start := self.warm_start:
            if not (weights := warm_start.weights):
                fold_job = Job(self.config, warm_start.fold, timeout_seconds=self.timeout_seconds)
                weights = fold_job._train_model(model, dataset, report, record).get_weights()
            model = model.with_warm_start(warm_start.epochs)
        monitor = _TrainingMonitor(self, getattr(model, "epochs", 0), dataset, report, record.curve)
        training = replace(
            self.build_training_set(dataset),
            on_epoch_end=monitor.on_epoch_end,
            on_progress=monitor.on_progress,
            metadata=record.metadata,
            initial_weights=weights,
        )
        return model.fit(training)

    def _predict_held_out(self, fitted: FittedModel, dataset: Dataset) -> Floats:
        training, images = dataset.training, dataset.test_images
        if self.fold is not None:
            images = training.images[training.folds == self.fold]
        if not len(images):  # an export needs no test set
            return np.zeros((0, len(training.classes)), np.float32)
        return _require_finite(fitted.predict_proba(images)).astype(np.float32)

    def _save_model(self, fitted: FittedModel) -> tuple[str, bool]:
        """Return `save_error` and `is_save_retryable`."""
        try:
            if self.output_directory:
                fitted.save(self.output_directory)
        except Exception as error:  # a user's model may be submitted though it cannot be stored
            return f"{type(error).__name__}: {error}", isinstance(error, OSError | RunError)
        return "", False


class _TrainingMonitor:
    """Reports progress, appends to the learning curve, and aborts by raising a signal."""

    def __init__(
        self,
        job: Job,
        epochs: int,
        dataset: Dataset,
        report: ProgressCallback,
        curve: list[EpochScore],
    ) -> None:
        self._job, self._epochs, self._report, self._curve = job, epochs, report, curve
        self._training = dataset.training
        validation_rows = np.flatnonzero(dataset.training.folds == job.fold)
        self._curve_rows = validation_rows[:: 1 + len(validation_rows) // CURVE_ROWS]
        self._start_time = self._setup_end_time = time.monotonic()

    def on_progress(self, fraction: float) -> None:
        elapsed = time.monotonic() - self._setup_end_time
        estimated_seconds = self._setup_end_time - self._start_time + elapsed / fraction
        if elapsed > MIN_EXTRAPOLATION_SECONDS and estimated_seconds > self._job.timeout_seconds:
            raise _TimeoutSignal(estimated_seconds)

    def on_epoch_end(self, epoch: int, predict_proba: Callable[[Images], Floats]) -> None:
        self._report(Progress("epoch", epoch, self._epochs))
        if epoch == 0:
            self._setup_end_time = time.monotonic()
            return
        self.on_progress(epoch / (self._epochs or epoch))
        if len(rows := self._curve_rows):
            probabilities = _require_finite(predict_proba(self._training.images[rows]))
            score = score_fold(probabilities, self._training.labels[rows])
            seconds = time.monotonic() - self._setup_end_time
            self._curve.append(
                EpochScore(epoch, score.loss, 1 - score.errors / score.rows, seconds)
            )
            if score.loss > self._job.prune_thresholds.get(epoch, math.inf):
                raise _PruneSignal


def _require_finite(probabilities: Floats) -> Floats:
    if not np.isfinite(probabilities).all():
        raise FloatingPointError("the model predicted NaN")
    return probabilities


def _get_library_versions() -> dict[str, str]:
    names = ["numpy", "numba", "sklearn", "keras", "tensorflow", "kaggle_digits"]
    loaded = {name: sys.modules[name].__version__ for name in names if sys.modules.get(name)}
    return {"python": platform.python_version()} | loaded
