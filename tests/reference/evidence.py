"""Reference marginal likelihoods, independent of the package: closed forms and grid sums."""

from functools import cache

import numpy as np
from scipy import stats
from scipy.special import log_expit, logsumexp

from tests.support import load_table


def compute_nig_evidence(matrix, y, spread=100, a=3, b=100):
    """Under NIG with mean 0, the response is multivariate t."""
    shape = b / a * (np.eye(len(y)) + (matrix * spread) @ matrix.T)
    return stats.multivariate_t(np.zeros(len(y)), shape, 2 * a).logpdf(y)


def compute_logistic_log_density(intercept, slope, scale=100.0):
    """Log prior times likelihood of mtcars' vs ~ mpg, under Laplace priors."""
    cars = load_table("mtcars")
    log_joint = stats.laplace.logpdf(intercept, 0, 100) + stats.laplace.logpdf(slope, 0, scale)
    for x, y in zip(cars["mpg"], cars["vs"], strict=True):
        log_joint = log_joint + log_expit((2 * y - 1) * (intercept + slope * x))
    return log_joint


@cache
def integrate_logistic(low=-0.4, high=2.2, scale=100.0):
    """Return the slopes, the log joint on a (logit at mpg 20, slope) grid, and its log integral."""
    levels, edges = np.linspace(-5, 5, 201)[:, None], np.linspace(low, high, 801)
    slopes = (edges[1:] + edges[:-1]) / 2
    log_densities = compute_logistic_log_density(levels - 20 * slopes, slopes, scale)
    return slopes, log_densities, logsumexp(log_densities) + np.log(0.05 * (edges[1] - edges[0]))


def integrate_logistic_at(slope):
    """Return the log evidence and the maximum log joint density, with `slope` fixed."""
    log_densities = compute_logistic_log_density(np.linspace(-5, 5, 5001) - 20 * slope, slope)
    return logsumexp(log_densities) + np.log(0.002) - stats.laplace.logpdf(
        slope, 0, 100
    ), log_densities.max()
