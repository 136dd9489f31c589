"""The filter of `kalman` applied one row at a time, for one-step-ahead prediction.

The columns are the marginalised coefficients, then the response. See `kalman` for array shapes.
"""

import numpy as np

from posterity.models.kernels.kalman import apply_givens_rotations, predict_state, update_state
from posterity.numerics.jit import iterate_lanes


def predict_row(
    means: np.ndarray,
    covariance: np.ndarray,
    diagonal: np.ndarray,
    unit_upper: np.ndarray,
    row: np.ndarray,
    loadings: np.ndarray,
    variances: np.ndarray,
    gap: float,
    slope_indices: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Advance the filter by `gap` steps, and predict the linear predictor of `row`.

    Returns its mean, its variance due to the walks, and its variance due to the marginalised
    coefficients, each of shape (points,). `row` has shape (marginalised,).
    """
    predict_state(means, covariance, variances, gap, slope_indices)
    last, point_count = len(row), means.shape[2]
    lanes = iterate_lanes(point_count)
    innovations = _append_response(row, np.zeros(point_count))
    walk_variance, coefficient_variance = np.zeros(point_count), np.zeros(point_count)
    for walk in range(len(loadings)):
        for column in range(last + 1):
            for i in lanes:
                innovations[column, i] -= loadings[walk] * means[walk, column, i]
        for other_walk in range(len(loadings)):
            for i in lanes:
                walk_variance[i] += (
                    loadings[walk] * loadings[other_walk] * covariance[walk, other_walk, i]
                )
    for column in range(last):
        for i in lanes:
            coefficient_variance[i] += (
                innovations[column, i] * innovations[column, i] / diagonal[column, i]
            )
        for later_column in range(column + 1, last + 1):
            for i in lanes:
                innovations[later_column, i] -= (
                    innovations[column, i] * unit_upper[column, later_column, i]
                )
    return -innovations[last], walk_variance, coefficient_variance


def update_with_row(
    means: np.ndarray,
    covariance: np.ndarray,
    diagonal: np.ndarray,
    unit_upper: np.ndarray,
    row: np.ndarray,
    loadings: np.ndarray,
    response: np.ndarray,
    noise_variance: np.ndarray,
) -> None:
    """Condition on `row` in place. `response` and `noise_variance` have shape (points,)."""
    innovations, weight = _append_response(row, response), noise_variance.copy()
    update_state(
        means,
        covariance,
        loadings,
        innovations,
        weight,
        np.empty((len(means), len(noise_variance))),
    )
    apply_givens_rotations(diagonal, unit_upper, innovations, weight, np.empty(len(noise_variance)))


def _append_response(row: np.ndarray, response: np.ndarray) -> np.ndarray:
    columns = np.empty((len(row) + 1, len(response)))
    for column in range(len(row)):
        for i in iterate_lanes(len(response)):
            columns[column, i] = row[column]
    for i in iterate_lanes(len(response)):
        columns[len(row), i] = response[i]
    return columns
