"""Default priors are dominated by informative data, and keep uncertainty under sparse data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_iris

import posterity as po
from benchmarks.prior_coverage import CASES, measure_coverage
from posterity.analysis.comparison import held_out
from posterity.analysis.forecasting import leave_future_out
from posterity.models.prior_distributions import get_marginal_priors
from tests.support import load_table

QUICK_CASES = [
    "Sharp logistic curve",
    "Steep decay",
    "Rare level 40 sds away",
    "8 groups with sd 3",
]


def compute_minimum_coverage(replication_count):
    """Return the 0.0005 quantile of the observed coverage of calibrated 95% intervals."""
    return stats.binom.ppf(0.0005, replication_count, 0.95) / replication_count


@pytest.mark.parametrize(
    ("name", "replication_count"),
    [(name, 8) for name in QUICK_CASES]
    + [pytest.param(name, 50, marks=pytest.mark.slow) for name in CASES],
)
def test_intervals_cover_truth(name, replication_count):
    coverages = measure_coverage(CASES[name], replication_count)
    assert min(coverages.values()) >= compute_minimum_coverage(replication_count)


def test_coverage_study_rejects_prior_scaled_by_column_sd():
    priors = {"age": po.Normal(0, 2.5 / 13)}
    coverages = measure_coverage(CASES["Sharp logistic curve"], 8, priors)
    assert coverages["age"] < compute_minimum_coverage(8)


def test_iris_interval_contains_maximum_likelihood_estimate():
    iris = load_iris()
    data = {"length": iris.data[:, 2], "virginica": iris.target == 2}
    fit = po.fit(po.model("virginica ~ length", data, family="bernoulli"), seed=1)
    assert fit.summary().loc["length", "median"] == pytest.approx(9.0, abs=0.7)


def test_empty_cell_does_not_narrow_polynomial():
    case = CASES["Quadratic in years, with an empty cell"]
    fit = po.fit(po.model(case.formula, case.simulate(np.random.default_rng(0))), seed=1)
    predicted = fit.predict({"year": [2000, 2010, 2019], "f": "a", "g": "u"}, kind="mean")
    assert (np.abs(predicted["mean"] - [10, 0, 8.1]) < 3 * predicted["sd"]).all()
    assert predicted["sd"].max() < 0.25


def test_wide_groups_give_t_interval():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(8), 12)
    log_rates = 5 + 3 * stats.zscore(rng.normal(size=8), ddof=1)
    data = {"g": groups, "y": rng.poisson(np.exp(log_rates[groups]))}
    fit = po.fit(po.model("y ~ (1 | g)", data, family="poisson"), seed=1)
    interval = fit.summary(interval="eti").loc["Intercept", ["lower", "upper"]]
    np.testing.assert_allclose(interval, stats.t.interval(0.95, 7, 5, 3 / 8**0.5), atol=0.35)


@pytest.mark.parametrize("order", [1, 2])
def test_step_prior_allows_for_length_and_trend(order):
    time = np.arange(500.0)
    quadratic = stats.zscore((time - time.mean()) ** 2) / 500**0.5
    noise = np.random.default_rng(0).normal(size=500)
    noise -= quadratic * (quadratic @ noise)
    formula = "y ~ rw2(1)" if order == 2 else "y ~ t + rw1(1)"
    fit = po.fit(po.model(formula, {"t": time, "y": 0.1 * time + 4.4 * quadratic + noise}), seed=1)
    assert po.hypothesis(fit, "sigma_rw[Intercept]", 0).log_bf10 > 0


@pytest.mark.parametrize("family", ["bernoulli", "poisson", "negative_binomial"])
@pytest.mark.parametrize("rare_level", ["a", "z"])
def test_rare_level_without_events_stays_uncertain(family, rare_level):
    data = pd.DataFrame({"g": ["m", "n"] * 750, "y": (np.arange(1500) % 40 < 2) * 1})
    data = pd.concat([data, pd.DataFrame({"g": [rare_level] * 3, "y": 0})], ignore_index=True)
    fit = po.fit(po.model("y ~ g", data, family=family), seed=1)
    rates = fit.simulate({"g": [rare_level, "m"]}, kind="mean").to_numpy()
    assert np.quantile(rates[:, 0], 0.025) < 0.05 < np.quantile(rates[:, 0], 0.975)
    assert 0.1 < np.mean(rates[:, 0] > rates[:, 1]) < 0.5
    assert "direction" not in str(fit)


def test_separation_gives_finite_answer_and_note():
    x = np.linspace(-1, 1, 40)
    fit = po.fit(po.model("y ~ x", {"x": x, "y": x > 0}, family="bernoulli"), seed=1)
    assert fit.verdict.ok
    assert 0 < fit.draws()["x"].quantile(0.01) < fit.draws()["x"].max() < 1000
    assert "separation" in str(fit)


def test_levels_are_exchangeable():
    data = {"g": [*"a" * 50, *"b" * 20, *"cc"], "y": np.arange(72) % 2}
    priors = get_marginal_priors(po.model("y ~ 0 + g", data, family="bernoulli"))
    np.testing.assert_allclose([prior.std() for prior in priors.values()], priors["g[a]"].std())


def test_intercept_prior_is_printed_at_center():
    model = po.model("y ~ year", {"year": [2000, 2001, 2002, 2003], "y": [1.0, 3, 3, 1]})
    expected = "~ Normal(mean=2, sd=2.5)  (default, at the predictors' centre: year = 2001.5)"
    assert dict(model.prior_lines())["Intercept"] == expected


def test_user_prior_is_unaffected_by_defaults():
    model = po.model("mpg ~ wt + hp", load_table("mtcars"), priors={"wt": po.Normal(1, 2)})
    prior = get_marginal_priors(model)["wt"]
    assert (prior.mean(), prior.std()) == (1, 2)


def test_default_prior_of_another_formula_is_rejected():
    priors = po.model("mpg ~ wt + hp", load_table("mtcars")).priors
    with pytest.raises(po.PosterityError, match="another model"):
        po.model("mpg ~ hp + wt", load_table("mtcars"), priors=priors)


def test_conflict_is_printed_and_verdict_stays_ok():
    model = po.model("dist ~ speed", load_table("cars"))
    assert "conflict" not in str(po.fit(model, seed=1))
    # Refitting keeps the priors, which are then 20 times too narrow.
    fit = po.fit(model.refit(load_table("cars").eval("dist = dist + 100 * speed")), seed=1)
    assert "conflict with the default prior" in str(fit)
    assert fit.verdict.ok


@pytest.mark.parametrize("priors", [None, {"sigma": 1}, {"coefficients": po.Horseshoe()}], ids=str)
def test_update_recomputes_defaults(priors):
    is_on = np.arange(120) >= 30
    data = pd.DataFrame({"on": is_on * 1, "y": 5 + 495 * is_on + np.sin(np.arange(120))})
    updated = po.update(po.model("y ~ on", data[:30], priors=priors), data[30:])
    assert updated.priors == po.model("y ~ on", data, priors=priors).priors


def test_update_of_loaded_fit_recomputes_defaults(tmp_path):
    is_on = np.arange(120) >= 30
    data = pd.DataFrame({"on": is_on * 1, "y": 5 + 495 * is_on + np.sin(np.arange(120))})
    po.fit(po.model("y ~ on", data[:30]), seed=1).save(tmp_path / "first.nc")
    updated = po.update(po.load(tmp_path / "first.nc"), data[30:])
    assert updated.summary().loc["on", "mean"] == pytest.approx(495, abs=0.3)


def test_fold_defaults_ignore_held_out_rows():
    cars, is_held_out = load_table("cars"), np.arange(50) % 5 == 0
    model = po.model("dist ~ speed", cars.assign(dist=cars.dist + 1000 * is_held_out))
    training = held_out.remove_observations(model, is_held_out * 1.0)
    assert training.priors == po.model("dist ~ speed", cars[~is_held_out]).priors


def test_leave_future_out_defaults_ignore_later_rows():
    nile = load_table("nile")[:40]
    fit = po.fit(po.model("flow ~ rw1(1)", nile, time="year"), seed=1)
    past = leave_future_out._refit_without_rows(fit, np.arange(20, 40))
    assert past.model.priors == po.model("flow ~ rw1(1)", nile[:20], time="year").priors


def test_simulated_responses_keep_defaults():
    model = po.model("dist ~ speed", load_table("cars"))
    assert model.with_response(model.response * 100).priors == model.priors
    assert model.refit(load_table("cars")[:10]).priors == model.priors
