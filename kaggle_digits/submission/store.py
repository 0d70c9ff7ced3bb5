"""The submissions directory: each CSV, and the manifest beside it."""

import glob
import hashlib
import json
import re
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from kaggle_digits.config.workspace import Workspace
from kaggle_digits.errors import UserError
from kaggle_digits.html_repr import HtmlRepr
from kaggle_digits.refit.plan import RefitPlan
from kaggle_digits.storage import FORMAT, lock_file, open_atomic, require_known_format, write_bytes

TIMESTAMP_FORMAT = "%Y%m%dT%H%M%SZ"


class _StoredModel(BaseModel):
    model_config = ConfigDict(defer_build=True, extra="allow")


class MemberEntry(_StoredModel):
    id: str = Field(pattern=r"-[0-9]+$")
    weight: float
    temperature: float
    biases: list[float] = []
    seeds: int
    further_epochs: int | None = None  # of a refit from a fold's model
    refit_plan: RefitPlan | None = None  # absent before format 3, and from a member without weight
    config: dict[str, Any]


class Upload(_StoredModel):
    ref: int
    status: str  # pending, complete or error
    public_score: float | None = None
    message: str = ""


class Manifest(HtmlRepr, _StoredModel):
    format: int = FORMAT
    file: str = ""
    sha256: str = ""
    competition: str
    ensemble: str
    members: list[MemberEntry]
    metric: str = "accuracy"
    estimated_score: float
    interval: tuple[float, float] | None  # of the test score, if validation predicts that
    validation_interval: tuple[float, float] | None = None  # of the score before the refit
    positive_class: str | None = None  # whose probability a single column holds
    data_hash: str
    test_hash: str
    training_rows_in_test: int
    pseudo_labels: int
    thread_counts: dict[str, tuple[int, int]] = {}  # of each refit: for its fold, and for itself
    changed_labels: int | None = None  # from the previous submission for this test set
    practice_score: float | None = None
    kaggle: Upload | None = None

    def __repr__(self) -> str:
        return f"<Manifest of {self.file}: estimate {self.estimated_score:.4f}>"


@dataclass(frozen=True)
class SubmissionStore:
    workspace: Workspace

    def list_manifests(self) -> list[Manifest]:
        """List the valid manifests, oldest first."""
        return [manifest for manifest in map(_read_manifest, self._list_files()) if manifest]

    def find_manifest(self, spec: str) -> Manifest | None:
        """Return the manifest for a submission's path or name, or None if `spec` is neither."""
        path = Path(spec)
        if path.suffix.lower() not in (".json", ".csv"):
            if not re.match(r"\d{8}T\d{6}Z", path.name):
                return None
            path = next(
                self.workspace.submissions_directory.glob(f"{glob.escape(path.name)}*.json"),
                Path(f"{spec}.json"),
            )
        candidates = [
            path,
            self.workspace.root / path,
            self.workspace.submissions_directory / path.name,
        ]
        for candidate in (candidate.with_suffix(".json") for candidate in candidates):
            if candidate.is_file():
                if manifest := _read_manifest(candidate):
                    return manifest
                raise UserError(f"{candidate} is not a manifest. Fix it, or restore it.")
        raise UserError(f"There is no manifest for {spec}. `kdigits submissions` lists them.")

    def describe_corrupt_manifests(self) -> list[str]:
        corrupt = (path for path in self._list_files() if not _read_manifest(path))
        return [f"{path} is not a manifest, and is left out. Fix or remove it." for path in corrupt]

    def _list_files(self) -> list[Path]:
        return sorted(self.workspace.submissions_directory.glob("????????T??????Z-*.json"))

    def get_csv_path(self, manifest: Manifest) -> Path:
        return self.workspace.submissions_directory / manifest.file

    def acquire_lock(self) -> AbstractContextManager[None]:
        return lock_file(self.workspace.state_directory / "locks" / "submissions")

    def add_submission(self, content: bytes, manifest: Manifest) -> Manifest:
        """Write a submission under a unique timestamp."""
        now = datetime.now(UTC)
        with self.acquire_lock():
            while any(self.workspace.submissions_directory.glob(f"{now:{TIMESTAMP_FORMAT}}-*")):
                now += timedelta(seconds=1)
            manifest.file = f"{now:{TIMESTAMP_FORMAT}}-{manifest.ensemble}.csv"
            manifest.sha256 = hashlib.sha256(content).hexdigest()
            with open_atomic(
                self.get_csv_path(manifest)
            ) as file:  # which appears only after its manifest
                file.write(content)
                file.flush()
                self.save_manifest(manifest)
        return manifest

    def save_manifest(self, manifest: Manifest) -> None:
        write_bytes(
            self.get_csv_path(manifest).with_suffix(".json"),
            manifest.model_dump_json(indent=2).encode(),
        )


def has_manifest(path: Path) -> bool:
    """Whether `path` is the CSV of a submission."""
    return path.suffix == ".csv" and _read_manifest(path.with_suffix(".json")) is not None


def _read_manifest(path: Path) -> Manifest | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        require_known_format(stored["format"], path)
        if stored["format"] == 1:  # whose only metric was accuracy
            stored["estimated_score"] = stored["estimated_accuracy"]
        return Manifest.model_validate(stored)
    return None
