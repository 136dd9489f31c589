"""GLM log likelihoods at many parameter points, computed under numba in cache-sized tiles."""

from inspect import getmembers, isfunction
from typing import Any

import numpy as np

from posterity.models.kernels import row_terms
from posterity.numerics import vector_math

type ValuesAndGradients = tuple[np.ndarray, np.ndarray]
# At 512, the rows of a tile would lie 4 KiB apart, and collide in cache.
_ROWS_PER_TILE = 256

# A loop vectorises only if its term is inlined into it.
for _, function in getmembers(row_terms, isfunction):
    vector_math.register_inline(function)


def _sum_in_tiles(
    term: Any,
    term_gradients: Any,
    points: np.ndarray,
    with_gradient: bool,
    matrix: np.ndarray,
    columns: np.ndarray,
    effect_indices: np.ndarray,
    loadings: np.ndarray,
) -> ValuesAndGradients:
    """Return sum_j weight[j] * term(eta[j]) and its gradient, for each point.

    Args:
        term: A row log density from `row_terms`.
        term_gradients: Its derivatives with respect to eta, a and b.
        points: Shape (points, parameters): the coefficients, the family parameters a and b, then
            any group effects.
        with_gradient: If false, the returned gradients are zero.
        matrix: Design matrix, shape (rows, coefficients).
        columns: Shape (4, rows): offset, weight, and the response statistics u and v.
        effect_indices: Shape (varying coefficients, rows): index of each row's effect in a point.
        loadings: Same shape: the multiplier of that effect.
    """
    point_count, column_count = len(points), matrix.shape[1]
    coefficients = np.ascontiguousarray(points[:, :column_count])
    values, gradients = np.zeros(point_count), np.zeros(points.shape)
    buffer = np.empty(point_count * _ROWS_PER_TILE)
    for start in range(0, len(matrix), _ROWS_PER_TILE):
        rows = np.ascontiguousarray(matrix[start : start + _ROWS_PER_TILE])
        tile = np.ascontiguousarray(columns[:, start : start + _ROWS_PER_TILE])
        offset, weight, u, v = tile[0], tile[1], tile[2], tile[3]
        predictors = buffer[: point_count * len(rows)].reshape(point_count, len(rows))
        np.dot(coefficients, rows.T, predictors)
        for i in range(point_count):
            eta, a, b = predictors[i], points[i, column_count], points[i, column_count + 1]
            total, gradient_a, gradient_b = 0.0, 0.0, 0.0
            for k in range(len(effect_indices)):
                point, indices, loading = points[i], effect_indices[k, start:], loadings[k, start:]
                for j in range(len(eta)):
                    eta[j] += point[indices[j]] * loading[j]
            for j in range(len(eta)):
                total += weight[j] * term(vector_math, eta[j] + offset[j], u[j], v[j], a, b)
            values[i] += total
            if with_gradient:
                for j in range(len(eta)):
                    derivatives = term_gradients(vector_math, eta[j] + offset[j], u[j], v[j], a, b)
                    eta[j] = weight[j] * derivatives[0]
                    gradient_a += weight[j] * derivatives[1]
                    gradient_b += weight[j] * derivatives[2]
                gradients[i, column_count] += gradient_a
                gradients[i, column_count + 1] += gradient_b
                for k in range(len(effect_indices)):
                    gradient, indices, loading = (
                        gradients[i],
                        effect_indices[k, start:],
                        loadings[k, start:],
                    )
                    for j in range(len(eta)):
                        gradient[indices[j]] += eta[j] * loading[j]
        if with_gradient:
            coefficient_gradients = np.dot(predictors, rows)
            for i in range(point_count):
                for k in range(column_count):
                    gradients[i, k] += coefficient_gradients[i, k]
    return values, gradients


# numba caches by function, so each family has its own.
def _sum_gaussian(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_gaussian_term,
        row_terms.compute_gaussian_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_student(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_student_term,
        row_terms.compute_student_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_logit(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_logit_term,
        row_terms.compute_logit_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_probit(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_probit_term,
        row_terms.compute_probit_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_signed_probit(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_signed_probit_term,
        row_terms.compute_signed_probit_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_poisson(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_poisson_term,
        row_terms.compute_poisson_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_negative_binomial(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_negative_binomial_term,
        row_terms.compute_negative_binomial_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_gamma(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_gamma_term,
        row_terms.compute_gamma_gradients,
        points,
        with_gradient,
        *data,
    )


def _sum_beta(points: Any, with_gradient: bool, *data: Any) -> ValuesAndGradients:
    return _sum_in_tiles(
        row_terms.compute_beta_term, row_terms.compute_beta_gradients, points, with_gradient, *data
    )


KERNELS = {
    row_terms.compute_gaussian_term: _sum_gaussian,
    row_terms.compute_student_term: _sum_student,
    row_terms.compute_logit_term: _sum_logit,
    row_terms.compute_probit_term: _sum_probit,
    row_terms.compute_signed_probit_term: _sum_signed_probit,
    row_terms.compute_poisson_term: _sum_poisson,
    row_terms.compute_negative_binomial_term: _sum_negative_binomial,
    row_terms.compute_gamma_term: _sum_gamma,
    row_terms.compute_beta_term: _sum_beta,
}
