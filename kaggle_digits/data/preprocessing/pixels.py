"""Infers the range of pixel values, and whether images have a plain background."""

from typing import NamedTuple

import numpy as np

from kaggle_digits.arrays import Images, Shape, Values
from kaggle_digits.threads import split_range


class PixelRange(NamedTuple):
    """The values of black and white."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}"

    def to_bytes(self, values: Values) -> Images:
        if self == BYTE_RANGE and values.dtype == np.uint8:
            return values
        scale, images = 255 / ((self.high - self.low) or 1), np.empty(values.shape, np.uint8)
        for rows in split_range(len(values), 4096):
            images[rows] = np.rint((values[rows] - np.float32(self.low)) * scale).clip(0, 255)
        return images


class ImageKind(NamedTuple):
    """The properties of the data that model and augmentation defaults may depend on."""

    shape: Shape = (28, 28, 1)
    has_plain_background: bool = True  # False for photographs
    class_count: int = 10
    row_count: int = 42_000  # of the training data
    on_gpu: bool = False  # whether training uses a GPU
    fills_frame: bool = False  # the foreground reaches the border, so corners are not background


FLOAT_MAX = float(np.finfo(np.float32).max)
BYTE_RANGE = PixelRange(0, 255)
STANDARD_RANGES = [PixelRange(0, 1), BYTE_RANGE, PixelRange(0, 65_535), PixelRange(-1, 1)]


def compute_typical_range(values: Values) -> PixelRange:
    """Return the range that contains 90% of the images, which is robust to a few outliers."""
    sample = np.nan_to_num(values[:: 1 + len(values) // 2000])
    sample = sample.reshape(len(sample), -1)
    low = np.quantile(sample.min(axis=1), 0.1, method="higher")
    return PixelRange(float(low), float(np.quantile(sample.max(axis=1), 0.9, method="lower")))


def find_standard_range(values: Values) -> PixelRange | None:
    """Return a standard range that contains the typical range and is 40% covered by it."""
    low, high = compute_typical_range(values)
    fits = (
        candidate
        for candidate in STANDARD_RANGES
        if candidate.low <= low and high <= candidate.high and high - low > 0.4 * np.ptp(candidate)
    )
    return next(fits, None)


def compute_plausible_range(values: Values) -> PixelRange:
    """Return the range outside which a value is a data error."""
    low, high = compute_typical_range(values)
    margin = 3 * (high - low) or FLOAT_MAX
    return find_standard_range(values) or PixelRange(low - margin, high + margin)


def find_first_outlier(values: Values, pixel_range: PixelRange) -> tuple[int, int] | None:
    """Return the row and pixel index of the first value that is NaN or outside `pixel_range`."""
    if pixel_range.low <= values.min() and values.max() <= pixel_range.high:
        return None
    inside = (pixel_range.low <= values) & (values <= pixel_range.high)
    return divmod(int(inside.argmin()), inside[0].size)


def measure_background(images: Images) -> float:
    """Return the median border intensity."""
    return float(np.median(_sample_border_pixels(images)))


def has_uniform_border(images: Images) -> bool:
    """Whether the images share one plain background, as digits do and photographs do not."""
    border = _sample_border_pixels(images)
    return bool(np.mean(abs(border - np.median(border, axis=0)) <= 10) > 0.55)


def find_two_tone_background(images: Images) -> float | None:
    """Return the background level of glyphs that may touch the border, or None for photographs.

    Most pixels of such an image are at its darkest or its lightest level, which lie far apart.
    The background is the level that covers more of the images.
    """
    sample = images[:: 1 + len(images) // 500].mean(axis=3)
    sample = sample.reshape(len(sample), -1)
    low, high = sample.min(axis=1, keepdims=True), sample.max(axis=1, keepdims=True)
    dark, light = np.mean(sample <= low + 12), np.mean(sample >= high - 12)
    if dark + light < 0.65 or np.median(high - low) < 128:
        return None
    return float(np.median(low if dark > light else high))


def measure_backgrounds(images: Images) -> Values:
    """Return the median level of each image's border."""
    borders = [images[:, [0, -1]], images[:, :, [0, -1]]]
    return np.median(np.hstack([side.reshape(len(images), -1) for side in borders]), axis=1)


def _sample_border_pixels(images: Images) -> Images:
    sample = images[:: 1 + len(images) // 2000]
    return np.append(sample[:, [0, -1]], sample[:, :, [0, -1]]).reshape(-1, images.shape[3])
