"""Condition numbers of design matrices, and the note that reports a large one."""

import numpy as np

from posterity.numerics.least_squares import (
    compute_variance_inflation,
    normalize_columns,
    triangularize_rows,
)

# Longley's table, the textbook case, is at 4e4; an uncentred year and an intercept, at 1e2 to 1e3.
_MAX_CONDITION_NUMBER = 1e4


def compute_condition_number(upper: np.ndarray) -> float:
    """Return the 2-norm condition number of a matrix or its R factor, with unit-norm columns."""
    return float(np.linalg.cond(normalize_columns(upper)))


def is_well_conditioned(upper: np.ndarray) -> bool:
    """Whether a cheap upper bound on the condition number is below the reporting threshold."""
    column_count = upper.shape[1]
    return (
        not column_count
        or column_count * compute_variance_inflation(triangularize_rows(upper))
        < _MAX_CONDITION_NUMBER**2
    )


def describe_conditioning(upper: np.ndarray) -> list[str]:
    """Return a note if the full-rank columns are nearly collinear, else an empty list."""
    if (condition_number := compute_condition_number(upper)) < _MAX_CONDITION_NUMBER:
        return []
    return [
        f"The design's condition number is {condition_number:.1e}: its columns are nearly "
        "collinear, so single coefficients are poorly determined even where predictions are not. "
        "Centre the columns, or use an orthogonal basis such as poly(x, 3)."
    ]
