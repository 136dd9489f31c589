"""Batched one-dimensional integrals in log space, by the adaptive trapezoid rule.

The rule converges exponentially on a smooth peak. A coarse grid locates the peaks, and only the
intervals that hold mass are bisected. Nodes are multiples of `step` over a power of two, so that an
integrand can cache results by node.
"""

import math
from collections.abc import Callable

import numpy as np

type Integrand = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Given `(indices, nodes)`, returns the log of integrand `indices[i]` at `nodes[i]`."""

_MAX_RANGE_EXPANSIONS = 5
_MAX_BISECTIONS = 45
_MAX_INTERVALS = 4096
_MIN_LOG_VALUE = -1e300


def compute_log_integrals(
    integrand: Integrand, low: np.ndarray, high: np.ndarray, step: float, relative_error: float
) -> np.ndarray:
    """Return the log integral over the real line of each integrand, or NaN if not converged.

    `low`, `high` and the result have shape (integrands,). Every peak must lie between `low` and
    `high`, or be reachable uphill from them, and must dominate the other peaks for about one `step`
    to each side. `relative_error` is approximate.
    """

    def evaluate_integrand(indices: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.fmax(integrand(indices, nodes), _MIN_LOG_VALUE)

    count, log_cutoff = len(low), 3 - math.log(relative_error)
    indices, starts, left, right = _find_covering_intervals(
        evaluate_integrand, low, high, step, log_cutoff
    )
    results, maxima = (
        np.full(count, np.nan),
        _compute_group_maxima(indices, np.maximum(left, right), count),
    )
    # A Normal peak is summed to within the error once its second differences are this small.
    max_curvature = 2 * math.pi**2 / math.log(2 / relative_error)
    for _ in range(_MAX_BISECTIONS):
        if not len(indices):
            break
        step /= 2
        middle = evaluate_integrand(indices, starts + step)
        np.maximum.at(maxima, indices, middle)
        maximum, curvature = maxima[indices], 2 * middle - left - right
        end_values, middle_values = (
            (np.exp(left - maximum) + np.exp(right - maximum)) / 2,
            np.exp(middle - maximum),
        )
        end_sums, middle_sums, roughness = (
            np.bincount(indices, weights, count)
            for weights in (
                end_values,
                middle_values,
                (end_values + middle_values) * np.minimum(np.abs(curvature), 100),
            )
        )
        total, tolerance = (
            end_sums + middle_sums,
            math.sqrt(relative_error) + 1e-14 * np.abs(maxima),
        )
        # The two sums also agree, by chance, when a narrow peak lies midway between their nodes.
        is_converged = (np.abs(middle_sums - end_sums) < tolerance * total) & (
            roughness < max_curvature * total
        )
        results[is_converged] = maxima[is_converged] + np.log(step * total[is_converged])

        # An interval can hide a peak that rises an eighth of the second difference above its ends.
        threshold = maximum - log_cutoff - np.maximum(curvature, 0) / 6
        is_active = (~is_converged & (np.bincount(indices, minlength=count) < _MAX_INTERVALS))[
            indices
        ]
        lower, upper = (
            np.flatnonzero(is_active & (np.maximum(end, middle) >= threshold))
            for end in (left, right)
        )
        indices = np.append(indices[lower], indices[upper])
        starts = np.append(starts[lower], starts[upper] + step)
        left, right = np.append(left[lower], middle[upper]), np.append(middle[lower], right[upper])
    return results


def _find_covering_intervals(
    evaluate_integrand: Integrand, low: np.ndarray, high: np.ndarray, step: float, log_cutoff: float
) -> list[np.ndarray]:
    """Return (indices, starts, left values, right values) of intervals that cover the mass.

    Each range is extended until the log integrand at its ends is `log_cutoff` below its maximum.
    """
    active = np.flatnonzero(np.isfinite(low) & np.isfinite(high))
    first = np.floor(low[active] / step).astype(int)
    last = np.maximum(np.ceil(high[active] / step).astype(int), first + 1)
    intervals = [(active[:0], *np.empty((3, 0)))]
    for _ in range(_MAX_RANGE_EXPANSIONS):
        if not len(active):
            break
        sizes = last - first + 1
        ends, active_indices = np.cumsum(sizes), np.repeat(np.arange(len(active)), sizes)
        nodes = step * (np.arange(ends[-1]) + (last + 1 - ends)[active_indices])
        values = evaluate_integrand(active[active_indices], nodes)
        thresholds = _compute_group_maxima(active_indices, values, len(active)) - log_cutoff
        extends_below, extends_above = (
            values[ends - sizes] >= thresholds,
            values[ends - 1] >= thresholds,
        )
        is_extended = extends_below | extends_above
        selected = np.flatnonzero(
            (active_indices[:-1] == active_indices[1:]) & ~is_extended[active_indices[:-1]]
        )
        intervals.append(
            (
                active[active_indices[selected]],
                nodes[selected],
                values[selected],
                values[selected + 1],
            )
        )
        first, last = first - sizes * extends_below, last + sizes * extends_above
        active, first, last = active[is_extended], first[is_extended], last[is_extended]
    return [np.concatenate(arrays) for arrays in zip(*intervals, strict=True)]


def _compute_group_maxima(indices: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    maxima = np.full(count, _MIN_LOG_VALUE)
    np.maximum.at(maxima, indices, values)
    return maxima
