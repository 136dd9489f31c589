import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from posterity._utils.progress import Progress
from posterity.analysis.evidence.estimators import EstimationError, estimate_by_bridge_sampling
from posterity.analysis.evidence.marginal_likelihood import get_unconstrained_draws
from posterity.inference.plan import plan_inference
from posterity.models.bayes_factor_scale import classify_strength, format_exponential
from posterity.models.prior_distributions import to_scipy_distribution, widen_priors
from tests.reference.evidence import compute_nig_evidence, integrate_logistic
from tests.support import MAX_Z_SCORE, load_table

CARS_LOG_EVIDENCE = -143.180882


def compute_evidence_z_score(result, expected):
    return abs(result.log_evidence - expected) / result.error


def test_closed_form_evidence_for_cars(nig_fit, cars):
    result = po.evidence(nig_fit)
    assert (result.log_evidence, result.error) == (pytest.approx(CARS_LOG_EVIDENCE, abs=1e-6), 0)
    assert compute_nig_evidence(nig_fit.model.design.matrix, cars["speed"]) == pytest.approx(
        CARS_LOG_EVIDENCE
    )


@pytest.mark.parametrize("method", ["bridge", "importance"])
def test_standard_error_has_nominal_coverage(nig_fit, method):
    def compute_signed_z_score(seed):
        fit = po.fit(nig_fit.model, sampler="independence", seed=seed)
        result = po.evidence(fit if method == "bridge" else fit.model, method=method, seed=seed)
        return (result.log_evidence - CARS_LOG_EVIDENCE) / result.error

    scores = np.array([compute_signed_z_score(seed) for seed in range(100)])
    # Calibrated errors pass each with probability 0.999; errors off by a factor of 2 fail.
    assert (np.abs(scores) < 1.96).sum() >= 87
    assert 0.77 < scores.std() < 1.24
    assert abs(scores.mean()) < 0.33


@pytest.mark.parametrize("method", ["bridge", "importance"])
def test_logistic_evidence_matches_quadrature(logistic_fit, method):
    result = po.evidence(logistic_fit, method=method)
    assert result.error < 0.03
    assert compute_evidence_z_score(result, integrate_logistic()[2]) < MAX_Z_SCORE
    assert compute_evidence_z_score(result, integrate_logistic(scale=110.0)[2]) > MAX_Z_SCORE


def test_evidence_from_slice_sampler_draws(logistic_fit):
    fit = po.fit(logistic_fit.model, sampler="afss", seed=2)
    assert compute_evidence_z_score(po.evidence(fit), integrate_logistic()[2]) < MAX_Z_SCORE


def test_fixed_sigma_evidence_has_closed_form(cars):
    priors = {"Intercept": po.Normal(5, 10), "dist": po.Normal(0, 2), "sigma": 3}
    model = po.model("speed ~ dist", cars, priors=priors)
    covariance = 100 + 4 * np.outer(cars["dist"], cars["dist"]) + 9 * np.eye(50)
    expected = stats.multivariate_normal(np.full(50, 5), covariance).logpdf(cars["speed"])
    result = po.evidence(model)
    assert (result.log_evidence, result.error) == (pytest.approx(expected), 0)


def test_walk_evidence_matches_dense_normal(walk_fit):
    model, steps = walk_fit.model, np.arange(40)
    initial_prior, sigma_prior, innovation_prior = (
        to_scipy_distribution(model.priors[label]) for label in model.labels
    )
    sds = np.exp(np.linspace(np.log(0.01), np.log(600), 400))
    variances, eigenvectors = np.linalg.eigh(np.minimum.outer(steps, steps))
    y, ones = eigenvectors.T @ (model.response - initial_prior.mean()), eigenvectors.T @ np.ones(40)
    precisions = 1 / (sds[:, None, None] ** 2 + sds[:, None] ** 2 * variances.clip(0))
    # The first level's prior adds a matrix of rank one.
    rank_one_factor = 1 + initial_prior.var() * precisions @ ones**2
    quadratic_form = (
        precisions @ y**2 - initial_prior.var() * (precisions @ (y * ones)) ** 2 / rank_one_factor
    )
    log_densities = (
        np.log(precisions / (2 * np.pi)).sum(axis=-1) - np.log(rank_one_factor) - quadratic_form
    ) / 2
    log_densities += (
        (sigma_prior.logpdf(sds) + np.log(sds))[:, None]
        + innovation_prior.logpdf(sds)
        + np.log(sds)
    )
    expected = logsumexp(log_densities) + 2 * np.log(np.log(sds[1] / sds[0]))
    assert compute_evidence_z_score(po.evidence(walk_fit), expected) < MAX_Z_SCORE


def test_poisson_evidence_includes_constants_and_weights():
    rows = pd.DataFrame({"y": [0, 3, 7], "w": [4, 2, 1]})
    priors = {"Intercept": po.Normal(0, 2)}
    fit = po.fit(po.model("y ~ 1", rows, family="poisson", weights="w", priors=priors), seed=1)
    grid = np.linspace(-3, 4, 1401)
    log_densities = stats.poisson.logpmf(rows["y"], np.exp(grid)[:, None]) @ rows["w"].to_numpy()
    expected = logsumexp(log_densities + stats.norm.logpdf(grid, 0, 2)) + np.log(0.005)
    assert compute_evidence_z_score(po.evidence(fit), expected) < MAX_Z_SCORE


def test_evidence_of_pymc_model(cars):
    import pymc as pm

    with pm.Model() as model:
        sigma = pm.InverseGamma("variance", 3, 100) ** 0.5
        beta = pm.Normal("beta", 0, 10 * sigma, shape=2)
        pm.Normal("y", beta[0] + beta[1] * cars["dist"].to_numpy(), sigma, observed=cars["speed"])
    fit = po.fit(model, seed=1)
    assert compute_evidence_z_score(po.evidence(fit), CARS_LOG_EVIDENCE) < MAX_Z_SCORE
    with model:
        pm.Potential("tilt", -sigma)
    with pytest.raises(po.PosterityError, match="tilt may not"):
        po.evidence(fit)


@pytest.mark.parametrize("priors", [po.Jeffreys(), {"dist": po.Flat()}])
def test_evidence_rejects_improper_priors_with_hint(cars, nig_null_fit, priors):
    fit = po.fit(po.model("speed ~ dist", cars, priors=priors), seed=1)
    for call in (po.evidence, lambda fit: po.bayes_factor(fit, nig_null_fit)):
        with pytest.raises(po.PosterityError, match=r"improper.*arbitrary.*Use a proper prior"):
            call(fit)


def test_evidence_rejects_unconverged_fit(unconverged_fit, logistic_fit):
    calls = (
        po.evidence,
        lambda f: po.bayes_factor(logistic_fit, f),
        lambda f: po.hypothesis(f, "mpg"),
    )
    for call in calls:
        with pytest.raises(po.PosterityError, match="chains that passed"):
            call(unconverged_fit)


def test_bridge_sampling_rejects_too_few_draws(logistic_fit):
    target = plan_inference(logistic_fit.model, logistic_fit.settings, Progress(False)).target
    with pytest.raises(EstimationError, match="draws bridge"):
        estimate_by_bridge_sampling(
            target, get_unconstrained_draws(logistic_fit, target)[:, :30], np.random.default_rng(0)
        )


def test_bayes_factor_for_cars(nig_fit, nig_null_fit):
    result = po.bayes_factor(nig_fit, nig_null_fit)
    assert result.bf10 == pytest.approx(9.12e6, rel=1e-3)
    assert (result.error, result.strength, result.favours) == (0, "extreme", "speed ~ dist")
    assert result.posterior_odds(1e-6) == pytest.approx(9.12, rel=1e-3)
    assert result.posterior_probability(1e-6) == pytest.approx(9.12 / 10.12, rel=1e-3)
    assert result.table["probability"].iloc[1] == pytest.approx(1 / 9.12e6, rel=1e-3)
    reverse = po.bayes_factor(nig_null_fit, nig_fit)
    assert (reverse.log_bf10, reverse.headline) == (-result.log_bf10, result.headline)


def test_nig_prior_width_sweep_is_exact(nig_fit, nig_null_fit, cars):
    widths = po.bayes_factor(nig_fit, nig_null_fit).widths["log_bf10"]
    matrix, y = nig_fit.model.design.matrix, cars["speed"]
    for factor, log_bf10 in widths.items():
        wide = compute_nig_evidence(matrix, y, np.array([100, 100 * factor**2]))
        assert log_bf10 == pytest.approx(wide - compute_nig_evidence(matrix[:, :1], y))


def test_prior_width_sweep_matches_quadrature():
    def fit_logistic(formula, **priors):
        priors = {"Intercept": po.Laplace(0, 100), **priors}
        return po.fit(
            po.model(formula, load_table("mtcars"), family="bernoulli", priors=priors), seed=1
        )

    result = po.bayes_factor(
        fit_logistic("vs ~ mpg", mpg=po.Laplace(0, 0.08)), null := fit_logistic("vs ~ 1")
    )
    assert result.sensitive_labels == ["mpg"]
    for factor, row in result.widths.iterrows():
        expected = integrate_logistic(scale=0.08 * factor)[2] - po.evidence(null).log_evidence
        assert abs(row["log_bf10"] - expected) < MAX_Z_SCORE * row["error"]


def test_default_priors_report_width_sensitivity(linear_fit, intercept_only_fit):
    assert "defaults, scaled from the data" in repr(po.evidence(linear_fit))
    assert "0.25 to 4 times as wide, BF10 lies between" in repr(
        po.bayes_factor(linear_fit, intercept_only_fit)
    )


def test_bayes_factor_rejects_different_rows(nig_fit, cars):
    subset_fit = po.fit(nig_fit.model.refit(cars.head(40)), seed=1)
    with pytest.raises(po.PosterityError, match="different rows: 50 against 40"):
        po.bayes_factor(nig_fit, subset_fit)


@pytest.mark.parametrize(
    ("factor", "expected"),
    [(2.9, "anecdotal"), (3, "moderate"), (10, "strong"), (30, "very strong"), (100, "extreme")],
)
def test_classify_strength_is_symmetric(factor, expected):
    assert classify_strength(np.log(factor)) == classify_strength(-np.log(factor)) == expected


def test_format_exponential_beyond_float_range():
    log_values = [np.log(0.0123), np.log(4876), np.log(9.9999e7), 1000 * np.log(10) + np.log(2.5)]
    assert [*map(format_exponential, log_values)] == ["0.0123", "4,880", "1.00e8", "2.50e1000"]


@pytest.mark.parametrize(
    "prior",
    [
        *(po.Normal(0, 2), po.Laplace(0, 2), po.StudentT(4, 0, 2), po.Cauchy(0, 2)),
        *(po.HalfNormal(2), po.HalfCauchy(2), po.HalfStudentT(4, 2), po.Exponential(2)),
        *(po.Gamma(3, 2), po.InverseGamma(3, 2)),
    ],
    ids=repr,
)
def test_prior_converts_to_scipy_and_widens(cars, prior):
    distribution, points = to_scipy_distribution(prior), np.array([0.1, 0.7, 3.0])
    assert distribution.logpdf(points) == pytest.approx(prior.log_density(points))
    assert distribution.ppf(distribution.cdf(points)) == pytest.approx(points)
    wide = widen_priors(po.model("speed ~ dist", cars, priors={"dist": prior}), ["dist"], 3)["dist"]
    assert to_scipy_distribution(wide).sf(3 * points) == pytest.approx(distribution.sf(points))


def test_identical_priors_on_different_scales_do_not_cancel(nig_fit, cars):
    log_fit = po.fit(po.model("log(speed) ~ dist", cars, priors=nig_fit.model.priors), seed=1)
    wide = po.NIG(0, 400, 3, 400)
    raw, log = (po.model(f, cars, priors=wide) for f in ("speed ~ dist", "log(speed) ~ dist"))
    expected = raw.exact().log_evidence - log.exact().log_evidence + np.log(cars["speed"]).sum()
    assert po.bayes_factor(nig_fit, log_fit).widths.loc[2, "log_bf10"] == pytest.approx(expected)
