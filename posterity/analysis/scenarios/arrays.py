"""Extraction of covariates and row hashes from an xarray of scenarios."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import xarray as xr

from posterity.analysis.scenarios.contents import SCENARIO, SIMULATION
from posterity.io.row_order import CellHashes, hash_columns

type Array = xr.DataArray | xr.Dataset


def select_unused_variables(
    source: Array, required_names: Collection[str], row_dimension: Any
) -> dict[Any, xr.Variable]:
    """Return the variables outside `required_names` that could identify rows.

    Float variables that vary by scenario are skipped, because reading them is expensive.
    """
    variables = source.variables if isinstance(source, xr.Dataset) else source.coords.variables
    return {
        name: variable
        for name, variable in variables.items()
        if name not in required_names
        and set(variable.dims) - {SCENARIO, SIMULATION} == {row_dimension}
        and (variable.dtype.kind != "f" or variable.size == source.sizes[row_dimension])
    }


def select_required_variables(
    source: Array, required_names: Collection[str]
) -> dict[str, xr.Variable]:
    """Return `required_names` from data variables, dimension labels or coordinates."""
    variables = {}
    for array in source.data_vars.values() if isinstance(source, xr.Dataset) else [source]:
        if array.name in required_names:
            variables[str(array.name)] = array.variable
        for axis, index in array.indexes.items():
            if axis in array.dims and axis != SCENARIO and index.dtype.kind == "O":
                label_indices = {name: i for i, name in enumerate(index) if name in required_names}
                variables |= {
                    name: array.variable.isel({axis: i}) for name, i in label_indices.items()
                }
    coordinates = {n: source[n].variable for n in required_names if n in source.coords}
    return coordinates | variables


def slice_variable(
    variable: xr.Variable, indexers: Mapping[str, Any], sizes: Mapping[Any, int]
) -> np.ndarray:
    """Return `variable` at `indexers`, broadcast to the dimensions in `sizes`."""
    return variable.isel(indexers, missing_dims="ignore").set_dims(sizes).to_numpy()


def hash_array_columns(columns: Mapping[Any, np.ndarray]) -> CellHashes:
    # A column that is broadcast over the scenarios is hashed once.
    compact = {
        str(name): values if values.strides[0] else values[:1] for name, values in columns.items()
    }
    hashes = hash_columns({name: values.ravel() for name, values in compact.items()})
    return {name: values.reshape(compact[name].shape) for name, values in hashes.items()}
