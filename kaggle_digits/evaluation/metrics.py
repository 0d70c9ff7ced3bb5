"""The metric interface, which determines ranking, intervals, paired tests and blend weights.

A metric gives each row a value, such that their mean is the score and their variance gives its
standard error. Tests compare each score with scikit-learn's, which is not imported here because the
import alone takes longer than `leaderboard`.
"""

import math
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from kaggle_digits.arrays import Floats, Indices, Mask
from kaggle_digits.evaluation.calibration import Calibration, compute_log_losses, fit_calibration
from kaggle_digits.evaluation.intervals import (
    Interval,
    Z,
    compute_log_interval,
    compute_wilson_interval,
    estimate_uncertainty,
)

CROSS_FIT_PARTS = 5


class Metric(ABC):
    title: ClassVar[str]
    sign: ClassVar[int] = 1  # -1 if lower is better
    is_percentage: ClassVar[bool] = True  # for display
    class_balance: ClassVar[float] = 0  # 0 weights rows equally, and 1 weights classes equally
    stratified: ClassVar[bool] = False  # the score is a mean of one score for each class
    compute_bounds = staticmethod(compute_wilson_interval)

    @abstractmethod
    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats: ...

    def compute_score(self, probabilities: Floats, labels: Indices) -> float:
        return float(
            self.compute_row_scores(pad_unseen_classes(probabilities, labels), labels).mean()
        )

    def fit_calibration(
        self, probabilities: Floats, labels: Indices, rows: Mask | slice = slice(None)
    ) -> Calibration:
        """Fit, on `rows` only, a calibration after which the argmax is the best label."""
        if not self.class_balance:
            return fit_calibration(probabilities[rows], labels[rows])
        # Class shares of the fitting rows, as a prior, would favour the classes that were held out.
        weights = [
            self._compute_class_weights(probabilities, subset) for subset in (labels[rows], labels)
        ]
        return fit_calibration(probabilities[rows], labels[rows], *weights)

    def cross_fit_biases(self, probabilities: Floats, labels: Indices, groups: Indices) -> Floats:
        """Calibrate each row with class biases that were fitted without its group."""
        parts, calibrated = assign_parts(groups), probabilities.copy()
        for part in np.unique(parts) if np.ptp(parts) else ():
            calibration = self.fit_calibration(probabilities, labels, parts != part)
            calibrated[parts == part] = calibration(probabilities[parts == part])
        return calibrated

    def compute_row_losses(self, probabilities: Floats, labels: Indices) -> Floats:
        """Return each row's log loss, which searches minimise as it is less noisy than errors."""
        return (
            compute_log_losses(probabilities, labels)
            * self._compute_class_weights(probabilities, labels)[labels]
        )

    def compute_residuals(self, probabilities: Floats, labels: Indices) -> Floats:
        """Blends minimise their sum of squares, the Brier score, as it resists label noise."""
        residuals = probabilities - (labels[:, None] == np.arange(probabilities.shape[1]))
        return residuals * np.sqrt(self._compute_class_weights(probabilities, labels))[labels, None]

    def refine_weights(self, weights: Floats, members: list[Floats], labels: Indices) -> Floats:
        """Return the final blend weights, given those that minimise the Brier score."""
        return weights

    def _compute_class_weights(self, probabilities: Floats, labels: Indices) -> Floats:
        weights = np.bincount(labels, minlength=probabilities.shape[1]).clip(1) ** -float(
            self.class_balance
        )
        return weights / weights[labels].mean()

    def compute_interval(
        self, values: Floats, labels: Indices | None, groups: Indices, test_rows: float = math.inf
    ) -> Interval | None:
        """Return the 95% interval, or None for one group. Only a stratified metric needs `labels`.

        With `test_rows`, it is a prediction interval for the score on that many test rows.
        """
        uncertainty = estimate_uncertainty(values, groups, labels if self.stratified else None)
        inflation = 1 + len(values) / test_rows
        if not uncertainty:
            return None
        score = float(values.mean())
        shortfall = 0 if labels is None else self.estimate_shortfall(score, labels)
        # The shortfall is itself an estimate, so the lower bound allows for half of it.
        low, _ = self.compute_bounds(score + shortfall / 2, uncertainty, inflation)
        return low, self.compute_bounds(score + shortfall, uncertainty, inflation)[1]

    def estimate_shortfall(self, score: float, labels: Indices) -> float:
        """Return the expected downward bias of the sample's score."""
        return 0.0

    def score_majority_class(self, labels: Indices) -> float:
        """Return the score of always predicting the class frequencies."""
        shares = np.bincount(labels) / len(labels)
        return self.compute_score(np.broadcast_to(shares, (len(labels), len(shares))), labels)

    def is_significant_difference(self, values: Floats, others: Floats, groups: Indices) -> bool:
        """Apply a paired test at the 5% level. For accuracy it is McNemar's test."""
        sums = np.bincount(groups, values - others)
        return bool(abs(sums.sum()) - abs(values - others).max() > Z * math.sqrt(sums @ sums))


def assign_parts(groups: Indices) -> Indices:
    """Return each row's part for cross-fitting. A group is never divided."""
    parts = groups % CROSS_FIT_PARTS
    return parts if np.ptp(parts) else np.unique(groups, return_inverse=True)[1] % CROSS_FIT_PARTS


class Accuracy(Metric):
    title = "Accuracy"

    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats:
        return 1.0 * (probabilities.argmax(axis=1) == labels)


class BalancedAccuracy(Metric):
    title = "Balanced accuracy"
    class_balance, stratified = 1, True

    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats:
        correct, counts = probabilities.argmax(axis=1) == labels, np.bincount(labels)
        recalls, present = np.bincount(labels, correct) / counts.clip(1), counts > 0
        row_weights = len(labels) / (present.sum() * counts[labels])
        return recalls[present].mean() + row_weights * (correct - recalls[labels])


class MacroF1(Metric):
    title = "Macro F1"
    class_balance = 0.5  # a rare class's recall counts, but so does its precision
    stratified = True

    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats:
        predicted_labels, classes = probabilities.argmax(axis=1), probabilities.shape[1]
        f1_denominators = np.bincount(np.append(labels, predicted_labels), minlength=classes)
        f1 = 2 * np.bincount(labels, predicted_labels == labels, classes) / f1_denominators.clip(1)
        influence = sum(
            ((predicted_labels == labels) - f1[indices]) / f1_denominators[indices]
            for indices in (labels, predicted_labels)
        )
        return f1[f1_denominators > 0].mean() + influence * len(labels) / np.count_nonzero(
            f1_denominators
        )

    def estimate_shortfall(self, score: float, labels: Indices) -> float:
        """F1 is concave in a class's counts, which matters when it has few rows."""
        return (
            score * (1 - score) / 4 * float(np.mean(1 / np.unique(labels, return_counts=True)[1]))
        )


class LogLoss(Metric):
    title = "Log loss"
    sign, is_percentage = -1, False
    compute_bounds = staticmethod(compute_log_interval)

    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats:
        return compute_log_losses(probabilities, labels)

    def refine_weights(self, weights: Floats, members: list[Floats], labels: Indices) -> Floats:
        """Minimise log loss by expectation maximisation, which keeps a weight of 0 at 0."""
        likelihoods = np.exp([-compute_log_losses(member, labels) for member in members])
        for _ in range(30):
            weights = weights * (likelihoods / (weights @ likelihoods)).mean(axis=1)
        return weights


class Auc(Metric):
    """With more than two classes, the macro average of one-vs-rest AUCs."""

    title = "AUC"
    is_percentage, stratified = False, True

    def compute_row_scores(self, probabilities: Floats, labels: Indices) -> Floats:
        present = np.unique(labels)
        by_class = [
            _compute_placement_values(probabilities[:, c], labels == c)
            for c in present[probabilities.shape[1] == 2 :]
        ]
        return np.mean(by_class, axis=0) if len(present) > 1 else np.full(len(labels), 0.5)


def _compute_placement_values(scores: Floats, positive: Mask) -> Floats:
    """Return the AUC plus each row's influence, from DeLong's placement values."""
    values = np.empty(len(scores))
    for side, sign in [(positive, 1), (~positive, -1)]:
        opposite_scores = np.sort(sign * scores[~side])
        signed_scores = sign * scores[side]
        doubled_ranks = np.searchsorted(opposite_scores, signed_scores, "left") + np.searchsorted(
            opposite_scores, signed_scores, "right"
        )
        placements = doubled_ranks / max(2 * len(opposite_scores), 1)
        values[side] = (
            placements.mean() + (placements - placements.mean()) * len(scores) / len(placements)
            if side.any()
            else 0
        )
    return values


def pad_unseen_classes(probabilities: Floats, labels: Indices) -> Floats:
    """Add zero columns for test labels that are absent from the training data."""
    return np.pad(probabilities, [(0, 0), (0, max(labels.max() + 1 - probabilities.shape[1], 0))])


METRICS: dict[str, Metric] = {
    "accuracy": Accuracy(),
    "balanced_accuracy": BalancedAccuracy(),
    "macro_f1": MacroF1(),
    "log_loss": LogLoss(),
    "auc": Auc(),
}
