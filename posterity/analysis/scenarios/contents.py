"""Conversion of scenario tables to arrays, with few pandas calls: there may be 100,000 tables."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.design_builder import SITE_COLUMNS
from posterity.io.row_order import CellHashes, hash_columns, select_unused_columns

SCENARIO, SIMULATION = "scenario", "simulation"
_MAX_SMALL_TABLE_SIZE = 2**15


class TableContents(NamedTuple):
    labels: pd.Index
    columns: dict[str, np.ndarray]
    cell_hashes: CellHashes


class TableReader:
    def __init__(self, required_names: Collection[str], row_names: Iterable[Any]) -> None:
        self.required_names = required_names
        self.row_names = [
            name for name in (*row_names, *SITE_COLUMNS) if name not in (None, *required_names)
        ]
        self._is_all_float = True
        self._text_hash_cache: dict[Any, tuple[Any, CellHashes]] = {}

    def __call__(self, table: pd.DataFrame, column_names: list[Any]) -> TableContents:
        column_indices = [
            (str(name), index)
            for index, name in enumerate(column_names)
            if str(name) in self.required_names
        ]
        if len(dict(column_indices)) < len(column_indices):
            raise PosterityError("A scenario has several columns of one name. Rename all but one.")
        unused_names = select_unused_columns(
            table, column_names, {*self.required_names, SCENARIO, SIMULATION}
        )
        label_column = next((name for name in self.row_names if name in column_names), None)
        labels = (
            table.index
            if label_column is None
            else pd.Index(table[label_column].array, name=label_column)
        )
        unused_columns = [
            (name, table[name].array) for name in unused_names if name != label_column
        ]
        if labels.name is not None or labels.dtype.kind not in "iu":
            levels = map(labels.get_level_values, range(labels.nlevels))
            unused_columns += [(level.name or "index", level.array) for level in levels]
        cell_hashes = {
            name: hashes
            for pair in unused_columns
            for name, hashes in self._hash_column(*pair).items()
        }
        # For a small table, converting all columns is faster than extracting one.
        if self._is_all_float and len(labels) * len(column_names) < _MAX_SMALL_TABLE_SIZE:
            values = table.to_numpy()
            self._is_all_float = values.dtype.kind == "f"
            if self._is_all_float:
                return TableContents(
                    labels, {name: values[:, index] for name, index in column_indices}, cell_hashes
                )
        return TableContents(
            labels,
            {n: table[column_names[index]].to_numpy() for n, index in column_indices},
            cell_hashes,
        )

    def read_uniform_tables(self, tables: Sequence[Any]) -> TableContents | None:
        """Return columns of shape (tables, rows), or None if `tables` are not uniform.

        Uniform tables are small, share their index and columns, and hold only required floats.
        """
        first = tables[0]
        if (
            not all(isinstance(table, pd.DataFrame) for table in tables)
            or first.size >= _MAX_SMALL_TABLE_SIZE
        ):
            return None
        column_names = first.columns.tolist()
        if not (set(column_names) <= set(self.required_names) and first.columns.is_unique):
            return None
        if not all(
            is_same_index(other.columns, first.columns) and is_same_index(other.index, first.index)
            for other in tables
        ):
            return None
        values = [table.to_numpy().T for table in tables]
        if any(array.dtype != float for array in values):
            return None
        labels, _, cell_hashes = self(first, column_names)
        return TableContents(
            labels, dict(zip(column_names, np.stack(values, axis=1), strict=True)), cell_hashes
        )

    def _hash_column(self, name: Any, values: Any) -> CellHashes:
        """Return the hashes of `values`. Text is cached: comparing is 100 times faster."""
        if not isinstance(values.dtype, pd.StringDtype):
            return hash_columns({name: values})
        if name not in self._text_hash_cache or not values.equals(self._text_hash_cache[name][0]):
            self._text_hash_cache[name] = values.copy(), hash_columns({name: values})
        return self._text_hash_cache[name][1]


def is_same_index(first: pd.Index, second: pd.Index) -> bool:
    return first.name == second.name and first.equals(second)
