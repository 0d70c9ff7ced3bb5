"""What a released version stored must open, whole, in every later one."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import kaggle_digits as kd
from kaggle_digits.config.trial_config import TrialConfig
from tests.conftest import IMAGES, ROOT, RecordingListener

FIRST_TRIALS = ["cnn-1", "knn-1", "mlp-1", "svm-1"]


@pytest.mark.parametrize("stored", sorted(ROOT.glob("tests/format_*")), ids=lambda path: path.name)
def test_a_stored_workspace_opens_ranks_resumes_and_submits(root, stored):
    shutil.copytree(stored, ".", dirs_exist_ok=True)
    Path("state").rename(".kdigits")
    board = kd.leaderboard(all=True).set_index("id")
    assert sorted(board.dropna(subset="rank").index) == FIRST_TRIALS
    for trial_id, accuracy in board.accuracy.items():
        predictions = kd.probabilities(trial_id)
        assert (
            predictions.probabilities.argmax(axis=1) == predictions.labels
        ).mean() == pytest.approx(accuracy)
        assert f'model = "{trial_id[:3]}"' in kd.show(trial_id).toml
    [manifest] = kd.submissions()
    assert len(manifest.members) == 3
    kd.tune("experiments/knn.toml", trials=2, folds=2, listener=(notes := RecordingListener()))
    assert (notes.notes, sorted(notes.tasks)) == ([], ["knn-1", "knn-2"])
    assert kd.submit("svm-1,knn-1").manifest.practice_score > 0.9


@pytest.mark.parametrize(
    "stored", sorted(ROOT.glob("tests/format_*/exports/*")), ids=lambda p: p.name
)
def test_a_stored_export_predicts_what_it_did(stored):
    written = np.loadtxt(stored / "test.csv", delimiter=",", skiprows=1)[:, 1:]
    assert kd.load(stored).predict_proba(IMAGES[400:500]) == pytest.approx(written, abs=2e-3)


@pytest.mark.parametrize(
    ("changes", "shape", "parameters"),
    [
        ({"filters": [24, 48, 72, 96]}, (28, 28, 1), 106_474),
        ({"filters": [24, 48, 72, 96], "stride": 1}, (28, 28, 1), 113_506),
        ({"filters": [32, 64, 96]}, (28, 28, 1), 84_298),
        ({"filters": [8, 8, 8, 8, 8], "kernel_size": 5}, (32, 32, 3), 9386),
        ({"architecture": "shallow", "filters": [32, 64, 96]}, (28, 28, 1), 79_498),
        ({"architecture": "deep", "filters": [32, 64, 64, 128, 128]}, (32, 32, 3), 300_170),
    ],
)
def test_a_stored_configuration_builds_the_same_network(root, changes, shape, parameters):
    """Whatever the defaults become, and whichever parameters are added."""
    shutil.copytree(ROOT / "tests/format_1/state", ".kdigits", dirs_exist_ok=True)
    config = kd.show("cnn-1").trial.config_table
    config["params"] |= changes
    restored = TrialConfig.from_table(config)
    assert restored.params == config["params"]
    assert restored.model.build_network(shape, 10).count_params() == parameters
