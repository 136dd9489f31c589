"""A single-precision numba kernel that sums one polynomial per row at many points."""

import numpy as np

DEGREE = 9
_ROWS_PER_TILE = 128


def sum_row_polynomials(
    points: np.ndarray, rows: np.ndarray, coefficients: np.ndarray
) -> np.ndarray:
    """Return the sum over rows of c[0] t^2 + ... + c[7] t^9 per point, where t = row @ point.

    `points` is (k, p), `rows` is (n, p), `coefficients` is (n, 8), and the result is (k,).
    """
    totals = np.zeros(len(points))
    columns = np.ascontiguousarray(points.T)
    buffer = np.empty((_ROWS_PER_TILE, len(points)), np.float32)
    sums = np.empty(len(points), np.float32)
    for start in range(0, len(rows), _ROWS_PER_TILE):
        tile = rows[start : start + _ROWS_PER_TILE]
        np.dot(tile, columns, buffer[: len(tile)])
        sums[:] = 0
        for j in range(len(tile)):
            c, products = coefficients[start + j], buffer[j]
            c2, c3, c4, c5, c6, c7, c8, c9 = c[0], c[1], c[2], c[3], c[4], c[5], c[6], c[7]
            for i in range(len(sums)):
                t = products[i]
                square = t * t
                evens = c2 + square * (c4 + square * (c6 + square * c8))
                odds = c3 + square * (c5 + square * (c7 + square * c9))
                sums[i] += square * (evens + t * odds)
        # Single precision holds only a tile's sum, which is small.
        for i in range(len(sums)):
            totals[i] += sums[i]
    return totals
