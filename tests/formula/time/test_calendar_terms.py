import numpy as np
import pandas as pd
import pytest

import posterity as po

PRIORS = {"coefficients": po.Normal(0, 10), "sigma": 1.0, "sigma_rw": 0.5}


def make_series(times, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"t": times, "x": rng.normal(size=len(times)), "y": rng.normal(size=len(times))}
    )


def fit_series(formula, table, **options):
    priors = PRIORS if "rw" in formula else {"coefficients": po.Normal(0, 10), "sigma": 1.0}
    return po.fit(po.model(formula, table, time="t", priors=priors, **options), seed=1)


@pytest.mark.parametrize(
    ("frequency", "step"),
    [
        ("D", "1 day"),
        ("W", "1 week"),
        ("MS", "1 month"),
        ("ME", "1 month"),
        ("QS", "1 quarter"),
        ("YE", "1 year"),
        ("6h", "6 hours"),
    ],
)
@pytest.mark.parametrize("as_text", [False, True])
def test_step_inference_display_and_forecast(frequency, step, as_text):
    times = pd.date_range("2019-11-01", periods=15, freq=frequency)
    present = times[[7, 0, 1, 4, 5, 5, 11, 2]]
    fit = fit_series("y ~ rw1(1)", make_series(present.astype(str) if as_text else present))
    assert f"12 steps of {step}" in str(fit.model)
    assert list(fit.paths(ahead=3)["time"]) == list(times)
    assert list(fit.predict(ahead=3)["time"]) == list(times[-3:])
    refitted = fit_series("y ~ rw1(1)", make_series(present), step=fit.model.time_index.step)
    assert refitted.model.time_index.frequency == fit.model.time_index.frequency


def test_business_days_skip_weekend():
    fit = fit_series(
        "y ~ rw1(1)", make_series(pd.bdate_range("2024-01-01", periods=10)), step="business day"
    )
    assert list(fit.predict(ahead=1)["time"]) == [pd.Timestamp("2024-01-15")]
    assert len(fit.paths()) == 10


@pytest.mark.parametrize("walk", ["rw1", "rw2"])
def test_absent_rows_match_missing_responses(walk):
    full = make_series(pd.date_range("2020-01-01", periods=40))
    absent = [3, 4, 5, 17, 30]
    blank = full.assign(y=full["y"].mask(full.index.isin(absent)))
    tables = blank, full.drop(absent).sample(frac=1, random_state=0)
    priors = {
        "coefficients": po.Normal(0, 10),
        "sigma": po.Exponential(1),
        "sigma_rw": po.HalfNormal(1),
    }
    priors |= {"trend": po.Normal(0, 1)} if walk == "rw2" else {}
    models = [po.model(f"y ~ x + {walk}(1)", table, time="t", priors=priors) for table in tables]
    first, second = (po.fit(model, seed=1) for model in models)
    pd.testing.assert_frame_equal(first.summary(), second.summary(), rtol=1e-4)
    pd.testing.assert_frame_equal(first.paths(), second.paths(), rtol=1e-4)


def test_missing_response_keeps_step():
    table = pd.DataFrame({"t": range(6), "y": [1, 2, np.nan, 4, 5, np.nan]})
    fit = fit_series("y ~ rw1(1)", table)
    assert len(fit.paths()) == 6
    sds = fit.predict(kind="mean")["sd"]
    assert sds[2] > sds[3]
    assert sds[5] == sds.max()


def test_season_forecast_follows_weekday():
    times = pd.date_range("2024-01-03", periods=70).delete([5, 6, 20])
    table = make_series(times).assign(y=lambda table: 20.0 * (table["t"].dt.day_of_week == 6))
    forecast = fit_series("y ~ rw1(1) + season(7)", table).predict(ahead=14, kind="mean")
    assert list(forecast["mean"] > 10) == list(forecast["time"].dt.day_of_week == 6)


def test_fourier_forecast_keeps_phase():
    wave = 30 * np.sin(2 * np.pi * np.arange(120) / 12.5 + 1)
    forecast = fit_series("y ~ fourier(12.5, 1)", make_series(range(100)).assign(y=wave[:100]))
    assert np.allclose(forecast.predict(ahead=20)["mean"], wave[100:], atol=0.1)


def test_lag_counts_steps_in_forecast():
    full = make_series(range(60)).assign(x=lambda table: 10 * table["x"])
    full["y"] = 3 * full["x"].shift(2)
    fit = fit_series("y ~ 0 + lag(x, 2)", full.iloc[:50].fillna(0).drop([10, 11, 30]))
    assert len(fit.model.response) == 47 - 5
    assert np.allclose(fit.predict(full.iloc[50:][["x"]])["mean"], full["y"][50:], atol=0.1)


def test_walk_accepts_factors_and_seasons():
    table = make_series(range(48)).assign(g=list("abc") * 16)
    terms = fit_series("y ~ rw1(1 + g + season(2)) + x", table).paths()["term"].unique()
    assert list(terms) == ["Intercept", "g[T.b]", "g[T.c]", "season(2)[1]"]


def test_scenarios_share_paths():
    fit = fit_series("y ~ rw1(1 + x)", make_series(pd.date_range("2020-01-01", periods=30)))
    scenarios = {name: pd.DataFrame({"x": [x] * 3}) for name, x in (("off", 0), ("on", 1))}
    draws = fit.simulate(scenarios, kind="mean")
    slope = fit.paths(ahead=3).query("term == 'x'").tail(3)
    assert np.allclose((draws["on"] - draws["off"]).std(), slope["sd"])
    assert list(fit.predict(scenarios).loc["on", "time"]) == list(slope["time"])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ rw1(1) + rw2(1)", "Intercept|intercept"),
        ("y ~ 1 + rw1(1)", "Intercept|intercept"),
        ("y ~ x + rw1(x)", "x"),
        ("y ~ rw1(1) + season(1)", "season takes"),
        ("y ~ rw1(1) + lag(x, 0)", "lag takes"),
        ("y ~ rw1(1) + lag(w, 1)", "Unknown column"),
    ],
)
def test_invalid_time_formulas_rejected(formula, message):
    with pytest.raises(po.PosterityError, match=message):
        po.model(formula, make_series(range(20)), time="t")


def test_invalid_prediction_times_rejected():
    fit = fit_series("y ~ rw1(x)", make_series(pd.date_range("2020-01-01", periods=9, freq="W")))
    for new, message in [
        ({"t": ["2019-12-29"], "x": [1]}, "begin at 2020-01-05"),
        ({"t": ["2020-03-03"], "x": [1]}, "whole steps of 1 week"),
        ({"t": [12], "x": [1]}, "like the fitted ones"),
    ]:
        with pytest.raises(po.PosterityError, match=message):
            fit.predict(pd.DataFrame(new))
    with pytest.raises(po.PosterityError, match="future values of x"):
        fit.predict(ahead=2)


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (pd.date_range("2015-01-01", periods=30, freq="BME"), "1 month"),
        (pd.date_range("2015-01-01", periods=30, freq="BMS"), "1 month"),
        (pd.date_range("2015-01-01", periods=30, freq="WOM-1MON"), "1 month"),
        (pd.date_range("2015-01-01", periods=30, freq="BQE"), "1 quarter"),
        (pd.date_range("2015-01-01", periods=30, freq="28D"), "4 weeks"),
        (
            pd.date_range("2015-01-01", periods=30)
            + pd.to_timedelta(np.arange(30) * 37 % 120, "min"),
            "1 day",
        ),
        (pd.date_range("2021-03-01", periods=30, tz="America/New_York").tz_convert("UTC"), "1 day"),
        (np.round(1969 + np.arange(30) / 12, 2), "0.083"),
    ],
)
def test_step_inference_for_near_regular_times(times, step):
    assert f"30 steps of {step}" in str(po.model("y ~ rw1(1)", make_series(times), time="t"))


@pytest.mark.parametrize(
    "times", [[2019.11, 2019.12, 2020.01], [2019.3, 2019.4, 2020.1], [201912, 202001]]
)
def test_ambiguous_numeric_dates_rejected(times):
    with pytest.raises(po.PosterityError, match="Convert it to dates"):
        po.model("y ~ rw1(1)", make_series(times), time="t")


def test_ambiguous_step_warns_and_blocks_season():
    weekdays = make_series(pd.bdate_range("2024-01-01", periods=30))
    assert "business day" in po.model("y ~ rw1(1)", weekdays, time="t").notes[0]
    with pytest.raises(po.PosterityError, match="step='business day'"):
        po.model("y ~ rw1(1) + season(5)", weekdays, time="t")
    with_step = po.model("y ~ rw1(1) + season(5)", weekdays, time="t", step="business day")
    assert "season(5)[Mon]" in with_step.labels


def test_times_from_index():
    table = make_series(pd.date_range("2021-01-01", periods=31))
    fit, indexed = fit_series("y ~ rw1(x)", table), table.set_index("t")
    new = pd.DataFrame({"t": pd.to_datetime(["2021-06-01", "2021-01-05"]), "x": 1.0})
    assert np.allclose(fit.predict(new.set_index("t")), fit.predict(new))
    assert fit_series("y ~ rw1(x)", indexed[::-1]).paths()["time"].equals(fit.paths()["time"])
    with pytest.raises(po.PosterityError, match="out of order"):
        po.model("y ~ rw1(x)", indexed[::-1])


def test_row_order_steps_for_fitted_and_new_rows():
    table = make_series(range(20))
    fit = po.fit(po.model("y ~ rw1(x)", table, priors=PRIORS), seed=1)
    assert np.allclose(fit.predict(table.tail(2))["mean"], fit.predict().tail(2)["mean"])
    assert list(fit.predict(table.tail(2)[["x"]])["time"]) == [20, 21]
