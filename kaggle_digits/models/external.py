"""Predictions from any other tool, which are ranked and ensembled like a model's."""

from typing import ClassVar

from kaggle_digits.data.settings import FilePath
from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrialSource


class ExternalPredictions(TrialSource):
    """execution/external.py answers its jobs from the files."""

    title: ClassVar[str] = "probabilities from any tool"
    top_level_fields: ClassVar[tuple[str, ...]] = ("checksums",)

    checksums: dict[str, str] = {}  # of the two files
    validation: FilePath | None = None
    """Required: a CSV with `row` (from 0) or the training ids, and a column for each class."""
    test: FilePath | None = None
    """Required: a CSV with the test ids, and a column for each class."""

    def find_inactive_params(self, augmentation: Augmentation) -> dict[str, str]:
        return dict.fromkeys([*Augmentation.model_fields, "augment"], "on external predictions")
