"""Readers that convert every supported scenario source to blocks of arrays."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import batched, count
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from posterity.analysis.scenarios.arrays import (
    hash_array_columns,
    select_required_variables,
    select_unused_variables,
    slice_variable,
)
from posterity.analysis.scenarios.contents import SCENARIO, SIMULATION, TableReader
from posterity.exceptions import PosterityError, format_list
from posterity.io.category_codes import require_distinct_codes
from posterity.io.cells import format_rows
from posterity.io.row_order import CellHashes
from posterity.io.tables import to_dataframe

_VALUES_PER_READ = 2**22
_TABLES_PER_READ = 128
_ACCEPTED_FORMS_HINT = (
    "Give a dict of tables by name, a long table with a 'scenario' column, an xarray with a "
    "'scenario' dimension, or an iterable of those."
)


@dataclass(frozen=True, eq=False)
class ScenarioBlock:
    """Scenarios whose rows carry the same labels."""

    names: list[Any]
    simulations: list[Any]
    labels: pd.Index
    columns: Mapping[str, np.ndarray]
    """The columns that any fit requires, each of shape (scenarios, rows)."""
    cell_hashes: CellHashes
    """Hashes of the labels and the unused columns, each of shape (scenarios or 1, rows)."""
    fit: Any = None
    """The name of the one fit that these rows are for; None for all."""


class ScenarioReader:
    """Reads the `required_names` columns of a source, and only hashes the others."""

    def __init__(
        self, required_names: Collection[str], fit_names: Collection[Any], row_names: Iterable[Any]
    ):
        self.required_names, self.fit_names = required_names, set(fit_names)
        self._table_reader = TableReader(required_names, row_names)
        self.fraction_read: float | None = None
        """The fraction of the source read so far; None if its length is unknown."""
        self._name_counters = {name: count() for name in (None, *fit_names)}

    def iterate_blocks(self, source: Any) -> Iterator[ScenarioBlock]:
        if isinstance(source, Iterator):
            for block in self._read_source(source, None):
                self.fraction_read = None
                yield block
        else:
            yield from self._read_source(source, None)

    def _read_source(self, source: Any, fit_name: Any) -> Iterator[ScenarioBlock]:
        if isinstance(source, str | PathLike) and Path(source).suffix == ".nc":
            with _open_dataset(source) as dataset:
                yield from self._read_array(dataset, fit_name)
        elif isinstance(source, xr.DataArray | xr.Dataset):
            yield from self._read_array(source, fit_name)
        elif _is_table(source) or (self._is_column_mapping(source) and SCENARIO in source):
            yield from self._read_long_table(to_dataframe(source), fit_name)
        elif isinstance(source, Mapping) and fit_name is None and self._is_by_fit(source):
            for name, fit_source in source.items():
                yield from self._read_source(fit_source, name)
        elif isinstance(source, Mapping):
            yield from self._read_mapping(source, fit_name)
        elif isinstance(source, tuple) and len(source) == 2 and _is_name(source[0]):
            yield from self._read_named_scenario(*source, fit_name)
        elif isinstance(source, Iterable) and not isinstance(source, np.ndarray | bytes):
            for batch in source:
                yield from self._read_source(batch, fit_name)
        else:
            raise PosterityError(
                f"Scenarios cannot be read from {type(source).__name__}. {_ACCEPTED_FORMS_HINT}"
            )

    def _is_column_mapping(self, source: Any) -> bool:
        return isinstance(source, Mapping) and any(
            name in source and not _is_table(source[name]) for name in self.required_names
        )

    def _is_by_fit(self, source: Mapping[Any, Any]) -> bool:
        """Whether the keys name fits, and not scenarios that happen to be called the same."""
        return set(source) == self.fit_names and not any(
            self._is_column_mapping(value)
            or (isinstance(value, pd.DataFrame) and not _is_long_table(value))
            for value in source.values()
        )

    def _read_mapping(self, source: Mapping[Any, Any], fit_name: Any) -> Iterator[ScenarioBlock]:
        # Other mappings may load their tables lazily.
        chunk_size = _TABLES_PER_READ if isinstance(source, dict) else 1
        for chunk_index, chunk in enumerate(batched(source.items(), chunk_size, strict=False)):
            self.fraction_read, (names, tables) = (
                chunk_index * chunk_size / len(source),
                zip(*chunk, strict=True),
            )
            if chunk_size > 1 and (contents := self._table_reader.read_uniform_tables(tables)):
                labels, columns, cell_hashes = contents
                yield ScenarioBlock(
                    [*names],
                    [0] * len(names),
                    labels,
                    columns,
                    _add_scenario_axis(cell_hashes),
                    fit_name,
                )
            else:
                for name, table in chunk:
                    yield from self._read_named_scenario(name, table, fit_name)

    def _read_named_scenario(
        self, name: Any, source: Any, fit_name: Any, simulation: int = 0
    ) -> Iterator[ScenarioBlock]:
        if isinstance(source, list | tuple):
            if not source:
                raise PosterityError(f"The scenario {name!r} has no simulations. Leave it out.")
            for index, item in enumerate(source):
                yield from self._read_named_scenario(name, item, fit_name, index)
        elif (
            isinstance(source, Mapping)
            and source
            and set(source) <= self.fit_names - set(self.required_names)
        ):
            for key, item in source.items():
                yield from self._read_named_scenario(name, item, key, simulation)
        elif isinstance(source, xr.DataArray | xr.Dataset) and SCENARIO not in source.dims:
            expanded = source.drop_vars(SCENARIO, errors="ignore").expand_dims(SCENARIO)
            for block in self._read_array(expanded, fit_name):
                simulations = block.simulations if SIMULATION in source.dims else [simulation]
                yield replace(block, names=[name], simulations=simulations)
        else:
            try:
                table = to_dataframe(source.to_frame() if isinstance(source, pd.Series) else source)
            except PosterityError as error:
                raise PosterityError(f"In the scenario {name!r}: {error}") from None
            column_names = table.columns.tolist()
            if SIMULATION in column_names and SIMULATION not in self.required_names:
                yield from self._read_long_table(table.assign(**{SCENARIO: name}), fit_name)
            else:
                labels, columns, cell_hashes = self._table_reader(table, column_names)
                yield ScenarioBlock(
                    [name],
                    [simulation],
                    labels,
                    _add_scenario_axis(columns),
                    _add_scenario_axis(cell_hashes),
                    fit_name,
                )

    def _read_long_table(self, table: pd.DataFrame, fit_name: Any) -> Iterator[ScenarioBlock]:
        if not _is_long_table(table):
            raise PosterityError(
                f"This table has no 'scenario' column or index level. {_ACCEPTED_FORMS_HINT}"
            )
        for level in {SCENARIO, SIMULATION} & set(table.index.names):
            table = table.reset_index(level, drop=level in table.columns)
        keys = [name for name in (SCENARIO, SIMULATION) if name in table.columns]
        for key in keys:
            require_distinct_codes(table[key])
        if (is_missing := table[keys].isna().any(axis=1).to_numpy()).any():
            raise PosterityError(
                f"{' or '.join(keys)} is missing in {format_rows(table.index[is_missing])}. Fill "
                "it in."
            )
        if not len(table):
            return
        codes = table.groupby(keys, sort=False).ngroup().to_numpy()
        order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
        edges = np.append(0, np.cumsum(sizes))
        names = table[SCENARIO].iloc[order[edges[:-1]]].tolist()
        simulations = (
            table[SIMULATION].iloc[order[edges[:-1]]].tolist() if keys[1:] else [0] * len(names)
        )
        labels, columns, cell_hashes = self._table_reader(table, table.columns.tolist())
        # A unique index identifies rows of the long table, not sites.
        is_labelled = len(names) == 1 or not labels.is_unique or labels is not table.index
        if not is_labelled and not labels.is_monotonic_increasing:
            _require_order(labels[order], codes[order])
        is_regular = (sizes == sizes[0]).all() and not (
            is_labelled and np.ptp(labels.factorize()[0][order].reshape(-1, sizes[0]), axis=0).any()
        )
        block_size = (
            max(1, _VALUES_PER_READ // sizes[0] // max(len(columns), 1)) if is_regular else 1
        )
        for start in range(0, len(names), block_size):
            selection, self.fraction_read = slice(start, start + block_size), start / len(names)
            rows = order[edges[start] : edges[min(start + block_size, len(names))]]
            rows = rows.reshape(-1, sizes[start])
            index = labels[rows[0]] if is_labelled else pd.RangeIndex(sizes[start])
            block_columns, block_hashes = (
                {n: v[rows] for n, v in arrays.items()} for arrays in (columns, cell_hashes)
            )
            yield ScenarioBlock(
                names[selection],
                simulations[selection],
                index,
                block_columns,
                block_hashes,
                fit_name,
            )

    def _read_array(
        self, source: xr.DataArray | xr.Dataset, fit_name: Any
    ) -> Iterator[ScenarioBlock]:
        if SCENARIO not in source.dims and SCENARIO in source.coords and not source[SCENARIO].ndim:
            source = source.expand_dims(SCENARIO)
        if SCENARIO not in source.dims:
            raise PosterityError(
                f"The array has the dimensions {format_list(source.dims)}. Name one of them "
                "'scenario'."
            )
        variables = select_required_variables(source, self.required_names)
        dimensions = dict.fromkeys(d for variable in variables.values() for d in variable.dims)
        row_dimensions = [name for name in dimensions if name not in (SCENARIO, SIMULATION)]
        if len(row_dimensions) != 1:
            raise PosterityError(
                f"The array must hold {format_list(self.required_names)} as variables, or as "
                "labels along a dimension, over 'scenario' and one dimension of sites. It has the "
                f"dimensions {format_list(source.dims)}."
            )
        labels, scenario_count = source.indexes.get(row_dimensions[0]), source.sizes[SCENARIO]
        if labels is None:
            labels = pd.RangeIndex(source.sizes[row_dimensions[0]])
        unused_variables = select_unused_variables(source, self.required_names, row_dimensions[0])
        if SCENARIO in source.indexes:
            names = source.indexes[SCENARIO].tolist()
        else:
            names = [next(self._name_counters[fit_name]) for _ in range(scenario_count)]
        simulations = source.get_index(SIMULATION).tolist() if SIMULATION in source.dims else [0]
        block_size = max(1, _VALUES_PER_READ // max(len(labels) * len(variables), 1))
        for start in range(0, scenario_count, block_size):
            selection, self.fraction_read = slice(start, start + block_size), start / scenario_count
            sizes = {SCENARIO: len(names[selection]), row_dimensions[0]: len(labels)}
            for simulation_index, simulation in enumerate(simulations):
                indexers = {SCENARIO: selection, SIMULATION: simulation_index}
                columns = {
                    name: slice_variable(variable, indexers, sizes)
                    for name, variable in variables.items()
                }
                cell_hashes = hash_array_columns(
                    {
                        name: slice_variable(variable, indexers, sizes)
                        for name, variable in unused_variables.items()
                    }
                )
                yield ScenarioBlock(
                    names[selection],
                    [simulation] * sizes[SCENARIO],
                    labels,
                    columns,
                    cell_hashes,
                    fit_name,
                )


def _add_scenario_axis(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: values[None] for name, values in columns.items()}


def _is_table(source: Any) -> bool:
    return isinstance(source, str | PathLike) or hasattr(source, "columns")


def _is_name(key: Any) -> bool:
    return all(map(_is_name, key)) if isinstance(key, tuple) else pd.api.types.is_scalar(key)


def _is_long_table(table: pd.DataFrame) -> bool:
    return SCENARIO in table.columns or SCENARIO in table.index.names


def _require_order(labels: pd.Index, scenarios: np.ndarray) -> None:
    is_descending = np.diff(labels.argsort().argsort()) < 0
    if labels.dtype.kind in "iu" and is_descending[np.diff(scenarios) == 0].any():
        raise PosterityError(
            "The long table's rows were reordered, and nothing says which site each is of. "
            "Add a 'site' column that holds the fitted table's index."
        )


def _open_dataset(path: str | PathLike[str]) -> xr.Dataset:
    try:
        return xr.open_dataset(Path(path).expanduser(), engine="h5netcdf", cache=False)
    except OSError:
        raise PosterityError(f"Cannot read {path} as netCDF 4. Check the path.") from None
