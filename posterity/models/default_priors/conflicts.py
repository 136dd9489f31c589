"""Detects default priors that the data contradict, from posterior draws alone."""

import numpy as np

from posterity.models.priors import Prior

# The minimum drop from the prior's maximum log density: 2.8 sds of a Normal.
_MIN_LOG_DENSITY_DROP = 4.0
_MIN_SHIFT = 0.25
_GRID = np.geomspace(1e-3, 1e3, 61)


def has_prior_conflict(prior: Prior, draws: np.ndarray) -> bool:
    """Return whether `draws` lie in the tail of `prior`, and it moves them by a quarter of an sd.

    The shift is the derivative of the posterior mean with respect to the power of the prior
    (Kallioinen et al. 2024, Statistics and Computing 34). Scales are judged on the log scale.
    """
    log_densities = prior.log_density(draws)
    shift = np.mean((draws - draws.mean()) * (log_densities - log_densities.mean()))
    if not abs(shift) > _MIN_SHIFT * draws.std():
        return False
    if prior.support == "real":
        return bool(prior.log_density(prior.centre) - log_densities.mean() > _MIN_LOG_DENSITY_DROP)
    grid = prior.width * _GRID
    max_log_density = np.max(prior.log_density(grid) + np.log(grid))
    return bool(max_log_density - np.median(log_densities + np.log(draws)) > _MIN_LOG_DENSITY_DROP)
