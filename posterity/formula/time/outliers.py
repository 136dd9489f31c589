"""Detects placeholder and mistyped times, which would stretch a series over empty steps."""

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.time.date_codes import MAX_YEAR, MIN_YEAR
from posterity.io.cells import format_cells

# An outlier is separated from the other times by more than their whole range, and by more than
# this multiple of their longest gap.
MIN_GAP_RATIO = 10
MIN_INLIER_COUNT = 6
MAX_OUTLIER_FRACTION = 0.1
# Zero in common date systems, and the limits of common date types.
PLACEHOLDER_DATES = np.array(
    [
        *("0001-01-01", "1753-01-01", "1800-01-01", "1899-12-30", "1899-12-31", "1900-01-01"),
        *("1904-01-01", "1969-12-31", "1970-01-01", "2099-12-31", "2999-12-31"),
    ],
    "datetime64[D]",
)
PLACEHOLDER_NUMBERS = [sign * (10**digits - 1) for sign in (1, -1) for digits in range(3, 9)]
MIN_PLACEHOLDER_YEAR = 9000
# Seconds since 1970, from 1973 on.
MIN_UNIX_TIME = 1e8


def to_axis_values(times: pd.Series) -> np.ndarray:
    """Return numeric `times` as they are, and dates as seconds since 1970."""
    if times.dtype.kind != "M":
        return times.to_numpy(float)
    return times.dt.tz_localize(None).to_numpy().astype("datetime64[s]").astype(float)


def reject_time_outliers(
    times: pd.Series, written: pd.Series, accepted_range: list[float] | None, allows_gaps: bool
) -> None:
    """Raise an error that quotes `written` for `times` that are far from all the others.

    Times within `accepted_range` are not checked. With `allows_gaps`, only placeholders are.
    """
    values = to_axis_values(times)
    is_checked = _is_outside(values, accepted_range)
    if not is_checked.any():
        return
    distinct, is_placeholder = np.unique(values), _is_placeholder(times)
    inliers = _trim_outliers(distinct)
    is_outlier = is_checked & _is_outside(values, [inliers[0], inliers[-1]])
    if accepted_range is not None:
        # Later rows may continue from an isolated time that was accepted.
        span = inliers[-1] - inliers[0]
        is_outlier &= _is_outside(values, [accepted_range[0] - span, accepted_range[1] + span])
    # Plain numbers, such as hours since a dose, may be spaced in any way.
    is_years = MIN_YEAR <= inliers[0] <= inliers[-1] <= MAX_YEAR
    is_calendar = times.dtype.kind == "M" or is_years or inliers[0] >= MIN_UNIX_TIME
    if allows_gaps or not is_calendar:
        is_outlier &= is_placeholder
    is_outlier |= is_checked & _is_end_of_time(times)
    # A placeholder needs no more than a gap that stands out.
    if len(others := np.unique(values[~is_placeholder])) >= 3 and not allows_gaps:
        margin = MIN_GAP_RATIO * np.diff(others).max()
        is_far = _is_outside(values, [others[0] - margin, others[-1] + margin])
        if is_calendar and len(distinct) - len(others) <= 2:
            is_outlier |= is_checked & is_far
    if is_outlier.any():
        rest = written[~is_outlier].iloc[np.argsort(values[~is_outlier], kind="stable")]
        extent = f", which run from {rest.iloc[0]} to {rest.iloc[-1]}" if len(rest) else ""
        is_allowed = not is_placeholder[is_outlier].any()
        raise PosterityError(
            f"Column {times.name!r} has {format_cells(written[is_outlier])}, far from the other "
            f"times{extent}. Correct it, or remove the row if its time is unknown."
            + " If it is correct, give po.model all rows and a step= (--step)."
            * is_allowed
        )


def reject_placeholder_dates(times: pd.Series, accepted_range: list[float] | None) -> None:
    """Raise an error for new `times` such as 9999-12-31, which no forecast is meant for."""
    is_invalid = _is_end_of_time(times) & _is_outside(to_axis_values(times), accepted_range)
    if is_invalid.any():
        raise PosterityError(
            f"Column {times.name!r} has {format_cells(times[is_invalid])}, a placeholder for an "
            "unknown date. Correct it, or remove the row."
        )


def _trim_outliers(distinct: np.ndarray) -> np.ndarray:
    """Return the sorted `distinct` values without the few at either end that are isolated."""
    limit = min(max(2, int(MAX_OUTLIER_FRACTION * len(distinct))), len(distinct) - MIN_INLIER_COUNT)
    if limit < 1:
        return distinct
    gaps = np.diff(distinct)
    # The central values set the scale, so that one outlier does not mask another.
    margin = min(limit, (len(distinct) - 3) // 2)
    first, last = margin, len(distinct) - 1 - margin
    threshold = max(
        MIN_GAP_RATIO * gaps[first:last].max(),
        (distinct[last] - distinct[first]) * len(gaps) / (last - first),
    )
    wide = np.flatnonzero(gaps > threshold)
    start = wide[wide < first].max(initial=-1) + 1
    return distinct[start : wide[wide >= last].min(initial=len(gaps)) + 1]


def _is_outside(values: np.ndarray, limits: list[float] | None) -> np.ndarray:
    if limits is None:
        return np.ones(len(values), bool)
    return (values < limits[0]) | (values > limits[1])


def _is_end_of_time(times: pd.Series) -> np.ndarray:
    if times.dtype.kind != "M":
        return np.zeros(len(times), bool)
    return times.dt.year.to_numpy() >= MIN_PLACEHOLDER_YEAR


def _is_placeholder(times: pd.Series) -> np.ndarray:
    if times.dtype.kind != "M":
        return np.isin(times.to_numpy(), PLACEHOLDER_NUMBERS)
    days = times.dt.tz_localize(None).to_numpy().astype("datetime64[D]")
    return np.isin(days, PLACEHOLDER_DATES) | _is_end_of_time(times)
