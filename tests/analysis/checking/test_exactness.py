"""`compare_exact` accepts correct draws, and rejects those of a slightly wrong posterior."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import signal, stats

import posterity as po
from tests.support import load_table

SHAPE = (4, 1000)


def build_cars_model(rows=50, b=100):
    return po.model("speed ~ dist", load_table("cars")[:rows], priors=po.NIG(0, 100, 3, b))


@pytest.fixture(scope="module")
def fit():
    return po.fit(build_cars_model(), seed=0)


def replace_draws(fit, values):
    return replace(fit, chains=replace(fit.chains, values=values))


def simulate_correct_draws(fit, rng, correlation=0.0, repeats=0.0):
    """Return draws with exact marginals, with AR(1) autocorrelation or Metropolis-like repeats."""
    exact = fit.model.exact()
    innovations = rng.normal(size=(3, SHAPE[0], SHAPE[1] + 200))
    normals = signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)[
        ..., 200:
    ]
    variances = stats.invgamma.ppf(stats.norm.cdf(normals[2]), exact.a, scale=exact.b)[..., None]
    offsets = np.moveaxis(normals[:2], 0, 2) @ np.linalg.cholesky(exact.V).T
    sigmas = np.sqrt(variances)
    values = np.dstack([exact.mean.to_numpy() + sigmas * offsets, sigmas, variances])
    latest = np.maximum.accumulate(np.arange(SHAPE[1]) * (rng.random(SHAPE) >= repeats), axis=1)
    return np.take_along_axis(values, latest[..., None], axis=1)


CHAIN_OPTIONS = [{}, {"correlation": 0.8}, {"correlation": -0.5}, {"repeats": 0.7}]


@pytest.mark.parametrize("kind", CHAIN_OPTIONS, ids=str)
@pytest.mark.parametrize(
    ("rows", "runs", "allowed"),
    [
        (50, 20, 1),
        pytest.param(50, 1000, 10, marks=pytest.mark.slow),
        pytest.param(8, 1000, 10, marks=pytest.mark.slow),
    ],
)
def test_compare_exact_false_positive_rate(kind, rows, runs, allowed):
    fit, rng = po.fit(build_cars_model(rows), seed=0), np.random.default_rng(rows)
    results = (
        po.compare_exact(replace_draws(fit, simulate_correct_draws(fit, rng, **kind)))
        for _ in range(runs)
    )
    assert sum(not result.ok for result in results) <= allowed


def test_compare_exact_detects_shift(fit):
    values = fit.chains.values.copy()
    values[..., 1] += 0.1 * values[..., 1].std()
    result = po.compare_exact(replace_draws(fit, values))
    assert not result.ok
    assert result.table["ok"].to_dict() == {
        "Intercept": True,
        "dist": False,
        "sigma": True,
        "sigma2": True,
    }
    assert any("mean of dist" in problem and "too high" in problem for problem in result.problems)


def test_compare_exact_detects_small_sd(fit):
    mean = fit.chains.values.mean(axis=(0, 1))
    result = po.compare_exact(
        replace_draws(fit, mean + (fit.chains.values - mean) * [0.92, 1, 1, 1])
    )
    assert any("sd of Intercept" in problem and "too low" in problem for problem in result.problems)


def test_compare_exact_detects_wrong_correlation(fit):
    values = fit.chains.values.copy()
    values[:, :300, 0] = values[:, 299::-1, 0]
    result = po.compare_exact(replace_draws(fit, values))
    assert result.table["ok"].all()
    assert "joint" in result.headline
    assert not result.ok


def test_compare_exact_rejects_neighboring_prior(fit):
    assert po.compare_exact(fit).ok
    assert not po.compare_exact(fit, build_cars_model(b=110).exact()).ok


@pytest.mark.parametrize(
    "spoil", [lambda x: x * 0 + 1, lambda x: np.where(x == x[0, 0], np.nan, x)]
)
def test_compare_exact_fails_on_degenerate_draws(fit, spoil):
    result = po.compare_exact(replace_draws(fit, spoil(fit.chains.values)))
    assert not result.ok
    assert "Could not check" in result.headline


def test_compare_exact_uses_quantiles_for_heavy_tails():
    model = po.model("speed ~ dist", load_table("cars")[::13], priors=po.Jeffreys())
    result = po.compare_exact(po.fit(model, seed=0))
    assert result.ok
    assert result.table["z_mean"].isna().all()
    assert result.table["z_q95"].notna().all()


def test_compare_exact_requires_closed_form():
    with pytest.raises(po.PosterityError, match="no closed-form"):
        po.compare_exact(po.fit(po.model("speed ~ dist", load_table("cars")), seed=0))
