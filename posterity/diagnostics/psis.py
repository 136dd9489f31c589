"""Pareto-smoothed importance sampling for many rows at once (Vehtari et al. 2024, JMLR 25)."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import exprel

from posterity.numerics.tiles import get_math_functions

MIN_DRAWS = 25
# The prior that regularises k toward 0.5 has the weight of this many tail draws.
_PRIOR_DRAWS = 10
# A product of this many overflows only where k is past 20 or so, which then counts as infinite.
_FACTORS_PER_LOG = 8
# Beyond this range of log likelihoods, an importance ratio may have underflowed.
_MAX_LOG_RANGE = 600


class PointwiseLoo(NamedTuple):
    """Each row's LOO log predictive density, in-sample log predictive density and Pareto k."""

    elpd: np.ndarray
    lppd: np.ndarray
    pareto_k: np.ndarray


def compute_pareto_k_threshold(draw_count: int) -> float:
    return min(1 - 1 / math.log10(draw_count), 0.7)


def compute_tail_length(draw_count: int, efficiency: float = 1.0) -> int:
    return int(
        3 * math.sqrt(draw_count / efficiency) if draw_count * efficiency > 225 else draw_count / 5
    )


def compute_psis_loo(log_likelihood: np.ndarray, efficiency: float = 1.0) -> PointwiseLoo:
    """Return PSIS-LOO from `log_likelihood`, (rows, draws). `efficiency` is the ESS per draw.

    elpd = log(sum(w p) / sum(w)), with smoothed weights w of the ratios 1 / p. The product w p is
    constant over the unsmoothed draws, so only the tail is sorted.
    """
    draw_count = log_likelihood.shape[1]
    tail_count = compute_tail_length(draw_count, efficiency)
    partitioned = np.partition(log_likelihood, tail_count, axis=1)
    partitioned[:, :tail_count].sort(axis=1)
    minimum = partitioned[:, 0].copy()
    with np.errstate(all="ignore"):
        ratios = get_math_functions().exp(
            np.subtract(minimum[:, None], partitioned, out=partitioned)
        )
        tail = ratios[:, tail_count::-1]
        smoothed, pareto_k = _smooth_tail(tail)
        smoothing_factors = np.where(smoothed == tail[:, 1:], 1, smoothed / tail[:, 1:])
        total = ratios[:, tail_count:].sum(axis=1) + smoothed.sum(axis=1)
        elpd = minimum + np.log((draw_count - tail_count + smoothing_factors.sum(axis=1)) / total)
        # The likelihoods are the ratios' reciprocals, which avoids a second exp.
        lppd = minimum + np.log(np.reciprocal(ratios, out=ratios).mean(axis=1))
        may_underflow = ~(lppd - minimum < _MAX_LOG_RANGE)
    lppd[may_underflow] = log_mean_exp(log_likelihood[may_underflow])
    return PointwiseLoo(elpd, lppd, pareto_k)


def estimate_pareto_k(log_weights: np.ndarray) -> float:
    """Return the Pareto k of the 1-D `log_weights`. Above 0.7, weighted means are unreliable."""
    tail = np.sort(log_weights)[-compute_tail_length(len(log_weights)) - 1 :]
    with np.errstate(all="ignore"):
        return float(_smooth_tail(np.exp(tail - tail[-1])[None])[1][0])


def log_mean_exp(values: np.ndarray) -> np.ndarray:
    """Return log(mean(exp(values))) over the last axis, several times faster than SciPy."""
    largest = values.max(axis=-1, keepdims=True)
    shifted = values - np.where(np.isfinite(largest), largest, 0)
    with np.errstate(divide="ignore"):
        return largest[..., 0] + np.log(get_math_functions().exp(shifted).mean(axis=-1))


def _smooth_tail(ratios: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the smoothed tail, (rows, tail), and Pareto k, (rows,).

    Each row of `ratios`, (rows, tail + 1), starts with the cutoff and increases to 1.
    """
    cutoff, tail_count = ratios[:, :1], ratios.shape[1] - 1
    k, scale = _fit_pareto(ratios[:, 1:] - cutoff)
    exponential_quantiles = -np.log1p(-(np.arange(tail_count) + 0.5) / tail_count)
    quantiles = cutoff + scale[:, None] * exponential_quantiles * exprel(
        k[:, None] * exponential_quantiles
    )
    is_fitted = np.isfinite(k) & (scale > 0)
    smoothed = np.where(is_fitted[:, None], np.minimum(quantiles, 1), ratios[:, 1:])
    # The fit fails on ties: k is then 0 for nearly uniform weights, and infinite otherwise.
    return smoothed, np.where(is_fitted, k, np.where(cutoff[:, 0] > 0.5, 0.0, np.inf))


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the generalised Pareto shape and scale of each sorted row of `excess`, (rows, tail).

    The estimator is Zhang and Stephens' (2009), whose theta is the negative of the one here.
    """
    tail_count = excess.shape[1]
    grid_size = 30 + int(math.sqrt(tail_count))
    grid = np.sqrt(grid_size / (np.arange(grid_size) + 0.5)) - 1
    thetas = grid / (3 * excess[:, [int(tail_count / 4 - 0.5)]]) - 1 / excess[:, -1:]
    shapes = _compute_mean_log1p(excess, thetas)
    profile = tail_count * (np.log(thetas / shapes) - shapes)
    weights = np.exp(profile - profile.max(axis=1, keepdims=True))
    theta = (weights * thetas).sum(axis=1) / weights.sum(axis=1)
    shape = get_math_functions().log1p(theta[:, None] * excess).mean(axis=1)
    return (tail_count * shape + _PRIOR_DRAWS * 0.5) / (tail_count + _PRIOR_DRAWS), shape / theta


def _compute_mean_log1p(excess: np.ndarray, thetas: np.ndarray) -> np.ndarray:
    """Return mean(log(1 + theta * excess)) over each row's tail, for `thetas`, (rows, grid)."""
    row_count, tail_count = excess.shape
    padded = np.zeros((row_count, tail_count + -tail_count % _FACTORS_PER_LOG, 2))
    padded[..., 0], padded[:, :tail_count, 1] = 1, excess
    factors = padded @ np.stack([np.ones_like(thetas), thetas], axis=1)
    products = factors.reshape(row_count, _FACTORS_PER_LOG, -1, thetas.shape[1]).prod(axis=1)
    return get_math_functions().log(products).sum(axis=1) / tail_count
