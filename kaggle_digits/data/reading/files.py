"""Finds a data file or a directory of images, whether it is plain, gzipped or inside a zip."""

import gzip
import hashlib
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any, NoReturn

import webencodings
import xxhash

from kaggle_digits.arrays import compute_hash
from kaggle_digits.data.reading.formats import is_image_name
from kaggle_digits.errors import UserError
from kaggle_digits.storage import OS_METADATA

MAX_BYTES = 4 * 2**30  # of one file or archive, uncompressed
MAX_FILES = 1_000_000  # in one directory or archive
COMPRESSED_SUFFIX = re.compile(r"\.(gz|zip)$")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".npy", ".npz")
MAX_PREVIEW_IMAGES = 9  # that may accompany a table without being the data
HIDDEN_PATH = re.compile(r"(^|/)(\.|__MACOSX/)")


class MissingDataError(UserError):
    pass


@dataclass(frozen=True)
class DataFile:
    path: Path
    members: tuple[str, ...] = ()  # the member names, through nested zips
    part: str = ""  # a directory in that zip, or an array in an npz

    def __str__(self) -> str:
        return "/".join(filter(None, [str(self.path), *self.members, self.part]))

    @property
    def name(self) -> str:
        return PurePosixPath(*self.members or [self.path.name]).name.lower()

    @property
    def suffix(self) -> str:
        """The format's suffix, without .gz. A directory's is "/"."""
        if not self.members and self.path.is_dir():
            return "/"
        if re.search(r"idx\d?(-ubyte)?(\.gz)?$", self.name):
            return ".idx"
        return PurePosixPath(self.name.removesuffix(".gz")).suffix

    def compute_hash(self) -> str:
        """Hash a file's content, or a directory's file metadata, as reading it all is slow."""
        with report_read_errors(self):
            if self.suffix == "/":
                stats = ((name, os.stat(entry)) for name, entry in _walk_directory(str(self.path)))  # noqa: PTH116
                return compute_hash(
                    repr([(n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in stats])
                )
            require_size_limit(self.path, self.path.stat().st_size)
            with self.path.open("rb") as file:
                content = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
            return f"{content} {self.members} {self.part}"

    def read_utf8(self) -> bytes:
        try:
            with self.open_stream() as file:
                content = file.read()
            if content.isascii():  # the common case, which avoids two copies of a large file
                return content
            return webencodings.decode(content, "utf-8", errors="strict")[0].encode()
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(
                f'{self}, line {line}: this is not UTF-8 text. Save the file as "CSV UTF-8".'
            ) from None

    @contextmanager
    def open_stream(self) -> Iterator[IO[bytes]]:
        with report_read_errors(self), ExitStack() as stack:
            require_size_limit(self.path, self.path.stat().st_size)
            file: Any = stack.enter_context(self.path.open("rb"))
            for member in self.members:
                archive = stack.enter_context(open_zip(self, file))
                require_size_limit(self, archive.getinfo(member).file_size)
                file = stack.enter_context(archive.open(member))
            if self.name.endswith(".gz"):
                file = stack.enter_context(gzip.open(file))
                # Measures the size without buffering.
                require_size_limit(self, file.seek(MAX_BYTES + 1))
                file.rewind()
            yield file

    def list_names(self) -> list[str]:
        """List the non-hidden files in this directory or zip, recursively."""
        if self.suffix == "/":
            with report_read_errors(self):
                return [name for name, _ in _walk_directory(str(self.path))]
        with self.open_stream() as file, open_zip(self, file) as archive:
            return list_visible_members(self, archive)

    def get_member(self, member: str) -> "DataFile":
        return DataFile(self.path, (*self.members, member))


def open_zip(name: object, stream: IO[bytes] | Path) -> zipfile.ZipFile:
    """Member names are UTF-8 even without the flag, as macOS writes them, and use slashes."""
    try:
        archive = zipfile.ZipFile(stream, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        raise UserError(
            f"{name} has a member whose name is not UTF-8 ({error.object!r}). Unpack the archive."
        ) from None
    for member in archive.infolist():
        member.filename = member.filename.replace("\\", "/")
        archive.NameToInfo[member.filename] = member
    return archive


def list_visible_members(file: DataFile, archive: zipfile.ZipFile) -> list[str]:
    _require_file_count_limit(file, len(names := archive.namelist()))
    return [name for name in names if not name.endswith("/") and not _is_hidden(name)]


def _is_hidden(name: str) -> bool:
    return bool(HIDDEN_PATH.search(name) or OS_METADATA.fullmatch(name.rpartition("/")[2]))


def _raise_error(error: OSError) -> NoReturn:
    raise error


def _walk_directory(root: str) -> list[tuple[str, str]]:
    """Return each file's name relative to `root`, and its path."""
    entries = []
    for directory, directories, files in os.walk(root, onerror=_raise_error, followlinks=True):
        directories[:] = [name for name in directories if not HIDDEN_PATH.match(f"{name}/")]
        prefix = "".join(f"{part}/" for part in Path(directory).relative_to(root).parts)
        entries += [
            (prefix + name, f"{directory}/{name}") for name in files if not _is_hidden(name)
        ]
        _require_file_count_limit(root, len(entries))
    return sorted(entries)


def _require_file_count_limit(location: object, count: int) -> None:
    if count > MAX_FILES:
        raise UserError(f"{location} holds more than the limit of {MAX_FILES:,} files. Use fewer.")


def find_file(path: Path, role: str) -> DataFile | None:
    """Resolve `path`, which may lead into a zip or an npz, or else find a matching sibling.

    `role` is the conventional name, such as "train". It matches in any format, and with a prefix.
    """
    if path.exists():
        return _resolve_zip(DataFile(path), role)
    for archive in (parent for parent in path.parents if parent.is_file()):
        return _find_in_archive(DataFile(archive), path.relative_to(archive).as_posix(), role)
    expected_name = role if path.name in (role, f"{role}.csv") else path.name
    files = [DataFile(file) for file in sorted(path.parent.glob("[!.]*"))]
    match, archive_error = _select_best_match(files, expected_name, role), None
    if not match:
        members: list[DataFile] = []
        for archive_file in (file for file in files if file.suffix == ".zip"):
            try:
                members += map(archive_file.get_member, archive_file.list_names())
            except UserError as error:  # which matters only if the file is nowhere else
                archive_error = error
        match = _select_best_match(members, expected_name, role)
    if not match and archive_error:
        raise MissingDataError(f"{archive_error} It may hold {path.name}, which is missing.")
    return match and _resolve_zip(match, role)


def _find_in_archive(archive: DataFile, part: str, role: str) -> DataFile | None:
    if archive.suffix == ".zip":
        names = archive.list_names()
        if part in names:
            return _resolve_zip(archive.get_member(part), role)
        if not any(name.startswith(f"{part}/") for name in names):
            return None
    return DataFile(archive.path, part=part) if archive.suffix in (".zip", ".npz") else None


def _resolve_zip(match: DataFile, role: str) -> DataFile | None:
    """Select a zip's table named for `role`, or else its images, or else its only file."""
    if match.suffix != ".zip" or len(match.members) > 1:
        return match
    names = match.list_names()
    others = [match.get_member(name) for name in names if not is_image_name(name)]
    inner, image_count = _select_best_match(others, role, role), len(names) - len(others)
    if role in ("train", "test") and image_count > (MAX_PREVIEW_IMAGES if inner else 0):
        return match
    if not inner and len(names) == 1:
        inner = match.get_member(names[0])
    return inner and _resolve_zip(inner, role)


def _select_best_match(files: list[DataFile], expected_name: str, role: str) -> DataFile | None:
    ranked: dict[tuple[object, ...], list[DataFile]] = {}
    for file in files:
        name = stem = COMPRESSED_SUFFIX.sub("", file.name)
        if expected_name == role and name.endswith(TABLE_SUFFIXES):
            stem = name.rpartition(".")[0]
        # sampleSubmission.
        exact = re.sub("[_-]", "", stem) == re.sub("[_-]", "", expected_name.lower())
        if exact or (
            expected_name == role and stem != name and stem.endswith((f"_{role}", f"-{role}"))
        ):
            depth = "/".join(file.members).count("/")
            rank = not name.endswith(".csv"), not exact, depth, name != file.name
            ranked.setdefault(rank, []).append(file)
    if not ranked:
        return None
    first, *others = ranked[min(ranked)]
    if others:
        raise UserError(
            f"Both {first} and {others[0]} could be {expected_name}. Name one under [data] in "
            "competition.toml, or remove the other."
        )
    return first


def require_size_limit(name: object, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{name} holds more than the limit of {MAX_BYTES:,} bytes. Use fewer rows.")


@contextmanager
def report_read_errors(path: object) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(f"{path} is corrupt or truncated ({error}). Download it again.") from None
    except (OSError, RuntimeError) as error:  # zipfile raises RuntimeError for an encrypted member
        raise UserError(f"{path} cannot be read: {error}.") from None
