"""Moment normalisation and affine resampling, compiled with Numba.

Images are arrays of (rows, height, width, channels) from 0 to 255, with a light foreground. A
transform is a 3x3 matrix from an output pixel (x, y, 1), relative to the centre, to its source
position. Transforms compose, so normalisation and augmentation share one resampling.
"""

import math
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numba.core.caching import FunctionCache

from kaggle_digits.arrays import Floats, Images

# The standard deviation along a normalised image's longer axis, over its side.
FOREGROUND_SPREAD = 6 / 28


class _RebuildableCache(FunctionCache):
    """Recovers from a truncated cache file, on which Numba's own cache raises permanently."""

    def load_overload(self, signature: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(signature, target_context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def compile_kernel(function: Callable[..., Any]) -> Any:
    dispatcher: Any = numba.njit(function, nogil=True, fastmath=True, error_model="numpy")
    with suppress(RuntimeError):  # neither the install nor the home directory is writable
        dispatcher._cache = _RebuildableCache(function)
    return dispatcher


def make_identity_transforms(count: int) -> Floats:
    return np.tile(np.eye(3, dtype=np.float32), (count, 1, 1))


def compute_normalizing_transforms(images: Images) -> Floats:
    """Return transforms that centre, deskew and rescale each image's foreground."""
    transforms = make_identity_transforms(len(images))
    _fit_moments(images, transforms)
    return transforms


def resample_images(
    images: Images, transforms: Floats, displacement_field: Floats | None = None
) -> Floats:
    """Resample bilinearly. `displacement_field` (rows, 2, pixels) offsets each output pixel."""
    count, height, width, channels = images.shape
    out = np.empty((count, channels, height * width), np.float32)
    _resample_kernel(
        images,
        transforms,
        np.zeros((1, 2, height * width), np.float32)
        if displacement_field is None
        else displacement_field,
        out,
    )
    return out.reshape(count, channels, height, width).transpose(0, 2, 3, 1)


@compile_kernel
def _estimate_background(images: Images, row: int, channel: int) -> np.float32:
    """The background level: the median of the four corners."""
    a, b = np.float32(images[row, 0, 0, channel]), np.float32(images[row, 0, -1, channel])
    c, d = np.float32(images[row, -1, 0, channel]), np.float32(images[row, -1, -1, channel])
    return np.float32((max(min(a, b), min(c, d)) + min(max(a, b), max(c, d))) / 2)


@compile_kernel
def _fit_moments(images: Images, transforms: Floats) -> None:
    count, height, width, channels = images.shape
    for row in range(count):
        mass = sx = sy = sxx = sxy = syy = 0.0
        for channel in range(channels):
            background = _estimate_background(images, row, channel)
            for i in range(height):
                for j in range(width):
                    foreground = max(images[row, i, j, channel] - background, 0.0)
                    x, y = j - (width - 1) / 2, i - (height - 1) / 2
                    mass, sx, sy = mass + foreground, sx + foreground * x, sy + foreground * y
                    sxx = sxx + foreground * x * x
                    sxy = sxy + foreground * x * y
                    syy = syy + foreground * y * y
        if mass == 0:
            continue
        x, y = sx / mass, sy / mass
        # A pixel is a unit square with a variance of 1/12, so a single pixel has a non-zero size.
        var_y, covariance = syy / mass - y * y + 1 / 12, sxy / mass - x * y
        slant = covariance / var_y
        var_x = sxx / mass - x * x + 1 / 12 - slant * covariance
        wide, tall = math.sqrt(var_x) / width, math.sqrt(var_y) / height
        shorter = math.sqrt(math.sin(math.pi / 2 * min(wide, tall) / max(wide, tall)))
        scale_x = wide / (FOREGROUND_SPREAD * (shorter if wide < tall else 1))
        scale_y = tall / (FOREGROUND_SPREAD * (1 if wide < tall else shorter))
        transforms[row, 0, 0] = scale_x
        transforms[row, 0, 1] = slant * scale_y
        transforms[row, 0, 2] = x
        transforms[row, 1, 1], transforms[row, 1, 2] = scale_y, y


@compile_kernel
def _resample_kernel(
    images: Images, transforms: Floats, displacement_field: Floats, out: Floats
) -> None:
    """Uses branch-free float32 loops, so that the compiler vectorises them."""
    count, height, width, channels = images.shape
    area, stride = height * width, np.uint32(width + 3)
    # With the background, for out-of-bounds reads.
    padded = np.empty((height + 3) * stride, np.float32)
    u = (np.arange(area) % width - (width - 1) / 2).astype(np.float32)
    v = (np.arange(area) // width - (height - 1) / 2).astype(np.float32)
    corner, across, down = np.empty(area, np.uint32), np.empty_like(u), np.empty_like(u)
    one, right, bottom = np.uint32(1), np.float32(width + 1), np.float32(height + 1)
    zero, mid_x, mid_y = np.float32(0), right / np.float32(2), bottom / np.float32(2)
    for row in range(count):
        (xx, xy, x0), (yx, yy, y0) = transforms[row, 0], transforms[row, 1]
        offset_u = displacement_field[row % len(displacement_field), 0]
        offset_v = displacement_field[row % len(displacement_field), 1]
        for pixel in range(area):
            displaced_u, displaced_v = u[pixel] + offset_u[pixel], v[pixel] + offset_v[pixel]
            x = min(max(xx * displaced_u + xy * displaced_v + x0 + mid_x, zero), right)
            y = min(max(yx * displaced_u + yy * displaced_v + y0 + mid_y, zero), bottom)
            left, top = np.floor(x), np.floor(y)
            corner[pixel] = np.int32(top) * stride + np.int32(left)
            across[pixel] = x - left
            down[pixel] = y - top
        for channel in range(channels):
            padded.fill(_estimate_background(images, row, channel))
            for i in range(height):
                line = padded[(i + 1) * stride + 1 :]
                for j in range(width):
                    line[j] = images[row, i, j, channel]
            target = out[row, channel]
            for pixel in range(area):
                above, below = corner[pixel], corner[pixel] + stride
                upper = padded[above] + (padded[above + one] - padded[above]) * across[pixel]
                lower = padded[below] + (padded[below + one] - padded[below]) * across[pixel]
                target[pixel] = upper + (lower - upper) * down[pixel]
