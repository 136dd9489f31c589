"""The joint density of coefficients under the regularised horseshoe, by quadrature."""

from collections.abc import Sequence

import numpy as np
from scipy.special import gammainccinv, logsumexp

from posterity.models.priors.shared import Horseshoe

_LOG_GLOBAL_SCALES = np.arange(-9, 12, 0.25)
_LOG_LOCAL_SCALES = np.arange(-30, 30, 0.5)
_SLAB_PROBABILITIES, _SLAB_WEIGHTS = np.polynomial.legendre.leggauss(16)
_GRID_STEP = 0.1


def compute_horseshoe_log_density(priors: Sequence[Horseshoe], draws: np.ndarray) -> np.ndarray:
    """Return log p(beta) for `draws` (coefficients, draws), with tau, lambda and c integrated out.

    Given tau and c the coefficients are independent, and each one's log density is interpolated
    from a table over log|beta / scale|.
    """
    scales, slab_scales = np.array([(prior.scale, prior.slab_scale) for prior in priors], float).T
    half_df = priors[0].slab_df / 2
    slab_variances = half_df / gammainccinv(half_df, (_SLAB_PROBABILITIES + 1) / 2)
    log_weights = np.add.outer(
        np.log(_compute_half_cauchy_weights(_LOG_GLOBAL_SCALES)), np.log(_SLAB_WEIGHTS / 2)
    )
    total = np.tile(log_weights.ravel(), (draws.shape[1], 1))
    log_sizes = np.log(np.maximum(np.abs(draws) / scales[:, None], 1e-10))
    # Default scales share one ratio, and so one table.
    log_ratios = np.log(slab_scales / scales).round(3)
    for log_ratio in np.unique(log_ratios):
        positions = log_sizes[log_ratios == log_ratio] / _GRID_STEP
        nodes = np.arange(np.floor(positions.min()), np.ceil(positions.max()) + 1)
        table = _tabulate_log_densities(
            np.exp(nodes * _GRID_STEP), np.exp(2 * log_ratio) * slab_variances
        )
        total += sum(np.maximum(1 - np.abs(row[:, None] - nodes), 0) for row in positions) @ table
    return logsumexp(total, axis=1) - np.log(scales).sum()


def _compute_half_cauchy_weights(log_values: np.ndarray) -> np.ndarray:
    return (log_values[1] - log_values[0]) / (np.pi * np.cosh(log_values))


def _tabulate_log_densities(sizes: np.ndarray, slab_variances: np.ndarray) -> np.ndarray:
    """Return log p(size | tau, slab variance) at unit scale, as (sizes, taus * slab variances)."""
    # The nodes are those of tau * lambda, so that the Normal densities serve every tau.
    precisions = np.add.outer(np.exp(-2 * _LOG_LOCAL_SCALES), 1 / slab_variances)
    densities = np.sqrt(precisions / (2 * np.pi)) * np.exp(
        -precisions * sizes[:, None, None] ** 2 / 2
    )
    weights = [_compute_half_cauchy_weights(_LOG_LOCAL_SCALES - tau) for tau in _LOG_GLOBAL_SCALES]
    return np.log(np.maximum(np.array(weights) @ densities, 1e-300)).reshape(len(sizes), -1)
