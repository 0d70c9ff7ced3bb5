"""A pool that runs tasks on a Dask cluster.

Each Dask worker thread drives one kdigits worker process, so a task can be killed and a crash costs
one trial. Nothing is registered with the scheduler, where it would outlive this client and reach
other users' workers: a worker requests the data if it lacks it.
"""

import logging
import shutil
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

import dask
import distributed

from kaggle_digits.code_hash import hash_code
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.execution.worker import TaskFailedError, Worker, WorkerTask
from kaggle_digits.progress import Progress, ProgressCallback
from kaggle_digits.storage import PACKAGE
from kaggle_digits.version import __version__

CONNECT_SECONDS = 5
IDLE_SECONDS = 30  # after which a Dask worker frees a caller's data and processes
LARGE_GRAPH = "distributed.admin.large-graph-warning-threshold"


class ClusterPool:
    gpu_slot_count = 0  # each Dask worker has whatever device it was started with

    def __init__(self, address: str, dataset: Dataset, owner: str, max_slots: int | None) -> None:
        """A later pool of the same `owner` replaces what a killed one left on the workers."""
        self._address, self._dataset, self._max_slots = address, dataset, max_slots
        self._caller = _Caller(f"kdigits-{owner}", uuid4().hex, hash_code(PACKAGE))
        self._reports: dict[str, ProgressCallback] = {}
        self._futures: dict[str, Any] = {}
        with ExitStack() as stack:
            # The client logs a traceback for failures that are reported below as messages.
            log = logging.getLogger("distributed.client")
            stack.callback(log.setLevel, log.level)
            log.setLevel(logging.CRITICAL)
            stack.enter_context(dask.config.set({LARGE_GRAPH: "1 TB"}))
            try:
                client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError, TypeError) as error:
                raise UserError(
                    f"Cannot reach a Dask scheduler at {address} ({error}). Start one with "
                    "`dask scheduler`, and give the address that it prints."
                ) from None
            stack.callback(client.close)
            client.subscribe_topic(self._caller.name, self._forward_progress)
            self._client, self._resources = client, stack.pop_all()

    @property
    def cpu_slot_count(self) -> int:
        if self._client.status != "running":
            raise self._build_connection_error()
        threads = self._client.scheduler_info(n_workers=0)["total_threads"]
        # With no worker yet, one task waits.
        return max(min(threads, self._max_slots or threads), 1)

    def run_task[Result](
        self, task: WorkerTask[Result], report: ProgressCallback, uses_gpu: bool = False
    ) -> Result:
        report(Progress("waiting for a Dask worker"))
        try:
            return self._submit_task(task, report, None) or self._submit_task(
                task, report, self._dataset
            )
        except distributed.KilledWorker as error:
            raise TaskFailedError(
                f"Dask workers died repeatedly while running it\n{error}"
            ) from None
        except TaskFailedError:
            raise
        except Exception as error:  # any remote exception, or a broken connection
            if self._client.status != "running" or isinstance(error, OSError | CancelledError):
                raise self._build_connection_error() from error
            raise RunError(
                f"The cluster at {self._address} refused the work ({error}). Install the same "
                f"kdigits {__version__} on the scheduler and on every worker."
            ) from error

    def close(self) -> None:
        # The scheduler may be down, in which case its tasks have ended.
        with self._resources, suppress(Exception):
            if self._client.status == "running":
                self._client.cancel(list(self._futures.values()))
                self._client.run(_release_caller, self._caller.name, on_error="ignore")

    def _submit_task[Result](
        self, task: WorkerTask[Result], report: ProgressCallback, dataset: Dataset | None
    ) -> Any:
        key = f"kdigits-{uuid4().hex}"
        self._reports[key] = report
        try:
            self._futures[key] = self._client.submit(
                _run_on_worker, self._caller, key, task, dataset, key=key, pure=False
            )
            return self._futures[key].result()
        finally:
            self._futures.pop(key, None)
            del self._reports[key]

    def _forward_progress(self, event: tuple[float, list[Any]]) -> None:
        key, *progress = event[1]
        if report := self._reports.get(key):
            report(Progress(*progress))

    def _build_connection_error(self) -> RunError:
        return RunError(f"Lost the Dask scheduler at {self._address}. Run this again to resume.")


@dataclass(frozen=True)
class _Caller:
    name: str
    invocation_id: str  # unique to each command
    code_hash: str


@dataclass
class _CallerState:
    """Holds a caller's data on a Dask worker, and a warm process for each of its threads."""

    caller: _Caller
    dataset: Dataset
    image_directory: Path  # of the memory maps that its processes share
    workers: dict[int, Worker] = field(default_factory=dict)
    running_count: int = 0
    started_count: int = 0


_callers: dict[str, _CallerState] = {}
_callers_lock = threading.RLock()


def _release_caller(name: str) -> None:
    with _callers_lock:
        if state := _callers.pop(name, None):
            for worker in state.workers.values():
                worker.close()
            shutil.rmtree(state.image_directory, ignore_errors=True)


def _release_if_idle(state: _CallerState, started_count: int) -> None:
    """A killed caller releases nothing itself, and a live one sends its data again."""
    with _callers_lock:
        is_idle = not state.running_count and state.started_count == started_count
        if is_idle and _callers.get(state.caller.name) is state:
            _release_caller(state.caller.name)


def _run_on_worker[Result](
    caller: _Caller, key: str, task: WorkerTask[Result], dataset: Dataset | None
) -> Result | None:
    """Return None if this Dask worker needs `dataset` to be sent."""
    if caller.code_hash != hash_code(PACKAGE):
        raise RuntimeError(f"a worker has other code, of kdigits {__version__}")
    with _callers_lock:
        if caller.name not in _callers or _callers[caller.name].caller != caller:
            if dataset is None:
                return None
            _release_caller(caller.name)
            directory = Path(distributed.get_worker().local_directory, caller.invocation_id)
            _callers[caller.name] = _CallerState(
                caller, dataset.with_shared_images(directory), directory
            )
        state = _callers[caller.name]
        worker = state.workers.setdefault(
            threading.get_ident(), Worker(state.dataset, thread_count=1)
        )
        state.running_count += 1
        state.started_count += 1
    try:
        return _run_until_cancelled(worker, task, caller, key)
    finally:
        with _callers_lock:
            state.running_count -= 1
            timer = threading.Timer(IDLE_SECONDS, _release_if_idle, [state, state.started_count])
        timer.daemon = True
        timer.start()


def _run_until_cancelled[Result](
    worker: Worker, task: WorkerTask[Result], caller: _Caller, key: str
) -> Result:
    dask_worker: Any = distributed.get_worker()
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(
            worker.run_task,
            task,
            lambda progress: dask_worker.log_event(caller.name, [key, *progress]),
        )
        while wait([future], timeout=0.2).not_done:
            if dask_worker.state.tasks[key].state == "cancelled":  # as when its client is killed
                worker.kill_process()
        return future.result()
