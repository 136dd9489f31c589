"""Scorer for Gaussian linear models, from each scenario's Gram matrix [X y]'[X y].

The predictive density is p(y_new | y) = p(y, y_new) / p(y). Targets with the same covariates share
one pass over the scenarios.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular

from posterity.analysis.scenarios.batches import ScenarioBatch
from posterity.analysis.scenarios.coefficients import (
    HALF_LOG_TAU,
    NoiseLikelihood,
    build_prior_rows,
    compute_batched_cholesky,
    compute_half_log_determinant,
    compute_log_scale_prior,
    get_diagonals,
)
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.exceptions import PosterityError
from posterity.models.model import Model
from posterity.models.priors import NormalPriors
from posterity.numerics.least_squares import (
    find_dependent_columns,
    solve_least_squares,
    triangularize_rows,
)

# A result below this fraction of the sums that it subtracts is recomputed from the rows.
_CANCELLATION_THRESHOLD = 1e-6
_VALUES_PER_TILE = 2**16
_VALUES_PER_BATCH = 2**21
_RELATIVE_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class TargetScorer:
    method: str
    estimate: np.ndarray
    """The free coefficients at which residuals are computed."""
    score: Callable[[np.ndarray], np.ndarray]
    """Maps lower factors of `base_factor` stacked on the scored rows, or else RSS, to scores."""
    base_factor: np.ndarray | None = None
    """Pseudo-observations of [X y] that represent the posterior; None for plug-in scores."""


class CenteredColumns:
    """[X y] over the free coefficients, centred against cancellation if there is an intercept."""

    def __init__(self, model: Model, responses: np.ndarray) -> None:
        labels, fixed = model.design.encoder.labels, model.fixed
        self.free = [index for index, label in enumerate(labels) if label not in fixed]
        self.fixed = {index: fixed[label] for index, label in enumerate(labels) if label in fixed}
        self.has_intercept = labels[0] == "Intercept" and 0 not in self.fixed
        self.centres, self.response_means = np.zeros(len(self.free)), np.zeros(len(responses))
        if self.has_intercept and (first := model.r_factor[0])[0]:
            self.centres[1:] = first[self.free[1:]] / first[0]
            self.response_means = responses.mean(axis=1)

    def compute_fixed_predictor(
        self, matrix: Sequence[np.ndarray], offset: np.ndarray | None
    ) -> list[np.ndarray]:
        """Return [offset + the fixed coefficients' terms], or [] if there are none."""
        terms = [value * matrix[index] for index, value in self.fixed.items()]
        terms += [] if offset is None else [offset]
        return [sum(terms[1:], terms[0])] if terms else []

    def center_rows(self, rows: np.ndarray, target: int) -> np.ndarray:
        return rows - rows[:, :1] * np.append(self.centres, self.response_means[target])

    def compute_residual_weights(self, estimate: np.ndarray, target: int) -> np.ndarray:
        """Return w, of shape (p + 1,), such that the centred [X y] @ w = y - X @ estimate."""
        weights = np.append(-estimate, 1)
        weights[0] -= self.centres @ estimate - self.response_means[target]
        return weights


def compute_free_r_factor(model: Model) -> np.ndarray:
    """Return the R factor of [X y], with the fixed coefficients' terms subtracted from y."""
    labels, factor = model.design.encoder.labels, model.r_factor
    values = np.array([model.fixed.get(label, 0.0) for label in labels])
    free = [label not in model.fixed for label in labels]
    return np.column_stack([factor[:, :-1][:, free], factor[:, -1] - factor[:, :-1] @ values])


def compute_mean_coefficients(observed: ScoredObservations) -> np.ndarray:
    model = observed.model
    is_free = [label not in model.fixed for label in model.design.encoder.labels]
    return observed.fit.values["beta"][is_free].mean(axis=1)


class LinearScorer:
    def __init__(self, observations: Sequence[ScoredObservations], plug_in: bool) -> None:
        self.observed = observations[0]
        responses = np.array([observed.response for observed in observations])
        self.columns = CenteredColumns(observations[0].model, responses)
        self.sqrt_weights = (
            np.sqrt(observations[0].weights) if (observations[0].weights != 1).any() else None
        )
        self.responses = np.ascontiguousarray((responses - self.columns.response_means[:, None]).T)
        if self.sqrt_weights is not None:
            self.responses *= self.sqrt_weights[:, None]
        self.targets = [
            _build_plug_in_scorer(observed)
            if plug_in
            else _build_predictive_scorer(observed, self.columns, target_index)
            for target_index, observed in enumerate(observations)
        ]
        self.methods = [target.method for target in self.targets]
        column_count = len(self.columns.free) + 1
        values_per_scenario = column_count * max(
            len(self.responses), 4 * column_count * len(observations)
        )
        self.max_batch_size = max(1, _VALUES_PER_BATCH // values_per_scenario)

    def __call__(self, batch: ScenarioBatch) -> np.ndarray:
        matrix, offset = batch.get_design_columns(self.observed)
        columns = [
            matrix[index] for index in self.columns.free
        ] + self.columns.compute_fixed_predictor(matrix, offset)
        with np.errstate(all="ignore"):
            grams, error_scales = self._compute_gram_matrices(columns)
        if not np.isfinite(grams).all():
            batch.encode_rows(self.observed)  # raises for what is missing or infinite
            raise PosterityError("Its values are too large to square. Check their units.")

        def build_rows(target: int, scenario: int) -> np.ndarray:
            block = self._fill_block(
                np.ones((1, len(columns), len(self.responses))), columns, scenario
            )
            response = self.responses[:, target] - block[0, len(grams) - 1 :].sum(axis=0)
            return np.column_stack([block[0, : len(grams) - 1].T, response])

        squares = self._compute_residual_squares(grams, error_scales, build_rows)
        statistics = (
            squares
            if self.targets[0].base_factor is None
            else self._compute_cholesky_factors(grams, error_scales, build_rows)
        )
        scores = [
            target.score(statistics[..., index, :]) for index, target in enumerate(self.targets)
        ]
        return np.array([scores, squares, np.zeros(squares.shape)])

    def _fill_block(
        self, block: np.ndarray, columns: Sequence[np.ndarray], start: int
    ) -> np.ndarray:
        centres = [*self.columns.centres, 0.0]
        for index in range(self.columns.has_intercept and self.sqrt_weights is None, len(columns)):
            np.subtract(columns[index][start : start + len(block)], centres[index], block[:, index])
        if self.sqrt_weights is not None:
            block *= self.sqrt_weights
        return block

    def _compute_gram_matrices(
        self, columns: Sequence[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return [X y]'[X y] and the magnitude of the sums behind its diagonal.

        Each of `columns` has shape (scenarios, rows). The results have shapes (p + 1, p + 1,
        targets, scenarios) and (p + 1, targets, scenarios).
        """
        (scenario_count, row_count), column_count, free_count = (
            columns[0].shape,
            len(columns),
            len(self.columns.free),
        )
        products = np.empty((scenario_count, column_count, column_count))
        cross_products = np.empty((scenario_count, column_count, len(self.targets)))
        tile_size = max(1, _VALUES_PER_TILE // (column_count * row_count))
        tile = np.ones((tile_size, column_count, row_count))
        for start in range(0, scenario_count, tile_size):
            block = self._fill_block(tile[: scenario_count - start], columns, start)
            selection = slice(start, start + tile_size)
            np.matmul(block, block.mT, products[selection])
            cross_products[selection] = (block.reshape(-1, row_count) @ self.responses).reshape(
                len(block), column_count, -1
            )
        products, cross_products = (
            products.transpose(1, 2, 0)[:, :, None],
            cross_products.transpose(1, 2, 0),
        )
        grams = np.empty((free_count + 1, free_count + 1, len(self.targets), scenario_count))
        grams[:free_count, :free_count] = products[:free_count, :free_count]
        grams[free_count, :free_count] = cross_products[:free_count]
        grams[free_count, free_count] = (self.responses**2).sum(axis=0)[:, None]
        error_scales = get_diagonals(grams).copy()
        if column_count > free_count:
            error_scales[free_count] += products[free_count, free_count]
            grams[free_count, :free_count] -= products[free_count, :free_count]
            grams[free_count, free_count] += (
                products[free_count, free_count] - 2 * cross_products[free_count]
            )
        grams[:free_count, free_count] = grams[free_count, :free_count]
        return grams, error_scales

    def _compute_residual_squares(
        self,
        grams: np.ndarray,
        error_scales: np.ndarray,
        build_rows: Callable[[int, int], np.ndarray],
    ) -> np.ndarray:
        """Return the RSS w' G w, of shape (targets, scenarios), for each Gram matrix G."""
        weights = np.column_stack(
            [
                self.columns.compute_residual_weights(scorer.estimate, index)
                for index, scorer in enumerate(self.targets)
            ]
        )
        squares = np.einsum("ijt,ijts->ts", weights[:, None] * weights, grams)
        scales = np.einsum("it,its->ts", weights**2, error_scales)
        for target, scenario in np.argwhere(~(squares >= _CANCELLATION_THRESHOLD * scales)):
            squares[target, scenario] = np.sum(
                (build_rows(target, scenario) @ weights[:, target]) ** 2
            )
        return squares

    def _compute_cholesky_factors(
        self,
        grams: np.ndarray,
        error_scales: np.ndarray,
        build_rows: Callable[[int, int], np.ndarray],
    ) -> np.ndarray:
        """Return lower factors of `grams` plus the base's, by QR where Cholesky loses precision."""
        bases: list[Any] = [target.base_factor for target in self.targets]
        base_grams = np.stack([base.T @ base for base in bases], axis=2)[..., None]
        lower = compute_batched_cholesky(grams + base_grams)
        is_accurate = (
            get_diagonals(lower) ** 2
            > _CANCELLATION_THRESHOLD * (error_scales + get_diagonals(base_grams))
        ).all(axis=0)
        for target, scenario in np.argwhere(~is_accurate):
            stacked = np.vstack([bases[target], build_rows(target, scenario)])
            lower[:, :, target, scenario] = triangularize_rows(stacked).T
        return lower


def _build_plug_in_scorer(observed: ScoredObservations) -> TargetScorer:
    model = observed.model
    rows = triangularize_rows(compute_free_r_factor(model))
    if len(find_dependent_columns(rows[:, : -1 if "sigma" in model.fixed else None], model.count)):
        raise PosterityError(
            "There is no maximum-likelihood estimate, as the terms are collinear or fit the "
            "response exactly. Use method='predictive'."
        )
    solution = solve_least_squares(rows)
    sigma = model.fixed.get("sigma", solution.residual_norm / math.sqrt(model.count))
    constant = observed.count * (HALF_LOG_TAU + math.log(sigma))
    return TargetScorer(
        "plug-in", solution.mean, lambda squares: -constant - squares / (2 * sigma**2)
    )


def _build_predictive_scorer(
    observed: ScoredObservations, columns: CenteredColumns, target_index: int
) -> TargetScorer:
    model, row_count = observed.model, observed.count
    if not isinstance(model.priors, Mapping):
        return _build_conjugate_scorer(
            model.exact(), row_count, lambda rows: columns.center_rows(rows, target_index)
        )
    sigma_prior = model.priors["sigma"]
    sigma = model.fixed.get("sigma") or float(np.median(observed.fit.chains["sigma"]))
    normal_priors = NormalPriors.from_priors(
        model.priors[label] for label in model.design.encoder.labels
    )
    prior_rows = columns.center_rows(build_prior_rows(normal_priors, sigma), target_index)
    base = triangularize_rows(
        np.vstack([columns.center_rows(compute_free_r_factor(model), target_index), prior_rows])
    )
    if "sigma" in model.fixed:
        constant = compute_half_log_determinant(base) - row_count * (HALF_LOG_TAU + math.log(sigma))
        base[-1] = 0
        return TargetScorer(
            "exact",
            model.exact().solution.mean,
            lambda lower: (
                constant - compute_half_log_determinant(lower) - (lower[-1, -1] / sigma) ** 2 / 2
            ),
            base,
        )

    def compute_log_evidence(lower: np.ndarray, count: float) -> np.ndarray:
        likelihood = NoiseLikelihood.from_factors(lower, prior_rows, sigma, count)
        return likelihood.integrate_over_sigma(
            lambda _, log_sigma: compute_log_scale_prior(sigma_prior, log_sigma),
            _RELATIVE_TOLERANCE,
        )

    training_log_evidence, total_count = (
        compute_log_evidence(base.T[..., None], model.count),
        model.count + row_count,
    )
    return TargetScorer(
        "quadrature",
        compute_mean_coefficients(observed),
        lambda lower: compute_log_evidence(lower, total_count) - training_log_evidence,
        base,
    )


def _build_conjugate_scorer(
    exact: Any, row_count: float, center_rows: Callable[[np.ndarray], np.ndarray]
) -> TargetScorer:
    """Return the scorer of the multivariate t predictive of an NIG(m, V, a, b) posterior.

    With n = `row_count`, and V' and b' updated by the scored rows,

        log p = log(det V' / det V) / 2 + lgamma(a + n / 2) - lgamma(a)
                - n log(2 pi b) / 2 - (a + n / 2) log(b' / b).
    """
    mean, shape = exact.solution.mean, exact.a + row_count / 2
    base = np.zeros((len(mean) + 1,) * 2)
    base[:-1] = solve_triangular(
        exact.solution.covariance_factor, np.column_stack([np.eye(len(mean)), mean])
    )
    base[-1, -1] = math.sqrt(2 * exact.b)
    constant = compute_half_log_determinant(base) + math.lgamma(shape) - math.lgamma(exact.a)
    constant -= row_count / 2 * math.log(2 * math.pi * exact.b)

    def compute_score(lower: np.ndarray) -> np.ndarray:
        scale_ratio = np.abs(lower[-1, -1]) / base[-1, -1]
        return constant - compute_half_log_determinant(lower) - 2 * shape * np.log(scale_ratio)

    return TargetScorer("exact", mean, compute_score, center_rows(base))
