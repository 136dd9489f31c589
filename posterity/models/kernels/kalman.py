"""Kalman filter for regression with time-varying coefficients, vectorised over parameter points.

    y[t] = X[t] b + Z[t] w[t] + Normal(0, sigma),     w = 0 at step 0

A first-order walk in w has Normal increments; a second-order walk has a slope with Normal
increments. The state holds the level of every walk, then the slopes. Since w starts at zero, no
diffuse initialisation is needed: the filter whitens the columns of X along with y (de Jong 1991,
Annals of Statistics 19(2)), which leaves a least-squares problem in b. That is solved row by row
with square-root-free Givens rotations (Gentleman 1973, J. Inst. Maths Applics 12(3)), so a flat
prior or a very small sigma loses no precision.

Arguments shared with `smoother`, `row_filter` and `path_map`:

    sds                      (1 + walks, points)         sigma, then each walk's sd
    rows                     (rows, columns)             [X y], marginalised columns first
    loadings                 (rows, walks)               Z
    gaps                     (rows,)                     time steps since the previous row
    fixed_variance_fraction  (rows,)                     see `compute_row_variance`
    slope_indices            (walks,)                    state index of each slope; 0 if none
    precisions               (marginalised,)             of zero-mean Normal priors; 0 is flat
    means                    (states, columns, points)   filtered mean for each data column
    covariance               (states, states, points)    filtered covariance
    diagonal                 (columns, points)           D of the least-squares factor sqrt(D) U
    unit_upper               (columns, columns, points)  U, unit upper triangular

Every function runs under NumPy or numba.
"""

from typing import Any

import numpy as np

from posterity.numerics.jit import iterate_lanes

_FINITE_DIFFERENCE_STEP = 1e-5
_LOG_2PI = float(np.log(2 * np.pi))


def compute_row_variance(variance: Any, fixed_variance_fraction: Any) -> Any:
    """Return the observation variance f + (1 - f) * variance, with f = `fixed_variance_fraction`.

    f is 0 for Gaussian data, and lies in [0, 1] for pseudo-observations.
    """
    return fixed_variance_fraction + (1 - fixed_variance_fraction) * variance


def predict_state(
    means: np.ndarray,
    covariance: np.ndarray,
    variances: np.ndarray,
    gap: float,
    slope_indices: np.ndarray,
) -> None:
    """Advance `means` and `covariance` by `gap` steps in place: m = T m, P = T P T' + Q.

    `variances`, of shape (walks, points), are the variances of one increment.
    """
    lanes = iterate_lanes(means.shape[2])
    for level in range(len(slope_indices)):
        slope = slope_indices[level]
        if slope == 0:
            for i in lanes:
                covariance[level, level, i] += gap * variances[level, i]
            continue
        for column in range(means.shape[1]):
            for i in lanes:
                means[level, column, i] += gap * means[slope, column, i]
        for other_state in range(len(means)):
            for i in lanes:
                covariance[level, other_state, i] += gap * covariance[slope, other_state, i]
        for other_state in range(len(means)):
            for i in lanes:
                covariance[other_state, level, i] += gap * covariance[other_state, slope, i]
        cross_weight = gap * (gap - 1) / 2
        for i in lanes:
            covariance[level, level, i] += cross_weight * (2 * gap - 1) / 3 * variances[level, i]
            covariance[level, slope, i] += cross_weight * variances[level, i]
            covariance[slope, level, i] += cross_weight * variances[level, i]
            covariance[slope, slope, i] += gap * variances[level, i]


def update_state(
    means: np.ndarray,
    covariance: np.ndarray,
    loadings: np.ndarray,
    innovations: np.ndarray,
    weight: np.ndarray,
    cross_covariance: np.ndarray,
) -> None:
    """Condition `means` and `covariance` on one row, in place.

        v = row - z'm,   F = z'P z + noise,   m += P z v / F,   P -= P z z'P / F

    Args:
        loadings: z, shape (walks,).
        innovations: Shape (columns, points). The row on entry, v on exit.
        weight: Shape (points,). The noise variance on entry, 1 / F on exit.
        cross_covariance: Output, shape (states, points): P z.
    """
    lanes = iterate_lanes(means.shape[2])
    for state in range(len(means)):
        for i in lanes:
            cross_covariance[state, i] = loadings[0] * covariance[state, 0, i]
        for walk in range(1, len(loadings)):
            for i in lanes:
                cross_covariance[state, i] += loadings[walk] * covariance[state, walk, i]
    for walk in range(len(loadings)):
        for i in lanes:
            weight[i] += loadings[walk] * cross_covariance[walk, i]
        for column in range(len(innovations)):
            for i in lanes:
                innovations[column, i] -= loadings[walk] * means[walk, column, i]
    for i in lanes:
        weight[i] = 1 / weight[i]
    for state in range(len(means)):
        for column in range(len(innovations)):
            for i in lanes:
                means[state, column, i] += (
                    cross_covariance[state, i] * weight[i] * innovations[column, i]
                )
        for other_state in range(len(means)):
            for i in lanes:
                covariance[state, other_state, i] -= (
                    cross_covariance[state, i] * cross_covariance[other_state, i] * weight[i]
                )


def apply_givens_rotations(
    diagonal: np.ndarray,
    unit_upper: np.ndarray,
    row: np.ndarray,
    weight: np.ndarray,
    gain: np.ndarray,
) -> None:
    """Add a weighted row to the factor sqrt(diagonal) * unit_upper, in place (Gentleman 1973).

    `row` (columns, points), `weight` (points,) and the buffer `gain` (points,) are overwritten.
    """
    lanes = iterate_lanes(len(weight))
    last = len(row) - 1
    for column in range(last):
        for i in lanes:
            weighted = weight[i] * row[column, i]
            total = diagonal[column, i] + weighted * row[column, i]
            reciprocal = 1 / total
            gain[i] = weighted * reciprocal
            unit_upper[column, column, i] = diagonal[column, i] * reciprocal
            weight[i] *= unit_upper[column, column, i]
            diagonal[column, i] = total
        for later_column in range(column + 1, last + 1):
            for i in lanes:
                previous = unit_upper[column, later_column, i]
                updated = unit_upper[column, column, i] * previous + gain[i] * row[later_column, i]
                row[later_column, i] -= row[column, i] * previous
                unit_upper[column, later_column, i] = updated
    for i in lanes:
        diagonal[last, i] += weight[i] * row[last, i] * row[last, i]


def initialize_filter(
    column_count: int, slope_indices: np.ndarray, precisions: np.ndarray, point_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the prior `means`, `covariance`, `diagonal` and `unit_upper`."""
    state_count = max(len(slope_indices), slope_indices.max() + 1)
    # A tiny positive value avoids division by zero in a column with leading zeros.
    diagonal = np.full((column_count, point_count), 1e-250)
    for column in range(len(precisions)):
        diagonal[column] += precisions[column]
    means, covariance = (
        np.zeros((state_count, column_count, point_count)),
        np.zeros((state_count, state_count, point_count)),
    )
    return means, covariance, diagonal, np.zeros((column_count, column_count, point_count))


def whiten_rows(
    sds: np.ndarray,
    rows: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Filter the rows of [X y], and return (log_determinant, diagonal, unit_upper).

    `log_determinant`, of shape (points,), is that of the covariance of y given b. The penalised sum
    of squares at b is sum_j diagonal[j] * (unit_upper[j] @ [b, -1]) ** 2.
    """
    point_count, column_count = sds.shape[1], rows.shape[1]
    lanes = iterate_lanes(point_count)
    noise_variance, variances = sds[0] * sds[0], sds[1:] * sds[1:]
    means, covariance, diagonal, unit_upper = initialize_filter(
        column_count, slope_indices, precisions, point_count
    )
    innovations, cross_covariance = (
        np.empty((column_count, point_count)),
        np.empty((len(means), point_count)),
    )
    weight, gain, precision_product = (
        np.empty(point_count),
        np.empty(point_count),
        np.ones(point_count),
    )
    log_determinant = np.zeros(point_count)
    for t in range(len(rows)):
        predict_state(means, covariance, variances, gaps[t], slope_indices)
        for column in range(column_count):
            for i in lanes:
                innovations[column, i] = rows[t, column]
        for i in lanes:
            weight[i] = compute_row_variance(noise_variance[i], fixed_variance_fraction[t])
        update_state(means, covariance, loadings[t], innovations, weight, cross_covariance)
        for i in lanes:
            precision_product[i] *= weight[i]
        # A log costs as much as the rest of a step, so four steps share one.
        if t % 4 == 3 or t == len(rows) - 1:
            for i in lanes:
                log_determinant[i] -= np.log(precision_product[i])
                precision_product[i] = 1.0
        apply_givens_rotations(diagonal, unit_upper, innovations, weight, gain)
    for column in range(column_count):
        unit_upper[column, column] = 1.0
    return log_determinant, diagonal, unit_upper


def back_substitute(
    diagonal: np.ndarray,
    unit_upper: np.ndarray,
    normals: np.ndarray,
    explicit_coefficients: np.ndarray,
) -> np.ndarray:
    """Return [b, -1], shape (columns, points), drawing the marginalised part of b given the rest.

    Args:
        normals: Standard normals, shape (marginalised, points).
        explicit_coefficients: The remaining coefficients, shape (explicit, points).
    """
    marginalized_count, point_count = len(normals), unit_upper.shape[2]
    values = np.full((len(unit_upper), point_count), -1.0)
    lanes = iterate_lanes(point_count)
    for j in range(len(explicit_coefficients)):
        for i in lanes:
            values[marginalized_count + j, i] = explicit_coefficients[j, i]
    for j in range(marginalized_count - 1, -1, -1):
        for i in lanes:
            values[j, i] = normals[j, i] / np.sqrt(diagonal[j, i])
        for later_column in range(j + 1, len(unit_upper)):
            for i in lanes:
                values[j, i] -= unit_upper[j, later_column, i] * values[later_column, i]
    return values


def compute_log_likelihood(
    points: np.ndarray,
    with_gradient: bool,
    rows: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return log p(y) and its gradient, marginalising the walks and len(precisions) coefficients.

    `points` has shape (points, parameters): sigma, each walk's sd, then the explicit coefficients.
    The gradient in the sds uses central differences, evaluated as extra points of the same pass.
    """
    point_count, sd_count, marginalized_count = len(points), 1 + len(slope_indices), len(precisions)
    copy_count = 1 + 2 * sd_count if with_gradient else 1
    perturbed = np.empty((points.shape[1], copy_count * point_count))
    for copy in range(copy_count):
        for j in range(points.shape[1]):
            relative_step = (
                _FINITE_DIFFERENCE_STEP * (-1) ** (copy + 1) if (copy - 1) // 2 == j else 0.0
            )
            for i in iterate_lanes(point_count):
                perturbed[j, copy * point_count : (copy + 1) * point_count][i] = points[i, j] * (
                    1 + relative_step
                )
    total, diagonal, unit_upper = whiten_rows(
        perturbed[:sd_count],
        rows,
        loadings,
        gaps,
        fixed_variance_fraction,
        slope_indices,
        precisions,
    )

    total += len(rows) * _LOG_2PI
    for j in range(marginalized_count):
        total += np.log(diagonal[j]) - (np.log(precisions[j]) if precisions[j] else _LOG_2PI)
    gradients = np.zeros(points.shape)
    shift, last = sd_count - marginalized_count, rows.shape[1] - 1
    for j in range(marginalized_count, last + 1):
        residual = unit_upper[j, last].copy()
        for k in range(j, last):
            residual -= unit_upper[j, k] * perturbed[k + shift]
        total += diagonal[j] * residual * residual
        for k in range(j, last):
            score = (diagonal[j] * residual * unit_upper[j, k])[:point_count]
            for i in iterate_lanes(point_count):
                gradients[i, k + shift] += score[i]
    values = (-0.5 * total).reshape(copy_count, point_count)
    for j in range(sd_count if with_gradient else 0):
        for i in iterate_lanes(point_count):
            difference = values[1 + 2 * j, i] - values[2 + 2 * j, i]
            gradients[i, j] = difference / (2 * _FINITE_DIFFERENCE_STEP * points[i, j] + 1e-300)
    return values[0].copy(), gradients
