"""The files of an export on disk: recognising them, and replacing or reading them atomically.

An existing directory is updated in place, since it may be a shell's working directory or a mount
point. The new export is first committed, complete, as its PENDING subdirectory. Readers prefer that
while it exists, so a process that is killed at any point leaves either the old or the new export.
"""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kaggle_digits.errors import UserError
from kaggle_digits.storage import (
    OS_METADATA,
    TEMPORARY_NAME,
    lock_user_path,
    make_staging_directory,
    open_atomic,
    remove_directory,
    remove_stale_temporaries,
    report_write_errors,
)

DESCRIPTION_FILE, TEMPLATE_FILE, PENDING = "model.json", "template.npz", ".kdigits-pending"
README_FILE = "README.md"
README = b"""\
# An ensemble exported by kdigits

```python
import kaggle_digits as kd

labels = kd.load("PATH/TO/THIS/DIRECTORY").predict(images)
```

Or run `kdigits predict IMAGES --model PATH/TO/THIS/DIRECTORY`.

Do not load a file under `members/` by itself. A `network.keras` holds only the layers: plain Keras
opens it, but skips the pixel scaling, moment normalisation, test-time augmentation and calibration
that `model.json` describes, and so predicts much worse.
"""
EXPORTED_PATH = re.compile(
    r"model\.json|template\.npz|validation\.csv|test\.csv|README\.md"
    r"|members(/\d+(/[\w.]+\.(npz|npy|keras|h5|skops))?)?"
)


def is_export(directory: Path) -> bool:
    """Whether `directory` has a model.json that kdigits wrote."""
    with suppress(OSError, ValueError, TypeError):
        description = json.loads((_get_current_version(directory) / DESCRIPTION_FILE).read_bytes())
        return {"format", "encoding", "test_hash", "parts"} <= set(description)
    return False


def require_replaceable(directory: Path) -> None:
    """Raise UserError unless `directory` is absent, is empty, or holds only an export."""
    if directory.exists() and not directory.is_dir():
        raise UserError(f"{directory} is a file. Name a new directory for the export.")
    exported = is_export(directory)
    for name in _list_entries(directory) if directory.exists() else ():
        is_own = exported and EXPORTED_PATH.fullmatch(name) and not (directory / name).is_symlink()
        if not is_own or (name == README_FILE and (directory / name).read_bytes() != README):
            raise UserError(
                f"{directory} holds something other than an export ({name}). Name a new directory."
            )


@contextmanager
def stage_export(directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose files replace those of `directory` on exit."""
    directory = directory.resolve()
    with lock_user_path(directory), report_write_errors(directory):
        require_replaceable(directory)
        in_place = directory.exists()
        parent = directory if in_place else directory.parent
        remove_stale_temporaries(parent, "**" if in_place else ".")
        _apply_pending(directory)
        with make_staging_directory(parent) as staging_directory:
            yield staging_directory
            staging_directory.rename(directory / PENDING if in_place else directory)
        _apply_pending(directory)


@contextmanager
def open_export(directory: Path) -> Iterator[Path]:
    """Yield the directory that holds the complete export, which no writer changes meanwhile."""
    with lock_user_path(directory):
        yield _get_current_version(directory)


def _get_current_version(directory: Path) -> Path:
    return directory / PENDING if (directory / PENDING).is_dir() else directory


def _apply_pending(directory: Path) -> None:
    if not (pending := directory / PENDING).is_dir():
        return
    names = set(_list_entries(pending))
    for name in (name for name in names if (pending / name).is_file()):
        with (pending / name).open("rb") as source, open_atomic(directory / name) as target:
            shutil.copyfileobj(source, target)
    for name in sorted(set(_list_entries(directory)) - names, reverse=True):
        stale = directory / name
        shutil.rmtree(stale) if stale.is_dir() else stale.unlink()
    remove_directory(pending)


def _list_entries(directory: Path, prefix: str = "") -> Iterator[str]:
    """Yield relative paths, parents first, without OS metadata and kdigits' temporary files."""
    for entry in sorted(directory.iterdir()):
        name = entry.name
        if name != PENDING and not (OS_METADATA.fullmatch(name) or TEMPORARY_NAME.fullmatch(name)):
            yield prefix + name
            if entry.is_dir():
                yield from _list_entries(entry, f"{prefix}{name}/")
