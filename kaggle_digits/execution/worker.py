"""A persistent worker process, and the parent's handle to it.

A crash costs one task, a task can be killed, and threads and GPUs are set before any library loads.
A loky executor per slot would do that too, but its worker keeps training after `kill -9` of the
parent and cannot report progress, and those two features are most of this module.
"""

import gc
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.image_store import SharedImagePickler
from kaggle_digits.models.custom import UserCodeError
from kaggle_digits.progress import ProgressCallback

type WorkerTask[Result] = Callable[[Dataset, ProgressCallback], Result]

THREAD_VARIABLES = (
    "KDIGITS_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


class TaskFailedError(Exception):
    """The task raised or its process died. The first line is the reason."""


class Worker:
    """Starts its process on the first task, and restarts it after a crash."""

    def __init__(self, dataset: Dataset | None, thread_count: int, gpu: str | None = None) -> None:
        self._dataset = dataset
        self._default_thread_count = self._thread_count = thread_count
        self._environment = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            # Otherwise glibc releases each step's memory, and page-faults on it in the next step.
            "MALLOC_TRIM_THRESHOLD_": str(2**28),
            "MALLOC_MMAP_THRESHOLD_": str(2**25),
            "KERAS_BACKEND": "tensorflow",
            "TF_FORCE_GPU_ALLOW_GROWTH": "true",
        }
        if gpu is not None:
            self._environment["CUDA_VISIBLE_DEVICES"] = gpu
        self._process: subprocess.Popen[bytes] | None = None
        self._lock, self._closed = threading.Lock(), False

    def set_thread_count(self, thread_count: int) -> None:
        """0 restores the default. A change restarts the process, as libraries read it on import."""
        if (thread_count := thread_count or self._default_thread_count) != self._thread_count:
            self.kill_process()
            self._thread_count = thread_count

    def run_task[Result](self, task: WorkerTask[Result], report: ProgressCallback) -> Result:
        process, is_new = self._ensure_started()
        assert process.stdin and process.stdout
        with self._report_death(process):
            for message in [self._dataset, task] if is_new else [task]:
                _send_message(process.stdin, message)
        while True:
            with self._report_death(process):
                reply = pickle.load(process.stdout)
            if reply[0] != "report":
                break
            try:
                report(reply[1])
            except BaseException:
                self.kill_process()  # or its next task would receive this one's result
                raise
        if reply[0] == "failed":
            self.kill_process()  # its state may be corrupt, as after running out of memory
            raise TaskFailedError(reply[1])
        return reply[1]

    @contextmanager
    def _report_death(self, process: subprocess.Popen[bytes]) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, pickle.UnpicklingError):
            raise TaskFailedError(self._describe_exit(process)) from None

    def kill_process(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self.kill_process()

    def _ensure_started(self) -> tuple[subprocess.Popen[bytes], bool]:
        with self._lock:
            if self._closed:
                raise TaskFailedError("the worker was stopped")
            if self._process and self._process.poll() is None:
                return self._process, False
            self._stderr_file = tempfile.TemporaryFile()  # noqa: SIM115 (lives as long as the process)
            thread_limits = dict.fromkeys(THREAD_VARIABLES, str(self._thread_count))
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", f"from {__name__} import serve_tasks; serve_tasks()"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._stderr_file,
                env=os.environ | self._environment | thread_limits,
                start_new_session=True,  # Ctrl-C goes to the coordinator alone
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # and on Windows
            )
            return self._process, True

    def _describe_exit(self, process: subprocess.Popen[bytes]) -> str:
        code = process.wait()
        self._stderr_file.seek(0)
        stderr_tail = self._stderr_file.read()[-2000:].decode(errors="replace")
        cause = f"signal {-code}, {signal.strsignal(-code)}" if code < 0 else f"exit status {code}"
        hint = ", which often means it ran out of memory" if code == -9 else ""
        return f"the worker died ({cause}){hint}\n{stderr_tail}".strip()


def _send_message(pipe: IO[bytes], message: Any) -> None:
    SharedImagePickler(pipe, pickle.HIGHEST_PROTOCOL).dump(message)
    pipe.flush()


def serve_tasks() -> None:
    # On Windows, a thread that waits on stdin itself hangs any library that loads meanwhile.
    tasks, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # keep library output out of the reply pipe
    gc.set_threshold(100_000)  # at 700, collections add an eighth to loading TensorFlow
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def receive_tasks() -> None:
        try:
            while True:
                inbox.put(pickle.load(tasks))
        except Exception:  # the pipe closes when the parent dies
            traceback.print_exc()
        finally:
            os._exit(1)

    threading.Thread(target=receive_tasks, daemon=True).start()
    dataset = inbox.get()
    while True:
        task = inbox.get()
        try:
            reply = (
                "done",
                task(dataset, lambda progress: _send_message(replies, ("report", progress))),
            )
        except Exception as error:
            kind = "out of memory" if isinstance(error, MemoryError) else type(error).__name__
            reason = str(error) if isinstance(error, UserCodeError) else f"{kind}: {error}"
            reply = "failed", reason.strip() + "\n" + traceback.format_exc()
        _send_message(replies, reply)
