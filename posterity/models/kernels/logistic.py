"""Logistic log likelihood at many parameter points, computed in cache-sized tiles."""

import numpy as np

# At 512, the rows of a tile would lie 4 KiB apart, and collide in cache.
_ROWS_PER_TILE = 256


def compute_log_likelihood(
    points: np.ndarray, with_gradient: bool, signed_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return sum(log sigmoid(signed_rows @ point)) and its gradient, for each point.

    Intended for numba only; small data sets do not use this kernel.

    Args:
        points: Coefficients, shape (points, columns).
        with_gradient: If false, the returned gradients are zero.
        signed_rows: Design matrix, shape (rows, columns), negated in rows whose outcome is 0.
    """
    values = np.zeros(len(points))
    gradients = np.zeros(points.shape)
    buffer = np.empty(len(points) * _ROWS_PER_TILE)
    for start in range(0, len(signed_rows), _ROWS_PER_TILE):
        rows = np.ascontiguousarray(signed_rows[start : start + _ROWS_PER_TILE])
        margins = buffer[: len(points) * len(rows)].reshape(len(points), len(rows))
        np.dot(points, rows.T, margins)
        for i in range(len(points)):
            values[i] += _sum_log_sigmoid(margins[i])
            if with_gradient:
                _overwrite_with_gradients(margins[i])
        if with_gradient:
            gradients += np.dot(margins, rows)
    return values, gradients


def _sum_log_sigmoid(margins: np.ndarray) -> float:
    # Each factor is at most 2, so the product over a tile cannot overflow.
    total, product = 0.0, 1.0
    for j in range(len(margins)):
        total += margins[j] if margins[j] < 0 else 0.0
        product *= 1 + _compute_negative_exp(abs(margins[j]))
    return total - np.log(product)


def _overwrite_with_gradients(margins: np.ndarray) -> None:
    """Replace each margin z by d log sigmoid(z) / dz = sigmoid(-z)."""
    for j in range(len(margins)):
        decay = _compute_negative_exp(abs(margins[j]))
        margins[j] = (decay if margins[j] > 0 else 1.0) / (1 + decay)


def _compute_negative_exp(magnitude: float) -> float:
    """Return exp(-magnitude) to within 2e-14, in a form that vectorises.

    Evaluates (Taylor polynomial of exp(-magnitude / 64)) ** 64.
    """
    x = (40.0 if magnitude > 40 else magnitude) * (-1 / 64)
    tail = 1 / 24 + x * (1 / 120 + x * (1 / 720 + x * (1 / 5040 + x * (1 / 40320))))
    value = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * tail)))
    for _ in range(6):
        value *= value
    return value
