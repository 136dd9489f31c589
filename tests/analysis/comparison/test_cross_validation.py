import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy import stats

import posterity as po
from posterity.analysis.comparison.compare import compute_stacking_weights
from posterity.analysis.comparison.held_out import compute_exact_loo
from posterity.diagnostics import psis
from tests.reference.evidence import compute_nig_evidence
from tests.support import load_table

# LOO's own Monte Carlo error in these fits is about 0.04.
ELPD_TOLERANCE = 0.2


def compute_exact_elpd(model, groups=None, **prior):
    """Return each group's exact log density given the other groups, under an NIG prior."""
    matrix, y = model.design.matrix, model.response
    groups = np.arange(len(y)) if groups is None else groups
    training_evidence = [
        compute_nig_evidence(matrix[groups != group], y[groups != group], **prior)
        for group in np.unique(groups)
    ]
    return compute_nig_evidence(matrix, y, **prior) - np.array(training_evidence)


def compute_log_likelihood(fit):
    draws, matrix = fit.draws(), fit.model.design.matrix
    means = matrix @ draws[["Intercept", "dist"]].to_numpy().T
    return stats.norm.logpdf(fit.model.response[:, None], means, draws["sigma"])


@pytest.mark.parametrize(("draws", "efficiency"), [(100, 1.0), (4000, 1.0), (4000, 0.3)])
def test_batched_psis_matches_arviz(draws, efficiency):
    rng = np.random.default_rng(draws)
    noise = rng.normal(size=(40, draws)) * np.linspace(0.01, 1.5, 40)[:, None]
    values = -((2 * rng.normal(size=(40, 1)) + noise) ** 2) / 2
    elpd, k, p_eff = array_stats.loo(values.reshape(40, 4, -1), r_eff=efficiency)
    result = psis.compute_psis_loo(values, efficiency)
    assert k.min() < 0.3 < 1 < k.max()
    assert np.array(result) == pytest.approx(np.array([elpd, elpd + p_eff, k]))


def test_psis_distinguishes_ties_from_dominant_weight():
    values = np.full((2, 1000), -1.5)
    values[1, 0] = -2000
    result = psis.compute_psis_loo(values)
    assert (result.elpd[0], *result.pareto_k) == (pytest.approx(-1.5), 0, np.inf)


def test_loo_matches_closed_form(nig_fit):
    result, expected = po.loo(nig_fit), compute_exact_elpd(nig_fit.model)
    assert result.elpd == pytest.approx(expected.sum(), abs=ELPD_TOLERANCE)
    assert result.se == pytest.approx(np.sqrt(50) * expected.std(ddof=1), rel=0.02)
    assert result.p_eff > 5 * ELPD_TOLERANCE
    assert result.ok


@pytest.mark.parametrize("outlier", [60, 400])
def test_loo_refits_rows_with_high_pareto_k(cars, outlier):
    rows = pd.concat([cars, pd.DataFrame({"dist": [200], "speed": [outlier]}, index=["odd"])])
    fit = po.fit(po.model("speed ~ dist", rows, priors=po.NIG(0, 100, 3, 10)), seed=1)
    result, expected = po.loo(fit), compute_exact_elpd(fit.model, b=10)
    assert result.rows.index[result.rows["refitted"]].tolist() == ["odd"]
    assert result.elpd == pytest.approx(expected.sum(), abs=ELPD_TOLERANCE)
    with pytest.warns(po.PosterityWarning, match=r"odd.*refits=1.*kfold"):
        without_refits = po.loo(fit, refits=0)
    assert not without_refits.ok
    assert abs(without_refits.elpd - expected.sum()) > ELPD_TOLERANCE


def test_loo_accepts_rows_with_probability_near_one():
    rng = np.random.default_rng(0)
    x = 12 * rng.normal(size=200)
    rows = pd.DataFrame({"x": x, "y": x + rng.logistic(size=200) > 0})
    model = po.model("y ~ x", rows, family="bernoulli", priors={"x": po.Normal(0, 5)})
    result = po.loo(fit := po.fit(model, seed=1))
    assert (result.rows["pareto_k"] > 0.7).sum() > 20
    assert result.ok
    unrefitted_rows = result.rows.index[(result.rows["pareto_k"] > 0.7) & ~result.rows["refitted"]]
    worst_row = result.pointwise[unrefitted_rows].idxmin()
    assert result.pointwise[worst_row] == pytest.approx(compute_exact_loo(fit, worst_row), abs=0.01)


def test_loo_of_single_row_equals_prior_predictive():
    result = po.loo(po.fit(po.proportion(58, 100), seed=1))
    assert result.elpd == pytest.approx(-np.log(101), abs=ELPD_TOLERANCE)


def test_frequency_weights_match_repeated_rows(nig_fit, cars):
    rows = cars.head(12).assign(w=[9, 1, 2] * 4)
    weighted = po.fit(
        po.model("speed ~ dist", rows, weights="w", priors=po.NIG(0, 100, 3, 100)), seed=1
    )
    expanded = nig_fit.model.refit(rows.loc[rows.index.repeat(rows["w"])])
    expected = compute_exact_elpd(expanded)
    for result in (po.loo(weighted), po.kfold(weighted, 48)):
        assert result.elpd == pytest.approx(expected.sum(), abs=ELPD_TOLERANCE)
        assert result.se == pytest.approx(np.sqrt(48) * expected.std(ddof=1), rel=0.05)


def test_grouped_kfold_matches_closed_form(nig_fit, cars):
    groups, model = np.arange(50) // 10, nig_fit.model
    matrix, y = model.design.matrix, model.response
    expected = [
        compute_nig_evidence(
            matrix[is_training | (np.arange(50) == row)], y[is_training | (np.arange(50) == row)]
        )
        - compute_nig_evidence(matrix[is_training], y[is_training])
        for row, is_training in enumerate(groups != groups[:, None])
    ]
    result = po.kfold(nig_fit, 5, groups=groups)
    assert result.pointwise.to_numpy() == pytest.approx(expected, abs=0.05)
    assert abs(result.elpd - po.loo(nig_fit).elpd) > 1


def test_kfold_depends_on_seed_and_not_executor(logistic_fit):
    with ThreadPoolExecutor(2) as pool:
        assert po.kfold(logistic_fit, 4, executor=pool).elpd == po.kfold(logistic_fit, 4).elpd
    assert po.kfold(logistic_fit, 4, seed=5).elpd != po.kfold(logistic_fit, 4).elpd
    with pytest.raises(po.PosterityError, match="only 32 observations"):
        po.kfold(logistic_fit, 33)


def test_kfold_preserves_lags_of_held_out_rows():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": range(20), "x": rng.normal(size=20), "y": rng.normal(size=20)})
    fit = po.fit(po.model("y ~ lag(x, 1)", rows, time="t", priors=po.NIG(0, 100, 3, 2)), seed=1)
    assert po.kfold(fit, 19).elpd == pytest.approx(
        compute_exact_elpd(fit.model, b=2).sum(), abs=ELPD_TOLERANCE
    )


def test_waic_and_dic_match_definitions(nig_fit):
    values, means = compute_log_likelihood(nig_fit), nig_fit.draws().mean()
    expected = (np.log(np.exp(values).mean(axis=1)) - values.var(axis=1, ddof=1)).sum()
    with pytest.warns(po.PosterityWarning, match="over 0.4 in row 22"):
        assert po.waic(nig_fit).deviance == pytest.approx(-2 * expected)
    mean_predictor = nig_fit.model.design.matrix @ means[["Intercept", "dist"]].to_numpy()
    deviance_at_mean = (
        -2 * stats.norm.logpdf(nig_fit.model.response, mean_predictor, means["sigma"]).sum()
    )
    result, deviances = po.dic(nig_fit), -2 * values.sum(axis=0)
    assert result.dic == pytest.approx(2 * deviances.mean() - deviance_at_mean)
    assert result.p_v == pytest.approx(deviances.var(ddof=1) / 2)
    assert "pD" in repr(result)


def test_r_squared_matches_definition(nig_fit, logistic_fit, cars):
    draws = nig_fit.draws()
    explained = draws["dist"] ** 2 * cars["dist"].var()
    expected = explained / (explained + draws["sigma2"])
    result = po.r_squared(nig_fit, prob=0.8, interval="eti")
    assert result[["mean", "lower"]].tolist() == pytest.approx(
        [expected.mean(), expected.quantile(0.1)]
    )
    probabilities = logistic_fit.simulate(kind="mean")
    expected = probabilities.var(axis=1) / (
        probabilities.var(axis=1) + (probabilities * (1 - probabilities)).mean(axis=1)
    )
    assert po.r_squared(logistic_fit)["mean"] == pytest.approx(expected.mean())


def test_loo_peak_memory_is_bounded():
    x = np.random.default_rng(0).normal(size=(2, 8000))
    fit = po.fit(
        po.model("y ~ x", pd.DataFrame({"x": x[0], "y": x[1]}), priors=po.Jeffreys()), seed=1
    )
    tracemalloc.start()
    po.loo(fit)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8000 * 4000 * 8 / 3


@pytest.mark.parametrize("criterion", [po.loo, po.kfold, po.waic, po.dic])
def test_static_criteria_reject_walk_models(walk_fit, criterion):
    with pytest.raises(po.PosterityError, match="leave_future_out"):
        criterion(walk_fit)


def test_compare_matches_exact_elpd_and_evidence(nig_fit, nig_null_fit):
    result = po.compare({"null": nig_null_fit, "line": nig_fit}, prior={"null": 1e6, "line": 1})
    best, worst = (row for _, row in result.table.iterrows())
    differences = compute_exact_elpd(nig_null_fit.model) - compute_exact_elpd(nig_fit.model)
    assert list(result.table.index) == list(result.fits) == ["line", "null"]
    assert worst["elpd_diff"] == pytest.approx(differences.sum(), abs=ELPD_TOLERANCE)
    assert worst["se_diff"] == pytest.approx(np.sqrt(50) * differences.std(ddof=1), rel=0.02)
    assert (best["elpd_diff"], best["log_evidence"]) == (0, pytest.approx(-143.180882))
    assert best["probability"] == pytest.approx(9.12 / 10.12, rel=1e-3)
    assert result.headline.startswith("line predicts clearly best")


def test_compare_headline_reports_unclear_difference(nig_fit, linear_fit):
    assert "not clearly better" in po.compare({"a": nig_fit, "b": linear_fit}).headline


def test_stacking_weights_match_optimal_mixture():
    # Each row has negligible density under all but one model, so weights are row proportions.
    pointwise = np.array([[0, -50, -9], [-50, 0, -9]])
    assert compute_stacking_weights(pointwise, np.array([3.0, 7])) == pytest.approx(
        [0.3, 0.7, 0], abs=1e-6
    )


def test_compare_applies_jacobian_to_transformed_response(linear_fit, cars):
    log_fit, scaled = (
        po.fit(po.model(f"{response} ~ dist", cars), seed=1)
        for response in ("log(speed)", "I(speed/1e9)")
    )
    result = po.compare({"raw": linear_fit, "log": log_fit, "scaled": scaled})
    rows, jacobian = result.table, -np.log(cars["speed"]).sum()
    assert rows.loc["log", "elpd"] == pytest.approx(po.loo(log_fit).elpd + jacobian)
    assert rows.loc["log", "scale"] == "speed, from log(speed)"
    assert rows.loc["scaled", "elpd"] == pytest.approx(rows.loc["raw", "elpd"], abs=ELPD_TOLERANCE)
    assert abs((factor := po.bayes_factor(scaled, linear_fit)).log_bf10) < 4.5 * factor.error


@pytest.mark.parametrize(
    ("formula", "modify_rows", "message"),
    [
        ("speed ~ dist", lambda rows: rows.head(49), "different rows: 50 against 49"),
        ("speed ~ dist", lambda rows: rows.assign(speed=rows["speed"] + 1), "responses differ"),
        ("dist ~ speed", lambda rows: rows, r"responses differ \(speed and dist\)"),
        ("floor(speed / 3) ~ dist", lambda rows: rows, "one-to-one"),
        ("abs(speed - 15.5) ~ dist", lambda rows: rows, "one-to-one"),
    ],
)
def test_compare_rejects_different_observations(nig_fit, cars, formula, modify_rows, message):
    other = po.fit(po.model(formula, modify_rows(cars), priors=po.Jeffreys()), seed=1)
    with pytest.raises(po.PosterityError, match=message):
        po.compare({"a": nig_fit, "b": other})


def test_compare_rejects_different_rows_with_equal_responses():
    rows = pd.DataFrame({"y": [1, 1, 2, 4, 3], "a": [None, 1, 3, 2, 5], "b": [1, None, 2, 5, 3]})
    fits = {
        name: po.fit(po.model(f"y ~ {name}", rows, missing="drop", priors=po.NIG(0, 1, 3, 3)))
        for name in "ab"
    }
    with pytest.raises(po.PosterityError, match="only the first has 1"):
        po.compare(fits)


def test_compare_aligns_shuffled_rows_by_index(nig_fit, cars):
    shuffled = po.fit(nig_fit.model.refit(cars.sample(frac=1, random_state=1)), seed=2)
    assert po.compare({"a": nig_fit, "b": shuffled}).table["se_diff"].max() < ELPD_TOLERANCE


def test_compare_rejects_discrete_with_continuous_family(logistic_fit):
    linear = po.fit(po.model("vs ~ mpg", load_table("mtcars"), priors=po.Jeffreys()), seed=1)
    with pytest.raises(po.PosterityError, match="probabilities, and the other densities"):
        po.compare({"a": logistic_fit, "b": linear})


def test_compare_omits_evidence_for_improper_prior(nig_fit, cars):
    flat = po.fit(po.model("speed ~ dist", cars, priors=po.Jeffreys()), seed=1)
    result = po.compare({"nig": nig_fit, "flat": flat})
    assert result.table.loc["flat"].isna().tolist() == [False] * 5 + [True] * 3
    assert "flat has no evidence" in repr(result)


def test_compare_flags_unconverged_fit(logistic_fit, unconverged_fit):
    with pytest.warns(po.PosterityWarning, match="short: The chains did not pass"):
        result = po.compare({"long": logistic_fit, "short": unconverged_fit})
    assert (result.ok, result.headline) == (False, "This ranking cannot be relied on yet.")


def test_compare_uses_leave_future_out_for_walks(walk_fit):
    rows, prior = load_table("nile").head(40), po.NIG(0, 100, 3, 30_000)
    static = po.fit(po.model("flow ~ 1", rows.sample(frac=1, random_state=1), priors=prior), seed=1)
    result = po.compare({"static": static, "walk": walk_fit}, start=1891)
    y, ones = rows["flow"].to_numpy(), np.ones((40, 1))
    expected = compute_nig_evidence(ones, y, b=30_000) - compute_nig_evidence(
        ones[:20], y[:20], b=30_000
    )
    assert (result.method, sorted(result.pointwise.index)) == ("future", list(range(20, 40)))
    assert result.table.loc["static", "elpd"] == pytest.approx(expected, abs=0.5)
    assert result.table.loc["walk", "elpd"] == pytest.approx(
        po.leave_future_out(walk_fit, start=1891).elpd
    )


def test_compare_refits_lagged_models_on_common_rows():
    rows = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["x", "y"])
    rows["t"] = np.arange(30)

    def fit_lagged_model(lag, data):
        prior = po.NIG(0, 1, 3, 2)
        model = po.model(f"y ~ lag(x, {lag})", data, time="t", priors=prior, missing="drop")
        return po.fit(model, seed=1)

    fits = {"short": fit_lagged_model(1, rows), "long": fit_lagged_model(3, rows)}
    with pytest.raises(po.PosterityError, match="response left blank"):
        po.compare(fits)
    result = po.compare(fits, method="future")
    masked_fits = fits | {
        "short": fit_lagged_model(1, rows.assign(y=rows["y"].mask(rows["t"] < 3)))
    }
    pd.testing.assert_frame_equal(result.table, po.compare(masked_fits, method="future").table)
    assert "short was fitted again without the 2 rows" in result.notes[0]
