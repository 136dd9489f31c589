"""Simulation smoother for time-varying coefficients, vectorised over draws.

Follows Durbin and Koopman (2002, Biometrika 89(3)). The simulated path is added to the filtered
mean, so one forward and one backward pass suffice. See `kalman` for the model and array shapes.
"""

import numpy as np

from posterity.models.kernels.kalman import compute_row_variance, predict_state, update_state
from posterity.numerics.jit import iterate_lanes


def compute_step_weights(gap: float) -> tuple[float, float, float]:
    """Return the weights (direct, slope, level) that aggregate `gap` increments of unit sd.

    With standard normals z1 and z2, a first-order level or a slope changes by direct * z1, and the
    level of a second-order walk by slope * z1 + level * z2.
    """
    sqrt_gap = np.sqrt(gap)
    return sqrt_gap, sqrt_gap * (gap - 1) / 2, np.sqrt(gap * max(gap * gap - 1, 0.0) / 12)


def _add_state_noise(
    means: np.ndarray, sds: np.ndarray, normals: np.ndarray, gap: float, slope_indices: np.ndarray
) -> None:
    lanes = iterate_lanes(means.shape[2])
    direct_weight, slope_weight, level_weight = compute_step_weights(gap)
    for level in range(len(slope_indices)):
        slope = slope_indices[level]
        if slope == 0:
            for i in lanes:
                means[level, 0, i] += sds[1 + level, i] * direct_weight * normals[level, i]
            continue
        for i in lanes:
            means[slope, 0, i] += sds[1 + level, i] * direct_weight * normals[slope, i]
            increment = slope_weight * normals[slope, i] + level_weight * normals[level, i]
            means[level, 0, i] += sds[1 + level, i] * increment


def smooth_states(
    means: np.ndarray,
    covariance: np.ndarray,
    adjoint: np.ndarray,
    sds: np.ndarray,
    residuals: np.ndarray,
    normals: np.ndarray,
    loadings: np.ndarray,
    gaps: np.ndarray,
    fixed_variance_fraction: np.ndarray,
    slope_indices: np.ndarray,
    run_backward: bool,
) -> np.ndarray:
    """Draw the states of one segment of rows, with shape (rows, states, points).

    Args:
        means: Shape (states, 1, points). Advanced in place from the segment's start to its end.
        covariance: Shape (states, states, points). Advanced likewise.
        adjoint: Shape (states, points). The backward recursion's r, updated in place from the
            segment's end to its start.
        residuals: y - X b, shape (rows, points).
        normals: Simulation noise, shape (rows, states + 1, points). Zeros give the smoothed mean.
        run_backward: If false, only the filter runs and the returned array is undefined.
    """
    row_count, state_count, point_count = len(gaps), len(means), means.shape[2]
    lanes, stored_count = iterate_lanes(point_count), row_count if run_backward else 1
    noise_variance, variances = sds[0] * sds[0], sds[1:] * sds[1:]
    states, covariances = (
        np.empty((stored_count, state_count, point_count)),
        np.empty((stored_count, state_count, state_count, point_count)),
    )
    innovations, weights = (
        np.empty((stored_count, 1, point_count)),
        np.empty((stored_count, point_count)),
    )
    cross_covariances = np.empty((stored_count, state_count, point_count))
    for t in range(row_count):
        index = t if run_backward else 0
        predict_state(means, covariance, variances, gaps[t], slope_indices)
        _add_state_noise(means, sds, normals[t], gaps[t], slope_indices)
        for i in lanes:
            weights[index, i] = compute_row_variance(noise_variance[i], fixed_variance_fraction[t])
            innovations[index, 0, i] = (
                residuals[t, i] - np.sqrt(weights[index, i]) * normals[t, state_count, i]
            )
        update_state(
            means,
            covariance,
            loadings[t],
            innovations[index],
            weights[index],
            cross_covariances[index],
        )
        for state in range(state_count if run_backward else 0):
            for i in lanes:
                states[t, state, i] = means[state, 0, i]
            for other_state in range(state_count):
                for i in lanes:
                    covariances[t, state, other_state, i] = covariance[state, other_state, i]
    for t in range(row_count - 1 if run_backward else -1, -1, -1):
        for other_state in range(state_count):
            for state in range(state_count):
                for i in lanes:
                    states[t, state, i] += (
                        covariances[t, state, other_state, i] * adjoint[other_state, i]
                    )
            for i in lanes:
                innovations[t, 0, i] -= (
                    cross_covariances[t, other_state, i] * adjoint[other_state, i]
                )
        for level in range(len(slope_indices)):
            for i in lanes:
                adjoint[level, i] += loadings[t, level] * weights[t, i] * innovations[t, 0, i]
            if slope_indices[level]:
                for i in lanes:
                    adjoint[slope_indices[level], i] += gaps[t] * adjoint[level, i]
    return states
