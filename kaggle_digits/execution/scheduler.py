"""Owns a pool, its running work and the deadlines. Callbacks run on the caller's thread."""

import math
import time
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any, NamedTuple, Self

from kaggle_digits.execution.context import Context
from kaggle_digits.execution.costs import TimeLeft
from kaggle_digits.execution.external import load_external_result
from kaggle_digits.execution.job import Job, JobResult
from kaggle_digits.execution.pool import LocalPool, Pool
from kaggle_digits.execution.worker import WorkerTask
from kaggle_digits.models.external import ExternalPredictions
from kaggle_digits.progress import ProgressCallback, ignore_progress


class DeadlineExceeded(Exception):
    pass


class _RunningWork(NamedTuple):
    uses_gpu: bool
    on_result: Callable[[Any], None]


class Scheduler:
    """Leaving its context stops all work at once."""

    def __init__(
        self,
        context: Context,
        pool: Pool,
        deadline: float = math.inf,
        hard_deadline: float = math.inf,
    ) -> None:
        """The deadlines are on `time.monotonic`'s clock.

        Given a `hard_deadline`, jobs that report progress abort once they are expected to
        overrun: a fold the deadline, and a refit the hard deadline.
        """
        self.context, self._pool = context, pool
        self._deadline, self._hard_deadline = deadline, hard_deadline
        self._threads = ThreadPoolExecutor(max_workers=1024)  # which only wait on workers
        self._running: dict[Future[Any], _RunningWork] = {}
        self._auxiliary_pool = LocalPool(None, 1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._auxiliary_pool.close()
        self._pool.close()
        self._threads.shutdown()

    @property
    def pool(self) -> Pool:
        return self._pool

    @property
    def aborts_on_overrun(self) -> bool:
        return self._hard_deadline < math.inf

    @property
    def time_left(self) -> TimeLeft:
        now = time.monotonic()
        return TimeLeft(self._deadline - now, self._hard_deadline - now)

    @property
    def running_count(self) -> int:
        return len(self._running)

    def replace_pool(self, create_pool: Callable[[], Pool]) -> None:
        """Work that is running on the old pool fails with TaskFailedError."""
        self._pool.close()
        self._pool = create_pool()

    def has_slot(self, uses_gpu: bool) -> bool:
        """Whether such work could start now. Without a GPU, all work takes a CPU slot."""
        if not self._pool.gpu_slot_count:
            return self.running_count < self._pool.cpu_slot_count
        count = sum(work.uses_gpu == uses_gpu for work in self._running.values())
        return count < (self._pool.gpu_slot_count if uses_gpu else self._pool.cpu_slot_count)

    def wait_for_any(self, *others: Future[Any], until_hard_deadline: bool = False) -> None:
        """Wait up to a second for work or `others` to end, and run the callbacks of ended work.

        Raises DeadlineExceeded once the deadline has passed.
        """
        deadline = self._hard_deadline if until_hard_deadline else self._deadline
        timeout = min(max(deadline - time.monotonic(), 0), 1)
        done = wait([*self._running, *others], timeout, FIRST_COMPLETED).done
        for future in [future for future in self._running if future in done]:
            self._running.pop(future).on_result(future.result())
        if time.monotonic() >= deadline:
            raise DeadlineExceeded

    def wait_for_slot(self, uses_gpu: Collection[bool]) -> None:
        """Wait until `has_slot` holds for any value in `uses_gpu`."""
        while not any(map(self.has_slot, uses_gpu)) or self.time_left.seconds <= 0:
            self.wait_for_any()

    def wait_for_all(self) -> None:
        while self._running:
            self.wait_for_any()

    def run_in_subprocess[Result](self, task: WorkerTask[Result]) -> Result:
        """Run `task` outside the pool's slots, in a process that the deadline can interrupt."""
        future = self._threads.submit(self._auxiliary_pool.run_task, task, ignore_progress)
        while not future.done():
            self.wait_for_any(future)
        return future.result()

    def start_work[Result](
        self, uses_gpu: bool, work: Callable[[], Result], on_result: Callable[[Result], None]
    ) -> None:
        """Give `work` a slot and a thread, in which it may call `run_job` any number of times."""
        self._running[self._threads.submit(work)] = _RunningWork(uses_gpu, on_result)

    def run_job(self, job: Job, report: ProgressCallback) -> JobResult:
        """Block until the job ends. Raises TaskFailedError."""
        if isinstance(source := job.config.model, ExternalPredictions):
            return load_external_result(self.context, source, job.fold)
        if self.aborts_on_overrun:
            left = self.time_left
            job = replace(
                job, timeout_seconds=left.hard_seconds if job.fold is None else left.seconds
            )
        return self._pool.run_task(job, report, source.uses_gpu)
