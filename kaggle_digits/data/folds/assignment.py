"""Stratified fold assignment and sampling."""

import numpy as np
from numpy.typing import NDArray

from kaggle_digits.arrays import Images, Indices, Mask, hash_rows


def assign_folds(images: Images, labels: Indices, count: int, seed: int) -> Indices:
    """Return each row's fold, stratified by class. Identical images share a fold.

    Rows are ordered by image hash, so the result does not depend on the NumPy version.
    """
    hashes, first_rows, group = np.unique(hash_rows(images), return_index=True, return_inverse=True)
    folds = np.empty(len(hashes), np.int8)
    folds[np.lexsort((_scramble_integers(hashes, seed), labels[first_rows]))] = (
        np.arange(len(hashes)) % count
    )
    return folds[group]


def assign_group_folds(groups: Indices, labels: Indices, count: int, seed: int) -> Indices:
    """Return each row's fold, assigning groups by decreasing size to where their classes are
    rarest.

    This is StratifiedGroupKFold's greedy algorithm, but faster and stable across library versions.
    """
    from scipy.sparse import csr_array

    sizes = np.bincount(groups)
    members = csr_array((np.ones(len(labels)), (groups, labels)))
    shares = members.data / np.bincount(labels)[members.indices]
    first_rows = np.unique(groups, return_index=True)[1].astype(np.uint64)
    fold_shares, folds = np.zeros((labels.max() + 1, count)), np.empty(len(sizes), np.int8)
    for group in np.lexsort((_scramble_integers(first_rows + np.uint64(1), seed), -sizes)):
        entries = slice(*members.indptr[group : group + 2])
        classes = members.indices[entries]
        folds[group] = fold = (
            shares[entries] @ fold_shares[classes] + 1e-9 * fold_shares.sum(axis=0)
        ).argmin()
        fold_shares[classes, fold] += shares[entries]
    return folds[groups]


def select_inner_split(
    images: Images, labels: Indices, groups: Indices | None, count: int, seed: int
) -> Mask:
    """Select about one row in `count` to hold out, without dividing any group."""
    if groups is not None and 1 < len(np.unique(groups)) < len(np.unique(hash_rows(images))):
        return (
            assign_group_folds(np.unique(groups, return_inverse=True)[1], labels, count, seed) == 0
        )
    return assign_folds(images, labels, count, seed) == 0


def _scramble_integers(numbers: NDArray[np.uint64], seed: int) -> NDArray[np.uint64]:
    return numbers * np.uint64((2 * seed + 1) * 0x9E3779B97F4A7C15 % 2**64)


def sample_stratified(labels: Indices, count: int | None) -> Indices:
    """Return the sorted indices of a stratified sample of `count` rows that has every class."""
    order = np.lexsort(
        (_scramble_integers(np.arange(1, len(labels) + 1, dtype=np.uint64), 0), labels)
    )
    sizes = np.bincount(labels)
    quantiles = (np.arange(len(labels)) - (sizes.cumsum() - sizes).repeat(sizes)) / sizes.repeat(
        sizes
    )
    return np.sort(order[np.argsort(quantiles, kind="stable")[:count]])
