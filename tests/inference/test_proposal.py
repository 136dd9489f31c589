"""The independence sampler's density, mixture proposal and diagnostics."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, log_expit

import posterity as po
from posterity.inference import context
from posterity.inference.proposals.mixture import Component, Mixture
from posterity.inference.target import ModelTarget
from posterity.inference.transforms import ParameterTransform
from tests.support import MAX_Z_SCORE, compute_z_score, load_table


def build_logistic_model(rows, columns, prior):
    rng = np.random.default_rng(rows)
    matrix = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    y = rng.binomial(1, expit(matrix @ rng.normal(size=columns) / np.sqrt(2 * columns)))
    data = pd.DataFrame(matrix).add_prefix("x").assign(y=y)
    return po.model("y ~ .", data, family="bernoulli", priors={"coefficients": prior})


@pytest.mark.parametrize("rows", [50, 1500])
def test_batched_density_and_gradient_at_large_logits(rows):
    model = build_logistic_model(rows, 3, po.Normal(0, 10))
    points = np.random.default_rng(0).normal(size=(300, 4)) * np.geomspace(0.01, 1e3, 300)[:, None]
    signed = model.design.matrix * (2 * model.response - 1)[:, None]
    margins = points @ signed.T
    expected = log_expit(margins).sum(axis=1) + stats.norm.logpdf(points, 0, 10).sum(axis=1)
    density = ModelTarget(model).density
    values, gradients = density.logp_and_gradient(points)
    assert values == pytest.approx(expected, rel=1e-11)
    assert density.logp(points) == pytest.approx(expected, rel=1e-11)
    assert gradients == pytest.approx(expit(-margins) @ signed - points / 100, rel=1e-8, abs=1e-8)


def test_mixture_samples_match_its_density():
    rng = np.random.default_rng(0)
    components = [Component(w, rng.normal(size=2), rng.normal(size=(2, 2)), 6) for w in (0.2, 0.8)]
    mixture = Mixture(tuple(components), defensive_weight=0.3)
    points = mixture.sample(40_000, rng)
    expected = sum(
        weight
        * stats.multivariate_t(
            component.mean, widening * component.scale_matrix @ component.scale_matrix.T, df
        ).pdf(points)
        for component in components
        for weight, df, widening in component.get_layers(0.3)
    )
    assert np.exp(mixture.log_density(points)) == pytest.approx(expected)
    normal = stats.multivariate_normal([1, 0]).pdf(points).reshape(4, -1)
    assert compute_z_score(normal / expected.reshape(4, -1), 1) < MAX_Z_SCORE
    core_log_density = replace(mixture, defensive_weight=0).log_density(points).reshape(4, -1)
    assert compute_z_score(normal / np.exp(core_log_density), 1) > MAX_Z_SCORE


def test_transform_inverse_and_jacobian():
    transform = ParameterTransform(np.array([0.0, 1, 2, 1, 0]), np.arange(5) == 3, {4: (3, 0.5)})
    points = np.random.default_rng(0).uniform(0.05, 0.95, (20, 5))
    assert transform.to_transformed(transform.to_unconstrained(points)) == pytest.approx(points)
    derivatives = (
        transform.to_unconstrained(points + 1e-7) - transform.to_unconstrained(points - 1e-7)
    ) / 2e-7
    assert transform.compute_log_jacobian(points) == pytest.approx(np.log(derivatives).sum(axis=1))


def test_independence_samples_100_coefficients():
    fit = po.fit(build_logistic_model(2000, 100, po.Laplace(0, 1)), seed=0)
    assert (fit.sampler, fit.verdict.ok) == ("independence", True)
    assert fit.run.details["efficiency"] > 0.6
    # The gradient of a log posterior averages to zero over it, and only over it.
    points = fit.chains.values.reshape(-1, 101)
    gradients = ModelTarget(fit.model).density.logp_and_gradient(points)[1]
    offsets = points - points.mean(axis=0)
    assert compute_z_score((offsets * gradients).sum(axis=1).reshape(4, -1), -101) < MAX_Z_SCORE
    assert compute_z_score((gradients @ points.mean(axis=0)).reshape(4, -1), 0) < MAX_Z_SCORE


@pytest.fixture
def narrow_proposal(monkeypatch):
    """A proposal that claims to be efficient, and covers only the middle of the posterior."""
    fit_proposal = context.fit_proposal

    def fit_narrow_proposal(*arguments):
        proposal = fit_proposal(*arguments)
        return replace(proposal, mixture=proposal.mixture.with_tails(100, 0).scale_components(0.4))

    monkeypatch.setattr(context, "fit_proposal", fit_narrow_proposal)
    return po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100))


def test_narrow_proposal_falls_back_to_nuts(narrow_proposal):
    fit = po.fit(narrow_proposal, sampler="independence", seed=0)
    assert fit.sampler == "nuts"
    assert "fell back" in fit.reason
    assert po.compare_exact(fit).ok


@pytest.mark.parametrize("seed", range(3))
def test_narrow_proposal_without_fallback_fails_verdict(narrow_proposal, seed):
    with pytest.warns(po.PosterityWarning, match="does not cover"):
        fit = po.fit(narrow_proposal, sampler=po.Independence(fall_back=False), seed=seed)
    assert not fit.verdict.ok
