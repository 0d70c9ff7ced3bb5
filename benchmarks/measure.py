"""Times whole processes, with the peak memory of everything that they start."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

import kaggle_digits


@dataclass(frozen=True)
class ProcessMeasurement:
    seconds: float
    gigabytes: float
    output: str

    def __add__(self, later: "ProcessMeasurement") -> "ProcessMeasurement":
        peak = max(self.gigabytes, later.gigabytes)
        return ProcessMeasurement(self.seconds + later.seconds, peak, later.output)

    @property
    def json(self) -> Any:
        return json.loads(self.output)

    def to_measurements(self, prefix: str = "") -> dict[str, float]:
        return {f"{prefix}seconds": self.seconds, f"{prefix}GB": self.gigabytes}


def run_python(*arguments: object, directory: Path | None = None) -> ProcessMeasurement:
    with tempfile.TemporaryFile("w+") as output:
        start_time, peak = time.monotonic(), 0
        process = psutil.Popen([sys.executable, *map(str, arguments)], cwd=directory, stdout=output)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                processes = [process, *process.children(recursive=True)]
                peak = max(peak, sum(child.memory_info().rss for child in processes))
                process.wait(0.2)
        seconds = time.monotonic() - start_time
        if process.wait():
            raise subprocess.CalledProcessError(process.wait(), process.args)
        output.seek(0)
        return ProcessMeasurement(seconds, peak / 1e9, output.read())


def run_kdigits(directory: Path, *arguments: object) -> ProcessMeasurement:
    return run_python("-m", "kaggle_digits", *arguments, directory=directory)


@contextmanager
def create_workspace(data: Path) -> Iterator[Path]:
    """Create a workspace as `init` does, with a copy of the data and an empty cache."""
    with tempfile.TemporaryDirectory() as directory:
        kaggle_digits.init(directory)
        shutil.copytree(data, Path(directory) / "data", dirs_exist_ok=True)
        yield Path(directory)
