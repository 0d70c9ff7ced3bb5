"""A replay gives the submitted model, or says that it does not."""

import errno
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import kaggle_digits as kd
from kaggle_digits.execution import pool
from kaggle_digits.refit import cache
from tests.conftest import IMAGES, RecordingListener, write_experiment


def test_pseudo_labelling_with_no_confident_row_exports_the_submitted_model(root, monkeypatch):
    monkeypatch.setattr("kaggle_digits.refit.ensemble.PSEUDO_LABEL_THRESHOLD", 1.0)
    Path("data/sample_submission.csv").unlink()
    Path("competition.toml").write_text('metric = "log_loss"')
    kd.tune(write_experiment("cnn", "cnn", params="filters = [8, 8]\nepochs = 1"))
    submission = kd.submit(pseudo_label=True)
    kd.export("model")
    assert Path("model/test.csv").read_bytes() == submission.path.read_bytes()


def test_an_export_is_the_pseudo_labelled_model_after_the_test_file_changes(root):
    kd.tune(write_experiment())
    kd.submit(pseudo_label=True)
    expected = kd.export("before").predict_proba(IMAGES[:50])
    header, *rows = Path("data/train.csv").read_text().split()
    Path("data/test.csv").write_text("\n".join([header, *rows[:100]]))
    assert np.array_equal(kd.export("after").predict_proba(IMAGES[:50]), expected)
    shutil.rmtree(".kdigits/cache")
    with pytest.raises(kd.UserError, match="pseudo-labels of other test images"):
        kd.export("after")


@pytest.mark.real_workers
def test_a_replay_trains_with_the_thread_counts_of_the_original(root, monkeypatch):
    """The toy model adds its thread count to its weights, as rounding does to a network's."""
    for module in (pool, cache):
        monkeypatch.setattr(module, "count_cores", lambda: 2)
    monkeypatch.setenv("TOY_THREAD_NOISE", "1")
    Path("data/sample_submission.csv").unlink()
    Path("competition.toml").write_text('metric = "log_loss"')
    kd.tune(write_experiment(search="blur = [0.05, 0.1]"), workers=1)
    kd.submit("toy-1")  # which is refitted alone, on both cores
    original = kd.submit("toy-1,toy-2", seeds=2)
    shutil.rmtree(".kdigits")
    replay = kd.submit(original.path.name, listener=(notes := RecordingListener()))
    assert (replay.manifest.sha256, notes.notes) == (original.manifest.sha256, [])


def test_a_replay_that_differs_is_reported(root):
    kd.tune(write_experiment())
    path = kd.submit().path.with_suffix(".json")
    manifest = json.loads(path.read_text())
    manifest["members"][0]["config"]["params"]["blur"] = 5.0
    path.write_text(json.dumps(manifest))
    for replay in (lambda **kw: kd.export("model", **kw), lambda **kw: kd.submit(path.name, **kw)):
        replay(listener=(notes := RecordingListener()))
        assert "SHA-256 differs" in " ".join(notes.notes)


def test_a_model_that_a_full_disk_lost_is_refitted_for_export(root, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    kd.tune(write_experiment())
    with monkeypatch.context() as patch:
        patch.setattr("tests.toy.FittedMeans.save", raise_disk_full)
        expected = kd.submit().path.read_bytes()
    kd.predict("data/test.csv", model=kd.export("model"), out="labels.csv")
    assert Path("labels.csv").read_bytes() == expected
