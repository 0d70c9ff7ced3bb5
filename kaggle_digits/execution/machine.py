"""Detects the memory and GPUs available to this machine or container."""

import os
import shutil
import subprocess
import sys
from contextlib import closing, suppress
from functools import cache
from itertools import takewhile

import psutil

from kaggle_digits.cgroups import read_cgroup_files
from kaggle_digits.execution.worker import TaskFailedError, Worker

# The files of a cgroup's limit, usage and statistics, and the page cache key: in v2 and v1.
MEMORY_FILES = [
    ("memory.max", "memory.current", "memory.stat", "inactive_file"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "memory.stat", "total_inactive_file"),
]


def get_available_memory() -> int:
    available = psutil.virtual_memory().available
    for *files, cache_key in MEMORY_FILES:
        for limit, used, stat in read_cgroup_files("memory", *files):
            with suppress(ValueError):  # the limit is "max"
                cached = dict(line.split() for line in stat.splitlines()).get(cache_key, "0")
                available = min(available, int(limit) - int(used) + int(cached))
    return available


@cache
def list_visible_gpus() -> list[str]:
    """List the visible NVIDIA devices, without importing TensorFlow."""
    if not (program := shutil.which("nvidia-smi")):
        return []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        devices = map(str.strip, visible.split(","))  # CUDA ignores all after an invalid entry
        return list(takewhile(lambda d: d.isdecimal() or d.startswith(("GPU-", "MIG-")), devices))
    query = subprocess.run(
        [program, "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True
    )
    return query.stdout.split() if query.returncode == 0 else []


@cache
def probe_gpu() -> str:
    """Return why TensorFlow cannot train on the first listed GPU, or "" if it can."""
    with closing(Worker(None, 1, list_visible_gpus()[0])) as worker:
        try:
            return "" if worker.run_task(_can_convolve_on_gpu, print) else "it finds no CUDA device"
        except TaskFailedError as failure:
            return str(failure).partition("\n")[0]


def list_usable_gpus() -> list[str]:
    """List the visible GPUs, if TensorFlow can train on the first."""
    return list_visible_gpus() if list_visible_gpus() and not probe_gpu() else []


def describe_unusable_gpu() -> str:
    """Return a warning if there is a GPU that cannot be used, and otherwise ""."""
    if list_usable_gpus() or not list_visible_gpus():
        return ""
    remedy = "Use WSL2" if sys.platform == "win32" else 'Run pip install "tensorflow[and-cuda]"'
    return (
        f"TensorFlow cannot use the GPU ({probe_gpu()}), so networks train on the CPU. {remedy} "
        "if CUDA's libraries are missing."
    )


def _can_convolve_on_gpu(*_: object) -> bool:
    import tensorflow as tf

    ones = tf.ones((1, 1, 1, 1))
    return "GPU" in tf.nn.conv2d(ones, ones, 1, "VALID").device
