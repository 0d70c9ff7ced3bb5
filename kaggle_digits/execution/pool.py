"""The pool interface, and the pool of local worker processes."""

import math
import queue
from collections.abc import Sequence
from itertools import cycle, islice
from typing import Protocol

from kaggle_digits.data.dataset import Dataset
from kaggle_digits.execution.context import Context
from kaggle_digits.execution.job import Job
from kaggle_digits.execution.machine import (
    describe_unusable_gpu,
    get_available_memory,
    list_usable_gpus,
    list_visible_gpus,
)
from kaggle_digits.execution.worker import Worker, WorkerTask
from kaggle_digits.progress import ProgressCallback
from kaggle_digits.threads import count_cores

WORKER_BYTES = 900_000_000  # with TensorFlow loaded
BYTES_PER_PIXEL = 10  # of the training set, for its copies and features


class Pool(Protocol):
    @property
    def cpu_slot_count(self) -> int:
        """The number of tasks that can run concurrently on CPUs."""

    @property
    def gpu_slot_count(self) -> int:
        """The number of GPU workers, which run all networks and nothing else."""

    def run_task[Result](
        self, task: WorkerTask[Result], report: ProgressCallback, uses_gpu: bool = False
    ) -> Result:
        """Block until the task ends. Raises TaskFailedError."""

    def close(self) -> None:
        """Stop all tasks immediately."""


class LocalPool:
    def __init__(self, dataset: Dataset | None, count: int, gpus: Sequence[str] = ()) -> None:
        """`count` workers share the cores, and there is one more for each of `gpus`."""
        self.cpu_slot_count, self.gpu_slot_count = count, len(gpus)
        threads, cpu_only = max(count_cores() // count, 1), "-1" if list_visible_gpus() else None
        cpu_workers = [Worker(dataset, threads, cpu_only) for _ in range(count)]
        gpu_workers = [Worker(dataset, max(count_cores() // len(gpus), 1), gpu) for gpu in gpus]
        self._workers = cpu_workers + gpu_workers
        self._idle_cpu_workers = _make_idle_queue(cpu_workers)
        self._idle_gpu_workers = _make_idle_queue(gpu_workers)

    def run_task[Result](
        self, task: WorkerTask[Result], report: ProgressCallback, uses_gpu: bool = False
    ) -> Result:
        idle = (
            self._idle_gpu_workers if uses_gpu and self.gpu_slot_count else self._idle_cpu_workers
        )
        worker = idle.get()
        try:
            worker.set_thread_count(task.thread_count if isinstance(task, Job) else 0)
            return worker.run_task(task, report)
        finally:
            idle.put(worker)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()


def _make_idle_queue(workers: list[Worker]) -> queue.LifoQueue[Worker]:
    idle: queue.LifoQueue[Worker] = queue.LifoQueue()  # reuse the most recently used worker
    for worker in workers:
        idle.put(worker)
    return idle


def create_local_pool(
    context: Context, uses_gpu: bool, max_workers: float = math.inf, worker_count: int | None = None
) -> LocalPool:
    """Create one worker per core, as the models scale poorly with threads, and one per GPU."""
    gpus = list_usable_gpus() if uses_gpu else []
    if uses_gpu and describe_unusable_gpu():
        context.listener.note(describe_unusable_gpu())
    if worker_count:
        return LocalPool(context.dataset, worker_count, list(islice(cycle(gpus), worker_count)))
    bytes_per_worker = WORKER_BYTES + BYTES_PER_PIXEL * context.dataset.training.images.size
    count = min(count_cores(), get_available_memory() // bytes_per_worker - len(gpus), max_workers)
    return LocalPool(context.dataset, int(max(count, 1)), gpus)
