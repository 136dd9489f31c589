import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

import posterity as po

WIDE_PRIORS = {"Intercept": po.Normal(0, 100), "x": po.Normal(0, 100)}


def compute_r_squared(formula, rows, **options):
    return po.r_squared(po.fit(po.model(formula, rows, priors=WIDE_PRIORS, **options), seed=1))


@pytest.mark.parametrize("slope", [0, 1])
def test_r_squared_agrees_for_rows_weights_and_trials(slope):
    rng = np.random.default_rng(0)
    binomial_rows = pd.DataFrame({"x": rng.normal(size=12), "n": rng.integers(10, 500, 12)})
    binomial_rows["y"] = rng.binomial(binomial_rows["n"], expit(slope * binomial_rows["x"] - 1))
    weighted_rows = pd.concat(
        [
            binomial_rows.assign(w=binomial_rows.y, y=1),
            binomial_rows.assign(w=binomial_rows.n - binomial_rows.y, y=0),
        ]
    )
    weighted_rows = weighted_rows.reset_index(drop=True)
    expanded_rows = weighted_rows.loc[weighted_rows.index.repeat(weighted_rows["w"])].reset_index(
        drop=True
    )
    expected = compute_r_squared("y ~ x", expanded_rows, family="bernoulli")
    assert expected["mean"] == pytest.approx(expanded_rows.x.corr(expanded_rows.y) ** 2, abs=0.02)
    for result in (
        compute_r_squared("y ~ x", weighted_rows, family="bernoulli", weights="w"),
        compute_r_squared("y | trials(n) ~ x", binomial_rows, family="binomial"),
    ):
        # Four Monte Carlo errors of a difference, at 1,000 effective draws each.
        assert result["mean"] == pytest.approx(expected["mean"], abs=0.18 * expected["sd"])


@pytest.mark.parametrize(("slope", "lower", "upper"), [(0, 0, 0.05), (0.5, 0.8, 1)])
def test_r_squared_ignores_exposure_and_its_unit(slope, lower, upper):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(size=200), "n": rng.integers(10, 2000, 200)})
    rows["y"] = rng.poisson(0.05 * rows["n"] * np.exp(slope * rows["x"]))
    days, years = (
        compute_r_squared(f"y ~ x + offset(log({exposure}))", rows, family="poisson")
        for exposure in ("n", "n / 365")
    )
    assert lower < days["mean"] < upper
    assert years["mean"] == pytest.approx(days["mean"], abs=0.18 * days["sd"])


def test_r_squared_with_offset_matches_adjusted_response():
    x, z, noise = np.random.default_rng(0).normal(size=(3, 300))
    rows = pd.DataFrame({"x": x, "z": 50 * z, "y": x + 50 * z + noise})
    result = compute_r_squared("y ~ x + offset(z)", rows)
    assert result["mean"] == pytest.approx(np.corrcoef(x, x + noise)[0, 1] ** 2, abs=0.02)


def test_r_squared_is_defined_for_cauchy_noise():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    rows = pd.DataFrame({"x": x, "y": 3 * x + rng.standard_cauchy(400)})
    result = compute_r_squared("y ~ x", rows, family="student_t")
    expected = 9 * x.var() / (9 * x.var() + stats.cauchy.ppf(stats.norm.cdf(1)) ** 2)
    assert result["mean"] == pytest.approx(expected, abs=3 * result["sd"])
    assert result["sd"] < 0.1
    assert result.name.startswith("Robust R squared")
