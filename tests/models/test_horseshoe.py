"""The regularised horseshoe against importance sampling from its prior."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from posterity.inference.pytensor.density import build_density
from tests.support import MAX_Z_SCORE, compute_z_score

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(1, 1, (20, 3)), columns=list("abc"))
DATA["y"] = 2 + DATA.a + RNG.normal(0, 1, 20)


PRIORS = {
    "coefficients": po.Horseshoe(scale=0.1, slab_scale=1, slab_df=5),
    "Intercept": po.Normal(0, 1),
    "sigma": po.HalfNormal(1),
}


def test_sampled_density_matches_joint_density_with_jacobian():
    model = po.model("y ~ a + b + c", DATA, priors=PRIORS)
    sampling, rng = model.build_sampling_spec(), np.random.default_rng(0)
    labels = list(sampling.supports)
    linear_indices = [
        index for index, label in enumerate(labels) if label.startswith(("Intercept", "standard"))
    ]
    point = rng.normal(size=len(labels))
    points = np.vstack([point, point + np.eye(len(labels))[linear_indices]])
    sampled = dict(zip(labels, points.T, strict=True))
    sampled["sigma"] = np.exp(sampled["sigma"])
    model.sample_marginalized_parameters(sampled, rng)
    draws = np.array([sampled[label] for label in ("Intercept", "a", "b", "c")])
    beta, sigma = draws[:, 0], sampled["sigma"][0]
    log_scales = point[[label.startswith("log") for label in labels]]
    tau, slab, *local_scales = np.exp(log_scales)
    sds = ((0.1 * tau * np.array(local_scales)) ** -2 + 1 / slab) ** -0.5
    expected = (
        stats.norm.logpdf(DATA.y, beta[0] + DATA[list("abc")] @ beta[1:], sigma).sum()
        + stats.norm.logpdf(beta, 0, [1, *sds]).sum()
        + stats.halfcauchy.logpdf([tau, *local_scales]).sum()
        + stats.invgamma.logpdf(slab, 2.5, scale=2.5)
        + stats.halfnorm.logpdf(sigma)
    )
    jacobian = (
        log_scales.sum() + np.log(sigma) + np.linalg.slogdet(draws[:, 1:] - draws[:, :1]).logabsdet
    )
    assert build_density(sampling.graph_spec).logp(points[:1]) == pytest.approx(expected + jacobian)


@pytest.mark.slow
def test_posterior_matches_importance_sampling():
    fit = po.fit(po.model("y ~ a + b + c", DATA, priors=PRIORS), seed=1)
    assert fit.verdict.ok
    assert max(compute_z_scores(fit, scale=0.1)) < MAX_Z_SCORE < max(compute_z_scores(fit, scale=1))


def compute_z_scores(fit, scale):
    rng, count = np.random.default_rng(1), 100_000
    unregularized_sds = scale * rng.standard_cauchy((count, 1)) * rng.standard_cauchy((count, 3))
    slab = stats.invgamma(2.5, scale=2.5).rvs((count, 1), rng)
    precisions = np.column_stack([np.ones(count), unregularized_sds**-2 + 1 / slab])
    sigma = np.abs(rng.normal(size=count))
    matrix, y = np.column_stack([np.ones(20), DATA[list("abc")]]), DATA.y.to_numpy()
    posterior_precision = matrix.T @ matrix / sigma[:, None, None] ** 2 + precisions[
        :, None
    ] * np.eye(4)
    information_vector = y @ matrix / sigma[:, None] ** 2
    means = np.linalg.solve(posterior_precision, information_vector[..., None])[..., 0]
    log_weights = (means * information_vector).sum(axis=1) - y @ y / sigma**2 - 40 * np.log(sigma)
    log_weights = (
        log_weights
        + np.log(precisions).sum(axis=1)
        - np.linalg.slogdet(posterior_precision).logabsdet
    ) / 2
    weights = np.exp(log_weights - logsumexp(log_weights))
    for label, values in zip(fit.labels, [*means.T, sigma], strict=True):
        mean = weights @ values
        error = np.linalg.norm(weights * (values - mean))
        yield compute_z_score(fit.chains[label], mean, truth_error=error)


def test_default_scales_follow_columns_and_exclude_intercept():
    priors = {"coefficients": po.Horseshoe()}
    unscaled = po.model("y ~ a + b", DATA, priors=priors)
    scaled = po.model("y ~ a + b", DATA.assign(a=DATA.a * 100), priors=priors)
    assert unscaled.defaulted == {"Intercept", "sigma"}
    assert scaled.priors["b"] == unscaled.priors["b"]
    assert scaled.priors["a"].scale == pytest.approx(unscaled.priors["a"].scale / 100)
    assert {variable.name for variable in unscaled.to_pymc().free_RVs} >= {"tau", "lambda", "slab"}
