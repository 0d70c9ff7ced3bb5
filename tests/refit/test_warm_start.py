"""A network's refit warm starts from its trial's fold model."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kaggle_digits as kd
from kaggle_digits.execution import fold_weights
from kaggle_digits.models.neural.cnn import Cnn
from tests.conftest import TRAINING_ROWS, write_experiment

SMALL = "filters = [8, 16]\nepochs = 4"


@pytest.fixture
def fits(root, monkeypatch):
    """Record each training's row count, epochs, and whether it was a warm start."""
    seen, fit = [], Cnn.fit

    def record_fit(model, training):
        seen.append((len(training.labels), model.epochs, training.initial_weights is not None))
        return fit(model, training)

    monkeypatch.setattr(Cnn, "fit", record_fit)
    return seen


def test_no_fold_is_trained_twice_and_a_corrupt_cache_changes_nothing(fits):
    def refit_and_predict():
        shutil.rmtree(".kdigits/cache/refits", ignore_errors=True)
        assert kd.submit("cnn-1").manifest.practice_score > 0.9
        return np.load(next(Path(".kdigits/cache/refits").glob("*/test.npz")))["probabilities"]

    kd.tune(write_experiment("cnn", "cnn", params=SMALL))
    warm = refit_and_predict()
    stages = [(TRAINING_ROWS * 4 // 5, 4, False), (TRAINING_ROWS, 1, True)]
    assert fits == stages
    next(Path(".kdigits/cache/weights").iterdir()).write_bytes(b"PK")
    assert np.array_equal(refit_and_predict(), warm)
    assert fits == 2 * stages


def test_a_subsampled_trial_is_refitted_from_scratch(fits):
    kd.tune(write_experiment("cnn", "cnn", params=f"{SMALL}\nmax_rows = 100"))
    kd.submit("cnn-1")
    assert fits == [(100, 4, False), (TRAINING_ROWS, 4, False)]


def test_only_the_best_trials_keep_their_weights(fits, monkeypatch):
    monkeypatch.setattr(fold_weights, "MAX_TRIALS_PER_EXPERIMENT", 1)
    kd.tune(write_experiment("cnn", "cnn", params=SMALL, search="learning_rate = [0.02, 1e-6]"))
    assert len(list(Path(".kdigits/cache/weights").iterdir())) == 1
    kd.submit("top1")
    assert len(fits) == 3
