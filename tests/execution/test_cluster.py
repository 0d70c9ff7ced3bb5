"""A real Dask scheduler and workers, on the loopback interface."""

import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import distributed
import psutil
import pytest

import kaggle_digits as kd
from kaggle_digits.execution import cluster as cluster_module
from tests.conftest import ROOT, get_trial_states, spawn_kdigits, wait_until, write_experiment

ONE_THREAD = "--nthreads", "1", "--no-nanny"


@pytest.fixture
def dask(root, tmp_path):
    """Starts a Dask process, which never sees the workspace's directory."""
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    processes = []

    def start_process(*arguments, code=ROOT):
        command = [sys.executable, "-m", "dask", *arguments, *quiet]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(code), str(ROOT)])}
        processes.append(psutil.Popen(command, cwd=tmp_path, env=environment))
        return processes[-1]

    yield start_process
    for process in processes:
        if process.is_running():
            process.kill()
        process.wait()


@pytest.fixture
def scheduler(dask, tmp_path):
    file = tmp_path / "scheduler.json"
    process = dask("scheduler", "--port", "0", "--scheduler-file", str(file))
    wait_until(lambda: file.exists() and file.read_text().strip().endswith("}"))
    return json.loads(file.read_text())["address"], process


@pytest.fixture
def cluster(dask, scheduler):
    """Once both workers have joined, since one that is starting has children of its own."""
    address, process = scheduler
    workers = [dask("worker", address, *ONE_THREAD) for _ in range(2)]
    with distributed.Client(address) as client:
        client.wait_for_workers(len(workers), timeout=60)
    return address, [process, *workers]


def test_a_worker_with_other_code_is_refused_and_no_plugin_remains(dask, scheduler, tmp_path):
    address, _ = scheduler
    process = spawn_kdigits("tune", write_experiment(), "--cluster", address)
    wait_until(get_trial_states)
    other = shutil.copytree(ROOT / "kaggle_digits", tmp_path / "site/kaggle_digits")
    (other / "version.py").write_text('__version__ = "0.0.1"')
    dask("worker", address, *ONE_THREAD, code=other.parent)
    output = process.communicate()[0]
    assert (process.returncode, "kdigits 0.0.1" in output, get_trial_states()) == (1, True, []), (
        output
    )
    with distributed.Client(address) as client:
        plugins = client.run_on_scheduler(
            lambda dask_scheduler: list(dask_scheduler.worker_plugins)
        )
    assert not [name for name in plugins if "kdigits" in name]


def test_a_search_survives_a_killed_worker_and_meets_its_time_limit(cluster):
    address, (_, *workers) = cluster
    parts = {"params": "sleep = 0.5", "search": "blur = [0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]"}
    process = spawn_kdigits("tune", write_experiment("far", **parts), "--cluster", address)
    wait_until(
        lambda: "complete" in get_trial_states() and all(worker.children() for worker in workers)
    )
    workers[0].kill()
    output = process.communicate()[0]
    assert process.returncode == 0, output
    kd.tune(write_experiment("near", **parts | {"params": ""}))
    board = kd.leaderboard(all=True)
    far, near = (sorted(board[board.experiment == name].log_loss) for name in ("far", "near"))
    assert len(far) == 8
    assert far == pytest.approx(near)

    Path("mine.py").write_text("from sklearn.svm import LinearSVC as svm")
    [own] = kd.tune(write_experiment("own", "sklearn", 'build = "mine.py:svm"'), cluster=address)
    assert own.default_trial.get_accuracy() > 0.9

    file = write_experiment("mixed", search="sleep = [0, 600]")
    with pytest.raises(kd.RunError, match="signal 9"):
        kd.tune(write_experiment("dies", params='fault = "die"'), cluster=address)
    start_time = time.monotonic()
    [search] = kd.tune(file, minutes=0.1, cluster=address)
    assert time.monotonic() - start_time < 6 + 5
    assert "time limit of" in search.stop_reason
    wait_until(lambda: not workers[1].children(), timeout=5)


def test_a_lost_scheduler_is_one_clear_error(cluster):
    address, (scheduler, *workers) = cluster
    process = spawn_kdigits("tune", write_experiment(params="sleep = 600"), "--cluster", address)
    wait_until(lambda: any(worker.children() for worker in workers))
    scheduler.kill()
    output = process.communicate()[0]
    assert process.returncode == 1, output
    assert output.endswith(f"Lost the Dask scheduler at {address}. Run this again to resume.\n")
    assert "Traceback" not in output, output


def test_an_unreachable_scheduler_is_a_quick_clear_error(root, kdigits):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address, start_time = f"tcp://127.0.0.1:{unused.getsockname()[1]}", time.monotonic()
        status, _, errors = kdigits("tune", write_experiment(), "--cluster", address)
    assert (status, f"Cannot reach a Dask scheduler at {address}" in errors) == (2, True)
    assert time.monotonic() - start_time < 20


def test_a_dask_worker_releases_the_processes_of_an_idle_caller(root, monkeypatch):
    task_state = SimpleNamespace(tasks={"key": SimpleNamespace(state="executing")})
    monkeypatch.setattr(
        distributed, "get_worker", lambda: SimpleNamespace(state=task_state, local_directory=".")
    )
    monkeypatch.setattr(cluster_module, "IDLE_SECONDS", 0.1)
    code = cluster_module.hash_code(cluster_module.PACKAGE)
    pid = cluster_module._run_on_worker(
        cluster_module._Caller("gone", "", code),
        "key",
        get_pid,
        kd.check("competition.toml").dataset,
    )
    wait_until(lambda: not psutil.pid_exists(pid), timeout=10)


def get_pid(*_):
    return os.getpid()
