"""Validation of success and trial counts."""

from typing import Any

import numpy as np

from posterity.exceptions import PosterityError
from posterity.io.cells import format_rows
from posterity.models.priors import Beta

# Above this, the log likelihood's rounding error affects a Bayes factor's third digit.
MAX_TRIALS = 10**11


def read_counts(successes: Any, trials: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return successes and trials per batch, from two numbers, two lists or a list of 0/1."""
    if isinstance(trials, Beta):
        raise PosterityError(f"Give the prior by name, as in prior={trials}.")
    if trials is None and not np.iterable(successes):
        raise PosterityError(
            "Give successes and trials, as in po.proportion(58, 100), or a list of 0s and 1s."
        )
    success_counts, trial_counts = (
        _to_integer_counts("successes", successes),
        _to_integer_counts("trials", 1 if trials is None else trials),
    )
    if np.ndim(trials) and success_counts.shape != trial_counts.shape:
        raise PosterityError(
            f"There are {len(success_counts)} counts of successes, "
            f"but {len(trial_counts)} of trials."
        )
    trial_counts = np.broadcast_to(trial_counts, success_counts.shape).copy()
    if (invalid_indices := np.flatnonzero(success_counts > trial_counts)).size:
        location = f" in {format_rows(invalid_indices)}" * (len(success_counts) > 1)
        index = invalid_indices[0]
        raise PosterityError(
            f"Without trials, each outcome must be 0 or 1, not {success_counts[index]:.0f}"
            f"{location}."
            if trials is None
            else f"{success_counts[index]:,.0f} successes exceed {trial_counts[index]:,.0f} "
            f"trials{location}. Give the successes first."
        )
    if trial_counts.sum() > MAX_TRIALS:
        raise PosterityError(
            f"{trial_counts.sum():.3g} trials are over the limit of {MAX_TRIALS:.0e}."
        )
    return success_counts, trial_counts


def validate_beta_prior(prior: Any) -> Beta:
    if not isinstance(prior, Beta):
        raise PosterityError(f"A proportion's prior is a Beta, such as Beta(1, 1), not {prior!r}.")
    return prior


def _to_integer_counts(name: str, counts: Any) -> np.ndarray:
    try:
        values = np.atleast_1d(np.asarray(counts))
        is_text = any(isinstance(value, str) for value in values.ravel()[:1])
        values = np.full(1, np.nan) if is_text else values.astype(float)
    except TypeError, ValueError:
        values = np.full(1, np.nan)
    if values.ndim > 1:
        raise PosterityError(f"The {name} must be one number or one list, not a table.")
    with np.errstate(invalid="ignore"):
        invalid_indices = np.flatnonzero(~((values >= 0) & (values % 1 == 0)))
    if invalid_indices.size:
        description = (
            f"{values[invalid_indices[0]]:g} in {format_rows(invalid_indices)}"
            if len(values) > 1
            else repr(counts)[:60]
        )
        raise PosterityError(
            f"The {name} must be whole numbers, 0 or more and none missing, not {description}. For "
            "classes, compare them with the event, as in column == 'yes'."
        )
    return values
