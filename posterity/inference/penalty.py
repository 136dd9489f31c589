"""Coefficient priors as an optimisation penalty: quadratic, L1 and general smooth parts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.linalg import solve_triangular

from posterity.exceptions import PosterityError
from posterity.models.model import Model
from posterity.models.observations import compute_derivatives
from posterity.models.priors import ConditionalNormal, Flat, Laplace, Normal, NormalPriors, Prior
from posterity.models.priors.conjugate import NIG
from posterity.numerics.lasso import L1Penalty

_SUPPORT_BOUNDS = {"real": (-np.inf, np.inf), "positive": (0, np.inf), "unit": (0, 1)}


@dataclass(frozen=True, eq=False)
class Penalty:
    """The negative log prior of the coefficients, up to a constant."""

    rows: np.ndarray
    """Pseudo-observations [X y], whose penalty is half their residual sum of squares."""
    l1_penalty: L1Penalty
    smooth_priors: Mapping[int, Prior] = field(default_factory=dict)

    def evaluate(self, beta: np.ndarray) -> float:
        residuals = self.rows @ np.append(beta, -1)
        smooth_log_prior = sum(
            prior.log_density(beta[index]) for index, prior in self.smooth_priors.items()
        )
        return float(
            residuals @ residuals / 2 + self.l1_penalty.compute_cost(beta) - smooth_log_prior
        )

    def approximate_at(self, beta: np.ndarray) -> tuple[np.ndarray, L1Penalty]:
        """Return the rows and the L1 penalty of a second-order approximation at `beta`."""
        rows, l1_penalty = [self.rows], self.l1_penalty
        for index, prior in self.smooth_priors.items():
            gradient, curvature = _compute_prior_derivatives(prior, beta[index])
            row = np.append(np.arange(len(beta)) == index, beta[index] + gradient / curvature)
            rows.append(np.sqrt(curvature) * row[None])
            if prior.support == "unit" and beta[index] > 0.5:
                # A coefficient has one breakpoint, so put it at the nearer bound.
                l1_penalty = replace(
                    l1_penalty, **{name: array.copy() for name, array in vars(l1_penalty).items()}
                )
                (
                    l1_penalty.center[index],
                    l1_penalty.upper_weights[index],
                    l1_penalty.lower_weights[index],
                ) = 1, np.inf, 0
        return np.vstack(rows), l1_penalty


def build_penalty(model: Model) -> Penalty:
    """Return the model's penalty. A joint prior uses sigma = 1, since its mode is the same for
    any.
    """
    labels, priors = model.design.encoder.labels, model.priors
    if isinstance(priors, Mapping):
        return build_independent_penalty([priors[label] for label in labels])
    flat = build_independent_penalty([Flat()] * len(labels))
    if not isinstance(priors, NIG):
        return flat
    rows = np.column_stack([np.eye(len(labels)), priors.mean])
    return replace(flat, rows=solve_triangular(np.linalg.cholesky(priors.V), rows, lower=True))


def build_independent_penalty(priors: Sequence[Prior | float]) -> Penalty:
    """Return the penalty for one prior, or fixed value, per coefficient."""
    breakpoints, above, below, means, weights = np.zeros((5, len(priors)))
    smooth_priors = {}
    for index, prior in enumerate(priors):
        match prior:
            case Flat():
                pass
            case Normal(mean=mean, sd=sd) | ConditionalNormal(mean=mean, sd=sd):
                means[index], weights[index] = mean, 1 / sd
            case Laplace(loc=loc, scale=scale):
                breakpoints[index], above[index], below[index] = loc, 1 / scale, 1 / scale
            case Prior():
                _require_bounded_density(prior)
                smooth_priors[index] = prior
                below[index] = 0 if prior.support == "real" else np.inf
            case _:
                breakpoints[index], above[index], below[index] = prior, np.inf, np.inf
    rows = build_ridge_rows(means, weights)
    if (transform := NormalPriors.from_priors(priors).transform) is not None:
        rows[:, :-1] = rows[:, :-1] @ transform
    return Penalty(rows, L1Penalty(breakpoints, above, below), smooth_priors)


def build_ridge_rows(means: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return Normal(means, 1 / weights) priors as pseudo-observations [X y]."""
    return np.column_stack([np.diag(weights), means * weights])[weights > 0]


def _require_bounded_density(prior: Prior) -> None:
    if np.isposinf(prior.log_density(np.array([0.0, 1.0]))).any():
        raise PosterityError(
            f"The density of {prior} is infinite at its bound, so the posterior has no mode. "
            "Use a shape of 1 or more, or sample it with po.fit."
        )


def _compute_prior_derivatives(prior: Prior, value: float) -> tuple[float, float]:
    """Return the gradient and positive curvature of the log prior near `value`."""
    low, high = _SUPPORT_BOUNDS[prior.support]
    interior_value = np.clip(value, low + 1e-7 * prior.width, high - 1e-7 * prior.width)
    step = min(prior.width, interior_value - low, high - interior_value) / 100
    gradient, curvature = compute_derivatives(prior.log_density, interior_value, step)
    return float(gradient), max(abs(float(curvature)), 1e-6 / prior.width**2)
