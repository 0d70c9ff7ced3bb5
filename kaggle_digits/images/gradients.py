"""Histograms of oriented gradients, compiled with Numba."""

import math

import numpy as np

from kaggle_digits.arrays import Floats
from kaggle_digits.images.transforms import compile_kernel

DIRECTIONS = 12
CELLS = 7


def compute_gradient_features(images: Floats) -> Floats:
    """Stroke directions pooled on a grid (Liu, Nakashima, Sako and Fujisawa, 2003)."""
    count, height, width, channels = images.shape
    planes = np.ascontiguousarray(images.transpose(0, 3, 1, 2)).reshape(-1, height, width)
    histograms = np.zeros((len(planes), height, width * DIRECTIONS), np.float32)
    _bin_gradients(planes, histograms)
    rows = (_build_pooling_matrix(height) @ histograms).reshape(-1, width, DIRECTIONS)
    features = np.sqrt(_build_pooling_matrix(width) @ rows).reshape(
        count, channels * CELLS**2 * DIRECTIONS
    )
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-6)


def _build_pooling_matrix(side: int) -> Floats:
    """Gaussian weights of (cells, pixels) along one axis."""
    distance = (np.arange(side) + 0.5) * CELLS / side - (np.arange(CELLS)[:, None] + 0.5)
    weights = np.exp(-0.5 * (distance / 0.45) ** 2)
    return np.where(weights > 1e-6, weights, 0).astype(np.float32)  # denormals are slow


@compile_kernel
def _bin_gradients(planes: Floats, histograms: Floats) -> None:
    """Split each Sobel gradient's magnitude between the two nearest directions."""
    count, height, width = planes.shape
    for row in range(count):
        plane = planes[row]
        for i in range(height):
            up, down = max(i - 1, 0), min(i + 1, height - 1)
            for j in range(width):
                left, right = max(j - 1, 0), min(j + 1, width - 1)
                rising = plane[up, right] - plane[down, left]
                falling = plane[down, right] - plane[up, left]
                dx = falling + rising + 2 * (plane[i, right] - plane[i, left])
                dy = falling - rising + 2 * (plane[down, j] - plane[up, j])
                if dx == 0 and dy == 0:
                    continue
                magnitude = math.sqrt(dx * dx + dy * dy)
                direction = (math.atan2(np.float32(dy), np.float32(dx)) / math.tau + 1) * DIRECTIONS
                first = int(direction)
                upper_magnitude = magnitude * (direction - first)
                histograms[row, i, j * DIRECTIONS + first % DIRECTIONS] = (
                    magnitude - upper_magnitude
                )
                histograms[row, i, j * DIRECTIONS + (first + 1) % DIRECTIONS] = upper_magnitude
