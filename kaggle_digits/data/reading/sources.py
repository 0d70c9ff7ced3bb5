"""Locates a competition's data files, and caches their parsed content."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from kaggle_digits.arrays import compute_hash
from kaggle_digits.code_hash import hash_code
from kaggle_digits.data.reading.base import RawData, ReadOptions
from kaggle_digits.data.reading.columns import ID_NAMES, LABEL_NAMES
from kaggle_digits.data.reading.files import DataFile, MissingDataError, find_file
from kaggle_digits.data.reading.registry import READERS, find_format_problem, read_file
from kaggle_digits.data.reading.sample import SampleSubmission, read_sample
from kaggle_digits.data.settings import DataSettings, FoldSettings
from kaggle_digits.errors import RunError, UserError
from kaggle_digits.progress import ProgressCallback, ignore_progress
from kaggle_digits.storage import PACKAGE, load_or_compute

ROLES = ("train", "train_labels", "test", "sample_submission")  # the keys that name a file


@dataclass(frozen=True)
class DataSources:
    root: Path  # the base of relative paths
    cache_directory: Path
    settings: DataSettings
    folds: FoldSettings
    submits_probabilities: bool = False  # rather than labels
    report: ProgressCallback = ignore_progress
    file_hashes: dict[str, str] = field(default_factory=dict)  # of the files as they were read

    @property
    def directory(self) -> Path:
        return (self.root / self.settings.train).parent

    def locate_file(self, role: str) -> DataFile:
        path = self.root / getattr(self.settings, role)
        if file := find_file(path, role):
            return file
        for other in sorted(path.parent.glob(f"{role}*.*")):
            readable = other.is_file() and DataFile(other).suffix not in READERS
            if readable and (problem := find_format_problem(DataFile(other))):
                raise MissingDataError(f"{path} is missing, and {other} {problem}")
        raise MissingDataError(
            f"{path} is missing. Run `kdigits download`, or put the competition's files or its zip "
            f"in {path.parent}. To practise instead, run `kdigits init --practice sample`."
        )

    @property
    def answers_path(self) -> Path:
        return self.directory / "answers.csv"

    def hash_files(self) -> list[str]:
        """Hash each role's file, or give "" for one that is missing or cannot be read."""
        for role in (role for role in ROLES if getattr(self.settings, role)):
            with suppress(UserError):
                if role not in self.file_hashes:
                    self.file_hashes[role] = self.locate_file(role).compute_hash()
        return [self.file_hashes.get(role, "") for role in ROLES]

    def list_paths(self) -> list[Path]:
        """List every file and directory that is read as data."""
        paths = [self.answers_path]
        for role in ROLES:
            with suppress(UserError):
                paths += [self.locate_file(role).path] if getattr(self.settings, role) else []
        return paths

    @cached_property
    def sample(self) -> SampleSubmission | None:
        try:
            return read_sample(self.locate_file("sample_submission"))
        except MissingDataError:
            if self.settings.sample_submission != DataSettings().sample_submission:
                raise
            return None

    @property
    def label_names(self) -> list[str]:
        if self.settings.label_column:
            return [self.settings.label_column]
        sample_name = self.sample and self.sample.label_name
        return [*([sample_name] if sample_name else []), *LABEL_NAMES]

    @property
    def id_names(self) -> list[str]:
        if self.settings.id_column:
            return [self.settings.id_column]
        return [*([self.sample.id_name] if self.sample else []), *ID_NAMES]

    def build_read_options(self, role: str) -> ReadOptions:
        settings, group = self.settings, self.folds.group_column
        height, width = settings.height, settings.width
        return ReadOptions(
            role,
            tuple(self.label_names),
            (*self.id_names, *([group] if group else [])),
            settings.label_column,
            has_label_file=bool(settings.train_labels),
            size=(height, width) if height and width else None,
            channels=settings.channels,
        )

    def load_role(self, name: str, options: ReadOptions) -> RawData:
        """Read the file that the [data] key `name` refers to, through the cache."""
        file = self.locate_file(name)
        self.file_hashes[name] = file.compute_hash()
        key = compute_hash(self.file_hashes[name], repr(options), hash_code(PACKAGE / "data"))
        try:
            arrays = load_or_compute(
                self.cache_directory / f"{name}.npz",
                key,
                lambda: read_file(file, options, self.report).to_arrays(),
            )
        except MemoryError:
            raise RunError(
                f"Out of memory while reading {file}. Close other programs, or use fewer rows."
            ) from None
        return RawData.from_arrays(file, arrays)
