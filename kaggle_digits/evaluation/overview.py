"""The result of `check competition.toml`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Indices
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.errors import list_examples
from kaggle_digits.evaluation.metrics import Metric
from kaggle_digits.html_repr import HtmlRepr


@dataclass(frozen=True, repr=False)
class Overview(HtmlRepr):
    dataset: Dataset
    metric: Metric
    group_column: str | None

    @property
    def class_counts(self) -> Indices:
        return np.bincount(self.dataset.training.labels)

    @property
    def majority_score(self) -> float:
        """The score of always predicting the majority class, or the class frequencies."""
        return self.metric.score_majority_class(self.dataset.training.labels)

    @property
    def notes(self) -> list[str]:
        """Warnings about the reliability of validation scores."""
        training, notes = self.dataset.training, []
        if skipped := [*training.skipped_files, *self.dataset.skipped_test_files]:
            notes.append(describe_skipped_files(skipped))
        if len(rows := self.dataset.overlapping_rows):
            notes.append(
                f"{len(rows):,} training rows also appear in the test set, so the test score will "
                f"be optimistic: {list_examples(map(training.get_row_name, rows))}."
            )
        if training.has_covariate_shift:
            notes.append(
                "Covariate shift: the test images are unlike the training images, so validation "
                "scores say little about the test score. Check that both were saved the same way."
            )
        if training.near_duplicate_count:
            notes.append(
                f"{training.near_duplicate_count:,} training rows are near-duplicates of others. "
                "Each group shares a fold, so that validation scores are not inflated."
            )
        return notes

    def __repr__(self) -> str:
        rows, *shape = self.dataset.training.images.shape
        return f"<Overview of {rows:,} images of {'x'.join(map(str, shape))}>"


def describe_skipped_files(names: Sequence[str]) -> str:
    count = "1 file is" if len(names) == 1 else f"{len(names):,} files are"
    return f"{count} skipped, having no image suffix: {list_examples(names)}."
