"""Checksums of a table's row order, computed from its columns without storing their values.

Each column gives a key, which depends only on its multiset of values, and a digest, which also
depends on their order.
"""

import zlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from pandas.util import hash_array
from pyarrow import ArrowException

type CellHashes = Mapping[str, np.ndarray]
"""The hash of each cell, by column name."""
type OrderDigests = dict[str, str]
"""Maps each order-dependent digest to its order-independent key."""
MAX_HASHED_COLUMNS = 32
MIN_DISTINCT_VALUES = 8
"""Columns with fewer distinct values, such as flags, often have equal keys by chance."""
ROW_ORDERS_ATTR = "row_orders"
"""The key in a table's `attrs` for the digests of columns that were removed from it."""
INCOMPLETE = "incomplete"
"""A key of `OrderDigests`: the table may have had other columns, whose order is unknown."""


def select_unused_columns(
    table: pd.DataFrame, column_names: list[Any], excluded: Collection[Any]
) -> list[Any]:
    """Return the columns not in `excluded` that could identify rows, preferring non-floats."""
    names = [name for name in column_names if str(name) not in excluded]
    if len(names) > MAX_HASHED_COLUMNS:
        kinds = {name: dtype.kind for name, dtype in table.dtypes.items()}
        names = sorted(names, key=lambda name: kinds[name] == "f")[:MAX_HASHED_COLUMNS]
    return [name for name in names if column_names.count(name) == 1]


def hash_columns(columns: Mapping[Any, Any]) -> CellHashes:
    cell_hashes = {}
    for name, values in columns.items():
        with suppress(TypeError, ValueError, ArrowException):  # cells that cannot be labels
            cell_hashes[str(name)] = _hash_cells(str(name), values)
    return cell_hashes


def hash_unused_columns(table: pd.DataFrame, excluded: Collection[Any]) -> CellHashes:
    names = select_unused_columns(table, table.columns.tolist(), excluded)
    return hash_columns({name: table[name].array for name in names})


def _hash_cells(name: str, values: Any) -> np.ndarray:
    """Return a hash per cell, independent of dtype. Hashes of numbers also depend on `name`."""
    if values.dtype.kind in "fiub":
        return hash_array(np.asarray(values, float) + 0.0) + np.uint64(zlib.crc32(name.encode()))
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    distinct = np.asarray(distinct, "datetime64[us]" if values.dtype.kind == "M" else None)
    if distinct.dtype.kind in "fiub":
        return _hash_cells(name, distinct)[codes]
    return hash_array(
        distinct.astype(object) if distinct.dtype.kind == "U" else distinct, categorize=False
    )[codes]


def compute_digests(hashes: np.ndarray) -> list[tuple[str, str]]:
    """Return (digest, key) per table from one column's `hashes`, of shape (tables, rows).

    The digest is sum(i * hash_i) for i from 1, and the key is sum(hash_i), both modulo 2**64.
    """
    digests, keys = hashes @ np.arange(1, hashes.shape[1] + 1, dtype=np.uint64), hashes.sum(axis=1)
    return list(zip(map(str, digests.tolist()), map(str, keys.tolist()), strict=True))


def compute_order_digests(cell_hashes: CellHashes, is_used: np.ndarray) -> OrderDigests:
    """Return the digests of all rows, and of the rows where `is_used` is true."""
    return dict(
        compute_digests(hashes[None, selector])[0]
        for hashes in cell_hashes.values()
        for selector in _get_row_selectors(is_used)
    )


def _get_row_selectors(is_used: np.ndarray) -> list[Any]:
    return [slice(None)] if is_used.all() else [slice(None), is_used]


def compute_storable_digests(cell_hashes: CellHashes, is_used: np.ndarray) -> OrderDigests:
    """Return the digests of columns too varied for a brute-force search to recover their values."""

    def is_varied(hashes: np.ndarray) -> bool:
        counts = np.unique(hashes[:: len(hashes) // 1000 + 1], return_counts=True)[1]
        return len(counts) >= MIN_DISTINCT_VALUES and bool(2 * counts.max() <= counts.sum())

    selectors = _get_row_selectors(is_used)
    varied_hashes = {
        name: hashes
        for name, hashes in cell_hashes.items()
        if all(is_varied(hashes[selector]) for selector in selectors)
    }
    return compute_order_digests(varied_hashes, is_used)


def merge_order_digests(
    table: pd.DataFrame, names: list[str], is_used: np.ndarray, stored_digests: OrderDigests
) -> OrderDigests:
    """Return the digests of the columns not in `names`, merged with `stored_digests`.

    A saved or refitted table lacks those columns, so `stored_digests` are kept only if the first
    column in `names` shows that the rows are unchanged.
    """
    digests = table.attrs.get(ROW_ORDERS_ATTR, {}) | compute_storable_digests(
        hash_unused_columns(table, names), is_used
    )
    if not digests and not stored_digests:
        return {}
    anchor_name = next(name for name in table.columns.tolist() if str(name) == names[0])
    anchor_digests = compute_order_digests(hash_columns({"": table[anchor_name].array}), is_used)
    return (
        (stored_digests if anchor_digests.items() <= stored_digests.items() else {})
        | anchor_digests
        | digests
    )


def compute_row_orders(
    table: pd.DataFrame, names: list[str], is_used: np.ndarray, state: Mapping[str, Any] | None
) -> OrderDigests:
    """Return the orders of the columns not in `names`, given an earlier design's `state`, if any.

    A loaded or updated table has lost those columns, so its orders are marked `INCOMPLETE`.
    """
    stored_digests = (state or {}).get("orders", {})
    digests = merge_order_digests(table, names, is_used, stored_digests)
    is_complete = not state or (stored_digests and stored_digests.items() <= digests.items())
    return digests if is_complete else digests | {INCOMPLETE: ""}
