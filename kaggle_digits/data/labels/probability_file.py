"""CSVs with a probability column for each class, as `export` writes and other tools supply."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from kaggle_digits.arrays import Floats, Texts
from kaggle_digits.data.labels.ids import find_class_indices
from kaggle_digits.data.reading.columns import NUMBER, Columns

MIN_PROBABILITY = 1e-6  # replaces a 0, which is most likely a rounding artefact


def format_csv(header: Sequence[str], columns: Sequence[Texts]) -> bytes:
    text, rows = io.StringIO(), zip(*(column.tolist() for column in columns), strict=True)
    csv.writer(text, lineterminator="\n").writerows([header, *rows])
    return text.getvalue().encode()


def format_probabilities(probabilities: Floats) -> list[Texts]:
    """Return a column for each class, at full float32 precision and never 0."""
    return list(probabilities.clip(1e-30).astype(np.float32).astype(str).T)


def find_class_columns(names: list[str], classes: Sequence[str]) -> list[int | None]:
    """Return each class's column, matched by name with an optional prefix such as p_ or class_."""

    def match_columns(prefix: str) -> list[int | None]:
        stripped = [name.removeprefix(prefix) if name.startswith(prefix) else "" for name in names]
        matches = find_class_indices(stripped, classes).tolist()
        # An exact name wins, and then the last column: "row" or "id" comes first as the key.
        ranked = sorted(range(len(names)), key=lambda column: stripped[column] in classes)
        columns = {matches[column]: column for column in ranked}
        return [columns.get(index) for index in range(len(classes))]

    splits = (name[:end] for name in names[:3] + names[-1:] for end in range(1, len(name)))
    for prefix in dict.fromkeys(["", *splits]):
        if None not in (columns := match_columns(prefix)):
            return columns
    return match_columns("")


def split_class_columns(columns: Columns, classes: Sequence[str]) -> Columns:
    """Return `columns` with the class columns hidden from `find_column`."""
    indices = find_class_columns(columns.names, classes)
    return replace(columns, class_columns=tuple(column for column in indices if column is not None))


def parse_probabilities(columns: Columns, column: int) -> Floats:
    cells = np.strings.replace(np.strings.strip(columns.cells[column]), ",", ".")
    try:
        values = cells.astype(np.float32)
    except ValueError:
        values = np.array([cell if NUMBER.fullmatch(cell) else "nan" for cell in cells], np.float32)
    for row in np.flatnonzero(~((values >= 0) & (values <= 1.0001)))[:1]:
        columns.raise_error(
            f"{str(cells[row])!r} is not a probability. Give numbers from 0 to 1.", row, column
        )
    return values


def read_probabilities(columns: Columns, classes: Sequence[str]) -> Floats:
    indices = find_class_columns(columns.names, classes)
    if missing := [name for name, column in zip(classes, indices, strict=True) if column is None]:
        problem = (
            "it holds no probabilities"
            if len(missing) == len(classes)
            else f'the class "{missing[0]}" has no column'
        )
        columns.raise_error(
            f"{problem}. Give one column for each class, with the class as its name."
        )
    values = np.column_stack(
        [parse_probabilities(columns, column) for column in indices if column is not None]
    )
    for row in np.flatnonzero(abs(values.sum(axis=1) - 1) > 0.03)[:1]:
        columns.raise_error(
            f"the probabilities sum to {values[row].sum():.3g}. Make each row sum to 1.", row
        )
    if np.isin(values, [0, 1]).all():
        columns.raise_error(
            "it holds only 0 and 1, which are labels and no probabilities. Save those."
        )
    return np.where(values == 0, MIN_PROBABILITY, values)
