import gc
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import kaggle_digits as kd
from kaggle_digits import cli
from kaggle_digits.data.practice import load_practice_images
from kaggle_digits.execution.job import Job
from kaggle_digits.execution.worker import TaskFailedError, Worker
from kaggle_digits.models import MODELS
from kaggle_digits.trials import writer
from kaggle_digits.ui import terminal
from tests.toy import ToyModel

ROOT = Path(__file__).parent.parent
IMAGES, LABELS = load_practice_images("sample")
TRAINING_ROWS, TEST_ROWS = 400, 100

gc.set_threshold(100_000)  # with TensorFlow loaded, frequent collections slow every test
settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_loopback_only(host, *args, **kwargs):
        assert host in ("127.0.0.1", "localhost"), f"a test tried to resolve {host}"
        return resolve(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)


@pytest.fixture(autouse=True)
def jobs_in_this_process(request, monkeypatch):
    """Run jobs in-process, unless the test is marked `real_workers` or the toy sleeps or fails."""
    in_worker, lock = Worker.run_task, threading.Lock()

    def run(worker, task, report):
        model = task.config.model if isinstance(task, Job) else None
        if not model or getattr(model, "sleep", 0) or getattr(model, "fault", "none") != "none":
            return in_worker(worker, task, report)
        try:
            with lock:
                return task(worker._dataset, report)
        except Exception as error:
            raise TaskFailedError(repr(error)) from error

    if not request.node.get_closest_marker("real_workers"):
        monkeypatch.setattr(Worker, "run_task", run)


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    writer._open_storage(path := tmp_path_factory.mktemp("optuna") / "trials.db").engine.dispose()
    return path


@pytest.fixture(autouse=True)
def copied_database(empty_database, monkeypatch):
    """Copy Optuna's schema, which is slow to create. Tests that spawn the CLI still create it."""

    def open_copy(path, open_storage=writer._open_storage):
        if not path.exists():
            shutil.copy(empty_database, path)
        return open_storage(path)

    monkeypatch.setattr(writer, "_open_storage", open_copy)


def write_csv(path, header, *columns):
    np.savetxt(
        path,
        np.column_stack(columns),
        "%s",
        ",",
        header=",".join(header),
        comments="",
        encoding="utf-8",
    )


def write_data(directory, images, labels, test_rows=TEST_ROWS):
    directory.mkdir(exist_ok=True)
    flat, ids = images.reshape(len(images), -1), np.arange(1, test_rows + 1)
    pixels = [f"pixel{index}" for index in range(flat.shape[1])]
    write_csv(directory / "train.csv", ["label", *pixels], labels[:-test_rows], flat[:-test_rows])
    write_csv(directory / "test.csv", pixels, flat[-test_rows:])
    write_csv(directory / "sample_submission.csv", ["ImageId", "Label"], ids, 0 * ids)
    write_csv(directory / "answers.csv", ["ImageId", "Label"], ids, labels[-test_rows:])


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    directory = tmp_path_factory.mktemp("digits")
    write_data(directory, IMAGES[: TRAINING_ROWS + TEST_ROWS], LABELS[: TRAINING_ROWS + TEST_ROWS])
    return directory


@pytest.fixture
def root(tmp_path, monkeypatch, digits):
    """A workspace of a few hundred digits as the current directory, with an empty HOME."""
    directory = tmp_path / "my digits 数字 100%?"
    kd.init(directory)
    shutil.copytree(digits, directory / "data", dirs_exist_ok=True)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setitem(MODELS, "toy", ToyModel)
    return directory


@pytest.fixture
def count_trainings(tmp_path, monkeypatch):
    """Return a function that counts the toy model's trainings."""
    (log := tmp_path / "trainings").touch()
    monkeypatch.setenv("TOY_LOG", str(log))
    return lambda: len(log.read_text().splitlines())


def write_experiment(name="toy", model="toy", top="", params="", search="", tune=""):
    path = Path(f"{name}.toml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f'model = "{model}"\n{top}\n[params]\n{params}\n[search]\n{search}\n[tune]\n{tune}\n'
    )
    return path


@pytest.fixture
def kdigits(monkeypatch, capsys):
    """Return a function that runs the CLI in-process and gives its status, stdout and stderr."""

    def call(*arguments, columns=80):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["kdigits", *map(str, arguments)])
        monkeypatch.setattr(sys, "excepthook", sys.excepthook)
        monkeypatch.setattr(terminal.stdout_console, "width", columns)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code or 0, *capsys.readouterr()

    return call


def spawn_kdigits(*arguments, **options):
    """Start the CLI in a subprocess."""
    return subprocess.Popen(
        [sys.executable, "-m", "tests.toy", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition was not met before the timeout"
        time.sleep(0.05)
    return result


def get_trial_states():
    return kd.leaderboard(all=True).state.tolist()


class RecordingListener(kd.Listener):
    def __init__(self):
        self.notes, self.tasks = [], []

    def note(self, text):
        self.notes.append(text)

    def finished(self, task, trial):
        self.tasks.append(task)
