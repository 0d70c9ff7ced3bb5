"""Workers map one copy of the images, and commands that read records load none."""

from pathlib import Path

import numpy as np
import psutil
import pytest

import kaggle_digits as kd
from kaggle_digits.data.reading.sources import DataSources
from tests.conftest import write_experiment


@pytest.mark.real_workers
def test_every_worker_maps_the_same_file_and_writes_nothing_to_it(root):
    class MappingListener(kd.Listener):
        def finished(self, task, trial):
            for child in psutil.Process().children():
                for region in child.memory_maps():
                    if "images/train-" in region.path:
                        mappings[child.pid] = region.path, region.anonymous

    mappings = {}
    kd.tune(write_experiment(search="blur = [0, 0.1]"), workers=2, listener=MappingListener())
    [path] = Path(".kdigits/cache/images").resolve().glob("train-*.npy")
    assert list(mappings.values()) == [(str(path), 0)] * 2


def test_a_corrupt_image_file_is_rebuilt(root):
    expected = kd.check("competition.toml").dataset.training.images.copy()
    [path] = Path(".kdigits/cache/images").glob("train-*.npy")
    path.write_bytes(path.read_bytes()[:-1000] + b"\xff" * 1000)
    assert np.array_equal(kd.check("competition.toml").dataset.training.images, expected)


def test_the_leaderboard_loads_no_image_until_the_data_changes(root, monkeypatch):
    kd.tune(write_experiment())
    with monkeypatch.context() as patch:
        patch.setattr(DataSources, "load_role", None)
        assert kd.leaderboard().id.tolist() == ["toy-1"]
    lines = Path("data/train.csv").read_text().splitlines()
    Path("data/train.csv").write_text("\n".join(lines[:-1]))
    assert kd.leaderboard().empty
