"""Linear regression with at most 2 residual degrees of freedom.

The data can be fitted almost exactly, so the coefficients' posterior scale shrinks with sigma and
forms a funnel. Under Normal priors they are marginalised, and only sigma is sampled.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from posterity.models.graph_spec import GraphComponent, Scope
from posterity.models.priors import Prior, get_centers_and_widths, is_gaussian
from posterity.models.regression import Regression
from posterity.models.sampling import InitialApproximation, SamplingSpec

_MAX_RESIDUAL_DF = 2


def has_few_rows(row_count: int, priors: Mapping[str, Prior | float]) -> bool:
    """Return whether a Gaussian fixed-effects regression should be a `FewRowsRegression`."""
    free = [p for label, p in priors.items() if isinstance(p, Prior) and label != "sigma"]
    is_integrable = isinstance(priors["sigma"], Prior) and all(map(is_gaussian, free))
    return bool(free) and is_integrable and 0 < row_count <= len(free) + _MAX_RESIDUAL_DF


@dataclass(frozen=True, eq=False)
class _JointEigenbasis:
    """A basis that diagonalises the data and prior precisions: beta = center + basis @ w.

    At sigma = `reference_sigma` the posterior of w is standard Normal, so `data_precisions` and
    `prior_precisions` sum to 1.
    """

    reference_sigma: float
    center: np.ndarray
    basis: np.ndarray
    data_precisions: np.ndarray
    prior_precisions: np.ndarray
    residuals: np.ndarray
    """Residuals at `center` over `reference_sigma`: one per direction, then the remainder's norm.
    """
    constant: float


class FewRowsRegression(Regression):
    @cached_property
    def _eigenbasis(self) -> _JointEigenbasis:
        priors, reference_sigma = self.normal_priors, self._typical_sigma
        is_free, prior_rows = priors.is_free, priors.build_rows()
        solution = self._solve_given_scales({"sigma": reference_sigma}, priors)
        beta = priors.insert_fixed(solution.mean)
        left, singular_values, right = np.linalg.svd(
            self.r_factor[:, :-1][:, is_free] @ solution.covariance_factor / reference_sigma
        )
        residuals = left.T @ (self.r_factor @ [*-beta, 1]) / reference_sigma
        residuals = np.append(
            residuals[: len(singular_values)], np.linalg.norm(residuals[len(singular_values) :])
        )
        basis, sds = solution.covariance_factor @ right.T, priors.sds[is_free]
        is_flat = np.isinf(sds)
        constant = (
            np.log(np.abs(np.diag(solution.covariance_factor))).sum()
            - np.log(sds[~is_flat]).sum()
            - ((prior_rows @ np.append(solution.mean, -1)) ** 2).sum() / 2
            - (self.count - is_flat.sum()) * np.log(2 * np.pi) / 2
        )
        prior_precisions = ((prior_rows[:, :-1] @ basis) ** 2).sum(axis=0)
        return _JointEigenbasis(
            reference_sigma,
            solution.mean,
            basis,
            singular_values**2,
            prior_precisions,
            residuals,
            float(constant),
        )

    @property
    def _typical_sigma(self) -> float:
        center, width = np.ravel(get_centers_and_widths([self.priors["sigma"]]))
        typical_value = center or width
        return float(
            typical_value
            if np.isfinite(typical_value)
            else np.linalg.norm(self.r_factor[:, -1]) or 1
        )

    def build_sampling_spec(self) -> SamplingSpec:
        if not self.integrates_coefficients:
            return super().build_sampling_spec()
        eigenbasis = self._eigenbasis
        data = {
            "reference_sigma": eigenbasis.reference_sigma,
            "data_precisions": np.append(eigenbasis.data_precisions, 0),
            "prior_precisions": np.append(eigenbasis.prior_precisions, 1),
            "squares": eigenbasis.residuals**2,
            "rows": float(self.count),
            "constant": eigenbasis.constant,
        }
        graph_spec, supports = self._build_spec_with_priors(
            GraphComponent(_add_marginal_likelihood, data), without=self.coefficients
        )
        return SamplingSpec(
            graph_spec, supports, False, frozenset(supports), 20.0 * len(eigenbasis.residuals)
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        if not self.integrates_coefficients:
            return super().get_initial_approximations(count, rng)
        # Start from both the prior's scale for sigma and the norm of the response.
        response_norm = np.linalg.norm(self.r_factor[:, -1]) or 1.0
        sigmas = np.outer([1, 0.1, 0.01], [self._typical_sigma, response_norm]).ravel()
        return [
            InitialApproximation(["sigma"], np.array([sigma]), np.array([[sigma / 2]]))
            for sigma in sigmas
        ]

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        if not self.integrates_coefficients:
            return
        eigenbasis = self._eigenbasis
        precision_ratio = (eigenbasis.reference_sigma / sampled["sigma"][:, None]) ** 2
        precisions = precision_ratio * eigenbasis.data_precisions + eigenbasis.prior_precisions
        information_vector = (
            (precision_ratio - 1) * np.sqrt(eigenbasis.data_precisions) * eigenbasis.residuals[:-1]
        )
        offsets = information_vector / precisions + rng.standard_normal(precisions.shape) / np.sqrt(
            precisions
        )
        beta = eigenbasis.center + offsets @ eigenbasis.basis.T
        sampled.update(zip(self._get_free_priors(self.coefficients), beta.T, strict=True))


def _add_marginal_likelihood(scope: Scope) -> None:
    import pymc as pm

    sigma, data_precisions = scope["sigma"], scope["data_precisions"]
    precision_ratio = (scope["reference_sigma"] / sigma) ** 2
    precisions = precision_ratio * data_precisions + scope["prior_precisions"]
    quadratic_terms = (
        scope["squares"] * (precision_ratio * (1 + data_precisions) - data_precisions) / precisions
    )
    half_log_determinant = scope["rows"] * pm.math.log(sigma) + pm.math.log(precisions).sum() / 2
    pm.Potential("y", scope["constant"] - half_log_determinant - quadratic_terms.sum() / 2)
