"""Exact nearest-neighbour search, several times faster than scikit-learn's.

The distance along a few principal axes is a lower bound on the true distance. Bounding boxes prune
most cells of a k-d partition, a small matrix product prunes most rows of the others, and only the
remaining rows get a full distance computation.
"""

import numpy as np

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.images.transforms import compile_kernel
from kaggle_digits.models.classical.model import fit_pca
from kaggle_digits.threads import map_in_threads

PROJECTION_AXES, BOX_AXES = 63, 16
QUERY_BLOCK_ROWS = 256  # by CELL_ROWS, so that a block of bounds fits in the CPU cache
CELL_ROWS = 2048


def fit_bounding_axes(vectors: Floats) -> Floats:
    sample = vectors[:: 1 + len(vectors) // 8000]
    return np.ascontiguousarray(fit_pca(sample).components_[:PROJECTION_AXES].T)


def find_nearest_neighbours(vectors: Floats, axes: Floats, queries: Floats, k: int) -> Indices:
    """Return each query's k nearest rows, nearest first, with ties broken by row index."""
    projected = vectors @ axes
    centre = projected.mean(axis=0)
    projected, projected_queries = projected - centre, queries @ axes - centre
    cells = _split_into_cells(projected[:, :BOX_AXES], np.arange(len(projected)), CELL_ROWS)
    tables = [
        np.column_stack([-2 * projected[c], np.square(projected[c]).sum(axis=1)]) for c in cells
    ]
    lows, highs = (
        np.array([f(projected[c, :BOX_AXES], 0) for c in cells]) for f in (np.min, np.max)
    )
    slack = 2e-4 * projected.var(axis=0).sum()  # so that rounding cannot rule out a true neighbour
    offsets = np.square(projected_queries).sum(axis=1) - slack
    projected_queries = np.column_stack(
        [projected_queries, np.ones(len(projected_queries), np.float32)]
    )
    neighbours = np.zeros((len(queries), k), np.int64)
    distances = np.full((len(queries), k), np.finfo(np.float32).max)

    def search_block(rows: Indices) -> None:
        positions = projected_queries[rows, None, : lows.shape[1]]
        to_boxes = np.square(positions - positions.clip(lows, highs)).sum(axis=2) - slack
        for position in np.argsort(to_boxes.mean(axis=0)):
            if len(active := rows[to_boxes[:, position] < distances[rows, -1]]):
                bounds = projected_queries[active] @ tables[position].T
                _update_neighbours(
                    queries,
                    active,
                    vectors,
                    cells[position],
                    bounds,
                    offsets,
                    distances,
                    neighbours,
                )

    map_in_threads(
        search_block,
        _split_into_cells(
            projected_queries[:, :BOX_AXES], np.arange(len(projected_queries)), QUERY_BLOCK_ROWS
        ),
    )
    return neighbours


def _split_into_cells(points: Floats, rows: Indices, max_rows: int) -> list[Indices]:
    """Return the leaves of a k-d tree."""
    if len(rows) <= max_rows:
        return [rows]
    along = points[rows, points[rows[:: 1 + len(rows) // 1000]].var(axis=0).argmax()]
    halves = np.array_split(rows[np.argpartition(along, len(rows) // 2)], 2)
    return [cell for half in halves for cell in _split_into_cells(points, np.sort(half), max_rows)]


@compile_kernel
def _update_neighbours(
    queries: Floats,
    query_rows: Indices,
    vectors: Floats,
    cell: Indices,
    bounds: Floats,
    offsets: Floats,
    distances: Floats,
    neighbours: Indices,
) -> None:
    """Insert the cell's closer rows into the sorted neighbour list of each of `query_rows`."""
    last = neighbours.shape[1] - 1
    for position, query in enumerate(query_rows):
        limit, candidate_count = distances[query, last] - offsets[query], np.int32(0)
        for column in range(len(cell)):  # vectorised, and usually finds none
            candidate_count += np.int32(bounds[position, column] < limit)
        for column in range(len(cell) if candidate_count else 0):
            if bounds[position, column] >= limit:
                continue
            row, distance = cell[column], np.float32(0)
            for axis in range(vectors.shape[1]):
                difference = queries[query, axis] - vectors[row, axis]
                distance += difference * difference
            if (distance, row) >= (distances[query, last], neighbours[query, last]):
                continue
            index = last
            while index and (distances[query, index - 1], neighbours[query, index - 1]) > (
                distance,
                row,
            ):
                distances[query, index] = distances[query, index - 1]
                neighbours[query, index] = neighbours[query, index - 1]
                index -= 1
            distances[query, index], neighbours[query, index] = distance, row
            limit = distances[query, last] - offsets[query]
