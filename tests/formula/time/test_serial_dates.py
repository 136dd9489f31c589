import numpy as np
import pandas as pd
import pytest

import posterity as po

PRIORS = {"coefficients": po.Normal(0, 10), "sigma": 1.0, "sigma_rw": 0.5}


def to_serial_days(dates):
    return (dates - pd.Timestamp("1899-12-30")).days


def make_walk_model(times, **options):
    table = {"t": times, "y": np.sin(np.arange(len(times)))}
    return po.model("y ~ rw1(1)", table, time="t", priors=PRIORS, **options)


@pytest.mark.parametrize(
    ("frequency", "step"),
    [("MS", None), ("ME", None), ("BME", None), ("QS", None), ("YE", None), ("B", "business day")],
)
def test_serial_days_match_date_steps(frequency, step):
    dates = pd.date_range("2020-01-01", periods=14, freq=frequency).delete(5)
    time_index = make_walk_model(to_serial_days(dates), step=step).design.time_index
    assert list(time_index.steps) == [*range(5), *range(6, 14)]
    assert time_index.frequency == make_walk_model(dates, step=step).design.time_index.frequency


@pytest.mark.parametrize(
    ("times", "step", "steps"),
    [
        ([43831, 43862, 43891, 43922], 1, [0, 31, 60, 91]),
        ([43831, 43862, 43891, 43922], "1", [0, 31, 60, 91]),
        (40_000 + 30 * np.arange(9), None, range(9)),
        ([43831, 43832, 43835, 43840], None, [0, 1, 4, 9]),
    ],
)
def test_non_serial_numbers_stay_numeric(times, step, steps):
    time_index = make_walk_model(times, step=step).design.time_index
    assert not time_index.is_dated
    assert list(time_index.steps) == list(steps)


def test_serial_days_forecast_after_load(tmp_path):
    dates = pd.date_range("2020-01-01", periods=12, freq="MS")
    po.fit(make_walk_model(to_serial_days(dates)), seed=1).save(tmp_path / "fit.nc")
    loaded = po.load(tmp_path / "fit.nc")
    assert "spreadsheet" in str(loaded.model)
    expected = po.fit(make_walk_model(dates), seed=1).predict({"t": ["2021-03-01"]})["sd"].item()
    for time in (44256, "2021-03-01"):
        assert loaded.predict({"t": [time]})["sd"].item() == pytest.approx(expected)
