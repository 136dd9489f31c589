"""Least squares by QR decomposition.

An *R factor* is the upper-triangular R of the QR decomposition of [X y]. Its p + 1 rows are
sufficient for the data: |y - X b| = |R [b, -1]| for every b.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrf, dtrtri, dtrtrs

_VALUES_PER_BLOCK = 2**16
# X'X amplifies rounding errors by the variance inflation. This limit leaves 12 digits.
_MAX_CHOLESKY_INFLATION = 1e4


def triangularize_rows(rows: np.ndarray) -> np.ndarray:
    """Return the (p, p) R factor of `rows` (n, p), padded with zero rows if n < p."""
    row_count, column_count = rows.shape
    upper = qr(rows, mode="raw", check_finite=False)[1] if row_count else rows
    return (
        upper
        if row_count >= column_count
        else np.vstack([upper, np.zeros((column_count - row_count, column_count))])
    )


def solve_upper_triangular(
    values: np.ndarray, upper: np.ndarray, transposed: bool = False
) -> np.ndarray:
    """Solve upper @ x = values, or upper.T @ x = values if `transposed`.

    `upper` is (p, p), and `values` is (p,) or (p, k). Calls LAPACK directly, because SciPy's
    validation takes ten times as long as a small solve.
    """
    solution, lapack_info = dtrtrs(upper, values, trans=transposed) if len(upper) else (values, 0)
    if lapack_info:
        raise np.linalg.LinAlgError("The triangular factor is singular.")
    return solution


def factorize_regression(
    matrix: np.ndarray,
    response: np.ndarray,
    weights: np.ndarray | None = None,
    allow_cholesky: bool = False,
) -> np.ndarray:
    """Return the (p + 1, p + 1) R factor of sqrt(weights) * [matrix response].

    `matrix` is (n, p); `response` and the frequency `weights` are (n,).
    With `allow_cholesky`, a large problem uses the Cholesky factor of X'X if 12 digits remain.
    """
    row_count, column_count = len(matrix), matrix.shape[1] + 1
    block_row_count = max(_VALUES_PER_BLOCK // column_count, 4 * column_count)
    centers = np.zeros(column_count)
    if row_count and (matrix[:, 0] == 1).all():
        # Subtracting approximate means avoids cancellation in uncentred columns.
        sample = slice(None, None, row_count // block_row_count + 1)
        sample_weights = np.ones(len(matrix[sample])) if weights is None else weights[sample]
        centers[1:] = *sample_weights @ matrix[sample, 1:], sample_weights @ response[sample]
        centers /= sample_weights.sum() or 1

    def iterate_blocks() -> Iterator[np.ndarray]:
        for start in range(0, max(row_count, 1), block_row_count):
            block_rows = slice(start, start + block_row_count)
            block = np.column_stack([matrix[block_rows], response[block_rows]])
            block -= centers
            yield block if weights is None else block * np.sqrt(weights[block_rows, None])

    r_factor = (
        _factorize_gram_matrix(iterate_blocks())
        if allow_cholesky and row_count * column_count > _VALUES_PER_BLOCK
        else None
    )
    if r_factor is None:
        r_factor = np.zeros((0, column_count))
        for block in iterate_blocks():
            r_factor = triangularize_rows(np.vstack([r_factor, block]))
    r_factor[0] += r_factor[0, 0] * centers
    return r_factor


@np.errstate(all="ignore")
def _factorize_gram_matrix(blocks: Iterator[np.ndarray]) -> np.ndarray | None:
    """Return the R factor by Cholesky, four times as fast as QR, or None if ill-conditioned."""
    upper, lapack_info = dpotrf(sum(block.T @ block for block in blocks))
    is_in_range = not lapack_info and np.diag(upper).min() > 1e-140
    return (
        upper.copy()
        if is_in_range and compute_variance_inflation(upper) < _MAX_CHOLESKY_INFLATION
        else None
    )


def normalize_columns(matrix: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(matrix, axis=0)
    return matrix / np.where(norms > 0, norms, 1)


def compute_variance_inflation(upper: np.ndarray) -> float:
    """Return trace((U'U)^-1), for U = `upper` (p, p) with unit-norm columns; inf if singular.

    This is the sum of the variance inflation factors. Times p, it is a cheap upper bound on the
    squared condition number.
    """
    inverse, lapack_info = dtrtri(normalize_columns(upper))
    total = np.vdot(inverse, inverse)
    return np.inf if lapack_info or np.isnan(total) else float(total)


def compute_null_space(upper: np.ndarray, row_count: int) -> tuple[np.ndarray, ...]:
    """Return (coordinates, inverse, null_space) for the factor `upper` of `row_count` rows.

    `coordinates` (rank, columns) has the Gram matrix of `upper`, `inverse` is its right inverse,
    and `null_space` (columns, columns - rank) is orthonormal once columns have unit length. All
    three are empty if `upper` is plainly of full rank.
    """
    if not upper.shape[1] or compute_variance_inflation(triangularize_rows(upper)) < 1e12:
        return (np.empty((upper.shape[1], 0)),) * 3
    norms = np.linalg.norm(upper, axis=0)
    norms[norms == 0] = 1
    _, singular_values, directions = np.linalg.svd(upper / norms)
    # Rounding alone leaves this much. Any more is ill-conditioned, not collinear.
    tolerance = (
        4 * np.finfo(float).eps * max(np.sqrt(row_count), len(singular_values)) * singular_values[0]
    )
    rank = int((singular_values > tolerance).sum())
    coordinates = singular_values[:rank, None] * directions[:rank] * norms
    unscaled = (directions / norms).T
    return coordinates, unscaled[:, :rank] / singular_values[:rank], unscaled[:, rank:]


def find_dependent_columns(upper: np.ndarray, row_count: int) -> np.ndarray:
    """Return the indices of the linearly dependent columns of the R factor of `row_count` rows."""
    norms = np.linalg.norm(upper, axis=0)
    null_space = compute_null_space(upper, row_count)[2] * np.where(norms > 0, norms, 1)[:, None]
    return np.flatnonzero((np.abs(null_space) > 1e-9).any(axis=1))


@dataclass(frozen=True, eq=False)
class LeastSquaresSolution:
    """The minimiser `mean` (p,) of |y - X b|^2."""

    mean: np.ndarray
    covariance_factor: np.ndarray
    """Upper triangular L of shape (p, p), with L @ L.T the inverse of X'X."""
    residual_norm: float
    """The minimum of |y - X b|."""


def solve_least_squares(*blocks: np.ndarray) -> LeastSquaresSolution:
    """Minimise |y - X b| over `blocks` of rows of [X y], each (n_i, p + 1), with the data first."""
    rows = np.vstack(blocks)
    if len(blocks) > 1:
        # Householder QR is accurate on badly scaled rows only if the largest come first.
        norms = np.abs(blocks[0][:, :-1]).max(axis=0, initial=0)
        weights = np.abs(rows[:, :-1] / np.where(norms > 0, norms, 1)).max(axis=1, initial=0)
        rows = rows[np.argsort(-weights, kind="stable")]
    r_factor = triangularize_rows(rows)
    upper = r_factor[:-1, :-1]
    return LeastSquaresSolution(
        mean=solve_upper_triangular(r_factor[:-1, -1], upper),
        covariance_factor=solve_upper_triangular(np.eye(len(upper)), upper),
        residual_norm=abs(r_factor[-1, -1]),
    )
