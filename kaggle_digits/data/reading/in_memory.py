"""Converts in-memory arrays and DataFrames to `RawData`."""

from typing import Any

import numpy as np
import pyarrow as pa

from kaggle_digits.data.reading.arrays import convert_arrays
from kaggle_digits.data.reading.base import RawData, ReadOptions
from kaggle_digits.data.reading.columns import Columns
from kaggle_digits.data.reading.tables import convert_table, find_pixel_columns


def convert_in_memory(images: Any, options: ReadOptions) -> RawData:
    if hasattr(images, "columns"):
        header = Columns("The DataFrame", (table := convert_to_table(images)).column_names)
        return convert_table(table, header, *find_pixel_columns(header, options), options)
    values = np.asarray(images)
    if _is_one_image(values.shape, options):
        values = values[None]
    return convert_arrays("The array", {"images": values}, options)


def _is_one_image(shape: tuple[int, ...], options: ReadOptions) -> bool:
    """Tell one image from a batch, whose shape is (rows, pixels) or (rows, height, width)."""
    height, width = options.size or (0, 0)
    if len(shape) == 3:
        return shape == (height, width, options.channels) or shape[2] <= 4 < width
    if len(shape) == 2 and shape[1] != height * width * (options.channels or 1):
        is_larger = shape[0] > height and shape[1] > width and max(shape) <= 2 * min(shape)
        return shape == (height, width) or is_larger
    return len(shape) == 1


def convert_to_table(frame: Any) -> pa.Table:
    """A named index, such as the ids, becomes a column."""
    has_named_index = any(frame.index.names)
    return pa.Table.from_pandas(
        frame.reset_index(drop=not has_named_index).rename(columns=str), preserve_index=False
    )
