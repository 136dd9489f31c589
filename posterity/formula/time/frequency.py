"""Converts times to integer steps from the earliest time, and steps back to times."""

import re
from dataclasses import dataclass
from numbers import Real
from typing import Protocol

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_count
from posterity.io.cells import format_rows
from posterity.io.columns import is_numeric_column, to_numbers
from posterity.io.dates import parse_local_dates

MAX_STEPS = 2_000_000
# Decimal years such as 1969.083 are rounded, so a time may be off by this fraction of a step.
_STEP_TOLERANCE = 0.125
_MONTHS_PER_UNIT = {"month": 1, "M": 1, "quarter": 3, "Q": 3, "year": 12, "Y": 12}
_MONTH_STEP_NAMES = {1: "1 month", 3: "1 quarter", 12: "1 year"}


class Frequency(Protocol):
    """Equal steps from an origin. `str` gives the length of a step."""

    def to_positions(self, times: pd.Series) -> np.ndarray:
        """Return the steps since the origin, fractional for `times` between steps."""

    def to_times(self, steps: np.ndarray) -> pd.Index: ...

    def to_step_option(self) -> float | str:
        """Return the value of `step=` that gives exactly this frequency."""


@dataclass(frozen=True)
class NumericFrequency:
    origin: float
    step: float

    def to_positions(self, times: pd.Series) -> np.ndarray:
        return (times.to_numpy() - self.origin) / self.step

    def to_times(self, steps: np.ndarray) -> pd.Index:
        times = self.origin + steps * self.step
        return pd.Index(times.astype(int) if self.origin % 1 == self.step % 1 == 0 else times)

    def to_step_option(self) -> float:
        return self.step

    def __str__(self) -> str:
        return f"{self.step:.6g}"


@dataclass(frozen=True)
class MonthFrequency:
    origin: pd.Timestamp
    step: int
    day: int
    """The day of the month; 31 stands for the last."""

    def to_positions(self, times: pd.Series) -> np.ndarray:
        months = 12 * (times.dt.year - self.origin.year) + times.dt.month - self.origin.month
        return months.to_numpy() / self.step

    def to_times(self, steps: np.ndarray) -> pd.Index:
        first = pd.Period(self.origin.tz_localize(None), "M").ordinal
        months = pd.PeriodIndex.from_ordinals(first + steps * self.step, freq="M")
        days = pd.to_timedelta(np.minimum(self.day, months.days_in_month) - 1, unit="D")
        return _add_time_of_day(months.to_timestamp() + days, self.origin)

    def to_step_option(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return _MONTH_STEP_NAMES.get(self.step, format_count(self.step, "month"))


@dataclass(frozen=True)
class DurationFrequency:
    origin: pd.Timestamp
    step: pd.Timedelta
    is_wall_clock: bool = False
    """Whether steps under a day are equal on the local clock, and not in elapsed time."""
    local_origin: pd.Timestamp | None = None
    """The local time at `origin`, if that is expressed with the UTC offset of a later row."""

    @property
    def _is_whole_days(self) -> bool:
        # A day stays one step when the clocks change.
        return self.step % pd.Timedelta(days=1) == pd.Timedelta(0)

    def to_positions(self, times: pd.Series) -> np.ndarray:
        if self._is_whole_days:
            return (_to_local_dates(times) - np.datetime64(self.origin.date())).astype(
                int
            ) / self.step.days
        if self.is_wall_clock:
            return (
                (times.dt.tz_localize(None) - self.origin.tz_localize(None)) / self.step
            ).to_numpy()
        return ((times - self.origin) / self.step).to_numpy()

    def to_times(self, steps: np.ndarray) -> pd.Index:
        elapsed = pd.TimedeltaIndex(steps * self.step.to_timedelta64())
        if self._is_whole_days:
            return _add_time_of_day(
                self.origin.tz_localize(None).normalize() + elapsed, self.origin
            )
        if self.is_wall_clock:
            return _localize_times(self.origin.tz_localize(None) + elapsed, self.origin)
        return self.origin + elapsed

    def to_step_option(self) -> str:
        return str(self.step)

    def __str__(self) -> str:
        for unit, seconds in (("week", 604_800), ("day", 86_400), ("hour", 3600), ("minute", 60)):
            if self.step.total_seconds() % seconds == 0:
                return format_count(int(self.step.total_seconds() // seconds), unit)
        return f"{self.step.total_seconds():g} s"


@dataclass(frozen=True)
class BusinessDayFrequency:
    origin: pd.Timestamp

    def to_positions(self, times: pd.Series) -> np.ndarray:
        days = _to_local_dates(times)
        return np.busday_count(self.origin.date(), days) - 0.5 * ~np.is_busday(days)

    def to_times(self, steps: np.ndarray) -> pd.Index:
        days = np.busday_offset(self.origin.date(), steps)
        return _add_time_of_day(pd.DatetimeIndex(days), self.origin)

    def to_step_option(self) -> str:
        return str(self)

    def __str__(self) -> str:
        return "1 business day"


def read_times(column: pd.Series) -> tuple[pd.Series, pd.Series | None]:
    """Return a complete time column as floats or datetimes, and any written UTC offsets."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(column.cat.categories.dtype)
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp(), None
    if column.dtype.kind == "M":
        return column, None
    if is_numeric_column(column):
        return to_numbers(column), None
    numbers = pd.to_numeric(column.astype("str"), errors="coerce")
    if numbers.notna().mean() > 0.5:
        return to_numbers(numbers if numbers.notna().all() else column), None
    return parse_local_dates(column)


def infer_frequency(times: pd.Series, step: object = None) -> Frequency:
    """Return the frequency of `step`, or else the longest step that fits all `times`."""
    if times.dtype.kind != "M":
        return NumericFrequency(float(times.min()), _infer_numeric_step(times, step))
    origin = times.min()
    day = _infer_day_of_month(times)
    if step is not None:
        return parse_step(origin, day, step)
    local_times = times.dt.tz_localize(None).drop_duplicates()
    days = local_times.dt.normalize()
    # One reading a day, at about the same hour, is a daily series.
    is_daily = days.is_unique and np.ptp((local_times - days).to_numpy()) <= np.timedelta64(4, "h")
    elapsed = (days - days.min() if is_daily else times - origin).to_numpy()
    common_step = pd.Timedelta(np.gcd.reduce(elapsed.astype("int64")).astype(elapsed.dtype))
    months = MonthFrequency(origin, 1, day).to_positions(local_times).astype(int)
    if is_daily and months.any() and _is_monthly(days, months, day, common_step):
        return MonthFrequency(origin, int(np.gcd.reduce(months)), day)
    return DurationFrequency(origin, common_step or pd.Timedelta(days=1))


def infer_local_frequency(
    instants: pd.Series, local_times: pd.Series, step: object
) -> Frequency | None:
    """Return the frequency of `local_times`, or None if steps are equal in elapsed time instead.

    Readings at 0:00, 6:00, 12:00 and 18:00 stay one step apart when the clocks change. Hourly
    readings follow elapsed time, in which the repeated hour is a step of its own.
    """
    local, elapsed = infer_frequency(local_times, step), infer_frequency(instants, step)
    if not isinstance(local, DurationFrequency):
        return local
    if not isinstance(elapsed, DurationFrequency):
        return None
    if local.step != elapsed.step:
        return local if local.step > elapsed.step else None
    fits_local, fits_elapsed = (
        bool(((times - times.min()) % local.step == pd.Timedelta(0)).all())
        for times in (local_times, instants)
    )
    is_local = fits_local if fits_local != fits_elapsed else local.step.days > 0
    return local if is_local else None


def _infer_day_of_month(times: pd.Series) -> int:
    is_at_end = (times.dt.days_in_month - times.dt.day).max() < 4 and times.dt.day.max() > 28
    return 31 if is_at_end and times.dt.is_month_end.any() else int(times.dt.day.max())


def _is_monthly(days: pd.Series, months: np.ndarray, day: int, common_step: pd.Timedelta) -> bool:
    """Return whether all `days` are on or shortly before `day`, as last business days are."""
    days_early = np.minimum(day, days.dt.days_in_month) - days.dt.day
    if not days_early.any():
        return True
    is_regular = common_step >= pd.Timedelta(days=14)
    return not is_regular and len(set(months)) == len(months) >= 4 and days_early.max() < 7


def convert_to_steps(frequency: Frequency, times: pd.Series) -> np.ndarray:
    """Return the integer step of each of `times`. A time between steps is an error."""
    positions = frequency.to_positions(times)
    steps = np.rint(positions)
    is_between = np.abs(positions - steps) > _STEP_TOLERANCE
    if is_between.any():
        raise PosterityError(
            f"Times in {times.name!r} must be whole steps of {frequency} apart, but "
            f"{times[is_between].iloc[0]} is not ({format_rows(times.index[is_between])}). "
            "Round the times, or set step= (--step)."
        )
    if np.abs(steps).max(initial=0) > MAX_STEPS:
        raise PosterityError(
            f"The times in {times.name!r} span {np.abs(steps).max():,.0f} steps of {frequency}, "
            f"and the limit is {MAX_STEPS:,}. Round the times, or set a longer step= (--step)."
        )
    return steps.astype("int64")


def _infer_numeric_step(times: pd.Series, step: object) -> float:
    if step is not None:
        number = pd.to_numeric(step, errors="coerce") if isinstance(step, Real | str) else np.nan
        if not 0 < number < np.inf:
            raise PosterityError(
                f"Column {times.name!r} holds numbers, so step must be a positive number, "
                f"not {step!r}."
            )
        return float(number)
    distinct = np.unique(times)
    gaps = np.diff(distinct)
    if (distinct % 1 == 0).all():
        return float(np.gcd.reduce(gaps.astype("int64")) or 1)
    # Times that differ by rounding alone are the same time.
    gaps = gaps[gaps > 1e-12 * np.abs(distinct).max()]
    if not len(gaps):
        return 1.0
    for divisor in range(1, 11):
        shortest = gaps[gaps < 1.2 * gaps.min()].mean()
        counts = np.rint(gaps / shortest * divisor)
        candidate = gaps.sum() / counts.sum()
        if np.abs(np.cumsum(gaps) / candidate - np.cumsum(counts)).max() <= _STEP_TOLERANCE:
            return float(candidate)
    return float(gaps.min())


def parse_step(origin: pd.Timestamp, day: int, step: object) -> Frequency:
    """Return the frequency of `step`, a length of time such as 'week' or '6 hours'."""
    text = str(step).strip()
    if re.fullmatch(r"B|(1 )?business( days?)?", text):
        return BusinessDayFrequency(origin)
    if months := re.fullmatch(r"([1-9]\d*)? ?(?:(month|quarter|year)s?|([MQY])[SE]?)", text):
        return MonthFrequency(
            origin, int(months[1] or 1) * _MONTHS_PER_UNIT[months[2] or months[3]], day
        )
    try:
        # pandas would read a bare number as nanoseconds.
        if re.search(r"[a-zA-Z:]", text):
            normalized = re.sub(r"weeks?", "W", text if text[0].isdigit() else f"1{text}")
            if (duration := pd.Timedelta(normalized)) > pd.Timedelta(0):
                return DurationFrequency(origin, duration)
    except ValueError:
        pass
    raise PosterityError(
        f"For dates, step must be a length of time, not {step!r}. Write one such as 'day', "
        "'business day', 'week', 'month', 'quarter', 'year', '6 hours' or '15 min'."
    )


def _to_local_dates(times: pd.Series) -> np.ndarray:
    return times.dt.tz_localize(None).to_numpy().astype("datetime64[D]")


def _add_time_of_day(days: pd.DatetimeIndex, origin: pd.Timestamp) -> pd.Index:
    local_origin = origin.tz_localize(None)
    return _localize_times(
        (days + (local_origin - local_origin.normalize())).as_unit(origin.unit), origin
    )


def _localize_times(local: pd.DatetimeIndex, origin: pd.Timestamp) -> pd.Index:
    return local.tz_localize(origin.tz, ambiguous=True, nonexistent="shift_forward")
