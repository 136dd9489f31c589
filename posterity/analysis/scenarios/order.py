"""Detection of reordered rows from the digests of columns that the model does not use.

Such rows are rejected rather than realigned, because the column may be a rank and not an
identifier.
"""

from collections.abc import Iterator

import numpy as np

from posterity.io.row_order import MIN_DISTINCT_VALUES, CellHashes, OrderDigests, compute_digests


def find_reordered(known: OrderDigests, cell_hashes: CellHashes) -> Iterator[tuple[int, str]]:
    """Yield (table index, column name) for each column with `known` values in a new order.

    Each array in `cell_hashes` has shape (tables, rows).
    """
    for name, hashes in cell_hashes.items():
        for index, (digest, key) in enumerate(compute_digests(hashes)):
            is_reordered = digest not in known and key in known.values()
            if is_reordered and len(np.unique(hashes[index])) >= min(
                MIN_DISTINCT_VALUES, hashes.shape[1]
            ):
                yield index, name


def add_unknown_digests(known: OrderDigests, cell_hashes: CellHashes) -> OrderDigests:
    """Return `known` extended with the first table's digests of columns that it lacks."""
    first = (compute_digests(hashes[:1])[0] for hashes in cell_hashes.values())
    return known | {digest: key for digest, key in first if key not in known.values()}


def find_unchecked(known: OrderDigests, cell_hashes: CellHashes) -> tuple[int, str] | None:
    """Return a table and a column that may name rows, but whose values are not in `known`.

    A table is exempt if another column has a distinct value in each row, in a known order.
    """
    unknown: dict[int, str] = {}
    confirmed: set[int] = set()
    for name, hashes in cell_hashes.items():
        row_count = hashes.shape[1]
        distinct_counts = 1 + np.count_nonzero(np.diff(np.sort(hashes)), axis=1)
        for index, (digest, key) in enumerate(compute_digests(hashes)):
            if digest in known and distinct_counts[index] == row_count:
                if len(hashes) == 1:  # shared by every table
                    return None
                confirmed.add(index)
            is_varied = distinct_counts[index] >= max(2, min(MIN_DISTINCT_VALUES, row_count))
            if is_varied and key not in known.values():
                unknown.setdefault(index, name)
    return next((item for item in unknown.items() if item[0] not in confirmed), None)
