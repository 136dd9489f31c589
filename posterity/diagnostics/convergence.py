"""R-hat, effective sample sizes and Monte Carlo error (Vehtari et al. 2021, Bayesian Analysis 16).

The values are ArviZ's, and are tested against it. ArviZ takes one parameter at a time, which costs
more than drawing from a small model; here parameters go in batches, and share one sort.
The upper tail's indicator is x >= q where ArviZ's is x <= q, which misses a tied maximum.
"""

from functools import lru_cache

import numpy as np
import pandas as pd
from scipy.special import ndtri

from posterity._utils.parallel import map_in_threads
from posterity.diagnostics.chains import Chains, make_labels_unique

STATISTIC_COLUMNS = ["mcse_mean", "ess_bulk", "ess_tail", "r_hat"]
MIN_DRAWS = 4
_TAIL_PERCENT = 5
# A batch of this many numbers stays in cache.
_VALUES_PER_BATCH = 2**15
# Well-mixed chains need at most this many lags, for which direct sums are faster than an FFT.
_MAX_DIRECT_LAGS = 16


def compute_convergence_table(chains: Chains, labels: list[str] | None = None) -> pd.DataFrame:
    """Return `STATISTIC_COLUMNS` by label. Undefined values are NaN, unlike some of ArviZ's."""
    labels = list(chains.labels) if labels is None else list(make_labels_unique(labels))
    return pd.DataFrame(
        compute_convergence_statistics(chains.get_parameter_draws(labels)),
        labels,
        STATISTIC_COLUMNS,
    )


def compute_convergence_statistics(values: np.ndarray) -> np.ndarray:
    """Return the `STATISTIC_COLUMNS` of `values`, (parameters, chains, draws), by parameter."""
    parameter_count, chain_count, draw_count = values.shape
    table = np.full((parameter_count, len(STATISTIC_COLUMNS)), np.nan)
    if draw_count < MIN_DRAWS:
        return table
    with np.errstate(all="ignore"):
        ranges = np.ptp(values, axis=(1, 2))
    defined = np.flatnonzero(np.isfinite(ranges) & (ranges > 0))
    batch_size = max(1, _VALUES_PER_BATCH // (chain_count * draw_count))

    def fill_batch(indices: np.ndarray) -> None:
        table[indices] = _compute_batch_statistics(values[indices], ranges[indices])

    map_in_threads(
        fill_batch,
        [defined[start : start + batch_size] for start in range(0, len(defined), batch_size)],
    )
    return table


def compute_ess(values: np.ndarray) -> np.ndarray:
    """Return the split-chain ESS of the mean of `values`, (..., chains, draws)."""
    values = np.asarray(values, dtype=float)
    if values.shape[-1] < MIN_DRAWS:
        return np.full(values.shape[:-2], np.nan)
    with np.errstate(all="ignore"):
        return _compute_geyer_ess(_split_chains(values.reshape(-1, *values.shape[-2:]))).reshape(
            values.shape[:-2]
        )


def compute_folded_ess(values: np.ndarray) -> np.ndarray:
    """Return the bulk ESS of |values - median|, for `values`, (parameters, chains, draws)."""
    medians = np.array([np.median(draws) for draws in values])
    statistics = compute_convergence_statistics(np.abs(values - medians[:, None, None]))
    return statistics[:, STATISTIC_COLUMNS.index("ess_bulk")]


def compute_autocovariance(centered: np.ndarray, lags: int) -> np.ndarray:
    """Return the autocovariance of zero-mean series, (..., draws), at lags 0 to `lags` - 1."""
    length = centered.shape[-1]
    if lags <= _MAX_DIRECT_LAGS:
        sums = [
            np.vecdot(centered[..., lag:], centered[..., : length - lag]) for lag in range(lags)
        ]
        return np.stack(sums, axis=-1) / length
    from scipy import fft

    fft_length = fft.next_fast_len(length + lags, real=True)
    spectrum = fft.rfft(centered, fft_length)
    return fft.irfft(spectrum.real**2 + spectrum.imag**2, fft_length)[..., :lags] / length


@np.errstate(all="ignore")
def _compute_batch_statistics(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    parameter_count, chain_count, draw_count = values.shape
    halves = _split_chains(values)
    flat = halves.reshape(parameter_count, -1)
    # Flat indices into the batch, since indexing one axis is several times faster than two.
    offsets = np.arange(parameter_count)[:, None] * flat.shape[1]
    order = np.argsort(flat) + offsets
    ordered = flat.take(order)
    scores = _compute_normal_scores(ordered, order).reshape(halves.shape)

    middle = flat.shape[1] // 2
    median = ordered[:, middle - 1 : middle + 1].mean(axis=1, keepdims=True)
    r_hat = np.full(parameter_count, np.nan)
    if chain_count > 1:
        distances = np.abs(ordered - median)
        # The distances decrease and then increase, and a stable sort merges two runs in one pass.
        merged = np.argsort(distances, kind="stable") + offsets
        folded = _compute_normal_scores(distances.take(merged), order.take(merged))
        r_hat = np.fmax(_compute_r_hat(scores), _compute_r_hat(folded.reshape(halves.shape)))

    all_sorted = np.sort(values.reshape(parameter_count, -1)) if draw_count % 2 else ordered
    # Whichever draws lie at or below an interpolated quantile lie at or below its lower neighbour.
    tail_index = _TAIL_PERCENT * (chain_count * draw_count - 1) // 100
    lower, upper = all_sorted[:, [tail_index, -1 - tail_index]].T[..., None, None]
    series = np.empty((4, *halves.shape))
    # In units of the range, so that no square overflows or underflows.
    series[0] = (halves - median[..., None]) / ranges[:, None, None]
    series[1], series[2], series[3] = scores, halves <= lower, halves >= upper
    mean_ess, bulk_ess, *tail_ess = _compute_geyer_ess(
        series.reshape(-1, *halves.shape[1:])
    ).reshape(4, parameter_count)
    sd = np.std(values / ranges[:, None, None], axis=(1, 2), ddof=1) * ranges
    return np.column_stack([sd / np.sqrt(mean_ess), bulk_ess, np.minimum(*tail_ess), r_hat])


def _split_chains(values: np.ndarray) -> np.ndarray:
    """Return a copy with each chain split in half, so that a trend raises R-hat."""
    half = values.shape[-1] // 2
    return np.concatenate([values[..., :half], values[..., -half:]], axis=-2)


def _compute_normal_scores(ordered: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return rank-normalised values in the original order. Ties get their mean rank.

    `ordered`, (parameters, draws), is sorted by row, and `order` holds its original flat indices.
    """
    length = ordered.shape[1]
    table, scores = _tabulate_normal_scores(length), np.empty(order.size)
    scores[order] = table[::2]
    # Runs of equal neighbours, as their first and last flat indices.
    is_tied = np.zeros(ordered.shape, dtype=bool)
    np.equal(ordered[:, 1:], ordered[:, :-1], out=is_tied[:, 1:])
    first, last = np.flatnonzero(np.diff(is_tied.ravel(), append=False)).reshape(-1, 2).T
    sizes = last - first + 1
    members = np.repeat(first - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())
    scores[order.take(members)] = np.repeat(table[first % length + last % length], sizes)
    return scores


@lru_cache(4)
def _tabulate_normal_scores(length: int) -> np.ndarray:
    """Return ndtri((rank - 3/8) / (length + 1/4)) for rank = 1, 1.5, 2, ..., `length`."""
    lower = ndtri((np.arange(2, length + 2) / 2 - 3 / 8) / (length + 1 / 4))
    return np.concatenate([lower, -lower[-2::-1]])


def _compute_r_hat(halves: np.ndarray) -> np.ndarray:
    """Return sqrt(B / (n W) + (n - 1) / n) for `halves`, (parameters, half-chains, n)."""
    length, means = halves.shape[-1], halves.mean(axis=-1)
    centered = halves - means[..., None]
    within = np.vecdot(centered, centered).mean(axis=-1) / (length - 1)
    return np.sqrt(means.var(axis=-1, ddof=1) / within + (length - 1) / length)


def _compute_geyer_ess(series: np.ndarray) -> np.ndarray:
    """Return the ESS by Geyer's initial monotone sequence.

    `series`, (count, chains, draws), is centred in place.
    """
    series_count, chain_count, length = series.shape
    total_draws, means = chain_count * length, series.mean(axis=-1)
    series -= means[..., None]
    between = means.var(axis=-1, ddof=1)
    autocorrelation_times, pending = np.empty(series_count), np.arange(series_count)
    max_lags = 2 * max((length - 1) // 2, 1)
    for lags in (min(_MAX_DIRECT_LAGS, max_lags), min(max(length // 8 * 2, 2), max_lags), max_lags):
        covariances = compute_autocovariance(series, lags).mean(axis=1)
        within, total = covariances[:, :1] * length / (length - 1), covariances[:, 0] + between
        correlations = 1 - (within - covariances) / total[:, None]
        correlations[:, 0] = 1
        estimates, is_truncated = _sum_autocorrelations(correlations)
        autocorrelation_times[pending] = np.where(total == 0, 1, estimates)
        needs_more_lags = ~is_truncated & (total > 0)
        if not needs_more_lags.any():
            break
        series, between, pending = (
            series[needs_more_lags],
            between[needs_more_lags],
            pending[needs_more_lags],
        )
    return total_draws / np.maximum(autocorrelation_times, 1 / np.log10(total_draws))


def _sum_autocorrelations(correlations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's autocorrelation time, and whether a nonpositive pair truncated its sum.

    `correlations` has shape (series, lags), with an even number of lags starting at 0.
    """
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    is_nonpositive = pairs <= 0
    is_truncated = is_nonpositive.any(axis=1)
    last_pair = np.where(is_truncated, is_nonpositive.argmax(axis=1), pairs.shape[1] - 1)
    rows, is_kept = np.arange(len(pairs)), np.arange(pairs.shape[1]) < last_pair[:, None]
    total = (np.minimum.accumulate(pairs, axis=1) * is_kept).sum(axis=1)
    even_term = correlations[rows, 2 * last_pair]
    return 2 * total - 1 + np.where(
        pairs[rows, last_pair] < 0, np.maximum(even_term, 0), even_term
    ), is_truncated
