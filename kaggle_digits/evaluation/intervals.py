"""95% confidence intervals for a mean of per-row values, with groups and rare classes.

The variance is cluster-robust, with the small-sample correction and Student's quantile for the
effective number of groups. A metric that weighs classes equally is treated as stratified by class.
"""

import math
from typing import NamedTuple

import numpy as np

from kaggle_digits.arrays import Floats, Indices

Z = 1.96  # the normal quantile for 95%

Interval = tuple[float, float]


class Uncertainty(NamedTuple):
    variance: float  # of the mean
    row_weight: float  # how far one unobserved error would move the mean
    group_weight: float  # and one unobserved group of errors
    quantile: float


def estimate_uncertainty(
    values: Floats, groups: Indices, strata: Indices | None
) -> Uncertainty | None:
    """Return None for a single group, whose variance cannot be estimated."""
    if not np.ptp(groups):
        return None
    strata = np.zeros(len(values), int) if strata is None else strata
    sizes = np.bincount(strata)
    weights = 1 / (np.count_nonzero(sizes) * sizes[strata])
    # Deviations from the mean of m groups have (m - 1) / m of the true variance.
    cells, cell_sizes = np.unique(groups.astype(np.int64) * len(sizes) + strata, return_counts=True)
    group_counts = sizes**2 / np.bincount(cells % len(sizes), cell_sizes**2.0, len(sizes)).clip(1)
    correction = np.sqrt(group_counts.clip(2) / (group_counts.clip(2) - 1))
    deviations = (values - values.mean()) * correction[strata] / len(values)
    variance = np.square(np.bincount(groups, deviations)).sum()
    # A stratum in one group shows no variance, so it gets the most that its score can have.
    score, share = min(max(float(values.mean()), 0.2), 0.8), 1 / np.count_nonzero(sizes)
    if len(sizes) > 1:
        variance += np.count_nonzero(group_counts == 1) * share**2 * score * (1 - score)
    group_weights = np.bincount(groups, weights)
    return Uncertainty(
        float(variance),
        _average_weight(weights),
        _average_weight(group_weights),
        _get_student_quantile(max(1 / np.square(group_weights).sum() - 1, 1)),
    )


def compute_wilson_interval(score: float, uncertainty: Uncertainty, inflation: float) -> Interval:
    """Wilson's interval on the effective sample size, for a variance `inflation` times larger."""
    variance, row_weight, group_weight, quantile = uncertainty
    # The additive terms dominate when almost all rows are correct and the sample variance is 0.
    rows = (score * (1 - score) + row_weight) / (variance + row_weight * group_weight) / inflation
    spread = quantile * math.sqrt(max(score * (1 - score), 0) / rows + (quantile / rows / 2) ** 2)
    centre, scale = score + quantile**2 / rows / 2, 1 + quantile**2 / rows
    return float(max((centre - spread) / scale, 0)), float(min((centre + spread) / scale, 1))


def compute_log_interval(score: float, uncertainty: Uncertainty, inflation: float) -> Interval:
    """Return an interval that is symmetric in the logarithm, for a heavy-tailed loss."""
    # Allow for one unobserved confident error.
    variance = (uncertainty.variance + (2 * uncertainty.row_weight) ** 2) * inflation
    margin = uncertainty.quantile * math.sqrt(variance)
    factor = math.exp(min(margin / max(score, 1e-12), 2))
    return score / factor, max(score * factor, score + margin)


def _average_weight(weights: Floats) -> float:
    """Average by each weight's share of the variance, so that a rare class dominates."""
    return float((weights**3).sum() / (weights**2).sum())


def _get_student_quantile(degrees_of_freedom: float) -> float:
    if degrees_of_freedom > 30:  # a series, since importing SciPy would slow `leaderboard`
        return Z + (Z**3 + Z) / (4 * degrees_of_freedom)
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 0.975))
