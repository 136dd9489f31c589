"""A spreadsheet's serial day numbers, which its dates become once they lose their format."""

import numpy as np
import pandas as pd

from posterity.formula.time.frequency import MonthFrequency, infer_frequency

_EPOCH = pd.Timestamp("1899-12-30")
# From 1927 to 2099. Years, and counts of days since a start, are smaller.
_MIN_SERIAL, _MAX_SERIAL = 10_000, 73_050
# Days since 1960 or 1970, as Stata and R count them, stay below this.
_MAX_OTHER_EPOCH_DAYS = 25_000


def convert_serial_dates(times: pd.Series) -> pd.Series:
    """Return `times` as dates if they are in the range of serial days, and otherwise unchanged."""
    if not _is_in_serial_range(times):
        return times
    return _EPOCH + pd.to_timedelta(np.rint(times * 86_400).astype("int64"), unit="s")


def is_serial_date_column(times: pd.Series, step: object) -> bool:
    """Return whether `times` are serial days: `step` is a length of time, or they are monthly."""
    if not _is_in_serial_range(times):
        return False
    if step is not None:
        return is_length_of_time(step)
    distinct = times.drop_duplicates()
    if len(distinct) < 4 or (distinct % 1).any():
        return False
    dates = convert_serial_dates(distinct)
    if dates.dt.is_month_start.all() or dates.dt.is_month_end.all():
        return True
    # A few numbers can fall near one day of the month by chance.
    is_conclusive = len(dates) >= 8 or dates.dt.day.nunique() == 1
    is_recent = distinct.max() > _MAX_OTHER_EPOCH_DAYS
    return is_conclusive and is_recent and isinstance(infer_frequency(dates), MonthFrequency)


def is_length_of_time(step: object) -> bool:
    """Return whether `step` is in words, such as 'week', and not a number."""
    return isinstance(step, str) and bool(pd.isna(pd.to_numeric(step, errors="coerce")))


def _is_in_serial_range(times: pd.Series) -> bool:
    return times.dtype.kind != "M" and bool(times.between(_MIN_SERIAL, _MAX_SERIAL).all())
