"""Maps functions over (rows, draws) arrays in cache-sized tiles, on the shared thread pool."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from types import SimpleNamespace

import numpy as np

from posterity._utils.parallel import iterate_in_threads, limit_blas_threads
from posterity.numerics.elementary import NUMPY_FUNCTIONS

type Tile = tuple[np.ndarray, np.ndarray]
"""Row indices, and their values, with rows on the first axis and draws on the last."""
type TileFunction[R] = Callable[[np.ndarray, np.ndarray], R]
VALUES_PER_TILE = 2**18
# Below this many values, importing numba costs more than it saves.
MIN_NUMBA_VALUES = 2**23
_uses_numba = ContextVar("uses_numba", default=False)


def get_math_functions() -> SimpleNamespace:
    """Return NumPy's elementary functions, or compiled ones inside a large `map_tiles`."""
    if not _uses_numba.get():
        return NUMPY_FUNCTIONS
    from posterity.numerics.array_math import COMPILED_FUNCTIONS

    return COMPILED_FUNCTIONS


def compute_tile_row_count(values_per_row: int) -> int:
    return max(1, VALUES_PER_TILE // max(values_per_row, 1))


def map_tiles[R](
    function: TileFunction[R], blocks: Iterable[Tile], row_count: int
) -> Iterator[tuple[np.ndarray, R]]:
    """Yield (row indices, `function(row indices, values)`) for each tile of `blocks`, in order.

    `row_count` is the total over all blocks. The tiles, and so the results, do not depend on the
    number of cores.
    """

    def process_tile(tile: Tile) -> tuple[np.ndarray, R]:
        row_indices, values = tile
        _uses_numba.set(row_count * values.shape[-1] >= MIN_NUMBA_VALUES)
        return row_indices, function(row_indices, values)

    # Freeing a large block raises glibc's mmap threshold, so temporaries avoid page faults.
    np.empty(12 * VALUES_PER_TILE)
    with limit_blas_threads():
        yield from iterate_in_threads(process_tile, _split_into_tiles(blocks))


def gather_rows(results: Iterable[Tile], *shape: int) -> np.ndarray:
    """Return an array of `shape`, with each tile's result stored at its row indices."""
    gathered = np.empty(shape)
    for row_indices, result in results:
        gathered[row_indices] = result
    return gathered


def _split_into_tiles(blocks: Iterable[Tile]) -> Iterator[Tile]:
    for row_indices, values in blocks:
        tile_size = compute_tile_row_count(values[:1].size)
        for start in range(0, len(row_indices), tile_size):
            yield row_indices[start : start + tile_size], values[start : start + tile_size]
