"""The reader interface: a `DataFile` and `ReadOptions` in, unvalidated `RawData` out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kaggle_digits.arrays import Indices, Texts, Values
from kaggle_digits.data.reading.columns import ID_NAMES, LABEL_NAMES, Columns
from kaggle_digits.data.reading.files import DataFile
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ProgressCallback
from kaggle_digits.storage import Arrays

MAX_PIXELS = 3_000_000_000  # per file, counting each channel


@dataclass(frozen=True)
class ReadOptions:
    """A reader's parameters. Their `repr` is part of the cache key."""

    role: str = "test"  # or "train"; or "labels", for a file that needs no pixels
    label_names: tuple[str, ...] = LABEL_NAMES
    key_names: tuple[str, ...] = ID_NAMES  # of other columns that are not pixels
    label_end: str | None = None  # first or last, for a table with no header
    has_label_file: bool = False
    size: tuple[int, int] | None = None  # height and width, if they are known
    channels: int | None = None
    backdrop: int | None = None  # the grey level behind transparent pixels, if training had any


@dataclass(frozen=True)
class RawData:
    pixels: Values  # raw values: (rows, pixels), or 4-D if the format stores the shape
    columns: Columns
    pixel_columns: Indices = field(default_factory=lambda: np.zeros(0, int))  # for tabular formats
    channels: int = 1  # as inferred from the column names; channels are then last
    # For image files only:
    file_sizes: Indices = field(default_factory=lambda: np.zeros((0, 2), int))  # before resizing
    bit_depths: Indices = field(default_factory=lambda: np.zeros(0, int))  # 16 is divided by 257
    backdrop: int = -1  # as in `ReadOptions`, or -1
    skipped_files: Texts = field(default_factory=lambda: np.zeros(0, str))  # which are not images

    @property
    def bit_depth(self) -> int:
        """The lowest of any image file, or 0 for other formats."""
        return int(self.bit_depths.min()) if len(self.bit_depths) else 0

    def to_arrays(self) -> Arrays:
        cells = {str(number): texts for number, texts in self.columns.cells.items()}
        arrays = (
            vars(self) | vars(self.columns) | cells | {"names": np.array(self.columns.names, str)}
        )
        unstored = ("columns", "cells", "file", "class_columns")
        return {name: arrays[name] for name in arrays if name not in unstored}

    @classmethod
    def from_arrays(cls, file: DataFile, arrays: Arrays) -> Self:
        cells = {int(name): texts for name, texts in arrays.items() if name.isdecimal()}
        columns = Columns(str(file), arrays["names"].tolist(), cells, arrays["lines"])
        values = {name: arrays[name] for name in cls.__match_args__ if name != "columns"}
        return cls(columns=columns, **values)


Reader = Callable[[DataFile, ReadOptions, ProgressCallback], RawData]


def require_pixel_limit(file: object, pixels: int) -> None:
    if pixels > MAX_PIXELS:
        raise UserError(
            f"{file} holds {pixels:,} pixels, over the limit of {MAX_PIXELS:,}. Use fewer images, "
            "or make them smaller with height and width under [data] in competition.toml."
        )
