"""Checks, before sampling, that the posterior is proper and the coefficients identified."""

from collections.abc import Sequence

import numpy as np

from posterity.exceptions import PosterityError, format_count, format_list
from posterity.numerics.conditioning import describe_conditioning, is_well_conditioned
from posterity.numerics.least_squares import find_dependent_columns

_PROPER_PRIOR_HINT = "give them proper priors, such as Normal(0, 10), or leave them to the defaults"


def check_collinearity(
    r_factor: np.ndarray, row_count: int, labels: Sequence[str], is_flat: np.ndarray
) -> list[str]:
    """Raise for collinear columns under flat priors; otherwise return notes on conditioning.

    `r_factor` is R of [X y]. `labels` and `is_flat` have one entry per column of X.
    """
    if is_well_conditioned(r_factor[:, :-1]):
        return []
    names = np.array(labels)
    if not len(dependent := find_dependent_columns(r_factor[:, :-1], row_count)):
        return describe_conditioning(r_factor[:, :-1])
    if row_count < is_flat.sum():
        coefficients = format_count(int(is_flat.sum()), "coefficient")
        raise PosterityError(
            f"{format_count(row_count, 'row')} cannot determine {coefficients} "
            f"under a flat prior. Add rows, or {_PROPER_PRIOR_HINT}."
        )
    unidentified = names[is_flat][find_dependent_columns(r_factor[:, :-1][:, is_flat], row_count)]
    if len(unidentified):
        raise PosterityError(
            f"{_describe_collinearity(unidentified)}, so under a flat prior there is no posterior. "
            f"Remove a term, or {_PROPER_PRIOR_HINT}."
        )
    if row_count < len(labels):
        return ["There are more coefficients than rows, so the estimates lean on the priors."]
    return [f"{_describe_collinearity(names[dependent])}, so those estimates lean on the priors."]


def _describe_collinearity(names: np.ndarray) -> str:
    if len(names) == 1:
        return f"The column {names[0]} is all zeros"
    return f"The columns {format_list(names)} are collinear"


def require_noise(r_factor: np.ndarray, row_count: int, label: str = "sigma") -> None:
    """Raise if the residual norm in `r_factor` is zero, which leaves `label` unbounded."""
    response_norm = np.linalg.norm(r_factor[:, -1])
    if (
        row_count >= len(r_factor)
        and abs(r_factor[-1, -1]) <= 8 * np.finfo(float).eps * response_norm
    ):
        raise PosterityError(
            f"The predictors fit the response exactly, so the data do not bound {label}. Check "
            f"that the response is not computed from them, or fix {label} at a number in priors."
        )


def require_few_ties(response: np.ndarray, frequencies: np.ndarray, nu: float) -> None:
    """Raise if ties in `response` make the Student-t likelihood diverge as sigma tends to 0.

    With k tied rows of n, it scales as sigma^(nu (n - k) - k).
    """
    values, inverse_indices = np.unique(response, return_inverse=True)
    counts, row_count = np.bincount(inverse_indices, frequencies), frequencies.sum()
    if (tied_count := counts.max(initial=0)) > max(nu * (row_count - tied_count) + 1, 2):
        raise PosterityError(
            f"The response is {values[counts.argmax()]:g} in {tied_count:,.0f} of "
            f"{row_count:,.0f} rows, so Student's t can treat the rest as outliers, and sigma has "
            "no posterior. Use another family, or fix nu at a larger number, as in "
            "priors={'nu': 30}."
        )


def require_row_count(row_count: int, min_row_count: int, prior: str) -> None:
    if row_count < min_row_count:
        raise PosterityError(
            f"Under {prior} this model has a posterior only with "
            f"{format_count(min_row_count, 'row')} or more, and there are {row_count}. Add rows, "
            "or use proper priors."
        )
