"""Density estimates, highest-density regions and rank statistics of draws."""

import warnings
from itertools import pairwise

import numpy as np

from posterity.diagnostics.intervals import IntervalSpec

_MIN_MODE_MASS = 0.01
_MIN_DRAWS_FOR_MODES = 200
_MAX_RANK_INTERVALS = 1000


def estimate_density(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid and ArviZ's kernel density of the 1-D `draws` on it, excluding far outliers."""
    from arviz_stats.base import array_stats

    draws = draws[np.isfinite(draws)]
    if len(draws) < 2 or not np.ptp(draws):
        return np.array([]), np.array([])
    low, high = compute_plot_range(draws)
    in_range = draws[(draws >= low) & (draws <= high)]
    with warnings.catch_warnings(action="ignore"):
        grid, densities, _ = array_stats.kde(
            (in_range - low) / (high - low), bw="silverman", bw_fct=1.2
        )
    return low + (high - low) * grid, densities / (high - low) * len(in_range) / len(draws)


def compute_plot_range(draws: np.ndarray) -> tuple[float, float]:
    """Return a nonempty range that covers the finite `draws`, excluding far outliers."""
    draws = draws[np.isfinite(draws)]
    if not len(draws) or not np.ptp(draws):
        center = float(draws[0]) if len(draws) else 0.0
        return center - max(abs(center), 1) / 20, center + max(abs(center), 1) / 20
    low, high = np.quantile(draws, [0.02, 0.98])
    margin = (high - low) or np.ptp(draws)
    return max(low - margin, draws.min()), min(high + margin, draws.max())


def compute_histogram(
    draws: np.ndarray, limits: tuple[float, float]
) -> tuple[np.ndarray, np.ndarray]:
    """Return bin densities and edges within `limits`. Integer draws get one bin per value."""
    is_integer = np.array_equal(draws, np.round(draws)) and limits[1] - limits[0] < 80
    if is_integer:
        edges = np.arange(np.ceil(limits[0]) - 0.5, limits[1] + 1)
    else:
        edges = np.linspace(*limits, 41)
    counts, _ = np.histogram(draws, edges)
    return counts / draws.size / np.diff(edges), edges


def compute_hdr(draws: np.ndarray, prob: float) -> np.ndarray:
    """Return the highest-density region of mass `prob`, as a row (lower, upper, mass) per piece."""
    ordered = np.sort(draws, axis=None)
    modes = np.split(ordered, _find_antimodes(ordered))
    if len(modes) == 1:
        lower, upper = IntervalSpec(prob).compute_bounds(ordered)
        return np.array([[lower, upper, np.mean((ordered >= lower) & (ordered <= upper))]])
    # Each mode is smoothed alone, since a bandwidth for all would blur the narrow ones.
    densities = [_estimate_density_at_draws(mode) * len(mode) for mode in modes]
    threshold = np.quantile(np.concatenate(densities), 1 - prob)
    is_inside = np.zeros(len(ordered) + 2, dtype=bool)
    for start, mode_densities in zip(np.cumsum([1, *map(len, modes)]), densities, strict=False):
        if len(above := np.flatnonzero(mode_densities >= threshold)):
            is_inside[start + above[0] : start + above[-1] + 1] = True
    starts, stops = np.flatnonzero(np.diff(is_inside)).reshape(-1, 2).T
    return np.column_stack([ordered[starts], ordered[stops - 1], (stops - starts) / len(ordered)])


def _estimate_density_at_draws(draws: np.ndarray) -> np.ndarray:
    grid, densities = estimate_density(draws)
    if not len(grid):
        return np.full(len(draws), np.finfo(float).max / 1e12)
    low, high = compute_plot_range(draws)
    return np.interp(draws, grid, densities) * ((draws >= low) & (draws <= high))


def _find_antimodes(ordered: np.ndarray) -> np.ndarray:
    """Return the indices in the sorted draws that separate modes.

    A minimum separates two modes if its density is at most half of both peaks, and the draws on
    each side exceed `_MIN_MODE_MASS` of the total.
    """
    from scipy.signal import find_peaks

    grid, densities = estimate_density(ordered)
    if len(ordered) < _MIN_DRAWS_FOR_MODES or not len(grid):
        return np.array([], dtype=int)
    # The added constant keeps a few draws in a tail from counting as a mode.
    log_densities = np.log(densities + densities.max() / 50)
    peaks = (
        find_peaks(np.pad(log_densities, 1, constant_values=-np.inf), prominence=np.log(2))[0] - 1
    )
    minima = [left + densities[left:right].argmin() for left, right in pairwise(peaks)]
    split_indices = np.searchsorted(ordered, grid[np.array(minima, dtype=int)])
    return split_indices[
        np.minimum(split_indices, len(ordered) - split_indices) > _MIN_MODE_MASS * len(ordered)
    ]


def compute_running_means(draws: np.ndarray) -> np.ndarray:
    return np.cumsum(draws, axis=-1) / np.arange(1, draws.shape[-1] + 1)


def compute_ranks(draws: np.ndarray) -> np.ndarray:
    """Return each draw's rank among all `draws`. Random tie-breaking keeps the ranks uniform."""
    order = np.lexsort([np.random.default_rng(0).random(draws.size), draws.ravel()])
    return order.argsort().reshape(draws.shape).astype(float)


def compute_rank_ecdf_differences(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of fractional ranks, and each chain's rank ECDF minus the uniform CDF on it."""
    thresholds = np.linspace(0, draws.size, min(draws.size, _MAX_RANK_INTERVALS) + 1).round()
    counts = np.array(
        [np.searchsorted(chain, thresholds) for chain in np.sort(compute_ranks(draws))]
    )
    grid = thresholds / draws.size
    return grid, counts / draws.shape[1] - grid


def compute_rank_envelope(chain_count: int, ess: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a grid of fractional ranks, and 3 sds of one chain's rank ECDF at a total `ess`."""
    grid = np.linspace(0, 1, 101)
    return grid, 3 * np.sqrt(grid * (1 - grid) * (chain_count - 1) / ess)


def compute_correlations(values: np.ndarray) -> np.ndarray:
    """Return the correlation matrix of `values`, (parameters, chains, draws); NaN for constants."""
    flat = values.reshape(len(values), -1)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return np.atleast_2d(np.corrcoef(flat / np.ptp(flat, axis=1, keepdims=True)))
