"""Ridge and lasso paths: the posterior mode as a function of the prior strength.

A strength is the lambda of ridge and lasso: Normal priors get sd = sigma / sqrt(lambda), and
Laplace priors get scale = sigma^2 / lambda. In families other than the Gaussian, sigma counts as 1.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import limit_blas_threads
from posterity.exceptions import PosterityError, get_choice
from posterity.inference.map_estimate import MapObjective, ParameterValues, get_auxiliary_priors
from posterity.inference.penalty import Penalty, build_ridge_rows
from posterity.models.model import Model
from posterity.models.observations import Likelihood, build_likelihood, require_fixed_effects_model
from posterity.models.priors import Flat, Laplace, Normal, Prior
from posterity.models.priors.conjugate import NIG, Jeffreys
from posterity.numerics.lasso import L1Penalty, solve_l1_path
from posterity.numerics.least_squares import find_dependent_columns
from posterity.workflows.storage.model_record import get_formula_table

MAX_STRENGTHS = 10_000
# The precision of the intercept's prior, as a fraction of one row's.
_INTERCEPT_STRENGTH = 1e-10


@dataclass(frozen=True, eq=False)
class Shrinkage:
    """A model whose coefficient priors are replaced by a ridge or lasso penalty.

    The mode at strength lambda minimises -log L(beta) + lambda sum((beta - centers)^2) / 2 for
    ridge, or -log L(beta) + lambda sum(|beta - centers|) for lasso. The sums run over `is_shrunk`,
    and a Gaussian L has sigma = 1. `centers` and the masks have shape (coefficients,).
    """

    model: Model
    is_lasso: bool
    shrinks_intercept: bool
    centers: np.ndarray
    is_shrunk: np.ndarray
    is_fixed: np.ndarray
    """Coefficients that the model fixes. Any that is neither this nor shrunk is the intercept."""
    intercept_strength: float
    """The strength of the intercept's wide prior."""

    @classmethod
    def from_model(cls, model: Model, prior: str | None, shrink_intercept: bool) -> Shrinkage:
        labels, priors = model.design.encoder.labels, model.priors
        coefficient_priors = [
            priors[label] if isinstance(priors, Mapping) else None for label in labels
        ]
        is_fixed = np.isin(labels, list(model.fixed))
        is_free_intercept = (np.array(labels) == "Intercept") & ~is_fixed & (not shrink_intercept)
        is_shrunk = ~is_fixed & ~is_free_intercept
        if not is_shrunk.any():
            raise PosterityError("The model has no slope to shrink. Add a term to the formula.")
        slope_priors = [
            entry for entry, flag in zip(coefficient_priors, is_shrunk, strict=True) if flag
        ]
        if bounded := [entry for entry in slope_priors if entry and entry.support != "real"]:
            raise PosterityError(
                f"{bounded[0]} sets a coefficient's sign, which a strength would not keep. Give "
                "the coefficients Normal or Laplace priors."
            )
        if prior is None:
            prior = (
                "laplace" if any(isinstance(entry, Laplace) for entry in slope_priors) else "normal"
            )
        is_lasso = get_choice("prior", prior, {"normal": False, "laplace": True})
        prior_centers = [
            entry.centre if isinstance(entry, Prior) else entry or 0.0
            for entry in coefficient_priors
        ]
        centers = np.array(priors.mean if isinstance(priors, NIG) else prior_centers, dtype=float)
        centers[np.isin(labels, list(model.defaulted))] = 0
        intercept_strength, r_factor = _INTERCEPT_STRENGTH, model.r_factor
        if is_free_intercept.any() and r_factor[0, 0]:
            centers[0] = r_factor[0, -1] / r_factor[0, 0]
            # The intercept's variance grows with each column's mean^2 / variance.
            centered_squares = (r_factor[1:, 1:-1] ** 2).sum(axis=0)
            is_varying = centered_squares > 1e-24 * r_factor[0, 1:-1] ** 2
            intercept_strength /= (
                1 + (r_factor[0, 1:-1][is_varying] ** 2 / centered_squares[is_varying]).sum()
            )
        return cls(
            model, is_lasso, shrink_intercept, centers, is_shrunk, is_fixed, intercept_strength
        )

    @property
    def prior(self) -> str:
        return "laplace" if self.is_lasso else "normal"

    def replace_model(self, model: Model) -> Shrinkage:
        """Return the same shrinkage settings applied to `model`."""
        return Shrinkage.from_model(model, self.prior, self.shrinks_intercept)

    def build_objective(
        self, strength: float, likelihood: Likelihood | None = None
    ) -> MapObjective:
        slope_strengths = strength * self.is_shrunk
        l2_weights = self.intercept_strength * ~(self.is_shrunk | self.is_fixed) + (
            0 if self.is_lasso else slope_strengths
        )
        l1_weights = np.where(self.is_fixed, np.inf, slope_strengths * self.is_lasso)
        rows = build_ridge_rows(self.centers, np.sqrt(l2_weights))
        penalty = Penalty(rows, L1Penalty(self.centers, l1_weights, l1_weights))
        # A strength is relative to a Gaussian's sigma, so the mode does not depend on that.
        auxiliary_priors = {} if self.model.family.is_gaussian else get_auxiliary_priors(self.model)
        return MapObjective(likelihood or build_likelihood(self.model), penalty, auxiliary_priors)

    @property
    def initial_point(self) -> ParameterValues:
        """The coefficients at their priors' centres."""
        model = self.model
        if model.family.is_gaussian:
            return ParameterValues(self.centers, {"sigma": 1.0})
        response_sd = np.linalg.norm(model.r_factor[1:, -1]) / np.sqrt(max(model.count, 1)) or 1.0
        defaults = {
            name: response_sd if name == "sigma" else 5.0 for name in model.family.parameters
        }
        return ParameterValues(
            self.centers, {name: model.fixed.get(name, defaults[name]) for name in defaults}
        )

    def find_modes(
        self, strengths: np.ndarray, likelihood: Likelihood | None = None
    ) -> list[ParameterValues]:
        """Return the mode at each of `strengths`, warm-starting from the next larger strength."""
        point, modes = self.initial_point, dict[float, ParameterValues]()
        descending = np.unique(strengths)[::-1]
        if self.is_lasso and self.model.family.is_gaussian and descending[0]:
            positive, descending = descending[descending > 0], descending[descending == 0]
            modes = dict(zip(positive, self._solve_lasso_path(positive, likelihood), strict=True))
        for strength in descending:
            objective = self.build_objective(strength, likelihood)
            if not strength:
                self._require_unique_mode(objective, point)
            point = modes[strength] = objective.maximize_log_posterior(point)
        return [modes[strength] for strength in strengths]

    def _solve_lasso_path(
        self, strengths: np.ndarray, likelihood: Likelihood | None
    ) -> list[ParameterValues]:
        objective, start = self.build_objective(1.0, likelihood), self.initial_point
        rows, penalty = (
            objective.likelihood.build_quadratic_rows(start.beta, start.auxiliary),
            objective.penalty,
        )
        betas = solve_l1_path(rows, penalty.rows, penalty.l1_penalty, start.beta, strengths)
        return [ParameterValues(beta, start.auxiliary) for beta in betas]

    def _require_unique_mode(self, objective: MapObjective, point: ParameterValues) -> None:
        if not self.model.family.is_gaussian:
            raise PosterityError(
                f"At strength 0 a {self.model.family.name} model may have no mode. Use a small "
                "positive strength, such as 1e-6."
            )
        r_factor = objective.likelihood.build_quadratic_rows(point.beta, point.auxiliary)[:, :-1][
            :, ~self.is_fixed
        ]
        if len(find_dependent_columns(r_factor, int(self.model.count))):
            raise PosterityError(
                "At strength 0 these rows do not determine the coefficients. Use a positive "
                "strength, more rows or fewer terms."
            )

    def resolve_strengths(self, strengths: Any) -> np.ndarray:
        """Return `strengths` validated and sorted, or the default grid if it is None."""
        if strengths is None:
            return self._build_default_grid()
        try:
            grid = np.unique(np.asarray(strengths, dtype=float))
        except TypeError, ValueError:
            grid = np.array([])
        if not 0 < len(grid) <= MAX_STRENGTHS or not np.isfinite(grid).all() or grid[0] < 0:
            raise PosterityError(
                f"strengths must be from 1 to {MAX_STRENGTHS:,} numbers, none negative, such as "
                f"[0.1, 1, 10], not {strengths!r}."
            )
        return grid

    def _fit_intercept(self) -> ParameterValues:
        """Return `initial_point` with the intercept at its conditional mode."""
        is_fixed = self.is_shrunk | self.is_fixed
        if self.model.family.link == "identity" or is_fixed.all():
            return self.initial_point
        objective, l1_weights = self.build_objective(0.0), np.where(is_fixed, np.inf, 0.0)
        penalty = Penalty(objective.penalty.rows, L1Penalty(self.centers, l1_weights, l1_weights))
        return MapObjective(objective.likelihood, penalty, {}).maximize_log_posterior(
            self.initial_point
        )

    def _build_default_grid(self) -> np.ndarray:
        """Return 40 log-spaced strengths, from negligible to complete shrinkage.

        Lasso strengths span 1e-4 to 1.1 times max |X'(y - X centers)|. Ridge strengths span 1e-6
        times the smallest squared column norm to 100 times the largest.
        """
        start = self._fit_intercept()
        rows = build_likelihood(self.model).build_quadratic_rows(start.beta, start.auxiliary)
        rows = rows[int(not (self.is_shrunk | self.is_fixed).all()) :]
        columns = rows[:, :-1][:, self.is_shrunk]
        if self.is_lasso:
            # At this strength the last slope reaches its centre.
            max_strength = np.abs(rows @ np.append(self.centers, -1) @ columns).max() or 1.0
            return np.geomspace(max_strength / 1e4, max_strength * 1.1, 40)
        squared_norms = (columns**2).sum(axis=0)
        squared_norms = squared_norms[squared_norms > 0] if squared_norms.any() else np.ones(1)
        return np.geomspace(squared_norms.min() / 1e6, squared_norms.max() * 100, 40)

    def build_model(self, strength: float) -> Model:
        return self.model.refit(get_formula_table(self.model), self.build_priors(strength))

    def build_priors(self, strength: float) -> Any:
        """Return priors under which the model's posterior mode is the mode at `strength`."""
        model, labels = self.model, self.model.design.encoder.labels
        strengths = np.where(self.is_shrunk, strength, self.intercept_strength)
        if self.has_free_sigma:
            if not strength:
                return Jeffreys()
            vague_parameters = (
                1e-3,
                1e-12 * (model.r_factor[1:, -1] ** 2).sum() / model.count or 1e-12,
            )
            a, b = (
                (model.priors.a, model.priors.b)
                if isinstance(model.priors, NIG)
                else vague_parameters
            )
            return NIG(self.centers, 1 / strengths, a, b).for_labels(labels)
        priors, sigma = dict(model.priors if isinstance(model.priors, Mapping) else {}), 1.0
        if model.family.is_gaussian:
            priors["sigma"] = sigma = model.fixed.get("sigma") or self._estimate_sigma(strength)
        for index in np.flatnonzero(~self.is_fixed):
            if not strengths[index]:
                priors[labels[index]] = Flat()
            elif self.is_lasso and self.is_shrunk[index]:
                priors[labels[index]] = Laplace(self.centers[index], sigma**2 / strength)
            else:
                priors[labels[index]] = Normal(
                    self.centers[index], sigma / np.sqrt(strengths[index])
                )
        return priors

    @property
    def has_free_sigma(self) -> bool:
        """Whether the penalty is an NIG prior, whose scales are proportional to a free sigma."""
        return self.model.family.is_gaussian and not self.model.fixed and not self.is_lasso

    def _estimate_sigma(self, strength: float) -> float:
        """Return sqrt(RSS / (n - k)), where k counts the coefficients not at their centres."""
        beta = self.find_modes(np.array([strength]))[0].beta
        degrees_of_freedom = max(self.model.count - int((beta != self.centers).sum()), 1)
        return float(
            np.linalg.norm(self.model.r_factor @ np.append(beta, -1)) / np.sqrt(degrees_of_freedom)
        )


@dataclass(frozen=True, eq=False, repr=False)
class CoefficientPath(Displayable):
    """`table` has a row for each strength, and a column for each coefficient's mode."""

    model: Model
    prior: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format, max_cols=12)
        return f"The mode under {self.prior.title()} priors of each strength\n{table}"


def coefficient_path(
    model: Any, strengths: Any = None, *, prior: str | None = None, shrink_intercept: bool = False
) -> CoefficientPath:
    """The coefficients' mode at each prior strength: the ridge or lasso path.

    Parameters
    ----------
    strengths
        Values of lambda. By default 40, from negligible to complete shrinkage.
    prior
        ``"normal"`` (ridge) or ``"laplace"`` (lasso); by default the kind that the model has.
    shrink_intercept
        Whether the intercept is shrunk too. Otherwise it has a wide proper prior.
    """
    shrinkage = Shrinkage.from_model(
        require_fixed_effects_model(model, "coefficient_path"), prior, shrink_intercept
    )
    model, grid = shrinkage.model, shrinkage.resolve_strengths(strengths)
    with limit_blas_threads():
        betas = [point.beta + 0.0 for point in shrinkage.find_modes(grid)]
    index, labels = pd.Index(grid, name="strength"), list(model.design.encoder.labels)
    return CoefficientPath(model, shrinkage.prior, pd.DataFrame(np.array(betas), index, labels))
