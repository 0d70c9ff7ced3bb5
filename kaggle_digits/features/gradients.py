"""Histograms of gradient directions as features."""

from dataclasses import dataclass

from kaggle_digits.arrays import Floats
from kaggle_digits.features.base import FeatureExtractor

FEATURES_PER_CHANNEL = 7 * 7 * 12  # cells and directions


@dataclass(frozen=True)
class GradientFeatures(FeatureExtractor):
    def count_features(self, image_shape: tuple[int, ...]) -> int:
        return FEATURES_PER_CHANNEL * image_shape[2]

    def extract_features(self, images: Floats) -> Floats:
        from kaggle_digits.images.gradients import compute_gradient_features  # which loads Numba

        return compute_gradient_features(images)
