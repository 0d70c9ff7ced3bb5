"""The conversion of raw values to images: inferred from training data, and applied to any file."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kaggle_digits.arrays import Images, Indices, Shape, Values
from kaggle_digits.data.preprocessing import pixels
from kaggle_digits.data.preprocessing.pixels import FLOAT_MAX, STANDARD_RANGES, PixelRange
from kaggle_digits.data.reading.base import RawData, ReadOptions, require_pixel_limit
from kaggle_digits.data.reading.columns import FILE_COLUMN
from kaggle_digits.data.reading.image_decoding import convert_to_array
from kaggle_digits.data.settings import DataSettings

USE_MATCHING_FILES = "Use two files of one competition, saved the same way."
MIN_IMAGES_FOR_SCALE_CHECK = 20  # fewer images may all be dim by chance


@dataclass(frozen=True)
class ImageEncoding:
    shape: Shape
    pixel_range: PixelRange
    is_range_declared: bool  # by `pixel_range` in [data]; values outside it are clipped
    channel_order: str | None  # of flat rows, if known
    resizes: bool  # images of another size are expected
    inverted: bool = False
    background: float | None = None  # intensity after inversion; None for photographs
    fills_frame: bool = False  # the foreground reaches the border
    backdrop: int | None = None  # behind transparent pixels, if the training files had any
    size_limits: tuple[tuple[int, int], tuple[int, int]] | None = None  # of images before resizing

    @classmethod
    def infer_from_training(cls, rows: RawData, settings: DataSettings) -> tuple[Self, Images]:
        values = _validate_pixels(rows, bool(settings.pixel_range))
        shape = _infer_shape(rows, settings)
        pixel_range = pixels.find_standard_range(values) or PixelRange(
            float(values.min()), float(values.max())
        )
        if settings.pixel_range:  # in the files' own values
            divisor = 257 if rows.bit_depth == 16 else 1
            pixel_range = PixelRange(*(bound / divisor for bound in settings.pixel_range))
        _require_one_scale(rows, pixel_range)
        order: str | None = settings.channel_order
        if values.ndim == 2 and shape[2] > rows.channels:
            order = (
                order
                or _infer_channel_order(values, shape)
                or (settings.channels and "last")
                or None
            )
            if not order:
                rows.columns.raise_error(
                    f"{values.shape[1]:,} columns make {shape[0]}x{shape[1]}x3 images, in an "
                    'ambiguous order. Set channel_order to "last" or "first" in competition.toml.'
                )
        resizes = FILE_COLUMN in rows.columns.names or (
            values.ndim == 4 and values.shape[1:] != shape
        )
        sizes = get_source_sizes(rows, shape)
        encoding = cls(
            shape,
            pixel_range,
            bool(settings.pixel_range),
            order,
            resizes,
            backdrop=None if rows.backdrop < 0 else rows.backdrop,
            size_limits=(tuple(sizes.min(axis=0).tolist()), tuple(sizes.max(axis=0).tolist())),
        )
        images = encoding.encode_bytes(rows, pixel_range.to_bytes(values))
        has_plain_background, inverted = pixels.has_uniform_border(images), settings.invert
        if inverted is None:
            inverted = has_plain_background and pixels.measure_background(images) > 127
        images = 255 - images if inverted else images
        background = (
            pixels.measure_background(images)
            if has_plain_background
            else pixels.find_two_tone_background(images)
        )
        fills_frame = not has_plain_background and background is not None
        return replace(
            encoding, inverted=inverted, background=background, fills_frame=fills_frame
        ), images

    def adapt_read_options(self, options: ReadOptions) -> ReadOptions:
        """Return `options` for another file, whose images must match this encoding."""
        return replace(options, size=self.shape[:2], channels=self.shape[2], backdrop=self.backdrop)

    def encode_test_file(self, rows: RawData) -> Images:
        """Encode the competition's test file, which may have a pixel range of its own."""
        self.require_same_shape(rows)
        _require_one_scale(rows, self.pixel_range)
        images = self.encode_bytes(rows, self.infer_test_range(rows).to_bytes(rows.pixels))
        if self.background is not None and not self.fills_frame:
            self.require_same_background(rows, pixels.measure_background(images))
        return images

    def require_same_background(self, rows: RawData, background: float) -> None:
        if self.background is not None and abs(background - self.background) > 127:
            rows.columns.raise_error(
                f"background intensity is {background:g}, expected {self.background:g}: the "
                f"images look inverted relative to training. {USE_MATCHING_FILES}"
            )

    def require_same_shape(self, rows: RawData) -> None:
        actual, expected = rows.pixels.shape[1:], math.prod(self.shape)
        if len(actual) == 1 and actual[0] != expected:
            rows.columns.raise_error(
                f"there are {actual[0]} pixel columns, but {expected} in training. "
                f"{USE_MATCHING_FILES}"
            )
        if len(actual) > 1 and (
            actual[2] != self.shape[2] or (actual != self.shape and not self.resizes)
        ):
            rows.columns.raise_error(
                f"the images are {actual}, but {self.shape} in training. {USE_MATCHING_FILES}"
            )

    def infer_test_range(self, rows: RawData) -> PixelRange:
        """Return the training range, unless the file clearly uses another standard range."""
        pixel_range = convert_to_file_units(self.pixel_range, rows)
        is_image_files = FILE_COLUMN in rows.columns.names
        inside = not pixels.find_first_outlier(rows.pixels, pixel_range)
        values = (
            rows.pixels
            if inside
            else _validate_pixels(rows, self.is_range_declared or is_image_files)
        )
        (low, high) = pixels.compute_typical_range(values)
        width = pixel_range.high - pixel_range.low
        fits = (
            width / 8 < high - pixel_range.low
            and high - low < 2 * width
            and low > pixel_range.low - width / 4
        )
        if is_image_files:
            return pixel_range if fits or inside else pixels.BYTE_RANGE
        if self.is_range_declared or (inside and fits):
            return pixel_range
        if pixel_range in STANDARD_RANGES and (file_range := pixels.find_standard_range(values)):
            return file_range
        if not fits and not (inside and len(values) < MIN_IMAGES_FOR_SCALE_CHECK):
            scales = f"pixels run from {PixelRange(low, high)}, but in training from {pixel_range}"
            rows.columns.raise_error(f"{scales}: the scales differ. {USE_MATCHING_FILES}")
        return pixel_range

    def encode_bytes(self, rows: RawData, values: Images) -> Images:
        """Reshape, resize and invert the pixels of `rows`, given as bytes."""
        require_pixel_limit(rows.columns.file, len(values) * math.prod(self.shape))
        images = self._reshape_images(rows, values)
        return 255 - images if self.inverted else images

    def _reshape_images(self, rows: RawData, values: Images) -> Images:
        height, width, channels = self.shape
        if values.ndim == 4:
            return _resize_images(values, (height, width))
        if (
            channels > rows.channels
            and (self.channel_order or _infer_channel_order(values, self.shape)) == "first"
        ):
            return values.reshape(-1, channels, height, width).transpose(0, 2, 3, 1).copy()
        return values.reshape(-1, height, width, channels)


def convert_to_file_units(pixel_range: PixelRange, rows: RawData) -> PixelRange:
    """Image files of 8 and 16 bits are both decoded to 0 to 255, so a wider range is scaled."""
    if pixel_range.high <= 255 or rows.bit_depth not in (8, 16):
        return pixel_range
    return (
        pixels.BYTE_RANGE
        if rows.bit_depth == 8
        else PixelRange(pixel_range.low / 257, pixel_range.high / 257)
    )


def _require_one_scale(rows: RawData, pixel_range: PixelRange) -> None:
    """Files of 8 and 16 bits are comparable only if each spans its full range."""
    depths, first_rows = np.unique(rows.bit_depths, return_index=True)
    if len(depths) > 1 and (pixel_range != pixels.BYTE_RANGE or 32 in depths):
        names = rows.columns.cells[0][first_rows]
        rows.columns.raise_error(
            f"{names[0]} has {depths[0]} bits and {names[1]} has {depths[1]}, so their scales "
            "differ. Save all of the files with one bit depth."
        )


def get_source_sizes(rows: RawData, shape: Shape) -> Indices:
    """Return each image's (height, width) before resizing."""
    if len(rows.file_sizes):
        return rows.file_sizes
    size = rows.pixels.shape[1:3] if rows.pixels.ndim == 4 else shape[:2]
    return np.broadcast_to(size, (len(rows.pixels), 2))


def _resize_images(images: Images, size: tuple[int, int]) -> Images:
    if images.shape[1:3] == size:
        return np.ascontiguousarray(images)
    from PIL import Image

    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    resized = np.array([convert_to_array(Image.fromarray(plane), size, 1) for plane in planes])
    return resized.reshape(len(images), -1, *size).transpose(0, 2, 3, 1).copy()


def _infer_channel_order(values: Values, shape: Shape) -> str | None:
    """Return the order under which vertically adjacent pixels are clearly more similar, if any."""
    (height, width, channels), sample = shape, values[:: 1 + len(values) // 500].astype(np.float32)
    last = abs(np.diff(sample.reshape(-1, height, width, channels), axis=1)).mean()
    first = abs(np.diff(sample.reshape(-1, channels, height, width), axis=2)).mean()
    return "last" if 1.2 * last < first else "first" if 1.2 * first < last else None


def _validate_pixels(rows: RawData, is_declared: bool) -> Values:
    """Return the pixel values, or raise UserError at the first implausible one."""
    values = rows.pixels
    pixel_range = (
        PixelRange(-FLOAT_MAX, FLOAT_MAX) if is_declared else pixels.compute_plausible_range(values)
    )
    if outlier := pixels.find_first_outlier(values, pixel_range):
        (row, pixel) = outlier
        typical_range = pixels.find_standard_range(values) or pixels.compute_typical_range(values)
        value = values[row].ravel()[pixel]
        remedy = ", or set pixel_range in competition.toml" if np.isfinite(value) else ""
        column = rows.pixel_columns[pixel] if len(rows.pixel_columns) else None
        rows.columns.raise_error(
            f"{value:g} is outside this file's {typical_range}. Fix it{remedy}.", row, column
        )
    return values


def _infer_shape(rows: RawData, settings: DataSettings) -> Shape:
    if rows.pixels.ndim == 4:
        _, height, width, channels = rows.pixels.shape
        return settings.height or height, settings.width or width, channels
    columns, declared_area = rows.pixels.shape[1], (settings.height or 0) * (settings.width or 0)
    colour = columns == 3 * (declared_area or math.isqrt(columns // 3) ** 2)
    channels = rows.channels if rows.channels > 1 else settings.channels or (3 if colour else 1)
    area = columns // channels
    height = settings.height or (area // settings.width if settings.width else math.isqrt(area))
    width = settings.width or (area // height if settings.height else height)
    if height * width * channels != columns:
        rows.columns.raise_error(
            f"{columns} pixel columns do not make a {height}x{width}x{channels} image. Look for a "
            "lost column, or set height, width and channels under [data] in competition.toml."
        )
    return height, width, channels
