"""Geweke's and Heidelberger and Welch's stationarity tests, as R's coda defines them.

Each tests one chain of one parameter at the 5% level, so false positives are expected among many
parameters. They suggest a burn-in, and do not affect the verdict.
"""

import math

import numpy as np
import pandas as pd
from scipy.special import gammaln, kve

from posterity.diagnostics.chains import Chains
from posterity.diagnostics.convergence import compute_autocovariance
from posterity.exceptions import PosterityError

MIN_DRAWS = 100
_SIGNIFICANCE_LEVEL = 0.05
_BURN_IN_FALSE_POSITIVE_RATE = 0.002
_VALUES_PER_BATCH = 2**18


def run_stationarity_tests(chains: Chains, labels: list[str]) -> pd.DataFrame:
    """Return test results by (parameter, chain); NaN where the draws are constant or not finite."""
    chain_count, draw_count, _ = chains.values.shape
    if draw_count < MIN_DRAWS:
        raise PosterityError(
            f"Tests of stationarity need {MIN_DRAWS} draws in each chain, "
            f"and there are {draw_count}."
        )
    parts = []
    for series, ranges, center in _standardize_in_batches(chains, labels):
        starts, p_values = _run_heidelberger_welch(series)
        passes = p_values > _SIGNIFICANCE_LEVEL
        is_stationary = passes.any(axis=1)
        start_indices = np.where(is_stationary, passes.argmax(axis=1), len(starts) - 1)
        means, half_widths = np.full((2, len(series)), np.nan)
        for start in np.unique(starts[start_indices[is_stationary]]):
            rows = is_stationary & (starts[start_indices] == start)
            means[rows] = series[rows, start:].mean(axis=1)
            half_widths[rows] = 1.96 * np.sqrt(_estimate_variance_of_mean(series[rows, start:]))
        columns = {
            "geweke_z": _compute_geweke_z(series),
            "stationary": is_stationary,
            "start": np.where(is_stationary, starts[start_indices], np.nan),
            "p_value": p_values[np.arange(len(series)), start_indices],
            "mean": center + ranges * means,
            "half_width": ranges * half_widths,
        }
        parts.append(pd.DataFrame(columns))
    index = pd.MultiIndex.from_product([labels, range(chain_count)], names=["parameter", "chain"])
    return pd.concat(parts).set_axis(index)


def estimate_burn_in(chains: Chains, labels: list[str]) -> int | None:
    """Return the shortest burn-in, in draws, after which every chain of `labels` is stationary.

    The candidates are 0% to 40% of the chain in steps of 10%, with a Bonferroni correction over the
    series. The result is None if no candidate passes or the chains are too short.
    """
    if chains.values.shape[1] < MIN_DRAWS:
        return None
    tests = [
        _run_heidelberger_welch(series) for series, *_ in _standardize_in_batches(chains, labels)
    ]
    p_values = np.concatenate([batch_p_values for _, batch_p_values in tests])
    is_stationary = ~(p_values < _BURN_IN_FALSE_POSITIVE_RATE / len(p_values)).any(axis=0)
    return int(tests[0][0][is_stationary.argmax()]) if is_stationary.any() else None


def _standardize_in_batches(
    chains: Chains, labels: list[str]
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Return batches of (series, ranges, centers), with a row per chain of each parameter.

    `series` has shape (rows, draws) and equals (draws - center) / range.
    """
    series = chains.get_parameter_draws(labels).reshape(-1, chains.values.shape[1])
    with np.errstate(all="ignore"):
        ranges, center = np.ptp(series, axis=1), series[:, -1].copy()
        series -= center[:, None]
        series /= ranges[:, None]
    series[~np.isfinite(ranges)] = np.nan
    split_indices = np.arange(0, len(series), max(1, _VALUES_PER_BATCH // series.shape[1]))[1:]
    return list(
        zip(*(np.split(array, split_indices) for array in (series, ranges, center)), strict=True)
    )


def _compute_geweke_z(series: np.ndarray) -> np.ndarray:
    """Return the z-score of the first 10% against the last 50% of each row (Geweke 1992)."""
    length = series.shape[1]
    first = series[:, : math.ceil(1 + 0.1 * (length - 1))]
    last = series[:, (length - 1) // 2 :]
    with np.errstate(all="ignore"):
        error = np.sqrt(_estimate_variance_of_mean(first) + _estimate_variance_of_mean(last))
        return (first.mean(axis=1) - last.mean(axis=1)) / error


def _run_heidelberger_welch(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return 5 start indices and the p-values, (rows, 5), of `series`, (rows, draws), from each.

    The statistic is Cramer and von Mises's, on the Brownian bridge of partial sums (Heidelberger
    and Welch 1983).
    """
    length = series.shape[1]
    starts = -(-np.arange(5) * length // 10)
    second_half = series[:, (length - 1) // 2 :]
    spectrum = _estimate_variance_of_mean(second_half) * second_half.shape[1]
    test_statistics = []
    with np.errstate(all="ignore"):
        for segment in (series[:, start:] for start in starts):
            bridge = np.cumsum(segment - segment.mean(axis=1, keepdims=True), axis=1)
            test_statistics.append(np.vecdot(bridge, bridge) / segment.shape[1] ** 2 / spectrum)
    return starts, _compute_cramer_von_mises_sf(np.column_stack(test_statistics))


def _compute_cramer_von_mises_sf(statistic: np.ndarray) -> np.ndarray:
    """Return the upper tail probability of `statistic`, by Anderson and Darling's series (1952).

    coda sums four terms, too few for a large statistic, and so passes the least stationary chains.
    """
    statistic = np.clip(statistic, 1e-3, 6.0)[..., None]
    k = np.arange(16)
    u = (4 * k + 1) ** 2 / (16 * statistic)
    weights = np.exp(gammaln(k + 0.5) - gammaln(k + 1)) * np.sqrt((4 * k + 1) / np.pi**3)
    terms = weights / np.sqrt(statistic) * np.exp(-2 * u) * kve(0.25, u)
    return np.maximum(1 - terms.sum(axis=-1), 0)


def _estimate_variance_of_mean(series: np.ndarray) -> np.ndarray:
    """Return the variance of the mean of each row of `series`, (rows, draws).

    It is S(0) / draws, where S is the spectral density of the autoregression with the lowest AIC,
    fitted by the Levinson-Durbin recursion.
    """
    row_count, length = series.shape
    max_order = min(length - 1, int(10 * math.log10(length)))
    covariances = compute_autocovariance(series - series.mean(axis=1, keepdims=True), max_order + 1)
    coefficients = np.zeros((row_count, 0))
    variances, sums = [covariances[:, 0]], [np.zeros(row_count)]
    with np.errstate(all="ignore"):
        for order in range(1, max_order + 1):
            explained = np.vecdot(coefficients, covariances[:, order - 1 : 0 : -1])
            partial = ((covariances[:, order] - explained) / variances[-1])[:, None]
            coefficients = np.hstack([coefficients - partial * coefficients[:, ::-1], partial])
            variances.append(variances[-1] * (1 - partial[:, 0] ** 2))
            sums.append(coefficients.sum(axis=1))
        best_order = np.argmin(
            length * np.log(np.transpose(variances)) + 2 * np.arange(max_order + 1), axis=1
        )
        variance, total = (
            np.array(values)[best_order, np.arange(row_count)] for values in (variances, sums)
        )
        return np.where(
            variances[0] == 0, 0, variance / (length - best_order - 1) / (1 - total) ** 2
        )
