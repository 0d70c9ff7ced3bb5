"""Detects near-duplicate training rows, and covariate shift between training and test images.

Both compare distances to the nearest training image, after Milà et al.'s nearest neighbour distance
matching. Training rows that are closer to each other than to test rows are near-duplicates, and
must share a fold. A difference that remains after grouping is covariate shift. Test labels are
never used.

Without test images, the reference distances come from the training rows: a row's near-duplicates
are its neighbours before a sharp rise in distance, and the next neighbour represents a new image.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from kaggle_digits.arrays import Floats, Images, Indices
from kaggle_digits.threads import map_in_threads, split_range

SAMPLE_ROWS = 1500  # of each file, for measuring distances
MIN_REFERENCE_ROWS = 20  # test images needed for any conclusion
# Of the test distances: the linking thresholds, tried in order.
LINK_QUANTILES = (0.02, 0.1, 0.25)
SHIFT_THRESHOLD = 0.07  # above the shift between different writers of the same digits
# The downsampled side, the pooling grid's side, and the embedding size.
COARSE_SIDE, POOLING_CELLS, PCA_COMPONENTS = (14, 5, 48)
NEIGHBOURS = 32  # of each sampled row, which are searched for a sharp rise in distance
# Ratios of consecutive neighbour distances: the threshold that detects near-duplicates, and the one
# that then separates them from other images.
DETECTING_RISE, SEPARATING_RISE = 2.0, 1.5
CELL_ROWS = 2000  # per partition of a class that is searched for near-duplicates


@dataclass(frozen=True)
class Grouping:
    groups: Indices  # each row's group, equal for rows that must share a fold
    near_duplicate_count: int = 0  # rows merged into another row's group
    has_covariate_shift: bool = False  # between the training and test images


def group_near_duplicates(
    images: Images,
    labels: Indices,
    groups: Indices,
    test: Images | None,
    fold_count: int,
    has_margin: bool,
) -> Grouping:
    """`groups` holds the groups that are already known, numbered from 0."""
    grouping, test = Grouping(groups), _sample_rows(images[:0] if test is None else test)
    # Coarse features are enough to clear ordinary data, and need no JIT compilation.
    coarse = _NeighbourDistances(
        partial(_extract_coarse_gradients, centred=has_margin), images, test
    )
    if len(coarse.test_distances) < MIN_REFERENCE_ROWS:
        return _group_without_test(coarse, images, labels, groups, fold_count, has_margin)
    if coarse.has_excess_close_pairs(groups) or coarse.measure_shift(groups) > 0:
        fine = _NeighbourDistances(partial(_extract_gradients, normalized=has_margin), images, test)
        grouping = _merge_near_duplicates(fine, labels, groups, fold_count)
    # Centring hides a shift in framing, so a sample is also compared without it.
    sample_rows = _sample_rows(np.arange(len(images)))
    uncentred = _NeighbourDistances(
        partial(_extract_coarse_gradients, centred=False), images[sample_rows], test
    )
    has_covariate_shift = (
        grouping.has_covariate_shift
        or uncentred.measure_shift(grouping.groups[sample_rows]) > SHIFT_THRESHOLD
    )
    return Grouping(grouping.groups, grouping.near_duplicate_count, has_covariate_shift)


class _NeighbourDistances:
    """Cosine distances to the nearest training row, from test rows and from training rows."""

    def __init__(self, extract: Callable[[Images], Floats], images: Images, test: Images) -> None:
        sample = _normalize_rows(extract(_sample_rows(images)))
        axes = np.linalg.eigh(sample.T @ sample)[1][
            :, -PCA_COMPONENTS * (1 + len(sample.T) // 400) :
        ]

        def embed_images(batch: Images) -> Floats:
            parts = map_in_threads(
                lambda rows: extract(batch[rows]) @ axes, split_range(len(batch), 256)
            )
            return _normalize_rows(np.concatenate(parts))

        self.vectors, self._sample_rows = embed_images(images), _sample_rows(np.arange(len(images)))
        test_distances = self._measure_nearest(embed_images(test)) if len(test) else np.zeros(0)
        self.test_distances = test_distances[
            test_distances > 1e-5
        ]  # Exact duplicates of training images carry no information.
        self._training_distances: tuple[Indices, Floats] | None = None

    def estimate_test_distances(self, groups: Indices, min_rise: float) -> None:
        """Estimate `test_distances` from the training rows."""
        count, queries = min(NEIGHBOURS, len(self.vectors) - 1), self.vectors[self._sample_rows]

        def find_nearest(rows: slice) -> Floats:
            cosines = queries[rows] @ self.vectors.T
            cosines[groups[self._sample_rows][rows, None] == groups] = -1
            return 1 - np.sort(np.partition(cosines, -count)[:, -count:])[:, ::-1]

        distances = np.concatenate(map_in_threads(find_nearest, split_range(len(queries), 32)))
        distances = np.where(distances < 1.999, distances.clip(1e-5), np.nan)
        rises = np.nan_to_num(distances[:, 1:] / distances[:, :-1]) > min_rise
        first_unrelated = (rises * np.arange(1, count)).max(axis=1, initial=0)
        test_distances = distances[np.arange(len(distances)), first_unrelated]
        self.test_distances = test_distances[np.isfinite(test_distances)]

    def measure_shift(self, groups: Indices) -> float:
        """Return P(test distance > training distance), minus its upper bound on ordinary data."""
        if len(self.test_distances) < MIN_REFERENCE_ROWS:
            return -1.0
        standard_error = math.sqrt((1 / len(self._sample_rows) + 1 / len(self.test_distances)) / 12)
        return (
            float(np.mean(self.test_distances[:, None] > self.get_training_distances(groups)))
            - 0.55
            - 3 * standard_error
        )

    def has_excess_close_pairs(self, groups: Indices) -> bool:
        """Whether far more training rows than test rows have a very near neighbour."""
        if len(self.test_distances) < MIN_REFERENCE_ROWS:
            return False
        standard_error = math.sqrt(
            LINK_QUANTILES[0] / min(len(self._sample_rows), len(self.test_distances))
        )
        share = np.mean(
            self.get_training_distances(groups)
            < np.quantile(self.test_distances, LINK_QUANTILES[0])
        )
        return bool(share > 2 * LINK_QUANTILES[0] + 4 * standard_error)

    def get_training_distances(self, groups: Indices) -> Floats:
        """Return each sampled training row's distance to its nearest neighbour in another group."""
        if not self._training_distances or self._training_distances[0] is not groups:
            self._training_distances = (
                groups,
                self._measure_nearest(self.vectors[self._sample_rows], groups),
            )
        return self._training_distances[1]

    def _measure_nearest(self, queries: Floats, groups: Indices | None = None) -> Floats:
        def find_max_cosines(rows: slice) -> Floats:
            cosines = self.vectors[rows] @ queries.T
            if groups is not None:
                same_group_rows = np.flatnonzero(np.isin(groups[rows], groups[self._sample_rows]))
                cosines[same_group_rows] -= 2 * (
                    groups[rows][same_group_rows, None] == groups[self._sample_rows]
                )
            return cosines.max(axis=0)

        return 1.0 - np.max(
            map_in_threads(find_max_cosines, split_range(len(self.vectors), 512)), axis=0
        )


def _group_without_test(
    coarse: _NeighbourDistances,
    images: Images,
    labels: Indices,
    groups: Indices,
    fold_count: int,
    has_margin: bool,
) -> Grouping:
    coarse.estimate_test_distances(groups, DETECTING_RISE)
    if not (coarse.has_excess_close_pairs(groups) or coarse.measure_shift(groups) > 0):
        return Grouping(groups)
    fine = _NeighbourDistances(
        partial(_extract_gradients, normalized=has_margin), images, images[:0]
    )
    fine.estimate_test_distances(groups, SEPARATING_RISE)
    return replace(
        _merge_near_duplicates(fine, labels, groups, fold_count), has_covariate_shift=False
    )


def _merge_near_duplicates(
    distances: _NeighbourDistances, labels: Indices, groups: Indices, fold_count: int
) -> Grouping:
    """Raise the linking threshold until the shift disappears, unless linking does not reduce it."""
    best, shift = groups, distances.measure_shift(groups)
    for share in LINK_QUANTILES if distances.has_excess_close_pairs(groups) else ():
        joined = _link_close_rows(
            distances.vectors, labels, best, float(np.quantile(distances.test_distances, share))
        )
        # If the test set is far from all training rows, links chain through whole classes.
        chained = np.bincount(joined)[joined] > np.bincount(labels)[labels] / fold_count
        chained = np.isin(labels, labels[chained])
        joined = np.unique(np.where(chained, -1 - best, joined), return_inverse=True)[1]
        new_shift = distances.measure_shift(joined)
        if best is groups and new_shift > max(shift - 0.1, 0):
            break
        best, shift = joined, new_shift
        if shift < -0.02:
            break
    return Grouping(best, int(groups.max() - best.max()), shift > SHIFT_THRESHOLD)


def _link_close_rows(
    train: Floats, labels: Indices, groups: Indices, max_distance: float
) -> Indices:
    """Return `groups`, merged wherever two rows of one class are within `max_distance`."""

    def find_pairs(rows: Indices) -> Indices:
        pair_chunks, vectors = [], train[rows]
        for part in split_range(len(rows), 512):
            # Much faster than nonzero.
            pairs = np.flatnonzero(vectors[part] @ vectors.T > 1 - max_distance)
            sampled_pairs = pairs[:: 1 + len(pairs) // 20_000]  # enough to connect a dense cluster
            first, second = np.divmod(sampled_pairs, len(rows))
            pair_chunks.append(rows[np.array([first + part.start, second])])
        return np.hstack(pair_chunks)

    cells = [
        cell
        for c in np.unique(labels)
        for cell in _split_into_cells(train, np.flatnonzero(labels == c))
    ]
    first, second = groups[np.hstack(map_in_threads(find_pairs, cells))]
    return merge_groups(groups, first, second)


def merge_groups(groups: Indices, first: Indices, second: Indices) -> Indices:
    """Return `groups`, renumbered after merging each of `first` with its pair in `second`."""
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(len(first), bool), (first, second)), shape=[groups.max() + 1] * 2)
    return csgraph.connected_components(links, directed=False)[1][groups]


def _split_into_cells(train: Floats, rows: Indices) -> list[Indices]:
    """Partition `rows` into overlapping neighbourhoods, so that the search takes linear time."""
    if len(rows) <= 3 * CELL_ROWS:
        return [rows]
    centres = train[rows[:: CELL_ROWS // 3]]
    nearest_centres = np.argsort(-train[rows] @ centres.T, axis=1)[:, :3]
    return [
        cell
        for index in range(len(centres))
        if len(cell := rows[(nearest_centres == index).any(axis=1)])
    ]


def _extract_gradients(images: Images, normalized: bool) -> Floats:
    from kaggle_digits.images.gradients import compute_gradient_features
    from kaggle_digits.images.transforms import compute_normalizing_transforms, resample_images

    transformed = (
        resample_images(images, compute_normalizing_transforms(images)) if normalized else images
    )
    return compute_gradient_features(transformed.mean(axis=3, keepdims=True, dtype=np.float32))


def _extract_coarse_gradients(images: Images, centred: bool) -> Floats:
    """Approximate the gradient features, at a tenth of the cost."""
    count, height, width, channels = images.shape
    if centred:
        images = _center_foreground(images)
    across = np.repeat(_build_pooling_matrix(width, COARSE_SIDE), channels, axis=1)
    narrow = images.reshape(count * height, -1).astype(np.float32) @ across.T
    small = _build_pooling_matrix(height, COARSE_SIDE) @ narrow.reshape(count, height, COARSE_SIDE)
    falling = (small[:, 1:, 1:] - small[:, :-1, :-1]).reshape(count, -1)
    rising = (small[:, :-1, 1:] - small[:, 1:, :-1]).reshape(count, -1)
    slopes = np.stack([falling, rising, 0.7 * (falling + rising), 0.7 * (falling - rising)], 1)
    flat = slopes.reshape(4 * count, -1)
    pool = np.kron(*2 * [_build_pooling_matrix(COARSE_SIDE - 1, POOLING_CELLS)]).T
    size, signed = abs(flat) @ pool, flat @ pool
    return np.sqrt(abs(np.hstack([size + signed, size - signed]))).reshape(count, -1)


def _center_foreground(images: Images) -> Images:
    """Translate each image by whole pixels to its centroid, so that shifted copies coincide."""
    count, height, width, _ = images.shape
    foreground = images[..., 0].reshape(count, -1).astype(np.float32)
    coordinates = np.indices((height, width), np.float32).reshape(2, -1).T
    top, left = (
        (foreground @ coordinates / (foreground.sum(axis=1, keepdims=True) + 1e-6)).astype(int).T
    )
    padded = np.pad(images, [(0, 0), (height // 2,) * 2, (width // 2,) * 2, (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (height, width), (1, 2))
    return windows[np.arange(count), top, left].transpose(0, 2, 3, 1)


def _build_pooling_matrix(side: int, cells: int) -> Floats:
    distance = (np.arange(side) + 0.5) * cells / side - (np.arange(cells)[:, None] + 0.5)
    weights = np.exp(-0.5 * (distance / max(0.5, 0.5 * cells / side)) ** 2)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.where(weights > 1e-6, weights, 0).astype(np.float32)  # denormals are slow


def _normalize_rows(vectors: Floats) -> Floats:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


def _sample_rows(rows: Any) -> Any:
    """RandomState, unlike Generator, is stable across NumPy versions."""
    return rows[np.sort(np.random.RandomState(0).permutation(len(rows))[:SAMPLE_ROWS])]
