"""Published time-varying regressions. Tolerances include the references' Monte Carlo error."""

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats

import posterity as po
from examples import amoxicillin, covid
from posterity.models.kernels import kalman
from tests.support import MAX_Z_SCORE, compute_z_score, get_shared_path, load_reference, load_table

QUANTILES = {"q05": 0.05, "q50": 0.5, "q95": 0.95}
NILE = {"Intercept": po.Flat(), "sigma": 15099**0.5, "sigma_rw": 1469.1**0.5}


def compute_quantile_z_score(draws, published, probability, rounding=0.0):
    error = array_stats.mcse(draws, method="quantile", prob=probability)
    return max(abs(np.quantile(draws, probability) - published) - rounding, 0) / error


def test_nile_likelihood():
    model = po.model("flow ~ rw1(1)", load_table("nile"), priors=NILE)
    point = np.array([[NILE["sigma"], NILE["sigma_rw"]]])
    (value,), _ = kalman.compute_log_likelihood(
        point, False, *model.build_state_space(["Intercept"]).arrays
    )
    assert value == pytest.approx(-632.5456, abs=1e-4)


def test_nile_residuals():
    fit = po.fit(po.model("flow ~ rw1(1)", load_table("nile"), time="year", priors=NILE), seed=1)
    result = po.check_residuals(fit, lags=9)
    statistics = result.table["statistic"].round(2)
    assert list(statistics[["Autocorrelation", "Normality", "Steady spread"]]) == [8.84, 0.05, 0.61]
    assert result.ok


@pytest.mark.parametrize("walk", ["rw1", "rw2"])
def test_amoxicillin(walk):
    published = load_reference("amoxicillin_dynamic")[walk]
    fit = amoxicillin.fit(amoxicillin.prepare(get_shared_path("Amoxicillin.csv")), walk)
    for name, label in (("sigma_y", "sigma"), ("sigma_rw", "sigma_rw[x]")):
        for key, value in published["computed_quadrature"][name].items():
            assert compute_quantile_z_score(fit.chains[label], value, QUANTILES[key]) < MAX_Z_SCORE
        assert compute_quantile_z_score(fit.chains[label], 1.1 * value, 0.5) > MAX_Z_SCORE

    def assert_close(actual, expected):
        # The book kept 2,000 draws, with an ESS of about half that.
        error = actual["sd"] * np.sqrt(1 / 1000 + 1 / 3000)
        assert (abs(actual["mean"] - expected["mean"]) < MAX_Z_SCORE * error).all()
        assert (abs(actual["sd"] - expected.get("sd", actual["sd"])) < MAX_Z_SCORE * error).all()

    assert_close(fit.predict(kind="mean"), {"mean": published["fitted_mean"]})
    assert_close(fit.paths(ahead=12).tail(12), published["forecast_beta"])
    for scenario in published["forecasts"]:
        assert_close(fit.predict(pd.DataFrame({"x": scenario["new_x"]})), scenario["y"])


def test_covid():
    published = load_reference("covid_dynamic")
    fit = covid.fit_by_rows(covid.prepare(get_shared_path("Covid_SPSP.csv")))
    labels = {
        "sigma_y": "sigma",
        "sigma_rw_intercept": "sigma_rw[Intercept]",
        "sigma_rw_x": "sigma_rw[x]",
    }
    for name, label in labels.items():
        for key, value in published["read_from_figure"][name].items():
            # The book's 1,000 draws add at least twice our standard error.
            assert (
                compute_quantile_z_score(fit.chains[label], value, QUANTILES[key]) / np.sqrt(5)
                < MAX_Z_SCORE
            )


@pytest.mark.parametrize(
    ("name", "priors", "rounding"),
    [
        ("gamma_priors", (po.Normal(0, 10), po.Gamma(2, 1), po.Gamma(2, 10)), 0.005),
        ("half_normal_priors", (po.Normal(0, 5), po.HalfNormal(2), po.HalfNormal(2)), 0),
    ],
)
def test_walker_vignette(name, priors, rounding):
    priors = dict(zip(["coefficients", "sigma", "sigma_rw"], priors, strict=True))
    fit = po.fit(
        po.model("y ~ rw1(1 + x1 + x2)", load_table("walker_vignette"), priors=priors), seed=1
    )
    labels = ["sigma", "sigma_rw[Intercept]", "sigma_rw[x1]", "sigma_rw[x2]"]
    published = load_reference("walker_vignette")[name]["parameters"].values()
    for label, expected in zip(labels, published, strict=True):
        error = np.hypot(expected["sd"] / np.sqrt(expected["n_eff"]), rounding / np.sqrt(3))
        for statistic in ("mean", "sd"):
            assert (
                compute_z_score(fit.chains[label], expected[statistic], statistic, error)
                < MAX_Z_SCORE
            )
        assert (
            compute_z_score(fit.chains[label], expected["mean"] + expected["sd"] / 2, "mean", error)
            > MAX_Z_SCORE
        )
