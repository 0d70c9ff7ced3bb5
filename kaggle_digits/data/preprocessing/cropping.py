"""Crops and rescales a drawn or photographed digit to match the training images."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kaggle_digits.arrays import Floats, Images, Shape
from kaggle_digits.data.reading.image_decoding import flatten_alpha

WORKING_SIDE = 224


@dataclass(frozen=True)
class ForegroundCropper:
    """Foreground statistics of the training images, whose background may be dark or light."""

    background: float
    peak: float
    size: float  # the foreground's longer side, as a fraction of the image's
    stroke: float  # the stroke width, as a fraction of `size`
    centre: tuple[float, float]  # the foreground's centroid, as (y, x)

    @classmethod
    def from_images(cls, images: Images, background: float) -> Self:
        polarity = -1 if background > 127 else 1
        greys = polarity * (images[:: 1 + len(images) // 500].mean(axis=3) - background)
        foregrounds = [grey.clip(0) / grey.max() for grey in greys if grey.max() > 0] or [
            1 + 0 * greys[0]
        ]
        sizes = [_measure_extent(foreground > 0.3) for foreground in foregrounds]
        strokes = [
            _measure_stroke_width(foreground > 0.5) / size
            for foreground, size in zip(foregrounds, sizes, strict=True)
        ]
        down, across = np.median(list(map(_compute_centroid, foregrounds)), axis=0).tolist()
        peak = polarity * float(np.median(greys.max(axis=(1, 2)))) + background
        size = float(np.median(sizes)) / min(images.shape[1:3])
        return cls(background, peak, size, float(np.median(strokes)), (down, across))

    def crop_image(self, image: Any, shape: Shape) -> Images:
        """Convert a Pillow image of any size to an array of `shape`."""
        from PIL import Image
        from scipy import ndimage

        foreground, (height, width, channels) = _extract_foreground(image), shape
        if not foreground.any():
            return np.full(shape, self.background, np.uint8)
        size = _measure_extent(foreground > 0.3)
        if (
            missing_width := 0.9 * self.stroke * size - _measure_stroke_width(foreground > 0.5)
        ) > 0.25 * self.stroke * size:
            radius = int(missing_width / 2) + 1  # a thin stroke would vanish when downsampled
            disc = (
                np.hypot(*np.mgrid[-radius : radius + 1, -radius : radius + 1])
                <= missing_width / 2 + 0.5
            )
            foreground = ndimage.grey_dilation(np.pad(foreground, radius), footprint=disc)
        # Source pixels per output pixel.
        scale = (_measure_extent(foreground > 0.3) + 1) / (self.size * min(height, width))
        foreground = np.pad(foreground, int(scale * max(height, width)) + 2)
        top, left = (
            np.array(_compute_centroid(foreground)) + 0.5 - (np.array(self.centre) + 0.5) * scale
        )
        box = left, top, left + width * scale, top + height * scale
        resized = np.asarray(
            Image.fromarray(foreground).resize((width, height), Image.Resampling.LANCZOS, box)
        )
        resized = self.background + (
            resized / np.quantile(resized[resized > 0.3 * resized.max()], 0.8)
        ).clip(0, 1) * (self.peak - self.background)
        return resized.round().astype(np.uint8)[..., None].repeat(channels, axis=2)


def _extract_foreground(image: Any) -> Floats:
    """Return 0 for background and 1 for foreground, for either polarity and uneven lighting."""
    from PIL import Image
    from scipy import ndimage

    image = flatten_alpha(image).convert("F")
    image.thumbnail((WORKING_SIDE, WORKING_SIDE), Image.Resampling.BILINEAR)
    grey = np.asarray(image)
    coarse = Image.fromarray(
        ndimage.median_filter(np.asarray(image.resize((24, 24))), 17, mode="nearest")
    )
    if np.sum((grey - np.asarray(coarse.resize(image.size))) ** 3) > 0:
        grey = grey.max() - grey
    # Morphological closing removes dark features narrower than its window, leaving the background.
    smooth = ndimage.gaussian_filter(grey, max(grey.shape) / 300)
    illumination = ndimage.grey_closing(smooth, 2 * [max(max(grey.shape) // 2, 3)], mode="nearest")
    foreground = 1 - smooth / illumination.clip(1e-3 + 1e-3 * illumination.max())
    if (peak := np.quantile(foreground[foreground >= foreground.max() / 2], 0.7)) < 0.05:
        return np.zeros_like(foreground)
    noise_level = min(1.5 * np.quantile(foreground, 0.6) + 0.05 * peak, peak / 2)
    foreground = ((foreground - noise_level) / (peak - noise_level)).clip(0, 1)
    components, _ = ndimage.label(foreground > 0.3, np.ones((3, 3)))
    areas = np.bincount(components.ravel())
    areas[0], inner = 0, areas.copy()
    inner[[0, *components[0], *components[-1], *components[:, 0], *components[:, -1]]] = 0
    # Components that touch the border are then clutter or shadows.
    if inner.max() > 0.15 * areas.max():
        areas = inner
    return (
        foreground
        * ndimage.binary_dilation((areas >= 0.04 * areas.max())[components], iterations=4)
    ).astype(np.float32)


def _measure_extent(mask: Any) -> int:
    return max(int(np.ptp(np.flatnonzero(mask.any(axis=axis)))) + 1 for axis in (0, 1))


def _measure_stroke_width(mask: Any) -> float:
    """Return 2 * area / perimeter, correcting the grid's perimeter by a factor of pi / 4."""
    padded = np.pad(mask, 1)
    outline = sum(np.count_nonzero(np.diff(padded, axis=axis)) for axis in (0, 1))
    return float(2 * mask.sum() / max(outline * np.pi / 4, 1))


def _compute_centroid(foreground: Floats) -> list[float]:
    return [
        float(foreground.sum(axis=1 - axis) @ np.arange(side) / foreground.sum())
        for axis, side in enumerate(foreground.shape)
    ]
