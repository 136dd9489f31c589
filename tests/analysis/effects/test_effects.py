"""Effects and frequency checks, compared with direct computations from the draws."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr

import posterity as po
from posterity.analysis.checking.frequencies import (
    compute_calibration_table,
    compute_rootogram_table,
)
from posterity.diagnostics.intervals import IntervalSpec
from tests.support import MAX_Z_SCORE, load_table

FAMILIES = {
    "gaussian": (None, lambda eta: eta, lambda rng, mean: rng.normal(mean)),
    "student_t": (None, lambda eta: eta, lambda rng, mean: mean + rng.standard_t(5, len(mean))),
    "bernoulli": ("probit", ndtr, lambda rng, mean: rng.binomial(1, mean)),
    "binomial": (None, expit, lambda rng, mean: rng.binomial(7, mean)),
    "poisson": (None, np.exp, lambda rng, mean: rng.poisson(mean)),
    "negative_binomial": (None, np.exp, lambda rng, mean: rng.negative_binomial(1, 1 / (1 + mean))),
    "gamma": (None, np.exp, lambda rng, mean: rng.gamma(4, mean / 4)),
    "beta": (None, expit, lambda rng, mean: rng.beta(9 * mean, 9 * (1 - mean))),
}


def simulate_rows(family, row_count=120):
    rng, (_, inverse_link, sample_response) = np.random.default_rng(0), FAMILIES[family]
    x = rng.uniform(0.1, 3, row_count)
    g = rng.choice(list("abc"), row_count)
    t = rng.normal(0, 0.2, row_count)
    y = sample_response(rng, inverse_link(0.2 + 0.5 * np.log(x) + 0.4 * (g == "b") + t))
    return pd.DataFrame(
        {"y": y, "x": x, "g": g, "t": t, "n": 7, "w": rng.integers(1, 4, row_count)}
    )


def assert_summary_matches(row, draws):
    np.testing.assert_allclose(row[["mean", "sd"]], [draws.mean(), draws.std(ddof=1)], rtol=1e-6)
    np.testing.assert_allclose(row[["lower", "upper"]], np.quantile(draws, [0.1, 0.9]), rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_effects_match_direct_computation_by_family(family):
    data, (link, inverse_link, _) = simulate_rows(family), FAMILIES[family]
    formula = f"y{' | trials(n)' * (family == 'binomial')} ~ log(x) + g + offset(t)"
    fit = po.fit(po.model(formula, data, family=family, link=link, weights="w"), seed=1)
    draws, interval_options = fit.draws(), {"prob": 0.8, "interval": "eti"}

    def compute_expected(x=data.x, g=data.g, t=data.t):
        columns = np.broadcast_arrays(1, np.log(x), g == "b", g == "c")
        return inverse_link(np.column_stack(columns) @ draws.iloc[:, :4].T.to_numpy() + np.c_[t])

    def compute_average(values, rows=slice(None)):
        return np.average(values[rows], 0, data.w[rows])

    slopes = (compute_expected(x=data.x + 1e-6) - compute_expected(x=data.x - 1e-6)) / 2e-6
    effects = po.marginal_effects(fit, **interval_options)
    assert list(effects.index) == [("x", "slope"), ("g", "b - a"), ("g", "c - a")]
    assert_summary_matches(effects.iloc[0], compute_average(slopes))
    assert_summary_matches(
        effects.iloc[2], compute_average(compute_expected(g="c") - compute_expected(g="a"))
    )
    assert_summary_matches(
        po.marginal_effects(fit, "x", by="g", **interval_options).iloc[1],
        compute_average(slopes, data.g == "b"),
    )
    low, high = compute_average(compute_expected(x=1)), compute_average(compute_expected(x=2))
    assert_summary_matches(
        po.contrast(fit, "x", 1, 2, **interval_options).loc["difference"], high - low
    )
    curve = po.conditional_effect(fit, "x", by="g", at={"x": [1, 2], "t": 0.1}, **interval_options)
    assert_summary_matches(curve.loc["b", 2], compute_expected(2, "b", 0.1)[0])
    if link is None and inverse_link in (np.exp, expit):
        assert_summary_matches(
            po.contrast(fit, "x", 1, 2, **interval_options).loc["ratio"], high / low
        )
        assert_summary_matches(
            po.ratios(fit, **interval_options).loc["g[T.b]"], np.exp(draws["g[T.b]"])
        )
    else:
        with pytest.raises(po.PosterityError, match="marginal_effects"):
            po.ratios(fit)


@pytest.fixture(scope="module")
def mpg_am_fit():
    return po.fit(po.model("vs ~ mpg + am", load_table("mtcars"), family="bernoulli"), seed=1)


def test_marginal_effects_with_interactions_and_step_functions():
    mtcars = load_table("mtcars")
    model = po.model("mpg ~ wt * am + I(wt^2) + I(hp > 120) + C(cyl)", mtcars, priors=po.Jeffreys())
    fit = po.fit(model, seed=1)
    draws, effects = fit.draws(), po.marginal_effects(fit, prob=0.8, interval="eti")
    slope = (
        draws["wt"] + draws["wt:am"] * mtcars.am.mean() + 2 * draws["I(wt ** 2)"] * mtcars.wt.mean()
    )
    assert_summary_matches(effects.loc["wt", "slope"], slope)
    assert_summary_matches(
        effects.loc["am", "1 - 0"], draws["am"] + draws["wt:am"] * mtcars.wt.mean()
    )
    assert_summary_matches(effects.loc["hp", "180 - 95"], draws["I(hp > 120)"])
    assert_summary_matches(effects.loc["cyl", "8 - 4"], draws["C(cyl)[T.8]"])


def test_effects_exclude_dropped_rows():
    data = simulate_rows("gaussian")
    incomplete = data.assign(x=data.x.mask(data.index < 20), y=data.y.mask(data.index > 100))
    fits = (
        po.fit(po.model("y ~ log(x) * g", rows, priors=po.Jeffreys(), missing="drop"), seed=1)
        for rows in (incomplete, incomplete.dropna())
    )
    tables = [(po.marginal_effects(fit, by="g"), po.contrast(fit, "x", 1, 2)) for fit in fits]
    for pair in zip(*tables, strict=True):
        pd.testing.assert_frame_equal(*pair)


def test_summarize_functions_of_draws(mpg_am_fit):
    functions = {"twice": lambda draws: 2 * draws["mpg"], "positive": lambda draws: draws["am"] > 0}
    result, summary = po.summarize(mpg_am_fit, functions), mpg_am_fit.summary().loc["mpg"]
    np.testing.assert_allclose(result.loc["twice"], summary * ([2] * 6 + [1] * 3))
    assert result.loc["positive", "mean"] == (mpg_am_fit.draws()["am"] > 0).mean()
    assert list(po.summarize(mpg_am_fit, lambda draws: draws[["mpg", "am"]] ** 2).index) == [
        "mpg",
        "am",
    ]
    for function, message in [
        (lambda draws: draws["mgp"], "Did you mean 'mpg'"),
        (lambda draws: draws["mpg"].mean(), "for each of the 4,000 draws"),
        (lambda draws: draws["am"].where(draws["am"] < 0), "undefined"),
    ]:
        with pytest.raises(po.PosterityError, match=message):
            po.summarize(mpg_am_fit, function)


def is_outside_interval(table):
    return (table["observed"] < table["lower"]) | (table["observed"] > table["upper"])


def test_calibration_detects_misspecified_curve():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 400)
    data = pd.DataFrame({"x": x, "n": 6, "y": rng.binomial(6, expit(np.abs(x + 1) - 2))})
    well_specified, misspecified = (
        po.fit(po.model(f"y | trials(n) ~ {term}", data, family="binomial"), seed=1)
        for term in ("abs(x + 1)", "x")
    )
    table = compute_calibration_table(well_specified, 8, IntervalSpec(0.998))
    order = np.argsort(np.abs(x + 1))
    np.testing.assert_allclose(
        table["observed"], data.y[order].to_numpy().reshape(8, -1).mean(1) / 6
    )
    assert not is_outside_interval(table).any()
    assert (
        is_outside_interval(compute_calibration_table(misspecified, 8, IntervalSpec(0.998))).sum()
        >= 3
    )


def test_rootogram_matches_frequencies_and_detects_overdispersion():
    data = simulate_rows("negative_binomial", 500)
    fit = po.fit(po.model("y ~ log(x)", data, family="poisson", weights="w"), seed=1)
    table, draws = compute_rootogram_table(fit, IntervalSpec(0.99)), fit.draws()
    means = np.exp(draws["Intercept"].to_numpy() + np.outer(np.log(data.x), draws["log(x)"]))
    for count, row in table[:3].iterrows():
        assert row["observed"] == data.w[data.y == count].sum()
        error = (row["upper"] - row["lower"]) / 5 / np.sqrt(500)
        assert (
            abs(row["expected"] - data.w @ stats.poisson.pmf(count, means).mean(1))
            < MAX_Z_SCORE * error
        )
    assert table["expected"].sum() == pytest.approx(data.w.sum())
    assert table["observed"][0] > table["upper"][0]
    assert po.plots.rootogram(fit).axes[0].lines[0].get_ydata().sum() == data.w.sum()


def test_report_includes_effects_ratios_and_calibration(mpg_am_fit, tmp_path):
    po.report(mpg_am_fit, tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text()
    for phrase in ("mpg: slope", "The odds ratio", "How often outcomes occur"):
        assert phrase in page


def test_effect_plots_match_tables_and_escape_names():
    cars = load_table("cars").set_axis(["$a_$", "dist"], axis=1)
    priors = {"coefficients": po.Normal(0, 30), "sigma": 15}
    fit = po.fit(po.model("dist ~ `$a_$`", cars, priors=priors), seed=1)
    mean = po.conditional_effect(fit)["mean"]
    np.testing.assert_allclose(po.plots.effects(fit).axes[0].lines[-1].get_ydata(), mean)
    np.testing.assert_allclose(po.plots.basis(fit).axes[0].lines[2].get_ydata(), mean)
    posterior_image = po.plots.weights(fit).axes[-2].images[0]
    row, column = np.unravel_index(
        posterior_image.get_array().argmax(), posterior_image.get_array().shape
    )
    left, right, bottom, top = posterior_image.get_extent()
    peak = np.linspace(left, right, 200)[column], np.linspace(bottom, top, 200)[row]
    np.testing.assert_allclose(peak, po.mode(fit), rtol=0.1)
    for plot in (po.plots.effects, po.plots.predictive_band, po.plots.curves, po.plots.kernel):
        plot(fit).draw_without_rendering()


def test_effects_with_group_terms():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=200), rng.integers(0, 10, 200)
    y = rng.normal(size=10)[g] + (1 + 0.5 * rng.normal(size=10)[g]) * x + rng.normal(size=200)
    data = pd.DataFrame({"y": y, "x": x, "g": g})
    interval_options = {"prob": 0.8, "interval": "eti"}
    fit = po.fit(po.model("y ~ x + (1 + x | g)", data), seed=1)
    draws, effects = fit.draws(), po.marginal_effects(fit, **interval_options)
    assert list(effects.index) == [("x", "slope")]
    assert_summary_matches(
        effects.iloc[0], draws["x"] + draws[[f"x|g[{group}]" for group in g]].mean(axis=1)
    )
    assert_summary_matches(
        po.marginal_effects(fit, by="g", **interval_options).iloc[3], draws["x"] + draws["x|g[3]"]
    )
    population_mean = draws["Intercept"] + 2 * draws["x"]
    assert_summary_matches(
        po.conditional_effect(fit, at={"x": [2]}, **interval_options).loc[2], population_mean
    )
    group_effect = po.conditional_effect(fit, at={"x": [2], "g": 3}, **interval_options).loc[2]
    assert_summary_matches(
        group_effect, population_mean + draws["Intercept|g[3]"] + 2 * draws["x|g[3]"]
    )
    assert "Intercept|g[10]" in po.update(fit.model, data[:5].assign(g=10)).labels
