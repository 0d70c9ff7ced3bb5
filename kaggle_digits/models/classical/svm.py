"""PCA and an RBF support vector machine.

libsvm solves each pair of classes, but only on a working set: most rows lie far outside the margin
and cannot change the solution. Kernels are matrix products.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

import numpy as np
from pydantic import Field

from kaggle_digits.arrays import Floats, Indices, Mask
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.candidates import Candidate, DatasetProfile
from kaggle_digits.models.classical.model import Classifier, TrainingVectors, VectorModel
from kaggle_digits.threads import map_in_threads, split_range

MAX_RUN_COPIES, MAX_AUGMENTED_ROWS = 4, 400_000  # whose features take about a gigabyte
MAX_CLASSES = 200  # every pair of them is solved
INITIAL_WORKING_ROWS = 300
MAX_PRECOMPUTED_ROWS = 8000  # rows; beyond this libsvm computes kernel values as it needs them
TOLERANCE = 1e-3  # libsvm's own
KERNEL_CELLS = 500_000  # computed at a time
MARGIN_SCALE = 5.0  # log odds for a margin of 1; trials calibrate it further


@dataclass(frozen=True)
class SvmClassifier(Classifier):
    vectors: Floats
    labels: Indices
    weights: Floats  # one dual coefficient against each other class, as in libsvm
    biases: Floats  # (classes, classes)
    gamma: float

    def predict_proba(self, vectors: Floats) -> Floats:
        present, classes = np.unique(self.labels), len(self.biases)
        support_by_class = {
            c: (self.vectors[self.labels == c], self.weights[self.labels == c]) for c in present
        }

        def couple_pairs(rows: slice) -> Floats:
            decisions = np.tile(self.biases, (len(queries := vectors[rows]), 1, 1))
            for c, (support, coefficients) in support_by_class.items():
                decisions[:, c] += _multiply_kernel(queries, support, self.gamma, coefficients)
            margins = (decisions - decisions.transpose(0, 2, 1))[:, present][:, :, present]
            # Pairwise coupling (Price et al., 1994): p(i) is proportional to 1 / sum_j
            # exp(-MARGIN_SCALE * margin_ij).
            odds = np.zeros((len(queries), classes), np.float32)
            odds[:, present] = 1 / np.exp((-MARGIN_SCALE * margins).clip(-30, 30)).sum(axis=2)
            return odds / odds.sum(axis=1, keepdims=True)

        parts = split_range(len(vectors), min(2**22 // classes**2 + 1, 1024))
        return np.concatenate(map_in_threads(couple_pairs, parts))


class Svm(VectorModel):
    classifier_class: ClassVar[type[Classifier]] = SvmClassifier
    title: ClassVar[str] = "PCA and a support vector machine"
    is_stochastic: ClassVar[bool] = False

    C: float = Field(10.0, gt=0, le=1e6)
    """Penalty on margin violations."""
    gamma: float | None = Field(None, gt=0)
    """The RBF kernel's coefficient, as in scikit-learn. Unset, `gamma_scale` determines it."""
    gamma_scale: float = Field(0.5, gt=0, le=100)
    """`gamma` times the total variance of the vectors, so it is independent of their scale."""

    def fit_vectors(self, vectors: TrainingVectors, training: TrainingSet) -> Classifier:
        variance = float(vectors.values.var(axis=0).sum())
        gamma = self.gamma or self.gamma_scale / max(variance, 1e-12)
        return fit_svm(vectors.values, vectors.labels, training.class_count, self.C, gamma)

    @classmethod
    def list_candidates(cls, images: ImageKind, profile: DatasetProfile) -> list[Candidate]:
        """List augmented copies, with the extra components and narrower kernel that suit them."""
        params = {"flip": profile.flips_help, "augment": "light"}
        params |= {"pca_components": 140, "gamma_scale": 0.8}
        exponent = 1.1 if profile.is_easy else 2.0  # of the training time in the row count
        return [
            Candidate({"augment_copies": count} | params, (1 + count) ** exponent, 0, ("augment",))
            for count in range(1, MAX_RUN_COPIES + 1)
            if (1 + count) * images.row_count <= MAX_AUGMENTED_ROWS
        ]

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        return super().find_inactive_params(augmentation) | (
            {"gamma_scale": "when gamma is set"} if self.gamma else {}
        )

    def find_incompatible_params(self, images: ImageKind) -> dict[str, str]:
        if images.class_count > MAX_CLASSES:
            limit = f"the limit for an SVM is {MAX_CLASSES} classes"
            return {"model": f"{limit}, and there are {images.class_count:,}. Use knn, mlp or cnn."}
        return super().find_incompatible_params(images)


def fit_svm(vectors: Floats, labels: Indices, classes: int, C: float, gamma: float) -> Classifier:
    pairs = list(combinations(np.unique(labels), 2))

    def solve_class_pair(pair: tuple[int, int]) -> tuple[Indices, Floats, float]:
        rows = np.flatnonzero((labels == pair[0]) | (labels == pair[1]))
        support, weights, bias = _solve_pair(vectors[rows], labels[rows] == pair[0], C, gamma)
        return rows[support], weights, bias

    solved = map_in_threads(solve_class_pair, pairs)
    weights = np.zeros((len(vectors), classes), np.float32)
    biases = np.zeros((classes, classes), np.float32)
    for (first, second), (rows, pair_weights, bias) in zip(pairs, solved, strict=True):
        weights[rows, first + second - labels[rows]] = abs(pair_weights)
        biases[first, second] = bias
    used = weights.any(axis=1)
    return SvmClassifier(vectors[used], labels[used], weights[used], biases, gamma)


def _solve_pair(
    vectors: Floats, positive: Mask, C: float, gamma: float
) -> tuple[Indices, Floats, float]:
    """Return the support rows, their signed weights and the bias, by working-set iteration."""
    from sklearn.svm import SVC

    signs = np.where(positive, 1, -1)
    sides = [np.flatnonzero(positive), np.flatnonzero(~positive)]
    working = np.concatenate([rows[:: 1 + 2 * len(rows) // INITIAL_WORKING_ROWS] for rows in sides])
    dropped_before = np.zeros(len(vectors), bool)
    while True:
        chosen = vectors[working]
        if len(working) <= MAX_PRECOMPUTED_ROWS:
            solver = SVC(C=C, kernel="precomputed")
            solver.fit(_compute_kernel(chosen, chosen, gamma), signs[working])
        else:
            solver = SVC(C=C, gamma=gamma, cache_size=500).fit(chosen, signs[working])
        support, bias = working[solver.support_], float(solver.intercept_[0])
        weights = solver.dual_coef_[0].astype(np.float32)
        margins = signs * (_multiply_kernel(vectors, vectors[support], gamma, weights) + bias)
        is_non_binding = margins[working] > 1.15
        margins[working] = np.inf
        violators = np.count_nonzero(margins < 1 - TOLERANCE)
        if not violators:
            return support, weights, bias
        # Also add rows just outside the margin, which the next solution will move slightly.
        added_count = min(
            np.count_nonzero(margins < 1.15), max(INITIAL_WORKING_ROWS, 2 * len(support))
        )
        is_non_binding &= ~dropped_before[
            working
        ]  # a row is dropped at most once, which guarantees termination
        dropped_before[working[is_non_binding]] = True
        working = np.concatenate([working[~is_non_binding], np.argsort(margins)[:added_count]])


def _compute_kernel(left: Floats, right: Floats, gamma: float) -> Floats:
    exponent = left @ (2 * gamma * right).T
    exponent -= gamma * np.einsum("ij,ij->i", left, left)[:, None]
    exponent -= gamma * np.einsum("ij,ij->i", right, right)
    return np.exp(exponent.clip(-60, 0, out=exponent), out=exponent)  # denormals are slow


def _multiply_kernel(left: Floats, right: Floats, gamma: float, weights: Floats) -> Floats:
    parts = split_range(len(left), max(KERNEL_CELLS // max(len(right), 1), 256))
    return np.concatenate([_compute_kernel(left[rows], right, gamma) @ weights for rows in parts])
