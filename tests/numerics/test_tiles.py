"""Tiled and compiled computations on (rows, draws) arrays match direct ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import posterity as po
from posterity._utils.parallel import limit_to_one_core
from posterity.analysis.forecasting import residuals
from posterity.diagnostics import psis
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.families import FAMILIES
from posterity.numerics import tiles
from tests.support import MAX_Z_SCORE, load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
EXTREMES = np.array([-700, -40, -3, -1e-9, 0, 1e-300, 0.3, 8, 37, 700, np.nan])


def run_compiled(monkeypatch, function, values):
    monkeypatch.setattr(tiles, "MIN_NUMBA_VALUES", 0)
    ((_, result),) = tiles.map_tiles(
        lambda _, tile: function(tile), [(np.arange(len(values)), values)], 1
    )
    return result


@pytest.fixture(scope="module")
def poisson_fit():
    rows = load_table("mtcars").assign(times=np.arange(32) % 3 + 1)
    formula = "carb ~ wt * qsec + I(wt ** 2) + am + mpg + drat + offset(log(drat))"
    return po.fit(po.model(formula, rows, family="poisson", weights="times"), seed=1)


@pytest.mark.parametrize(
    ("name", "expected", "values"),
    [
        ("exp", np.exp, EXTREMES),
        ("sigmoid", special.expit, EXTREMES),
        ("softplus", lambda x: -special.log_expit(-x), EXTREMES),
        ("log_ndtr", special.log_ndtr, EXTREMES),
        ("log", np.log, np.exp(EXTREMES)),
        ("log1p", np.log1p, np.exp(EXTREMES)),
        ("lgamma", special.gammaln, np.exp(EXTREMES.clip(max=600))),
    ],
)
def test_compiled_functions_match_scipy(monkeypatch, name, expected, values):
    grid = np.array([values, values[::-1]]).T
    functions = run_compiled(monkeypatch, lambda _: tiles.get_math_functions(), grid)
    assert functions is not tiles.get_math_functions()
    # These two pass through 0 as terms of a log density, where only the absolute error counts.
    absolute = {"lgamma": 1e-12, "log_ndtr": 1e-15}.get(name, 1e-300)
    assert_allclose(getattr(functions, name)(grid), expected(grid), rtol=1e-11, atol=absolute)


def test_compiled_psis_matches_numpy_on_extreme_rows(monkeypatch):
    rng = np.random.default_rng(0)
    values = -((3 + rng.normal(size=(8, 1000)) * np.geomspace(1e-4, 2, 8)[:, None]) ** 2) / 2
    values[0], values[1, 0], values[2] = -1.5, -2000, values[2].round(3)
    expected = psis.compute_psis_loo(values)
    assert_allclose(expected.lppd, special.logsumexp(values, axis=1, b=1 / 1000))
    assert_allclose(run_compiled(monkeypatch, psis.compute_psis_loo, values), expected, rtol=1e-7)


def test_results_are_independent_of_cores_and_tile_size(poisson_fit, monkeypatch):
    def compute_results():
        effects = po.marginal_effects(poisson_fit, by="am")
        return [
            poisson_fit.predict(),
            po.waic(poisson_fit).rows,
            po.r_squared(poisson_fit),
            effects,
        ]

    untiled = compute_results()
    monkeypatch.setattr(tiles, "VALUES_PER_TILE", 5 * 4000)
    tiled = [*compute_results(), poisson_fit.simulate()]
    with limit_to_one_core():
        single_core = [*compute_results(), poisson_fit.simulate()]
    for first, second in zip(untiled, tiled, strict=False):
        assert_allclose(first, second, rtol=1e-9)
    for first, second in zip(tiled, single_core, strict=True):
        assert_array_equal(first, second)
    noise = tiled[-1] - poisson_fit.simulate(kind="mean")
    assert np.abs(np.triu(noise.corr(), 1)).max() < 6 / np.sqrt(4000)


def test_marginal_slopes_match_finite_differences(poisson_fit):
    rows, effects = poisson_fit.model.design.table, po.marginal_effects(poisson_fit, by="am")
    for name in ("wt", "qsec", "mpg", "drat"):
        up, down = (
            poisson_fit.simulate(rows.assign(**{name: rows[name] + step}), kind="mean")
            for step in (1e-5, -1e-5)
        )
        for level in (0, 1):
            slopes = np.average((up - down) / 2e-5, 1, rows["times"] * (rows["am"] == level))
            actual = effects.loc[(name, "slope", level), ["mean", "sd"]]
            assert_allclose(actual, [slopes.mean(), slopes.std(ddof=1)], rtol=1e-6)


def test_factor_effect_matches_contrast_with_groups():
    fit = po.fit(po.model("mpg ~ am * wt + (1 | cyl)", load_table("mtcars")), seed=1)
    actual = po.marginal_effects(fit, "am", by="cyl")
    assert_allclose(actual, po.contrast(fit, "am", 0, 1, by="cyl").loc["difference"])


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_link_derivative_matches_density(link):
    predictor, shape = np.linspace(-30, 30, 13), stats.logistic if link == "logit" else stats.norm
    slopes = replace(FAMILIES["bernoulli"], link=link).compute_mean_gradient(predictor)
    assert_allclose(slopes, shape.pdf(predictor))


def test_linear_summaries_match_expanded_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"x": rng.normal(1e4, 1, 30), "o": rng.normal(size=30)})
    rows = rows.assign(y=rows.x + rows.o + rng.normal(size=30), w=rng.integers(1, 4, 30))
    fit = po.fit(po.model("y ~ x + offset(o)", rows, weights="w", priors=po.Jeffreys()), seed=1)
    expanded = rows.loc[rows.index.repeat(rows.w)]
    means, sigma = fit.simulate(expanded, kind="mean").to_numpy().T, fit.draws()["sigma"].to_numpy()
    deviance = -2 * stats.norm.logpdf(expanded[["y"]], means, sigma).sum(axis=0)
    assert_allclose(fit.deviance().ravel(), deviance)
    at_mean = -2 * stats.norm.logpdf(expanded.y, means.mean(axis=1), sigma.mean()).sum()
    assert po.dic(fit).p_d == pytest.approx(deviance.mean() - at_mean)
    explained = (means - expanded[["o"]].to_numpy()).var(axis=0, ddof=1)
    assert po.r_squared(fit)["mean"] == pytest.approx((explained / (explained + sigma**2)).mean())


@pytest.mark.parametrize("prob", [0.6, 0.9, 0.999])
def test_interval_limits_match_full_sort(prob):
    rng = np.random.default_rng(0)
    draws = np.array([rng.gamma(0.5, size=1001), -rng.gamma(2, size=1001), rng.normal(size=1001)])
    original, ordered, span = draws.copy(), np.sort(draws), int(prob * 1001)
    first = (ordered[:, span:] - ordered[:, :-span]).argmin(axis=1)
    assert_array_equal(
        IntervalSpec(prob).compute_bounds(draws), ordered[range(3), [first, first + span]]
    )
    interval_spec = IntervalSpec(prob, "eti")
    assert_allclose(
        interval_spec.compute_bounds(draws),
        np.quantile(draws, interval_spec.tail_probabilities, axis=1),
    )
    assert_array_equal(draws, original)
    draws[0, 500] = np.nan
    assert np.isnan(IntervalSpec(prob).compute_bounds(draws)[1]).tolist() == [True, False, False]


def test_analysis_of_variance_matches_scipy():
    groups = np.arange(50) % 7
    values = np.random.default_rng(0).normal(groups / 4)
    expected = stats.f_oneway(*(values[groups == group] for group in range(7)))
    assert_allclose(residuals._run_anova(values, groups), expected)


MEANS = np.array([[0.0], [0.3], [7], [55], [90], [400]])
TRIALS = np.array([[0.0], [1], [12], [100], [101], [900]])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("poisson", stats.poisson(MEANS)),
        ("negative_binomial", stats.nbinom(3, 3 / (3 + MEANS))),
        ("binomial", stats.binom(TRIALS.astype(int), MEANS / TRIALS.clip(1))),
    ],
)
def test_common_noise_draws_match_family_distribution(name, expected):
    count, trials = 20_000, TRIALS if name == "binomial" else None

    def sample_rows(rows, scale=1):
        means, rng = np.tile(scale * MEANS[rows], count), np.random.default_rng(0)
        row_trials = None if trials is None else trials[rows]
        return FAMILIES[name].sample_response(
            rng, means, {"phi": np.full(count, 3.0)}, True, row_trials
        )

    def compute_z_scores(values):
        levels = np.floor(MEANS * [0.5, 0.9, 1, 1.1, 2])
        actual, probabilities = (
            (values[:, None] <= levels[..., None]).mean(axis=2),
            expected.cdf(levels),
        )
        return np.abs(actual - probabilities) / np.sqrt(
            (probabilities * (1 - probabilities) + 1 / count) / count
        )

    all_draws = sample_rows(slice(None))
    assert (
        compute_z_scores(all_draws).max()
        < MAX_Z_SCORE
        < compute_z_scores(sample_rows(slice(None), 0.9))[1:].max(axis=1).min()
    )
    for row in range(len(MEANS)):
        assert_array_equal(sample_rows([row])[0], all_draws[row])
