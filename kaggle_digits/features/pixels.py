"""The pixels themselves as features."""

from dataclasses import dataclass
from math import prod

from kaggle_digits.arrays import Floats
from kaggle_digits.features.base import FeatureExtractor


@dataclass(frozen=True)
class PixelFeatures(FeatureExtractor):
    scale_pixels: bool = True

    def count_features(self, image_shape: tuple[int, ...]) -> int:
        return prod(image_shape)

    def extract_features(self, images: Floats) -> Floats:
        return images.reshape(len(images), -1) / (255 if self.scale_pixels else 1)
