"""Evidence and LOO for multilevel, Gaussian process, random-walk and non-Gaussian models."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from tests.support import MAX_Z_SCORE, compute_z_score

SD_GRID = (np.arange(300) + 0.5) / 100


def compute_evidence_z_score(result, expected):
    return abs(result.log_evidence - expected) / result.error


def simulate_grouped_rows(groups, size=4):
    rng, g = np.random.default_rng(groups), np.repeat(np.arange(groups), size)
    effects = 0.7 * rng.normal(size=groups)[g]
    return pd.DataFrame(
        {"g": g, "y": effects + rng.normal(size=len(g)), "k": rng.poisson(np.exp(effects))}
    )


def compute_normal_evidence(y, fixed, varying):
    """Return log p(y) for y ~ Normal(0, fixed + sd^2 varying), with sd ~ HalfNormal(1)."""
    log_densities = [
        stats.multivariate_normal(cov=fixed + sd**2 * varying).logpdf(y) for sd in SD_GRID
    ]
    return logsumexp(log_densities + stats.halfnorm.logpdf(SD_GRID)) + np.log(0.01)


@pytest.fixture(scope="module")
def gaussian_groups():
    priors = {"Intercept": po.Normal(0, 2), "sigma": 1, "sigma_group": po.HalfNormal(1)}
    return po.fit(po.model("y ~ (1 | g)", simulate_grouped_rows(5, 3), priors=priors), seed=1)


def test_multilevel_gaussian_matches_dense_normal(gaussian_groups):
    rows = simulate_grouped_rows(5, 3)

    def compute_subset_evidence(is_included):
        g = rows["g"].to_numpy()[is_included]
        return compute_normal_evidence(rows["y"][is_included], 4 + np.eye(len(g)), g == g[:, None])

    full_evidence, row_indices = compute_subset_evidence(np.ones(15, bool)), np.arange(15)
    assert compute_evidence_z_score(po.evidence(gaussian_groups), full_evidence) < MAX_Z_SCORE
    loo_elpd = [full_evidence - compute_subset_evidence(row_indices != row) for row in row_indices]
    assert po.loo(gaussian_groups).elpd == pytest.approx(sum(loo_elpd), abs=0.3)
    new_group_elpd = compute_subset_evidence(
        (row_indices > 2) | (row_indices == 0)
    ) - compute_subset_evidence(row_indices > 2)
    assert po.kfold(gaussian_groups, 5, groups="g").pointwise[0] == pytest.approx(
        new_group_elpd, abs=0.08
    )
    pooled_evidence = stats.multivariate_normal(cov=4 + np.eye(15)).logpdf(rows["y"])
    result = po.hypothesis(gaussian_groups, "sigma_group[Intercept|g]")
    assert abs(result.log_bf10 - (full_evidence - pooled_evidence)) < MAX_Z_SCORE * result.error


def test_multilevel_prior_predictive_ignores_data(gaussian_groups):
    simulated = po.predictive_check(gaussian_groups.model, seed=1).simulated
    assert compute_z_score(simulated[None, :, 0] - simulated[:, 1], np.sqrt(2), "sd") < MAX_Z_SCORE
    assert compute_z_score(simulated[None, :, 0] - simulated[:, -1], 2, "sd") < MAX_Z_SCORE


@pytest.mark.parametrize("groups", [8, pytest.param(400, marks=pytest.mark.slow)])
def test_multilevel_poisson_evidence_matches_quadrature(groups):
    rows = simulate_grouped_rows(groups)
    priors = {"Intercept": po.Normal(0, 0.5), "sigma_group": po.HalfNormal(1)}
    fit = po.fit(po.model("k ~ (1 | g)", rows, family="poisson", priors=priors), seed=1)
    intercepts, effects = np.linspace(-2, 2, 201), np.linspace(-9, 5, 1401)
    row_likelihoods = stats.poisson.pmf(rows["k"].to_numpy()[:, None], np.exp(effects))
    likelihoods = row_likelihoods.reshape(groups, 4, -1).prod(axis=1)
    effect_densities = (stats.norm.pdf(effects, intercepts[:, None], sd) for sd in SD_GRID)
    log_densities = np.array(
        [np.log(likelihoods @ (p / p.sum(1, keepdims=True)).T).sum(0) for p in effect_densities]
    )
    log_densities += stats.halfnorm.logpdf(SD_GRID)[:, None] + stats.norm.logpdf(intercepts, 0, 0.5)
    result = po.evidence(fit)
    assert result.method == "bridge sampling"
    assert (
        compute_evidence_z_score(result, logsumexp(log_densities) + np.log(0.01 * 0.02))
        < MAX_Z_SCORE
    )
    with pytest.raises(po.PosterityError, match="cannot be integrated out"):
        po.e_value(fit, "Intercept")


def test_gaussian_process_matches_dense_normal():
    sites = np.linspace(0, 1, 12)
    rows = pd.DataFrame({"s": sites, "y": np.sin(5 * sites)})
    priors = {"Intercept": po.Normal(0, 1), "sigma": 0.3, "lengthscale": 0.2}
    priors["sigma_gp"] = po.HalfNormal(1)
    fit = po.fit(po.model("y ~ gp(s, kernel='matern12')", rows, priors=priors), seed=1)

    def compute_subset_evidence(is_included):
        distances = np.abs(sites[is_included] - sites[is_included, None])
        return compute_normal_evidence(
            rows["y"][is_included], 1 + 0.09 * np.eye(len(distances)), np.exp(-distances / 0.2)
        )

    full_evidence = compute_subset_evidence(sites >= 0)
    assert compute_evidence_z_score(po.evidence(fit), full_evidence) < MAX_Z_SCORE
    assert po.loo(fit).elpd == pytest.approx(
        sum(full_evidence - compute_subset_evidence(sites != site) for site in sites), abs=0.2
    )
    assert (
        compute_z_score(
            po.predictive_check(fit.model, seed=1).simulated[None, :, 3], 2.09**0.5, "sd"
        )
        < MAX_Z_SCORE
    )


def test_poisson_walk_evidence_matches_grid_filter():
    counts = [2, 0, 5, 3, 9, 6]
    priors = {"Intercept": po.Normal(1, 1), "sigma_rw": po.HalfNormal(1)}
    model = po.model("k ~ rw1(1)", pd.DataFrame({"k": counts}), family="poisson", priors=priors)
    levels, log_densities = np.linspace(-7, 6, 261), []
    for sd in SD_GRID[2::5]:
        transitions = np.exp(-(((levels - levels[:, None]) / sd) ** 2) / 2)
        filter_density = 0.05 * stats.norm.pdf(levels, 1, 1)
        for count in counts:
            filter_density = (
                filter_density
                * stats.poisson.pmf(count, np.exp(levels))
                @ (transitions / transitions[130].sum())
            )
        log_densities.append(np.log(filter_density.sum()) + stats.halfnorm.logpdf(sd))
    assert (
        compute_evidence_z_score(
            po.evidence(po.fit(model, seed=1)), logsumexp(log_densities) + np.log(0.05)
        )
        < MAX_Z_SCORE
    )


@pytest.mark.slow
def test_horseshoe_evidence_matches_prior_monte_carlo():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(10, 2))
    rows = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": x[:, 0] + rng.normal(size=10)})
    priors = {"coefficients": po.Horseshoe(0.5, 2, 4), "Intercept": po.Normal(0, 1), "sigma": 1}
    result = po.evidence(po.fit(po.model("y ~ a + b", rows, priors=priors), seed=1))
    draw_count = 2_000_000
    local_scales = 0.5 * np.abs(
        rng.standard_cauchy((draw_count, 1)) * rng.standard_cauchy((draw_count, 2))
    )
    slab = 4 * 2 / rng.gamma(2, size=(draw_count, 1))
    beta = local_scales / np.sqrt(1 + local_scales**2 / slab) * rng.normal(size=(draw_count, 2))
    noise = stats.multivariate_normal(cov=1 + np.eye(10))
    expected = logsumexp(noise.logpdf(rows["y"].to_numpy() - beta @ x.T)) - np.log(draw_count)
    assert compute_evidence_z_score(result, expected) < MAX_Z_SCORE


FAMILIES = {
    "student_t": ({"sigma": 2, "nu": 4}, lambda y, eta: stats.t.logpdf(y, 4, eta, 2)),
    "negative_binomial": (
        {"phi": 3},
        lambda y, eta: stats.nbinom.logpmf(y, 3, 3 / (3 + np.exp(eta))),
    ),
    "binomial": ({}, lambda y, eta: stats.binom.logpmf(y, 9, stats.logistic.cdf(eta))),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_family_evidence_and_loo_match_quadrature(family):
    rows = pd.DataFrame({"y": [1, 4, 2, 7, 3, 3, 5, 2], "n": 9})
    fixed, log_density = FAMILIES[family]
    formula = "y | trials(n) ~ 1" if family == "binomial" else "y ~ 1"
    priors = {"Intercept": po.Normal(0, 3), **fixed}
    fit = po.fit(po.model(formula, rows, family=family, priors=priors), seed=1)
    grid = np.linspace(-4, 8, 1201)
    terms = log_density(rows["y"].to_numpy()[:, None], grid)
    log_densities = terms.sum(axis=0) + stats.norm.logpdf(grid, 0, 3) + np.log(0.01)
    assert compute_evidence_z_score(po.evidence(fit), logsumexp(log_densities)) < MAX_Z_SCORE
    loo_elpd = logsumexp(log_densities) - logsumexp(log_densities - terms, axis=1)
    assert po.loo(fit).elpd == pytest.approx(loo_elpd.sum(), abs=0.2)
