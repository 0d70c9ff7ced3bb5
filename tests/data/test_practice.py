from pathlib import Path

import numpy as np
import pytest

import kaggle_digits as kd
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.data import practice
from kaggle_digits.data.loading import load_dataset
from tests.conftest import IMAGES, LABELS


def test_the_sample_is_written_in_kaggles_layout(tmp_path):
    kd.init(tmp_path, practice="sample")
    dataset = load_dataset(Workspace.from_directory(tmp_path).data_sources)
    assert np.array_equal(dataset.training.images[..., 0], IMAGES[:4000])
    assert np.array_equal(dataset.test_images[..., 0], IMAGES[4000:])
    answers = (tmp_path / "data/answers.csv").read_text().splitlines()
    assert answers[:2] == ["ImageId,Label", f"1,{LABELS[4000]}"]


def test_init_overwrites_nothing_and_never_mixes_practice_data_in(root):
    Path("experiments/cnn.toml").write_text("mine")
    Path("experiments/svm.toml").unlink()
    Path("data/answers.csv").unlink()
    assert kd.init(practice="sample") == [Path("experiments/svm.toml")]
    assert Path("experiments/cnn.toml").read_text() == "mine"


@pytest.mark.parametrize(("name", "module"), [("mnist", "mnist"), ("fashion", "fashion_mnist")])
def test_full_data_sets_are_loaded_through_keras(tmp_path, monkeypatch, name, module):
    parts = (IMAGES[:150], LABELS[:150]), (IMAGES[150:200], LABELS[150:200])
    monkeypatch.setattr(f"keras.datasets.{module}.load_data", lambda: parts)
    monkeypatch.setitem(practice.TRAINING_ROWS, name, 150)
    kd.init(tmp_path, practice=name)
    training = load_dataset(Workspace.from_directory(tmp_path).data_sources).training
    truth = {image.tobytes(): label for image, label in zip(IMAGES, LABELS, strict=True)}
    assert [truth[image.tobytes()] for image in training.images] == training.labels.tolist()
    assert np.array_equal(training.labels, LABELS[:150]) == (name == "fashion")
