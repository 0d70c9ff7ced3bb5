"""Inference preprocessing: the stored encoding, applied to any input one image at a time.

Nothing here chooses by a statistic of the batch. A batch is only ever refused as a whole.
"""

import io
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from kaggle_digits.arrays import Images, Mask, Texts, Values, compute_hash
from kaggle_digits.data.dataset import Dataset
from kaggle_digits.data.labels.ids import get_file_ids
from kaggle_digits.data.labels.template_matching import read_ids
from kaggle_digits.data.preprocessing import pixels
from kaggle_digits.data.preprocessing.cropping import ForegroundCropper
from kaggle_digits.data.preprocessing.encoding import (
    ImageEncoding,
    convert_to_file_units,
    get_source_sizes,
)
from kaggle_digits.data.preprocessing.pixels import BYTE_RANGE, STANDARD_RANGES, PixelRange
from kaggle_digits.data.reading.base import RawData, ReadOptions
from kaggle_digits.data.reading.columns import ID_NAMES
from kaggle_digits.data.reading.files import DataFile, find_file
from kaggle_digits.data.reading.image_files import ImageCollection, decode_images, read_image_files
from kaggle_digits.data.reading.in_memory import convert_in_memory
from kaggle_digits.data.reading.registry import get_reader, read_file
from kaggle_digits.data.reading.sources import DataSources
from kaggle_digits.errors import UserError
from kaggle_digits.progress import ignore_progress

BACKGROUND_TOLERANCE = 10  # grey levels
TRAINING_SAMPLE_ROWS = 5000
RESCALE = "Scale the pixels as in the competition's files."


@dataclass(frozen=True)
class InputStatistics:
    """The extremes of the competition's own images. An image within them is never converted."""

    pixel_range: PixelRange  # that the test file was read with
    value_limits: PixelRange  # of the raw values
    is_integer: bool
    min_contrast: float  # the smallest raw maximum less minimum, of any image that is not constant
    size_limits: tuple[tuple[int, int], tuple[int, int]]  # the smallest and largest (height, width)
    background_limits: tuple[float, float]  # of the encoded images' borders

    @classmethod
    def from_dataset(cls, sources: DataSources, dataset: Dataset) -> Self:
        training, encoding = dataset.training, dataset.training.encoding
        if len(dataset.test_images):
            rows = sources.load_role("test", dataset.test_options)
            pixel_range = encoding.infer_test_range(rows)
        else:
            rows = sources.load_role("train", sources.build_read_options("train"))
            pixel_range = encoding.pixel_range
        lows, highs = _measure_extremes(rows.pixels)
        sizes = np.vstack([get_source_sizes(rows, encoding.shape), *(encoding.size_limits or ())])
        sample = training.images[:: 1 + len(training.images) // TRAINING_SAMPLE_ROWS]
        backgrounds = pixels.measure_backgrounds(np.concatenate([sample, dataset.test_images]))
        return cls(
            pixel_range,
            PixelRange(float(lows.min()), float(highs.max())),
            not _find_fractional(rows.pixels).any(),
            float((highs - lows).min(where=highs > lows, initial=np.ptp(pixel_range))),
            (tuple(sizes.min(axis=0).tolist()), tuple(sizes.max(axis=0).tolist())),
            (float(backgrounds.min()), float(backgrounds.max())),
        )

    @classmethod
    def from_encoding(cls, encoding: ImageEncoding) -> Self:
        """Derive them for an export of format 2, which stored none."""
        pixel_range = encoding.pixel_range
        size = encoding.shape[:2]
        background = encoding.background or 0
        return cls(
            pixel_range,
            pixel_range,
            True,
            np.ptp(pixel_range) / 16,
            (size, size),
            (background, background),
        )


class LoadedInput(NamedTuple):
    images: Images
    id_name: str = ""  # empty if the input has no ids
    ids: Texts = np.zeros(0, str)
    skipped_files: tuple[str, ...] = ()


@dataclass(frozen=True)
class Preprocessor:
    read_options: ReadOptions
    encoding: ImageEncoding
    cropper: ForegroundCropper | None  # None for photographs, which are only resized
    statistics: InputStatistics
    test_hash: str  # of the encoded test images, in the file's order

    def load_input(self, source: Any) -> LoadedInput:
        """Load a path, an array, a DataFrame, bytes, a Pillow image, or a list of any of those."""
        if isinstance(source, str | Path):
            return self._load_path(source)
        sources = list(source) if isinstance(source, list | tuple) else [source]
        if sources and all(isinstance(item, str | Path) for item in sources):
            return LoadedInput(np.concatenate([self._load_path(path).images for path in sources]))
        if sources and all(
            isinstance(item, bytes) or hasattr(item, "getbands") for item in sources
        ):
            return LoadedInput(self._load_in_memory_files(sources))
        if len({np.shape(item) for item in sources}) > 1:
            return LoadedInput(np.concatenate([self.load_input(item).images for item in sources]))
        rows = convert_in_memory(source, self.read_options)
        if rows.pixels.ndim == 4 and not self._has_known_shape(rows):
            return LoadedInput(self._load_in_memory_files(self._convert_to_pillow(rows)))
        return self._load_table(rows)

    def _load_path(self, source: str | Path) -> LoadedInput:
        path = Path(source)
        in_archive = any(parent.suffix in (".zip", ".npz") for parent in path.parents)
        if not (path.exists() or in_archive) or not (file := find_file(path, "test")):
            raise UserError(f"There is no image or data file at {path}. Check the path.")
        if get_reader(file) is not read_image_files:
            return self._load_table(read_file(file, self.read_options))
        with ImageCollection.open_file(file, "test") as collection:
            is_single = file.suffix not in ("/", ".zip")
            ids = (
                np.array([str(source)])
                if is_single
                else get_file_ids(collection.to_columns().cells[0])
            )
            return LoadedInput(self._load_files(collection), "file", ids, tuple(collection.skipped))

    def _load_table(self, rows: RawData) -> LoadedInput:
        self.encoding.require_same_shape(rows)
        images = self.encoding.encode_bytes(rows, self._scale_pixels(rows))
        if np.mean(self._find_other_backgrounds(images)) > 0.5:
            self.encoding.require_same_background(rows, pixels.measure_background(images))
        id_names = [*self.read_options.key_names[:1], *ID_NAMES]  # the last may be the group's
        return LoadedInput(images, *read_ids(rows.columns, id_names) or ())

    def _load_in_memory_files(self, sources: list[Any]) -> Images:
        files = {
            f"{index}.png": io.BytesIO(source) if isinstance(source, bytes) else source
            for index, source in enumerate(sources)
        }
        return self._load_files(
            ImageCollection(DataFile(Path("input")), list(files), "test", files.get)
        )

    def _load_files(self, collection: ImageCollection) -> Images:
        """A file that is unlike the competition's is cropped to its foreground."""
        rows = decode_images(collection, self.read_options, ignore_progress)
        scaled = np.empty(rows.pixels.shape, np.uint8)
        for bit_depth in np.unique(rows.bit_depths):
            selected = rows.bit_depths == bit_depth
            files = replace(
                rows, pixels=rows.pixels[selected], bit_depths=rows.bit_depths[selected]
            )
            scaled[selected] = self._scale_pixels(files)
        images = self.encoding.encode_bytes(rows, scaled)
        if not self.cropper or compute_hash(images) == self.test_hash:
            return images
        smallest, largest = self.statistics.size_limits
        other_size = ((rows.file_sizes < smallest) | (rows.file_sizes > largest)).any(axis=1)
        for row in np.flatnonzero(other_size | self._find_other_backgrounds(images)):
            with collection.open_image(collection.names[row]) as image:
                images[row] = self.cropper.crop_image(image, self.encoding.shape)
        return images

    def _has_known_shape(self, rows: RawData) -> bool:
        (smallest, largest), (_, *size, channels) = self.statistics.size_limits, rows.pixels.shape
        in_limits = np.array_equal(np.clip(size, smallest, largest), size)
        known_size = tuple(size) == self.encoding.shape[:2] or (self.encoding.resizes and in_limits)
        return known_size and channels == self.encoding.shape[2]

    def _convert_to_pillow(self, rows: RawData) -> list[Any]:
        from PIL import Image

        images = rows.pixels if rows.pixels.dtype == np.uint8 else self._scale_pixels(rows)
        return [
            Image.fromarray(image[..., 0] if image.shape[2] == 1 else image) for image in images
        ]

    def _find_other_backgrounds(self, images: Images) -> Mask:
        (low, high), levels = self.statistics.background_limits, pixels.measure_backgrounds(images)
        return (levels < low - BACKGROUND_TOLERANCE) | (levels > high + BACKGROUND_TOLERANCE)

    def _scale_pixels(self, rows: RawData) -> Images:
        """Convert to bytes. All rows of a table must agree on their range, and files need not."""
        values, (lows, highs) = rows.pixels, _measure_extremes(rows.pixels)
        for row in np.flatnonzero(~np.isfinite(highs - lows))[:1]:
            rows.columns.raise_error("a pixel is not a finite number. Give it a value.", row)
        ranges = self._select_ranges(rows, lows, highs)
        if rows.bit_depth:
            scaled = np.empty(values.shape, np.uint8)
            for pixel_range in set(ranges):
                selected = np.array([other == pixel_range for other in ranges])
                scaled[selected] = (pixel_range or BYTE_RANGE).to_bytes(values[selected])
            return scaled
        varied = np.flatnonzero(highs > lows)
        pixel_range = ranges[varied[0] if len(varied) else 0]
        for row in (
            row for row in varied.tolist() if not ranges[row] or ranges[row] != pixel_range
        ):
            expected = pixel_range or self.statistics.pixel_range
            actual = PixelRange(lows[row], highs[row])
            rows.columns.raise_error(
                f"pixels run from {actual}, expected {expected}. {RESCALE}", row
            )
        pixel_range = pixel_range or self.statistics.pixel_range
        faint = highs - lows < min(self.statistics.min_contrast / 2, np.ptp(pixel_range) / 8)
        if pixel_range == self.statistics.pixel_range and 2 * faint[varied].sum() > len(varied):
            actual = PixelRange(lows.min(), highs.max())
            rows.columns.raise_error(f"pixels run from {actual}, expected {pixel_range}. {RESCALE}")
        return pixel_range.to_bytes(values)

    def _select_ranges(self, rows: RawData, lows: Values, highs: Values) -> list[PixelRange | None]:
        """Return each image's pixel range, judged by its own values, or None if none holds it."""
        statistics, limits = self.statistics, self.statistics.value_limits
        stored = convert_to_file_units(statistics.pixel_range, rows)
        width = stored.high - stored.low
        if self.encoding.is_range_declared and not rows.bit_depth:
            return [stored] * len(lows)
        # Values a little outside the stored range are clipped, as in the test file.
        low, high = min(limits.low, stored.low - width / 4), max(limits.high, stored.high + width)
        candidates = [((lows >= low) & (highs <= high), stored)]
        if stored in STANDARD_RANGES and stored.high >= 255 and rows.bit_depth in (0, 32):
            # Floats from 0 or -1 to 1, unless the competition has such faint images itself.
            is_unit = (lows >= -1) & (highs <= 1) & (highs > lows)
            if statistics.min_contrast <= 2 and is_unit.any():
                is_unit &= statistics.is_integer & _find_fractional(rows.pixels)
            candidates[:0] = [
                (is_unit & (lows >= 0), PixelRange(0, 1)),
                (is_unit, PixelRange(-1, 1)),
            ]
        for candidate in [
            self.encoding.pixel_range,
            *(STANDARD_RANGES if stored in STANDARD_RANGES else []),
        ]:
            candidates.append(((lows >= candidate.low) & (highs <= candidate.high), candidate))
        matches = np.array([mask for mask, _ in candidates] + [np.ones(len(lows), bool)])
        spans = [*(candidate for _, candidate in candidates), None]
        return [spans[index] for index in matches.argmax(axis=0)]


def _measure_extremes(values: Values) -> tuple[Values, Values]:
    axes = tuple(range(1, values.ndim))
    return values.min(axis=axes).astype(float), values.max(axis=axes).astype(float)


def _find_fractional(values: Values) -> Mask:
    if values.dtype.kind != "f":
        return np.zeros(len(values), bool)
    return (values != values.round()).any(axis=tuple(range(1, values.ndim)))
