"""The conditional posterior of the field, given the data and each parameter draw.

Draws with similar lengthscales are binned at their geometric mean, so that they share an
eigendecomposition. Bins are 1/6 of a posterior sd wide, which omits about 1/400 of the
lengthscale's variance.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity._utils.parallel import limit_blas_threads, map_in_threads
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.kernels import JITTER
from posterity.models.gaussian_process.likelihood import MarginalLikelihood
from posterity.models.model import Values

_BINS_PER_SD = 6


@dataclass(frozen=True, eq=False)
class _Bin:
    """Draws that share a lengthscale, in units of each draw's sigma_gp.

    `precisions` and `residuals` have shape (eigenvectors, draws).
    """

    index: int
    draw_indices: np.ndarray
    lengthscale: float
    vectors: np.ndarray
    noise_variances: np.ndarray
    precisions: np.ndarray
    residuals: np.ndarray


@dataclass(frozen=True, eq=False)
class ConditionalField:
    field: Field
    likelihood: MarginalLikelihood
    """The likelihood with no coefficient marginalised."""
    values: Values

    @cached_property
    def noise_variances(self) -> np.ndarray:
        """The noise variance of each draw, including jitter."""
        return self.values["sigma"] ** 2 + JITTER * self.values["sigma_gp"] ** 2

    def _map_bins(
        self, row_count: int, compute_bin: Callable[[_Bin], tuple[np.ndarray, ...]]
    ) -> np.ndarray:
        """Gather up to two outputs of `compute_bin` over all bins, shape (2, row_count, draws)."""
        log_lengthscales, amplitudes = np.log(self.values["lengthscale"]), self.values["sigma_gp"]
        beta = self.values["beta"]
        weights = self.likelihood.r_factor @ np.vstack([-beta, np.ones(beta.shape[1])]) / amplitudes
        bin_indices = np.unique(
            np.round(log_lengthscales * _BINS_PER_SD / (log_lengthscales.std() + 1e-9)),
            return_inverse=True,
        )[1]
        results = np.empty((2, row_count, len(log_lengthscales)))

        def fill_bin(bin_index: int) -> None:
            draw_indices = np.flatnonzero(bin_indices == bin_index)
            lengthscale, noise_ratios = (
                float(np.exp(log_lengthscales[draw_indices].mean())),
                self.noise_variances[draw_indices] / amplitudes[draw_indices] ** 2,
            )
            eigenvalues, vectors = self.likelihood.correlation.eigendecompose(lengthscale)
            residuals = vectors.T @ self.likelihood.rows @ weights[:, draw_indices]
            precisions = 1 / np.add.outer(eigenvalues, noise_ratios)
            outputs = compute_bin(
                _Bin(
                    bin_index,
                    draw_indices,
                    lengthscale,
                    vectors,
                    noise_ratios,
                    precisions,
                    residuals,
                )
            )
            for result, output in zip(results, outputs, strict=False):
                result[:, draw_indices] = output

        with limit_blas_threads():
            map_in_threads(fill_bin, list(range(bin_indices.max() + 1)))
        return results

    def compute_moments(self, sites: np.ndarray) -> np.ndarray:
        """Return the field's conditional means and variances, shape (2, sites, draws).

        mean = k'(K + noise)^-1 (y - X beta),   variance = k(x, x) - k'(K + noise)^-1 k
        """

        def compute_bin(draw_bin: _Bin) -> tuple[np.ndarray, np.ndarray]:
            cross_covariance, prior_variances = self.field.compute_covariances(
                self.likelihood.correlation, draw_bin.lengthscale, sites
            )
            cross_covariance, amplitudes = (
                cross_covariance @ draw_bin.vectors,
                self.values["sigma_gp"][draw_bin.draw_indices],
            )
            variances = np.maximum(
                prior_variances[:, None] - cross_covariance**2 @ draw_bin.precisions, 0
            )
            return cross_covariance @ (
                draw_bin.residuals * draw_bin.precisions
            ) * amplitudes, variances * amplitudes**2

        return self._map_bins(len(sites), compute_bin)

    def sample_field(self, sites: np.ndarray, seed: int) -> np.ndarray:
        """Return joint draws at `sites`, shape (sites, draws), by Matheron's rule.

        f | y = f + k'(K + noise)^-1 (y - X beta - f(rows) - e),   f and e drawn from the prior
        """

        def compute_bin(draw_bin: _Bin) -> tuple[np.ndarray]:
            correlation, rng = (
                self.likelihood.correlation,
                np.random.default_rng([seed, 7, draw_bin.index]),
            )
            noise = np.sqrt(draw_bin.noise_variances) * rng.standard_normal(
                draw_bin.residuals.shape
            )
            site_draws, row_draws = self.field.sample_prior(
                correlation, draw_bin.lengthscale, sites, len(noise.T), rng
            )
            weighted_residuals = (
                draw_bin.residuals - draw_bin.vectors.T @ row_draws - noise
            ) * draw_bin.precisions
            cross_covariance = self.field.compute_covariances(
                correlation, draw_bin.lengthscale, sites
            )[0]
            return (
                (site_draws + cross_covariance @ (draw_bin.vectors @ weighted_residuals))
                * self.values["sigma_gp"][draw_bin.draw_indices],
            )

        return self._map_bins(len(sites), compute_bin)[0]

    def compute_loo_residuals(
        self, row_indices: np.ndarray, residuals: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the leave-one-out residuals and predictive variances, each (rows, draws).

        `residuals` is y - X beta at the fitted rows `row_indices`, shape (rows, draws).
        """
        if len(self.likelihood.noise_rows):
            means, variances = self.compute_moments(self.field.sites[row_indices])
            unexplained = 1 - variances / self.noise_variances
            return (residuals - means) / unexplained, self.noise_variances / unexplained

        def compute_bin(draw_bin: _Bin) -> tuple[np.ndarray, np.ndarray]:
            # This form avoids the subtraction, which cancels as the noise tends to zero.
            vectors, amplitudes = (
                draw_bin.vectors[row_indices],
                self.values["sigma_gp"][draw_bin.draw_indices],
            )
            variances = 1 / (vectors**2 @ draw_bin.precisions)
            loo_residuals = vectors @ (draw_bin.residuals * draw_bin.precisions) * variances
            return loo_residuals * amplitudes, variances * amplitudes**2

        loo_residuals, variances = self._map_bins(len(row_indices), compute_bin)
        return loo_residuals, variances
