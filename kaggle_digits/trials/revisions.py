"""Assigns an experiment name and a revision number to an experiment file."""

from pathlib import PurePosixPath
from typing import NamedTuple


class Revision(NamedTuple):
    file: str  # from `Workspace.get_relative_name`
    name: str
    number: int
    key: str  # from `Experiment.compute_revision_key`
    data: str  # the training data's hash

    @property
    def title(self) -> str:
        return f"{self.name} (revision {self.number})"


def select_revision(known: list[Revision], file: str, key: str, data: str) -> tuple[Revision, str]:
    """Return the matching or else the next revision, and a note for the user or ""."""
    file_revisions = [revision for revision in known if revision.file == file]
    latest = max((revision.number for revision in file_revisions), default=0)
    for revision in file_revisions:
        if (revision.key, revision.data) == (key, data):
            note = f"{file} is as it was in revision {revision.number}, which resumes."
            return revision, note if revision.number < latest else ""
    name = (
        file_revisions[0].name
        if file_revisions
        else _find_unused_name(file, {revision.name for revision in known})
    )
    new = Revision(file, name, latest + 1, key, data)
    if any(revision.data == data for revision in file_revisions):
        reassurance = "Earlier trials stay on the leaderboard."
        return new, f"{file} changed: this is revision {new.number}. {reassurance}"
    if file_revisions:
        return new, (
            f"The training data or folds changed: this is revision {new.number} of {file}. "
            "Earlier trials are kept, but not ranked or blended with new ones."
        )
    renamed = name != PurePosixPath(file).stem
    return new, f'The trials of {file} go under the name "{name}".' if renamed else ""


def _find_unused_name(file: str, taken: set[str]) -> str:
    """Return the file's stem, numbered if it is `taken`. Commas would split a list of ids."""
    stem = PurePosixPath(file).stem.replace(",", "_").strip()
    names = [stem, *(f"{stem}~{number}" for number in range(2, len(taken) + 2))]
    return next(name for name in names if name not in taken)
