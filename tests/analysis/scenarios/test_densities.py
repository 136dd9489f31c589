"""Scores compared with SciPy densities and with brute-force integration."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import posterity as po
from posterity.numerics.quadrature import compute_log_integrals
from tests.support import MAX_Z_SCORE


def build_design_matrix(table):
    return np.column_stack([np.ones(len(table)), table["a"], table["b"]])


def fit_model(formula, table, priors=None, **options):
    return po.fit(po.model(formula, table, priors=priors, **options), seed=1)


def compute_scores(fit, scenarios, **options):
    return po.score(fit, scenarios, **options).table["log_likelihood"].to_numpy()


def build_nig_predictive(X, y, precision, a, b):
    V = np.linalg.inv(X.T @ X + precision)
    mean = V @ X.T @ y
    a, b = a + len(y) / 2, b + (y @ y - mean @ X.T @ y) / 2
    return lambda Z: stats.multivariate_t(Z @ mean, b / a * (np.eye(len(Z)) + Z @ V @ Z.T), 2 * a)


def test_conjugate_score_matches_multivariate_t(fit, survey, bodies):
    y = survey["y"].to_numpy()
    predictive = build_nig_predictive(build_design_matrix(survey), y, np.eye(3) / 100, 3, 1)
    distributions = [predictive(build_design_matrix(body)) for body in bodies.values()]
    table = po.score(fit, bodies).table
    assert_allclose(table["log_likelihood"], [dist.logpdf(y) for dist in distributions], rtol=1e-9)
    assert_allclose(
        table["rss"], [((y - dist.loc) ** 2).sum() for dist in distributions], rtol=1e-9
    )
    assert_allclose(table["mse"], table["rss"] / 60)
    # Negative control: rows are not independent, since they share the coefficients.
    poor = distributions[-1]
    independent = stats.t.logpdf(y, poor.df, poor.loc, np.sqrt(np.diag(poor.shape))).sum()
    assert abs(independent - table["log_likelihood"].iloc[-1]) > 100


@pytest.mark.parametrize(
    ("response", "forward", "derivative"),
    [("log(metal)", np.log, lambda y: 1 / y), ("log1p(metal)", np.log1p, lambda y: 1 / (1 + y))],
)
def test_log_response_score_includes_jacobian(survey, bodies, response, forward, derivative):
    old, new = survey[:40], survey[40:]
    fit = fit_model(f"{response} ~ a + b", old, po.Jeffreys())
    predictive = build_nig_predictive(
        build_design_matrix(old), forward(old["metal"].to_numpy()), 0, -3 / 2, 0
    )
    scenarios, y = {name: body[40:] for name, body in bodies.items()}, new["metal"]
    expected = [
        predictive(build_design_matrix(body)).logpdf(forward(y)) for body in scenarios.values()
    ]
    scores = po.score(fit, scenarios, observations=new)
    assert_allclose(
        scores.table["log_likelihood"], expected + np.log(derivative(y)).sum(), rtol=1e-8
    )
    assert not scores.used_twice
    assert "twice" not in repr(scores)


def test_plug_in_score_matches_least_squares_normal(fit, survey, bodies):
    beta, (rss,), *_ = np.linalg.lstsq(build_design_matrix(survey), survey["y"])
    expected = [
        stats.norm.logpdf(survey["y"], build_design_matrix(body) @ beta, np.sqrt(rss / 60)).sum()
        for body in bodies.values()
    ]
    assert_allclose(compute_scores(fit, bodies, method="plug-in"), expected, rtol=1e-10)


def compute_normal_evidence(X, y, means, sds, sigma):
    covariance = (X * np.square(sds)) @ X.T + sigma**2 * np.eye(len(y))
    return stats.multivariate_normal.logpdf(
        y, X @ means, stats.Covariance.from_cholesky(np.linalg.cholesky(covariance))
    )


def test_known_sigma_score_with_fixed_coefficient_and_offset(survey, bodies):
    priors = {"Intercept": po.Normal(1, 2), "a": po.Normal(0, 1), "b": 0.2, "sigma": 0.4}
    fit = fit_model("y ~ a + b + offset(a / 2)", survey, priors)

    def compute_evidence(*tables):
        X, y = (
            np.vstack([build_design_matrix(body) for body in tables]),
            np.tile(survey["y"], len(tables)),
        )
        return compute_normal_evidence(X, y, [1, 0.5, 0.2], [2, 1, 0], 0.4)

    expected = [
        compute_evidence(survey, body) - compute_evidence(survey) for body in bodies.values()
    ]
    assert_allclose(compute_scores(fit, bodies), expected, rtol=1e-9)


@pytest.mark.parametrize("sds", [(5, 5, 5), (0.1, 0.08, 0.02)], ids=["wide", "in conflict"])
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_unknown_sigma_score_matches_grid_integration(survey, bodies, sds):
    priors = {n: po.Normal(0, sd) for n, sd in zip(["Intercept", "a", "b"], sds, strict=True)}
    fit = fit_model("y ~ a + b", survey, priors | {"sigma": po.Exponential(2)})
    sigmas = np.geomspace(0.1, 6, 200)

    def compute_evidence(*tables):
        X, y = (
            np.vstack([build_design_matrix(body) for body in tables]),
            np.tile(survey["y"], len(tables)),
        )
        log_densities = [compute_normal_evidence(X, y, np.zeros(3), sds, sigma) for sigma in sigmas]
        return special.logsumexp(
            log_densities + stats.expon.logpdf(sigmas, scale=0.5) + np.log(sigmas)
        )

    expected = np.array(
        [compute_evidence(survey, body) for body in bodies.values()]
    ) - compute_evidence(survey)
    assert_allclose(compute_scores(fit, bodies), expected, atol=1e-6)
    if sds[0] == 5:
        means = build_design_matrix(bodies["poor"]) @ fit.values["beta"]
        draws = stats.norm.logpdf(survey[["y"]], means, fit.values["sigma"]).sum(axis=0)
        assert special.logsumexp(draws, b=1 / len(draws)) < expected[-1] - 100


def test_poisson_score_within_reported_error(survey, bodies):
    fit = fit_model("count ~ a", survey, {"coefficients": po.Laplace(0, 3)}, family="poisson")
    levels, slopes = np.meshgrid(np.linspace(0, 2.5, 120), np.linspace(-0.3, 1.3, 120))

    def compute_log_likelihood(table, level=levels, slope=slopes):
        rates = np.exp(
            np.add.outer(level, np.zeros(60)) + np.multiply.outer(slope, table["a"].to_numpy() - 5)
        )
        return stats.poisson.logpmf(survey["count"].to_numpy(), rates).sum(axis=-1)

    posterior = compute_log_likelihood(survey) - (abs(levels - 5 * slopes) + abs(slopes)) / 3
    posterior -= special.logsumexp(posterior)
    expected = [
        special.logsumexp(posterior + compute_log_likelihood(body)) for body in bodies.values()
    ]
    table = po.score(fit, bodies).table
    assert (table["error"] < 0.02).all()
    assert (abs(table["log_likelihood"] - expected) < MAX_Z_SCORE * table["error"]).all()

    estimate = optimize.minimize(
        lambda x: -compute_log_likelihood(survey, *x), [1, 1], method="Powell", tol=1e-12
    ).x
    expected = [compute_log_likelihood(body, *estimate) for body in bodies.values()]
    assert_allclose(compute_scores(fit, bodies, method="plug-in"), expected, rtol=1e-5)


@pytest.mark.parametrize("method", ["predictive", "plug-in"])
def test_frequency_weights_match_expanded_rows(survey, bodies, method):
    repeats = np.arange(60) % 3
    rows = np.repeat(np.arange(60), repeats)
    weighted = fit_model("y ~ a + b", survey.assign(n=repeats), po.Jeffreys(), weights="n")
    unweighted = fit_model("y ~ a + b", survey.iloc[rows], po.Jeffreys())
    expanded = {name: body.iloc[rows] for name, body in bodies.items()}
    assert_allclose(
        compute_scores(weighted, bodies, method=method),
        compute_scores(unweighted, expanded, method=method),
    )


def test_score_reuses_fitted_transforms_and_factors(survey, bodies):
    def add_rock_class(table):
        return table.assign(rock=np.where(table["b"] > -20, "shale", "granite"))

    def precompute_columns(table):
        return pd.DataFrame({"a": table["a"] ** 2, "b": 1.0 * (table["b"] > -20), "y": survey["y"]})

    formula = fit_model("y ~ scale(a ** 2) + rock", add_rock_class(survey), po.Jeffreys())
    precomputed = fit_model("y ~ a + b", precompute_columns(survey), po.Jeffreys())
    assert_allclose(
        compute_scores(formula, {name: add_rock_class(body) for name, body in bodies.items()}),
        compute_scores(
            precomputed, {name: precompute_columns(body) for name, body in bodies.items()}
        ),
    )


@pytest.mark.parametrize(("shift", "noise", "scaling"), [(1e7, 1, 1), (0, 1e-7, 1), (0, 1, 1e9)])
def test_ill_conditioned_score_matches_high_precision(survey, shift, noise, scaling):
    table = survey[:12] + shift
    table["y"] = table["a"] - 2 * table["b"] + noise * np.sin(np.arange(12))
    scenario = table.assign(a=table["a"] * scaling, b=table["b"] * scaling + noise)

    def compute_evidence(*tables):
        X = mpmath.matrix(np.vstack([build_design_matrix(body) for body in tables]).tolist())
        y, shape = mpmath.matrix(list(table["y"]) * len(tables)), (X.rows - 3) / 2
        rss = mpmath.norm(y - X * mpmath.lu_solve(X.T * X, X.T * y)) ** 2
        half_log_determinant = mpmath.log(mpmath.det(X.T * X)) / 2
        return mpmath.loggamma(shape) - shape * mpmath.log(mpmath.pi * rss) - half_log_determinant

    with mpmath.workdps(80):
        expected = float(compute_evidence(table, scenario) - compute_evidence(table))
    actual = compute_scores(fit_model("y ~ a + b", table, po.Jeffreys()), {"it": scenario})
    assert_allclose(actual, expected, atol=1e-5)


def test_large_log_likelihoods_finite_and_ordered(fit, survey):
    scenarios = {step: survey.assign(a=survey["a"] + 7000 + step * 1e-7) for step in (2, 0, 1)}
    table = po.score(fit, scenarios, method="plug-in").ranked
    assert table["log_likelihood"].between(-1e11, -1e9).all()
    assert list(table.index) == [0, 1, 2]
    assert (table["weight"].diff()[1:] < 0).all()
    assert table["weight"].sum() == pytest.approx(1, abs=1e-12)


def test_quadrature_narrow_skewed_and_bimodal_integrands():
    rng = np.random.default_rng(0)
    shapes, centres = 10 ** rng.uniform(-0.3, 6, 500), rng.uniform(-3, 2.5, 500)

    def evaluate_skewed(indices, x):
        return stats.loggamma.logpdf(
            x - centres[indices] + np.log(shapes[indices]), shapes[indices]
        )

    def evaluate_bimodal(indices, x):
        return np.logaddexp(evaluate_skewed(indices, x), evaluate_skewed(indices, 7 - x))

    low, high = np.full(500, -3.0), np.full(500, 10.0)
    assert_allclose(compute_log_integrals(evaluate_skewed, low, high, 1, 1e-7), 0, atol=1e-6)
    assert np.isnan(compute_log_integrals(lambda _, x: 0 * x, low, high, 1, 1e-7)).all()
    assert_allclose(
        compute_log_integrals(evaluate_bimodal, low, high, 1, 1e-7), np.log(2), atol=1e-6
    )


def test_plug_in_score_maximizes_auxiliary_parameter(survey, bodies):
    fit = fit_model("metal ~ a + b", survey, family="gamma")

    def compute_log_likelihood(table, parameters):
        shape, means = (
            np.exp(parameters[3]),
            np.exp((build_design_matrix(table) - [0, 5, -20]) @ parameters[:3]),
        )
        return stats.gamma.logpdf(survey["metal"], shape, scale=means / shape).sum()

    estimate = optimize.minimize(
        lambda parameters: -compute_log_likelihood(survey, parameters), np.zeros(4), jac="3-point"
    ).x
    expected = [compute_log_likelihood(body, estimate) for body in bodies.values()]
    assert_allclose(compute_scores(fit, bodies, method="plug-in"), expected, rtol=1e-4)


def test_quadrature_score_with_many_rows_and_poor_scenarios():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(700, 2)), columns=["a", "b"])
    table["y"] = y = (3 * table["a"] + rng.normal(0, 0.1, 700)).to_numpy()
    scenarios = {size: table + rng.normal(0, size, table.shape) for size in (0, 0.1, 1, 100)}
    # A flat prior on sigma is conjugate, but is scored by quadrature.
    fit = fit_model("y ~ a + b", table, {"coefficients": po.Flat(), "sigma": po.Flat()})
    predictive = build_nig_predictive(build_design_matrix(table), y, 0, -2, 0)
    expected = [predictive(build_design_matrix(body)).logpdf(y) for body in scenarios.values()]
    assert_allclose(compute_scores(fit, scenarios), expected, atol=1e-5)
