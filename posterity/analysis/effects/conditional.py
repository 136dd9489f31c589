"""Conditional effects: the expected response over one column, with the others fixed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import escape_table
from posterity.analysis.effects.marginal import (
    describe_effect_target,
    get_predictor,
    require_formula_model,
)
from posterity.analysis.effects.predictors import Predictor, explain_undefined_term, get_predictors
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, format_list
from posterity.formula.design import DesignRows
from posterity.formula.grouping import GroupEncoder
from posterity.models.expectation import drop_trials
from posterity.models.model import Model
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.result import Fit

_GRID_SIZE = 150
_MAX_ROWS = 20_000
_HELD_TIME_COLUMN = "held time"


@dataclass(frozen=True, eq=False)
class PredictionGrid:
    """Rows along one column, for each value of another if `by` is given."""

    table: pd.DataFrame
    column: str
    by: str | None
    is_discrete: bool
    held_values: dict[str, Any]
    zeroed_terms: tuple[int, ...]
    """The indices of the group terms whose effects are set to zero."""

    def encode_rows(self, model: Model) -> DesignRows:
        design, table = drop_trials(model.design), self.table
        if (time_index := design.time_index) and time_index.column in (None, self.column):
            # Walks and calendar terms stay at the last step, even while the time column varies.
            design = replace(design, time_index=replace(time_index, column=_HELD_TIME_COLUMN))
            table = table.assign(**{_HELD_TIME_COLUMN: _get_last_time(model)})
        try:
            rows = design.rows(table, new_groups=bool(self.zeroed_terms))
        except PosterityError as error:
            raise explain_undefined_term(error, self.column) from None
        # A group term's first column is the group index, and the others multiply its effects.
        specials = (
            block * (np.arange(block.shape[1]) == 0) if index in self.zeroed_terms else block
            for index, block in enumerate(rows.specials)
        )
        return replace(rows, specials=tuple(specials))

    @property
    def is_unconditional(self) -> bool:
        """Whether no other column is fixed and no group effect is set to zero."""
        return not self.held_values and not self.zeroed_terms

    @property
    def caption(self) -> str:
        """The fixed values of the other columns, as text."""
        descriptions = [
            f"{name} = {format_grid_value(value)}" for name, value in self.held_values.items()
        ]
        return format_list(["zero group effects"] * bool(self.zeroed_terms) + descriptions, 5)


def _get_last_time(model: Model) -> Any:
    time_index = model.design.time_index
    assert time_index is not None
    if time_index.column is None:
        return time_index.frequency.to_times(np.array([time_index.step_count - 1]))[0]
    return model.design.table[time_index.column].iloc[int(time_index.steps.argmax())]


def format_grid_value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def get_curve_predictors(model: Model) -> list[str]:
    """Return the explanatory predictors, except lagged ones, which affect other rows."""
    lagged = model.design.formula.lagged_columns
    return [
        name
        for name, predictor in get_predictors(model).items()
        if predictor.is_explanatory and name not in lagged
    ]


def build_prediction_grid(
    model: Model,
    column: str | None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    is_expectation: bool = True,
) -> PredictionGrid:
    """Build the rows at which to predict, varying `column` and `by` with the others fixed.

    Parameters
    ----------
    column, by, at
        As in `conditional_effect`.
    is_expectation
        True for the expected response, with unspecified group effects set to zero. False for new
        observations, which need a fitted group and whole numbers of trials.
    """
    predictors = get_predictors(model)
    if not isinstance(at := {} if at is None else at, Mapping):
        raise PosterityError("at must be a dict by column, such as {'wt': 3}.")
    column = _get_default_column(model, by) if column is None else column
    _validate_grid_options(model, predictors, column, by, at)
    varied_values = {column: _get_grid_values(predictors[column], at, _GRID_SIZE)}
    if by is not None:
        varied_values = {by: _get_grid_values(predictors[by], at, 3)} | varied_values
    time_index, formula = model.design.time_index, model.design.formula
    if time_index and not time_index.column and not is_expectation:
        raise PosterityError("To hold time at its last step, give the model a time= column.")
    trial_columns = [] if is_expectation else formula.aliases.find_columns([formula.trials or ""])
    # A time that sets the step, and the trials of a predicted observation, cannot be fractional.
    time_columns = [time_index.column] if time_index and time_index.column else []
    for name in {*trial_columns, *time_columns} & {*varied_values} - {*at}:
        if (name == by or not is_expectation) and not predictors[name].is_discrete:
            varied_values[name] = _round_to_fitted(predictors[name], varied_values[name])
    if np.prod([len(values) for values in varied_values.values()]) > _MAX_ROWS:
        raise PosterityError(f"That takes over {_MAX_ROWS:,} rows. Choose fewer values with at=.")
    reference_values = {
        name: predictor.reference_value
        for name, predictor in predictors.items()
        if name not in {*at, *varied_values}
    }
    for name in {*trial_columns} & {*reference_values}:
        reference_values[name] = _round_to_fitted(predictors[name], [reference_values[name]])[0]
    held_values = reference_values | {
        name: value for name, value in at.items() if name not in varied_values
    }
    specials = enumerate(model.design.specials)
    groupings = {
        index: special.factors for index, special in specials if isinstance(special, GroupEncoder)
    }
    unspecified_groups = {name for factors in groupings.values() for name in factors} & set(
        reference_values
    )
    unspecified_groups = {
        name for name in unspecified_groups if not predictors[name].is_explanatory
    }
    zeroed_terms = tuple(
        index
        for index, factors in groupings.items()
        if is_expectation and unspecified_groups & {*factors}
    )
    # Taken from one fitted row, so that nested groups are consistent.
    held_values |= {name: predictors[name].values.iloc[0] for name in unspecified_groups}
    if nonscalar_names := [name for name, value in held_values.items() if np.ndim(value)]:
        raise PosterityError(
            f"at gives several values of {nonscalar_names[0]!r}. Give one, or name it as by=."
        )
    if time_index and time_index.column and time_index.column not in {*at, *varied_values}:
        held_values[time_index.column] = _get_last_time(model)
    table = pd.DataFrame(product(*varied_values.values()), columns=list(varied_values))
    table = pd.concat([table, pd.DataFrame(held_values, table.index)], axis=1)
    omitted_names = unspecified_groups if is_expectation else set()
    omitted_names |= set(formula.lagged_columns) - set(formula.current_columns)
    # The expected response is for one trial, however many there are.
    if is_expectation:
        names = formula.aliases.find_columns([formula.trials or ""])
        omitted_names |= {name for name in names if not predictors[name].is_explanatory}
    reported_values = {
        name: value for name, value in held_values.items() if name not in omitted_names
    }
    return PredictionGrid(
        table, column, by, predictors[column].is_discrete, reported_values, zeroed_terms
    )


def _get_default_column(model: Model, by: str | None) -> str:
    candidates = [name for name in get_curve_predictors(model) if name != by]
    if not candidates:
        raise PosterityError("The model has no predictor to move along.")
    if len(candidates) > 1:
        raise PosterityError(f"Name the column to move along: {format_list(candidates, 20)}.")
    return candidates[0]


def _validate_grid_options(
    model: Model,
    predictors: dict[str, Predictor],
    column: str,
    by: str | None,
    at: Mapping[str, Any],
) -> None:
    for name in (column, *at, *([] if by is None else [by])):
        get_predictor(predictors, name)
    if lagged := {column, by, *at} & set(model.design.formula.lagged_columns):
        raise PosterityError(
            f"{format_list(lagged)} acts through a lag, so one row's value cannot be set alone. "
            "Use po.contrast, or fit.counterfactual."
        )
    if by == column:
        raise PosterityError(f"by={by!r} must be another column than the one that is varied.")
    if not len(model.response) and (
        missing_names := [name for name in predictors if name not in at]
    ):
        raise PosterityError(
            "The model keeps no rows to take values from. Give those of "
            f"{format_list(missing_names)} with at=, "
            f"as in at={{{column!r}: np.linspace(0, 1, 100)}}."
        )


def _get_grid_values(predictor: Predictor, at: Mapping[str, Any], count: int) -> list[Any]:
    if predictor.name in at:
        if not np.size(at[predictor.name]):
            raise PosterityError(f"at gives no value of {predictor.name!r}.")
        return pd.Series(at[predictor.name]).tolist()
    if predictor.is_discrete or (count < _GRID_SIZE and len(predictor.unique_values) <= count):
        return predictor.unique_values
    values = predictor.values.astype(float)
    if count < _GRID_SIZE:
        return np.unique(predictor.compute_quantiles(np.linspace(0.1, 0.9, count))).tolist()
    return np.linspace(values.min(), values.max(), count).tolist()


def _round_to_fitted(predictor: Predictor, values: list[Any]) -> list[Any]:
    """Return the distinct fitted values of `predictor` that are nearest to `values`."""
    fitted = np.array(predictor.unique_values)
    return np.unique([fitted[np.abs(fitted - value).argmin()] for value in values]).tolist()


def compute_expected_draws(fit: Fit, grid: PredictionGrid) -> np.ndarray:
    """Return the expected response at each row of `grid`, of shape (rows, draws)."""
    model, row_count = fit.model, len(grid.table)
    blocks = model.predictors(fit.values, grid.encode_rows(model), fit.seed)
    tiles = map_tiles(lambda _, predictor: model.family.mean(predictor), blocks, row_count)
    return gather_rows(tiles, row_count, len(fit.chains.index))


@escape_table
def conditional_effect(
    fit: Fit,
    column: str | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    prob: float = 0.95,
    interval: str = "hdi",
) -> pd.DataFrame:
    """The expected response over a column's range, with the other columns held.

    Numbers are held at their means, factors at their modal level, and time at its last step.
    Group effects are set to zero, unless the group is named.

    Parameters
    ----------
    by
        A second column: one curve for each of its levels, or for three of its quantiles.
    at
        Values to use in place of those, by column.
    """
    model = require_formula_model(fit, "conditional_effect")
    interval_spec = IntervalSpec(prob, interval)
    grid = build_prediction_grid(model, column, by, at)
    index = grid.table.set_index([*([] if by is None else [by]), grid.column]).index
    table = pd.DataFrame(
        interval_spec.summarize(compute_expected_draws(fit, grid)), index, SUMMARY_COLUMNS
    )
    table.attrs = interval_spec.attrs | {
        "of": describe_effect_target(model),
        "held": grid.held_values,
    }
    return table
