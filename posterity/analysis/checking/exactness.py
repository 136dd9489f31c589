"""Compares a sampler's draws with the closed form, in Monte Carlo standard errors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from posterity._utils.display import Displayable
from posterity.diagnostics.convergence import MIN_DRAWS, compute_ess
from posterity.exceptions import PosterityError, format_list
from posterity.models.conjugate.marginal import Marginal
from posterity.workflows.result import Fit

_QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
_STATISTICS = ("mean", "sd", *_QUANTILES)
# The actual rate is about twice this, since the errors are not exactly Normal.
_FALSE_POSITIVE_RATE = 0.001
_MIN_ESS = 100


@dataclass(frozen=True, eq=False, repr=False)
class Exactness(Displayable):
    """Sampled against exact values. `z_*` is their difference in Monte Carlo standard errors.

    A z is NaN, and not judged, where the posterior's tails are too heavy for it to be Normal.
    """

    fit: Fit
    exact: Any
    table: pd.DataFrame
    joint_z: float
    """The z of the squared Mahalanobis distances, which tests the correlations."""
    limit: float
    """The largest z that passes, given how many are tested."""
    least_ess: float

    @property
    def problems(self) -> list[str]:
        if not self.least_ess >= _MIN_ESS:
            return [f"Could not check: an ESS of {_MIN_ESS} is needed. Run with more draws."]
        scores = self.table[[f"z_{name}" for name in _STATISTICS]].stack()
        problems = [
            f"The {column[2:]} of {label} is {abs(z):.1f} standard errors "
            f"too {'high' if z > 0 else 'low'}."
            for (label, column), z in scores[scores.abs() > self.limit].items()
        ]
        if abs(self.joint_z) > self.limit:
            problems.append(f"The joint spread is off by {abs(self.joint_z):.1f} standard errors.")
        return problems

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        if self.ok:
            return (
                f"The draws match the exact posterior: all within {self.limit:.1f} standard errors."
            )
        return (
            f"The draws are not shown to match the exact posterior. {format_list(self.problems, 3)}"
        )

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4g}'.format)}\n\n{self.headline}"


@np.errstate(all="ignore")
def compare_exact(fit: Fit, exact: Any = None) -> Exactness:
    """Compare each parameter's mean, sd and quantiles with the closed form.

    Parameters
    ----------
    exact
        Another model's `.exact()`, to compare the draws with in place of their own closed form.
    """
    if not isinstance(fit, Fit):
        raise PosterityError(f"compare_exact takes a fit, not {type(fit).__name__}.")
    exact = fit.formula_model("compare_exact").exact() if exact is None else exact
    if missing := [label for label in exact.labels if label not in fit.labels]:
        raise PosterityError(
            f"The fit has no draws of {format_list(missing)}, which `exact` describes."
        )
    if fit.settings.draws < MIN_DRAWS:
        raise PosterityError("There are too few draws to compare. Fit with draws=1000.")
    rows = [_compare_marginal(fit.chains[label], exact.marginal(label)) for label in exact.labels]
    table = pd.DataFrame(rows, list(exact.labels))
    min_ess = float(table.pop("ess").min(skipna=False))
    size = len(exact.coefficients)
    distances = exact.compute_mahalanobis_distances(fit.draws()).reshape(
        fit.chains.values.shape[:2]
    )
    scores = table[[f"z_{name}" for name in _STATISTICS]]
    limit = float(-ndtri(_FALSE_POSITIVE_RATE / 2 / (scores.count().sum() + 1)))
    table["ok"] = ~(scores.abs() > limit).any(axis=1)
    return Exactness(fit, exact, table, _compute_z_score(distances, size, 2 * size), limit, min_ess)


def _compare_marginal(draws: np.ndarray, marginal: Marginal) -> dict[str, float]:
    mean, sd = marginal.mean, marginal.sd
    row = {"mean": draws.mean(), "exact_mean": mean, "z_mean": np.nan}
    row |= {"sd": draws.std(ddof=1), "exact_sd": sd, "z_sd": np.nan}
    if marginal.tail_index > 6:
        standard = (draws - mean) / sd
        row["z_mean"] = _compute_z_score(standard, 0, 1)
        if marginal.tail_index > 12:
            row["z_sd"] = _compute_z_score(standard**2, 1, marginal.kurtosis - 1)
    probabilities = np.array(list(_QUANTILES.values()))
    sampled, exact = np.quantile(draws, probabilities), marginal.distribution.ppf(probabilities)
    scores = -_compute_z_score(
        draws <= exact[:, None, None], probabilities, probabilities * (1 - probabilities)
    )
    for index, name in enumerate(_QUANTILES):
        row |= {name: sampled[index], f"exact_{name}": exact[index], f"z_{name}": scores[index]}
    is_varying = np.isfinite(draws).all() and np.ptp(draws) > 0
    return row | {"ess": float(compute_ess(draws <= row["q50"])) if is_varying else np.nan}


def _compute_z_score(values: np.ndarray, mean: Any, variance: Any) -> Any:
    """Return (average - `mean`) / sqrt(`variance` / ESS), for `values` of (..., chains, draws)."""
    return (values.mean(axis=(-2, -1)) - mean) * np.sqrt(compute_ess(values) / variance)
