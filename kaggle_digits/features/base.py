"""The feature extractor interface."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Floats
from kaggle_digits.images.pipeline import CHUNK_ROWS, ImagePipeline
from kaggle_digits.images.subset import ImageRows
from kaggle_digits.threads import map_in_threads, split_range


@dataclass(frozen=True)
class FeatureExtractor(ABC):
    """A fixed function of one image, which learns nothing from the training rows.

    Each field of a subclass is filled from the `VectorModel` parameter of the same name, which is
    inactive under other extractors, and is part of the feature cache's key. `extract_features`
    must be thread-safe.
    """

    @abstractmethod
    def count_features(self, image_shape: tuple[int, ...]) -> int:
        """Return the vector's length for images of (height, width, channels)."""

    @abstractmethod
    def extract_features(self, images: Floats) -> Floats:
        """Map float32 (rows, height, width, channels), from 0 to 255, to (rows, features)."""

    def extract_in_parallel(
        self, images: ImageRows, pipeline: ImagePipeline, spare_rows: int = 0
    ) -> Floats:
        """Normalise and extract in threads. The result ends in `spare_rows` unfilled rows."""
        shape = len(images) + spare_rows, self.count_features(images.shape[1:])
        features = np.empty(shape, np.float32)
        filled = features[: len(images)]

        def fill_rows(rows: slice) -> None:
            filled[rows] = self.extract_features(pipeline.normalize_images(images[rows]))

        map_in_threads(fill_rows, split_range(len(images), CHUNK_ROWS // 4))
        return features
