"""Real processes that are killed, run concurrently, or run out of disk space."""

import resource
import signal
import sqlite3
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import pytest

import kaggle_digits as kd
from kaggle_digits.execution.worker import Worker
from tests.conftest import get_trial_states, spawn_kdigits, wait_until, write_experiment

SPACE = "x = { low = 0.0, high = 1.0 }"


def has_exited(processes):
    return not any(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in processes)


def assert_exactly(count):
    board = kd.leaderboard(all=True)
    assert board.state.tolist() == ["complete"] * count
    assert len({params["x"] for params in board.params}) == len(set(board.id)) == count
    assert all(len(kd.probabilities(trial_id).labels) == 80 for trial_id in board.id)
    with closing(sqlite3.connect(".kdigits/trials.db")) as database:
        assert not database.execute("SELECT 1 FROM trials WHERE state = 'RUNNING'").fetchall()


@pytest.mark.parametrize("tuner", ["optuna", "keras-tuner"])
def test_after_kill_and_ctrl_c_the_same_command_finishes_the_search(root, tuner):
    file = write_experiment(params="sleep = 0.7", search=SPACE, tune=f'tuner = "{tuner}"')
    command = "tune", file, "--trials", 4, "--workers", 1
    stops = [(signal.SIGKILL, -9), (signal.SIGINT, 130)][: 2 if tuner == "optuna" else 1]
    for done, (how, status) in enumerate(stops, 1):
        process = spawn_kdigits(
            *command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        )
        wait_until(lambda: "running" in (now := get_trial_states()) and len(now) > done)  # noqa: B023
        kept, workers = set(kd.leaderboard().id), psutil.Process(process.pid).children()
        process.send_signal(how)
        assert "Traceback" not in process.communicate()[0]
        assert (process.returncode, bool(workers)) == (status, True)
        wait_until(lambda: has_exited(workers), timeout=5)  # noqa: B023
        assert "running" not in get_trial_states()
    assert spawn_kdigits(*command).wait() == 0
    assert_exactly(4)
    assert kept <= set(kd.leaderboard(all=True).id)


def test_kills_at_different_times_lose_and_duplicate_no_trial(root):
    file = write_experiment(search=SPACE, tune="trials = 60")
    for delay in (0, 0.1, 0.3, 0.6, 0.9, 1.1, 1.3):
        locks = root / ".kdigits/locks"
        process = spawn_kdigits("tune", file)
        wait_until(locks.exists)
        time.sleep(delay * 1.5)
        process.kill()
        process.communicate()
    kd.tune(file)
    assert_exactly(60)


def test_two_searches_and_a_polling_leaderboard_lose_nothing(root):
    files = [
        write_experiment(name, search=f"{SPACE}\nn = [{index}]", tune="trials = 15")
        for index, name in enumerate("ab")
    ]
    processes = [spawn_kdigits("tune", file) for file in files]
    wait_until(
        lambda: (
            get_trial_states() is None or all(process.poll() is not None for process in processes)
        )
    )
    assert [process.returncode for process in processes] == [0, 0]
    assert get_trial_states() == ["complete"] * 30


def test_a_concurrent_tune_of_one_experiment_is_refused(root):
    file = write_experiment(params="sleep = 600")
    with spawn_kdigits("tune", file) as first:
        wait_until(get_trial_states)
        with pytest.raises(kd.UserError, match="being tuned by another running command"):
            kd.tune(file)
        assert get_trial_states() == ["running"]
        first.kill()


@pytest.mark.parametrize("size_limit", [1000, None])
def test_a_full_disk_is_a_clear_error_and_the_records_stay_readable(root, size_limit):
    file = write_experiment(search=SPACE)
    kd.tune(file, trials=2)
    limit = size_limit or (root / ".kdigits/trials.db").stat().st_size
    process = spawn_kdigits(
        "tune",
        file,
        "--trials",
        40,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    output = process.communicate()[0]
    assert (process.returncode, "Traceback" in output) == (1, False)
    assert "If the disk is full" in output
    assert 2 <= len(get_trial_states()) < 40
    kd.tune(file, trials=40)
    assert_exactly(40)


def read_stdin(*_):
    return sys.stdin.read()


def test_a_worker_does_not_read_tasks_from_stdin():
    """A thread that waits there hangs SciPy's import on Windows."""
    worker = Worker(None, thread_count=1)
    with ThreadPoolExecutor(1) as thread, closing(worker):
        assert thread.submit(worker.run_task, read_stdin, print).result(timeout=60) == ""
