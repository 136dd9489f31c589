"""Each prior matches SciPy's distribution, on the scale on which it was written."""

from functools import cache

import numpy as np
import pytest
from scipy import stats

import posterity as po
from tests.reference.posteriors import (
    build_logistic_likelihood,
    compute_max_z_score,
    integrate_on_grid,
)
from tests.support import MAX_Z_SCORE, load_table

PRIORS = {
    po.Normal(0.1, 0.1): stats.norm(0.1, 0.1),
    po.Laplace(0.1, 0.05): stats.laplace(0.1, 0.05),
    po.StudentT(3, -0.1, 0.1): stats.t(3, -0.1, 0.1),
    po.Cauchy(0, 0.02): stats.cauchy(0, 0.02),
    po.Flat(): stats.uniform(-9, 18),
    po.HalfNormal(0.2): stats.halfnorm(0, 0.2),
    po.HalfCauchy(0.1): stats.halfcauchy(0, 0.1),
    po.HalfStudentT(4, 0.1): stats.t(4, 0, 0.1),
    po.Exponential(8): stats.expon(0, 1 / 8),
    po.Gamma(2, 12): stats.gamma(2, 0, 1 / 12),
    po.Gamma(0.5, 12): stats.gamma(0.5, 0, 1 / 12),
    po.InverseGamma(4, 0.5): stats.invgamma(4, 0, 0.5),
    po.Beta(2, 9): stats.beta(2, 9),
}


@cache
def build_mtcars_case(prior, sign=1):
    data = load_table("mtcars").eval(f"mpg = {sign} * mpg")
    priors = {"Intercept": po.Laplace(0, 10), "mpg": prior}
    model = po.model("vs ~ mpg", data, family="bernoulli", priors=priors)
    likelihood = build_logistic_likelihood(data["mpg"], data["vs"])
    slopes = np.linspace(-0.6, 1.8, 601)
    if prior.support != "real":
        slopes = np.append(np.geomspace(1e-11, 1e-3, 100, False), np.geomspace(1e-3, 1.8, 350))
    truth = integrate_on_grid(
        lambda a, b: likelihood(a, b) - abs(a) / 10 + PRIORS[prior].logpdf(b),
        {"Intercept": np.linspace(-35, 10, 301), "mpg": slopes},
    )
    return model, truth


# NUTS uses the same density, so one prior per support covers its own code.
NUTS_PRIORS = [po.Cauchy(0, 0.02), po.HalfNormal(0.2), po.Beta(2, 9)]


@pytest.mark.parametrize(
    ("prior", "sampler"),
    [(prior, "auto") for prior in PRIORS]
    + [pytest.param(prior, "nuts", marks=pytest.mark.slow) for prior in NUTS_PRIORS],
    ids=str,
)
def test_logistic_posterior_matches_quadrature(prior, sampler):
    model, truth = build_mtcars_case(prior)
    # NUTS samples a bounded slope on the logit scale, which bends its ridge with the intercept.
    fit = po.fit(model, sampler=sampler, seed=0, draws=8000 if sampler == "nuts" else 1000)
    assert fit.verdict.ok, fit.verdict
    assert compute_max_z_score(fit, truth) < MAX_Z_SCORE
    assert (
        compute_max_z_score(
            fit, build_mtcars_case(po.Normal(0.1, 0.1) if prior == po.Flat() else po.Flat())[1]
        )
        > MAX_Z_SCORE
    )


@pytest.mark.parametrize("prior", [prior for prior in PRIORS if prior.support != "real"], ids=str)
def test_positive_prior_constrains_sign(prior):
    model, truth = build_mtcars_case(prior, sign=-1)
    fit = po.fit(model, seed=0)
    assert (fit.sampler, fit.verdict.ok) == ("independence", True), fit
    assert fit.chains["mpg"].min() > 0
    assert compute_max_z_score(fit, truth) < MAX_Z_SCORE


def test_intercept_prior_applies_to_uncentered_intercept():
    data = load_table("mtcars")
    model = po.model(
        "vs ~ mpg", data, family="bernoulli", priors={"coefficients": po.Laplace(0, 1)}
    )
    likelihood = build_logistic_likelihood(data["mpg"], data["vs"])
    axes = {"Intercept": np.linspace(-18, 4, 331), "mpg": np.linspace(-0.2, 1, 301)}
    truth = integrate_on_grid(lambda a, b: likelihood(a, b) - abs(a) - abs(b), axes)
    assert compute_max_z_score(po.fit(model, seed=0), truth) < MAX_Z_SCORE
