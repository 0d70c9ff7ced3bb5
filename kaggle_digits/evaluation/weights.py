"""Fits the weights of an ensemble's members."""

import numpy as np

from kaggle_digits.arrays import Floats, Indices
from kaggle_digits.evaluation.metrics import Metric

MAX_MEMBERS = 6
MIN_RELATIVE_GAIN = 0.005  # of the Brier score, for one more member
# Of Brier score to the best member's, above which a topN member must improve the blend.
WEAK_MEMBER_RATIO = 2.0


def fit_blend_weights(
    metric: Metric, members: list[Floats], labels: Indices, keep_all: bool
) -> Floats:
    """Select members greedily while they improve the Brier score, and return all weights.

    With `keep_all`, only weak members are subject to selection.
    """
    residuals = np.array([metric.compute_residuals(item, labels).ravel() for item in members])
    gram = residuals @ residuals.T  # w @ gram @ w is the Brier score of the weights w
    brier_scores = gram.diagonal() + 1e-6
    shares = np.bincount(labels, minlength=members[0].shape[1]) / len(labels)
    prior_brier = np.square(
        metric.compute_residuals(np.tile(shares, (len(labels), 1)), labels)
    ).sum()
    # Above this, a member is barely better than the class prior.
    max_useful_brier = prior_brier - (prior_brier - brier_scores.min()) / 4
    chosen = np.flatnonzero(
        brier_scores
        <= max(min(WEAK_MEMBER_RATIO * brier_scores.min(), max_useful_brier), brier_scores.min())
    ).tolist()
    chosen = chosen if keep_all else [int(brier_scores.argmin())]
    remaining = [
        index
        for index in range(len(brier_scores))
        if index not in chosen and brier_scores[index] < max_useful_brier
    ]
    weights = _solve_weights(gram, chosen)
    while remaining and (keep_all or len(chosen) < MAX_MEMBERS):
        options = {index: _solve_weights(gram, [*chosen, index]) for index in remaining}
        added, new_weights = min(options.items(), key=lambda item: item[1] @ gram @ item[1])
        if new_weights @ gram @ new_weights >= (weights @ gram @ weights) * (1 - MIN_RELATIVE_GAIN):
            break
        chosen.append(added)
        remaining.remove(added)
        weights = new_weights
    return metric.refine_weights(weights, members, labels)


def _solve_weights(gram: Floats, chosen: list[int]) -> Floats:
    """Return the non-negative weights of `chosen`, summing to 1, that minimise the Brier score.

    A ridge penalty about the size of the score's standard error shrinks equivalent members towards
    equal weights. It is proportional to a member's own score, so it does not favour weak members.
    """
    from scipy.optimize import nnls

    brier_scores, weights = gram.diagonal()[chosen] + 1e-6, np.zeros(len(gram))
    root = np.linalg.cholesky(
        gram[np.ix_(chosen, chosen)] + np.diag(brier_scores / brier_scores.min() ** 0.5)
    )
    weights[chosen] = nnls(root.T, np.linalg.solve(root, np.ones(len(root))))[
        0
    ]  # up to normalisation
    return weights / weights.sum()
