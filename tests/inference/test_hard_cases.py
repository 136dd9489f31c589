"""Posteriors far from Normal. `auto` samples each correctly, and no wrong fit passes."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit

import posterity as po
from tests.reference.posteriors import (
    build_local_level_likelihood,
    build_logistic_likelihood,
    build_sinh_axis,
    build_weighted_marginals,
    compute_max_z_score,
    integrate_on_grid,
)
from tests.support import MAX_Z_SCORE, load_table

WALK = "sigma_rw[Intercept]"


def build_logistic_case(x, y, prior, log_prior, half_width):
    model = po.model(
        "y ~ x", pd.DataFrame({"x": x, "y": y}), family="bernoulli", priors={"coefficients": prior}
    )
    likelihood, axis = (
        build_logistic_likelihood(x, y),
        build_sinh_axis(0, half_width / 20, half_width),
    )
    axes = {"Intercept": axis, "x": axis}
    return model, integrate_on_grid(
        lambda a, b: likelihood(a, b) + log_prior(a) + log_prior(b), axes
    )


def build_separation_normal():
    x = np.linspace(-2, 2, 20)
    return build_logistic_case(x, x > 0.3, po.Normal(0, 2.5), lambda b: -((b / 2.5) ** 2) / 2, 15)


def build_separation_laplace():
    x, y = [-2, -1, 1, 2], [0, 0, 1, 1]
    return build_logistic_case(x, y, po.Laplace(0, 100), lambda b: -abs(b) / 100, 1500)


def build_rare_events():
    x = np.random.default_rng(0).normal(size=150)
    y = np.isin(np.arange(150), [3, 40])
    return build_logistic_case(x, y, po.Normal(0, 10), lambda b: -((b / 10) ** 2) / 2, 15)


def build_separation_5d():
    rng = np.random.default_rng(1)
    matrix = np.column_stack([np.ones(14), rng.normal(size=(14, 4))])
    y = matrix @ [0.2, 1, -1, 0.5, 0] > 0
    data = pd.DataFrame(matrix[:, 1:], columns=list("abcd")).assign(y=y)
    model = po.model("y ~ .", data, family="bernoulli", priors={"coefficients": po.Laplace(0, 100)})
    # The signs of the two strong slopes are all but certain, which saves three draws in four.
    points = rng.laplace(0, 100, (1_500_000, 5))
    points[:, 1:3] = np.abs(points[:, 1:3]) * [1, -1]
    margins = points @ (matrix.T * (2 * y - 1))
    possible = margins.min(axis=1) > -20
    log_weights = log_expit(margins[possible]).sum(axis=1)
    return model, build_weighted_marginals(points[possible], log_weights, model.labels)


def build_zero_event_level_cauchy():
    """The data set no lower limit, so the posterior keeps the prior's tail along one axis."""
    rng = np.random.default_rng(8)
    data = pd.DataFrame(rng.normal(size=(16, 3)), columns=list("abc")).assign(x=np.arange(16) < 5)
    matrix = np.column_stack([np.ones(16), data]).astype(float)
    y = (rng.random(16) < 0.5) & ~data["x"].to_numpy()
    priors = {"coefficients": po.Cauchy(0, 2.5)}
    model = po.model("y ~ .", data.astype(float).assign(y=y), family="bernoulli", priors=priors)
    widths = [0.5, 0.5, 0.5, 0.5, 5]
    points = widths * rng.standard_cauchy((300_000, 5))
    ratios = np.log1p((points / widths) ** 2) - np.log1p((points / 2.5) ** 2)
    log_weights = log_expit(points @ (matrix.T * (2 * y - 1))).sum(axis=1) + ratios.sum(axis=1)
    return model, build_weighted_marginals(points, log_weights, model.labels)


def build_half_cauchy_tail():
    """A twentieth of the mass lies two hundred prior scales out, where the likelihood rises."""
    x, y = [-0.002, 0.003], [0, 1]
    priors = {"Intercept": po.Normal(3, 0.1), "x": po.HalfCauchy(5)}
    model = po.model("y ~ x", {"x": x, "y": y}, family="bernoulli", priors=priors)
    likelihood = build_logistic_likelihood(x, y)
    axes = {"Intercept": np.linspace(2.4, 3.6, 100), "x": np.geomspace(1e-4, 1e8, 600)}
    return model, integrate_on_grid(
        lambda a, b: likelihood(a, b) - 50 * (a - 3) ** 2 - np.log1p((b / 5) ** 2), axes
    )


def build_local_level_case(y, scale):
    priors = {"Intercept": po.Normal(y[0], 5 * scale)}
    priors |= {"sigma": po.HalfNormal(scale), "sigma_rw": po.HalfNormal(scale)}
    likelihood = build_local_level_likelihood(y, y[0], 5 * scale)
    axis = 4 * scale * np.linspace(0.0005, 1, 240) ** 3
    truth = integrate_on_grid(
        lambda s, t: likelihood(s, t) - (s**2 + t**2) / (2 * scale**2), {"sigma": axis, WALK: axis}
    )
    return po.model("y ~ rw1(1)", pd.DataFrame({"y": y}), priors=priors), truth


def build_nile():
    return build_local_level_case(load_table("nile")["flow"].to_numpy(float), 200)


def build_short_series():
    return build_local_level_case(np.array([1.0, 1.8, 1.1, 2.9, 2.4]), 2)


def build_constant_level():
    return build_local_level_case(np.random.default_rng(2).normal(size=80), 1)


def build_noiseless_walk():
    return build_local_level_case(np.random.default_rng(3).normal(size=80).cumsum(), 1)


def build_seasonal_series():
    """A cycle is either noise about a level or a level that drifts: two modes."""
    noise = np.random.default_rng(4).normal(size=96)
    return build_local_level_case(np.sin(2 * np.pi * np.arange(96) / 6.3) + 0.2 * noise, 1)


def build_prior_data_conflict():
    """Either the prior's mean is right and all is noise, or the data's is: two modes."""
    y = 10 + np.random.default_rng(5).normal(size=8)
    priors = {"Intercept": po.Normal(0, 1.7), "sigma": po.HalfCauchy(5)}

    def log_density(mean, sigma):
        squares = sum((value - mean) ** 2 for value in y)
        prior = -((mean / 1.7) ** 2) / 2 - np.log1p((sigma / 5) ** 2)
        return prior - len(y) * np.log(sigma) - squares / (2 * sigma**2)

    axes = {"Intercept": np.linspace(-9, 14, 800), "sigma": np.geomspace(0.1, 200, 400)}
    return po.model("y ~ 1", pd.DataFrame({"y": y}), priors=priors), integrate_on_grid(
        log_density, axes
    )


def build_leverage_outliers():
    """Student's t can follow the many points or the far few: two modes."""
    rng = np.random.default_rng(6)
    x = np.append(rng.normal(size=24), rng.normal(7, 0.2, 5))
    y = np.append(x[:24], np.zeros(5)) + rng.normal(0, 0.3, 29)
    priors = {"x": po.Normal(0, 5), "sigma": po.HalfNormal(2), "nu": 2}
    model = po.model("y ~ 0 + x", {"x": x, "y": y}, family="student_t", priors=priors)

    def log_density(slope, sigma):
        residuals = ((t - slope * v) / sigma for v, t in zip(x, y, strict=True))
        likelihood = -1.5 * sum(np.log1p(residual**2 / 2) for residual in residuals) - 29 * np.log(
            sigma
        )
        return likelihood - (slope / 5) ** 2 / 2 - (sigma / 2) ** 2 / 2

    axes = {"x": np.linspace(-0.5, 1.8, 700), "sigma": np.geomspace(0.05, 4, 200)}
    return model, integrate_on_grid(log_density, axes)


def build_near_poisson_counts():
    """The negative binomial's phi has a long flat tail, where the counts are Poisson."""
    y = np.random.default_rng(7).negative_binomial(8, 0.7, 20)
    priors = {"Intercept": po.Normal(0, 3), "phi": po.HalfCauchy(5)}
    model = po.model("y ~ 1", {"y": y}, family="negative_binomial", priors=priors)

    def log_density(log_mean, phi):
        likelihood = sum(stats.nbinom.logpmf(k, phi, phi / (phi + np.exp(log_mean))) for k in y)
        return likelihood - (log_mean / 3) ** 2 / 2 - np.log1p((phi / 5) ** 2)

    axes = {"Intercept": np.linspace(0, 2.5, 150), "phi": np.geomspace(0.1, 1e6, 250)}
    return model, integrate_on_grid(log_density, axes)


def build_zero_residual_df():
    """A line through two points fits exactly, yet sigma's posterior stays near its prior."""
    x, y = np.array([3.17, 3.57]), np.array([15.8, 15.0])
    priors = {"coefficients": po.Normal(0, 20), "sigma": po.Exponential(2.5)}
    spectrum, basis = np.linalg.eigh(400 * (1 + np.outer(x, x)))

    def log_density(sigma):
        variances = spectrum + sigma[:, None] ** 2
        return -2.5 * sigma - (np.log(variances) + (y @ basis) ** 2 / variances).sum(axis=1) / 2

    truth = integrate_on_grid(log_density, {"sigma": np.geomspace(1e-5, 6, 500)})
    return po.model("y ~ x", {"x": x, "y": y}, priors=priors), truth


CASES = [
    *(build_separation_normal, build_separation_laplace, build_rare_events, build_separation_5d),
    *(
        build_nile,
        build_short_series,
        build_constant_level,
        build_noiseless_walk,
        build_seasonal_series,
    ),
    *(build_prior_data_conflict, build_leverage_outliers, build_near_poisson_counts),
    *(build_zero_residual_df, build_zero_event_level_cauchy, build_half_cauchy_tail),
]


@cache
def get_case(case):
    return case()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("seeds", [range(2), pytest.param(range(2, 20), marks=pytest.mark.slow)])
def test_auto_matches_reference(case, seeds):
    model, truth = get_case(case)
    for seed in seeds:
        fit = po.fit(model, seed=seed)
        assert fit.verdict.ok, (seed, fit.verdict)
        assert compute_max_z_score(fit, truth) < MAX_Z_SCORE, seed


def test_reference_rejects_neighboring_posterior():
    perturbed, _ = build_local_level_case(load_table("nile")["flow"].to_numpy(float), 60)
    assert compute_max_z_score(po.fit(perturbed, seed=0), get_case(build_nile)[1]) > MAX_Z_SCORE


@pytest.mark.parametrize(
    "case", [build_seasonal_series, build_prior_data_conflict, build_leverage_outliers]
)
def test_verdict_reports_two_modes(case):
    assert "has 2 modes" in " ".join(po.fit(get_case(case)[0], seed=0).verdict.notes)


NUTS_SEEDS = range(3)


@cache
def compute_nuts_errors(case):
    """Return the error, in standard errors, of each seed whose verdict passes."""
    model, truth = get_case(case)
    fits = {seed: po.fit(model, sampler="nuts", seed=seed) for seed in NUTS_SEEDS}
    return {seed: compute_max_z_score(fit, truth) for seed, fit in fits.items() if fit.verdict.ok}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
@pytest.mark.parametrize("case", CASES)
def test_nuts_matches_reference_or_fails_verdict(case):
    for seed, error in compute_nuts_errors(case).items():
        assert error < MAX_Z_SCORE, seed


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_nuts_passes_a_third_of_verdicts():
    pass_counts = {case.__name__: len(compute_nuts_errors(case)) for case in CASES}
    assert sum(pass_counts.values()) >= len(CASES) * len(NUTS_SEEDS) / 3, pass_counts


@pytest.mark.slow
@pytest.mark.parametrize(("columns", "scale"), [(30, 1), (30, 100), (30, 0.1), (100, 1)])
def test_high_dimensional_logistic_matches_pymc(columns, scale):
    import pymc as pm

    rng = np.random.default_rng(columns)
    matrix = np.column_stack([np.ones(200), rng.normal(size=(200, columns))])
    y = rng.binomial(1, expit(matrix[:, 1:4] @ [1, -1, 0.5]))
    with pm.Model():
        beta = pm.Laplace("beta", 0, pm.Data("scale", float(scale)), shape=columns + 1)
        pm.Bernoulli("y", logit_p=pm.Data("X", matrix) @ beta, observed=pm.Data("outcome", y))
        trace = pm.sample(5000, chains=4, nuts_sampler="nutpie", random_seed=0, progressbar=False)
    points = trace["posterior"]["beta"].to_numpy()[:, ::4].reshape(-1, columns + 1)
    data = pd.DataFrame(matrix[:, 1:]).add_prefix("x").assign(y=y)
    priors = {"coefficients": po.Laplace(0, scale)}
    model = po.model("y ~ .", data, family="bernoulli", priors=priors)
    truth = build_weighted_marginals(points, np.zeros(len(points)), model.labels)
    for seed in range(3):
        fit = po.fit(model, seed=seed)
        assert fit.verdict.ok, (seed, fit.verdict)
        assert compute_max_z_score(fit, truth) < MAX_Z_SCORE, seed
