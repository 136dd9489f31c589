"""Batched marginal likelihoods of a Gaussian process regression.

The GP and the coefficients are marginalised in closed form. Three nested quadratures then integrate
over sigma, the variance ratio sigma_gp^2 / sigma^2 and the lengthscale. Scenarios with the same
sites share the eigendecomposition at each lengthscale node.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.analysis.scenarios.coefficients import (
    NoiseLikelihood,
    compute_batched_cholesky,
    compute_log_scale_prior,
)
from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.kernels import JITTER
from posterity.models.gaussian_process.likelihood import SCALE_LABELS
from posterity.models.priors import Prior
from posterity.numerics.quadrature import compute_log_integrals

_RELATIVE_TOLERANCE = 1e-3
_MAX_CACHED_VALUES = 2**25
_MAX_LOG_RATIO = -math.log(JITTER)


class SiteSpectra:
    """The GP's eigendecompositions at `sites`, in a bounded cache keyed by lengthscale."""

    def __init__(self, field: Field, sites: np.ndarray) -> None:
        self.sites = sites
        self.features, self._compute_spectrum = field.build_projection(sites)
        self._cache: dict[float, tuple[np.ndarray, np.ndarray]] = {}

    def get_spectrum(self, lengthscale: float) -> tuple[np.ndarray, np.ndarray]:
        spectrum = self._cache.get(lengthscale) or self._compute_spectrum(lengthscale)
        if len(self._cache) * spectrum[1].size < _MAX_CACHED_VALUES:
            self._cache[lengthscale] = spectrum
        return spectrum

    def project_columns(self, columns: np.ndarray) -> np.ndarray:
        """Project `columns` (scenarios, columns, rows) to (scenarios, columns, features)."""
        flat = columns.reshape(-1, columns.shape[2])
        return (self.features.T @ flat.T).T.reshape(*columns.shape[:2], -1)


@dataclass(frozen=True, eq=False)
class GPEvidence:
    """Log evidence of many [X y] at the same sites, up to the priors' normalising constant."""

    scales: Mapping[str, Prior | float]
    reference_scales: Mapping[str, float]
    prior_rows: np.ndarray
    """The coefficients' priors as pseudo-observations, scaled for the reference sigma."""

    def __call__(self, sites: SiteSpectra, columns: np.ndarray) -> np.ndarray:
        """Return the log evidence (scenarios,) of `columns` (scenarios, p + 1, rows)."""
        grams, projected = columns @ columns.mT, sites.project_columns(columns)
        prior, boundary_values = self.scales["lengthscale"], np.full(len(columns), -np.inf)

        def evaluate_log_integrand(indices: np.ndarray, log_lengthscales: np.ndarray) -> np.ndarray:
            nodes, groups = np.unique(log_lengthscales, return_inverse=True)
            rotated = []
            for group, node in enumerate(nodes):
                eigenvalues, eigenvectors = sites.get_spectrum(math.exp(node))
                selected = projected[indices[groups == group]]
                transformed = selected.reshape(-1, len(eigenvectors)) @ eigenvectors
                rotated.append((eigenvalues, transformed.reshape(*selected.shape[:2], -1)))
            integrals = self._integrate_over_ratios(
                grams[indices], groups, rotated, columns.shape[2]
            )
            integrals += (
                compute_log_scale_prior(prior, log_lengthscales) if isinstance(prior, Prior) else 0
            )
            np.maximum.at(boundary_values, indices, integrals[1])
            return integrals[0]

        center = np.full(len(columns), math.log(self.reference_scales["lengthscale"]))
        if isinstance(prior, Prior):
            results = compute_log_integrals(
                evaluate_log_integrand, center - 3, center + 3, 1.0, _RELATIVE_TOLERANCE
            )
        else:
            results = evaluate_log_integrand(np.arange(len(columns)), center)
        if (boundary_values > results - 5).any():
            raise PosterityError(
                "The gp can fit its rows without any noise, so the density has no bound. Fix the "
                "noise, as in priors={'sigma': 0.1}, or use method='plug-in'."
            )
        return results

    def _integrate_over_ratios(
        self, grams: np.ndarray, groups: np.ndarray, rotated: list[Any], row_count: int
    ) -> np.ndarray:
        """Integrate over log(sigma_gp^2 / sigma^2), for each (scenario, lengthscale) problem.

        `grams` has shape (problems, p + 1, p + 1). `groups` gives each problem's index in
        `rotated`, which holds each lengthscale's eigenvalues and the columns in its eigenbasis. The
        result, of shape (2, problems), holds the log integral and the log integrand at the largest
        ratio.
        """
        group_offsets = np.empty(len(groups), int)
        for group, (_, transformed) in enumerate(rotated):
            group_offsets[groups == group] = np.arange(len(transformed))

        def evaluate_log_integrand(indices: np.ndarray, log_ratios: np.ndarray) -> np.ndarray:
            ratios = np.exp(np.minimum(log_ratios, _MAX_LOG_RATIO))
            whitened, log_determinants = grams[indices], np.empty(len(indices))
            for group in np.unique(groups[indices]):
                members, (eigenvalues, transformed) = (
                    np.flatnonzero(groups[indices] == group),
                    rotated[group],
                )
                nodes, node_indices = np.unique(ratios[members], return_inverse=True)
                offsets, offset_indices = np.unique(
                    group_offsets[indices[members]], return_inverse=True
                )
                signals = np.outer(eigenvalues, nodes / (1 + JITTER * nodes))
                pairs = transformed[offsets][:, :, None] * transformed[offsets][:, None]
                explained = pairs.reshape(-1, len(eigenvalues)) @ (signals / (1 + signals))
                whitened[members] -= explained.reshape(*pairs.shape[:3], -1)[
                    offset_indices, :, :, node_indices
                ]
                log_determinants[members] = np.log1p(signals).sum(axis=0)[node_indices]
            whitened /= (1 + JITTER * ratios)[:, None, None]
            log_determinants += row_count * np.log1p(JITTER * ratios)
            lower = compute_batched_cholesky(
                (whitened + self.prior_rows.T @ self.prior_rows).transpose(1, 2, 0)
            )
            likelihood = NoiseLikelihood.from_factors(
                lower, self.prior_rows, self.reference_scales["sigma"], row_count
            )
            return self._integrate_over_noise(likelihood, log_ratios) - log_determinants / 2

        all_indices, no_boundary = np.arange(len(groups)), np.full(len(groups), -np.inf)
        center = (
            2 * math.log(self.reference_scales["sigma_gp"] / self.reference_scales["sigma"])
            + 0.0 * all_indices
        )
        if not any(isinstance(self.scales[name], Prior) for name in SCALE_LABELS[:2]):
            return np.array([evaluate_log_integrand(all_indices, center), no_boundary])
        results = compute_log_integrals(
            evaluate_log_integrand, center - 8, center + 8, 4.0, _RELATIVE_TOLERANCE
        )
        return np.array([results, evaluate_log_integrand(all_indices, 0 * center + _MAX_LOG_RATIO)])

    def _integrate_over_noise(
        self, likelihood: NoiseLikelihood, log_ratios: np.ndarray
    ) -> np.ndarray:
        """Return the log density at `log_ratios` (problems,), with sigma marginalised.

        If one sd is fixed, the ratio determines the other. The Jacobian is |d log sd / d log ratio|
        = 1 / 2.
        """
        sigma_prior, sigma_gp_prior = self.scales["sigma"], self.scales["sigma_gp"]
        all_indices, log_jacobian = np.arange(len(log_ratios)), math.log(0.5)
        if isinstance(sigma_prior, Prior) and isinstance(sigma_gp_prior, Prior):
            return log_jacobian + likelihood.integrate_over_sigma(
                lambda indices, log_sigma: (
                    compute_log_scale_prior(sigma_prior, log_sigma)
                    + compute_log_scale_prior(sigma_gp_prior, log_sigma + log_ratios[indices] / 2)
                ),
                _RELATIVE_TOLERANCE,
            )
        if isinstance(sigma_prior, Prior):
            log_sigma = math.log(self.reference_scales["sigma_gp"]) - log_ratios / 2
            return (
                log_jacobian
                + likelihood.compute_log_likelihood(all_indices, log_sigma)
                + compute_log_scale_prior(sigma_prior, log_sigma)
            )
        log_sigma = np.full(len(all_indices), math.log(sigma_prior))
        log_densities = likelihood.compute_log_likelihood(all_indices, log_sigma)
        if isinstance(sigma_gp_prior, Prior):
            log_densities += log_jacobian + compute_log_scale_prior(
                sigma_gp_prior, log_sigma + log_ratios / 2
            )
        return log_densities
