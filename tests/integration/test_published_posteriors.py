"""Published posteriors, reproduced with every applicable sampler."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.reference.posteriors import (
    build_local_level_likelihood,
    compute_max_z_score,
    integrate_on_grid,
)
from tests.support import MAX_Z_SCORE, compute_z_score, load_reference, load_table

# NUTS compiles once for each model structure, so the default run keeps to cars and mtcars.
SLOW_NUTS = pytest.param("nuts", marks=pytest.mark.slow)


def fit_and_check(model, sampler):
    fit = po.fit(model, sampler=sampler, seed=1)
    assert fit.sampler == sampler
    assert fit.verdict.ok, fit.verdict
    return fit


def assert_moments(fit, expected, reference_ess=np.inf, rounding=0.0):
    """`reference_ess` is that of `expected`, and `rounding` the error of its printed digits."""
    for label, moments in expected.items():
        error = np.hypot(moments["sd"] / np.sqrt(reference_ess), rounding * moments["sd"])
        for statistic in ("mean", "sd"):
            z_score = compute_z_score(fit.chains[label], moments[statistic], statistic, error)
            assert z_score < MAX_Z_SCORE, (label, statistic)


@pytest.mark.parametrize("sampler", ["exact", "independence", "nuts"])
def test_cars_under_nig(sampler):
    fit = fit_and_check(
        po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100)), sampler
    )
    assert po.compare_exact(fit).ok
    expected = {
        "Intercept": {"mean": 8.277553045, "sd": 0.9819223155},
        "dist": {"mean": 0.16567686, "sd": 0.01964803419},
    }
    assert_moments(fit, expected)
    assert compute_z_score(fit.chains["sigma2"], 12.56865236) < MAX_Z_SCORE
    assert compute_z_score(fit.chains["sigma2"], 9.958776) > MAX_Z_SCORE  # least squares


@pytest.mark.parametrize("sampler", ["independence", "nuts"])
def test_mtcars_under_laplace(sampler):
    priors = {"coefficients": po.Laplace(0, 100)}
    fit = fit_and_check(
        po.model("vs ~ mpg", load_table("mtcars"), family="bernoulli", priors=priors), sampler
    )
    expected = {"Intercept": {"mean": -10.28, "sd": 3.519}, "mpg": {"mean": 0.5027, "sd": 0.1756}}
    assert_moments(fit, expected, rounding=0.001)
    assert compute_z_score(fit.chains["mpg"], 0.4304) > MAX_Z_SCORE  # maximum likelihood


@pytest.mark.parametrize("sampler", ["independence", SLOW_NUTS])
def test_nile_matches_quadrature(sampler):
    nile, expected = load_table("nile"), load_reference("nile_local_level")
    priors = {"Intercept": po.Normal(0, 1e7**0.5), "sigma": po.Flat(), "sigma_rw": po.Flat()}
    likelihood = build_local_level_likelihood(nile["flow"], 0, 1e7**0.5)
    published = np.sqrt([[expected["observation_variance"]], [expected["level_variance"]]])
    assert likelihood(*published) - 50 * np.log(2 * np.pi) == pytest.approx(
        expected["loglik_initial_mean_0_variance_1e7"], abs=1e-3
    )
    axis = np.linspace(0.5, 220, 200)
    truth = integrate_on_grid(likelihood, {"sigma": axis, "sigma_rw[Intercept]": axis})
    fit = fit_and_check(po.model("flow ~ rw1(1)", nile, time="year", priors=priors), sampler)
    assert compute_max_z_score(fit, truth) < MAX_Z_SCORE


@pytest.mark.parametrize("sampler", ["exact", "independence", SLOW_NUTS])
@pytest.mark.parametrize("name", ["Longley", "Norris"])
def test_nist(name, sampler):
    expected = load_reference("nist")[name]
    model = po.model(expected["formula"], load_table(expected["file"][:-4]), priors=po.Jeffreys())
    fit = fit_and_check(model, sampler)
    assert po.compare_exact(fit).ok
    for label, estimate in zip(fit.labels, expected["estimate"].values(), strict=False):
        assert compute_z_score(fit.chains[label], estimate) < MAX_Z_SCORE


def parse_prior(spec):
    kinds = {"flat": po.Flat, "half_cauchy": po.HalfCauchy, "normal": po.Normal}
    kinds["half_normal"] = po.HalfNormal
    numbers = {name: value for name, value in spec.items() if not isinstance(value, str)}
    return kinds[spec["dist"]](**numbers)


@pytest.mark.parametrize("sampler", ["independence", SLOW_NUTS])
@pytest.mark.parametrize("name", ["kidiq", "earnings", "sblrc"])
def test_posteriordb(name, sampler):
    cases = [
        case for case in load_reference("posteriordb").values() if case["file"] == f"{name}.csv"
    ]
    assert cases
    for expected in cases:
        priors = {key: parse_prior(spec) for key, spec in expected["priors"].items()}
        fit = fit_and_check(po.model(expected["formula"], load_table(name), priors=priors), sampler)
        assert_moments(fit, expected["parameters"], reference_ess=10_000)


def simulate_ill_conditioned_columns(row_count=300):
    """Return columns and a map to tiny, huge, offset and correlated (0.9999995) ones."""
    rng = np.random.default_rng(0)
    standard = rng.normal(size=(row_count, 4))
    mixing = np.diag([1e-8, 1e9, 1.0, 1e-3])
    mixing[2, 3] = 1
    return standard, mixing, np.array([0, 5e9, 1e6, 1e6]), rng


@pytest.mark.parametrize("sampler", ["independence", SLOW_NUTS])
@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_posterior_is_invariant_to_ill_conditioning(family, sampler):
    standard, mixing, centers, rng = simulate_ill_conditioned_columns()
    y = standard @ [1, -0.5, 0.5, 0] + rng.logistic(size=len(standard))
    fits = []
    for matrix in (standard, standard @ mixing + centers):
        data = pd.DataFrame(matrix, columns=list("abcd")).assign(
            y=y if family == "gaussian" else y > 0
        )
        priors = {"coefficients": po.Flat()}
        fits.append(fit_and_check(po.model("y ~ .", data, family=family, priors=priors), sampler))
    slopes = fits[1].chains.values[..., 1:5] @ mixing.T
    for index, (_, row) in enumerate(fits[0].summary().loc[list("abcd")].iterrows()):
        for statistic in ("mean", "sd"):
            assert (
                compute_z_score(slopes[..., index], row[statistic], statistic, row["mcse_mean"])
                < MAX_Z_SCORE
            )


@pytest.mark.parametrize("family", ["gaussian", "bernoulli"])
def test_default_priors_with_ill_conditioned_columns(family):
    standard, mixing, centers, rng = simulate_ill_conditioned_columns()
    y = standard[:, 3] + rng.logistic(size=len(standard))
    data = pd.DataFrame(standard @ mixing + centers, columns=list("abcd"))
    model = po.model("y ~ .", data.assign(y=y if family == "gaussian" else y > 0), family=family)
    row = fit_and_check(model, "independence").summary(0.999).loc["d"]
    assert 300 < row["lower"] < 1000 < row["upper"]


@pytest.mark.parametrize("sampler", ["exact", "independence", "nuts"])
@pytest.mark.parametrize("rows", [0, 1])
def test_proper_prior_with_zero_or_one_row(rows, sampler):
    model = po.model("speed ~ dist", load_table("cars")[:rows], priors=po.NIG(1, 2, 5, 4))
    assert po.compare_exact(fit_and_check(model, sampler)).ok


@pytest.mark.parametrize("sampler", ["exact", "independence", SLOW_NUTS])
def test_more_columns_than_rows(sampler):
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(4, 9))).add_prefix("x")
    model = po.model("x0 ~ .", data, priors=po.NIG(0, 1, 6, 4))
    assert po.compare_exact(fit_and_check(model, sampler)).ok
