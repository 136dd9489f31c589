"""Every sampler against one closed form, and its settings, extension and advice."""

import warnings
from functools import cache, partial
from itertools import count

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import posterity as po
from posterity._utils.progress import Progress
from posterity.inference.samplers import SAMPLERS
from tests.support import MAX_Z_SCORE, compute_z_score, load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

CARS = load_table("cars")
KERNEL_SAMPLERS = ["gibbs", "mwg", "amwg", "afss"]
# Enough for an ESS of a few hundred.
DRAW_COUNTS = {"mwg": 4000, "amwg": 4000, "metropolis": 2500, "demetropolisz": 1500, "slice": 600}


def build_cars_model(b=100):
    return po.model("speed ~ dist", CARS, priors=po.NIG(0, 100, 3, b))


@cache
def fit_cars(sampler):
    tune = {} if sampler == "smc" else {"tune": 300}
    return po.fit(
        build_cars_model(), sampler=sampler, draws=DRAW_COUNTS.get(sampler, 400), seed=1, **tune
    )


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_sampler_matches_closed_form_and_rejects_neighbor(sampler):
    fit = fit_cars(sampler)
    assert fit.sampler == sampler.replace("auto", "exact")
    assert po.compare_exact(fit).problems == []
    wrong = po.compare_exact(fit, build_cars_model(b=170).exact())
    assert any("standard errors" in problem for problem in wrong.problems)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_log_posterior_and_deviance_match_scipy(sampler):
    fit = fit_cars(sampler)
    intercept, slope, sigma, variance = fit.chains.values[-1, -1]
    likelihood = stats.norm.logpdf(CARS["speed"], intercept + slope * CARS["dist"], sigma).sum()
    prior = stats.norm.logpdf([intercept, slope], 0, 10 * sigma).sum()
    prior += stats.invgamma.logpdf(variance, 3, scale=100) + np.log(variance)
    assert fit.deviance()[-1, -1] == pytest.approx(-2 * likelihood)
    assert fit.log_posterior()[-1, -1] == pytest.approx(likelihood + prior)


@pytest.mark.parametrize("sampler", [*KERNEL_SAMPLERS, "demetropolisz"])
def test_settings_take_effect(sampler):
    run_fit = partial(po.fit, build_cars_model(), sampler=sampler, chains=3, tune=30, seed=2)
    state = np.random.get_state()[1].copy()  # noqa: NPY002
    unthinned, thinned = run_fit(draws=74), run_fit(draws=37, thin=2, keep_warmup=True)
    np.testing.assert_array_equal(thinned.chains.values, unthinned.chains.values[:, 1::2])
    assert thinned.warmup.values.shape == (3, 30, 4)
    assert thinned.trace["warmup_posterior"].sizes["draw"] == 30
    assert unthinned.warmup is None
    distant_fit = run_fit(
        draws=4, init={"Intercept": 5000, "dist": 0, "sigma": 3000}, keep_warmup=True
    )
    assert (distant_fit.warmup["sigma"][:, 0] > 100).all()
    np.testing.assert_array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_initial_points_are_overdispersed():
    first = po.fit(
        build_cars_model(), sampler=po.MWG(scale=1e-9), chains=200, draws=1, tune=0, seed=1
    )
    assert (first.summary()["sd"] > 1.5 * build_cars_model().exact().summary()["sd"]).all()


@pytest.mark.parametrize("scale", [1e-5, 1e3])
def test_amwg_adapts_steps_and_mwg_does_not(scale):
    def measure_acceptance(sampler_class):
        return po.fit(
            build_cars_model(), sampler=sampler_class(scale), draws=300, seed=1
        ).run.details["acceptance"]

    assert measure_acceptance(po.AMWG) == pytest.approx(0.44, abs=0.06)
    assert abs(measure_acceptance(po.MWG) - 0.5) > 0.45


@pytest.mark.parametrize("sampler", ["amwg", "afss"])
def test_adaptation_ends_with_warmup(sampler):
    short, long = (
        po.fit(build_cars_model(), sampler=sampler, tune=125, draws=n, seed=1) for n in (4, 100)
    )
    assert short.run.state["tunings"] == long.run.state["tunings"]
    assert long.extend(60).run.state["tunings"] == long.run.state["tunings"]


def test_afss_samples_thin_ridge():
    model = po.model(
        "speed ~ dist", CARS.assign(dist=CARS["dist"] + 1e7), priors=po.NIG(0, 1e16, 3, 100)
    )
    fit = po.fit(model, sampler="afss", draws=400, seed=1)
    assert fit.draws().corr().loc["Intercept", "dist"] < -1 + 1e-9
    assert fit.verdict.ok
    assert po.compare_exact(fit).ok


@pytest.mark.parametrize("sampler", ["amwg", "demetropolisz"])
def test_interrupt_raises(sampler, monkeypatch):
    calls = count()

    def interrupt(self, stage, *_, **__):
        if stage == "Sampling" and next(calls) == 30:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "update", interrupt)
    with pytest.raises(KeyboardInterrupt):
        po.fit(build_cars_model(), sampler=sampler, tune=10, seed=1)


def test_gibbs_with_fixed_sigma_matches_closed_form():
    model = po.model("speed ~ dist", CARS, priors={"coefficients": po.Normal(0, 2), "sigma": 3})
    assert po.compare_exact(po.fit(model, sampler="gibbs", seed=1)).ok


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "afs"}, "Did you mean 'afss'"),
        ({"sampler": ["mwg", "afss"]}, "compare_samplers"),
        ({"sampler": "mwg(scale=-1)"}, "positive number"),
        ({"sampler": "afss(scale=1)"}, "Write it as afss"),
        ({"sampler": "hmc(target_accept=2)"}, "between 0 and 1"),
        ({"sampler": "smc", "thin": 2}, "no order to thin"),
        ({"sampler": "smc", "init": {"dist": 0}}, "starts from the prior"),
        ({"sampler": "exact", "keep_warmup": True}, "warm-up"),
        ({"sampler": "mwg", "keep_warmup": True, "tune": 0}, "no warm-up to keep"),
        ({"sampler": pm.BinaryGibbsMetropolis}, "cannot step"),
        ({"max_draws": 5000}, "caps a run to target_ess"),
        ({"target_ess": 500, "max_draws": 10}, "1000 or more"),
    ],
)
def test_invalid_setting_raises(options, message):
    with pytest.raises(po.PosterityError, match=message):
        po.fit(build_cars_model(), **options)


def test_sampler_rejects_unsupported_model():
    with pytest.raises(po.PosterityError, match="needs a conjugate linear model"):
        po.fit(po.model("speed ~ dist", CARS), sampler="gibbs")
    with pytest.raises(po.PosterityError, match="flat or Jeffreys"):
        po.fit(po.model("speed ~ dist", CARS, priors=po.Jeffreys()), sampler="smc")


def test_step_class_receives_options():
    step = partial(pm.Metropolis, scaling=1e-4, tune_interval=10**6)
    fit = po.fit(build_cars_model(), sampler=step, draws=50, tune=20, seed=1)
    assert fit.run.details["acceptance"] > 0.95
    assert "partial(pm.Metropolis, scaling=0.0001" in fit.run.runner


def test_population_step_method_runs():
    fit = po.fit(build_cars_model(), sampler=pm.DEMetropolis, chains=5, draws=20, tune=10, seed=1)
    assert fit.chains.values.shape == (5, 20, 4)


def test_built_steps_sample_discrete_variables():
    with pm.Model() as model:
        shifted = pm.Bernoulli("shifted", 0.3)
        pm.Normal("y", shifted, 1, observed=1.5)
        step = pm.BinaryGibbsMetropolis([shifted], compile_kwargs={"mode": "FAST_COMPILE"})
    fit = po.fit(model, sampler=step, draws=300, tune=10, seed=1)
    odds = 0.3 / 0.7 * np.exp(1)
    assert compute_z_score(fit.chains["shifted"], odds / (1 + odds)) < MAX_Z_SCORE
    assert compute_z_score(fit.chains["shifted"], 0.3) > MAX_Z_SCORE
    with pytest.raises(po.PosterityError, match="made for another model"):
        po.fit(build_cars_model(), sampler=step)


@pytest.mark.parametrize(
    "sampler", ["exact", "independence", "nuts", *KERNEL_SAMPLERS, "demetropolisz"]
)
def test_extend_keeps_draws_and_matches_closed_form(sampler):
    fit = fit_cars(sampler)
    draws, longer = fit.settings.draws, fit.extend()
    assert (longer.sampler, longer.settings.draws) == (sampler, 2 * draws)
    old, new = np.split(longer.chains.values, 2, axis=1)
    np.testing.assert_array_equal(old, fit.chains.values)
    assert not np.isin(new[:, 50:], old).any()
    assert {item.shape for item in longer.chains.stats.values()} <= {(4, 2 * draws)}
    assert po.compare_exact(longer).ok


def test_loaded_fit_keeps_warmup_and_extends_identically(tmp_path):
    fit = po.fit(build_cars_model(), sampler="afss", draws=50, tune=100, keep_warmup=True, seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded, longer = po.load(tmp_path / "fit.nc").extend(30), fit.extend(30)
    np.testing.assert_allclose(loaded.chains.values, longer.chains.values)
    np.testing.assert_array_equal(loaded.warmup.values, fit.warmup.values)
    assert po.diagnose(tmp_path / "fit.nc").advice == fit.verdict.advice


def test_extend_keeps_latent_walks():
    counts = load_table("discoveries").set_axis(["year", "count"], axis=1)[:20]
    fit = po.fit(po.model("count ~ rw1(1)", counts, family="poisson"), draws=100, seed=1)
    longer = fit.extend(50)
    assert fit.latent
    for name, array in fit.latent.items():
        assert longer.latent[name].shape[:2] == (4, 150)
        np.testing.assert_array_equal(longer.latent[name][:, :100], array)
    assert np.isfinite(longer.paths()["mean"]).all()


def test_target_ess_is_reached_or_reported():
    with warnings.catch_warnings(action="error"):
        fit = po.fit(build_cars_model(), sampler="amwg", target_ess=800, seed=1)
    assert 800 <= fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None) < 2400
    with pytest.warns(po.PosterityWarning, match="short of the target of 9,000"):
        capped = po.fit(
            build_cars_model(), sampler="gibbs", target_ess=9000, max_draws=1500, seed=1
        )
    assert capped.settings.draws == 1500
    assert run_advice(capped, "max_draws").summary()["ess_bulk"].min() >= 9000


def run_advice(fit, keywords, data=CARS):
    """Run the call in the advice that contains `keywords`, and return the new fit."""
    (advice,) = (item for item in fit.verdict.advice if keywords in item)
    scope = {"po": po, "fit": fit, "data": data}
    exec(advice.split("Run: ")[1], scope)
    return scope["fit"]


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        ({"sampler": "mwg"}, "Intercept and dist form a ridge"),
        ({"sampler": "amwg"}, "centring dist"),
        ({"sampler": "afss", "draws": 40}, "too short for"),
        ({"sampler": "gibbs", "tune": 0, "init": {"Intercept": 1e5}}, "Warm up for longer"),
        ({"sampler": "mwg(1e6)"}, "does not suit"),
        ({"sampler": "mwg(1e-4)"}, "Run: fit = po.fit(fit.model, sampler='a"),
        ({"sampler": "nuts(max_treedepth=1)", "draws": 300}, "Allow longer"),
        ({"sampler": "nuts(target_accept=0.05)", "draws": 300}, "target_accept=0.99"),
        ({"chains": 1}, "Take four"),
        ({"draws": 2}, "too short to judge"),
    ],
)
def test_advice_fixes_failed_fit(options, keywords):
    fit = po.fit(build_cars_model(), seed=1, **options)
    assert not fit.verdict.ok
    fixed_fit = run_advice(fit, keywords)
    assert fixed_fit.verdict.problems == []
    assert po.compare_exact(fixed_fit).ok


def test_tighter_prior_advice_fixes_separation():
    data = pd.DataFrame({"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]})
    vague = {"coefficients": po.Normal(0, 1000)}
    fit = po.fit(po.model("y ~ x", data, family="bernoulli", priors=vague), sampler="mwg", seed=1)
    fixed_fit = run_advice(fit, "tighter priors", data)
    assert fixed_fit.sampler == "mwg"
    assert fixed_fit.verdict.problems == []
