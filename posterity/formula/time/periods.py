"""The period of a seasonal term: a number of steps, or a length of time such as 'week'."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.time.frequency import (
    BusinessDayFrequency,
    DurationFrequency,
    Frequency,
    MonthFrequency,
)

_DAY = pd.Timedelta(days=1)
_DAYS_PER_MONTH = 365.25 / 12
_UNIT_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_UNIT_MINUTES = {"minute": 1, "hour": 60, "day": 1440, "week": 10_080}
# Ranges of periods that usually mean one cycle, each with the step that it is right for.
_CONVENTIONAL_PERIODS = (
    (7, 7, "week", "1 day"),
    (12, 12, "year", "1 month"),
    (24, 24, "day", "1 hour"),
    (52, 52.2, "year", "1 week"),
    (168, 168, "week", "1 hour"),
    (365, 366, "year", "1 day"),
    (8760, 8766, "year", "1 hour"),
)
# Half a day and two years.
_PLAUSIBLE_PERIODS = {(12, "1 hour"), (24, "1 month")}


@dataclass(frozen=True)
class Period:
    label: str
    steps: float
    """Its length in steps; the mean length if `months` is set."""
    frequency: Frequency
    follows_local_clock: bool
    has_unit: bool = False
    months: int | None = None
    """Its length in calendar months, if those are not a whole number of steps."""

    def compute_positions(
        self, steps: np.ndarray, local_times: pd.DatetimeIndex | None
    ) -> np.ndarray:
        """Return each row's position in the cycle, from 0 to `self.steps`."""
        if local_times is None:
            return steps % self.steps
        if self.months:
            times = local_times.to_numpy()
            first = times.astype("datetime64[M]").astype(int) // self.months * self.months
            start, end = ((first + n).astype("M8[M]").astype("M8[s]") for n in (0, self.months))
            return self.steps * ((times - start) / (end - start))
        if self._is_tied_to_clock:
            assert isinstance(self.frequency, DurationFrequency)
            origin = self.frequency.local_origin or self.frequency.origin.tz_localize(None)
            elapsed = local_times - origin
            return (elapsed / self.frequency.step).to_numpy() % self.steps
        return steps % self.steps

    @property
    def _is_tied_to_clock(self) -> bool:
        """Whether it is whole days or divides a day. Others, such as tides, use elapsed time."""
        if not isinstance(self.frequency, DurationFrequency) or self.frequency.step >= _DAY:
            return False
        days = self.steps * (self.frequency.step / _DAY)
        return self.follows_local_clock and (_is_whole(days) or _is_whole(1 / days))


def parse_period(text: str, frequency: Frequency, follows_local_clock: bool) -> Period:
    """Return the period that `text` gives: a number, or a quoted length of time."""
    if text[0] not in "'\"":
        return Period(f"{float(text):.15g}", float(text), frequency, follows_local_clock)
    label = text[1:-1].strip()
    units = "|".join([*_UNIT_MINUTES, *_UNIT_MONTHS, "step"])
    if not (match := re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?)? ?({units})s?", label)):
        raise PosterityError(
            f"Unknown period {text}. Write 'hour', 'day', 'week', 'month', 'quarter' or 'year', "
            "a multiple such as '12 hours', or a number of steps."
        )
    count, unit, months = float(match[1] or 1), match[2], None
    unit_months = count * _UNIT_MONTHS.get(unit, 0)
    days = unit_months * _DAYS_PER_MONTH + count * _UNIT_MINUTES.get(unit, 0) / 1440
    match frequency:
        case _ if unit == "step":
            steps = count
        case MonthFrequency(step=step):
            steps = (unit_months or days / _DAYS_PER_MONTH) / step
        case DurationFrequency() | BusinessDayFrequency():
            steps = days / _get_step_days(frequency)
            months = int(unit_months) if unit_months and _is_whole(unit_months) else None
        case _:
            raise PosterityError(
                f"The period {text} needs dates, and the times are numbers or row positions. "
                "Name a column of dates in time= (--time), or give the period in steps."
            )
    steps = float(round(steps)) if _is_whole(steps) else steps
    return Period(label, steps, frequency, follows_local_clock, has_unit=True, months=months)


def find_intended_cycle(period: Period, step_count: int) -> str | None:
    """Return the cycle that `period` usually means, if it does not mean that at its frequency."""
    frequency = period.frequency
    for lower, upper, cycle, usual_step in _CONVENTIONAL_PERIODS:
        if period.has_unit or not lower <= period.steps <= upper or str(frequency) == usual_step:
            continue
        if not isinstance(frequency, MonthFrequency | DurationFrequency | BusinessDayFrequency):
            # Times such as 0, 7, 14 with a period in their own unit.
            is_in_time_units = float(frequency.to_step_option()) > 1 and period.steps > step_count
            return cycle if is_in_time_units else None
        days = period.steps * _get_step_days(frequency)
        is_calendar_cycle = np.isclose(days, [1 / 1440, 1 / 24, 1, 7, 365.25]).any()
        is_multiyear = str(frequency) == "1 year" and period.steps < 52
        is_plausible = (period.steps, str(frequency)) in _PLAUSIBLE_PERIODS
        return None if is_calendar_cycle or is_multiyear or is_plausible else cycle
    return None


def format_period(steps: int, frequency: Frequency, step_count: int) -> str:
    """Return a period of `steps` as a formula accepts it: with its unit if it is unlikely."""
    is_unlikely = find_intended_cycle(parse_period(str(steps), frequency, True), step_count)
    return f"'{steps} steps'" if is_unlikely else str(steps)


def _get_step_days(frequency: MonthFrequency | DurationFrequency | BusinessDayFrequency) -> float:
    if isinstance(frequency, MonthFrequency):
        return frequency.step * _DAYS_PER_MONTH
    return float(frequency.step / _DAY) if isinstance(frequency, DurationFrequency) else 7 / 5


def _is_whole(value: float) -> bool:
    return abs(value - round(value)) < 1e-9 * value
