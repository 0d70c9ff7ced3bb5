"""Error analysis of one trial."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from kaggle_digits.arrays import Images, Indices
from kaggle_digits.data.loading import load_training
from kaggle_digits.data.reading.files import MissingDataError
from kaggle_digits.evaluation.ranking import Ranking
from kaggle_digits.evaluation.scorer import Scorer
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.trials.store import Predictions
from kaggle_digits.trials.trial import Trial


class ClassScore(NamedTuple):
    name: str
    precision: float
    recall: float
    f1: float
    rows: int


class Mistake(NamedTuple):
    row: int  # in the training file, from 0
    label: str
    prediction: str
    confidence: float


@dataclass(frozen=True, repr=False)
class Diagnosis(HtmlRepr):
    trial: Trial
    scorer: Scorer

    @classmethod
    def from_trial_id(cls, ranking: Ranking, trial_id: str) -> Self:
        return cls(ranking.scorer.store.find_trials(trial_id)[0], ranking.scorer)

    @property
    def toml(self) -> str:
        return self.trial.toml

    @cached_property
    def predictions(self) -> Predictions:
        return self.scorer.get_predictions(self.trial)

    @cached_property
    def images(self) -> Images | None:
        """The training images, or None if they are missing or have changed since the trial."""
        with suppress(MissingDataError):
            training = load_training(self.scorer.store.workspace.data_sources)
            return training.images if training.data_hash == self.trial.data_hash else None
        return None

    @cached_property
    def confusion(self) -> Indices:
        """Counts by (true class, predicted class)."""
        counts = np.zeros((len(self.predictions.classes),) * 2, np.int64)
        np.add.at(
            counts, (self.predictions.labels, self.predictions.probabilities.argmax(axis=1)), 1
        )
        return counts

    def class_scores(self) -> list[ClassScore]:
        """Match scikit-learn's scores without importing it, which would slow `show` 3x."""
        correct = self.confusion.diagonal()
        actual = self.confusion.sum(1)
        predicted = self.confusion.sum(0)
        columns = [
            correct / predicted.clip(1),
            correct / actual.clip(1),
            2 * correct / (actual + predicted).clip(1),
        ]
        return list(map(ClassScore, self.predictions.classes.tolist(), *columns, actual.tolist()))

    def mistakes(self, count: int) -> list[Mistake]:
        """Return the `count` most confident errors. Many of those are label noise."""
        predictions = self.predictions
        predicted_labels = predictions.probabilities.argmax(axis=1)
        confidence = predictions.probabilities.max(axis=1)
        wrong = np.flatnonzero(predicted_labels != predictions.labels)
        names = predictions.classes.tolist()
        return [
            Mistake(
                int(predictions.rows[index]),
                names[predictions.labels[index]],
                names[predicted_labels[index]],
                float(confidence[index]),
            )
            for index in wrong[np.argsort(-confidence[wrong])][:count]
        ]

    def __repr__(self) -> str:
        return f"<Diagnosis of {self.trial.id}, {self.trial.state}>"
