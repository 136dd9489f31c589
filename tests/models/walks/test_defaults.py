"""Default priors and settings, on real and degenerate series."""

import runpy

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import posterity as po
from examples import amoxicillin, covid
from tests.support import ROOT, get_shared_path, load_table

TABLES = {
    "amoxicillin": lambda: amoxicillin.prepare(get_shared_path("Amoxicillin.csv")),
    "covid": lambda: covid.prepare(get_shared_path("Covid_SPSP.csv")),
}


@pytest.mark.parametrize(
    ("name", "formula", "time", "family"),
    [
        ("nile", "flow ~ rw2(1)", "year", "gaussian"),
        ("discoveries", "discoveries ~ rw1(1)", "year", "poisson"),
        ("discoveries", "discoveries ~ rw2(1)", "year", "poisson"),
        ("seatbelts", "drivers ~ rw1(1 + PetrolPrice) + law + season(12)", "date", "gaussian"),
        ("seatbelts", "DriversKilled ~ rw1(1) + law + offset(log(kms))", "date", "poisson"),
        ("seatbelts", "DriversKilled | trials(drivers) ~ rw1(1) + law", "date", "binomial"),
        ("amoxicillin", "y ~ rw1(1 + x)", "month", "gaussian"),
        ("amoxicillin", "y ~ 0 + rw2(x)", "month", "gaussian"),
        ("covid", "cases ~ rw1(1 + x)", "date", "gaussian"),
        ("covid", "cases ~ rw1(1) + season(7)", "date", "negative_binomial"),
        ("walker_vignette", "y ~ rw1(1 + x1 + x2)", "t", "gaussian"),
    ],
)
def test_verdict_passes_on_real_series(name, formula, time, family):
    data = TABLES[name]() if name in TABLES else load_table(name)
    fit = po.fit(po.model(formula, data, time=time, family=family), seed=1)
    assert fit.verdict.ok
    assert fit.sampler == "independence"


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("walk", ["rw1", "rw2"])
def test_constant_coefficient_interval_covers_zero(family, walk):
    rng = np.random.default_rng(3)
    data = pd.DataFrame({"x": rng.normal(size=200), "y": rng.poisson(5, 200)})
    fit = po.fit(po.model(f"y ~ {walk}(1 + x)", data, family=family), seed=1)
    assert fit.verdict.ok
    slope = fit.paths(prob=0.999).query("term == 'x'")
    assert ((slope["lower"] < 0) & (slope["upper"] > 0)).all()


def simulate_daily_series(seed, weekly=0.0, days=140):
    rng, dates = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=days)
    level = np.cumsum(rng.normal(0, 0.3, days)) + weekly * (dates.day_of_week > 4)
    return pd.DataFrame({"date": dates, "y": level + rng.normal(size=days)}).drop([9, 10, 50])


def fit_and_check_residuals(formula, data):
    priors = {"sigma": 1.0, "sigma_rw": 0.3}
    fit = po.fit(po.model(formula, data, time="date", priors=priors), seed=1)
    return po.check_residuals(fit)


def test_residual_check_detects_weekly_cycle_and_remedy_passes(tmp_path):
    data = simulate_daily_series(0, weekly=2)
    result = fit_and_check_residuals("y ~ rw1(1)", data)
    assert "misses a weekly cycle. Add season(7)" in result.problems[0]
    assert "misses a weekly cycle" in po.report(result.fit, tmp_path / "r.html").read_text()
    assert fit_and_check_residuals("y ~ rw1(1) + season(7)", data).ok


def test_residual_checks_false_positive_rate():
    # With four checks at 0.5% each, four false positives in 30 have probability 1/350.
    assert (
        sum(
            not fit_and_check_residuals("y ~ rw1(1)", simulate_daily_series(seed, days=80)).ok
            for seed in range(30)
        )
        < 4
    )


def test_residual_checks_detect_outliers_and_heteroscedasticity():
    data = simulate_daily_series(1)
    with_outliers = data.assign(y=data["y"] + 8 * (data.index % 41 == 20))
    assert not fit_and_check_residuals("y ~ rw1(1)", with_outliers).table.loc["Normality", "passed"]
    heteroscedastic = data.assign(y=data["y"] + np.random.default_rng(0).normal(0, data.index / 30))
    assert not fit_and_check_residuals("y ~ rw1(1)", heteroscedastic).table.loc[
        "Steady spread", "passed"
    ]


def test_residual_checks_fail_on_short_series():
    result = fit_and_check_residuals("y ~ rw1(1)", simulate_daily_series(0).head(10))
    assert not result.ok
    assert "could not be checked" in result.headline


def test_leave_future_out_prefers_seasonal_model_without_leakage():
    data = simulate_daily_series(0, weekly=2)
    priors = {
        "coefficients": po.Normal(0, 5),
        "sigma": po.Exponential(1),
        "sigma_rw": po.HalfNormal(1),
    }

    def compute_scores(formula, rows):
        fit = po.fit(po.model(formula, rows, time="date", priors=priors), seed=1)
        return po.leave_future_out(fit, start="2024-02-15").pointwise

    baseline, weekly = (
        compute_scores("y ~ rw1(1)", data),
        compute_scores("y ~ rw1(1) + season(7)", data),
    )
    assert baseline.index[0] == 45
    assert weekly.sum() > baseline.sum() + 10
    changed = compute_scores("y ~ rw1(1)", data.assign(y=data["y"] + 5 * (data.index >= 120)))
    assert np.allclose(changed.loc[:119], baseline.loc[:119])
    assert changed.loc[120] < baseline.loc[120] - 1


def test_plots_use_date_axis_and_escape_event_labels():
    data = simulate_daily_series(0).assign(**{"$x_": lambda rows: np.cos(rows.index)})
    fit = po.fit(po.model("y ~ rw1(1 + `$x_`)", data, time="date"), seed=1)
    future, events = {"a$": pd.DataFrame({"$x_": [0, 1]})}, {"$ cut $": "2024-05-01"}
    figures = [
        po.plots.paths(fit, ahead=5, events=events),
        po.plots.fitted(fit, events=events),
        po.plots.forecast(fit, future, events=events),
        po.plots.replicates(fit, events=events),
        po.plots.residuals(fit, events=events),
        po.plots.counterfactual(fit.counterfactual({"$x_": 0}), events=events),
        po.plots.twin(data, "y", "$x_", time="date", events=events),
    ]
    for figure in figures:
        assert isinstance(figure, Figure)
        figure.draw_without_rendering()
        (label,) = figure.axes[0].texts
        assert label.get_text() == r"\$ cut \$"
        assert 19_700 < figure.axes[0].get_xlim()[0] < 19_860  # days since 1970
    with pytest.raises(po.PosterityError, match="no time on this axis"):
        po.plots.paths(fit, events={"2024-03-01": "cut"})
    with pytest.raises(po.PosterityError, match="two ways"):
        po.plots.paths(fit, events={"cut": "01/02/2024"})


def test_reversed_rows_without_time_column_warn():
    with pytest.warns(po.PosterityWarning, match="newest to oldest"):
        po.model("y ~ rw1(1)", simulate_daily_series(0)[::-1])


@pytest.mark.parametrize(
    ("name", "phrase"), [("nile", "difference"), ("seatbelts", "changes by -")]
)
def test_example_scripts_write_reports(name, phrase, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert phrase in capsys.readouterr().out
    assert "Coefficients over time" in (tmp_path / f"{name}.html").read_text()
