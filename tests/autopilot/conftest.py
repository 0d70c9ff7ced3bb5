"""Tests of `run` use a simulated clock that only the toy model's sleep advances."""

import math
import shutil
from concurrent.futures import Future
from dataclasses import replace
from types import SimpleNamespace
from typing import ClassVar

import pytest

from kaggle_digits import api
from kaggle_digits.autopilot import loop, run, throughput
from kaggle_digits.execution import job, scheduler
from kaggle_digits.execution.worker import TaskFailedError
from kaggle_digits.models import MODELS
from kaggle_digits.models.candidates import Candidate, DatasetProfile
from kaggle_digits.models.neural.model import NeuralModel
from tests import toy


def make_candidate(layer_count, relative_cost, min_epochs=10):
    return Candidate({"filters": [1] * layer_count}, relative_cost, min_epochs, ("filters",))


class ToyNetwork(toy.ToyModel):
    """An epoch takes `sleep` for each of `filters`."""

    has_epoch_cost: ClassVar[bool] = True
    uses_gpu: ClassVar[bool] = True
    min_budget_seconds: ClassVar[float] = NeuralModel.min_budget_seconds
    length_params: ClassVar = NeuralModel.length_params
    list_augmentations: ClassVar = NeuralModel.list_augmentations
    get_length_params: ClassVar = NeuralModel.get_length_params

    filters: list[int] = [1]
    slows_after: int = 1000  # the epoch after which each epoch takes twice as long

    @classmethod
    def list_candidates(cls, images, profile):
        return [make_candidate(1, 1, 0), make_candidate(4, 4)]

    @property
    def warm_start_epochs(self):
        return max(self.epochs // 4, 1)

    def fit(self, training):
        def on_epoch_end(epoch, predict):
            toy.time.sleep(self.sleep * (len(self.filters) * (1 + (epoch > self.slows_after)) - 1))
            training.on_epoch_end(epoch, predict)

        return super().fit(replace(training, on_epoch_end=on_epoch_end))


class SimulatedClock:
    """Simulates two slots. A task runs immediately, and ends after its simulated sleep."""

    cpu_slot_count, gpu_slot_count, now, killed_at = 2, 0, 0.0, math.inf
    slows_at, slowdown = math.inf, 1.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds * (self.slowdown if self.now > self.slows_at else 1)

    def submit(self, work, *arguments):
        future, start_time = Future(), self.now
        future.set_result(work(*arguments))
        future.end_time, self.now = self.now, start_time
        return future

    def wait(self, futures, timeout, _):
        self.now = min(
            [self.now + timeout, *(max(future.end_time, self.now) for future in futures)]
        )
        return SimpleNamespace(done={future for future in futures if future.end_time <= self.now})

    def create_pool(self, context, uses_gpu, max_workers=2, *_):
        def run(task, report, uses_gpu):
            try:
                result = task(context.dataset, report)
            except (ValueError, FloatingPointError) as error:
                raise TaskFailedError(str(error)) from error
            if self.now > self.killed_at:
                raise TaskFailedError("the worker died")
            return result

        self.run_task, self.cpu_slot_count = run, min(self.cpu_slot_count, max_workers)
        return self

    def close(self):
        pass

    shutdown = close


@pytest.fixture
def clock(root, monkeypatch):
    shutil.rmtree("experiments")
    simulation = SimulatedClock()
    monkeypatch.setitem(MODELS, "deep", ToyNetwork)
    for module in (api, scheduler, job, throughput, toy):
        monkeypatch.setattr(module, "time", simulation)
    for module in (run, loop):
        monkeypatch.setattr(module, "create_local_pool", simulation.create_pool)
    monkeypatch.setattr(scheduler, "ThreadPoolExecutor", lambda **_: simulation)
    monkeypatch.setattr(scheduler, "wait", simulation.wait)
    monkeypatch.setattr(run, "MAX_ROWS_FOR_ALL_FOLDS", 0)
    simulation.profile = DatasetProfile([True, False], flips_help=False, error_rate=0.01)
    monkeypatch.setattr(loop, "profile_dataset", lambda *_: simulation.profile)
    return simulation
