"""The expected response of the fitted rows under other covariate values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.formula.design import Design, DesignRows
from posterity.inference.settings import MAX_VALUES
from posterity.io.columns import build_missing_values_error
from posterity.io.tables import to_dataframe
from posterity.models.expectation import build_expectation, get_response_transform
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.predict import concatenate_rows
from posterity.workflows.result import Fit


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(Displayable):
    """Expected responses under the same draws of every coefficient and path.

    Each table has a row per row of the data, in time order: `mean sd lower upper`, after `time`
    for a model over time. A difference is the actual minus the counterfactual. A transform of
    the response, such as `log(y)`, is undone: the values are E[y].
    """

    fit: Fit
    changed: tuple[str, ...]
    band: IntervalSpec
    actual: pd.DataFrame
    counterfactual: pd.DataFrame
    difference: pd.DataFrame
    cumulative: pd.DataFrame
    """The running total of the difference, with each row counted by its frequency weight."""

    @property
    def response_name(self) -> str:
        return get_response_transform(self.fit.model).name

    @property
    def table(self) -> pd.DataFrame:
        """The four tables side by side, with columns such as `difference_mean`."""
        names = ("actual", "counterfactual", "difference", "cumulative")
        parts = [getattr(self, name)[SUMMARY_COLUMNS].add_prefix(f"{name}_") for name in names]
        return pd.concat([self.actual.filter(["time"]), *parts], axis=1)

    @property
    def total(self) -> pd.Series:
        """The difference over all rows."""
        return self.cumulative[SUMMARY_COLUMNS].iloc[-1].rename("total")

    def __repr__(self) -> str:
        total = self.total
        return (
            f"With the actual {format_list(self.changed)} in place of the other values, the "
            f"expected {self.response_name} over {len(self.actual):,} rows changes by "
            f"{total['mean']:,.4g} in all "
            f"({self.band}: {total['lower']:,.4g} to {total['upper']:,.4g})."
        )


def compute_counterfactual(fit: Fit, changes: Any, interval_spec: IntervalSpec) -> Counterfactual:
    """Return the result of `Fit.counterfactual`."""
    design = fit.formula_model("counterfactual").design
    expectation = build_expectation(fit.model, fit.values, "original").require_defined(
        "Use po.contrast with scale='response', or model the untransformed response."
    )
    table, changed = _apply_changes(design, changes)
    scenarios = design.rows(), design.encode_rows_at_fitted_steps(table)
    if (is_incomplete := scenarios[0].complete & ~scenarios[1].complete).any():
        raise build_missing_values_error(
            table[is_incomplete].isna(), "Give the other value in every row."
        )
    actual, alternative = (select_rows(scenario, scenarios[0].complete) for scenario in scenarios)
    row_count, draw_count = len(actual.matrix), len(fit.chains.index)
    if 2 * row_count * draw_count > MAX_VALUES:
        raise PosterityError(
            f"Two scenarios of {row_count:,} rows and {draw_count:,} draws are over the limit of "
            f"{MAX_VALUES:,} numbers. Fit with fewer draws."
        )
    order = (
        np.arange(row_count) if actual.steps is None else np.argsort(actual.steps, kind="stable")
    )
    sorted_indices = np.argsort(np.append(order, row_count + order))
    combined = concatenate_rows([actual, alternative], actual.index.append(alternative.index))

    def compute_row_means(row_indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        mean, trials = expectation.compute_mean(predictor), combined.get_trials_column(row_indices)
        return mean if trials is None else mean * trials

    predictors = fit.model.predictors(fit.values, combined, fit.seed)
    tiles = map_tiles(compute_row_means, predictors, 2 * row_count)
    means = gather_rows(
        ((sorted_indices[indices], mean) for indices, mean in tiles), 2 * row_count, draw_count
    )

    def build_summary(values: np.ndarray) -> pd.DataFrame:
        tiles = map_tiles(
            lambda _, tile: interval_spec.summarize(tile),
            [(np.arange(row_count), values)],
            row_count,
        )
        result = pd.DataFrame(
            gather_rows(tiles, row_count, len(SUMMARY_COLUMNS)),
            actual.index[order],
            SUMMARY_COLUMNS,
        )
        if design.time_index and actual.steps is not None:
            result.insert(0, "time", design.time_index.frequency.to_times(actual.steps[order]))
        result.attrs = interval_spec.attrs
        return result

    actual_means, alternative_means = means[:row_count], means[row_count:]
    tables = [
        build_summary(actual_means),
        build_summary(alternative_means),
        build_summary(np.subtract(actual_means, alternative_means, out=actual_means)),
    ]
    if (weight_column := fit.model.options["weights"]) is not None:
        weights = design.table[str(weight_column)].astype(float).fillna(0).to_numpy()
        actual_means *= weights[scenarios[0].complete][order, None]
    tables.append(build_summary(np.cumsum(actual_means, 0, out=actual_means)))
    return Counterfactual(fit, changed, interval_spec, *tables)


def select_rows(rows: DesignRows, is_selected: np.ndarray) -> DesignRows:
    """Return the `rows` where the mask `is_selected` is true. All of those must be complete."""
    return rows if is_selected.all() else rows.take(np.flatnonzero(is_selected[rows.complete]))


def _apply_changes(design: Design, changes: Any) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Return the fitted table with `changes` applied, and the names of the changed columns."""
    table = design.table.copy()
    allowed = [*design.formula.current_columns, *design.formula.lagged_columns]
    if not isinstance(changes, Mapping):
        replacement = to_dataframe(changes).rename(columns=str)
        changes = {name: replacement[name] for name in allowed if name in replacement}
    if not changes:
        raise PosterityError(f"Give other values for one or more of: {format_list(allowed, 20)}.")
    for name, values in changes.items():
        if name not in allowed:
            raise build_unknown_name_error("predictor", name, allowed)
        if isinstance(values, pd.Series) and not values.index.equals(table.index):
            if values.index.has_duplicates or not table.index.isin(values.index).all():
                raise PosterityError(
                    f"The values of {name!r} must have the index of the fitted table."
                )
        elif np.ndim(values) and np.shape(values) != (len(table),):
            raise PosterityError(
                f"{name!r} needs one value, or one for each of the {len(table):,} rows, in order."
            )
        table[name] = values
    differing = tuple(name for name in changes if not table[name].equals(design.table[name]))
    return table, differing or tuple(changes)
