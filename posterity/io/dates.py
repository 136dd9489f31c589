"""Parses dates and times from text."""

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.io.cells import NUMERIC_MISSING_TOKENS, PADDING, format_cells

DAY_MONTH_PATTERN = r"\d\d?[-/. ]+\d\d?[-/. ]+\d\d"
TIME_OF_DAY_PATTERN = (
    r"(?:T|,? +)(\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?) ?(Z|UTC|GMT|[-+]\d\d:?(?:\d\d)?)?$"
)
# Applied in order, these reduce each spelling to fields separated by single spaces.
DATE_SUBSTITUTIONS = {
    r"^(\d{4})\.(\d+)$": r"\1?\2",  # 2021.5 is a number, not May.
    r"[-/., ]+": " ",
    r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)(?:S|R|RS|(?:S|NES|RS|UR)?DAY)? ": "",
    r"^(\d{4}) ?W(\d\d?)$": r"\1 W\2 1",  # An ISO week stands for its Monday.
    r"(\d)(?:ST|ND|RD|TH)\b": r"\1",
    r"\b(JAN|FEB|MAR|APR|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
    r"(?:UARY|RUARY|CH|IL|E|Y|UST|T|TEMBER|OBER|EMBER)\b": r"\1",
    r"^(\d{4})(\d\d)(\d\d)$": r"\1 \2 \3",
    r"^(\d{4}) ?M(\d\d?)$": r"\1 \2",
    r"^(Q[1-4]) ?(\d{4})$": r"\2\1",
    **{rf"^(\d{{4}}) ?Q{quarter}$": rf"\1 {3 * quarter - 2}" for quarter in range(1, 5)},
    "^(?:NOW|TODAY)$": "?",
}
ZERO_TIMEDELTA = pd.Timedelta(0, "s")
DAY_FIRST_FORMATS = ("%d %m %Y", "%d %m %y")
MONTH_FIRST_FORMATS = ("%m %d %Y", "%m %d %y")
UNAMBIGUOUS_FORMATS = (
    *("%Y %m %d", "%Y %m", "%Y", "%m %Y", "%Y %b %d", "%Y %b", "%G W%V %u"),
    *("%d %b %Y", "%b %d %Y", "%b %Y", "%d %b %y", "%b %d %y", "%b %y"),
)


def parse_dates(column: pd.Series, dayfirst: bool | None = None) -> pd.Series:
    """Read text or date objects as datetime64 with no zone, in one format for the whole column.

    Times with zones become UTC, unless all are midnight where they were written.
    """
    times, offsets = parse_local_dates(column, dayfirst)
    # Days stay whole days across a change to summer time.
    if offsets is None or times.dt.normalize().equals(times):
        return times
    return (times - offsets.fillna(ZERO_TIMEDELTA).to_numpy()).rename(column.name)


def parse_local_dates(
    column: pd.Series, dayfirst: bool | None = None
) -> tuple[pd.Series, pd.Series | None]:
    """Return the clock times as written, and their UTC offsets, or None if no cell has one."""
    if column.dtype.kind == "M":
        return column, None
    codes, distinct = pd.factorize(column.astype("str"))
    text = pd.Series(distinct, dtype="str").str.strip(PADDING).str.upper()
    text = text[~text.str.lower().isin(NUMERIC_MISSING_TOKENS)]

    def format_selected(mask: pd.Series) -> str:
        return format_cells(column[np.isin(codes, mask.index[mask])])

    year_ranges = text.str.extract(r"^\d\d(\d\d)[-/](\d\d)$").astype(float)
    if len(text) > 1 and ((year_ranges[0] + 1) % 100 == year_ranges[1]).all():
        raise PosterityError(
            f"Column {column.name!r} holds years that span two, not months: "
            f"{format_selected(text.notna())}. Give the first year of each, as a number."
        )
    day_text = text.str.replace(TIME_OF_DAY_PATTERN, "", regex=True)
    candidates = _parse_with_best_formats(day_text, dayfirst)
    date_format, days = next(iter(candidates.items()))
    times_of_day, offsets = _parse_times_of_day(text[text != day_text])
    dates = days + times_of_day.reindex(text.index, fill_value=ZERO_TIMEDELTA)
    if dates.isna().any():
        order = {None: "", True: " with the day first", False: " with the month first"}[dayfirst]
        raise PosterityError(
            f"Column {column.name!r} is used as dates{order}, but has "
            f"{format_selected(dates.isna())}. Write every date the same way, such as 2021-01-31."
        )
    for other_days in candidates.values():
        if not other_days.equals(days):
            raise PosterityError(
                f"Column {column.name!r} could have the day or the month first: "
                f"{format_selected(other_days != days)}. Say which with dayfirst=True or "
                "dayfirst=False in po.read_table (--dayfirst or --monthfirst)."
            )
    if (
        dayfirst is None
        and date_format in DAY_FIRST_FORMATS + MONTH_FIRST_FORMATS
        and _is_year_first_plausible(day_text, days)
    ):
        raise PosterityError(
            f"Column {column.name!r} could have the year first: {format_selected(text.notna())}. "
            "If so, write years with four digits. If not, give dayfirst=True or dayfirst=False in "
            "po.read_table (--dayfirst or --monthfirst)."
        )
    # Two-digit years run from 1969 to 2068, which would put 1968 after 1999.
    if "%y" in date_format and (is_late := days.dt.year >= 2050).any():
        raise PosterityError(
            f"Column {column.name!r} has an ambiguous century: {format_selected(is_late)}. "
            "Write years with four digits."
        )
    dates, offsets = (part.reindex(codes).set_axis(column.index) for part in (dates, offsets))
    return dates.rename(column.name), offsets if offsets.notna().any() else None


def _is_year_first_plausible(text: pd.Series, days: pd.Series) -> bool:
    """Whether reading `text` as yy-mm-dd is as plausible as the parsed `days`."""
    if not text.str.fullmatch(r"\d\d[-/.]\d\d?[-/.]\d\d").all():
        return False
    dashed = text.str.replace("[/.]", "-", regex=True)
    year_first_days = pd.to_datetime(dashed, format="%y-%m-%d", errors="coerce")
    if year_first_days.isna().any() or (year_first_days == days).all():
        return False
    # With slashes or dots the year is seldom first, unless that brings the dates closer together.
    return bool(
        (dashed == text).all()
        or year_first_days.max() - year_first_days.min() < days.max() - days.min()
    )


def _parse_with_best_formats(text: pd.Series, dayfirst: bool | None) -> dict[str, pd.Series]:
    """Return the parsed days under each format that parses the most cells, by format."""
    codes, days = pd.factorize(text)
    for pattern, replacement in DATE_SUBSTITUTIONS.items():
        days = days.str.replace(pattern, replacement, regex=True)
    ordered_formats = {
        None: DAY_FIRST_FORMATS + MONTH_FIRST_FORMATS,
        True: DAY_FIRST_FORMATS,
        False: MONTH_FIRST_FORMATS,
    }[dayfirst]
    # Failed parses are slow, so formats are first filtered on a sample.
    sample = days[:: len(days) // 50 + 1]
    date_formats = [
        date_format
        for date_format in UNAMBIGUOUS_FORMATS + ordered_formats
        if pd.to_datetime(sample, format=date_format, errors="coerce").notna().any()
    ]
    candidates = {
        date_format: pd.Series(
            pd.to_datetime(days, format=date_format, errors="coerce")[codes], text.index
        )
        for date_format in date_formats or UNAMBIGUOUS_FORMATS[:1]
    }
    max_parsed_count = max(parsed.count() for parsed in candidates.values())
    return {
        date_format: parsed
        for date_format, parsed in candidates.items()
        if parsed.count() == max_parsed_count
    }


def _parse_times_of_day(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the time since local midnight, and the UTC offset, which is NaT if not written."""
    midnight = pd.Timestamp("2000-01-01", tz="UTC")

    def parse_clocks(clocks: pd.Series) -> pd.Series:
        timestamps = pd.to_datetime(
            "2000-01-01 " + clocks, format="mixed", utc=True, errors="coerce"
        )
        return timestamps - midnight

    clocks, zones = (
        text.str.replace(f"^.*?{TIME_OF_DAY_PATTERN}", group, regex=True)
        for group in (r"\1", r"\2")
    )
    offsets = -parse_clocks("00:00" + zones)
    return parse_clocks(clocks).where(offsets.notna()), offsets.where(zones != "")
