"""Splits a table into groups that are fitted independently."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, get_choice
from posterity.formula.design_builder import SITE_COLUMNS
from posterity.formula.expressions import Aliases
from posterity.io.category_codes import require_distinct_codes
from posterity.io.columns import build_missing_values_error, select_columns
from posterity.io.row_order import (
    ROW_ORDERS_ATTR,
    CellHashes,
    compute_order_digests,
    hash_unused_columns,
)
from posterity.io.tables import to_dataframe


@dataclass(frozen=True, eq=False)
class GroupedTable:
    by: tuple[str, ...]
    table: pd.DataFrame
    row_indices: dict[Hashable, np.ndarray]
    """Row indices by group value, or by tuple of values if `by` has several columns."""
    dropped_row_count: int
    """The number of rows dropped for a missing group value."""
    cell_hashes: CellHashes
    """Hashes of the unused columns, with which `po.score` checks the row order."""

    def get_rows(self, group: Hashable) -> pd.DataFrame:
        indices = self.row_indices[group]
        rows, cell_hashes = (
            self.table.take(indices),
            {name: hashes[indices] for name, hashes in self.cell_hashes.items()},
        )
        if digests := compute_order_digests(cell_hashes, np.ones(len(indices), bool)):
            rows.attrs[ROW_ORDERS_ATTR] = digests
        return rows


def split_into_groups(formula: str, data: Any, by: Any, options: dict[str, Any]) -> GroupedTable:
    """Return the groups in sorted order, with only the columns that their models may use."""
    full_table = to_dataframe(data).rename(columns=str)
    is_sequence = isinstance(by, Sequence | pd.Index) and not isinstance(by, str)
    names = list(dict.fromkeys(map(str, by if is_sequence else [by])))
    if by is None or not names:
        raise PosterityError("Name the column that holds the groups, as in by='store' (--by).")
    keys = select_columns(full_table, names)
    for name in names:
        require_distinct_codes(keys[name])
    is_missing = keys.isna()
    drops_missing = get_choice(
        "value of missing", options.get("missing", "error"), {"error": False, "drop": True}
    )
    if (dropped_count := int(is_missing.any(axis=1).sum())) and not drops_missing:
        raise build_missing_values_error(
            is_missing,
            "Give each row a group, or drop those rows with missing='drop' (--missing drop).",
        )
    if dropped_count == len(full_table):
        raise PosterityError("No row of the table is in a group, so there is nothing to fit.")
    grouped = keys.reset_index(drop=True).groupby(names, observed=True)
    codes = grouped.ngroup().fillna(-1).to_numpy(int)
    order = np.argsort(codes, kind="stable")[dropped_count:]
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1))
    group_keys = keys.iloc[order[starts]].itertuples(index=False, name=None)
    labels = [key if len(names) > 1 else key[0] for key in group_keys]
    row_indices = dict(zip(labels, np.split(order, starts[1:]), strict=True))
    table = _select_used_columns(full_table, formula, names, options)
    return GroupedTable(
        tuple(names),
        table,
        row_indices,
        dropped_count,
        hash_unused_columns(full_table, {*table, *names}),
    )


def _select_used_columns(
    table: pd.DataFrame, formula: str, by: list[str], options: dict[str, Any]
) -> pd.DataFrame:
    """Drop unused columns to reduce transfers, and so that `.` in `formula` excludes `by`."""
    aliases = Aliases(tuple(table.columns))
    code = aliases.replace_names(formula)
    used_names = {
        *aliases.find_columns([code]),
        str(options.get("time")),
        str(options.get("weights")),
    }
    used_names |= set(SITE_COLUMNS) - set(by)  # po.score matches rows by them
    return table.loc[:, [name in used_names or ("." in code and name not in by) for name in table]]
