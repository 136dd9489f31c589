import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import softmax

import posterity as po
from tests.support import MAX_Z_SCORE

SHIFTS = np.linspace(-0.3, 0.3, 201)


def build_shifted_scenarios(survey, names=range(201)):
    return {index: survey.assign(a=survey["a"] + SHIFTS[index]) for index in names}


@pytest.fixture(scope="module")
def scores(fit, survey):
    return po.score(fit, build_shifted_scenarios(survey))


def test_table_columns_derive_from_log_likelihoods(fit, survey, scores):
    table, log_likelihoods = scores.table, scores.table["log_likelihood"]
    assert list(table) == ["log_likelihood", "log_ratio", "weight", "relative", "mse", "rss"]
    assert_allclose(table["weight"], softmax(log_likelihoods))
    assert_allclose(table["relative"], 1000 * np.exp(log_likelihoods - log_likelihoods.max()))
    assert_allclose(table["log_ratio"], log_likelihoods - log_likelihoods[scores.best])
    assert_allclose(
        po.score(fit, build_shifted_scenarios(survey), reference=3).table["log_ratio"],
        log_likelihoods - log_likelihoods[3],
    )
    assert scores.effective == pytest.approx(1 / (softmax(log_likelihoods) ** 2).sum())
    assert scores.used_twice
    assert "used twice" in repr(scores)


def test_dominant_weight_warning(fit, bodies, scores):
    assert scores.warning is None
    with pytest.warns(po.PosterityWarning, match="'true' takes 100.0%"):
        po.score(fit, {name: bodies[name] for name in ("poor", "true")})


def test_resample_is_seeded_and_follows_weights(scores):
    drawn = scores.resample(20_000, seed=1)
    assert drawn.equals(scores.resample(20_000, seed=1))
    probability = scores.table["weight"][:100].sum()
    assert stats.binomtest((drawn < 100).sum(), 20_000, probability).pvalue > 1e-4


@pytest.mark.parametrize("same_data", [True, False])
def test_two_stage_weights_match_single_stage(fit, survey, scores, same_data):
    drawn = scores.resample(50_000, seed=2)
    options = {"observations": survey["y"] + 0.05, "method": "plug-in"}
    second = po.score(fit, build_shifted_scenarios(survey, drawn.unique()), **options)
    weights = second.after(scores, same_data=same_data, drawn=drawn).table["weight"]
    first, second_stage = (
        s.table["log_likelihood"]
        for s in (scores, po.score(fit, build_shifted_scenarios(survey), **options))
    )
    expected_weights = {True: softmax(second_stage), False: softmax(first + second_stage)}
    expected = expected_weights[same_data] @ SHIFTS
    error = np.sqrt(
        (expected_weights[same_data] ** 2 / softmax(first)) @ (SHIFTS - expected) ** 2 / 50_000
    )
    assert abs(weights @ SHIFTS[weights.index] - expected) < MAX_Z_SCORE * error
    assert abs(expected_weights[not same_data] @ SHIFTS - expected) > 2 * MAX_Z_SCORE * error
    with pytest.raises(po.PosterityError, match="drawn but not scored"):
        second.after(scores, same_data=same_data, drawn=drawn[:5])


def test_summary_is_weighted(scores):
    attributes = pd.DataFrame({"shift": SHIFTS, "side": np.where(SHIFTS > 0, "up", "down")})
    weights = scores.table["weight"].to_numpy()
    table = scores.summary(attributes[::-1], prob=0.9, interval="eti")
    quantiles = np.quantile(SHIFTS, [0.5, 0.05, 0.95], weights=weights, method="inverted_cdf")
    moments = [weights @ SHIFTS, np.sqrt(np.cov(SHIFTS, aweights=weights, ddof=0))]
    assert_allclose(table.loc["shift"], [*moments, *quantiles, SHIFTS[scores.best]])
    assert table.at["side[up]", "mean"] == pytest.approx(weights[SHIFTS > 0].sum())

    skewed = np.exp(20 * SHIFTS)
    lower, upper = scores.summary(pd.Series(skewed), prob=0.9).iloc[0][["lower", "upper"]]
    spans = [(a, b) for a in range(201) for b in range(a, 201) if weights[a : b + 1].sum() >= 0.9]
    assert upper - lower == pytest.approx(min(skewed[b] - skewed[a] for a, b in spans))
    with pytest.raises(po.PosterityError, match="no row for the scenario 0"):
        scores.summary(attributes[1:])


def test_cube_sums_weights_per_cell(scores):
    locations = pd.DataFrame(np.random.default_rng(0).uniform(0, 6, (201, 3)), columns=[*"xyz"])
    cube = scores.cube(locations, np.arange(7))
    expected = (
        scores.table["weight"]
        .groupby([np.floor(locations[n].to_numpy()) + 0.5 for n in "xyz"])
        .sum()
    )
    assert cube.shape == (6, 6, 6)
    assert_allclose(cube.to_series().dropna(), expected)
    assert list(cube.to_series().dropna().index) == list(expected.index)
    assert po.share_above(cube, 0.01) == pytest.approx((expected > 0.01).mean())
    assert float(scores.cube(locations, {"z": 3, "x": 4}).sum()) == pytest.approx(1)
    with pytest.warns(po.PosterityWarning, match="outside the edges"):
        scores.cube(locations, [0, 1, 2])
