"""Brute-force posteriors, independent of the package, and z-scores of draws against them."""

from dataclasses import dataclass

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import log_expit

_PROBABILITIES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


@dataclass
class Marginal:
    """Sorted `values` with their `weights`. `size` is the effective sample size of the weights."""

    values: np.ndarray
    weights: np.ndarray
    size: float = np.inf

    @property
    def mean(self):
        return self.weights @ self.values

    @property
    def sd(self):
        return np.sqrt(self.weights @ (self.values - self.mean) ** 2)

    def compute_quantiles(self, probabilities):
        return np.interp(probabilities, np.cumsum(self.weights) - self.weights / 2, self.values)

    def compute_max_z_score(self, draws):
        """Return the largest z-score of the empirical CDF of `draws` at five quantiles."""
        is_below = (draws <= self.compute_quantiles(_PROBABILITIES)[:, None, None]).astype(float)
        variances = _PROBABILITIES * (1 - _PROBABILITIES)
        variances *= 1 / array_stats.ess(is_below, method="mean") + 1 / self.size
        return np.max(np.abs(is_below.mean(axis=(1, 2)) - _PROBABILITIES) / np.sqrt(variances))


def compute_max_z_score(fit, truth):
    return np.max(
        [marginal.compute_max_z_score(fit.chains[label]) for label, marginal in truth.items()]
    )


def integrate_on_grid(log_density, axes):
    """Return each label's marginal. `log_density` takes open grids of `axes`, in order."""
    logp = log_density(*np.ix_(*axes.values()))
    mass = np.exp(logp - logp.max())
    for widths in np.ix_(*map(np.gradient, axes.values())):
        mass = mass * widths
    marginals = {}
    for index, (label, axis) in enumerate(axes.items()):
        weights = np.moveaxis(mass, index, 0).reshape(len(axis), -1).sum(axis=1) / mass.sum()
        assert weights[[0, -1]].max() < 2e-4, f"the grid truncates {label}"
        marginals[label] = Marginal(axis, weights)
    return marginals


def build_weighted_marginals(points, log_weights, labels):
    """Return marginals from importance sampling, or from a long run of another sampler."""
    weights = np.exp(log_weights - log_weights.max())
    weights /= weights.sum()
    orders = np.argsort(points, axis=0).T
    return {
        label: Marginal(column[order], weights[order], 1 / (weights @ weights))
        for label, column, order in zip(labels, points.T, orders, strict=True)
    }


def build_sinh_axis(center, width, max_distance, count=301):
    """Return an axis that is dense within `width` of `center` and extends to `max_distance`."""
    return center + width * np.sinh(np.linspace(-1, 1, count) * np.arcsinh(max_distance / width))


def build_logistic_likelihood(x, y):
    """The log likelihood of an intercept and a slope."""
    return lambda a, b: sum(log_expit((2 * t - 1) * (a + b * v)) for v, t in zip(x, y, strict=True))


def build_local_level_likelihood(y, first_mean, first_sd):
    """The log likelihood of a local-level model's noise and step sds, from its dense covariance."""
    steps = np.arange(len(y))
    eigenvalues, basis = np.linalg.eigh(np.minimum.outer(steps, steps))
    centred, ones = (np.asarray(y) - first_mean) @ basis, basis.sum(axis=0)

    def log_likelihood(sigma, sigma_rw):
        precisions = 1 / (sigma[..., None] ** 2 + sigma_rw[..., None] ** 2 * eigenvalues.clip(0))
        level_precision = 1 / first_sd**2 + precisions @ ones**2
        squares = precisions @ centred**2 - (precisions @ (ones * centred)) ** 2 / level_precision
        return (
            np.log(precisions).sum(axis=-1) - np.log(level_precision * first_sd**2) - squares
        ) / 2

    return log_likelihood
