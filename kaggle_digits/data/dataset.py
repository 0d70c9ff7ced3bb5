"""The competition's validated data."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from kaggle_digits.arrays import Images, Indices, Texts, compute_hash, hash_rows
from kaggle_digits.data.image_store import map_images
from kaggle_digits.data.labels.template import SubmissionTemplate
from kaggle_digits.data.preprocessing.encoding import ImageEncoding
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.data.reading.base import ReadOptions


class FoldIndex(NamedTuple):
    """The part of the training data that is needed to score stored trials."""

    data_hash: str
    groups: Indices | None = None  # of the validation rows, fold by fold; None without the data


@dataclass(frozen=True)
class TrainingData:
    images: Images
    labels: Indices  # into `classes`
    classes: Texts
    ids: Texts  # empty if the file has none
    encoding: ImageEncoding
    folds: Indices  # each row's fold
    groups: Indices  # equal for rows that must share a fold
    near_duplicate_count: int  # rows merged into another row's group
    has_covariate_shift: bool  # between these images and the test images
    data_hash: str  # of the images, labels and folds; trials are comparable only if they share it
    skipped_files: tuple[str, ...] = ()  # among the image files, but not images

    @property
    def image_kind(self) -> ImageKind:
        encoding, sizes = self.encoding, (len(self.classes), len(self.labels))
        has_plain_background = encoding.background is not None
        return ImageKind(
            encoding.shape, has_plain_background, *sizes, fills_frame=encoding.fills_frame
        )

    def get_row_name(self, row: int) -> str:
        return str(self.ids[row]) if len(self.ids) else f"row {row}"

    @property
    def fold_count(self) -> int:
        return int(self.folds.max()) + 1

    @property
    def fold_index(self) -> FoldIndex:
        return FoldIndex(self.data_hash, self.groups[self.get_validation_rows()])

    def get_validation_rows(self, fold_count: int | None = None) -> Indices:
        """Return the rows of the first `fold_count` folds, ordered like a trial's predictions."""
        order = np.argsort(self.folds, kind="stable")
        return order if fold_count is None else order[self.folds[order] < fold_count]


@dataclass(frozen=True)
class Dataset:
    """All data available to training and ensembling. It never contains test labels."""

    training: TrainingData
    test_images: Images  # in the order of the template's ids
    template: SubmissionTemplate
    test_order: Indices  # the test file's row for each of those ids
    test_file_hash: str = ""  # at the time that it was read
    test_options: ReadOptions = field(default_factory=ReadOptions)
    skipped_test_files: tuple[str, ...] = ()

    def with_shared_images(self, directory: Path) -> Self:
        """Return the same data with its images memory-mapped from `directory`."""
        training, test_images = self.training, self.test_images
        images = map_images(training.images, directory, "train", training.data_hash)
        if len(test_images):
            test_images = map_images(test_images, directory, "test", self.test_hash)
        return replace(self, training=replace(training, images=images), test_images=test_images)

    @property
    def positive_class(self) -> str | None:
        """The class whose probability a submission holds, if it has one probability column."""
        column_classes = self.template.column_classes
        return str(self.training.classes[column_classes[0]]) if len(column_classes) == 1 else None

    @cached_property
    def test_hash(self) -> str:
        """Identifies the test images in manifests and cache keys."""
        return compute_hash(self.test_images)

    @cached_property
    def overlapping_rows(self) -> Indices:
        """The training rows that are also test images."""
        return np.flatnonzero(np.isin(hash_rows(self.training.images), hash_rows(self.test_images)))
