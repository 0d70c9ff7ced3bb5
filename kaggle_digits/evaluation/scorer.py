"""Scores stored trials by the competition's metric, on any prefix of their folds."""

from dataclasses import replace

import numpy as np

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.data.dataset import FoldIndex
from kaggle_digits.evaluation.calibration import Calibration, compute_log_losses, fit_calibration
from kaggle_digits.evaluation.intervals import Interval
from kaggle_digits.evaluation.metrics import METRICS, Accuracy
from kaggle_digits.trials.store import Predictions, TrialStore
from kaggle_digits.trials.trial import FoldScore, Trial

MAX_CACHED_PREDICTIONS = 8


def score_fold(probabilities: Floats, labels: Indices) -> FoldScore:
    """Compute a fold's stored statistics, which do not depend on the metric."""
    calibration = fit_calibration(probabilities, labels)
    loss = float(compute_log_losses(calibration(probabilities), labels).mean())
    return FoldScore.from_mask(
        probabilities.argmax(axis=1) != labels, loss, calibration.temperature
    )


class Scorer:
    def __init__(self, store: TrialStore, index: FoldIndex) -> None:
        self.store, self.metric = store, METRICS[store.workspace.competition.metric]
        self.data_hash, self._groups = index
        self._recent: dict[tuple[str, str, int], Predictions] = {}
        self._scores_and_losses: dict[tuple[str, int], Floats] = {}

    def get_groups(self, trial: Trial, folds: int | None = None) -> Indices:
        if self._groups is None or trial.data_hash != self.data_hash:
            return np.arange(trial.count_rows(folds))
        return self._groups[: trial.count_rows(folds)]

    def get_predictions(self, trial: Trial, folds: int | None = None) -> Predictions:
        """Return the probabilities that are scored, calibrated fold by fold."""
        if (key := (trial.id, trial.checksum, folds or trial.fold_count)) not in self._recent:
            if len(self._recent) >= MAX_CACHED_PREDICTIONS:
                del self._recent[next(iter(self._recent))]
            self._recent[key] = self._calibrate_predictions(trial, folds)
        return self._recent[key]

    def _calibrate_predictions(self, trial: Trial, folds: int | None) -> Predictions:
        stored, scores = self.store.load_predictions(trial, folds), trial.scores[:folds]
        parts = np.split(
            stored.probabilities, np.cumsum([score.rows for score in scores[:-1]], dtype=int)
        )
        calibrated = [
            Calibration(s.temperature)(part) for s, part in zip(scores, parts, strict=True)
        ]
        pooled = np.concatenate(calibrated)
        if self.metric.class_balance:
            pooled = self.metric.cross_fit_biases(
                pooled, stored.labels, self.get_groups(trial, folds)
            )
        return replace(stored, probabilities=pooled)

    def count_errors(self, trial: Trial) -> int:
        if not self.metric.class_balance:  # only class biases can change the argmax
            return trial.count_errors()
        calibrated = self.get_predictions(trial)
        return int(np.sum(calibrated.probabilities.argmax(axis=1) != calibrated.labels))

    def compute_rows(self, trial: Trial, folds: int | None = None) -> Floats:
        """Return each row's score under the metric, and its loss."""
        calibrated = self.get_predictions(trial, folds)
        functions = self.metric.compute_row_scores, self.metric.compute_row_losses
        return np.array(
            [compute(calibrated.probabilities, calibrated.labels) for compute in functions]
        )

    def get_row_scores(self, trial: Trial, folds: int | None = None) -> Floats:
        if isinstance(self.metric, Accuracy):  # the record suffices, so no predictions are loaded
            return 1.0 - trial.get_error_mask(folds)
        return self.compute_rows(trial, folds)[0]

    def get_score_and_loss(self, trial: Trial, folds: int | None = None) -> Floats:
        if isinstance(self.metric, Accuracy):
            return np.array([trial.get_accuracy(folds), trial.get_loss(folds)])
        if (key := (trial.id, folds or trial.fold_count)) not in self._scores_and_losses:
            self._scores_and_losses[key] = self.compute_rows(trial, folds).mean(axis=1)
        return self._scores_and_losses[key]

    def compute_interval(self, trial: Trial) -> Interval | None:
        labels = self.store.load_predictions(trial).labels if self.metric.stratified else None
        return self.metric.compute_interval(
            self.get_row_scores(trial), labels, self.get_groups(trial)
        )

    def is_at_chance(self, trial: Trial) -> bool:
        """Whether the majority class's score is within its interval, or better."""
        baseline = self.metric.score_majority_class(self.store.load_predictions(trial).labels)
        bounds = self.compute_interval(trial) or self.get_score_and_loss(trial)[:1]
        return any(self.metric.sign * (bound - baseline) <= 0 for bound in bounds)

    def is_significant_difference(self, trial: Trial, other: Trial) -> bool:
        """By a paired test, on the folds that the two share."""
        folds = min(trial.fold_count, other.fold_count)
        values = self.get_row_scores(trial, folds), self.get_row_scores(other, folds)
        return self.metric.is_significant_difference(*values, self.get_groups(trial, folds))
