"""The CSV reader. Arrow parses the file; the csv module locates a parse error."""

import csv
import io
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kaggle_digits.data.reading.base import RawData, ReadOptions
from kaggle_digits.data.reading.columns import NUMBER, Columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.data.reading.headerless import END_COLUMNS, infer_column_names
from kaggle_digits.data.reading.tables import convert_table, find_pixel_columns
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ProgressCallback, ignore_progress

MAX_ROWS = 5_000_000
MAX_COLUMNS = 50_000
TOP_LINES = 40  # searched for the header

csv.field_size_limit(2**31 - 1)  # one cell may hold a whole image


def read_csv(file: DataFile, options: ReadOptions, report: ProgressCallback) -> RawData:
    csv_file = CsvFile(file, has_header=options.role == "labels")
    if not any(csv_file.names):
        width = len(csv_file.names) - csv_file.has_trailing_delimiter
        ends = sorted({*range(min(END_COLUMNS, width)), *range(max(width - END_COLUMNS, 0), width)})
        cells = (
            np.array(values.to_pylist(), str) for values in csv_file.read_table(only=ends).columns
        )
        blank = replace(
            csv_file.get_header(), names=[""] * width, cells=dict(zip(ends, cells, strict=True))
        )
        csv_file.names[:width] = infer_column_names(blank, options)
    order, channels = find_pixel_columns(csv_file.get_header(), options)
    table = csv_file.read_table(numeric=order)
    return convert_table(table, csv_file.get_header(table.num_rows), order, channels, options)


def read_columns(file: DataFile) -> Columns:
    """A CSV with a header and no pixels."""
    return read_csv(file, ReadOptions("labels"), ignore_progress).columns


class CsvFile:
    """Column and row indices start at 0. Rows exclude the header and blank lines."""

    def __init__(self, file: DataFile, has_header: bool) -> None:
        """Unless `has_header` is set, a first line of numeric values gives empty column names."""
        self.file = file
        self.names: list[str] = []
        self.has_trailing_delimiter = False  # each row ends in a delimiter
        self._content = file.read_utf8()
        if b"\r" in self._content:
            self._content = self._content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        top = list(islice(filter(str.strip, self._iter_lines()), TOP_LINES))
        if top and top[0].lstrip().startswith("<"):
            self.raise_at_line(
                1, None, "this is a web page, not CSV. Sign in and download it again."
            )
        if self._content.count(b"\n") > MAX_ROWS + TOP_LINES:
            raise UserError(f"{file} has more than the limit of {MAX_ROWS:,} rows. Use fewer.")
        # A tie excludes the comma, since it is also a decimal separator.
        self._delimiter = max(";\t|,", key=lambda mark: sum(mark in line for line in top))
        if not any(self._delimiter in line for line in top):
            self._try_spaces(top)
        self._blanks = b' \t"' + self._delimiter.encode()  # a blank line, as spreadsheets save it
        self.header_line, self.names = self._find_header(has_header)
        self._start = sum(
            len(line.encode()) for line in islice(self._iter_lines(), self.header_line)
        )
        commas = self._delimiter != "," and self._content.find(b",", self._start) >= 0
        self._decimal = "," if commas and self._content.find(b".", self._start) < 0 else "."
        if len(self.names) > MAX_COLUMNS:
            self.get_header().raise_error(f"this is over the limit of {MAX_COLUMNS:,} columns.")

    def read_table(self, numeric: Collection[int] = (), only: Iterable[int] = ()) -> pa.Table:
        """Read all rows, with `numeric` columns as uint8 or else float32, and the rest as text."""
        numeric = set(numeric)
        blank = rb"\n[%b]+(?=\n|$)" % self._blanks
        body = memoryview(self._content)[max(self._start - 1, 0) :]
        if re.search(blank, body):
            body = memoryview(re.sub(blank, b"", body))
        names = list(map(str, range(len(self.names))))

        def parse_table(kind: pa.DataType) -> pa.Table:
            return arrow_csv.read_csv(
                pa.py_buffer(body),
                arrow_csv.ReadOptions(column_names=names, block_size=2**23),
                arrow_csv.ParseOptions(delimiter=self._delimiter),
                arrow_csv.ConvertOptions(
                    column_types={
                        name: kind if int(name) in numeric else pa.string() for name in names
                    },
                    include_columns=list(map(str, only)),
                    null_values=[],
                    decimal_point=self._decimal,
                ),
            )

        with suppress(pa.ArrowInvalid):
            return parse_table(pa.uint8())
        try:
            return parse_table(pa.float32())
        except pa.ArrowInvalid as error:
            self._raise_parse_error(numeric, str(error))

    def get_header(self, rows: int = 0) -> Columns:
        """Return the column names, and the line numbers of `rows` rows."""
        lines = np.arange(rows + 1) + self.header_line
        # There are blank lines or multi-line cells.
        if rows and self._content.count(b"\n", self._start, -1) >= rows:
            numbered_lines = enumerate(
                self._content[self._start :].split(b"\n"), self.header_line + 1
            )
            filled = [index for index, line in numbered_lines if line.strip(self._blanks)]
            lines[1:] = (
                filled if len(filled) == rows else [index for index, _ in self._iter_rows()][:rows]
            )
        return Columns(str(self.file), self.names, lines=lines.clip(1))

    def raise_at_line(self, line: int, column: int | None, problem: str) -> NoReturn:
        Columns(str(self.file), self.names, lines=np.array([line])).raise_error(
            problem, None, column
        )

    def _try_spaces(self, top: list[str]) -> None:
        """Use spaces as the delimiter if all lines have equally many, and they are not inside
        labels.
        """
        rows = [line.split() for line in top]
        if len(widths := set(map(len, rows))) == 1 and (
            max(widths) > 3 or len({row[0] for row in rows}) == len(rows)
        ):
            lines = (b" ".join(line.split()) for line in self._content.split(b"\n"))
            self._content, self._delimiter = b"\n".join(lines), " "

    def _iter_lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._content), "utf-8", newline="")

    def _iter_records(self) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._iter_lines(), delimiter=self._delimiter)
        try:
            yield from ((reader.line_num, row) for row in reader if any(map(str.strip, row)))
        except csv.Error as error:
            self.raise_at_line(
                reader.line_num, None, f"this is not CSV ({error}). Check its quotes."
            )

    def _iter_rows(self) -> Iterator[tuple[int, list[str]]]:
        return (record for record in self._iter_records() if record[0] > self.header_line)

    def _find_header(self, has_header: bool) -> tuple[int, list[str]]:
        """Return the first line with over half the median cell count. Earlier ones are a title."""
        top = [
            (line, [c.strip() for c in row])
            for line, row in islice(self._iter_records(), TOP_LINES)
        ]
        filled = [sum(map(bool, row)) for _, row in top]
        if len(top) < 1 + has_header:
            self.raise_at_line(1, None, "the file has no rows of data. Download it again.")
        median_filled = sorted(filled)[len(filled) // 2]
        for index, (line, row) in enumerate(top):
            numbers = [cell for cell in row if NUMBER.fullmatch(cell)]
            if (
                not has_header
                and len(numbers) > max(filled[index] / 2, 1)
                and not _is_sequence(numbers)
            ):
                self.has_trailing_delimiter = not any(cells[-1] for _, cells in top[index:])
                return line - 1, [""] * len(row)
            if filled[index] > median_filled / 2:
                body = [cells for _, cells in top[index + 1 :]]
                if not body:
                    self.raise_at_line(
                        line, None, "the file has no rows of data. Download it again."
                    )
                # R's write.table adds a row number column that has no header cell.
                longer = all(len(cells) == len(row) + 1 for cells in body)
                return line, ["", *row] if longer and _is_sequence(
                    [cells[0] for cells in body]
                ) else row
        raise AssertionError("the median line must satisfy the condition")

    def _raise_parse_error(self, numeric: set[int], fallback: str) -> NoReturn:
        for line, row in self._iter_rows():
            if len(row) != len(self.names):
                self.raise_at_line(
                    line,
                    min(len(row), len(self.names)),
                    f"the row has {len(row)} cells and the header {len(self.names)}. Fix the "
                    "row, or download the file again if it was truncated.",
                )
            if all(row) and "".join(row).isascii() and "".join(row).isdigit():
                continue
            for column in sorted(numeric):
                cell = row[column].strip()
                if not NUMBER.fullmatch(cell) or {",": ".", ".": ","}[self._decimal] in cell:
                    problem = f"{cell[:40]!r} is not a number" if cell else "the cell is empty"
                    self.raise_at_line(line, column, f"{problem}. Give the pixel a value.")
        raise UserError(f"{self.file} cannot be read as CSV: {fallback}")


def _is_sequence(cells: list[str]) -> bool:
    """Whether these are row or column numbers, as pandas and R write them."""
    return any(all(c == str(index) for index, c in enumerate(cells, start)) for start in (0, 1))
