"""Memory-mapped image arrays, of which all processes on a machine share one copy."""

import pickle
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from kaggle_digits.arrays import Images
from kaggle_digits.errors import RunError
from kaggle_digits.storage import open_atomic


def map_images(images: Images, directory: Path, role: str, content_hash: str) -> Images:
    """Return `images` as a memory map, or unchanged if `directory` cannot be written.

    A missing or corrupt file is written again, and the role's earlier files are removed.
    """
    path = directory / f"{role}-{content_hash}.npy"
    with suppress(OSError, ValueError, EOFError):
        if np.array_equal(mapped := _load_mapped(path), images):
            return mapped
    with suppress(RunError, OSError):
        with open_atomic(path, in_bulk=True) as file:
            np.save(file, images, allow_pickle=False)
        for stale in set(directory.glob(f"{role}-*.npy")) - {path}:
            with suppress(OSError):  # Windows keeps a file that another command has mapped
                stale.unlink()
        return _load_mapped(path)
    return images


def _load_mapped(path: Path | str) -> Images:
    # Copy-on-write, since Numba would compile each kernel again for a read-only array.
    return np.asarray(np.load(path, mmap_mode="c", allow_pickle=False))


class SharedImagePickler(pickle.Pickler):
    """Pickles a whole mapped array as its path, for a process on the same machine."""

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and isinstance(mapped := value.base, np.memmap):
            is_whole = (value.shape, value.strides) == (mapped.shape, mapped.strides)
            if is_whole and mapped.filename and Path(mapped.filename).exists():
                return _load_mapped, (str(mapped.filename),)
        return NotImplemented
