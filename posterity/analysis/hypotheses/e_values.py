"""`po.e_value`: the Full Bayesian Significance Test (Pereira and Stern 1999, Entropy 1(4))."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaincinv

from posterity._utils.display import Displayable
from posterity._utils.parallel import limit_blas_threads
from posterity.analysis.evidence.estimators import fit_proposal_to_draws
from posterity.analysis.evidence.marginal_likelihood import get_unconstrained_draws
from posterity.analysis.refitting import require_converged, require_fit
from posterity.diagnostics.convergence import compute_ess
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.inference.proposals.fitting import Proposal, normalize_log_weights
from posterity.inference.proposals.mixture import Component, Mixture
from posterity.inference.target import ModelTarget
from posterity.workflows.paths import describe_initial_values, get_initial_times
from posterity.workflows.result import Fit

_MIN_EFFECTIVE_DRAWS = 30
_MAX_PROPOSAL_DRAWS = 40_000
_TIME_BUDGET_NS = 1e9


@dataclass(frozen=True, repr=False)
class EValue(Displayable):
    """The FBST e-value: the posterior mass with density below the maximum under the null."""

    value: float
    error: float
    """Its Monte Carlo standard error; NaN for a bound."""
    is_bound: bool
    """Whether too few draws have so low a density, so that `value` is a 95% upper bound."""
    values: Mapping[str, float] = field(hash=False)
    """The null's parameter values, by label."""
    parameterisation: tuple[str, ...]
    """The density is over these, on their own scales. Another choice gives another e-value."""
    fit: Fit = field(compare=False)

    @property
    def null(self) -> str:
        times = get_initial_times(self.fit.model)
        return ", ".join(
            f"{label} at {times[label]} = {value:g}" if label in times else f"{label} = {value:g}"
            for label, value in self.values.items()
        )

    def __repr__(self) -> str:
        estimate = f"{self.value:.3g} ± {self.error:.2g} (Monte Carlo error)"
        if self.is_bound:
            estimate = f"under {self.value:.2g} (a 95% bound, as too few draws lie that far out)"
        return (
            f"FBST e-value of {self.null}: {estimate}. Small values count against the null.\n"
            f"The density is over {format_list(self.parameterisation, 12)}, each on its own scale."
        ) + "".join(f"\n{note}" for note in describe_initial_values(self.fit.model, self.values))


def e_value(fit: Fit, null: Mapping[str, float] | Sequence[str]) -> EValue:
    """The e-value of a sharp null, with the other parameters maximised out.

    Parameters
    ----------
    null
        Values by label, such as ``{"x": 0, "z": 0}``. Labels alone are tested at 0.

    Examples
    --------
    >>> fit = po.fit(po.model("vs ~ mpg", "data/mtcars.csv", family="bernoulli"), seed=1)
    >>> po.e_value(fit, {"mpg": 0})
    """
    model = require_fit(fit, "po.e_value").formula_model("po.e_value")
    null = _validate_null(null, fit)
    require_converged(fit, "An e-value")
    target = ModelTarget(replace(model, integrates_coefficients=False))
    if fit.latent:
        raise PosterityError(
            "An e-value needs the density of the parameters alone, and this model's effects, "
            "correlations or shrinkage cannot be integrated out. Use po.hypothesis."
        )
    fixed = dict(null)
    if {"sigma", "sigma2"} <= fixed.keys():
        raise PosterityError("sigma and sigma2 are one parameter. Give the null a value for one.")
    if "sigma" in fixed and "sigma2" in target.labels:
        fixed["sigma2"] = fixed["sigma"] * abs(fixed.pop("sigma"))
    if derived := [label for label in fixed if label not in target.labels]:
        raise PosterityError(
            f"{format_list(derived)} is derived from other parameters, and is not a coordinate "
            f"of the density. Test one of {format_list(target.labels, 12)}."
        )
    points = get_unconstrained_draws(fit, target)
    flat_points = points.reshape(-1, target.size)
    with limit_blas_threads():
        log_densities = _compute_natural_log_density(
            target, flat_points, target.density.logp(flat_points)
        )
        threshold = _maximize_under_null(fixed, target, flat_points)
        estimate = _estimate_from_draws((log_densities < threshold).reshape(points.shape[:2]))
        if estimate[2] or estimate[1] > estimate[0] / 20:
            weighted_estimate = _estimate_by_importance(
                target, flat_points, log_densities, threshold, fit.settings.create_rng("e-value")
            )
            if weighted_estimate and (estimate[2] or weighted_estimate[1] < estimate[1]):
                estimate = weighted_estimate
    return EValue(*estimate, null, tuple(target.labels), fit)


def _validate_null(null: object, fit: Fit) -> dict[str, float]:
    null = [null] if isinstance(null, str) else null
    if isinstance(null, list | tuple) and all(isinstance(label, str) for label in null):
        null = dict.fromkeys(null, 0.0)
    is_valid = isinstance(null, Mapping) and all(
        isinstance(value, Real) and math.isfinite(value) for value in null.values()
    )
    if not (isinstance(null, Mapping) and null and is_valid):
        raise PosterityError(f"null must give numbers by label, such as {{'x': 0}}, not {null!r}.")
    for label in null:
        if label not in fit.labels:
            raise build_unknown_name_error("parameter", label, fit.labels)
    return {label: float(value) for label, value in null.items()}


def _compute_natural_log_density(
    target: ModelTarget, points: np.ndarray, logp: np.ndarray
) -> np.ndarray:
    """Convert `logp` (points,) at unconstrained `points` (points, parameters) to natural scales.

    The result is the log density with respect to the constrained parameters, or -inf if not finite.
    """
    with np.errstate(all="ignore"):
        log_densities = logp + target.natural_transform.compute_log_jacobian(
            target.natural_transform.to_transformed(points)
        )
    return np.where(np.isfinite(log_densities), log_densities, -np.inf)


def _maximize_under_null(
    null: Mapping[str, float], target: ModelTarget, points: np.ndarray
) -> float:
    """Return the maximum natural-scale log density with the parameters in `null` fixed.

    The unconstrained draws `points` (draws, parameters) precondition and initialise BFGS.
    """
    transform = target.natural_transform
    fixed_indices = [target.labels.index(label) for label in null]
    natural = transform.to_transformed(points)
    null_point, is_bounded = natural[0].copy(), transform.powers > 0
    null_point[fixed_indices] = list(null.values())
    # A null at the edge of a parameter's range is approached from inside.
    null_point = np.where(is_bounded & (null_point == 0), 1e-9 * natural.std(axis=0), null_point)
    null_point = np.where(transform.is_unit & (null_point == 1), 1 - 1e-12, null_point)
    fixed_values = transform.to_unconstrained(null_point)[fixed_indices]
    if not np.isfinite(fixed_values).all():
        raise PosterityError(
            f"The prior of {format_list(null)} rules that value out. Test another."
        )
    free_indices = [index for index in range(target.size) if index not in fixed_indices]
    mean, fixed_count = points.mean(axis=0), len(fixed_indices)
    # With the fixed parameters first, the trailing block factors the conditional covariance.
    centred = (points - mean)[:, [*fixed_indices, *free_indices]]
    cholesky_factor = np.linalg.qr(centred, "r").T / np.sqrt(len(points))
    conditional_factor = cholesky_factor[fixed_count:, fixed_count:]
    shift = cholesky_factor[fixed_count:, :fixed_count] @ np.linalg.solve(
        cholesky_factor[:fixed_count, :fixed_count], fixed_values - mean[fixed_indices]
    )
    z_scores = (points[:, fixed_indices] - fixed_values) / points[:, fixed_indices].std(0)
    nearest_indices = np.argsort((z_scores**2).sum(axis=1))

    def compute_objective(offsets: np.ndarray, start: np.ndarray) -> tuple[float, np.ndarray]:
        point = np.empty((1, target.size))
        point[0, fixed_indices] = fixed_values
        point[0, free_indices] = start + conditional_factor @ offsets
        logp, gradient = target.density.logp_and_gradient(point)
        jacobian = np.where(transform.is_unit, 1 - 2 * transform.to_transformed(point), is_bounded)
        free_gradient = np.nan_to_num((gradient - jacobian)[0, free_indices])
        log_density = float(_compute_natural_log_density(target, point, logp)[0])
        return -log_density, -free_gradient @ conditional_factor

    if not free_indices:
        return -compute_objective(np.empty(0), np.empty(0))[0]
    starts = [
        mean[free_indices] + shift,
        mean[free_indices],
        *points[nearest_indices[:2]][:, free_indices],
    ]
    with np.errstate(all="ignore"):
        results = [
            minimize(compute_objective, np.zeros(len(free_indices)), (start,), jac=True, tol=1e-4)
            for start in starts
        ]
    return -float(np.nanmin([result.fun for result in results]))


def _estimate_from_draws(is_below: np.ndarray) -> tuple[float, float, bool]:
    """Return (e-value, error, is_bound) from the indicator `is_below` (chains, draws).

    With fewer than 5 effective draws below the threshold, the value is a 95% Poisson upper bound.
    """
    proportion, draw_count = float(is_below.mean()), is_below.size
    ess = min(float(compute_ess(is_below)), draw_count) if 0 < proportion < 1 else draw_count / 2
    if proportion * ess < 5:
        return float(gammaincinv(proportion * ess + 1, 0.95) / ess), math.nan, True
    return proportion, math.sqrt(max(proportion * (1 - proportion), 1 / ess) / ess), False


def _estimate_by_importance(
    target: ModelTarget,
    points: np.ndarray,
    log_densities: np.ndarray,
    threshold: float,
    rng: np.random.Generator,
) -> tuple[float, float, bool] | None:
    """Return (e-value, error, False) by importance sampling, or None if it is too imprecise.

    The proposal is fitted to `points` (draws, parameters), whose `log_densities` are (draws,), and
    widened to cover the contour at the log density `threshold`.
    """
    if not np.isfinite(threshold):
        return None
    dimension, proposal = target.size, fit_proposal_to_draws(target, points, rng)
    scale_factor = math.sqrt(max(1 + 2 * (log_densities.mean() - threshold) / dimension, 1))
    wide_components = [
        Component(0.2, np.zeros(dimension), width * np.eye(dimension), 3.0 + dimension / 2)
        for width in (math.sqrt(scale_factor), scale_factor * 0.8, scale_factor * 1.3)
    ]
    fitted_components = [
        Component(0.4 * component.weight, component.mean, component.scale_matrix, component.df)
        for component in proposal.mixture.components
    ]
    draw_count = int(
        np.clip(_TIME_BUDGET_NS / target.evaluation_cost_ns, 4000, _MAX_PROPOSAL_DRAWS)
    )
    mixture = Mixture((*fitted_components, *wide_components))
    batch = Proposal(target, proposal.gaussian, mixture).draw_points(draw_count, rng)
    weights = normalize_log_weights(batch.log_weights)
    is_below = _compute_natural_log_density(target, batch.points, batch.logp) < threshold
    value = float(weights[is_below].sum())
    error = float(np.linalg.norm(weights * (is_below - value) / (value or 1))) * value
    return (value, error, False) if 0 < error < value / math.sqrt(_MIN_EFFECTIVE_DRAWS) else None
