"""A file's named text columns, with their positions for error messages."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import NoReturn
from unicodedata import normalize

import numpy as np

from kaggle_digits.arrays import Indices, Texts
from kaggle_digits.errors import UserError

LABEL_NAMES = ("label", "labels", "class", "target", "digit", "category", "emotion")
ID_NAMES = ("id", "imageid", "image_id", "image id")
# The column names for a directory of images.
FILE_COLUMN, DIRECTORY_COLUMN = ("image file", "image directory")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", re.ASCII)
# Pandas, R.
INDEX_NAME = re.compile(
    r"|unnamed: \d+(\.\d+)?|\.\.\.\d+|x|index|__index_level_\d+__", re.IGNORECASE
)
MISSING_VALUE = re.compile(
    r"|n[./]?a\.?|<na>|nan|null|none|missing|[-?.]+|#n/a|#[\w/]+[!?]", re.IGNORECASE
)


@dataclass(frozen=True)
class Columns:
    """Columns and rows are numbered from 0."""

    file: str
    names: list[str] = field(default_factory=list)  # of all columns, including pixels
    cells: dict[int, Texts] = field(default_factory=dict)  # of the non-pixel columns
    # The header's line and then each row's, if the format has lines.
    lines: Indices = field(default_factory=lambda: np.zeros(0, int))

    class_columns: tuple[int, ...] = ()  # which `find_column` ignores, as a class may be named "id"

    def find_column(self, candidates: Iterable[str]) -> int | None:
        """Return the index of the first of `candidates` that is a column name, ignoring case."""
        for candidate in map(str.casefold, candidates):
            matches = [
                index for index, name in enumerate(self.names) if name.casefold() == candidate
            ]
            matches = [index for index in matches if index not in self.class_columns]
            if len(matches) > 1:
                self.raise_error(
                    f"column {matches[0] + 1} has this name too. Remove one.", None, matches[1]
                )
            if matches:
                return matches[0]
        return None

    def is_index(self, column: int) -> bool:
        return bool(INDEX_NAME.fullmatch(self.names[column]))

    def get_values(self, column: int) -> Texts:
        """Return labels, ids or groups, without a spreadsheet's `.0`. Raises on a missing value."""
        values = np.strings.strip(self.cells[column])
        if np.strings.isdecimal(values).all():
            return values
        distinct, inverse = np.unique(values, return_inverse=True)

        words = {value for value in distinct.tolist() if not NUMBER.fullmatch(value)}
        missing_values = {word for word in words if MISSING_VALUE.fullmatch(word)}
        # Among non-numeric labels, "None" may be a class.
        if len(words) == len(distinct) or words != missing_values:
            missing_values = {
                word
                for word in missing_values
                if word in ("", "NA", "nan", "NaN", "<NA>") or word[0] == "#"
            }
            if len(words) > 1 and all(len(word) == 2 for word in words):  # codes such as EU and AS
                missing_values -= {"NA"}
        # A directory's name is never a missing value.
        if self.names[column] in (FILE_COLUMN, DIRECTORY_COLUMN):
            missing_values = set()
        missing = np.isin(values, list(missing_values))
        if missing.any():
            self.raise_error("the value is missing. Fill it in.", int(missing.argmax()), column)
        return (
            _merge_unicode_forms(distinct) if words else _normalize_integers(distinct.tolist())
        )[inverse]

    def get_ids(self, column: int) -> Texts:
        ids = self.get_values(column)
        repeats = np.setdiff1d(np.arange(len(ids)), np.unique(ids, return_index=True)[1])
        for row in repeats[:1]:
            self.raise_error(f"the id {ids[row]} is repeated. Each row needs its own.", row, column)
        return ids

    def raise_error(
        self, problem: str, row: int | None = None, column: int | None = None
    ) -> NoReturn:
        """Raise UserError with the position of `row`, or else of the header."""
        location = self.file
        if len(self.lines):
            location += f", line {self.lines[0 if row is None else row + 1]}"
        elif row is not None:
            location += f", row {row + 1}"
        if column is not None:
            name = self.names[column] if column < len(self.names) else ""
            location += f", column {column + 1}" + (f" ({name})" if name else "")
        raise UserError(f"{location}: {problem}")


def _normalize_integers(numbers: list[str]) -> Texts:
    """Rewrite 7.0, 7,0 and 7e+00 as 7. Digits around a bare e, as in 0e01, may be a hex code."""
    all_units = all(number.lower().endswith("e0") for number in numbers)
    written_as_floats = [text for text in numbers if all_units or re.search(r"[.,]|[eE][-+]", text)]
    values = {number: Decimal(number.replace(",", ".")) for number in written_as_floats}
    if not all(value.adjusted() < 30 and value == int(value) for value in values.values()):
        return np.array(numbers)
    return np.array([str(int(values[text])) if text in values else text for text in numbers])


def _merge_unicode_forms(distinct: Texts) -> Texts:
    """Spell a name that occurs both composed and decomposed in its composed form."""
    names = distinct.tolist()
    known = set(names)
    return np.array([nfc if (nfc := normalize("NFC", name)) in known else name for name in names])
