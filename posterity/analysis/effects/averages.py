"""The expected response and its slopes, averaged over the fitted rows under each draw."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from posterity.analysis.effects.predictors import Predictor, explain_undefined_term
from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.formula.design import Design, DesignRows
from posterity.io.category_codes import require_distinct_codes
from posterity.models.draw_statistics import is_linear
from posterity.models.expectation import Expectation, drop_trials
from posterity.numerics.tiles import map_tiles
from posterity.workflows.counterfactual import select_rows
from posterity.workflows.predict import concatenate_rows
from posterity.workflows.result import Fit

MAX_GROUPS = 200


class _LinearChange(NamedTuple):
    """The change that a predictor causes in some design matrix columns and in the offset."""

    weighted_slopes: np.ndarray
    """Each changed column's derivative times the row's weight, of shape (changed, rows)."""
    coefficients: np.ndarray
    """Of shape (changed, draws). The offset's coefficient is 1."""


class Averager:
    """Averages `expectation` over observations. Each result has the shape (groups, draws)."""

    def __init__(self, fit: Fit, by: str | None, expectation: Expectation) -> None:
        self.fit, self.model, self.design = fit, fit.model, drop_trials(fit.model.design)
        self.expectation = expectation
        self.groups, self.levels = _encode_groups(self.design, by)
        weights = self.model.outcomes.observation_counts
        totals = np.bincount(self.groups, weights)[self.groups]
        self.weights = weights / np.where(totals > 0, totals, np.nan)

    def average_at(self, name: str, value: Any) -> np.ndarray:
        """Return the average expected response with column `name` set to `value` in every row."""
        return self._average_expectation([self._encode_with_values(name, value)], self.weights)

    def compute_differences(self, name: str, first: Any, others: list[Any]) -> Iterator[np.ndarray]:
        """Yield the average difference between each of `others` and `first`, in column `name`."""
        reference_rows = self._encode_with_values(name, first)
        is_affine = self.expectation.is_affine
        reference = cache(lambda: self._average_expectation([reference_rows], self.weights))
        for rows in (self._encode_with_values(name, value) for value in others):
            if is_affine and (
                change := self._find_linear_change(rows, reference_rows, self.weights)
            ):
                yield from self._apply_chain_rule([change])
            else:
                yield self._average_expectation([rows], self.weights) - reference()

    def compute_slopes(self, predictors: Iterable[Predictor]) -> dict[str, np.ndarray]:
        """Return each predictor's average derivative, by the chain rule or central differences.

        Columns that enter only fixed terms share one pass over the rows. A column is omitted if its
        derivative is not finite in every fitted row.
        """
        slopes, changes = {}, {}
        for predictor in predictors:
            if predictor.column_index is not None:
                coefficient = self.fit.values["beta"][[predictor.column_index]]
                changes[predictor.name] = _LinearChange(self.weights[None], coefficient)
                continue
            values = self.design.table[predictor.name].astype(float).to_numpy()
            try:
                step = predictor.compute_difference_steps(values)
                upper_rows, lower_rows, widths = self._perturb_column(
                    predictor.name, values, step, step
                )
            except PosterityError:
                if (perturbed := self._perturb_within_range(predictor.name, values)) is None:
                    continue
                upper_rows, lower_rows, widths = perturbed
            weights = self.weights / widths
            if change := self._find_linear_change(upper_rows, lower_rows, weights):
                changes[predictor.name] = change
            else:
                slopes[predictor.name] = self._average_expectation(
                    [upper_rows, lower_rows], np.append(weights, -weights)
                )
        return slopes | dict(zip(changes, self._apply_chain_rule([*changes.values()]), strict=True))

    def _perturb_column(
        self, name: str, values: np.ndarray, forward_step: Any, backward_step: Any
    ) -> tuple[DesignRows, DesignRows, np.ndarray]:
        """Return the rows at both ends of a finite difference, and each row's interval width."""
        upper, lower = values + forward_step, values - backward_step
        return (
            self._encode_with_values(name, upper),
            self._encode_with_values(name, lower),
            (upper - lower)[self.design.used],
        )

    def _perturb_within_range(
        self, name: str, values: np.ndarray
    ) -> tuple[DesignRows, DesignRows, np.ndarray] | None:
        """Use one-sided differences at the ends of the column's range; None if they diverge."""
        fitted = values[self.design.used]
        step = max(1e-8 * fitted.std(), 1e-11 * np.abs(fitted).max())
        distances = np.clip([fitted.max() - values, values - fitted.min()], 0, None)
        try:
            coarse, fine = (
                self._perturb_column(name, values, *np.minimum(distances, size))
                for size in (step, step / 100)
            )
        except PosterityError:
            return None

        def compute_gradients(
            upper_rows: DesignRows, lower_rows: DesignRows, widths: np.ndarray
        ) -> np.ndarray:
            endpoints = [
                np.column_stack([rows.matrix, rows.offset, *rows.specials])
                for rows in (upper_rows, lower_rows)
            ]
            return np.abs(endpoints[0] - endpoints[1]) / widths[:, None]

        gradients = compute_gradients(*coarse)
        limits = 1.05 * gradients + 0.01 * gradients.mean(axis=0)
        return coarse if (compute_gradients(*fine) <= limits).all() else None

    def _encode_with_values(self, name: str, values: Any) -> DesignRows:
        """Return the fitted design rows, encoded with column `name` set to `values`."""
        table = self.design.table.copy(deep=False)
        table[name] = values
        try:
            return select_rows(self.design.encode_rows_at_fitted_steps(table), self.design.used)
        except PosterityError as error:
            raise explain_undefined_term(error, name) from None

    def _find_linear_change(
        self, upper_rows: DesignRows, lower_rows: DesignRows, weights: np.ndarray
    ) -> _LinearChange | None:
        """Return the weighted change in the rows; None if it involves a walk, group or GP term."""
        differences, beta = upper_rows.matrix - lower_rows.matrix, self.fit.values["beta"]
        is_changed = differences.any(axis=0)
        if np.dot(is_changed, self.design.encoder.walk_orders):
            return None
        if not all(map(np.array_equal, upper_rows.specials, lower_rows.specials, strict=True)):
            return None
        changed_columns = np.vstack(
            [differences.T[is_changed], upper_rows.offset - lower_rows.offset]
        )
        return _LinearChange(
            changed_columns * weights, np.vstack([beta[is_changed], np.ones(beta.shape[1])])
        )

    def _apply_chain_rule(self, changes: list[_LinearChange]) -> list[np.ndarray]:
        """Return each change in the linear predictor times d mean / d predictor, averaged."""
        if not changes:
            return []
        weights = np.vstack([change.weighted_slopes for change in changes])
        if self.expectation.is_affine:
            weights *= self.expectation.transform.factor
            sums = iter([np.bincount(self.groups, row)[:, None] for row in weights])
        else:
            gradient = self.expectation.compute_gradient
            sums = iter([*self._sum_by_group(gradient, self.design.fitted, self.groups, weights)])
        return [np.sum([next(sums) * row for row in change.coefficients], 0) for change in changes]

    def _average_expectation(self, row_sets: list[DesignRows], weights: np.ndarray) -> np.ndarray:
        """Return the sum by group of `weights` times the mean, over the concatenated `row_sets`."""
        groups = np.tile(self.groups, len(row_sets))
        rows = concatenate_rows(row_sets, pd.RangeIndex(len(groups)))
        if self.expectation.is_affine and is_linear(self.model):
            # The average of a linear predictor is the predictor of the average row.
            averaging_matrix = csr_array((weights, (groups, np.arange(len(groups)))))
            fixed_part = (averaging_matrix @ rows.matrix) @ self.fit.values["beta"]
            return self.expectation.compute_mean(
                fixed_part + averaging_matrix @ rows.offset[:, None]
            )
        return self._sum_by_group(self.expectation.compute_mean, rows, groups, weights[None])[0]

    def _sum_by_group(
        self,
        function: Callable[..., Any],
        rows: DesignRows,
        groups: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """Return weighted sums of `function(predictor)`, of shape (sets, groups, draws).

        `groups` has shape (rows,), and `weights` has shape (sets, rows).
        """
        # Sorted by group, each tile contains few groups.
        order, fit = np.argsort(groups, kind="stable"), self.fit

        def sum_tile(
            tile_indices: np.ndarray, predictor: np.ndarray
        ) -> tuple[np.ndarray, np.ndarray]:
            group_indices = np.unique(tile_groups := groups[order[tile_indices]])
            tile_weights = weights[:, None, order[tile_indices]] * (
                tile_groups == group_indices[:, None]
            )
            return group_indices, np.tensordot(tile_weights, function(predictor), 1)

        total = np.zeros((len(weights), len(self.levels), len(fit.chains.index)))
        blocks = self.model.predictors(fit.values, rows.take(order), fit.seed)
        for _, (group_indices, sums) in map_tiles(sum_tile, blocks, len(order)):
            total[:, group_indices] += sums
        return total


def _encode_groups(design: Design, by: str | None) -> tuple[np.ndarray, list[Any]]:
    if by is None:
        return np.zeros(design.used.sum(), dtype=int), [None]
    if not isinstance(by, str) or by not in design.table:
        raise build_unknown_name_error("column of the model", by, design.table.columns)
    require_distinct_codes(design.table[by])
    codes, levels = pd.factorize(design.table[by][design.used], sort=True)
    if len(levels) > MAX_GROUPS:
        raise PosterityError(
            f"{by!r} has {len(levels):,} values, and by= takes up to {MAX_GROUPS}. Use a factor."
        )
    return codes, list(levels)
