"""Nested values as JSON with their types preserved, and arrays and tables in a binary buffer.

Only built-in containers, arrays and tables are restored, so unpacking a file runs no code.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from posterity.exceptions import PosterityError
from posterity.io.columns import is_numeric_column


@dataclass(frozen=True)
class Packer:
    """Converts values to and from JSON data that refers to byte ranges of `buffer`."""

    buffer: bytearray = field(default_factory=bytearray)

    def pack_fields(self, fields: Mapping[str, Any]) -> dict[str, Any]:
        """Return a JSON object with the keys of `fields` and their packed values."""
        return {key: self.pack(value) for key, value in fields.items()}

    def pack(self, value: Any) -> Any:
        match value:
            case np.generic() if value.dtype.kind in "biufU":
                return value.item()
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [self.pack(item) for item in value]
            case tuple():
                return {"tuple": self.pack(list(value))}
            case set() | frozenset():
                return {"set": self.pack(sorted(value, key=repr))}
            case Mapping():
                return {"dict": [[self.pack(key), self.pack(item)] for key, item in value.items()]}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {
                    "array": self._append_bytes(value.tobytes()),
                    "dtype": value.dtype.str,
                    "shape": value.shape,
                }
            case np.ndarray():
                return {"objects": self.pack(value.tolist())}
            case pd.DataFrame():
                return {"table": self._append_bytes(_serialize_table(value))}
        raise PosterityError(f"A {type(value).__name__} cannot be saved: {value!r}.")

    def unpack(self, packed: Any) -> Any:
        match packed:
            case list():
                return [self.unpack(item) for item in packed]
            case {"tuple": items}:
                return tuple(self.unpack(items))
            case {"set": items}:
                return frozenset(self.unpack(items))
            case {"dict": pairs}:
                return dict(self.unpack(pairs))
            case {"array": [start, end], "dtype": dtype, "shape": shape}:
                return np.frombuffer(self.buffer[start:end], dtype).reshape(shape)
            case {"objects": items}:
                return np.array(self.unpack(items), dtype=object)
            case {"table": [start, end]}:
                return pd.read_parquet(BytesIO(self.buffer[start:end]))
            case dict():
                raise ValueError(f"Unknown packed value with keys {list(packed)}.")
        return packed

    def _append_bytes(self, content: bytes) -> list[int]:
        self.buffer.extend(content)
        return [len(self.buffer) - len(content), len(self.buffer)]


def _serialize_table(table: pd.DataFrame) -> bytes:
    """Return `table` as Parquet, with mixed object columns converted as a model reads them."""
    table = table.copy(deep=False)
    # The type and name of the column axis come from the user's whole table.
    table.columns = pd.Index(table.columns.tolist())
    levels = [
        _drop_unused_categories(table.index.get_level_values(level))
        for level in range(table.index.nlevels)
    ]
    table.index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
    for name in table.columns:
        table[name] = _drop_unused_categories(table[name])
        column, dtype = table[name], table[name].dtype
        if isinstance(dtype, pd.SparseDtype):
            table[name] = column.sparse.to_dense()
        elif isinstance(dtype, pd.CategoricalDtype):
            # Parquet restores a categorical type only if its categories are text.
            if not is_numeric_column(column) and dtype.categories.inferred_type != "string":
                table[name] = column.cat.rename_categories(dtype.categories.astype("str"))
        elif dtype == np.dtype(object) and not _has_one_type(column):
            table[name] = column.astype("float64" if is_numeric_column(column) else "str")
    if not all(map(_has_one_type, levels)):
        table.index = table.index.to_flat_index().map(str)
    table.attrs = {key: value for key, value in table.attrs.items() if key == "blank_rows"}
    # Dictionary encoding of floats takes most of the time, and saves little space.
    dictionary_columns = [name for name, dtype in table.dtypes.items() if dtype.kind != "f"]
    return table.to_parquet(use_dictionary=dictionary_columns)


def _drop_unused_categories(values: Any) -> Any:
    """The categories of a Series or Index may hold values of rows that the model never saw."""
    dtype = values.dtype
    if isinstance(dtype, pd.ArrowDtype) and pa.types.is_dictionary(dtype.pyarrow_dtype):
        return values.astype(pd.ArrowDtype(dtype.pyarrow_dtype.value_type))
    if isinstance(dtype, pd.CategoricalDtype):
        return getattr(values, "cat", values).remove_unused_categories()
    return values


def _has_one_type(values: pd.Series | pd.Index) -> bool:
    if pd.api.types.infer_dtype(values).startswith(("mixed", "decimal")):
        return False
    try:
        pa.array(values)
    except pa.ArrowException, OverflowError:
        return False
    return True
