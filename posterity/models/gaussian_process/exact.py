"""The exact Gaussian process, with a dense covariance matrix."""

import math
from typing import Any

import numpy as np
import scipy  # which loads its spatial and sparse parts only if a model has a gp term
from scipy.linalg import lapack

from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.field import Correlation, Field, Spectrum
from posterity.models.gaussian_process.kernels import JITTER, Kernel
from posterity.models.graph_spec import GraphComponent, Scope

MAX_SITES = 5_000


class ExactField(Field):
    def reduce_rows(self, columns: np.ndarray) -> tuple[Correlation, np.ndarray, np.ndarray]:
        distances = scipy.spatial.distance.cdist(self.sites, self.sites)
        return (
            Correlation(self.kernel, distances, np.empty(0), self.dimension_count),
            columns,
            columns[:0],
        )

    def _compute_cross_correlation(
        self, sites: np.ndarray, other_sites: np.ndarray, lengthscale: float
    ) -> np.ndarray:
        return self.kernel.compute_correlation(
            scipy.spatial.distance.cdist(sites, other_sites), lengthscale
        )

    def compute_covariances(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._compute_cross_correlation(sites, self.sites, lengthscale), np.ones(len(sites))

    def sample_prior(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray, count: int, rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        distinct_sites, site_indices = _find_distinct_sites(
            np.vstack([sites, self.sites]), "Joint draws"
        )
        # Pivoted Cholesky needs no jitter, which would add noise between nearby sites.
        upper, order, rank, _ = lapack.dpstrf(
            self._compute_cross_correlation(distinct_sites, distinct_sites, lengthscale).T
        )
        draws = np.empty((len(distinct_sites), count))
        draws[order - 1] = np.triu(upper[:rank]).T @ rng.standard_normal((rank, count))
        return draws[site_indices[: len(sites)]], draws[site_indices[len(sites) :]]

    def build_projection(self, sites: np.ndarray) -> tuple[Any, Spectrum]:
        distinct_sites, site_indices = _find_distinct_sites(sites, "Scores")
        sqrt_counts = np.sqrt(np.bincount(site_indices))

        def compute_spectrum(lengthscale: float) -> tuple[np.ndarray, np.ndarray]:
            correlation = self._compute_cross_correlation(
                distinct_sites, distinct_sites, lengthscale
            )
            values, vectors = np.linalg.eigh(correlation * np.outer(sqrt_counts, sqrt_counts))
            return np.maximum(values, 0), vectors

        return scipy.sparse.csr_array(
            (1 / sqrt_counts[site_indices], (np.arange(len(sites)), site_indices))
        ), compute_spectrum

    def build_observed_component(self, data: dict[str, np.ndarray]) -> GraphComponent:
        # PyMC computes distances from squared norms, which loses precision far from zero.
        sites = self.sites - self.sites.mean(axis=0)
        return GraphComponent(
            _add_marginal_likelihood, data | {"sites": sites}, (self.kernel, self.dimension_count)
        )

    def __str__(self) -> str:
        return "exact"


def _find_distinct_sites(sites: np.ndarray, purpose: str) -> tuple[np.ndarray, np.ndarray]:
    distinct_sites, site_indices = np.unique(sites, axis=0, return_inverse=True)
    if len(distinct_sites) > MAX_SITES:
        raise PosterityError(
            f"{purpose} under an exact gp take at most {MAX_SITES:,} sites, the fitted ones "
            f"included, not {len(distinct_sites):,}. Use fewer, or gp(..., exact=False). "
            "fit.predict has no such limit."
        )
    return distinct_sites, site_indices


def _add_marginal_likelihood(scope: Scope, kernel: Kernel, dimension_count: int) -> None:
    import pymc as pm

    amplitude = scope["sigma_gp"]
    process = pm.gp.Marginal(
        mean_func=pm.gp.mean.Constant(scope["X"] @ scope["beta"]),
        cov_func=amplitude**2 * kernel.to_pymc(dimension_count, scope["lengthscale"]),
    )
    noise_sd = pm.math.sqrt(scope["sigma"] ** 2 + (math.sqrt(JITTER) * amplitude) ** 2)
    process.marginal_likelihood("y", scope["sites"], scope["response"], noise_sd, jitter=0.0)
