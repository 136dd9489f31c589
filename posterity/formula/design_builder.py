"""Builds a design from a formula and a table."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, get_choice
from posterity.formula.calendar_terms import has_calendar_term, reject_unlikely_periods
from posterity.formula.design import Design, DesignRows, append_columns, compute_offset_and_trials
from posterity.formula.encoder import Encoder, evaluate_column
from posterity.formula.encoder_fitting import attach_counts, fit_encoders
from posterity.formula.parser import Formula, parse_formula
from posterity.formula.terms import has_walk_term, has_walk_without_intercept
from posterity.formula.time.index import (
    TimeIndex,
    add_time_column,
    compute_derived_columns,
    is_date_index,
)
from posterity.io.columns import build_missing_values_error, select_columns, to_counts
from posterity.io.row_order import compute_row_orders
from posterity.io.tables import to_dataframe

SITE_COLUMNS = ("site", "row")
"""A column with one of these names labels the rows of a table whose file had no index."""


def build_design(
    text: str,
    data: object,
    time: str | None,
    step: object,
    missing: str = "error",
    weights: str | None = None,
    encoder_state: Mapping[str, Any] | None = None,
) -> Design:
    """Return the design of the formula `text` on `data`.

    With `encoder_state`, from an earlier design, the encoders are restored and not refitted.
    """
    drops_missing = get_choice("value of missing", missing, {"error": False, "drop": True})
    time = None if time is None else str(time)
    input_table = add_time_column(to_dataframe(data), time)
    time_state = (encoder_state or {}).get("time")
    time_index = _build_time_index(str(text), input_table, time, step, time_state)
    formula = parse_formula(
        text, list(map(str, input_table.columns.tolist())), time, time_index, weights
    )
    if time_index and time_state is None:
        reject_unlikely_periods(formula.calendar, time_index.step_count)
    time_columns = [] if time is None else [time]
    names = [
        *formula.response_columns,
        *formula.current_columns,
        *formula.lagged_columns,
        *time_columns,
    ]
    names += [] if weights is None else [weights]
    table = select_columns(input_table, list(dict.fromkeys(names))).copy()
    if time_index and (time_index.is_dated or time_index.encoding.blank_rows):
        # What remains under this key is reported as not counted.
        table.attrs.pop("blank_rows", None)

    used, missing_counts, dropped_row_count = _find_complete_rows(
        formula, table, time_columns, drops_missing
    )
    row_weights = np.ones(len(table))
    if weights is not None:
        hint = "They are frequency weights: how many times each row occurred."
        row_weights[used] = to_counts(table[weights][used], "Weights", hint)
        if used.any() and not row_weights[used].any():
            raise PosterityError(f"Every weight is 0, so no row is left. Check {weights!r}.")
        used &= row_weights > 0
    rows, complete_row_count = table, int(used.sum())
    if time_index and formula.calendar:
        rows = append_columns(
            table,
            compute_derived_columns(formula.calendar, time_index, [(table, time_index.steps)]),
        )
        used &= rows.notna().to_numpy().all(axis=1)
    if len(table) and not used.any():
        raise build_missing_values_error(rows.isna(), "No complete row is left to fit.")
    rows = rows if used.all() else rows[used]
    offset, trials = compute_offset_and_trials(formula, rows)
    is_restored = encoder_state and "transforms" in encoder_state.get("encoder", {})
    training_rows = rows if is_restored else attach_counts(rows, row_weights[used], trials)
    encoder, matrix, specials = fit_encoders(formula, training_rows, encoder_state or {})
    _require_walk_for_every_level(encoder)
    special_columns = tuple(special.encode(rows, False) for special in specials)
    matrix.flags.writeable = False
    steps = time_index.steps[used] if time_index else None
    return Design(
        encoder,
        table,
        used,
        DesignRows(
            rows.index, np.ones(len(rows), bool), matrix, offset, trials, steps, special_columns
        ),
        response=evaluate_column(formula, formula.response, rows, encoder.state),
        missing_counts=missing_counts,
        dropped_row_count=dropped_row_count,
        missing_lag_row_count=complete_row_count - len(rows),
        drops_missing=drops_missing,
        time_index=time_index,
        specials=specials,
        weights=None if weights is None else row_weights[used],
        zero_weight_row_count=int((row_weights == 0).sum()),
        sites=find_site_column(input_table, names),
        row_orders=compute_row_orders(input_table, names, used, encoder_state),
    )


def _find_complete_rows(
    formula: Formula, table: pd.DataFrame, time_columns: list[str], drops_missing: bool
) -> tuple[np.ndarray, dict[str, int], int]:
    """Return the mask of complete rows, the missing count per column and the dropped row count."""
    is_missing = table.isna()
    if not (missing_mask := is_missing.to_numpy()).any():
        return np.ones(len(table), bool), {}, 0
    complete = ~missing_mask.any(axis=1)
    if formula.is_dynamic:
        # A row without a response only marks a step, so it needs nothing but its time.
        lacks_response = is_missing[formula.response_columns].any(axis=1).to_numpy()
        is_missing.loc[lacks_response, is_missing.columns.difference(time_columns)] = False
    missing_counts = {name: int(count) for name, count in is_missing.sum().items() if count}
    if missing_counts and not drops_missing:
        raise build_missing_values_error(
            is_missing, "Fill them in, or drop those rows with missing='drop' (--missing drop)."
        )
    return complete, missing_counts, int(is_missing.to_numpy().any(axis=1).sum())


def find_site_column(table: pd.DataFrame, used: Sequence[str]) -> pd.Series | None:
    """Return the column of `SITE_COLUMNS` that is not `used` and labels each row uniquely."""
    for name in SITE_COLUMNS:
        if name not in used and name in table and list(table.columns).count(name) == 1:
            with suppress(TypeError):  # cells that cannot be labels
                if table[name].is_unique and not table[name].hasnans:
                    return table[name]
    return None


def add_site_column(table: pd.DataFrame, sites: pd.Series | None) -> pd.DataFrame:
    """Return `table` with the column `sites` restored, if there is one."""
    return table if sites is None else table.assign(**{str(sites.name): sites.array})


def _require_walk_for_every_level(encoder: Encoder) -> None:
    """Reject rw1(0 + g) beside a fixed intercept, where the first level would have no walk."""
    orders = dict(zip(encoder.labels, encoder.walk_orders, strict=True))
    walks = {f.expr for term, order in encoder.formula.terms.items() if order for f in term.factors}
    is_reduced = any(order and "[T." in label for label, order in orders.items()) or any(
        len(factors) == 1
        and factors[0].is_boolean
        and factors[0].expression in walks
        and orders.get(encoder.formula.aliases.show(factors[0].expression))
        for factors in encoder.products
    )
    if (
        is_reduced
        and orders.get("Intercept") == 0
        and has_walk_without_intercept(encoder.formula.text)
    ):
        raise PosterityError(
            "For every level to have its own walk, remove the fixed intercept too, as in "
            "y ~ 0 + rw1(0 + g)."
        )


def _build_time_index(
    text: str, table: pd.DataFrame, time: str | None, step: object, state: Mapping[str, Any] | None
) -> TimeIndex | None:
    if time is None and step is not None and state is None and not is_date_index(table.index):
        raise PosterityError("step needs time= (--time), the column that holds the times.")
    if has_walk_term(text) or has_calendar_term(text):
        time_index = TimeIndex.from_table(table, time, step, state)
        if step is None and has_calendar_term(text) and time_index.step_warning:
            raise PosterityError(
                f"season, fourier and lag count in steps. {time_index.step_warning}"
            )
        return time_index
    if time is not None or step is not None:
        parse_formula(text, [str(name) for name in table.columns])  # reports a misspelled walk
        raise PosterityError(
            "time and step apply only to a formula with a walk or a calendar term, such as "
            "y ~ rw1(1) or y ~ season(7). Add one, or leave them out."
        )
    return None
