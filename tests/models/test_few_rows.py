"""Linear regression whose data can be fitted exactly, against its dense marginal likelihood."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from posterity.inference.target import ModelTarget
from tests.reference.posteriors import compute_max_z_score, integrate_on_grid
from tests.support import MAX_Z_SCORE, compute_z_score

SIGMAS = np.geomspace(1e-5, 12, 300)


def build_problem(row_count, column_count, intercept):
    rng = np.random.default_rng(row_count)
    matrix = np.column_stack([np.ones(row_count), rng.normal(1, 1, (row_count, column_count))])
    y = rng.normal(3, 2, row_count)
    priors = {"coefficients": po.Normal(0.2, 0.7), "Intercept": intercept, "x0": 1.5}
    data = pd.DataFrame(matrix[:, 1:]).add_prefix("x").assign(y=y)
    model = po.model("y ~ .", data, priors=priors | {"sigma": po.HalfNormal(2)})
    means = np.array([0, 1.5, *[0.2] * (column_count - 1)])
    variances = np.array([getattr(intercept, "sd", 100) ** 2, 0, *[0.49] * (column_count - 1)])
    covariances = (matrix * variances) @ matrix.T + SIGMAS[:, None, None] ** 2 * np.eye(row_count)
    return model, means, matrix * variances, covariances, y - matrix @ means, variances


@pytest.mark.parametrize(
    ("row_count", "column_count", "intercept"),
    [(1, 2, po.Normal(0, 3)), (3, 3, po.Normal(0, 3)), (5, 3, po.Flat()), (12, 60, po.Flat())],
)
def test_posterior_matches_quadrature(row_count, column_count, intercept):
    model, means, loadings, covariances, residuals, variances = build_problem(
        row_count, column_count, intercept
    )
    solved = np.linalg.solve(covariances, np.column_stack([residuals, loadings]))
    log_densities = -(np.linalg.slogdet(covariances).logabsdet + solved[..., 0] @ residuals) / 2
    expected = integrate_on_grid(lambda sigma: log_densities - sigma**2 / 8, {"sigma": SIGMAS})
    fit = po.fit(model, seed=0)
    assert (fit.sampler, fit.verdict.ok) == ("independence", True)
    assert compute_max_z_score(fit, expected) < MAX_Z_SCORE
    weights = expected["sigma"].weights
    for index, label in ((0, "Intercept"), (2, "x1")):
        centers = means[index] + solved[..., 0] @ loadings[:, index]
        conditional_variances = variances[index] - solved[..., index + 1] @ loadings[:, index]
        mean = weights @ centers
        assert compute_z_score(fit.chains[label], mean) < MAX_Z_SCORE
        sd = np.sqrt(weights @ (conditional_variances + (centers - mean) ** 2))
        assert compute_z_score(fit.chains[label], sd, "sd") < MAX_Z_SCORE


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
def test_nuts_initialization_avoids_funnel_under_laplace_priors():
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(8, 13))).add_prefix("x")
    fit = po.fit(po.model("x0 ~ .", data, priors={"coefficients": po.Laplace(0, 1)}), seed=0)
    assert "funnel" in fit.reason
    assert np.median(fit.chains["sigma"], axis=1).min() > 0.1


def test_marginal_density_includes_normalizing_constants():
    model, _, _, covariances, residuals, _ = build_problem(4, 6, po.Normal(0, 3))
    expected = [
        stats.multivariate_normal(cov=covariance).logpdf(residuals)
        for covariance in covariances[::20]
    ]
    expected += stats.halfnorm.logpdf(SIGMAS[::20], scale=2) + np.log(SIGMAS[::20])
    assert ModelTarget(model).density.logp(np.log(SIGMAS[::20, None])) == pytest.approx(expected)
