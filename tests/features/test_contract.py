"""What every registered feature extractor guarantees."""

import numpy as np
import pytest

from kaggle_digits.features import EXTRACTORS
from kaggle_digits.images.pipeline import ImagePipeline
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.classical.svm import Svm
from tests.conftest import IMAGES, LABELS

pytestmark = pytest.mark.parametrize("name", EXTRACTORS)
DIGITS = IMAGES[:500, ..., None]


@pytest.mark.parametrize("shape", [(28, 28, 1), (9, 14, 3)])
def test_the_declared_length_holds_and_a_blank_image_is_finite(name, shape):
    extractor = Svm(features=name).extractor
    features = extractor.extract_features(np.zeros((2, *shape), np.float32))
    assert features.shape == (2, extractor.count_features(shape))
    assert np.isfinite(features).all()


def test_a_vector_depends_on_its_own_image_alone(name):
    extractor, pipeline = Svm(features=name).extractor, ImagePipeline(normalize=True)
    expected = extractor.extract_in_parallel(DIGITS, pipeline)[[300, 7]]
    assert extractor.extract_in_parallel(DIGITS[[300, 7]], pipeline) == pytest.approx(
        expected, abs=1e-5
    )


def test_an_svm_learns_digits_from_the_features(name):
    fitted = Svm(features=name).fit(TrainingSet(DIGITS[:400], LABELS[:400], 10))
    assert np.mean(fitted.predict_proba(DIGITS[400:]).argmax(axis=1) == LABELS[400:500]) > 0.85
