import os
from contextlib import closing
from types import SimpleNamespace

import pytest

import kaggle_digits as kd
from kaggle_digits import cgroups, threads
from kaggle_digits.execution import machine, pool
from tests.conftest import IMAGES, RecordingListener, write_experiment
from tests.toy import ToyModel


def get_thread_and_gpu_settings(*_):
    return os.environ["OPENBLAS_NUM_THREADS"], os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.fixture
def context(monkeypatch):
    monkeypatch.setattr(pool, "count_cores", lambda: 8)
    training = SimpleNamespace(images=IMAGES[:10])
    return SimpleNamespace(dataset=SimpleNamespace(training=training), listener=RecordingListener())


def test_networks_use_the_gpus_and_other_models_use_the_cpu_workers(context, monkeypatch):
    for name in ("list_usable_gpus", "list_visible_gpus"):
        monkeypatch.setattr(pool, name, lambda: ["3", "5"])
    monkeypatch.setattr(pool, "get_available_memory", lambda: 10**11)
    with closing(pool.create_local_pool(context, uses_gpu=True)) as local:
        assert (local.cpu_slot_count, local.gpu_slot_count) == (8, 2)
        assert [
            local.run_task(get_thread_and_gpu_settings, print, uses_gpu)
            for uses_gpu in (False, True)
        ] == [("1", "-1"), ("4", "5")]


@pytest.fixture
def cgroup_root(tmp_path, monkeypatch):
    (tmp_path / "self").write_text("0::/job/step\n4:memory:/job/step\n3:cpu,cpuacct:/job/step\n")
    monkeypatch.setattr(cgroups, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", tmp_path / "self")
    return tmp_path


@pytest.mark.parametrize("group", ["", "job", "job/step"])
@pytest.mark.parametrize(
    ("mount", "files"), list(zip(["", "memory"], machine.MEMORY_FILES, strict=True))
)
def test_a_cgroups_memory_limit_bounds_the_workers(context, cgroup_root, group, mount, files):
    (directory := cgroup_root / mount / group).mkdir(parents=True, exist_ok=True)
    texts = ["3000000000", "2500000000", f"{files[3]} 1500000000"]
    for name, text in zip(files, texts, strict=False):
        (directory / name).write_text(f"{text}\n")
    assert pool.create_local_pool(context, uses_gpu=False).cpu_slot_count == 2


def test_a_nested_cgroups_cpu_quota_bounds_the_cores(cgroup_root, monkeypatch):
    (cgroup_root / "job/step").mkdir(parents=True)
    (cgroup_root / "job/step/cpu.max").write_text("max 100000\n")
    (cgroup_root / "job/cpu.max").write_text("300000 100000\n")
    monkeypatch.setattr("joblib.cpu_count", lambda **_: 64)
    assert threads.count_cores.__wrapped__() == 3


def test_devices_after_an_invalid_entry_are_not_visible(monkeypatch):
    monkeypatch.setattr("shutil.which", lambda _: "nvidia-smi")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,-1,1")
    assert machine.list_visible_gpus.__wrapped__() == ["0"]


@pytest.mark.skipif(bool(machine.list_visible_gpus()), reason="it has a real GPU")
def test_an_unusable_gpu_gives_one_note_and_does_not_reduce_the_workers(
    root, tmp_path, monkeypatch, request
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-made-up\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(ToyModel, "uses_gpu", True)
    for cached in (machine.list_visible_gpus, machine.probe_gpu):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    monkeypatch.setattr(pool, "count_cores", lambda: 2)
    created, build = [], pool.LocalPool
    monkeypatch.setattr(
        pool, "LocalPool", lambda *arguments: created.append(arguments[1:]) or build(*arguments)
    )
    kd.tune(write_experiment(search="n = [1, 2]"), listener=(notes := RecordingListener()))
    [note] = notes.notes
    assert 'pip install "tensorflow[and-cuda]"' in note
    assert "it finds no CUDA device" in note
    assert (created, kd.leaderboard().device[0]) == ([(2, [])], "CPU")


@pytest.mark.real_workers
def test_an_os_error_in_a_listener_propagates(root):
    class FailingListener(kd.Listener):
        def working(self, task, detail):
            if detail.unit == "epoch":
                raise OSError("the log is full")

    with pytest.raises(OSError, match="the log is full"):
        kd.tune(write_experiment(), listener=FailingListener())
