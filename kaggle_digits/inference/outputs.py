"""Files that the user names with --out or --png: kdigits replaces only its own earlier output."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from kaggle_digits.arrays import compute_hash
from kaggle_digits.config.workspace import Workspace
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.inference.export_directory import is_export
from kaggle_digits.storage import compute_checksum, report_write_errors, write_bytes
from kaggle_digits.submission.store import has_manifest

SIGNATURE_BYTES = 2**16  # from the start of an existing file, which identify what wrote it


def write_output(
    path: Path,
    content: bytes,
    has_signature: Callable[[bytes], bool] | None = None,
    input_paths: Iterable[Path] = (),
) -> None:
    """Write `content` to `path`, through a symlink, a FIFO or a device.

    Raises UserError for one of `input_paths`, a data file, a submission or an export, and for any
    other existing file that the same command did not write. `has_signature` recognises such a file
    from its first bytes. A CSV has no signature, so its checksum is recorded instead.
    """
    with report_write_errors(path):
        if path.exists() and not (path.is_file() or path.is_dir()):
            path.write_bytes(content)
            return
        problem = _find_protected_role(path, input_paths)
        if not problem and path.exists() and not _is_replaceable(path, content, has_signature):
            problem = "not an earlier output of this command"
    if problem:
        raise UserError(f"{path} is {problem}, so it was not written. Name another file.")
    write_bytes(path, content)
    if not has_signature:
        with suppress(RunError):  # the home directory may be read-only
            write_bytes(_get_record_path(path), compute_checksum(path).encode())


def _is_replaceable(
    path: Path, content: bytes, has_signature: Callable[[bytes], bool] | None
) -> bool:
    with path.open("rb") as file:
        start = file.read(max(SIGNATURE_BYTES, len(content) + 1))
    if start in (b"", content):
        return True
    if has_signature:
        return has_signature(start)
    record = _get_record_path(path)
    return record.is_file() and record.read_text() == compute_checksum(path)


def _get_record_path(path: Path) -> Path:
    """Not in a workspace, since `predict` needs none."""
    return Path.home() / ".cache/kdigits/outputs" / compute_hash(str(path.resolve()))


def _find_protected_role(path: Path, input_paths: Iterable[Path]) -> str:
    target = path.resolve()
    if target.is_dir():
        return "a directory"
    if target.exists():
        if any(source.exists() and target.samefile(source) for source in input_paths):
            return "an input of this command"
        if has_manifest(target):
            return "a submission"
        if is_export(target.parent):
            return "part of an export"
    for start in (None, target.parent):  # the data of the current workspace may lie outside it
        with suppress(UserError):
            workspace = Workspace.find_enclosing(start)
            if target.is_relative_to(workspace.state_directory.resolve()):
                return "in the workspace's store"
            if any(
                target.is_relative_to(data.resolve())
                for data in workspace.data_sources.list_paths()
            ):
                return "part of the competition's data"
    return ""
