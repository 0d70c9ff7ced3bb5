"""The sample submission, and the columns of any file that has its layout."""

from dataclasses import dataclass

import numpy as np

from kaggle_digits.arrays import Texts
from kaggle_digits.data.reading.columns import ID_NAMES, LABEL_NAMES, NUMBER, Columns
from kaggle_digits.data.reading.csv import read_columns
from kaggle_digits.data.reading.files import DataFile


@dataclass(frozen=True)
class SampleSubmission:
    """Its values are placeholders, which show only how values are written."""

    id_name: str
    label_name: str  # empty if it has a column for each class
    ids: Texts
    id_first: bool
    columns: Texts  # other than the id's
    placeholders: list[str]  # the distinct values of the label column
    text_columns: list[str]  # which are not numeric, so not probabilities


def read_sample(file: DataFile) -> SampleSubmission:
    columns = read_columns(file)
    id_column, label_column, others = identify_columns(columns)
    placeholders: Texts | list[str] = (
        [] if label_column is None else np.strings.strip(columns.cells[label_column])
    )
    return SampleSubmission(
        columns.names[id_column],
        "" if label_column is None else columns.names[label_column],
        columns.get_ids(id_column),
        id_column < (others[0] if label_column is None else label_column),
        np.array([columns.names[column] for column in others]),
        np.unique(placeholders).tolist(),
        [columns.names[column] for column in others if _is_text(columns, column)],
    )


def identify_columns(
    columns: Columns, id_name: str | None = None
) -> tuple[int, int | None, list[int]]:
    """Return the id column, the label column unless there are probabilities, and all but the id."""
    names = columns.names
    candidates = [column for column in columns.cells if names[column] or len(columns.cells) < 3]
    # In a later column, X is a class.
    while len(candidates) > 2 and columns.is_index(candidates[0]):
        candidates.pop(0)
    if len(candidates) < 2:
        columns.raise_error("expected an id and a label, found one column.")
    if NUMBER.fullmatch(names[candidates[0]]):
        columns.raise_error(
            "these are values, so the file has no header. Add one that names the columns."
        )
    named = [column for column in candidates if names[column] == id_name]
    named += [column for column in candidates if names[column].casefold() in ID_NAMES]
    if len(candidates) > 2:  # a class may be named "id" too, but its placeholders are constant
        named = [column for column in named if not _is_constant(columns, column)]
    # Whichever of the two is not recognised by its name is the first column that is left.
    label_column = columns.find_column(LABEL_NAMES)
    id_column = (named or [column for column in candidates if column != label_column])[0]
    others = [column for column in candidates if column != id_column]
    has_probabilities = len(others) > 1 and not any(_is_text(columns, column) for column in others)
    if label_column is None and not has_probabilities:
        label_column = others[0]
    return id_column, label_column, others


def _is_text(columns: Columns, column: int) -> bool:
    cell = columns.cells[column][0].strip()
    return bool(cell) and not NUMBER.fullmatch(cell)


def _is_constant(columns: Columns, column: int) -> bool:
    cells = columns.cells[column]
    return len(cells) > 1 and bool((cells == cells[0]).all())
