import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from tests.support import MAX_Z_SCORE, compute_z_score


def test_sensitivity_fits_each_named_prior(nig_fit, cars):
    tight = po.NIG(0, {"Intercept": 100, "dist": 1e-6}, 3, 100)
    result = po.sensitivity(nig_fit.model, {"own": None, "tight": tight}, prob=0.9, seed=1)
    exact = po.model("speed ~ dist", cars, priors=tight).exact().marginal("dist")
    row = result.table.loc["tight", "dist"]
    assert compute_z_score(result.fits["tight"].chains["dist"], exact.mean) < MAX_Z_SCORE
    assert row["p_positive"] == pytest.approx(exact.distribution.sf(0))
    assert row["lower"] == result.fits["tight"].summary(0.9)["lower"]["dist"]
    assert (row["sign"], row["verdict"]) == ("unclear", "passed")
    assert "what can be said of the sign of dist" in repr(result)


def test_sensitivity_keeps_unspecified_priors(logistic_fit):
    result = po.sensitivity(
        logistic_fit, {"own": None, "wide": {"mpg": po.Laplace(0, 200)}}, seed=1
    )
    assert result.fits["wide"].model.priors["Intercept"] == po.Laplace(0, 100)
    assert result.headline.startswith("The priors agree")


def test_sensitivity_reports_invalid_prior_and_unconverged_fit(logistic_fit):
    with pytest.raises(po.PosterityError, match=r"named 'odd'.*Did you mean 'mpg'"):
        po.sensitivity(logistic_fit, {"odd": {"mgp": po.Normal(0, 1)}})
    with pytest.warns(po.PosterityWarning, match="own: The chains did not pass"):
        result = po.sensitivity(logistic_fit, {"own": None}, draws=20, seed=1)
    assert set(result.table["verdict"]) == {"failed"}


@pytest.mark.parametrize(
    ("prior", "finding"),
    [
        (po.Normal(0, 100), ""),
        (po.Normal(3, 0.2), "prior and data may conflict"),
        (po.Normal(0, 0.01), "the prior may dominate"),
    ],
)
def test_power_scaling_matches_arviz(prior, finding):
    rows = pd.DataFrame({"y": np.linspace(-1, 1, 20)})
    fit = po.fit(po.model("y ~ 1", rows, priors={"Intercept": prior, "sigma": 1}), seed=1)
    draws, row = fit.chains["Intercept"], po.power_scaling(fit).loc["Intercept"]
    log_densities = {
        "prior": stats.norm.logpdf(draws, prior.mean, prior.sd),
        "likelihood": stats.norm.logpdf(draws[..., None], rows["y"]).sum(axis=-1),
    }
    groups = {f"log_{name}": {"term": values} for name, values in log_densities.items()}
    trace = az.from_dict({"posterior": {"Intercept": draws}, **groups})
    for name in log_densities:
        expected = az.psense(trace, group=name)["Intercept"].item()
        assert row[name] == pytest.approx(expected, rel=0.1, abs=1e-3)
    assert row["finding"] == finding


def test_predictive_check_detects_overdispersion():
    rows = pd.DataFrame({"y": np.random.default_rng(0).negative_binomial(1, 0.2, 200)})
    misspecified, well_specified = (
        po.predictive_check(po.fit(po.model("y ~ 1", rows, family=family), seed=1))
        for family in ("poisson", "negative_binomial")
    )
    assert well_specified.ok
    assert "sd is too high" in misspecified.headline
    assert "share of zeros is too high" in misspecified.headline


def test_posterior_predictive_matches_closed_form(nig_fit):
    check = po.predictive_check(nig_fit, {"first": lambda y: y[0]})
    exact = nig_fit.model.exact().predictive().distribution
    assert stats.kstest(exact.cdf(check.simulated)[:, 0], "uniform").pvalue > 1e-4
    assert check.table.loc["first", "p"] == pytest.approx(exact.sf(4)[0], abs=0.03)


def test_prior_predictive_matches_nig_marginal(nig_fit, cars):
    simulated = po.predictive_check(nig_fit.model, seed=1).simulated[:, -1]
    scale = np.sqrt(100 / 3 * (1 + 100 + 100 * cars["dist"].iloc[-1] ** 2))
    assert stats.kstest(simulated, stats.t(6, 0, scale).cdf).pvalue > 1e-4
    assert stats.kstest(simulated, stats.t(6, 0, 2 * scale).cdf).pvalue < 1e-4
    with pytest.raises(po.PosterityError, match="improper"):
        po.predictive_check(nig_fit.model.refit(cars, po.Jeffreys()))


@pytest.mark.parametrize(("walk", "variance"), [("rw1", 10), ("rw2", 285 + 100)])
def test_prior_predictive_walk_variance_across_gaps(walk, variance):
    rows = pd.DataFrame({"t": [0, 1, 4, 10], "y": [50.0, 51, 49, 50]})
    priors = {"Intercept": po.Normal(0, 1), "sigma": 1, "sigma_rw": 1}
    priors |= {"trend": po.Normal(0, 1)} if walk == "rw2" else {}
    model = po.model(f"y ~ {walk}(1)", rows, time="t", priors=priors)
    final_values = np.concatenate(
        [po.predictive_check(model, seed=seed).simulated[:, -1] for seed in range(10)]
    )
    assert compute_z_score(final_values[None], np.sqrt(variance + 2), "sd") < MAX_Z_SCORE


def test_predictive_check_of_walk_includes_autocorrelation(walk_fit):
    check = po.predictive_check(walk_fit)
    assert check.table.loc["autocorrelation", "ok"]
    assert check.simulated.shape == (500, 40)


def test_sensitivity_inherits_draw_count_and_seed(nig_fit):
    fit = po.fit(nig_fit.model, draws=700, seed=5)
    result = po.sensitivity(fit, {"own": None}, parameters=pd.Index(["dist", "dist"]))
    assert result.fits["own"].draws().equals(fit.draws())
    assert result.parameters == ("dist",)
    assert "only one prior" in result.headline
    with pytest.raises(po.PosterityError, match="Did you mean 'draws'"):
        po.sensitivity(fit, {"own": None}, draw=100)
