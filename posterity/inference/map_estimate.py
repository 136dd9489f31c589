"""`po.mode`: the maximum a posteriori (MAP) estimate on the constrained scale."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import escape_table
from posterity._utils.parallel import limit_blas_threads
from posterity.exceptions import PosterityError, format_count
from posterity.inference.penalty import Penalty, build_penalty
from posterity.models.model import Model
from posterity.models.observations import (
    AuxiliaryParameters,
    GaussianSufficientStatistics,
    Likelihood,
    Observations,
    build_likelihood,
    compute_derivatives,
    require_fixed_effects_model,
)
from posterity.models.priors import Prior
from posterity.models.sampling import InitialApproximation
from posterity.numerics.lasso import solve_l1_path

_MAX_ITERATIONS = 500
_MAX_STARTS = 16
# In posterior sds for coefficients, and on the log scale for auxiliary parameters.
_STEP_TOLERANCE = 1e-7
_NEWTON_REGION_RADIUS = 1e-3
# In units of sigma.
_OUTLIER_THRESHOLD = 100
_STEP_FRACTIONS = 0.5 ** np.arange(40)


@dataclass(frozen=True, eq=False)
class ParameterValues:
    beta: np.ndarray
    auxiliary: AuxiliaryParameters


@dataclass(frozen=True, eq=False)
class MapObjective:
    """Log posterior of `beta` and the auxiliary parameters, maximised by proximal Newton steps."""

    likelihood: Likelihood
    penalty: Penalty
    auxiliary_priors: Mapping[str, Prior]
    """The priors of the family's parameters that are not fixed."""

    @property
    def is_single_solve(self) -> bool:
        """Whether the objective is least squares plus an L1 penalty, which needs no iteration."""
        return (
            isinstance(self.likelihood, GaussianSufficientStatistics)
            and not self.auxiliary_priors
            and not self.penalty.smooth_priors
        )

    def compute_log_posterior(self, point: ParameterValues) -> float:
        priors = sum(
            prior.log_density(point.auxiliary[name])
            for name, prior in self.auxiliary_priors.items()
        )
        log_posterior = self.likelihood.compute_log_likelihood(
            point.beta, point.auxiliary
        ) - self.penalty.evaluate(point.beta)
        return -np.inf if np.isnan(log_posterior + priors) else float(log_posterior + priors)

    def maximize_log_posterior(self, *starts: ParameterValues) -> ParameterValues:
        """Return the highest of the local maxima reached from `starts`."""
        self._require_residual_df()
        with np.errstate(all="ignore"):
            maxima = [maximum for start in starts if (maximum := self._run_proximal_newton(start))]
            if not maxima:
                raise PosterityError(
                    "The posterior has no mode: its density keeps rising towards a limit. Use "
                    "narrower priors, or fix a parameter, as in priors={'sigma': 1}."
                )
            return max(maxima, key=self.compute_log_posterior) if len(maxima) > 1 else maxima[0]

    def _require_residual_df(self) -> None:
        prior, likelihood = self.auxiliary_priors.get("sigma"), self.likelihood
        if (
            prior
            and not prior.vanishes_at_zero
            and isinstance(likelihood, GaussianSufficientStatistics)
        ):
            l1_penalty = self.penalty.l1_penalty
            free_count = np.isfinite(
                np.minimum(l1_penalty.upper_weights, l1_penalty.lower_weights)
            ).sum()
            if likelihood.count <= free_count:
                raise PosterityError(
                    f"{format_count(free_count, 'coefficient')} can fit every row exactly, so the "
                    "density grows without limit as sigma falls. Fix sigma, as in "
                    "priors={'sigma': 1}, or use NIG."
                )

    def _run_proximal_newton(self, point: ParameterValues) -> ParameterValues | None:
        """Alternate Newton steps in `beta` and each auxiliary parameter; None if they diverge."""
        log_posterior, previous_norm = (
            -np.inf if self.is_single_solve else self.compute_log_posterior(point),
            0.0,
        )
        for _ in range(_MAX_ITERATIONS):
            prior_rows, l1_penalty = self.penalty.approximate_at(point.beta)
            data_rows = self.likelihood.build_quadratic_rows(point.beta, point.auxiliary)
            rows = np.vstack([data_rows, prior_rows])
            if not np.isfinite(rows).all():
                return None
            (beta,) = solve_l1_path(data_rows, prior_rows, l1_penalty, point.beta)
            target = ParameterValues(beta, point.auxiliary)
            if self.is_single_solve:
                return target
            previous, (point, log_posterior) = (
                point,
                self._search_line(point, log_posterior, target),
            )
            step_norm = np.linalg.norm(rows[:, :-1] @ (point.beta - previous.beta))
            # Rounding error alone moves large coefficients by this much.
            rounding_error = 1e-13 * np.linalg.norm(np.abs(rows[:, :-1]) @ np.abs(point.beta))
            for name in self.auxiliary_priors:
                point = self._update_auxiliary(point, name)
            log_posterior = (
                self.compute_log_posterior(point) if self.auxiliary_priors else log_posterior
            )
            log_changes = [
                abs(np.log(point.auxiliary[name] / previous.auxiliary[name]))
                for name in self.auxiliary_priors
            ]
            # Near the maximum, Newton steps shrink at least as fast as in the last iteration.
            is_converging = not self.auxiliary_priors and step_norm < min(
                previous_norm, _NEWTON_REGION_RADIUS
            )
            remaining_distance = (
                step_norm * step_norm / previous_norm if is_converging else step_norm
            )
            if remaining_distance < _STEP_TOLERANCE + rounding_error and max(
                log_changes, default=0
            ) < _STEP_TOLERANCE + min(rounding_error, 0.01):
                return (
                    point if np.isfinite(log_posterior) and not self._is_degenerate(point) else None
                )
            is_sigma_shrinking = point.auxiliary.get("sigma", 1) < 0.9 * previous.auxiliary.get(
                "sigma", 1
            )
            if is_sigma_shrinking and self._is_degenerate(point):
                return None
            previous_norm = step_norm
        return None

    def _is_degenerate(self, point: ParameterValues) -> bool:
        """Whether a heavy-tailed likelihood interpolates a few rows while sigma tends to zero."""
        prior, observations = self.auxiliary_priors.get("sigma"), self.likelihood
        if not prior or prior.vanishes_at_zero or not isinstance(observations, Observations):
            return False
        sigma, residuals = point.auxiliary["sigma"], observations.compute_residuals(point.beta)
        is_inlier = np.abs(residuals) < _OUTLIER_THRESHOLD * sigma
        is_rounding = sigma < 1e-14 * np.median(np.abs(observations.matrix) @ np.abs(point.beta))
        is_interpolating = (
            len(np.unique(residuals[is_inlier])) <= len(point.beta) and not is_inlier.all()
        )
        return bool(is_rounding or is_interpolating)

    def _search_line(
        self, point: ParameterValues, log_posterior: float, target: ParameterValues
    ) -> tuple[ParameterValues, float]:
        """Halve the step from `point` to `target` until the log posterior does not decrease."""
        for fraction in _STEP_FRACTIONS:
            # Interpolate from `target`, so that a full step reproduces its zeros exactly.
            candidate = ParameterValues(
                target.beta + (1 - fraction) * (point.beta - target.beta), point.auxiliary
            )
            if (
                candidate_log_posterior := self.compute_log_posterior(candidate)
            ) >= log_posterior - 1e-13 * abs(log_posterior):
                return candidate, candidate_log_posterior
        return point, log_posterior

    def _update_auxiliary(self, point: ParameterValues, name: str) -> ParameterValues:
        """Take a Newton step in the log of parameter `name`, with no Jacobian term."""

        def compute_log_densities(log_steps: np.ndarray) -> np.ndarray:
            values = point.auxiliary[name] * np.exp(log_steps)
            likelihood = self.likelihood.compute_log_likelihood(
                point.beta, {**point.auxiliary, name: values}
            )
            return likelihood + self.auxiliary_priors[name].log_density(values)

        gradient, curvature = compute_derivatives(compute_log_densities, 0.0, 0.005)
        step = np.clip(np.nan_to_num(gradient / abs(curvature)), -1, 1)
        if abs(step) > 0.01:
            candidates = step * _STEP_FRACTIONS[:5]
            step = candidates[
                np.nan_to_num(compute_log_densities(candidates), nan=-np.inf).argmax()
            ]
        return ParameterValues(
            point.beta, {**point.auxiliary, name: point.auxiliary[name] * np.exp(step)}
        )


@escape_table
def mode(model: Any) -> pd.Series:
    """Return the posterior mode of each parameter, by label, with no Jacobian.

    With sigma fixed, Normal priors give ridge regression with lambda = sigma^2 / sd^2, and Laplace
    priors give the lasso, with exact zeros, with lambda = sigma^2 / scale. Under `NIG` and
    `Jeffreys` it is the joint mode of the coefficients and sigma2.

    Examples
    --------
    >>> priors = {"Intercept": po.Flat(), "coefficients": po.Laplace(0, 0.2), "sigma": 3}
    >>> po.mode(po.model("mpg ~ scale(wt) + scale(hp) + scale(drat)", "data/mtcars.csv",
    ...                  priors=priors))
    """
    model = require_fixed_effects_model(model, "po.mode")
    if hasattr(model, "map"):
        # A proportion has a closed-form mode, which may be closer to a bound than a step resolves.
        if np.isnan(model.map):
            raise PosterityError("This posterior has no single mode. Add trials.")
        return pd.Series(model.map, list(model.labels), dtype=float, name="mode")
    objective = build_map_objective(model)
    with limit_blas_threads():
        maximum = objective.maximize_log_posterior(*get_initial_values(model, objective))
    values = dict(zip(model.design.encoder.labels, maximum.beta + 0.0, strict=True)) | dict(
        maximum.auxiliary
    )
    if not isinstance(model.priors, Mapping):
        exact: Any = model.exact()
        variance = exact.b / (exact.a + 1 + len(maximum.beta) / 2)
        values |= {"sigma": np.sqrt(variance), "sigma2": variance}
    labels = list(model.labels)
    return pd.Series([values[label] for label in labels], labels, dtype=float, name="mode")


def build_map_objective(model: Model) -> MapObjective:
    return MapObjective(build_likelihood(model), build_penalty(model), get_auxiliary_priors(model))


def get_auxiliary_priors(model: Model) -> dict[str, Prior]:
    priors = model.priors if isinstance(model.priors, Mapping) else {}
    return {n: prior for n in model.family.parameters if isinstance(prior := priors.get(n), Prior)}


def get_initial_values(model: Model, objective: MapObjective) -> list[ParameterValues]:
    """Return one initial point, or several if the posterior may be multimodal."""
    auxiliary = {name: model.fixed.get(name, 1.0) for name in model.family.parameters}
    if objective.is_single_solve:
        return [ParameterValues(objective.penalty.l1_penalty.center, auxiliary)]
    count = 1 if model.build_sampling_spec().is_unimodal else _MAX_STARTS
    points, rng = [], np.random.default_rng(0)
    for approximation in model.get_initial_approximations(count, rng):
        sampled = dict(
            zip(
                approximation.labels,
                _project_to_support(approximation, model.priors)[:, None],
                strict=True,
            )
        )
        # An initial approximation omits the coefficients that the model marginalises.
        model.sample_marginalized_parameters(sampled, rng)
        values = auxiliary | model.fixed | {label: draws[0] for label, draws in sampled.items()}
        beta = np.array([values[label] for label in model.design.encoder.labels])
        points.append(ParameterValues(beta, {name: values[name] for name in auxiliary}))
    return points


def _project_to_support(
    approximation: InitialApproximation, priors: Mapping[str, Prior]
) -> np.ndarray:
    """Return the mean of `approximation`, conditioned on feasible values of bounded parameters."""
    mean, scale_matrix = approximation.mean.copy(), approximation.cholesky_factor.copy()
    bounded = {
        index: prior
        for index, label in enumerate(approximation.labels)
        if (prior := priors[label]).support != "real"
    }
    while infeasible := [
        index for index, prior in bounded.items() if not np.isfinite(prior.log_density(mean[index]))
    ]:
        index, sd = infeasible[0], np.linalg.norm(scale_matrix[infeasible[0]])
        margin, direction = (
            min(sd, bounded.pop(index).width) / 10,
            scale_matrix @ scale_matrix[index] / sd**2,
        )
        mean += direction * ((margin if mean[index] <= 0 else 1 - margin) - mean[index])
        scale_matrix -= np.outer(direction, scale_matrix[index])
    return mean
