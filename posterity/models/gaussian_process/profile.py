"""The profile likelihood of the lengthscale."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.models.gaussian_process.basis import BasisField
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.kernels import JITTER
from posterity.models.gaussian_process.likelihood import SCALE_LABELS
from posterity.models.priors import Prior

_LOG_RATIO_RANGE = (math.log(1e-7), -math.log(JITTER))
_RATIO_GRID_SIZE, _RATIO_GRID_ROUNDS = 21, 3
# The log likelihood gain over a noise-only model above which the field counts as detected.
_MIN_DETECTABLE_GAIN = 4.0


@dataclass(frozen=True, eq=False)
class Estimate:
    """The sigma and sigma_gp that maximise the posterior density at one lengthscale."""

    scales: np.ndarray
    """sigma, sigma_gp and the lengthscale."""
    log_likelihood: float
    log_posterior: float
    posterior_variance: float
    """The field's posterior variance, averaged over the rows and divided by sigma^2."""
    is_detected: bool
    """Whether the field fits clearly better than noise alone."""
    coefficients: np.ndarray
    weights: np.ndarray
    """The posterior mean of the basis weights; empty for an exact field."""

    @property
    def lengthscale(self) -> float:
        return float(self.scales[2])


@dataclass(frozen=True, eq=False)
class ProfileLikelihood:
    field: Field
    columns: np.ndarray
    """An orthonormal basis of the fixed terms, then the response."""
    priors: Mapping[str, Prior | float]

    @cached_property
    def _products(self) -> tuple[np.ndarray, np.ndarray]:
        assert isinstance(self.field, BasisField)
        return self.field.compute_cross_products(self.columns)

    def _decompose(self, lengthscale: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the correlation's eigenvalues, the projected `columns`, and the map to weights."""
        if not isinstance(self.field, BasisField):
            values, vectors = self.field.reduce_rows(self.columns)[0].eigendecompose(lengthscale)
            return values, (vectors * np.sqrt(values)).T @ self.columns, vectors[:0]
        gram, products = self._products
        sds = self.field.kernel.compute_spectral_sds(
            self.field.frequencies, lengthscale, self.field.dimension_count
        )
        values, vectors = np.linalg.eigh(gram * np.outer(sds, sds))
        vectors *= sds[:, None]
        return np.maximum(values, 0), vectors.T @ products, vectors

    def maximize(self, lengthscale: float) -> Estimate:
        """Return the estimate at `lengthscale`, by grid refinement of (sigma_gp / sigma)^2."""
        eigenvalues, projections, to_weights = self._decompose(lengthscale)
        row_count, gram = len(self.columns), self.columns.T @ self.columns
        noise_prior, amplitude_prior = (self.priors[name] for name in SCALE_LABELS[:2])

        def evaluate(ratio: float) -> Estimate:
            gains = ratio / (1 + ratio * eigenvalues)
            products = gram - (projections.T * gains) @ projections
            # The ridge dominates rounding error where the field absorbs a column.
            ridge = 1e-12 * np.eye(len(products) - 1)
            coefficients = np.linalg.solve(products[:-1, :-1] + ridge, products[:-1, -1])
            contrast = np.append(-coefficients, 1)
            sum_of_squares = max(contrast @ products @ contrast, 1e-14 * gram[-1, -1], 1e-200)
            sigma = math.sqrt(sum_of_squares / row_count)
            if not isinstance(noise_prior, Prior):
                sigma = noise_prior or sigma
            elif not isinstance(amplitude_prior, Prior):
                sigma = amplitude_prior / math.sqrt(ratio)
            scales = np.array([sigma, sigma * math.sqrt(ratio), lengthscale])
            log_likelihood = -row_count * math.log(sigma) - sum_of_squares / (2 * sigma**2)
            log_likelihood -= np.log1p(ratio * eigenvalues).sum() / 2
            is_detected = log_likelihood > self._noise_log_likelihood + _MIN_DETECTABLE_GAIN
            return Estimate(
                scales,
                log_likelihood,
                log_likelihood + self._compute_log_prior(scales),
                gains @ eigenvalues / row_count,
                is_detected,
                coefficients,
                to_weights @ (gains * (projections @ contrast)),
            )

        if not (isinstance(noise_prior, Prior) or isinstance(amplitude_prior, Prior)):
            return evaluate(1 / ((noise_prior / amplitude_prior) ** 2 + JITTER))
        low, high = _LOG_RATIO_RANGE
        for _ in range(_RATIO_GRID_ROUNDS):
            grid = np.linspace(low, high, _RATIO_GRID_SIZE)
            estimates = [evaluate(ratio) for ratio in np.exp(grid)]
            best = int(np.argmax([estimate.log_posterior for estimate in estimates]))
            low, high = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        return estimates[best]

    @cached_property
    def _noise_log_likelihood(self) -> float:
        fixed_terms, response = self.columns[:, :-1], self.columns[:, -1]
        variance = np.mean((response - fixed_terms @ (fixed_terms.T @ response)) ** 2)
        return -len(response) * (math.log(max(variance, 1e-200)) + 1) / 2

    def _compute_log_prior(self, scales: np.ndarray) -> float:
        """Return the prior density of the logs of the free scales."""
        return sum(
            float(prior.log_density(value)) + math.log(value)
            for name, value in zip(SCALE_LABELS, scales, strict=True)
            if isinstance(prior := self.priors[name], Prior)
        )

    def scan(self, shortest: float, longest: float, refinements: int = 0) -> list[Estimate]:
        """Return estimates at lengthscales a factor of 2 apart, and closer around the best."""
        if not isinstance(prior := self.priors["lengthscale"], Prior):
            return [self.maximize(prior)]
        grid = shortest * 2.0 ** np.arange(max(math.log2(longest / shortest), 0) + 0.5)
        estimates = [self.maximize(lengthscale) for lengthscale in grid]
        # A narrow prior may lie between the grid's values, or beyond them.
        if 0 < prior.width < prior.centre / 2:
            estimates.append(self.maximize(prior.centre))
        for factor in 2 ** (0.5 ** np.arange(1, refinements + 1)):
            best = get_best(estimates).lengthscale
            estimates += [self.maximize(best / factor), self.maximize(best * factor)]
        return sorted(estimates, key=lambda estimate: estimate.lengthscale)

    def compute_residuals(self, estimate: Estimate) -> np.ndarray:
        """Return the response less the fixed terms and the posterior mean of a basis field."""
        assert isinstance(self.field, BasisField)
        fitted = [features @ estimate.weights for _, features in self.field.iterate_features()]
        return self.columns @ np.append(-estimate.coefficients, 1) - np.concatenate(fitted)


def get_best(estimates: Sequence[Estimate]) -> Estimate:
    return max(estimates, key=lambda estimate: estimate.log_posterior)


def find_peaks(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Return the local maxima of estimates that are sorted by lengthscale, the highest first."""
    values = np.pad([estimate.log_posterior for estimate in estimates], 1, constant_values=-np.inf)
    indices = np.flatnonzero(values[1:-1] >= np.maximum(values[:-2], values[2:]))
    return sorted(
        (estimates[index] for index in indices.tolist()),
        key=lambda estimate: -estimate.log_posterior,
    )
