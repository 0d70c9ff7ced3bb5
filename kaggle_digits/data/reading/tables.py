"""Identifies a table's pixel columns, and their order."""

import re
from collections import Counter
from dataclasses import replace
from itertools import pairwise
from os.path import commonprefix

import numpy as np
import pyarrow as pa

from kaggle_digits.arrays import Texts, Values
from kaggle_digits.data.reading.arrays import convert_pixels
from kaggle_digits.data.reading.base import RawData, ReadOptions
from kaggle_digits.data.reading.columns import NUMBER, Columns
from kaggle_digits.threads import map_in_threads, split_range

MIN_PIXELS = 4
MAX_CELL_CHARACTERS = 300  # every cell of a text column takes the memory of its longest
IMAGE_NAMES = ("image", "images", "img", "pixels")
COLOUR_NAME = re.compile(r"r(ed)?|g(reen)?|b(lue)?|a(lpha)?")


def find_pixel_columns(header: Columns, options: ReadOptions) -> tuple[list[int], int]:
    """Return the pixel columns (like pixel0 or 1x1) in order, and the channel count."""
    others = set(map(str.casefold, options.label_names + options.key_names))
    columns = [
        index
        for index, name in enumerate(header.names)
        if name.casefold() not in others and not header.is_index(index)
    ]
    patterns = {index: re.sub(r"\d+", "#", header.names[index].casefold()) for index in columns}
    numbered = Counter(pattern for pattern in patterns.values() if "#" in pattern)
    if numbered.total() < MIN_PIXELS or options.role == "labels":
        return [], 1
    max_count = max(numbered.values())
    # A misnamed pixel column is excluded too, and later reported as a gap or a wrong shape.
    columns = [index for index in columns if numbered[patterns[index]] == max_count]
    # Several patterns of equal size are the channels of a colour image: r0, g0, b0, r1...
    channels = sorted({patterns[index] for index in columns})
    shared = len(commonprefix(channels))  # noqa: RUF071 (these are names, not paths)
    suffix = len(commonprefix([name[shared:][::-1] for name in channels]))  # noqa: RUF071
    are_colours = all(COLOUR_NAME.fullmatch(name[shared : len(name) - suffix]) for name in channels)
    if len(channels) > 1 and not are_colours and options.channels != len(channels):
        families = ", ".join(name.replace("#", "N") for name in channels)
        header.raise_error(
            f"the columns {families} are not pixels or the channels r, g and b. If the images are "
            "files, name their directory as train and this table as train_labels in "
            f"competition.toml. If they are channels, set channels = {len(channels)}."
        )
    channels.sort(key=lambda pattern: "rgba".find(pattern[shared : shared + 1]))
    keys = {
        index: (
            tuple(map(int, re.findall(r"\d+", header.names[index]))),
            channels.index(patterns[index]),
        )
        for index in columns
    }
    order = sorted(columns, key=keys.__getitem__)
    for before, column in pairwise(order):
        (earlier, _), (numbers, _) = keys[before], keys[column]
        if keys[before] == keys[column]:
            header.raise_error(f"column {before + 1} is the same pixel. Remove one.", None, column)
        if len(numbers) == 1 and numbers[0] > earlier[0] + 1:
            header.raise_error(f"pixel {earlier[0] + 1} has no column. Put it back.", None, column)
    return order, len(channels)


def convert_table(
    table: pa.Table, header: Columns, order: list[int], channels: int, options: ReadOptions
) -> RawData:
    """`order` lists the pixel columns. If it is empty, one column holds each whole image."""
    if not table.num_rows:
        header.raise_error("the file has no rows of data. Download it again.")
    pixels, pixel_indices = np.zeros((table.num_rows, 0)), set(order)
    if order:
        pixels = _stack_pixel_columns(table.select(order), header, order)
    elif options.role != "labels":
        packed = [
            index
            for index in range(table.num_columns)
            if _is_packed(table.column(index)[0].as_py())
        ]
        if len(packed) > 1:  # another column may hold a bounding box or an embedding
            packed = [index for index in packed if header.names[index].casefold() in IMAGE_NAMES]
        if len(packed) != 1:
            header.raise_error(
                "no columns are numbered like pixel0, pixel1, and no single column holds all "
                "pixels."
            )
        pixels = _unpack_pixel_cells(table.column(packed[0]), header, packed[0])
        pixel_indices = set(packed)
        order = packed * pixels[0].size
    key_names = set(map(str.casefold, options.label_names + options.key_names))
    cells = {}
    for column in (column for column in range(table.num_columns) if column not in pixel_indices):
        if (texts := _convert_to_text(table.column(column))) is not None:
            cells[column] = texts
        elif header.names[column].casefold() in key_names:
            problem = (
                f"expected numbers, or UTF-8 text of at most {MAX_CELL_CHARACTERS} characters."
            )
            header.raise_error(problem, None, column)
    return RawData(pixels, replace(header, cells=cells), np.array(order, int), channels)


def _convert_to_text(column: pa.ChunkedArray) -> Texts | None:
    """Return None for a column that cannot be labels, ids or groups."""
    if pa.types.is_nested(column.type):
        return None
    try:
        cells = ["" if cell is None else cell for cell in column.to_pylist()]
        texts = [cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells]
    except UnicodeDecodeError:
        return None
    return np.array(texts, str) if max(map(len, texts)) <= MAX_CELL_CHARACTERS else None


def _stack_pixel_columns(table: pa.Table, header: Columns, order: list[int]) -> Values:
    for column, kind in zip(order, table.schema.types, strict=True):
        if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
            header.raise_error(f"it holds {kind}, and pixels are numbers.", None, column)
    has_nulls = any(column.null_count for column in table.columns)
    if pa.float16() in table.schema.types:  # which Arrow will not stack with another type
        table = table.cast(
            pa.schema((name, pa.float32()) for name in table.column_names), safe=False
        )

    def convert_batch(batch: pa.RecordBatch) -> Values:
        values = batch.to_tensor(null_to_nan=has_nulls).to_numpy()
        return values if values.dtype == np.uint8 else values.astype(np.float32)

    return np.concatenate(map_in_threads(convert_batch, filter(len, table.to_batches(20_000))))


def _is_packed(cell: object) -> bool:
    if isinstance(cell, str):
        parts = re.split(r"[\s,]+", cell.strip("[] "))
        return len(parts) >= MIN_PIXELS and all(map(NUMBER.fullmatch, parts[:MIN_PIXELS]))
    return isinstance(cell, list) and bool(cell) and isinstance(cell[0], int | float | list)


def _unpack_pixel_cells(cells: pa.ChunkedArray, header: Columns, column: int) -> Values:
    """Parse cells that are lists of numbers, or strings such as "0 12 255"."""
    import pyarrow.compute as pc

    if isinstance(first := cells[0].as_py(), list) and isinstance(first[0], list):
        return _unpack_nested(cells, header, column)
    parts: list[Values] = []
    for rows in split_range(len(cells), 2000):
        lists = cells[rows]
        if isinstance(lists[0].as_py(), str):
            lists = pc.utf8_split_whitespace(
                pc.replace_substring(pc.utf8_trim(lists, "[] "), ",", " ")
            )
        counts = pc.list_value_length(lists).to_numpy()
        expected = parts[0].shape[1] if parts else int(np.median(np.nan_to_num(counts)))
        for row in np.flatnonzero(counts != expected)[:1]:
            problem = f"there are {counts[row]} pixels here, and {expected} in other rows. Fix it."
            header.raise_error(problem, rows.start + row, column)
        try:
            values = pc.list_flatten(lists, recursive=True).cast(pa.float32()).to_numpy()
        except pa.ArrowInvalid as error:
            texts = (" ".join(map(str, cell)) for cell in lists.to_pylist())
            row = next(
                index
                for index, text in enumerate(texts)
                if not all(map(NUMBER.fullmatch, text.split()))
            )
            header.raise_error(
                f"a pixel is not a number ({error}). Fix it.", rows.start + row, column
            )
        parts.append(values.reshape(len(lists), -1))
    return np.concatenate(parts)


def _unpack_nested(cells: pa.ChunkedArray, header: Columns, column: int) -> Values:
    """Lists of lists have the images' own shape."""
    import pyarrow.compute as pc

    shape = [len(cells)]
    while pa.types.is_nested(cells.type):
        lengths = pc.list_value_length(cells).to_numpy()
        for index in np.flatnonzero(lengths != lengths[0])[:1]:
            row = index // (len(lengths) // shape[0])
            header.raise_error(
                "this image's shape differs from the first one's. Fix it.", row, column
            )
        cells, shape = pc.list_flatten(cells), [*shape, int(lengths[0])]
    return convert_pixels(header.file, cells.to_numpy().reshape(shape))
