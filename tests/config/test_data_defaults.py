"""The bundled experiments adapt their defaults to the images."""

from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

import kaggle_digits as kd
from kaggle_digits.data.preprocessing.pixels import ImageKind
from kaggle_digits.models.candidates import DatasetProfile
from kaggle_digits.models.neural.cnn import Cnn
from tests.conftest import write_data

BUNDLED = ["cnn", "svm", "knn", "mlp"]


def test_the_shipped_cnn_reads_8x8_digits_of_0_to_16(root):
    images, labels = load_digits(return_X_y=True)
    write_data(root / "data", images[:1300].astype(int), labels[:1300])
    kd.tune("experiments/cnn.toml", trials=1)
    assert kd.leaderboard().accuracy[0] >= 0.97
    config = kd.show("cnn-1").trial.config_table
    assert (config["params"]["stride"], config["augment"]["shift_pixels"]) == (1, 0.57)
    assert config["params"]["epochs"] == 30
    assert kd.preview("experiments/cnn.toml").variants[0][1].max() == 255


@pytest.mark.parametrize(
    ("images", "epochs"),
    [
        (ImageKind(row_count=420_000), 8),
        (ImageKind(row_count=42_000), 8),
        (ImageKind(row_count=10_000), 16),
        (ImageKind(row_count=300), 30),
        (ImageKind((8, 8, 1), has_plain_background=False, row_count=10_000), 16),
        (ImageKind((32, 32, 3), has_plain_background=False, row_count=10_000), 8),
    ],
)
def test_a_small_cnn_trains_for_more_epochs_on_fewer_rows(images, epochs):
    assert Cnn(**Cnn.get_data_defaults(images)).epochs == epochs


def test_tiny_images_need_as_many_epochs_as_digits_before_the_deep_architecture():
    def get_deep_min_epochs(side, easy):
        profile = DatasetProfile([False], error_rate=0 if easy else 1)
        candidates = Cnn.list_candidates(ImageKind((side, side, 1), False), profile)
        return min(c.min_epochs for c in candidates if c.params["architecture"] == "deep")

    assert (
        get_deep_min_epochs(32, easy=False)
        < get_deep_min_epochs(8, easy=False)
        == get_deep_min_epochs(32, easy=True)
    )


@pytest.fixture
def photographs(root):
    blobs = gaussian_filter(np.random.default_rng(0).normal(size=(160, 20, 20)), (0, 2, 2))
    images = (170 + 300 * blobs).clip(0, 255).astype(int)
    write_data(root / "data", images, np.arange(160) % 2)
    return images


@pytest.mark.parametrize("name", BUNDLED)
def test_light_photographs_are_neither_inverted_nor_normalised(photographs, name):
    experiment = kd.check(f"experiments/{name}.toml")
    assert not any(config.model.normalize for config in experiment.list_corner_configs())
    assert np.array_equal(kd.preview(experiment.path).variants[0][1][..., 0], photographs[:2])


def test_inversion_and_normalisation_can_be_set_explicitly(photographs):
    Path("competition.toml").write_text("[data]\ninvert = true")
    Path("e.toml").write_text('model = "svm"\n[params]\nnormalize = true')
    original, normalised = kd.preview("e.toml").variants
    assert np.array_equal(original[1][..., 0], 255 - photographs[:2])
    assert normalised[0] == "normalised"
