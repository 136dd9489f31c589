import datetime as dt

import pandas as pd
import pytest

from posterity.exceptions import PosterityError
from posterity.io.dates import parse_dates


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        *(
            ([spelling], ["2021-01-31"])
            for spelling in (
                *("2021-01-31", "2021/1/31", "20210131", "31/01/2021", "1/31/21", "31.01.2021"),
                *(" 31 Jan 2021 ", "31-JAN-21", "January 31st, 2021", dt.date(2021, 1, 31)),
            )
        ),
        *(
            ([spelling], ["2021-07-01"])
            for spelling in ("2021-07", "Jul 2021", "Jul-21", "7/2021", "2021Q3", "Q3 2021")
        ),
        (["May 2021", "June 2021", "Sept 2021"], ["2021-05-01", "2021-06-01", "2021-09-01"]),
        (["03/04/2021", "13/04/2021"], ["2021-04-03", "2021-04-13"]),
        (["01/01/2020", "01/01/2021"], ["2020-01-01", "2021-01-01"]),
        (["2021-01-31", "2021-01-31T06:30:01.5"], ["2021-01-31", "2021-01-31 06:30:01.5"]),
        (["1/31/2021 1:05 pm"], ["2021-01-31 13:05"]),
        (
            ["2021-03-28T01:00+01:00", "2021-03-28T03:00+02:00", "2021-03-28T02:00Z"],
            ["2021-03-28 00:00", "2021-03-28 01:00", "2021-03-28 02:00"],
        ),
        (["2021-03-28T00:00+01:00", "2021-03-29T00:00+02:00"], ["2021-03-28", "2021-03-29"]),
        (["1600-01-01", None, "NA", "1600-01-01"], ["1600-01-01", None, None, "1600-01-01"]),
        ([None], [None]),
        ([], []),
    ],
)
def test_parse_dates_formats(cells, expected):
    column = pd.Series(cells, index=range(5, 5 + len(cells)), name="t", dtype=object)
    dates = parse_dates(column)
    assert dates.dtype.kind == "M"
    assert (dates.name, list(dates.index)) == ("t", list(column.index))
    assert dates.tolist() == [pd.Timestamp(text) for text in expected]


@pytest.mark.parametrize(("dayfirst", "expected"), [(True, "2021-04-03"), (False, "2021-03-04")])
def test_dayfirst_sets_order_except_for_iso(dayfirst, expected):
    assert parse_dates(pd.Series(["03/04/2021"]), dayfirst)[0] == pd.Timestamp(expected)
    assert parse_dates(pd.Series(["2021-03-04"]), dayfirst)[0] == pd.Timestamp("2021-03-04")


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["01/01/2021", "03/04/2021"], "'03/04/2021' in row 1 .*dayfirst=.*--monthfirst"),
        (["2021-01-01", "2021-01-02", "soon"], "'soon' in row 2 "),
        (["2021-01-01", "today"], "'today' in row 1 "),
        (["2021-01-01", "2021-02-30"], "'2021-02-30' in row 1 "),
        (["2021-01-01 25:00"], "in row 0 "),
        (["31/01/2021", "30/01/2021", "01/29/2021"], "'01/29/2021' in row 2 "),
        (["2021.5"], "'2021.5'"),
        (["31/12/68", "31/12/69"], "century.*'31/12/68'"),
    ],
)
def test_parse_dates_error_names_cell(cells, message):
    with pytest.raises(PosterityError, match=message):
        parse_dates(pd.Series(cells, name="t"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2020-W53", "2021-W01", "2021W2"], ["2020-12-28", "2021-01-04", "2021-01-11"]),
        (["2021-W01-3"], ["2021-01-06"]),
        (["Fri 01 Jan 2021", "Saturday, 2 January 2021"], ["2021-01-01", "2021-01-02"]),
        (["Thurs 14/01/2021"], ["2021-01-14"]),
        (["13/01/21", "14/01/21", "01/02/21"], ["2021-01-13", "2021-01-14", "2021-02-01"]),
        (["2001-02", "2001-03"], ["2001-02-01", "2001-03-01"]),
    ],
)
def test_parse_dates_weeks_weekdays_and_short_years(cells, expected):
    assert list(parse_dates(pd.Series(cells, name="t"))) == list(pd.to_datetime(expected))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["21-01-01", "21-01-02"], "year first"),
        (["21/01/01", "21/01/02"], "year first"),
        (["21-01-01", "21-06-01", "22-01-01"], "year first"),
        (["2001-02", "2002-03", "2011-12"], "span two"),
        (["1999/00", "2000/01"], "span two"),
        (["2021-W52", "2021-W53"], "2021-W53"),
    ],
)
def test_parse_dates_rejects_ambiguous_years(cells, message):
    with pytest.raises(PosterityError, match=message):
        parse_dates(pd.Series(cells, name="t"))
