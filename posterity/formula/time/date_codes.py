"""Dates written as numbers, such as 201903 or 3.2019, which are not evenly spaced as numbers."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.time.frequency import DurationFrequency, MonthFrequency, parse_step
from posterity.io.cells import format_cells

MIN_YEAR, MAX_YEAR = 1700, 2199
# Fewer distinct values can match a code by chance.
MIN_DISTINCT_VALUES = 8
# If this fraction of the distinct values match a code, the others are reported as mistyped.
MIN_MATCHING_FRACTION = 0.85
# A reading with more steps than this for each distinct value is sparse.
MAX_STEPS_PER_VALUE = 3
_PERIODS_PER_YEAR = {"6 months": 2, "quarter": 4, "month": 12, "week": 52}


@dataclass(frozen=True)
class DateCode:
    """A notation that writes a date's fields as the digits of one number."""

    name: str
    """Its digits in order. The year is YYYY or YY, and the other digits are its `subperiod`."""
    unit: str
    """The `step=` of consecutive codes."""
    subperiod_format: str | None = None
    """The strptime format of the subperiod, if it is not a key of `_PERIODS_PER_YEAR`."""

    @property
    def is_year_first(self) -> bool:
        return self.name.startswith("Y")

    def split_fields(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the year and the subperiod of each value. The year is NaN if it is invalid."""
        year_width, decimals = self.name.count("Y"), len(self.name.partition(".")[2])
        scaled = values * 10.0**decimals
        digits = np.rint(scaled)
        if self.name == "YYYYM":
            year, subperiod = np.divmod(digits, np.where(digits < 1e5, 10, 100))
        elif self.is_year_first:
            year, subperiod = np.divmod(digits, 10.0 ** len(self.name.strip("Y.")))
        else:
            subperiod, year = np.divmod(digits, 10.0**year_width)
        # The tolerance admits float32.
        is_valid = (np.abs(scaled - digits) <= (0.02 if decimals else 0)) & (subperiod >= 1)
        if year_width == 2:
            is_valid &= (year >= 0) & (year < 100)
            year = year + np.where(year < 69, 2000, 1900)
        is_valid &= (year >= MIN_YEAR) & (year <= MAX_YEAR)
        return np.where(is_valid, year, np.nan), subperiod

    def decode(self, values: np.ndarray) -> pd.DatetimeIndex:
        """Return the first instant of each value's period, or NaT for an invalid value."""
        year, subperiod = self.split_fields(values)
        is_valid = ~np.isnan(year)
        years, subperiods = year[is_valid].astype("int64"), subperiod[is_valid].astype("int64")
        dates = np.full(len(values), np.datetime64("NaT", "us"))
        if self.unit == "week":
            text = [f"{y} {week} 1" for y, week in zip(years, subperiods, strict=True)]
            dates[is_valid] = pd.to_datetime(text, format="%G %V %u", errors="coerce")
        elif self.subperiod_format:
            width, date_format = len(self.name.strip("Y")), f"%Y{self.subperiod_format}"
            text = [f"{y}{digits:0{width}}" for y, digits in zip(years, subperiods, strict=True)]
            parsed = pd.to_datetime(text, format=date_format, errors="coerce")
            # strptime also accepts fields of one digit, and day 366 of any year.
            dates[is_valid] = parsed.where(
                parsed.strftime(date_format) == pd.Index(text, dtype="str")
            )
        else:
            count = _PERIODS_PER_YEAR[self.unit]
            months = (12 * (years - 1970) + (subperiods - 1) * (12 // count)).astype("M8[M]")
            dates[is_valid] = np.where(subperiods <= count, months, np.datetime64("NaT", "M"))
        return pd.DatetimeIndex(dates)

    def parse(self, times: pd.Series) -> pd.Series:
        """Return the dates of `times`, or raise an error that names the invalid rows."""
        indices, distinct = pd.factorize(times.to_numpy())
        dates = pd.Series(self.decode(distinct)[indices], times.index, name=times.name)
        if dates.hasnans:
            invalid = times[dates.isna().to_numpy()].map("{:.15g}".format)
            weeks = " Weeks are numbered as in ISO 8601." if self.unit == "week" else ""
            raise PosterityError(
                f"Column {times.name!r} holds dates written as {self.name}, but has "
                f"{format_cells(invalid)}.{weeks} Correct it, or convert the column to dates."
            )
        return dates

    def allows_step(self, step: object) -> bool:
        """Return whether `step`, a length of time, is possible for dates in this notation."""
        frequency = parse_step(pd.Timestamp(0), 1, step)
        if self.subperiod_format:
            return True
        if self.unit == "week":
            return isinstance(frequency, DurationFrequency) and frequency.step.days in range(
                7, 365, 7
            )
        months = 12 // _PERIODS_PER_YEAR[self.unit]
        return isinstance(frequency, MonthFrequency) and months in (1, frequency.step)


# Where several match, the first has the fewest periods in a year, and so is the most specific.
DATE_CODES = {
    code.name: code
    for code in (
        DateCode("YYYYH", "6 months"),
        *(DateCode(name, "quarter") for name in ("YYYYQ", "YYYY.Q", "YYYYQQ", "YYYY.QQ", "Q.YYYY")),
        *(DateCode(name, "month") for name in ("YYYYMM", "YYYY.MM", "MM.YYYY", "MMYYYY")),
        DateCode("YYYYM", "month"),
        *(DateCode(name, "week") for name in ("YYYYWW", "YYYY.WW", "WW.YYYY")),
        DateCode("YYYYDDD", "day", "%j"),
        DateCode("YYYYMMDD", "day", "%m%d"),
        DateCode("DDMMYYYY", "day", "%d%m"),
        DateCode("MMDDYYYY", "day", "%m%d"),
        DateCode("YYMMDD", "day", "%m%d"),
        DateCode("DDMMYY", "day", "%d%m"),
        DateCode("MMDDYY", "day", "%m%d"),
        DateCode("YYDDD", "day", "%j"),
        DateCode("YYQ", "quarter"),
        *(DateCode(name, "month") for name in ("YYMM", "YY.MM", "MM.YY", "MMYY")),
        DateCode("YYYYMMDDhh", "hour", "%m%d%H"),
        DateCode("YYYYMMDDhhmm", "min", "%m%d%H%M"),
        DateCode("YYYYMMDDhhmmss", "s", "%m%d%H%M%S"),
    )
}


def find_date_code(times: pd.Series, step: object) -> DateCode | None:
    """Return the notation of numeric `times`, or None if they are plain numbers.

    `step` is None or a length of time, which settles a notation that is otherwise an error.
    """
    values = np.unique(times)
    matches = find_matching_codes(values)
    if step is None:
        _reject_unpadded_months(times, values)
        _reject_clock_times(times, values)
        _reject_dates_without_year(times, values)
        matches = [code for code in matches if _is_misread_as_numbers(code, values)]
    else:
        matches = [code for code in matches if code.allows_step(step)]
    if not matches:
        return None
    matches.sort(key=lambda code: _rank_code(code, values))
    year_digits = "Y" * matches[0].name.count("Y")
    pair = [f"DDMM{year_digits}", f"MMDD{year_digits}"]
    if matches[0].name in pair and set(pair) <= {code.name for code in matches}:
        raise PosterityError(
            f"Column {times.name!r} looks like dates written as {' or as '.join(pair)} "
            f"({values[0]:0{len(pair[0])}.0f}). Convert it to dates, or set step=1 if they are "
            "plain numbers."
        )
    if step is not None or _is_unambiguous(matches[0], values):
        return matches[0]
    options = " or ".join(
        f"step={code.unit!r} for {code.name}{' with ISO 8601 weeks' * (code.unit == 'week')}"
        for code in matches
    )
    spacing = 10.0 ** -len(matches[0].name.partition(".")[2])
    raise PosterityError(
        f"Column {times.name!r} looks like dates written as numbers ({values[0]:.15g} to "
        f"{values[-1]:.15g}), which are not evenly spaced. Convert it to dates, or set {options} "
        f"(--step). If they are plain numbers, give their spacing, such as step={spacing:g}."
    )


def find_matching_codes(values: np.ndarray) -> list[DateCode]:
    """Return the notations that fit the distinct `values`, those that fit them all first."""
    sample = values[:: len(values) // 500 + 1]
    threshold = MIN_MATCHING_FRACTION if len(values) >= MIN_DISTINCT_VALUES else 1
    fractions = {
        code: code.decode(sample).notna().mean()
        for code in DATE_CODES.values()
        if np.isfinite(code.split_fields(sample)[0]).mean() >= threshold
    }
    matches = [
        code
        for code, fraction in fractions.items()
        if fraction >= threshold and _has_distinctive_values(code, values)
    ]
    return sorted(matches, key=lambda code: fractions[code] < 1)


def _rank_code(code: DateCode, values: np.ndarray) -> tuple[bool, bool, bool, float]:
    """Return a sort key that puts unlikely readings last: 1.19 as MM.YYYY, 311219 as YYMMDD."""
    step_count = _count_date_steps(code, values)
    is_sparse = step_count >= MAX_STEPS_PER_VALUE * len(values)
    has_short_year = code.name.count("Y") == 2
    is_century = _has_only_century_years(code, values)
    return is_century, step_count == np.inf, is_sparse, step_count if has_short_year else 0


def _has_distinctive_values(code: DateCode, values: np.ndarray) -> bool:
    """Return False for a notation that runs of counts or of spreadsheet days match by chance."""
    if code.name == "YYYYM":
        valid = values[code.decode(values).notna()]
        return bool(valid[0] < 1e5 <= valid[-1])
    could_be_serials = code.name in ("YYDDD", "DDMMYY", "MMDDYY") and values[-1] < 1e5
    return not could_be_serials or _is_misread_as_numbers(code, values)


def _count_date_steps(code: DateCode, values: np.ndarray) -> float:
    """Return the range of the decoded `values` over their shortest gap; infinite if any is NaT."""
    dates = np.unique(code.decode(values).to_numpy())
    if len(dates) < 2 or np.isnat(dates).any():
        return np.inf
    return float(np.ptp(dates) / np.diff(dates).min())


def _is_misread_as_numbers(code: DateCode, values: np.ndarray) -> bool:
    """Return whether `values` show the pattern of `code`, and not one that plain numbers have."""
    if code.name.startswith("YYYYMMDD"):
        # Unix times have 10 digits too, and a few can match by chance.
        return code.unit != "hour" or len(values) >= MIN_DISTINCT_VALUES
    values = values[code.decode(values).notna()]
    years, subperiods = code.split_fields(values)
    if len(np.unique(subperiods)) < 2 or _has_only_century_years(code, values):
        return False
    if code.name.endswith(".YYYY"):
        return True
    if len(values) > 2 and np.allclose(np.diff(values), values[1] - values[0]):
        return False
    if code.name.count("Y") == 2 or code.name in ("DDMMYYYY", "MMDDYYYY"):
        # Many plain numbers are valid in these, so the dates must also be the denser reading.
        number_steps = np.ptp(values) / np.diff(values).min()
        is_dense = _count_date_steps(code, values) < min(
            0.75 * number_steps, MAX_STEPS_PER_VALUE * len(values)
        )
        return len(values) >= MIN_DISTINCT_VALUES and is_dense
    # Decimal years such as 2019.25 and 2019.5 are valid as YYYY.WW.
    return np.ptp(years) > 0 and (code.name != "YYYY.WW" or subperiods.max() >= 52)


def _is_unambiguous(code: DateCode, values: np.ndarray) -> bool:
    """Return whether `values` rule out the notations with other units."""
    if code.name.startswith("YYYYMMDD"):
        return True
    if code.unit == "week" and _skips_week_53(code, values):
        return False
    if code.name in ("MM.YYYY", "WW.YYYY"):
        return len(values) >= MIN_DISTINCT_VALUES or values.max() >= 5
    # A subperiod of 1 to 4 could be January to April, or 1 to 2 the first two quarters.
    if len(values) < MIN_DISTINCT_VALUES or code.name.count("Y") == 2 or code.name == "YYYYH":
        return False
    if code.name in ("DDMMYYYY", "MMDDYYYY"):
        return True
    if code.unit == "quarter" and code.name not in ("YYYYQ", "YYYY.Q"):
        return False
    last_subperiod = code.split_fields(values[code.decode(values).notna()])[1].max()
    return last_subperiod >= _PERIODS_PER_YEAR.get(code.unit, 365)


def _has_only_century_years(code: DateCode, values: np.ndarray) -> bool:
    return bool((code.split_fields(values)[0] % 100 == 0).all())


def _skips_week_53(code: DateCode, values: np.ndarray) -> bool:
    """Return whether week 1 follows week 52 of a long ISO year, as in other numbering systems."""
    dates = code.decode(values).dropna().sort_values()
    weeks = dates.isocalendar()["week"].to_numpy(int)
    is_two_weeks = np.diff(dates) == np.timedelta64(14, "D")
    return bool((is_two_weeks & (weeks[:-1] == 52) & (weeks[1:] == 1)).any())


def _reject_clock_times(times: pd.Series, values: np.ndarray) -> None:
    """Reject hhmm, in which 1245 and 1300 are 15 minutes apart."""
    if len(values) < MIN_DISTINCT_VALUES or values[0] < 0 or values[-1] > 2400:
        return
    hours, minutes = np.divmod(values, 100)
    gaps = np.diff(60 * hours + minutes)
    is_new_hour = np.diff(hours) > 0
    is_regular = (gaps[is_new_hour] == gaps[~is_new_hour].min(initial=np.inf)).all()
    if (minutes < 60).all() and np.ptp(hours) >= 2 and is_regular:
        raise PosterityError(
            f"Column {times.name!r} looks like times of day written as hhmm ({values[0]:g} to "
            f"{values[-1]:g}), which are not evenly spaced. Convert it to minutes or to dates, "
            "or set step=1 if they are plain numbers."
        )


def _reject_dates_without_year(times: pd.Series, values: np.ndarray) -> None:
    """Reject MMDD and DD.MM, in which 131 and 201 are one day apart."""
    digits = values * (100 if (values % 1).any() else 1)
    is_integer = np.allclose(digits, np.rint(digits), rtol=0, atol=0.01)
    if len(values) < MIN_DISTINCT_VALUES or not is_integer or digits[0] < 101 or digits[-1] > 3113:
        return
    first, second = np.divmod(np.rint(digits), 100)
    for month, day in ((first, second), (second, first)):
        dates = pd.to_datetime({"year": 2000, "month": month, "day": day}, errors="coerce")
        gaps = dates.sort_values().diff().dt.days
        is_daily = not dates.hasnans and gaps.median() == 1
        if is_daily and np.ptp(month) > 0 and day.max() >= 28:
            raise PosterityError(
                f"Column {times.name!r} looks like days and months without a year ({values[0]:g} "
                f"to {values[-1]:g}), which are not evenly spaced. Convert it to dates. If they "
                f"are plain numbers, give their spacing, such as step={values[0] / digits[0]:g}."
            )


def reject_quarters_as_months(column: pd.Series, step: object) -> None:
    """Reject text such as 2015-1 to 2021-4, which parses as January to April of each year."""
    if column.dtype.kind not in "OU" or len(text := column.drop_duplicates()) < MIN_DISTINCT_VALUES:
        return
    if not text.astype("str").str.fullmatch(r"\s*(?:\d{4}[-/ ][1-4]|[1-4][-/ ]\d{4})\s*").all():
        return
    frequency = None if step is None else parse_step(pd.Timestamp(0), 1, step)
    if not (isinstance(frequency, MonthFrequency) and frequency.step == 1):
        raise PosterityError(
            f"Column {column.name!r} could hold quarters or months: {format_cells(column)}. Write "
            "quarters as in 2015Q1, or set step='month' (--step) if they are months."
        )


def _reject_unpadded_months(times: pd.Series, values: np.ndarray) -> None:
    """Reject YYYY.M, in which January and October are the same number."""
    years, months = DATE_CODES["YYYY.MM"].split_fields(values)
    is_two_digit = np.isin(months, (11, 12))
    is_unpadded = np.isin(months, range(10, 100, 10))
    is_match = np.isfinite(years).all() and (is_two_digit | is_unpadded).all()
    if is_match and is_two_digit.any() and (months > 12).any():
        raise PosterityError(
            f"Column {times.name!r} looks like years and months without a leading zero, in which "
            f"{years[0]:.0f}.1 and {years[0]:.0f}.10 are the same number. Convert it to dates, or "
            f"write months with two digits, as in {years[0]:.0f}.01."
        )
