"""Log tail probabilities that do not underflow."""

from typing import Any

import numpy as np
from scipy.special import logsumexp, roots_laguerre

# SciPy's tails lose their digits just before they underflow.
_MIN_DIRECT_PROBABILITY = 1e-250


def compute_log_tail(distribution: Any, threshold: Any, is_upper: bool) -> np.ndarray:
    """Return log P(X > threshold) if `is_upper`, else log P(X < threshold).

    `distribution` is a frozen SciPy distribution, whose parameters broadcast against `threshold`.
    Probabilities below 1e-250 are computed by 16-point Gauss-Laguerre quadrature.
    """
    direct = distribution.sf(threshold) if is_upper else distribution.cdf(threshold)
    low, high = distribution.support()
    is_far = (direct < _MIN_DIRECT_PROBABILITY) & (low < threshold) & (threshold < high)
    with np.errstate(all="ignore"):
        if not np.any(is_far):
            return np.log(direct)
        # A far tail is nearly exponential, which Gauss-Laguerre integrates exactly.
        direction, log_density = 1 if is_upper else -1, distribution.logpdf(threshold)
        distance = np.minimum(
            np.abs(threshold - distribution.mean()), np.minimum(threshold - low, high - threshold)
        )
        rate = (distribution.logpdf(threshold - direction * 1e-4 * distance) - log_density) / (
            1e-4 * distance
        )
        nodes, weights = (
            np.reshape(array, (-1,) + (1,) * direct.ndim) for array in roots_laguerre(16)
        )
        log_terms = (
            distribution.logpdf(threshold + direction * nodes / rate) + nodes + np.log(weights)
        )
        return np.where(is_far, logsumexp(log_terms, axis=0) - np.log(rate), np.log(direct))


def compute_log_masses(distribution: Any, lower: float, upper: float) -> tuple[float, float]:
    """Return log P(lower < X < upper) and the log of its complement."""
    below, above = (
        compute_log_tail(distribution, lower, False),
        compute_log_tail(distribution, upper, True),
    )
    # A difference of tails keeps its digits on the side where both are small.
    if below > above:
        log_outer_tail, log_inner_tail = compute_log_tail(distribution, lower, True), above
    else:
        log_outer_tail, log_inner_tail = compute_log_tail(distribution, upper, False), below
    with np.errstate(all="ignore"):
        inside = (
            log_outer_tail + np.log(-np.expm1(log_inner_tail - log_outer_tail))
            if log_outer_tail > -np.inf
            else log_outer_tail
        )
    return float(inside), float(np.logaddexp(below, above))
