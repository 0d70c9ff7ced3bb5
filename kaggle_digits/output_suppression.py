"""Suppresses the start-up output of other libraries."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path


@contextmanager
def suppress_output() -> Iterator[None]:
    """Redirect stdout, and stderr's file descriptor, since TensorFlow logs from C++."""
    stderr = os.dup(2)
    with Path(os.devnull).open("w") as null_device, redirect_stdout(null_device):
        os.dup2(null_device.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
