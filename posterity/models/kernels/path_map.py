"""The simulation smoother as a differentiable map from standard normals to a posterior draw.

There is one normal for each marginalised coefficient, then (states + 1) for each row. See `kalman`
for the model and array shapes.
"""

import numpy as np

from posterity.models.kernels.kalman import back_substitute, compute_row_variance, whiten_rows
from posterity.models.kernels.smoother import compute_step_weights, smooth_states
from posterity.numerics.jit import iterate_lanes

_FINITE_DIFFERENCE_STEP = 1e-5


def draw_path(
    sds: np.ndarray,
    explicit_coefficients: np.ndarray,
    normals: np.ndarray,
    rows: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Map `normals`, of shape (normals, points), to a draw given `explicit_coefficients`.

    Returns [b, -1] (columns, points), the states (rows, states, points), and the residuals y - X b
    - Z w (rows, points).
    """
    marginalized_count = len(precisions)
    _, diagonal, unit_upper = whiten_rows(
        sds, rows, loadings, gaps, fixed_variance_fraction, slope_indices, precisions
    )
    values = back_substitute(
        diagonal, unit_upper, normals[:marginalized_count], explicit_coefficients
    )
    residuals = np.zeros((len(rows), sds.shape[1]))
    for t in range(len(rows)):
        for column in range(len(values)):
            for i in iterate_lanes(sds.shape[1]):
                residuals[t, i] -= rows[t, column] * values[column, i]
    row_normals = normals[marginalized_count:].reshape(len(rows), -1, sds.shape[1])
    return (
        values,
        _subtract_walks(
            residuals, sds, row_normals, loadings, gaps, fixed_variance_fraction, slope_indices
        ),
        residuals,
    )


def _subtract_walks(
    residuals: np.ndarray,
    sds: np.ndarray,
    normals: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
) -> np.ndarray:
    """Draw and return the states given `residuals`, and subtract Z w from `residuals` in place."""
    state_count, point_count = normals.shape[1] - 1, sds.shape[1]
    means, covariance = (
        np.zeros((state_count, 1, point_count)),
        np.zeros((state_count, state_count, point_count)),
    )
    adjoint = np.zeros((state_count, point_count))
    run_backward = len(residuals) > 0
    states = smooth_states(
        means,
        covariance,
        adjoint,
        sds,
        residuals,
        normals,
        loadings,
        gaps,
        fixed_variance_fraction,
        slope_indices,
        run_backward,
    )
    for t in range(len(residuals)):
        for walk in range(len(slope_indices)):
            for i in iterate_lanes(point_count):
                residuals[t, i] -= loadings[t, walk] * states[t, walk, i]
    return states


def compute_residuals(
    points: np.ndarray,
    is_pullback: bool,
    rows: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    precisions: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Compute the residuals of `draw_path` or their pullback, as a kernel for `MapOp`.

    A point holds the sds, the explicit coefficients, the normals, and one output slot per row. The
    forward pass returns the residuals in the slots. If `is_pullback`, the slots hold the residuals'
    cotangents, and the result is the gradient with respect to the preceding entries. The gradient
    in the sds uses central differences.
    """
    sd_count, output_start = 1 + len(slope_indices), points.shape[1] - len(rows)
    normals_start = sd_count + rows.shape[1] - 1 - len(precisions)
    results = np.zeros(points.shape)
    copy_count = 2 * sd_count if is_pullback else 1
    for n in range(len(points)):
        perturbed = np.empty((output_start, copy_count))
        for j in range(output_start):
            for copy in range(copy_count):
                relative_step = (
                    _FINITE_DIFFERENCE_STEP * (-1) ** copy
                    if is_pullback and copy // 2 == j
                    else 0.0
                )
                perturbed[j, copy] = points[n, j] * (1 + relative_step)
        inputs = perturbed[:sd_count], perturbed[sd_count:normals_start], perturbed[normals_start:]
        residuals = draw_path(
            inputs[0],
            inputs[1],
            inputs[2],
            rows,
            loadings,
            gaps,
            fixed_variance_fraction,
            slope_indices,
            precisions,
        )[2]
        for t in range(len(rows)):
            if not is_pullback:
                results[n, output_start + t] = residuals[t, 0]
            for j in range(copy_count // 2):
                difference = residuals[t, 2 * j] - residuals[t, 2 * j + 1]
                results[n, j] += (
                    points[n, output_start + t]
                    * difference
                    / (2 * _FINITE_DIFFERENCE_STEP * points[n, j] + 1e-300)
                )
        if is_pullback:
            sds, cotangent = points[n, :sd_count].copy().reshape(-1, 1), points[n, output_start:]
            linear_gradient = results[n, sd_count:output_start]
            _compute_pullback(
                linear_gradient,
                cotangent,
                sds,
                rows,
                loadings,
                gaps,
                fixed_variance_fraction,
                slope_indices,
                precisions,
            )
    return np.zeros(len(points)), results


def _compute_pullback(
    result: np.ndarray,
    cotangent: np.ndarray,
    sds: np.ndarray,
    rows: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    precisions: np.ndarray,
) -> None:
    """Write the gradient of cotangent @ residuals to `result`: explicit coefficients, then normals.

    With S the smoother matrix, residuals = (I - S)(y - X b - simulated walks) + S (simulated
    noise). With R the noise covariance, S' = R^-1 S R, so one more smoother pass applies S'.
    """
    marginalized_count, column_count = len(precisions), rows.shape[1] - 1
    state_count = max(len(slope_indices), slope_indices.max() + 1)
    noise_variances = compute_row_variance(sds[0, 0] ** 2, fixed_variance_fraction)
    projected = (cotangent * noise_variances).reshape(-1, 1)
    _subtract_walks(
        projected,
        sds,
        np.zeros((len(rows), state_count + 1, 1)),
        loadings,
        gaps,
        fixed_variance_fraction,
        slope_indices,
    )
    coefficient_gradient, state_gradient = np.zeros(column_count), np.zeros(state_count)
    for t in range(len(rows) - 1, -1, -1):
        offset = column_count + t * (state_count + 1)
        projected[t, 0] /= noise_variances[t]
        result[offset + state_count] = np.sqrt(noise_variances[t]) * (
            cotangent[t] - projected[t, 0]
        )
        for column in range(column_count):
            coefficient_gradient[column] -= rows[t, column] * projected[t, 0]
        direct_weight, slope_weight, level_weight = compute_step_weights(gaps[t])
        for level in range(len(slope_indices)):
            slope, sd = slope_indices[level], sds[1 + level, 0]
            state_gradient[level] -= loadings[t, level] * projected[t, 0]
            result[offset + level] = (
                sd * (level_weight if slope else direct_weight) * state_gradient[level]
            )
            if slope:
                result[offset + slope] = sd * (
                    direct_weight * state_gradient[slope] + slope_weight * state_gradient[level]
                )
                state_gradient[slope] += gaps[t] * state_gradient[level]
    _, diagonal, unit_upper = whiten_rows(
        sds, rows, loadings, gaps, fixed_variance_fraction, slope_indices, precisions
    )
    for j in range(marginalized_count):
        result[column_count - marginalized_count + j] = coefficient_gradient[j] / np.sqrt(
            diagonal[j, 0]
        )
        for later_column in range(j + 1, column_count):
            coefficient_gradient[later_column] -= (
                unit_upper[j, later_column, 0] * coefficient_gradient[j]
            )
    for j in range(marginalized_count, column_count):
        result[j - marginalized_count] = coefficient_gradient[j]
