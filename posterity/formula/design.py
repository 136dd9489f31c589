"""Builds the validated arrays of a regression, and encodes new rows to match them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_list
from posterity.formula.encoder import Encoder, evaluate_column
from posterity.formula.encoder_fitting import evaluate_numeric
from posterity.formula.parser import Formula
from posterity.formula.time.index import TimeIndex, compute_derived_columns
from posterity.io.columns import build_missing_values_error, select_columns, to_counts
from posterity.io.row_order import OrderDigests
from posterity.io.tables import to_dataframe


@dataclass(frozen=True, eq=False)
class DesignRows:
    """Encoded predictors. The arrays after `complete` hold only the complete rows."""

    index: pd.Index
    complete: np.ndarray
    matrix: np.ndarray
    offset: np.ndarray
    trials: np.ndarray | None
    steps: np.ndarray | None
    specials: tuple[np.ndarray, ...] = ()
    """For each of the formula's special terms, the columns that its encoder gives."""

    def table(self, values: np.ndarray, columns: Sequence[str] | pd.Index) -> pd.DataFrame:
        """Return `values`, one row per complete row, as a frame with NaN in the other rows."""
        if not self.complete.all():
            complete_values, values = values, np.full((len(self.index), len(columns)), np.nan)
            values[self.complete] = complete_values
        return pd.DataFrame(values, self.index, columns, copy=False)

    def get_trials_column(self, indices: np.ndarray | slice = slice(None)) -> np.ndarray | None:
        """Return the trials at `indices` with shape (rows, 1), to broadcast against draws."""
        return None if self.trials is None else self.trials[indices, None]

    def take(self, indices: np.ndarray) -> DesignRows:
        """Return the complete rows at `indices`."""
        trials, steps = (
            None if array is None else array[indices] for array in (self.trials, self.steps)
        )
        index, specials = (
            self.index[self.complete][indices],
            tuple(array[indices] for array in self.specials),
        )
        complete = np.ones(len(index), bool)
        return DesignRows(
            index, complete, self.matrix[indices], self.offset[indices], trials, steps, specials
        )


@dataclass(frozen=True, eq=False)
class Design:
    encoder: Encoder
    table: pd.DataFrame
    """Every input row, in the columns that the model uses."""
    used: np.ndarray
    """The mask of the rows of `table` that enter the likelihood."""
    fitted: DesignRows
    """The encoding of the `used` rows."""
    response: pd.Series
    missing_counts: dict[str, int]
    """Missing values per column, among the rows dropped for them."""
    dropped_row_count: int
    missing_lag_row_count: int
    """Rows excluded because a lag refers to a time that the table lacks."""
    drops_missing: bool
    time_index: TimeIndex | None
    specials: tuple[Any, ...] = ()
    """A `SpecialEncoder` for each of the formula's special terms."""
    weights: np.ndarray | None = None
    """The frequency weight of each fitted row."""
    zero_weight_row_count: int = 0
    sites: pd.Series | None = None
    """The input's site column, by which scenarios are matched to its rows."""
    row_orders: OrderDigests = field(default_factory=dict)
    """The order of the rows by the input's other columns, to check scenarios against."""

    @property
    def encoder_state(self) -> dict[str, Any]:
        """The fitted state of all encoders, as plain data that `build_design` accepts."""
        specials = [encoder.state for encoder in self.specials]
        state = {"encoder": self.encoder.state, "specials": specials, "orders": self.row_orders}
        return state | ({"time": asdict(self.time_index.encoding)} if self.time_index else {})

    @property
    def formula(self) -> Formula:
        return self.encoder.formula

    @property
    def matrix(self) -> np.ndarray:
        return self.fitted.matrix

    @property
    def response_name(self) -> str:
        return str(self.response.name)

    def rows(self, new: object = None, new_groups: bool = False) -> DesignRows:
        """Return `new` encoded as the fitted rows were; by default, every input row."""
        if new is None:
            return self.fitted if self.used.all() else self.encode_rows_at_fitted_steps(self.table)
        new_table = to_dataframe(new).rename(columns=str)
        if absent := [
            name for name in self.formula.current_columns if name not in new_table.columns
        ]:
            raise PosterityError(
                f"Unknown column {absent[0]!r} in the new rows: the model needs it to predict. "
                f"Add {format_list(absent)}. They have "
                f"{format_list(new_table.columns, 20) or 'no columns'}."
            )
        steps = self.compute_steps(new_table) if self.time_index else None
        table = self._add_calendar_columns(new_table, steps)
        is_missing = table.isna()
        if is_missing.to_numpy().any() and not self.drops_missing:
            lag_hint = " A lag needs its column at the earlier time." * bool(
                self.formula.lagged_columns
            )
            raise build_missing_values_error(
                is_missing, f"Fill them in, or leave those rows out.{lag_hint}"
            )
        return self._encode_complete_rows(
            table, ~is_missing.to_numpy().any(axis=1), steps, new_groups
        )

    def compute_steps(self, new: pd.DataFrame) -> np.ndarray:
        """Return the step of each row of `new`.

        Without times, rows copied from the fitted table keep their steps, and others follow it.
        """
        assert self.time_index is not None
        fitted, new = self.table, new.rename(columns=str)
        if self.time_index.column is None and fitted.index.is_unique and {*fitted} <= {*new}:
            indices = fitted.index.get_indexer(new.index)
            if (indices >= 0).all():
                new_values, fitted_values = (
                    table.astype(object).to_numpy()
                    for table in (select_columns(new, list(fitted)), fitted.iloc[indices])
                )
                is_missing = pd.isna(fitted_values)
                if (pd.isna(new_values) == is_missing).all() and (
                    new_values[~is_missing] == fitted_values[~is_missing]
                ).all():
                    return self.time_index.steps[indices]
        return self.time_index.compute_steps(new, list(fitted))

    def encode_rows_at_fitted_steps(self, table: pd.DataFrame) -> DesignRows:
        """Encode `table`, the input or a modified copy, with each row at its original step."""
        steps = self.time_index.steps if self.time_index else None
        table = self._add_calendar_columns(table, steps)
        complete = table.notna().to_numpy().all(axis=1) & (True if steps is None else steps >= 0)
        # A row that was not fitted may hold a level that no fitted row has.
        with suppress(PosterityError):
            return self._encode_complete_rows(table, complete, steps)
        return self._encode_complete_rows(table, complete & self.used, steps)

    def _add_calendar_columns(self, source: pd.DataFrame, steps: np.ndarray | None) -> pd.DataFrame:
        table = select_columns(source, self.formula.current_columns)
        if self.time_index is None or steps is None:
            return table
        sources = [(self.table, self.time_index.steps), (source, steps)]
        return append_columns(
            table, compute_derived_columns(self.formula.calendar, self.time_index, sources)
        )

    def _encode_complete_rows(
        self,
        table: pd.DataFrame,
        complete: np.ndarray,
        steps: np.ndarray | None,
        new_groups: bool = False,
    ) -> DesignRows:
        rows = table if complete.all() else table[complete]
        complete_steps = None if steps is None else steps[complete]
        matrix, specials = self.matrix[:0], tuple(array[:0] for array in self.fitted.specials)
        if complete.any():
            matrix = self.encoder.encode(rows)
            specials = tuple(encoder.encode(rows, new_groups) for encoder in self.specials)
        return DesignRows(
            table.index,
            complete,
            matrix,
            *compute_offset_and_trials(self.formula, rows),
            complete_steps,
            specials,
        )


def append_columns(table: pd.DataFrame, derived: dict[str, np.ndarray]) -> pd.DataFrame:
    return pd.concat([table, pd.DataFrame(derived, table.index)], axis=1) if derived else table


def compute_offset_and_trials(
    formula: Formula, rows: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the sum of the offsets, and the trials if the formula has them."""
    offset = sum(
        (evaluate_numeric(formula, expression, rows) for expression in formula.offsets),
        np.zeros(len(rows)),
    )
    if formula.trials is None:
        return offset, None
    return offset, to_counts(
        evaluate_column(formula, formula.trials, rows), "Trials", "Correct them."
    )
