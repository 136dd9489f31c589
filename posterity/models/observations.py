"""The likelihood of a fixed-effects regression on arrays, for optimisation and validation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from posterity.exceptions import PosterityError
from posterity.formula.encoder import evaluate_column
from posterity.io.columns import build_missing_values_error, select_columns, to_counts
from posterity.io.tables import to_dataframe
from posterity.models.families import Family
from posterity.models.model import Model
from posterity.models.priors import Horseshoe
from posterity.numerics.least_squares import factorize_regression

type AuxiliaryParameters = Mapping[str, Any]
"""Sigma, phi or nu by label: scalars, of which one may be a vector of candidates."""
_BLOCK_ROWS = 2048
_STENCIL = np.array([-2.0, -1, 0, 1, 2])
_GRADIENT_WEIGHTS = np.array([1, -8, 0, 8, -1]) / 12
_CURVATURE_WEIGHTS = np.array([1, -16, 30, -16, 1]) / 12


class Likelihood(Protocol):
    def compute_log_likelihood(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> Any:
        """Return the log likelihood, up to a constant."""

    def build_quadratic_rows(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> np.ndarray:
        """Return [A a] with log likelihood = -|A b - a|^2 / 2 + const for b near `beta`."""


@dataclass(frozen=True, eq=False)
class GaussianSufficientStatistics:
    """A Gaussian likelihood, which depends only on the R factor of [X y] and the row count."""

    r_factor: np.ndarray
    count: float

    def compute_log_likelihood(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> Any:
        residuals, sigma = self.r_factor @ np.append(beta, -1), auxiliary["sigma"]
        return -(residuals @ residuals) / (2 * sigma**2) - self.count * np.log(sigma)

    def build_quadratic_rows(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> np.ndarray:
        return self.r_factor / auxiliary["sigma"]


@dataclass(frozen=True, eq=False)
class Observations:
    family: Family
    matrix: np.ndarray
    response: np.ndarray
    offset: np.ndarray
    trials: np.ndarray | None
    weights: np.ndarray

    @classmethod
    def from_model(cls, model: Model) -> Observations:
        rows, weights = model.design.fitted, model.outcomes.frequencies
        return cls(model.family, rows.matrix, model.response, rows.offset, rows.trials, weights)

    @classmethod
    def from_table(cls, model: Model, data: Any) -> Observations:
        """Encode the rows of `data`, with their responses, by the encoder of `model`."""
        design, table, weights_column = model.design, to_dataframe(data), model.options["weights"]
        formula = design.formula
        columns = select_columns(
            table,
            [*formula.response_columns, *([] if weights_column is None else [weights_column])],
        )
        has_response = columns.notna().all(axis=1).to_numpy()
        if not has_response.all() and not design.drops_missing:
            raise build_missing_values_error(
                columns.isna(), "Fill them in, or leave those rows out."
            )
        rows = design.rows(table[has_response])
        columns = columns[has_response][rows.complete]
        column = evaluate_column(formula, formula.response, columns, design.encoder.state)
        response, _ = model.family.parse_response(column, model.event, rows.trials)
        weights = np.ones(len(columns))
        if weights_column is not None:
            weights = to_counts(
                columns[weights_column], "Weights", "They say how often each row occurred."
            )
        return cls(model.family, rows.matrix, response, rows.offset, rows.trials, weights)

    def take(self, indices: np.ndarray | slice) -> Observations:
        arrays = {name: array[indices] for name, array in vars(self).items() if np.ndim(array)}
        return replace(self, **arrays)

    def to_likelihood(self) -> Likelihood:
        if not self.family.is_gaussian:
            return self
        r_factor = factorize_regression(self.matrix, self.response - self.offset, self.weights)
        return GaussianSufficientStatistics(r_factor, self.weights.sum())

    def _log_density(
        self, predictor: np.ndarray, auxiliary: AuxiliaryParameters, indices: slice
    ) -> np.ndarray:
        trials = None if self.trials is None else self.trials[indices]
        return self.family.log_density(self.response[indices], predictor, auxiliary, trials)

    def _iterate_predictors(self, beta: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield (row slice, predictor) in blocks that fit in the CPU cache."""
        for start in range(0, max(len(self.matrix), 1), _BLOCK_ROWS):
            indices = slice(start, start + _BLOCK_ROWS)
            yield indices, self.matrix[indices] @ beta + self.offset[indices]

    def compute_log_likelihood(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> Any:
        candidates = {name: np.asarray(array)[..., None] for name, array in auxiliary.items()}
        blocks = self._iterate_predictors(beta)
        return sum(
            self._log_density(predictor, candidates, indices) @ self.weights[indices]
            for indices, predictor in blocks
        )

    def build_quadratic_rows(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> np.ndarray:
        scale, (gradient, curvature) = auxiliary.get("sigma", 1.0), np.empty((2, len(self.matrix)))
        for indices, predictor in self._iterate_predictors(beta):
            density = partial(self._log_density, auxiliary=auxiliary, indices=indices)
            gradient[indices], curvature[indices] = compute_derivatives(
                density, predictor, scale / 100
            )
        # Any positive curvature gives the same mode, so it is bounded away from zero.
        curvature = np.maximum(np.abs(curvature), (1e-6 * np.abs(gradient) + 1e-12 / scale) / scale)
        # Factorise for the Newton step, not its end point, so rounding error vanishes with it.
        rows = factorize_regression(
            self.matrix, gradient / curvature, curvature * self.weights, allow_cholesky=True
        )[:-1]
        rows[:, -1] += rows[:, :-1] @ beta
        return rows

    def compute_loss(self, beta: np.ndarray, auxiliary: AuxiliaryParameters) -> float:
        """Return the weighted mean loss that `get_loss_name` names."""
        if not self.family.is_gaussian:
            return float(-self.compute_log_likelihood(beta, auxiliary) / self.weights.sum())
        return float(self.weights @ self.compute_residuals(beta) ** 2 / self.weights.sum())

    def compute_residuals(self, beta: np.ndarray) -> np.ndarray:
        """Return y - offset - X @ beta, for a family with the identity link."""
        return self.response - self.offset - self.matrix @ beta


def get_loss_name(family: Family) -> str:
    return "mean squared error" if family.is_gaussian else "mean negative log likelihood"


def build_likelihood(model: Model) -> Likelihood:
    if model.family.is_gaussian:
        return GaussianSufficientStatistics(model.r_factor, model.count)
    return Observations.from_model(model)


def require_fixed_effects_model(model: object, purpose: str) -> Model:
    """Return `model`, or a fit's model; raise unless `has_only_fixed_effects` holds."""
    model = getattr(model, "model", model)
    if not isinstance(model, Model):
        raise PosterityError(f"{purpose} takes a model from po.model, not {type(model).__name__}.")
    if not has_only_fixed_effects(model):
        raise PosterityError(
            f"{purpose} is for regressions without walks, groups, GP terms or a horseshoe prior. "
            "Sample this model with po.fit."
        )
    return model


def has_only_fixed_effects(model: Model) -> bool:
    fixed_block_names = ("beta", "sigma2", *model.family.parameters)
    priors = model.priors.values() if isinstance(model.priors, Mapping) else ()
    is_shrunk = any(isinstance(prior, Horseshoe) for prior in priors)
    return not is_shrunk and all(block.name in fixed_block_names for block in model.blocks)


def compute_derivatives(
    function: Callable[[np.ndarray], np.ndarray], point: Any, step: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Return f' and -f'' of an elementwise `function` at `point`, by a five-point stencil."""
    values = function(np.add.outer(step * _STENCIL, point))
    return _GRADIENT_WEIGHTS @ values / step, _CURVATURE_WEIGHTS @ values / step**2
