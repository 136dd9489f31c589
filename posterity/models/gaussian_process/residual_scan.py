"""A multiscale score test for spatial correlation in residuals."""

import math

import numpy as np

_MIN_Z_SCORE = 4.0
# A shorter lengthscale costs over a nat for each cell, and gains half this ratio in nats.
_MIN_CELL_SIGNAL_TO_NOISE = 0.5
_MAX_CELLS_PER_AXIS = 2**20


def find_correlated_width(
    sites: np.ndarray, residuals: np.ndarray, field_variance: float
) -> float | None:
    """Return the cell width at which residuals that share a grid cell are most clearly correlated.

    None if no correlation is both significant and strong enough to move the lengthscale of a field
    that has `field_variance` over the sites.
    """
    offsets, squares = sites - sites.min(axis=0), residuals**2
    extent, distinct_count = offsets.max(), len(np.unique(sites, axis=0))
    best_z_score, best_width = _MIN_Z_SCORE, None
    for cells_per_axis in 2 ** np.arange(1, math.log2(_MAX_CELLS_PER_AXIS), 0.5):
        indices = (offsets * (cells_per_axis / extent)).astype(np.int64)
        keys = indices @ _MAX_CELLS_PER_AXIS ** np.arange(sites.shape[1])
        _, cells, counts = np.unique(keys, return_inverse=True, return_counts=True)
        # The sum of products over pairs in one cell, and its variance under independence.
        statistic = (np.bincount(cells, residuals) ** 2).sum() - squares.sum()
        variance = 2 * ((np.bincount(cells, squares) ** 2).sum() - squares @ squares)
        pair_count = counts @ (counts - 1)
        if pair_count and variance > 0 and (z := statistic / math.sqrt(variance)) > best_z_score:
            covariance = statistic / pair_count
            signal_to_noise = covariance * (1 + pair_count / len(sites)) / squares.mean()
            if signal_to_noise > _MIN_CELL_SIGNAL_TO_NOISE or covariance > field_variance / 4:
                best_z_score, best_width = z, float(extent / cells_per_axis)
        if len(counts) == distinct_count:
            break
    return best_width
