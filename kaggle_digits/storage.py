"""Atomic writes, file locks, checksums and the stored format version."""

import errno
import hashlib
import os
import re
import shutil
import socket
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np
import psutil
import xxhash
from filelock import FileLock, Timeout

from kaggle_digits.arrays import compute_hash
from kaggle_digits.errors import RunError, UserError

FORMAT = 3  # of trial records, stored probabilities, manifests and exports
# Files that a file manager creates in any directory that it displays.
OS_METADATA = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|\.directory", re.IGNORECASE)
TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{32}\.(?P<host>\w+)\.(?P<pid>\d+)\.part")
PACKAGE = Path(__file__).parent

Arrays = dict[str, Any]


class CorruptFileError(RunError):
    """A stored file is missing or cannot be read."""


@contextmanager
def open_atomic(path: Path, in_bulk: bool = False) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path`, or the target of that symlink, once it is complete.

    `in_bulk` skips the fsync and the directory scan, which are too slow for thousands of files.
    """
    with report_write_errors(path):
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        if not in_bulk:
            remove_stale_temporaries(target.parent, ".")
        temporary_path = make_temporary_path(target.parent)
        try:
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                if not in_bulk:
                    os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def make_staging_directory(parent: Path) -> Iterator[Path]:
    """Create a directory in `parent`, which is removed on exit unless the caller renamed it."""
    staging_directory = make_temporary_path(parent)
    with report_write_errors(parent):
        staging_directory.mkdir(parents=True)
    try:
        yield staging_directory
    finally:
        shutil.rmtree(staging_directory, ignore_errors=True)


def remove_directory(directory: Path) -> None:
    """Remove `directory`, if it exists, so that no process sees a part of it."""
    with suppress(FileNotFoundError):
        removed = directory.rename(make_temporary_path(directory.parent))
        shutil.rmtree(removed, ignore_errors=True)


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise build_write_error(path, error) from error


def make_temporary_path(parent: Path) -> Path:
    return parent / f".{uuid4().hex}.{get_host_id()}.{os.getpid()}.part"


@cache
def get_host_id() -> str:
    """Identify this host and PID namespace, outside of which a PID has no meaning."""
    namespace = Path("/proc/self/ns/pid")
    return compute_hash(
        socket.gethostname(), namespace.readlink().name if namespace.exists() else ""
    )


def remove_stale_temporaries(directory: Path, pattern: str = "**") -> None:
    """Remove the temporary files of this host's processes that no longer run."""
    for path in list(directory.glob(f"{pattern}/.*.part")):
        owner = TEMPORARY_NAME.fullmatch(path.name)
        if owner and owner["host"] == get_host_id() and not is_alive(int(owner["pid"])):
            with suppress(OSError):
                shutil.rmtree(path) if path.is_dir() else path.unlink()


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


@contextmanager
def lock_file(path: Path, busy_error: Exception | None = None) -> Iterator[None]:
    """Wait for the lock, or raise `busy_error` if it is given and the lock is held."""
    try:
        lock = FileLock(path).acquire(timeout=0 if busy_error else -1)
    except Timeout as error:
        raise busy_error or error from None
    except OSError as error:
        raise build_write_error(path, error) from error
    with lock:
        yield


def lock_user_path(path: Path) -> AbstractContextManager[None]:
    """Lock a path outside the workspace, without a lock file beside it: it may be read-only."""
    name = compute_hash(str(Path.home()), str(path.resolve()))
    return lock_file(Path(tempfile.gettempdir(), f"kdigits-{name}.lock"))


def write_bytes(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def save_arrays(path: Path, **arrays: Any) -> None:
    # Before NumPy 2.2, savez would store allow_pickle as an array.
    assert not any(np.asarray(array).dtype.hasobject for array in arrays.values()), "a pickle"
    with open_atomic(path) as file:
        np.savez(file, format=FORMAT, **arrays)


def load_arrays(path: Path) -> Arrays:
    """Return what `save_arrays` stored, with 0-d arrays as Python scalars."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            require_known_format(int(stored["format"]), path)
            arrays = {name: stored[name] for name in stored.files if name != "format"}
    except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise CorruptFileError(f"{path} is {'corrupt' if path.exists() else 'missing'}.") from error
    return {name: array if array.ndim else array.item() for name, array in arrays.items()}


def rename_keys(table: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    """Translate between field names and stored keys, which never change. Keeps the order."""
    return {names.get(key, key): value for key, value in table.items()}


def invert_names(names: Mapping[str, str]) -> dict[str, str]:
    return {stored: field for field, stored in names.items()}


def load_or_compute(path: Path, key: str, compute: Callable[[], Arrays]) -> Arrays:
    """Return the arrays cached at `path` under `key`, or else compute and cache them."""
    with suppress(CorruptFileError, UserError):
        if (stored := load_arrays(path)).pop("key", None) == key:
            return stored
    arrays = compute()
    with suppress(RunError):  # on a full or read-only disk, reading must still work
        save_arrays(path, key=key, **arrays)
    return arrays


def compute_checksum(path: Path) -> str:
    """Hash a file, or the files in a directory."""
    if path.is_dir():
        entries = sorted(entry for entry in path.iterdir() if not OS_METADATA.fullmatch(entry.name))
        return compute_hash(*(f"{entry.name} {compute_checksum(entry)}" for entry in entries))
    with path.open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_64).hexdigest()


def require_known_format(version: int, path: Path) -> None:
    if version > FORMAT:
        raise UserError(f"{path} was written by a newer kdigits (format {version}). Upgrade.")


def build_write_error(path: Path, cause: BaseException) -> RunError:
    remedy = "If the disk is full, free some space"
    if getattr(cause, "errno", None) in (errno.EACCES, errno.EPERM, errno.EROFS):
        remedy = "Make the directory writable, or copy it to one that is,"
    return RunError(
        f"Cannot write {path}: {getattr(cause, 'strerror', None) or cause}. {remedy} and run the "
        "command again; finished trials are safe."
    )
