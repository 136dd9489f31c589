"""Chebyshev approximation of each row's log likelihood in its linear predictor.

Over the posterior a row's predictor varies little, so a low-degree polynomial matches its log
density. The constant and linear terms are summed once. The higher-order terms are small, so single
precision suffices for them. Rows that no polynomial matches keep their exact density.
"""

from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev

from posterity._utils.parallel import map_in_threads
from posterity.models.families import Family, Outcomes
from posterity.models.families.likelihood import MIN_NUMBA_ROWS
from posterity.numerics.jit import compile_kernel
from posterity.numerics.polynomials import DEGREE, sum_row_polynomials

MAX_ERROR = 1e-5
"""Bound on the total error of the polynomials over the region, in nats."""
_ROWS_PER_CHUNK = 4096
_POINTS_PER_CHUNK = 128
# Nodes of the second kind include the endpoints, so curvature at the boundary is detected.
_NODES = chebyshev.chebpts2(DEGREE + 3)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE + 2))
_TO_POWERS = np.column_stack(
    [np.pad(chebyshev.cheb2poly([0] * k + [1]), (0, DEGREE - k)) for k in range(DEGREE + 1)]
)


@dataclass(frozen=True, eq=False)
class PolynomialSurrogate:
    """The log likelihood as a function of u, where beta = center + axes @ u and |u| <= 1."""

    excluded_rows: np.ndarray
    """Indices of the rows that it does not cover."""
    constant: float
    gradient: np.ndarray
    directions: np.ndarray
    coefficients: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        kernel, float32_points = compile_kernel(sum_row_polynomials), points.astype(np.float32)
        chunks = np.split(float32_points, range(_POINTS_PER_CHUNK, len(points), _POINTS_PER_CHUNK))
        higher_order = map_in_threads(
            lambda chunk: kernel(chunk, self.directions, self.coefficients), chunks
        )
        return self.constant + points @ self.gradient + np.concatenate(higher_order)


def fit_polynomial_surrogate(
    family: Family, matrix: np.ndarray, outcomes: Outcomes, center: np.ndarray, axes: np.ndarray
) -> PolynomialSurrogate | None:
    """Fit a surrogate for a family without auxiliary parameters; None if under half the rows fit.

    `matrix` is (rows, coefficients), `center` is (coefficients,), and `axes` is (coefficients,
    size).
    """
    row_count, frequencies = len(matrix), outcomes.frequencies
    directions = np.empty((row_count, axes.shape[1]), np.float32)
    powers, errors = np.empty((row_count, DEGREE + 1)), np.empty(row_count)

    @np.errstate(all="ignore")
    def fit_chunk(row_slice: slice) -> np.ndarray:
        chunk, projections = outcomes.take(row_slice), matrix[row_slice] @ axes
        radii = np.sqrt(np.einsum("ij,ij->i", projections, projections))
        predictors = matrix[row_slice] @ center + chunk.offset + np.outer(_NODES, radii)
        log_densities = family.log_density(chunk.response, predictors, {}, chunk.trials)
        series = _TO_SERIES @ log_densities * frequencies[row_slice]
        # The error of a rapidly converging Chebyshev series is about its first omitted terms.
        errors[row_slice] = np.abs(series[DEGREE + 1 :]).sum(axis=0)
        powers[row_slice] = (_TO_POWERS @ series[: DEGREE + 1]).T
        directions[row_slice] = projections / np.where(radii > 0, radii, 1)[:, None]
        return radii

    starts = range(0, row_count, _ROWS_PER_CHUNK)
    radii = np.concatenate(
        map_in_threads(fit_chunk, [slice(start, start + _ROWS_PER_CHUNK) for start in starts])
    )
    error_order = np.argsort(errors)
    covered_count = np.count_nonzero(np.cumsum(errors[error_order]) <= MAX_ERROR)
    if covered_count < row_count / 2:
        return None
    # Exclude enough rows for the remainder to reuse the cached graph of the full model.
    excluded_rows = np.sort(error_order[min(covered_count, row_count - MIN_NUMBA_ROWS) :])
    powers[excluded_rows] = directions[excluded_rows] = 0
    linear_terms = np.divide(powers[:, 1], radii, out=np.zeros(row_count), where=radii > 0)
    higher_order = powers[:, 2:].astype(np.float32)
    return PolynomialSurrogate(
        excluded_rows, powers[:, 0].sum(), linear_terms @ matrix @ axes, directions, higher_order
    )
