"""Gaussian pseudo-observations that approximate the rows of a non-Gaussian likelihood."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from posterity.models.kernels.kalman import compute_row_variance

type RowLogDensity = Callable[[np.ndarray, Mapping[str, Any]], np.ndarray]
"""Maps predictors of shape (rows, nodes) and the family parameters to log densities."""

# The noise variance is proportional to the family parameter raised to this power.
_VARIANCE_EXPONENTS = {"sigma": 2.0, "phi": -1.0}
_NODES, _WEIGHTS = hermegauss(7)
_WEIGHTS /= _WEIGHTS.sum()


@dataclass(frozen=True, eq=False)
class PseudoObservations:
    """Approximates row i by values[i] ~ Normal(predictor[i], precisions[i] ** -0.5)."""

    values: np.ndarray
    precisions: np.ndarray
    parameters: Mapping[str, float]
    """The family's parameters at which they were matched."""
    fixed_variance_fraction: np.ndarray
    """The fraction of each row's noise variance that is independent of those parameters."""

    @classmethod
    def from_likelihood(
        cls,
        log_density: RowLogDensity,
        mean: np.ndarray,
        sd: np.ndarray,
        parameters: Mapping[str, float],
    ) -> PseudoObservations:
        """Match the expected derivatives of `log_density` under predictor ~ Normal(mean, sd).

            precision = -E[l''],   value = mean + E[l'] / precision

        `mean` and `sd` have shape (rows,). Expectations fit a skewed likelihood better than
        derivatives at the mode (Opper and Archambeau 2009, Neural Computation 21(3)). By Stein's
        lemma, Gauss-Hermite quadrature gives them without differentiating.
        """

        def compute_expected_derivatives(
            parameters: Mapping[str, float],
        ) -> tuple[np.ndarray, np.ndarray]:
            log_densities = log_density(mean[:, None] + sd[:, None] * _NODES, parameters)
            log_densities = log_densities - log_densities[:, [len(_NODES) // 2]]
            curvature = log_densities @ (_WEIGHTS * (1 - _NODES**2)) / sd**2
            # Heavy tails give outliers negative curvature; a precision must be positive.
            return log_densities @ (_WEIGHTS * _NODES) / sd, np.maximum(
                curvature, 1e-4 * np.abs(curvature).mean()
            )

        gradients, precisions = compute_expected_derivatives(parameters)
        fixed_variance_fraction = np.ones(len(mean))
        for name in get_noise_parameters(parameters):
            perturbed_precisions = compute_expected_derivatives(
                {**parameters, name: parameters[name] * np.exp(0.05)}
            )[1]
            fixed_variance_fraction = 1 - np.clip(
                (precisions / perturbed_precisions - 1)
                / np.expm1(0.05 * _VARIANCE_EXPONENTS[name]),
                0,
                1,
            )
        return cls(mean + gradients / precisions, precisions, parameters, fixed_variance_fraction)

    def interpolate(self, other: PseudoObservations, step_size: float) -> PseudoObservations:
        """Interpolate linearly in the natural parameters; `step_size` 1 gives `other`."""
        precisions = self.precisions + step_size * (other.precisions - self.precisions)
        information = (
            1 - step_size
        ) * self.precisions * self.values + step_size * other.precisions * other.values
        return PseudoObservations(
            information / precisions, precisions, other.parameters, other.fixed_variance_fraction
        )

    def rescale_to(self, parameters: Mapping[str, float]) -> PseudoObservations:
        """Return the pseudo-observations rescaled to other family `parameters`."""
        variances = compute_row_variance(
            compute_noise_scale(parameters, self.parameters) ** 2, self.fixed_variance_fraction
        )
        return PseudoObservations(
            self.values,
            self.precisions / variances,
            parameters,
            self.fixed_variance_fraction / variances,
        )


def get_noise_parameters(parameters: Iterable[str]) -> tuple[str, ...]:
    """Return the names in `parameters` that scale the noise variance (at most one)."""
    return tuple(name for name in parameters if name in _VARIANCE_EXPONENTS)


def compute_noise_scale(parameters: Mapping[str, Any], matched: Mapping[str, Any]) -> Any:
    """Return the Kalman kernels' sigma, which is 1 where `parameters` equals `matched`."""
    return math.prod(
        (parameters[name] / matched[name]) ** (_VARIANCE_EXPONENTS[name] / 2)
        for name in get_noise_parameters(matched)
    )
