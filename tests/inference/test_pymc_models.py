"""Sampling a user's PyMC model, whose scales and modes are unknown."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import posterity as po
from tests.reference.posteriors import compute_max_z_score, integrate_on_grid
from tests.support import MAX_Z_SCORE, ROOT, compute_z_score, load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
STANDARD_ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def build_eight_schools(is_centered):
    with pm.Model() as model:
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
        if is_centered:
            theta = pm.Normal("theta", mu, tau, shape=8)
        else:
            theta = pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
        pm.Normal("y", theta, STANDARD_ERRORS, observed=EFFECTS)
    return model


def integrate_eight_schools():
    def log_density(mu, tau):
        pairs = zip(EFFECTS, STANDARD_ERRORS, strict=True)
        likelihood = sum(
            stats.norm.logpdf(y, mu, np.hypot(tau, standard_error)) for y, standard_error in pairs
        )
        return likelihood - (mu / 5) ** 2 / 2 - np.log1p((tau / 5) ** 2)

    return integrate_on_grid(
        log_density, {"mu": np.linspace(-14, 22, 200), "tau": np.geomspace(1e-3, 99, 300)}
    )


def build_bimodal_model():
    """Three tenths of the mass lie at -20, forty sds from the rest."""
    with pm.Model() as model:
        x = pm.Normal("x", 0, 20)
        mixture = pm.NormalMixture.dist(w=[0.3, 0.7], mu=[-20, 20], sigma=[1, 1])
        pm.Potential("peaks", pm.logp(mixture, x))
    return model


def test_distant_modes_are_found_and_weighted():
    fit = po.fit(build_bimodal_model(), seed=0)
    assert fit.verdict.ok
    assert "2 modes" in " ".join(fit.verdict.notes)
    assert compute_z_score(1.0 * (fit.chains["x"] < 0), 0.3) < MAX_Z_SCORE


def test_nuts_in_one_of_two_modes_fails_verdict():
    fit = po.fit(build_bimodal_model(), sampler="nuts", init={"x": 20}, seed=0)
    assert fit.summary()["r_hat"].max() < 1.01
    assert not fit.verdict.ok
    assert "2 modes" in " ".join(fit.verdict.problems)


@pytest.mark.parametrize("sampler", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_noncentered_eight_schools_matches_quadrature(sampler):
    resolved_sampler = po.NUTS(target_accept=0.98) if sampler == "nuts" else sampler
    fit = po.fit(build_eight_schools(is_centered=False), sampler=resolved_sampler, seed=0)
    assert fit.verdict.ok, fit.verdict
    assert compute_max_z_score(fit, integrate_eight_schools()) < MAX_Z_SCORE


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_centered_eight_schools_matches_or_fails_verdict(seed):
    fit = po.fit(build_eight_schools(is_centered=True), seed=seed)
    if fit.verdict.ok:
        assert compute_max_z_score(fit, integrate_eight_schools()) < MAX_Z_SCORE
    else:
        # Every seed may fail, but only on a symptom of the funnel.
        failed_checks = {check.name for check in fit.verdict.checks if check.passed is False}
        assert "tau" in fit.verdict.faulty or failed_checks & {"Divergences", "Energy (BFMI)"}


def test_independence_rejects_funnel():
    with pytest.raises(po.PosterityError, match=r"funnel.*nuts"):
        po.fit(
            build_eight_schools(is_centered=True), sampler=po.Independence(fall_back=False), seed=0
        )


@pytest.mark.parametrize("sampler", ["auto", pytest.param("nuts", marks=pytest.mark.slow)])
def test_simplex_keeps_coordinates_and_deterministics(sampler):
    with pm.Model(coords={"colour": ["red", "green", "blue"]}) as model:
        probabilities = pm.Dirichlet("shares", np.ones(3), dims="colour")
        pm.Deterministic("odds", probabilities[0] / probabilities[1])
        pm.Deterministic("total", probabilities.sum())
        pm.Deterministic("red_wins", probabilities[0] > 0.5)
        pm.Multinomial("counts", 20, probabilities, observed=[12, 6, 2])
    fit = po.fit(model, sampler=sampler, seed=0)
    assert fit.verdict.ok, fit.verdict
    assert fit.trace["posterior"]["shares"].dims == ("chain", "draw", "colour")
    expected = {"shares[red]": 13 / 23, "shares[blue]": 3 / 23, "odds": 13 / 6}
    for label, mean in (expected | {"red_wins": stats.beta(13, 10).sf(0.5)}).items():
        assert compute_z_score(fit.chains[label], mean) < MAX_Z_SCORE, label


@pytest.mark.parametrize("seed", range(2))
def test_cauchy_tail_along_one_axis(seed):
    with pm.Model() as model:
        pm.Cauchy("wild", 0, 1)
        pm.Normal("tame", shape=8)
    fit = po.fit(model, sampler=po.Independence(fall_back=False), seed=seed)
    assert fit.verdict.ok, fit.verdict
    assert (
        compute_z_score(1.0 * (np.abs(fit.chains["wild"]) > 30), 2 * stats.cauchy.sf(30))
        < MAX_Z_SCORE
    )


def test_bound_depending_on_another_variable():
    with pm.Model() as model:
        upper = pm.Gamma("top", 3, 1)
        pm.Uniform("x", 0, upper)
    fit = po.fit(model, init={"top": 2, "x": 1.5}, seed=0)
    assert fit.verdict.ok, fit.verdict
    assert (fit.chains["x"] < fit.chains["top"]).all()
    assert compute_z_score(fit.chains["x"], 1.5) < MAX_Z_SCORE


def test_set_data_applies_to_next_fit():
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mean"), 1, observed=pm.Data("seen", np.zeros(4)))
        for level in (0, 50):
            pm.set_data({"seen": np.full(4, level)})
            assert compute_z_score(po.fit(model, seed=0).chains["mean"], level) < MAX_Z_SCORE


def test_to_pymc_has_same_posterior():
    formula_model = po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100))
    fit, exact = po.fit(formula_model.to_pymc(), seed=0), formula_model.exact().summary()
    assert fit.verdict.ok
    for label, exact_label in (("beta[dist]", "dist"), ("sigma2", "sigma2")):
        for statistic in ("mean", "sd"):
            assert (
                compute_z_score(fit.chains[label], exact.loc[exact_label, statistic], statistic)
                < MAX_Z_SCORE
            )


def test_fit_leaves_enclosing_model_unchanged():
    with pm.Model() as outer:
        priors = {"coefficients": po.StudentT(7, 0, 30), "sigma": po.Gamma(2, 1)}
        assert po.fit(
            po.model("speed ~ dist", load_table("cars"), priors=priors), seed=0
        ).verdict.ok
    assert not outer.named_vars


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: None, "no free variable"),
        (lambda: pm.Poisson("count", 3), "count.* discrete"),
        (lambda: pm.Gamma("y", pm.HalfNormal("a"), 1, observed=[-1.0]), "density is zero"),
    ],
)
def test_unsupported_model_raises(build, message):
    with pm.Model() as model:
        build()
    with pytest.raises(po.PosterityError, match=message):
        po.fit(model, seed=0)


def test_repeated_coordinates_get_distinct_labels(tmp_path):
    with pm.Model(coords={"group": ["a", "a", "b"]}) as model:
        pm.Normal("mu", np.array([-50.0, 0, 50]), 1, dims="group")
    fit = po.fit(model, seed=0)
    fit.save(tmp_path / "fit.nc")
    released_path = ROOT / "tests" / "workflows" / "saved" / "pymc" / "format1_repeated_coords.nc"
    for result in (fit, po.load(tmp_path / "fit.nc"), po.load(released_path)):
        expected = {"mu[a]": -50, "mu[a#2]": 0, "mu[b]": 50}
        assert list(result.verdict.statistics.index) == list(expected)
        assert result.summary()["mean"].to_dict() == pytest.approx(expected, abs=1)


def test_compound_step_is_checked_in_fit_and_trace():
    with pm.Model() as model:
        first, second = pm.Normal("first"), pm.Normal("second")
        steps = [pm.NUTS([first], max_treedepth=1), pm.NUTS([second])]
        trace = pm.sample(50, tune=50, chains=2, cores=1, step=steps, random_seed=0, quiet=True)
    fit = po.fit(model, sampler=steps, draws=50, tune=50, chains=2, seed=0)
    for verdict in (po.diagnose(trace), fit.verdict):
        assert verdict.table.loc["Tree depth", "result"] == "failed"
        assert "Energy (BFMI)" in verdict.table.index
