"""Feature extractors, which turn images into vectors for the classical models.

To add one, subclass `FeatureExtractor` in a module here and register it in EXTRACTORS. Its name
then is a value of the `features` parameter, and tests/features/test_contract.py covers it.
"""

from kaggle_digits.features.base import FeatureExtractor
from kaggle_digits.features.gradients import GradientFeatures
from kaggle_digits.features.pixels import PixelFeatures

EXTRACTORS: dict[str, type[FeatureExtractor]] = {
    "gradients": GradientFeatures,
    "pixels": PixelFeatures,
}
