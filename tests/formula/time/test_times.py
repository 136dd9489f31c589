"""Times follow the local clock and the calendar, or are refused with the row and the cause."""

import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import date2num

import posterity as po
from posterity.workflows.paths import format_step

MONTHS = pd.date_range("2019-01-01", periods=36, freq="MS")
QUARTERS = pd.date_range("2015-01-01", periods=28, freq="QS")
WEEKS = pd.date_range("2019-06-03", periods=110, freq="7D")
DAYS = pd.date_range("2023-12-04", periods=70)
HOURS = pd.date_range("2023-12-30", periods=400, freq="h")
WALK = "y ~ rw1(1)"
pytestmark = pytest.mark.filterwarnings("ignore:Verdict")


def make_model(formula, times, y=None, **options):
    y = np.sin(np.arange(len(times))) if y is None else y
    return po.model(formula, pd.DataFrame({"t": times, "y": y}), time="t", **options)


def fit_flat(formula, table, **options):
    return po.fit(po.model(formula, table, priors=po.Jeffreys(), **options), draws=100, seed=1)


def add_noise(values):
    return np.asarray(values) + np.random.default_rng(0).normal(0, 0.01, len(values))


def assert_predicts(fit, new, expected, **options):
    assert np.allclose(fit.predict(new, kind="mean", **options)["mean"], expected, atol=0.05)


def format_quarters(pattern):
    return pd.Index([pattern.format(date.year, date.quarter) for date in QUARTERS])


@pytest.mark.parametrize("dtype", ["str", float])
@pytest.mark.parametrize(
    ("dates", "text", "step"),
    [
        *(
            (MONTHS, MONTHS.strftime(pattern), None)
            for pattern in ("%m.%Y", "%Y.%m", "%Y%m", "%m%Y")
        ),
        *((QUARTERS, format_quarters(pattern), None) for pattern in ("{}{}", "{}.{}")),
        *(
            (QUARTERS, format_quarters(pattern), "quarter")
            for pattern in ("{}0{}", "{1}.{0}", "{}{}")
        ),
        *((WEEKS, WEEKS.strftime(pattern), None) for pattern in ("%G%V", "%G.%V", "%V.%G")),
        *(
            (DAYS, DAYS.strftime(pattern), None)
            for pattern in ("%Y%m%d", "%Y%j", "%d%m%Y", "%m%d%Y")
        ),
        *((HOURS, HOURS.strftime(pattern), None) for pattern in ("%Y%m%d%H", "%Y%m%d%H%M")),
        *(
            (DAYS, DAYS.strftime(pattern), "day")
            for pattern in ("%y%m%d", "%d%m%y", "%m%d%y", "%y%j")
        ),
        (MONTHS, MONTHS.strftime("%y%m%d"), "month"),
        (MONTHS, pd.Index([f"{date.year}{date.month}" for date in MONTHS]), None),
        (QUARTERS, format_quarters("{}{}").str[2:], "quarter"),
        *((MONTHS, MONTHS.strftime(pattern), "month") for pattern in ("%y%m", "%m.%y", "%m%y")),
        (MONTHS, MONTHS.strftime("%Y%m%d"), None),
        (QUARTERS, QUARTERS.strftime("%Y%m"), "quarter"),
    ],
)
def test_date_codes_match_date_steps(dates, text, step, dtype):
    codes = text.astype(dtype)
    design = make_model(WALK, codes[:-2].delete(5), step=step).design
    assert list(design.time_index.steps) == [*range(5), *range(6, len(dates) - 2)]
    assert list(design.time_index.frequency.to_times(np.arange(len(dates)))) == list(dates)
    assert list(design.rows({"t": codes[-1:]}).steps) == [len(dates) - 1]
    assert list(
        np.flatnonzero(design.time_index.compute_period_mask((codes[2], codes[3]), np.arange(9)))
    ) == [2, 3]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (format_quarters("{}0{}").astype(int), "step='quarter' for YYYYQQ or step='month'"),
        (format_quarters("{1}.{0}"), "step='quarter' for Q.YYYY"),
        ([f"{date.year}.{date.month}" for date in MONTHS], "2019.1 and 2019.10"),
        (DAYS.strftime("%y%m%d").astype(int), "step='day' for YYMMDD"),
        (MONTHS.strftime("%m.%y"), "step='month' for MM.YY"),
        (MONTHS.strftime("%y%m"), "step='month' for YYMM"),
        (MONTHS.strftime("%y.%m"), "step='month' for YY.MM"),
        (
            [f"{d:02}{m:02}2020" for m in range(1, 13) for d in range(1, 13)],
            "DDMMYYYY or as MMDDYYYY",
        ),
        (MONTHS.strftime("%m%y"), "step='month' for MMYY"),
        (DAYS.strftime("%d%m%y"), "step='day' for DDMMYY"),
        (DAYS.strftime("%y%j"), "step='day' for YYDDD"),
        (format_quarters("{}{}").str[2:], "step='quarter' for YYQ"),
        *((format_quarters(pattern), "quarters or months") for pattern in ("{}-{}", "{1}/{0}")),
        *((DAYS.strftime(pattern), "without a year") for pattern in ("%m%d", "%d.%m")),
        ([0, *(1_700_000_000 + 3600 * np.arange(50))], "'0' in row 0"),
        (WEEKS.strftime("%Y%W"), "ISO 8601 weeks"),
        ([100 * hour + minute for hour in range(8, 18) for minute in (0, 15, 30, 45)], "hhmm"),
        ([*MONTHS.strftime("%Y%m").astype(int), 202177], "'202177' in row 36"),
        ([*MONTHS.strftime("%Y%m").astype(int), 202113], "202113"),
        ([*DAYS.strftime("%Y%m%d").astype(int), 20240230], "'20240230' in row 70"),
        ([*DAYS.strftime("%Y%m%d").astype(int), 99999999], "'99999999' in row 70"),
    ],
)
def test_ambiguous_and_invalid_codes_rejected(times, message):
    with pytest.raises(po.PosterityError, match=message):
        make_model(WALK, times)


@pytest.mark.parametrize(
    "times",
    [
        np.arange(1990, 2020),
        np.delete(2000 + np.arange(40) / 4, 7),
        np.delete(2000 + np.arange(40) / 10, 7),
        np.delete(np.arange(20_001, 20_060), 7),
        [year + season for year in range(2000, 2010) for season in (0.25, 0.5)],
        1.2 + np.arange(10),
        1_700_000_000 + 3600 * np.arange(50),
        [*range(20), 365],
        2 ** np.arange(12),
        np.delete(np.arange(100, 1300) / 100, 7),
        np.delete(np.arange(1901, 1913), 4),
        50 * np.arange(30),
        np.delete(np.arange(1, 400), 7),
    ],
)
def test_plain_numbers_stay_numeric(times):
    assert not make_model(WALK, times).design.time_index.is_dated


@pytest.mark.parametrize("start", [41_001, 42_001, 44_001])
def test_serial_days_preferred_over_date_codes(start):
    time_index = make_model(
        WALK, np.delete(start + np.arange(200), 7), step="day"
    ).design.time_index
    assert time_index.frequency.origin == pd.Timestamp("1899-12-30") + pd.Timedelta(days=start)


def test_single_year_codes_reject_next_year():
    model = make_model(WALK, np.arange(202001, 202010))
    assert list(model.design.rows({"t": [202011]}).steps) == [10]
    with pytest.raises(po.PosterityError, match="looks like dates"):
        model.design.rows({"t": [202101]})
    with pytest.raises(po.PosterityError, match="looks like dates"):
        po.update(model, {"t": [202101], "y": [0.0]})


@pytest.mark.parametrize("start", ["2023-03-20", "2023-10-23"])
@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize(
    ("term", "frequency"),
    [
        ("fourier(24, 2)", "h"),
        ("season(24)", "h"),
        ("season('week')", "h"),
        ("fourier('day', 1)", "30min"),
        ("season(48)", "30min"),
    ],
)
@pytest.mark.parametrize("zone", ["Europe/Berlin", "Europe/London"])
def test_cycles_follow_local_clock(term, frequency, as_text, start, zone):
    times = pd.date_range(start, periods=480, freq=frequency, tz=zone)
    expected = np.cos(2 * np.pi * (times.hour + times.minute / 60 - 18) / 24)
    table = pd.DataFrame({"t": times.astype(str) if as_text else times, "y": add_noise(expected)})
    fit = fit_flat(f"y ~ {term}", table[:-30], time="t")
    assert_predicts(fit, None, expected[:-30])
    assert_predicts(fit, None, expected[-30:], ahead=30)
    assert_predicts(fit, {"t": times.tz_convert("UTC")}, expected)
    assert len(np.unique(fit.model.design.time_index.steps)) == 450


def test_utc_offsets_match_time_zone():
    times = pd.date_range("2023-03-20", periods=240, freq="h", tz="Europe/Berlin")
    formula = "y ~ rw1(1) + fourier('day', 1)"
    zoned, written = (make_model(formula, column) for column in (times, times.astype(str)))
    assert np.allclose(written.design.matrix, zoned.design.matrix)
    assert format_step(written, 0) == "t 2023-03-20 00:00:00"


@pytest.mark.filterwarnings("ignore:Of 1 fit")
def test_fit_many_resume_requires_same_times(tmp_path):
    y = np.random.default_rng(0).normal(size=30)
    priors = {"Intercept": po.Normal(0, 1), "sigma": po.HalfNormal(1), "sigma_rw": 0.1}

    def is_resumed(absent):
        model = po.model(WALK, pd.DataFrame({"y": y}, DAYS[:31].delete(absent)), priors=priors)
        return po.fit_many([model], save=tmp_path, draws=100, seed=1).verdicts["resumed"].item()

    assert [is_resumed(absent) for absent in (5, 5, 20)] == [False, True, False]


def test_new_utc_offsets_after_load_and_update(tmp_path):
    times = pd.date_range("2023-03-20", periods=240, freq="h", tz="Europe/Berlin")
    expected = np.cos(2 * np.pi * (times.hour - 18) / 24)
    table = pd.DataFrame({"t": times.astype(str), "y": add_noise(expected)})
    fit_flat("y ~ fourier(24, 1)", table[:100], time="t").save(tmp_path / "winter.nc")
    winter = po.load(tmp_path / "winter.nc")
    assert_predicts(winter, table[100:], expected[100:])
    assert_predicts(winter, {"t": ["2023-07-01 18:00"]}, 1)
    assert_predicts(po.update(winter, table[100:200]), None, expected[200:], ahead=40)


def test_dayfirst_keeps_utc_offsets(tmp_path):
    times = pd.date_range("2023-10-28", periods=60, freq="h", tz="Europe/Berlin")
    table = pd.DataFrame({"t": times.strftime("%d/%m/%Y %H:%M%z"), "y": np.arange(60)})
    table.to_csv(tmp_path / "t.csv", index=False)
    time_index = po.model(
        WALK, po.read_table(tmp_path / "t.csv", dayfirst=True), time="t"
    ).design.time_index
    assert list(time_index.get_local_times(time_index.steps)) == list(times.tz_localize(None))


def test_non_daily_period_follows_elapsed_time():
    times = pd.date_range("2023-03-22", periods=200, freq="h", tz="Europe/Berlin")
    tide = np.sin(2 * np.pi * np.arange(200) / 12.42)
    fit = fit_flat("y ~ fourier(12.42, 1)", {"t": times, "y": add_noise(tide)}, time="t")
    assert_predicts(fit, None, tide)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("start", ["2023-03-20 00:30", "2023-10-23 00:30"])
@pytest.mark.parametrize("frequency", ["6h", "12h", "D"])
def test_local_steps_across_daylight_saving(frequency, start, as_text):
    local = pd.date_range(start, periods=40, freq=frequency)
    times = local.tz_localize("Europe/Berlin")
    model = make_model(WALK, times.astype(str) if as_text else times)
    for time_index in (model.design.time_index, model.refit(model.design.table).design.time_index):
        assert list(time_index.steps) == list(range(40))
        assert list(time_index.get_local_times(time_index.steps)) == list(local)


@pytest.mark.parametrize(
    "index", [DAYS, DAYS.to_period(), pd.Index(DAYS.date), DAYS.astype(str)], ids=type
)
def test_date_index_gaps_keep_steps(index, tmp_path):
    expected = 5.0 * (DAYS.day_of_week == 6)
    table = pd.DataFrame({"y": add_noise(expected)}, index)
    fit_flat("y ~ season(7)", table[:50].drop(index[[9, 10, 11]])).save(tmp_path / "fit.nc")
    fit = po.load(tmp_path / "fit.nc")
    assert_predicts(fit, None, expected[50:], ahead=20)
    assert_predicts(fit, table[55:][[]], expected[55:])
    assert_predicts(po.update(fit, table[53:60]), None, expected[60:], ahead=10)


def test_weekday_index_has_business_day_steps():
    table = pd.DataFrame({"y": np.sin(range(29))}, pd.bdate_range("2024", periods=30).delete(7))
    assert list(po.model("y ~ season(5)", table).design.time_index.steps) == [
        *range(7),
        *range(8, 30),
    ]


@pytest.mark.parametrize("blank", ["", ","])
def test_blank_rows_keep_steps(blank, tmp_path):
    expected = 5.0 * (np.arange(50) % 7 == 2)
    lines = [f"{y},a" for y in add_noise(expected[:43])]
    lines[10:13] = [blank] * 3
    (tmp_path / "t.csv").write_text("\n".join(["y,note", *lines]))
    fit_flat("y ~ season(7)", tmp_path / "t.csv").save(tmp_path / "fit.nc")
    fit = po.load(tmp_path / "fit.nc")
    assert "43 steps, one per row, in the order given, counting 3 blank rows" in str(fit.model)
    assert_predicts(fit, None, expected[43:], ahead=7)


def test_blank_new_rows_keep_steps(tmp_path):
    (first := tmp_path / "first.csv").write_text("y,x\n1,1\n2,3\n\n4,2\n3,5\n7,1\n5,2\n")
    (second := tmp_path / "second.csv").write_text("y,x\n1,1\n\n\n2,3\n4,2\n")
    model = po.model(WALK, first)
    assert list(po.update(model, second).design.time_index.steps) == [0, 1, 3, 4, 5, 6, 7, 10, 11]
    without_blanks = po.model(WALK, {"y": [1, 3, 2, 5]})
    assert list(without_blanks.design.rows(po.read_table(second)).steps) == [4, 7, 8]


def test_time_from_index_level():
    index = pd.MultiIndex.from_product([["a"], DAYS.delete(9)], names=["shop", "date"])
    table = pd.DataFrame({"y": np.sin(range(69))}, index)
    with pytest.warns(po.PosterityWarning, match="'date' are not evenly spaced"):
        po.model(WALK, table)
    design = po.model(WALK, table, time="date").design
    assert list(design.time_index.steps) == [*range(9), *range(10, 70)]
    assert list(design.rows(table[-2:]).steps) == [68, 69]


def test_check_residuals_suggested_term_accepted():
    y = np.random.default_rng(0).normal(size=400) + 5 * (np.arange(400) % 12 == 0)
    days = pd.date_range("2020", periods=400)
    text = str(po.check_residuals(po.fit(make_model(WALK, days, y), draws=200, seed=1)))
    (term,) = re.findall(r"season\(.*?\)", " ".join(text.split()))
    assert make_model(f"y ~ {term}", days, y).design.matrix.shape[1] == 12


def test_double_spacing_adds_no_steps(tmp_path):
    (tmp_path / "t.csv").write_text("\n\n".join(["y,x", *(f"{i % 5},{i}" for i in range(20))]))
    assert po.model(WALK, tmp_path / "t.csv").design.time_index.step_count == 20


def test_unused_date_column_with_gaps_warns():
    table = pd.DataFrame({"date": DAYS.delete(9).astype(str), "y": np.sin(range(69))})
    with pytest.warns(po.PosterityWarning, match="'date' are not evenly spaced"):
        po.model("y ~ season(7)", table)


@pytest.mark.parametrize(
    ("times", "new", "name"),
    [
        (MONTHS, {"T": ["2023-01-01"]}, "T"),
        (MONTHS, {"ds": ["01/02/2023"]}, "ds"),
        (MONTHS, {"month": MONTHS[:1].to_period()}, "month"),
        (range(1990, 2020), {"t ": [2030]}, "t "),
        (range(1990, 2020), {"yr": [2030]}, "yr"),
        (MONTHS, {"day": [20230401]}, "day"),
        (MONTHS.strftime("%Y%m").astype(int), {"period": [202304]}, "period"),
        (range(1990, 2020), pd.DataFrame(index=pd.Index([2030], name="T")), "T"),
    ],
)
def test_misnamed_new_times_rejected(times, new, name):
    design = make_model(WALK, times).design
    with pytest.raises(po.PosterityError, match=f"times in '{name}'.*from 't'"):
        design.rows(new)
    assert list(design.rows({"note": ["May"], "id": ["2021"]}).steps) == [len(times)]


@pytest.mark.parametrize(
    ("times", "outlier"),
    [
        *((MONTHS, date) for date in ("9999-12-01", "9999-12-31", "1900-01-01", "1970-01-01")),
        *((MONTHS, date) for date in ("2091-03-01", "2201-03-01", "1019-03-01", "2012-03-01")),
        (DAYS, "2042-01-05"),
        (MONTHS[:4], "1900-01-01"),
        (pd.date_range("1980", periods=480, freq="MS"), "1970-01-01"),
        *((pd.Index(range(1990, 2020)), year) for year in (9999, 0, 20010, 199, 2105)),
        (pd.Index(range(30)), -999),
    ],
)
def test_time_outliers_rejected_with_row(times, outlier):
    values = list(times.astype(str) if isinstance(outlier, str) else times)
    with pytest.raises(po.PosterityError, match=f"'{outlier}' in row 4 "):
        make_model(WALK, [*values[:4], outlier, *values[4:]])
    with pytest.raises(po.PosterityError, match=f"'{outlier}' in row 999 "):
        po.update(make_model(WALK, values), pd.DataFrame({"t": [outlier], "y": [0.0]}, [999]))


def test_explicit_step_accepts_gap_rejects_placeholder():
    values = list(MONTHS.astype(str))
    model = make_model(WALK, [*values, "2030-01-01"], step="month")
    assert po.update(model, {"t": ["2030-02-01"], "y": [0.0]}).design.time_index.step_count == 134
    with pytest.raises(po.PosterityError, match="9999-12-01"):
        make_model(WALK, [*values, "9999-12-01"], step="month")
    with pytest.raises(po.PosterityError, match="placeholder"):
        model.design.rows({"t": ["9999-12-01"]})


@pytest.mark.parametrize("frequency", ["D", "B", "W", "MS", "QS"])
def test_year_period_follows_calendar(frequency):
    times = pd.date_range("2011-03-01", "2021-01-01", freq=frequency)
    phase = (times.day_of_year - 1) / (365 + times.is_leap_year)
    expected = np.sin(2 * np.pi * ((times.month - 1) / 12 if "S" in frequency else phase) + 1)
    step, table = "B" if frequency == "B" else None, {"t": times, "y": add_noise(expected)}
    fit = fit_flat('y ~ fourier("year", 1)', pd.DataFrame(table)[:-8], time="t", step=step)
    assert_predicts(fit, None, expected[-8:], ahead=8)


@pytest.mark.parametrize(
    ("times", "named_term", "step_term"),
    [
        (DAYS, "season('week')", "season(7)"),
        (MONTHS, "season(period='year')", "season(12)"),
        (QUARTERS, "season('year')", "season(4)"),
        (HOURS, "fourier('week', 3)", "fourier(168, 3)"),
        (HOURS, "season('7 hours')", "season('7 steps')"),
    ],
)
def test_named_periods_match_step_counts(times, named_term, step_term):
    first, second = (
        make_model(f"y ~ {term}", times).design.matrix for term in (named_term, step_term)
    )
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    ("times", "term", "message"),
    [
        (WEEKS, "fourier(365.25, 3)", r"a step is 1 week.*fourier\('year', 3\)"),
        (HOURS, "season(7)", r"season\('week'\).*season\('7 steps'\)"),
        (DAYS, "season(12)", r"fourier\('year', 3\)"),
        (QUARTERS, "season(12)", r"season\('year'\)"),
        (pd.date_range("2020", periods=99, freq="30min"), "fourier(24, 2)", "'day'"),
        (7 * np.arange(156), "fourier(365.25, 3)", r"fourier\(52.1786, 3\)"),
        (WEEKS, "season('year')", "52.1786 steps of 1 week on average"),
        (MONTHS, "fourier('week', 1)", "steps of 1 month"),
        (range(50), "season('week')", "needs dates"),
        (DAYS, "season('fortnight')", "Unknown period"),
    ],
)
def test_unlikely_and_invalid_periods_rejected(times, term, message):
    with pytest.raises(po.PosterityError, match=message):
        make_model(f"y ~ {term}", times)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (range(1, 13), "lower_bound=1, upper_bound=13"),
        (range(24), "lower_bound=0, upper_bound=24"),
        (range(3, 11), "treat 3 and 10 as the same point"),
    ],
)
def test_cyclic_spline_calendar_units_require_bounds(values, message):
    table = pd.DataFrame({"x": [*values] * 3}).assign(y=lambda rows: np.sin(rows.index))
    with pytest.raises(po.PosterityError, match=message):
        po.model("y ~ 0 + cc(x, df=4)", table)
    matrix = po.model("y ~ 0 + cc(x, df=4, lower_bound=0, upper_bound=24)", table).design.matrix
    assert not np.allclose(matrix[0], matrix[-1])


@pytest.mark.parametrize("as_text", [False, True])
def test_plot_events_in_local_time(as_text):
    times = pd.date_range("2023-07-01", periods=30, freq="h", tz="America/New_York")
    table = {"t": times.astype(str) if as_text else times, "y": np.sin(range(30))}
    fit = fit_flat("y ~ fourier('day', 1)", table, time="t")
    axes = po.plots.fitted(fit, events={"peak": "2023-07-01 18:00"}).axes[0]
    assert axes.lines[-1].get_xdata()[0] == pytest.approx(date2num(times[18]), abs=1e-6)
    assert "18:00" in axes.xaxis.get_major_formatter().format_data_short(date2num(times[18]))


def test_twin_plot_times_from_date_index():
    table = pd.DataFrame({"y": np.sin(range(70)), "x": np.cos(range(70))}, DAYS)
    axes = po.plots.twin(table, "y", "x", events={"start": "2024-01-01"}).axes[0]
    assert list(axes.lines[0].get_xdata()) == list(DAYS)
