"""The joint Normal prior in each kind of model, against dense linear algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from posterity.models.prior_distributions import (
    compute_log_prior,
    get_marginal_priors,
    sample_priors,
    widen_priors,
)
from posterity.models.priors.horseshoe_density import compute_horseshoe_log_density
from tests.support import MAX_Z_SCORE, compute_z_score, load_table

LABELS = ["Intercept", "a", "b"]
SCALES = {"sigma_rw": 0.3, "sigma_group": 0.5, "sigma_gp": 0.7, "lengthscale": 1.5}


def simulate_table(row_count, noise_sd=1.0):
    rng = np.random.default_rng(0)
    a = rng.normal(10, 1, row_count)
    data = {"a": a, "b": a + rng.normal(size=row_count), "t": np.arange(row_count) * 1.0}
    return pd.DataFrame(data | {"g": data["t"] % 3, "y": a + rng.normal(0, noise_sd, row_count)})


def compute_moments(priors):
    """Return the mean and covariance of LABELS, from the definition of each conditional prior."""
    transform = np.eye(3) + [getattr(priors[label], "loadings", np.zeros(3)) for label in LABELS]
    means, sds = np.array([(priors[label].mean, priors[label].sd) for label in LABELS]).T
    inverse = np.linalg.inv(transform)
    return inverse @ means, (inverse * sds**2) @ inverse.T


def compute_latent_covariance(term, t):
    distances = np.abs(t[:, None] - t)
    return {
        "": 0 * distances,
        " + rw1(1)": 0.3**2 * np.minimum.outer(t, t),
        " + (1 | g)": 0.5**2 * (distances % 3 == 0),
        " + gp(t, kernel='matern12')": 0.7**2 * np.exp(-distances / 1.5),
    }[term]


@pytest.mark.parametrize("user_priors", [{}, {"a": po.Normal(0.5, 0.4)}], ids=["default", "mixed"])
@pytest.mark.parametrize(
    ("term", "row_count", "scales"),
    [
        ("", 12, []),
        ("", 4, []),
        (" + rw1(1)", 12, ["sigma_rw"]),
        (" + (1 | g)", 12, ["sigma_group"]),
        (" + gp(t, kernel='matern12')", 12, ["sigma_gp", "lengthscale"]),
    ],
)
def test_posterior_and_evidence_match_dense_quadrature(term, row_count, scales, user_priors):
    data = simulate_table(row_count)
    # A large sigma gives the joint prior a strong influence on the posterior.
    priors = {"sigma": po.Gamma(30, 6), **{name: SCALES[name] for name in scales}, **user_priors}
    fit = po.fit(po.model(f"y ~ a + b{term}", data, priors=priors), seed=1)
    mean, covariance = compute_moments(fit.model.priors)
    matrix, y = np.c_[np.ones(row_count), data[["a", "b"]]], data["y"].to_numpy()
    shared = matrix @ covariance @ matrix.T + compute_latent_covariance(term, data["t"].to_numpy())
    sigmas, step = np.linspace(0.5, 12, 300, retstep=True)
    totals = shared + sigmas[:, None, None] ** 2 * np.eye(row_count)
    log_joint = stats.gamma.logpdf(sigmas, 30, scale=1 / 6) + [
        stats.multivariate_normal.logpdf(y, matrix @ mean, total) for total in totals
    ]
    weights = np.exp(log_joint - logsumexp(log_joint))
    gains = covariance @ matrix.T @ np.linalg.inv(totals)
    means = mean + gains @ (y - matrix @ mean)
    variances = np.diagonal(covariance - gains @ matrix @ covariance, axis1=1, axis2=2)
    expected_means = weights @ means
    expected_sds = np.sqrt(weights @ (variances + means**2) - expected_means**2)
    for label, expected_mean, expected_sd in zip(LABELS, expected_means, expected_sds, strict=True):
        assert compute_z_score(fit.chains[label], expected_mean) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], expected_sd, "sd") < MAX_Z_SCORE
    assert compute_z_score(fit.chains["b"], 1.2 * expected_sds[2], "sd") > MAX_Z_SCORE
    evidence = po.evidence(fit)
    assert (
        abs(evidence.log_evidence - logsumexp(log_joint) - np.log(step))
        < MAX_Z_SCORE * evidence.error
    )


@pytest.mark.parametrize("term", ["", " + rw1(1)"])
def test_count_model_with_laplace_slope_matches_importance_sampling(term):
    data = simulate_table(5).assign(y=[1, 0, 2, 1, 3])
    priors = {"a": po.Laplace(0, 0.3)} | ({"sigma_rw": 0.3} if term else {})
    fit = po.fit(po.model(f"y ~ a + b{term}", data, family="poisson", priors=priors), seed=1)
    rng, count, model_priors = np.random.default_rng(1), 400_000, fit.model.priors
    a, b = rng.laplace(0, 0.3, count), rng.normal(0, model_priors["b"].sd, count)
    level = rng.normal(model_priors["Intercept"].mean, model_priors["Intercept"].sd, count)
    intercept = level - model_priors["Intercept"].loadings[1:] @ [a, b]
    steps = rng.normal(0, 0.3 * bool(term), (5, count)) * (np.arange(5) > 0)[:, None]
    predictor = intercept + data[["a", "b"]].to_numpy() @ [a, b] + steps.cumsum(axis=0)
    weights = stats.poisson.pmf(data[["y"]], np.exp(predictor)).prod(axis=0)
    weights /= weights.sum()
    for label, values in zip(LABELS, (intercept, a, b), strict=True):
        error = np.linalg.norm(weights * (values - weights @ values))
        assert compute_z_score(fit.chains[label], weights @ values, truth_error=error) < MAX_Z_SCORE


def test_densities_and_draws_agree_with_moments():
    model = po.model("y ~ a + b", simulate_table(12), priors={"sigma": 1})
    mean, covariance = compute_moments(model.priors)
    draws = pd.DataFrame(sample_priors(model, 4000, np.random.default_rng(0)))[LABELS]
    expected = stats.multivariate_normal.logpdf(draws, mean, covariance)
    np.testing.assert_allclose(compute_log_prior(model, draws), expected)
    beta = model.to_pymc()["beta"]
    assert pm.logp(beta, draws.iloc[0]).eval(mode="FAST_COMPILE") == pytest.approx(expected[0])
    for sample in (draws, pm.draw(beta, 1000, random_seed=1, mode="FAST_COMPILE")):
        scores = np.linalg.solve(np.linalg.cholesky(covariance), np.asarray(sample - mean).T)
        assert stats.kstest((scores**2).sum(axis=0), stats.chi2(3).cdf).pvalue > 1e-3
    sds = [prior.std() for prior in get_marginal_priors(model).values()]
    np.testing.assert_allclose(sds, np.sqrt(np.diag(covariance)))


def test_mode_is_posterior_mean_under_known_noise():
    model = po.model("y ~ a + b", simulate_table(12), priors={"sigma": 5})
    mean, covariance = compute_moments(model.priors)
    matrix, precision = model.design.matrix, np.linalg.inv(covariance)
    expected = np.linalg.solve(
        precision + matrix.T @ matrix / 25, precision @ mean + matrix.T @ model.response / 25
    )
    np.testing.assert_allclose(po.mode(model), expected)
    np.testing.assert_allclose(model.exact().mean, expected)


@pytest.mark.parametrize("label", LABELS)
def test_fixing_coefficient_conditions_joint_prior(label):
    model = po.model("y ~ a + b", simulate_table(12), priors={"sigma": 2})
    fixed = model.refit(model.design.table, {label: 0.7})
    posterior, prior = model.exact().marginal(label).distribution, get_marginal_priors(model)[label]
    log_ratio = po.evidence(fixed).log_evidence - po.evidence(model).log_evidence
    assert log_ratio == pytest.approx(posterior.logpdf(0.7) - prior.logpdf(0.7))


@pytest.mark.parametrize("index", range(3))
def test_widening_scales_one_marginal_and_keeps_conditionals(index):
    model = po.model("y ~ a + b", simulate_table(12))
    mean, covariance = compute_moments(model.priors)
    expected = covariance + 8 * np.outer(*[covariance[index]] * 2) / covariance[index, index]
    actual = compute_moments(widen_priors(model, [LABELS[index]], 3))
    np.testing.assert_allclose(actual[0], mean, atol=1e-9)
    np.testing.assert_allclose(actual[1], expected)


def test_intercept_hypothesis_with_user_slope_prior_raises():
    model = po.model("y ~ a", simulate_table(12), priors={"a": po.Normal(0, 1)})
    with pytest.raises(po.PosterityError, match="give it a prior of its own"):
        po.hypothesis(po.fit(model, seed=1), "Intercept", 0)


def test_horseshoe_density_matches_simulation():
    rng, count = np.random.default_rng(0), 400_000
    priors = [po.Horseshoe(0.1, 2), po.Horseshoe(0.3, 1)]
    tau, slab = np.abs(rng.standard_cauchy(count)), 2 / rng.gamma(2, 1, count)
    local = np.abs(rng.standard_cauchy((2, count))) * tau * [[0.1], [0.3]]
    sds = (local**-2 + 1 / (slab * [[4], [1]])) ** -0.5
    points = np.array([[0.05, 1.5, -3.0], [0.2, 0.02, 1.0]])
    for point, actual in zip(points.T, compute_horseshoe_log_density(priors, points), strict=True):
        terms = stats.norm.pdf(point[:, None], 0, sds).prod(axis=0)
        assert abs(np.exp(actual) - terms.mean()) < MAX_Z_SCORE * stats.sem(terms)


def test_log_prior_counts_lkj():
    model = po.model("y ~ (1 + a + b | g)", simulate_table(12), priors={"cor_group": po.LKJ(3)})
    draws = pd.DataFrame(1.0, range(2), list(model.headline))
    draws[[label for label in draws if "cor_group" in label]] = [[0, 0, 0], [0.5, -0.2, 0.3]]
    determinant = np.linalg.det([[1, 0.5, -0.2], [0.5, 1, 0.3], [-0.2, 0.3, 1]])
    assert np.diff(compute_log_prior(model, draws))[0] == pytest.approx(2 * np.log(determinant))


def test_power_scaling_detects_narrow_lkj():
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(12), 8)
    x, effects = rng.normal(size=96), rng.normal(size=12)[groups]
    data = {"x": x, "g": groups, "y": effects * (1 + x) + rng.normal(0, 0.3, 96)}
    fit = po.fit(po.model("y ~ x + (1 + x | g)", data, priors={"cor_group": po.LKJ(20)}), seed=1)
    assert po.power_scaling(fit).loc["cor_group[Intercept,x|g]", "prior"] > 0.1


@pytest.mark.slow
def test_power_scaling_detects_narrow_horseshoe():
    priors = {"wt": po.Horseshoe(0.01, 0.3, 100), "Intercept": po.Flat(), "sigma": 3}
    fit = po.fit(po.model("mpg ~ wt", load_table("mtcars"), priors=priors), seed=1)
    assert po.power_scaling(fit).loc["wt", "prior"] > 0.1
