"""How a model parses its times. It is inferred once, and reused for new rows and on load."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.time.date_codes import DATE_CODES, find_date_code, find_matching_codes
from posterity.formula.time.frequency import read_times
from posterity.formula.time.serial_dates import (
    convert_serial_dates,
    is_length_of_time,
    is_serial_date_column,
)


@dataclass(frozen=True)
class TimeEncoding:
    """Plain data, which a saved fit stores."""

    notation: str = "row"
    """'row' (the rows' order), 'number', 'date', 'serial', or a key of `DATE_CODES`."""
    follows_local_clock: bool = True
    """If False, cycles count elapsed steps, and times with written offsets are taken in UTC."""
    could_be_codes: bool = False
    """Whether numbers such as 202001 to 202009 could turn out to be dates in later rows."""
    accepted_range: list[float] | None = None
    """The least and greatest time that passed the outlier check, as `to_axis_values` gives."""
    blank_rows: list[int] = field(default_factory=list)
    """With notation 'row', the position of the row after each blank row."""
    counts_blank_rows: bool = True
    """If False, a file's blank rows take no steps."""

    def decode(self, times: pd.Series) -> pd.Series:
        """Return `times`, from `read_times`, with numbers that stand for dates converted."""
        if times.dtype.kind == "M":
            return times
        if self.notation in DATE_CODES:
            return DATE_CODES[self.notation].parse(times)
        if self.could_be_codes and self.accepted_range:
            try:
                values = pd.Series(np.append(times, self.accepted_range), name=times.name)
                is_code = find_date_code(values, None) is not None
            except PosterityError:
                is_code = True
            if is_code:
                raise PosterityError(
                    f"Column {times.name!r} was fitted as plain numbers, but with the new rows it "
                    f"looks like dates ({values.min():.15g} to {values.max():.15g}). Fit again "
                    "with their step=, such as 'month', or with a number as step=."
                )
        return convert_serial_dates(times) if self.notation == "serial" else times


def infer_time_encoding(times: pd.Series, step: object) -> TimeEncoding:
    """Return the encoding of `times`, from `read_times`. A number as `step` keeps numbers."""
    if times.dtype.kind == "M":
        return TimeEncoding("date")
    if step is not None and not is_length_of_time(step):
        return TimeEncoding("number")
    if code := find_date_code(times, step):
        return TimeEncoding(code.name)
    if is_serial_date_column(times, step):
        return TimeEncoding("serial")
    return TimeEncoding("number", could_be_codes=bool(find_matching_codes(np.unique(times))))


def read_axis_times(column: pd.Series) -> pd.Series:
    """Return a complete time column for plotting. Numbers of uncertain notation stay numbers."""
    times, _ = read_times(column)
    try:
        return infer_time_encoding(times, None).decode(times)
    except PosterityError:
        return times
