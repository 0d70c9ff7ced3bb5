"""The k-nearest-neighbours classifier."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from pydantic import Field

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical.model import Classifier, TrainingVectors, VectorModel

SMOOTHING = 0.002  # uniform probability mass, since a unanimous vote can be wrong


@dataclass(frozen=True)
class KnnClassifier(Classifier):
    stored_keys: ClassVar[dict[str, str]] = {"vote_weights": "say"}

    vectors: Floats
    labels: Indices
    classes: int
    axes: Floats
    vote_weights: Floats  # that of each neighbour, nearest first

    def predict_proba(self, vectors: Floats) -> Floats:
        from kaggle_digits.models.classical.neighbours import find_nearest_neighbours

        rows = find_nearest_neighbours(self.vectors, self.axes, vectors, len(self.vote_weights))
        votes = np.zeros((len(vectors), self.classes), np.float32)
        for labels, weight in zip(self.labels[rows].T, self.vote_weights, strict=True):
            votes[np.arange(len(vectors)), labels] += weight
        return votes / float(self.vote_weights.sum()) * (1 - SMOOTHING) + SMOOTHING / self.classes


class Knn(VectorModel):
    classifier_class: ClassVar[type[Classifier]] = KnnClassifier
    title: ClassVar[str] = "k nearest neighbours"
    is_stochastic: ClassVar[bool] = False

    k: int = Field(5, ge=1, le=200)
    """Neighbours that vote."""
    weights: Literal["rank", "uniform"] = "rank"
    """Weight votes by the neighbour's rank, or equally."""

    def fit_vectors(self, vectors: TrainingVectors, training: TrainingSet) -> Classifier:
        from kaggle_digits.models.classical.neighbours import fit_bounding_axes

        k = min(self.k, len(vectors.labels))
        vote_weights = np.arange(k, 0.0, -1) if self.weights == "rank" else np.ones(k)
        axes = fit_bounding_axes(vectors.values)
        return KnnClassifier(
            vectors.values, vectors.labels, training.class_count, axes, vote_weights
        )
