"""The values of the schedule, the optimiser and the test-time views."""

import numpy as np
import pytest

from kaggle_digits.images.augmentation import Augmentation
from kaggle_digits.models.base import TrainingSet
from kaggle_digits.models.neural.cnn import Cnn
from tests.conftest import IMAGES, LABELS


def test_one_cycle_rises_for_8_percent_of_the_steps_and_falls_to_zero():
    from kaggle_digits.models.neural.optimizers import OneCycle

    rates = np.asarray(OneCycle(0.5, 1000)(np.arange(1000)))
    expected = np.interp(np.arange(1000) + 0.5, [0, 80, 1000], [0, 0.5, 0])
    assert rates == pytest.approx(expected, abs=1e-6)


def test_muon_orthogonalises_kernels_and_is_adamw_for_other_weights():
    import keras

    from kaggle_digits.models.neural.optimizers import Muon

    rng, rate = np.random.default_rng(0), 0.1
    kernel, bias = rng.normal(size=(3, 3, 2, 4)), rng.normal(size=4)
    variables = [keras.Variable(value, dtype="float32") for value in (kernel, bias, bias)]
    muon, momentum = Muon(rate), np.zeros_like(kernel)
    adamw = keras.optimizers.AdamW(rate / 5, weight_decay=0.05, beta_2=0.99, epsilon=1e-8)
    for _ in range(3):
        gradients = [rng.normal(size=value.shape).astype("float32") for value in (kernel, bias)]
        muon.apply(list(map(keras.ops.convert_to_tensor, gradients)), variables[:2])
        adamw.apply([keras.ops.convert_to_tensor(gradients[1])], variables[2:])
        momentum = 0.8 * momentum + gradients[0]
        u, values, vt = np.linalg.svd((gradients[0] + 0.8 * momentum).reshape(-1, 4), False)
        values /= np.linalg.norm(values)
        for _ in range(3):  # Newton-Schulz acts on the singular values alone
            values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
        kernel -= rate * ((u * values @ vt).reshape(kernel.shape) + 0.1 * kernel)
    assert variables[0].numpy() == pytest.approx(kernel, abs=1e-4)
    assert variables[1].numpy() == pytest.approx(variables[2].numpy(), abs=1e-4)


def test_test_time_views_come_in_opposite_pairs():
    augmentation = Augmentation(rotate_degrees=10, shift_pixels=2)
    views = Cnn(tta=4)._sample_views(TrainingSet(IMAGES[:9], LABELS[:9], 10, augmentation))
    assert np.array_equal(views[0], np.eye(3))
    assert abs(views[1:, :2, 2]).min() > 0
    assert views[1::2, :2, 2] == pytest.approx(-views[2::2, :2, 2])
    assert views[1::2, :2, :2] == pytest.approx(views[2::2, :2, :2].transpose(0, 2, 1))
