"""The time index, which assigns a step to each fitted row and to new rows."""

import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, PosterityWarning, format_count
from posterity.formula.calendar_terms import CalendarTerm
from posterity.formula.time.date_codes import (
    DATE_CODES,
    MAX_YEAR,
    MIN_YEAR,
    reject_quarters_as_months,
)
from posterity.formula.time.encoding import TimeEncoding, infer_time_encoding
from posterity.formula.time.frequency import (
    DurationFrequency,
    Frequency,
    NumericFrequency,
    convert_to_steps,
    infer_frequency,
    infer_local_frequency,
    read_times,
)
from posterity.formula.time.outliers import (
    reject_placeholder_dates,
    reject_time_outliers,
    to_axis_values,
)
from posterity.io.cells import format_rows
from posterity.io.columns import select_columns, to_numbers
from posterity.io.dates import parse_dates
from posterity.io.sheet_layout import ROWS_AFTER_BLANKS
from posterity.io.utc_offsets import UtcOffsets

# Above this many steps per distinct time, a path lists only the steps that have rows.
_MAX_STEPS_PER_TIME = 20
# Numbers up to this far past the last fitted time could be times to forecast.
_TIME_MARGIN_YEARS = 50
_SECONDS_PER_YEAR = 365.25 * 86_400
_ZONE_SUFFIX = r":\d\d ?(?:Z|UTC|[-+]\d\d:?\d\d)$"
_ISO_DATE = r"\d{4}-\d\d(?:-\d\d|$)"


@dataclass(frozen=True, eq=False)
class TimeIndex:
    column: str | None
    frequency: Frequency
    steps: np.ndarray
    """The step of each row of the table; -1 where its time is missing."""
    encoding: TimeEncoding = field(default_factory=TimeEncoding)
    utc_offsets: UtcOffsets | None = None

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, time: str | None, step: object, state: Mapping[str, Any] | None
    ) -> TimeIndex:
        """Index the rows of `table`. `state` is an earlier `TimeEncoding`, which is reused."""
        encoding = None if state is None else TimeEncoding(**state)
        if time is not None:
            return cls._from_times(time, select_columns(table, [time])[time], step, encoding)
        uses_index = is_date_index(table.index) if encoding is None else encoding.notation != "row"
        if not uses_index:
            return cls._from_row_order(table, encoding)
        if len(table) and not is_date_index(table.index):
            raise PosterityError(
                "The model takes its times from the table's index, so the index of every row must "
                "be a date. Set it with set_index()."
            )
        index = table.index.to_series(name=table.index.name or "index")
        try:
            time_index = cls._from_times(None, index, step, encoding)
        except PosterityError as error:
            if encoding is not None:
                raise
            raise PosterityError(
                f"{error} To take the rows as consecutive steps, use reset_index(drop=True)."
            ) from None
        if encoding is None and (np.diff(time_index.steps[time_index.steps >= 0]) < 0).any():
            raise PosterityError(
                "The table's index holds dates that are out of order. Sort it with sort_index(), "
                "or make it a column with reset_index() and name it in time=."
            )
        if step is None and time_index._has_only_weekdays:
            return cls._from_times(None, index, "business day", time_index.encoding)
        return time_index

    @classmethod
    def _from_row_order(cls, table: pd.DataFrame, encoding: TimeEncoding | None) -> TimeIndex:
        if encoding is None:
            _warn_of_unused_dates(table)
            encoding = TimeEncoding("row")
        if encoding.counts_blank_rows:
            encoding = replace(encoding, blank_rows=_find_blank_rows(table) or encoding.blank_rows)
        return cls(
            None, NumericFrequency(0, 1), _count_steps(len(table), encoding.blank_rows), encoding
        )

    @classmethod
    def _from_times(
        cls, name: str | None, column: pd.Series, step: object, stored_encoding: TimeEncoding | None
    ) -> TimeIndex:
        is_known = column.notna().to_numpy()
        steps = np.full(len(column), -1)
        if not is_known.any():
            return cls(
                name, NumericFrequency(0, 1), steps, stored_encoding or TimeEncoding("number")
            )
        times, offsets = read_times(column[is_known])
        if stored_encoding is None and times.dtype.kind == "M":
            reject_quarters_as_months(column[is_known], step)
        encoding = stored_encoding or infer_time_encoding(times, step)
        times = encoding.decode(times)
        allows_gaps = stored_encoding is None and step is not None
        reject_time_outliers(times, column[is_known], encoding.accepted_range, allows_gaps)
        values = np.append(to_axis_values(times), encoding.accepted_range or [])
        encoding = replace(encoding, accepted_range=[float(values.min()), float(values.max())])
        utc_offsets, frequency = None, None
        if offsets is not None and encoding.follows_local_clock:
            utc_offsets = UtcOffsets.from_rows(times, offsets)
            instants, local_times = utc_offsets.resolve(times, offsets)
            frequency = infer_local_frequency(instants, local_times, step)
            times = local_times if frequency else instants
            if frequency is None and isinstance(
                frequency := infer_frequency(times, step), DurationFrequency
            ):
                frequency = replace(frequency, local_origin=local_times.iloc[instants.argmin()])
        elif offsets is not None:
            times = parse_dates(column[is_known])
        elif isinstance(times.dtype, pd.DatetimeTZDtype) and encoding.follows_local_clock:
            local = infer_local_frequency(times, times.dt.tz_localize(None), step)
            if isinstance(local, DurationFrequency) and local.step.days == 0:
                frequency = DurationFrequency(times.min(), local.step, is_wall_clock=True)
        frequency = frequency or infer_frequency(times, step)
        steps[is_known] = convert_to_steps(frequency, times)
        return cls(name, frequency, steps, encoding, utc_offsets)

    @property
    def step(self) -> float | str | None:
        """The value of `step=` that reproduces this index without inference."""
        return None if self.encoding.notation == "row" else self.frequency.to_step_option()

    @property
    def is_dated(self) -> bool:
        return not isinstance(self.frequency, NumericFrequency)

    @cached_property
    def step_warning(self) -> str | None:
        """A message if the inferred step may not be the intended one."""
        present = np.unique(self.steps[self.steps >= 0])
        if len(present) < 10:
            return None
        if (shortest := np.diff(present).min()) > 3:
            return (
                f"A step of {self._name!r} is {self.frequency}, although no two times are closer "
                f"than {shortest:,} steps. Round the times, or set step= (--step)."
            )
        if self._has_only_weekdays:
            return (
                f"No time in {self._name!r} is on a weekend, yet a step is a calendar day. Set "
                "step='business day' to skip weekends, or step='day' to count them."
            )
        return None

    @property
    def _name(self) -> str:
        return "index" if self.column is None else self.column

    @property
    def _has_only_weekdays(self) -> bool:
        present = np.unique(self.steps[self.steps >= 0])
        is_daily = len(present) >= 10 and str(self.frequency) == "1 day"
        return is_daily and self.frequency.to_times(present).day_of_week.max() < 5

    @cached_property
    def step_count(self) -> int:
        return int(self.steps.max(initial=0)) + 1

    @cached_property
    def path_steps(self) -> np.ndarray:
        """The steps that a path lists: all, or only those with rows if the times are sparse."""
        present = np.unique(self.steps[self.steps >= 0])
        is_dense = self.step_count <= max(_MAX_STEPS_PER_TIME * len(present), 5000)
        return np.arange(self.step_count) if is_dense else present

    def __str__(self) -> str:
        steps = format_count(self.step_count, "step")
        if self.encoding.notation == "row":
            blank_count = self.step_count - len(self.steps)
            blanks = f", counting {format_count(blank_count, 'blank row')}" * (blank_count > 0)
            return f"{steps}, one per row, in the order given{blanks}"
        ends = self.frequency.to_times(np.array([0, self.step_count - 1]))
        note = {"serial": " (a spreadsheet's day numbers)"}.get(self.encoding.notation, "")
        if self.encoding.notation in DATE_CODES:
            note = f" (read as {self.encoding.notation})"
        if self.utc_offsets is not None:
            ends = self.get_local_times(np.array([0, self.step_count - 1]))
            note = " (local time, by its UTC offsets)"
        first, last = ends.astype(str)
        return f"{self._name}{note}, {first} to {last}: {steps} of {self.frequency}"

    def compute_steps(self, new: pd.DataFrame, predictors: Collection[str]) -> np.ndarray:
        """Return the steps of `new`: by its times, or else consecutive after the last step."""
        if (column := self._get_time_column(new)) is None:
            self._reject_misnamed_times(new, predictors)
            return self.step_count + _count_steps(len(new), self._find_new_blank_rows(new))
        if column.isna().any():
            rows = format_rows(column.index[column.isna()])
            raise PosterityError(f"The time {self._name!r} is missing in {rows}. Fill it in.")
        return (
            convert_to_steps(self.frequency, self._parse_new_times(column))
            if len(new)
            else np.zeros(0, int)
        )

    def _find_new_blank_rows(self, new: pd.DataFrame) -> list[int]:
        counts_blank_rows = self.encoding.notation == "row" and self.encoding.counts_blank_rows
        return _find_blank_rows(new) if counts_blank_rows else []

    def mark_blank_rows(self, combined: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
        """Return `combined`, the fitted rows and then `new`, with the blank rows of both."""
        start = len(self.steps)
        positions = [start + position for position in self._find_new_blank_rows(new)]
        if not positions:
            combined = combined.copy(deep=False)
            combined.attrs.pop(ROWS_AFTER_BLANKS, None)
            return combined
        combined = combined.reset_index(drop=True)
        combined.attrs[ROWS_AFTER_BLANKS] = " ".join(map(str, self.encoding.blank_rows + positions))
        return combined

    def has_times(self, new: pd.DataFrame) -> bool:
        """Return whether `new` has times, in a column or as its index."""
        return self._get_time_column(new) is not None

    def _get_time_column(self, table: pd.DataFrame) -> pd.Series | None:
        if self.column is not None and self.column in map(str, table.columns):
            return select_columns(table, [self.column])[self.column]
        if self.column is not None and table.index.names.count(self.column) == 1:
            return pd.Series(table.index.get_level_values(self.column), table.index)
        if self.is_dated and is_date_index(table.index):
            return table.index.to_series(name=self._name)
        return None

    def _reject_misnamed_times(self, new: pd.DataFrame, predictors: Collection[str]) -> None:
        """Raise an error if `new` has its times under another name, which would be ignored."""
        if self.encoding.notation == "row":
            return
        levels = [(name, new.index.get_level_values(i)) for i, name in enumerate(new.index.names)]
        for name, values in [*new.items(), *levels]:
            if name is None or str(name) in predictors:
                continue
            is_respelled = _normalize_name(name) == _normalize_name(self.column or "")
            column = pd.Series(values)
            is_time_like = _can_parse_as_dates(column) or self._has_numeric_times(column)
            if (self.column and is_respelled) or is_time_like:
                remedy = f"Make it a column {self.column!r}" if self.column else "Make it the index"
                raise PosterityError(
                    f"The new rows have times in {name!r}, but the model reads them from "
                    f"{repr(self.column) if self.column else 'the index'}. {remedy}, or drop it "
                    "to forecast the steps after the last fitted one."
                )

    def _has_numeric_times(self, column: pd.Series) -> bool:
        """Return whether `column` holds years or date codes near the fitted times."""
        if column.dtype.kind not in "iuf" or column.empty or not self.encoding.accepted_range:
            return False
        values, (first, last) = (
            column.to_numpy(float, na_value=np.nan),
            self.encoding.accepted_range,
        )
        if self.is_dated:
            dates = DATE_CODES.get(self.encoding.notation, DATE_CODES["YYYYMMDD"]).decode(values)
            if dates.hasnans:
                return False
            values, margin = (
                to_axis_values(pd.Series(dates)),
                _TIME_MARGIN_YEARS * _SECONDS_PER_YEAR,
            )
        elif MIN_YEAR <= first <= last <= MAX_YEAR and not (values % 1).any():
            margin = _TIME_MARGIN_YEARS
        else:
            return False
        return bool(((first <= values) & (values <= last + margin)).all())

    def get_local_times(
        self, steps: np.ndarray, table: pd.DataFrame | None = None
    ) -> pd.DatetimeIndex:
        """Return the local clock time at `steps`, by the offsets in `table` if it has times."""
        times = self.frequency.to_times(steps)
        if self.utc_offsets is None or times.tz is None:
            return times.tz_localize(None)
        instants = times.tz_convert(None).to_numpy()
        offsets = self.utc_offsets.get_offsets(instants)
        column = None if table is None else self._get_time_column(table)
        if column is not None and (is_known := column.notna().to_numpy()).any():
            aware, local = self.utc_offsets.resolve(*read_times(column[is_known]))
            offsets[is_known] = local.to_numpy() - aware.dt.tz_convert(None).to_numpy()
        return pd.DatetimeIndex(instants + offsets)

    def compute_period_mask(self, period: Any, steps: np.ndarray) -> np.ndarray:
        """Return which `steps` lie in `period`: a time, or (first, last) with None if open."""
        ends = tuple(period) if isinstance(period, tuple | list) else (period, period)
        if len(ends) != 2:
            raise PosterityError(f"A period is one time or a pair (first, last), not {period!r}.")
        times = self.frequency.to_times(steps)
        if self.utc_offsets and not any(re.search(_ZONE_SUFFIX, str(end)) for end in ends):
            times = self.get_local_times(steps)
        try:
            # pandas reads '2010' or '2010-10' as the whole of that year or month.
            bounds = slice(*(self._parse_bound(end, times) for end in ends))
            selected = pd.Series(steps, times).sort_index(kind="stable").loc[bounds]
        except PosterityError:
            raise
        except TypeError, ValueError, KeyError:
            selected = pd.Series([])
        if selected.empty:
            raise PosterityError(
                f"The period {period!r} holds no step. Times run from {times[0]} to {times[-1]}."
            )
        return np.isin(steps, selected)

    def _parse_bound(self, end: Any, times: pd.Index) -> Any:
        if end is None or not isinstance(times, pd.DatetimeIndex):
            return end if end is None else float(end)
        if code := DATE_CODES.get(self.encoding.notation):
            date = code.decode(np.array([pd.to_numeric(str(end), errors="coerce")], float))[0]
            if date is not pd.NaT:
                return date
        return format_time_bound(end, self._name)

    def _parse_new_times(self, column: pd.Series) -> pd.Series:
        (times, offsets), origin = read_times(column), self.frequency.to_times(np.zeros(1, int))
        times = self.encoding.decode(times)
        reject_placeholder_dates(times, self.encoding.accepted_range)
        if (times.dtype.kind == "M") != isinstance(origin, pd.DatetimeIndex):
            raise PosterityError(
                f"The new times in {self._name!r} must be like the fitted ones, such as "
                f"{origin.astype(str)[0]}, not {column.iloc[:1].tolist()[0]!r}."
            )
        if self.utc_offsets is not None:
            instants, local_times = self.utc_offsets.resolve(times, offsets)
            return local_times if origin.tz is None else instants
        if offsets is not None and origin.tz is not None and offsets.notna().all():
            times = (times - offsets.to_numpy()).rename(times.name).dt.tz_localize("UTC")
        elif offsets is not None and not self.encoding.follows_local_clock:
            times = parse_dates(column)
        if times.dtype.kind != "M" or times.dt.tz == origin.tz:
            return times
        if times.dt.tz is None or origin.tz is None:
            raise PosterityError(
                f"The times in {self._name!r} have a time zone in one of the fitted and the new "
                "rows, and none in the other. Give them in the same way."
            )
        return times.dt.tz_convert(origin.tz)


def format_time_bound(time: Any, name: str) -> str:
    """Return `time` as text that pandas parses unambiguously, keeping a year or month partial."""
    if isinstance(time, str) and not time.strip()[:4].isdigit():
        time = parse_dates(pd.Series([time], name=name)).iloc[0]
    return str(time)


def _find_blank_rows(table: pd.DataFrame) -> list[int]:
    """Return the position in `table` of the row after each blank row of its file."""
    labels, index = table.attrs.get(ROWS_AFTER_BLANKS), table.index
    if not labels or index.dtype.kind != "i" or not index.is_monotonic_increasing:
        return []
    positions = index.searchsorted(np.array(labels.split(), int))
    return positions[(positions > 0) & (positions < len(index))].tolist()


def _count_steps(row_count: int, blank_rows: list[int]) -> np.ndarray:
    positions = np.arange(row_count)
    return positions + np.searchsorted(blank_rows, positions, side="right")


def _normalize_name(name: object) -> str:
    return re.sub(r"[\W_]", "", str(name).casefold())


def _can_parse_as_dates(column: pd.Series) -> bool:
    """Return whether the first values of `column` are dates, and not numbers or other text."""
    if column.dtype.kind not in "MO" or (sample := column.dropna().iloc[:20]).empty:
        return False
    for dayfirst in (True, False):
        with suppress(PosterityError):
            if isinstance(sample.dtype, pd.PeriodDtype) or sample.dtype.kind == "M":
                return True
            is_numeric = pd.to_numeric(sample.astype("str"), errors="coerce").notna().any()
            return not is_numeric and parse_dates(sample, dayfirst).notna().any()
    return False


def _warn_of_unused_dates(table: pd.DataFrame) -> None:
    """Warn if a column of dates shows that the rows are not consecutive steps."""
    levels = table.index.to_frame().items() if table.index.nlevels > 1 else ()
    for name, column in (*table.items(), *levels):
        if len(column) < 3 or column.dtype.kind not in "MO" or column.hasnans:
            continue
        if not re.match(_ISO_DATE, str(column.iloc[0])):
            continue
        text = column.astype("str")
        if text.is_monotonic_decreasing and text.iloc[0] > text.iloc[-1]:
            problem = "run from newest to oldest"
        elif text.is_monotonic_increasing and text.is_unique and _has_gaps(column):
            problem = "are not evenly spaced"
        else:
            continue
        message = (
            f"Without time=, rows are consecutive steps, but the dates in {name!r} {problem}. "
            f"Give time={name!r} (--time)."
        )
        warnings.warn(message, PosterityWarning, stacklevel=8)


def _has_gaps(column: pd.Series) -> bool:
    try:
        time_index = TimeIndex.from_table(pd.DataFrame(index=pd.Index(column)), None, None, None)
    except PosterityError:
        return False
    return time_index.step_count > len(column)


def add_time_column(table: pd.DataFrame, time: str | None) -> pd.DataFrame:
    """Return `table` with the index level named `time`, if there is one, copied to a column."""
    if time is None or table.index.names.count(time) != 1 or time in table.columns:
        return table
    names = [None if name == time else name for name in table.index.names]
    return table.assign(**{time: table.index.get_level_values(time)}).rename_axis(index=names)


def is_date_index(index: pd.Index) -> bool:
    """Return whether `index` holds datetimes, periods, date objects or ISO 8601 text."""
    if index.inferred_type == "string":
        return len(index) > 0 and bool(index.str.match(_ISO_DATE).all())
    return index.inferred_type in ("datetime64", "datetime", "date", "period")


def compute_derived_columns(
    terms: Sequence[CalendarTerm],
    time_index: TimeIndex,
    sources: Sequence[tuple[pd.DataFrame, np.ndarray]],
) -> dict[str, np.ndarray]:
    """Return the columns of `terms` for the last of `sources`.

    `sources` are (table, steps) pairs. A lag looks up earlier values in all of them.
    """
    table, steps = sources[-1]
    local_times = (
        time_index.get_local_times(steps, table) if terms and time_index.is_dated else None
    )
    columns: dict[str, np.ndarray] = {}
    for term in terms:
        history = None
        if term.source is not None:
            histories = [
                _build_lag_history(source[term.source], source_steps)
                for source, source_steps in sources
                if term.source in source
            ]
            history = pd.concat(histories).groupby(level=0).last()
        columns.update(
            zip(term.columns, term.compute_values(steps, local_times, history).T, strict=True)
        )
    return columns


def _build_lag_history(column: pd.Series, steps: np.ndarray) -> pd.Series:
    is_known = column.notna().to_numpy() & (steps >= 0)
    history = to_numbers(column[is_known]).set_axis(steps[is_known])
    if (history.groupby(level=0).nunique() > 1).any():
        raise PosterityError(
            f"{column.name!r} has several values at one time, so its lag is not defined. "
            "Compute the lag within each group as a column of the table."
        )
    return history
