"""Derived answers do not depend on the table's layout or on the unit of a logged response.

Fits that share draws must agree up to rounding error, and others within Monte Carlo error.
"""

import inspect
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import comb

import posterity as po
from posterity.analysis.effects.derived import compute_forecast_totals
from posterity.diagnostics.intervals import IntervalSpec

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
NEW_ROWS = pd.DataFrame({"t": [0, 1], "x": [0.5, 2.0], "n": 1})
INVARIANT_CALLS = {
    "marginal_effects": lambda fit: po.marginal_effects(fit, by="t"),
    "contrast": lambda fit: po.contrast(fit, "t", 0, 1),
    "conditional_effect": lambda fit: po.conditional_effect(fit, "t", by="x"),
    "ratios": po.ratios,
    "summarize": lambda fit: po.summarize(fit, lambda draws: 2 * draws["t"]),
    "mode": lambda fit: po.mode(fit.model),
    "Fit.predict": lambda fit: fit.predict(NEW_ROWS, kind="mean"),
    "Fit.simulate": lambda fit: fit.simulate(NEW_ROWS, kind="mean"),
    "Fit.counterfactual": lambda fit: fit.counterfactual({"t": 0}).total,
    "Fit.deviance": lambda fit: fit.deviance() - fit.deviance().mean(),
    "r_squared": po.r_squared,
    "equivalence": lambda fit: po.equivalence(fit).table.select_dtypes("number"),
    "dic": lambda fit: [po.dic(fit).p_d, po.dic(fit).p_v],
    "power_scaling": lambda fit: po.power_scaling(fit)[["prior", "likelihood"]],
    "coefficient_path": lambda fit: po.coefficient_path(fit.model).table.reset_index(),
    "e_value": lambda fit: po.e_value(fit, {"t": 0.5}).value,
    "Fit.log_posterior": lambda fit: fit.log_posterior() - fit.log_posterior().mean(),
}
get_criteria = attrgetter("elpd", "se", "p_eff")
POINTWISE_CALLS = {
    "loo": lambda fit, _: get_criteria(po.loo(fit)),
    "waic": lambda fit, _: get_criteria(po.waic(fit)),
    "compare": lambda fit, null_fit: po.compare({"full": fit, "null": null_fit}).table[
        ["elpd", "se", "elpd_diff", "se_diff", "weight"]
    ],
}
EXCLUDED_CALLS = {
    "takes no formula fit, or only reads or writes files": """
        read_table load export report diagnose proportion proportions share_above Fit.save""",
    "a function of the draws alone, which the layouts share": """
        direction Fit.summary Fit.draws Fit.regions Fit.text Fit.facts Fit.groups
        Fit.formula_model""",
    "needs a Gaussian response or a time index, so has no layout with trials": """
        compare_exact equivalent_kernel bias_variance check_residuals leave_future_out
        Fit.paths Fit.contrast""",
    "its unit is the row, and a row of trials is not one observation": """
        learning_curve validation_curve predictive_check score fit_targets""",
    "runs `fit` on simulated data, on several tables or with other settings": """
        fit_many sbc compare_samplers Fit.extend""",
}
SEPARATELY_TESTED_CALLS = "model fit update evidence bayes_factor hypothesis sensitivity kfold"
PRIORS = {name: po.Normal(0, 3) for name in ("Intercept", "t", "x")}
CELLS = pd.DataFrame({"t": [0, 1] * 3, "x": [0.0, 0, 1, 1, 3, 3]}).assign(
    n=[200, 150, 31, 20, 10, 13], y=[10, 20, 9, 9, 6, 11]
)


def make_layouts(cells):
    """Return the same observations as Bernoulli rows, frequency weights and binomial cells."""
    tally = pd.concat([cells.assign(w=cells.y, y=1), cells.assign(w=cells.n - cells.y, y=0)])
    tally = tally.reset_index(drop=True)
    return tally.loc[tally.index.repeat(tally.w)].reset_index(drop=True), tally, cells


def make_models(terms, cells=CELLS, **options):
    people, tally, _ = make_layouts(cells)
    return (
        po.model(f"y ~ {terms}", people, family="bernoulli", **options),
        po.model(f"y ~ {terms}", tally, family="bernoulli", weights="w", **options),
        po.model(f"y | trials(n) ~ {terms}", cells, family="binomial", **options),
    )


def fit_with_shared_draws(models):
    fit = po.fit(models[0], seed=1)
    return [replace(fit, model=model) for model in models]


@pytest.fixture(scope="module")
def layout_fits():
    return fit_with_shared_draws(make_models("t + x", priors=PRIORS))


@pytest.fixture(scope="module")
def independent_fits():
    return [po.fit(model, seed=seed) for seed, model in enumerate(make_models("t + x"))]


@pytest.fixture(scope="module")
def null_fits():
    return fit_with_shared_draws(make_models("x"))


@pytest.mark.parametrize("name", INVARIANT_CALLS)
def test_answer_is_invariant_to_table_layout(name, layout_fits):
    expected, *results = (np.asarray(INVARIANT_CALLS[name](fit), float) for fit in layout_fits)
    for result in results:
        np.testing.assert_allclose(result, expected, rtol=1e-5, atol=1e-8)


@pytest.mark.parametrize("name", POINTWISE_CALLS)
def test_pointwise_criterion_is_invariant_to_weights(name, layout_fits, null_fits):
    expected, weighted, binomial = map(POINTWISE_CALLS[name], layout_fits, null_fits, strict=True)
    np.testing.assert_allclose(weighted, expected, rtol=1e-5, atol=1e-8)
    assert not np.allclose(binomial, expected, rtol=0.1)  # a cell is not one observation


def compute_max_z_score(first, second):
    """Return the largest difference between two (estimate, error) pairs, in standard errors."""
    return np.max(np.abs(first[0] - second[0]) / np.hypot(first[1], second[1]))


def assert_estimates_agree(estimates, negative_control):
    expected, *results = estimates
    for result in results:
        assert compute_max_z_score(result, expected) < 4
    assert compute_max_z_score(negative_control, expected) > 4


def estimate_moments(fit):
    draws = np.array([fit.chains[label] for label in PRIORS])
    errors = [array_stats.mcse(draws, method=method) for method in ("mean", "sd")]
    return np.array([draws.mean(axis=(1, 2)), draws.std(axis=(1, 2))]), np.array(errors)


def estimate_mean(replicates):
    return np.mean(replicates, axis=0), np.std(replicates, axis=0, ddof=1) / len(replicates) ** 0.5


def get_log_bayes_factor(result):
    return result.log_bf10, result.error


def test_default_fit_and_update_are_invariant(independent_fits):
    first_fits = [po.fit(model, seed=3) for model in make_models("t + x", CELLS[:4])]
    batches = zip(first_fits, make_layouts(CELLS[4:]), strict=True)
    updated = [po.update(fit, rows, seed=4 + index) for index, (fit, rows) in enumerate(batches)]
    estimates = map(estimate_moments, [*independent_fits, *updated])
    assert_estimates_agree(estimates, estimate_moments(first_fits[0]))


def test_evidence_differs_by_the_binomial_coefficients(independent_fits):
    *estimates, binomial = ((e.log_evidence, e.error) for e in map(po.evidence, independent_fits))
    log_coefficients = np.log(comb(CELLS.n, CELLS.y)).sum()
    assert_estimates_agree([*estimates, (binomial[0] - log_coefficients, binomial[1])], binomial)


def test_bayes_factor_is_invariant(independent_fits, null_fits):
    results = map(po.bayes_factor, independent_fits, null_fits, strict=True)
    reversed_result = po.bayes_factor(null_fits[2], independent_fits[2])
    assert_estimates_agree(
        map(get_log_bayes_factor, results), get_log_bayes_factor(reversed_result)
    )


@pytest.mark.parametrize("null", [0, (0.5, 1.0)])
def test_hypothesis_is_invariant(null, independent_fits):
    results = [po.hypothesis(fit, "t", null) for fit in independent_fits]
    control = po.hypothesis(independent_fits[2], "t", 0.8)
    assert_estimates_agree(map(get_log_bayes_factor, results), get_log_bayes_factor(control))


def test_sensitivity_is_invariant(independent_fits):
    priors = {"narrow": {"t": po.Normal(0, 0.1)}}
    fits = [po.sensitivity(fit, priors).fits["narrow"] for fit in independent_fits]
    assert_estimates_agree(map(estimate_moments, fits), estimate_moments(independent_fits[0]))


def test_kfold_is_invariant_to_weights(layout_fits):
    """Folds by `x` hold the same observations, so only the refits' Monte Carlo error remains."""

    def estimate_elpd(fit):
        refits = (po.fit(fit.model, seed=seed) for seed in range(0, 50, 10))
        return estimate_mean([po.kfold(refit, 3, groups="x").elpd for refit in refits])

    *estimates, binomial = map(estimate_elpd, layout_fits)
    assert_estimates_agree(estimates, binomial)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + center(t)",
        "poly(x, 3)",
        "powers(scale(x), 2)",
        "bumps(x, 3)",
        "bs(x, df=6)",
        "bs(x, df=4, degree=1, upper_bound=5, extrapolation='clip')",
        "cr(x, df=3, constraints='center')",
        "cc(x, df=3, lower_bound=0, upper_bound=9, constraints='center')",
        "t + (0 + scale(x) | t)",
    ],
)
def test_transform_state_is_invariant(terms):
    cells = pd.DataFrame({"x": np.arange(9.0)[::-1] ** 0.9, "t": np.arange(9) % 2})
    cells = cells.assign(n=[0, 1, 2, 9, 3, 7, 1, 5, 2], y=[0, 1, 1, 4, 0, 3, 0, 2, 1])

    def encode_cells(model):
        specials = (special.encode(cells, False) for special in model.design.specials)
        return np.column_stack([model.design.encoder.encode(cells), *specials])

    expected, *results = map(encode_cells, make_models(terms, cells))
    for result in results:
        np.testing.assert_allclose(result, expected, atol=1e-10)


def test_default_lasso_grid_ends_where_the_slopes_vanish():
    residuals = CELLS.y - CELLS.n * CELLS.y.sum() / CELLS.n.sum()
    expected = 1.1 * np.abs(residuals @ CELLS[["t", "x"]]).max()
    for model in make_models("t + x"):
        strengths = po.coefficient_path(model, prior="laplace").table.index
        assert strengths[-1] == pytest.approx(expected, rel=1e-5)


def test_transforms_accept_billions_of_trials():
    cells = pd.DataFrame({"x": np.arange(6.0), "n": np.array([1, 1, 1, 1, 5, 1]) * 10**9})
    formula = "y | trials(n) ~ scale(x) + bs(x, df=4)"
    model = po.model(formula, cells.assign(y=cells.n // 3), family="binomial")
    scale_state, spline_state = model.design.encoder.state["transforms"].values()
    assert scale_state["shift"] == pytest.approx([3.1])
    assert spline_state["knots"][4] == 4


def test_saved_fit_keeps_its_unweighted_transform_state(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("posterity.formula.design_builder.attach_counts", lambda rows, *_: rows)
        fit = po.fit(make_models("scale(x)")[2], seed=1)
    fit.save(tmp_path / "fit.nc")
    matrix = po.load(tmp_path / "fit.nc").model.design.fitted.matrix
    np.testing.assert_allclose(matrix[:, 1], (CELLS.x - CELLS.x.mean()) / CELLS.x.std())


def test_every_public_call_is_covered_or_excluded():
    calls = {name for name in po.__all__ if inspect.isfunction(getattr(po, name))}
    calls |= {
        f"Fit.{name}"
        for name, member in vars(po.Fit).items()
        if inspect.isfunction(member) and not name.startswith("_")
    }
    listed = " ".join([SEPARATELY_TESTED_CALLS, *EXCLUDED_CALLS.values()]).split()
    assert calls == {*INVARIANT_CALLS, *POINTWISE_CALLS, *listed}


def make_table():
    rng = np.random.default_rng(0)
    t, x = np.arange(40) % 2, np.linspace(0, 3, 40)
    y = np.exp(3 + 0.5 * t + 0.4 * rng.normal(size=40))
    return pd.DataFrame({"y": y, "t": t, "x": x, "year": 1980 + np.arange(40)})


def fit_formula(formula, **options):
    return po.fit(po.model(formula, make_table(), priors=po.Jeffreys(), **options), seed=1)


@pytest.mark.parametrize(
    ("response", "inverse"),
    [
        ("log(y)", np.exp),
        ("log10(y / 1000)", lambda z: 1000 * 10**z),
        ("log2(y + 3)", lambda z: 2**z - 3),
        ("log1p(y)", np.expm1),
        ("sqrt(y)", np.square),
        ("I(y ** (1 / 3))", lambda z: z**3),
        ("scale(y)", lambda z: make_table().y.mean() + make_table().y.std() * z),
        ("log(y / (500 - y))", lambda z: 500 / (1 + np.exp(-z))),
    ],
)
def test_contrast_and_counterfactual_give_the_original_mean(response, inverse):
    fit, noise = fit_formula(f"{response} ~ t"), np.linspace(-9, 9, 201)[:, None]
    intercept, slope, sigma = fit.draws()[["Intercept", "t", "sigma"]].to_numpy().T
    density = np.exp(-(noise[:, 0] ** 2) / 2)
    low, high = (
        np.average(inverse(intercept + t * slope + sigma * noise), 0, density) for t in (0, 1)
    )
    expected = np.mean([low, high, high - low, high / low], axis=1)
    np.testing.assert_allclose(po.contrast(fit, "t", 0, 1)["mean"], expected, rtol=1e-6)
    assert fit.counterfactual({"t": 0}).total["mean"] == pytest.approx(20 * expected[2])


def test_logged_response_scales_with_its_unit():
    fit, rescaled = (
        po.fit(po.model("log(y) ~ t + season(3)", table, priors=po.Jeffreys()), seed=1)
        for table in (make_table(), make_table().eval("y = y / 1000"))
    )
    for call, factor in [
        (lambda fit: po.contrast(fit, "t", 0, 1), np.c_[[1000, 1000, 1000, 1]]),
        (lambda fit: po.marginal_effects(fit, scale="original"), 1000),
        (po.marginal_effects, 1),
        (lambda fit: po.conditional_effect(fit)["sd"], 1),
        (lambda fit: fit.counterfactual({"t": 0}).total, 1000),
        (lambda fit: compute_forecast_totals(fit, NEW_ROWS, IntervalSpec()), 1000),
    ]:
        np.testing.assert_allclose(call(fit), factor * call(rescaled), rtol=1e-6)


def test_model_comparison_is_invariant_to_response_unit():
    """A change of unit shifts log(y), and each log density of `y`, by log(unit)."""

    def compute_answers(unit, seed):
        table = make_table().eval(f"y = y / {unit}")
        full, null, unlogged = (
            po.fit(po.model(formula, table), seed=seed)
            for formula in ("log(y) ~ t + x", "log(y) ~ x", "y ~ t + x")
        )
        comparison = po.compare({"full": full, "null": null, "unlogged": unlogged}).table
        comparison = comparison.sort_index()
        answers = [
            po.r_squared(full),
            [po.bayes_factor(full, other).log_bf10 for other in (null, unlogged)],
            po.hypothesis(full, "t", 0).log_bf10,
            comparison[["elpd_diff", "se_diff", "weight", "probability"]],
            comparison[["elpd", "log_evidence"]] - len(table) * np.log(unit),
            full.predict(NEW_ROWS)[["mean", "lower", "upper"]] + np.log(unit),
        ]
        return np.concatenate([np.ravel(answer) for answer in answers])

    def estimate_answers(unit):
        mean, error = estimate_mean([compute_answers(unit, unit + index) for index in range(8)])
        return mean, error + 1e-6  # closed forms have only rounding error

    expected, result = estimate_answers(1), estimate_answers(1000)
    assert_estimates_agree([expected, result], (result[0] * 1.01, result[1]))


def test_undefined_mean_is_refused():
    fit = fit_formula("I(1 / y) ~ t")
    with pytest.raises(po.PosterityError, match="does not exist"):
        po.contrast(fit, "t", 0, 1)
    assert "ratio" not in po.contrast(fit, "t", 0, 1, scale="response").index


def test_ratio_bounds_are_the_exponentiated_coefficient_bounds(layout_fits):
    fit, bounds = layout_fits[0], ["lower", "upper"]
    np.testing.assert_allclose(po.ratios(fit)[bounds], np.exp(fit.summary()[bounds][1:]))


def test_slope_at_a_domain_boundary():
    with pytest.warns(po.PosterityWarning, match="no average slope"):
        effects = po.marginal_effects(fit_formula("y ~ sqrt(x) + t"))
    assert effects["mean"].isna().tolist() == [True, False]
    fit = fit_formula("y ~ I(x ** 1.5)")
    expected = fit.draws().iloc[:, 1].mean() * 1.5 * np.sqrt(make_table().x).mean()
    assert po.marginal_effects(fit)["mean"].item() == pytest.approx(expected, rel=1e-4)


def test_conditional_effect_along_the_time_column():
    fit = fit_formula("y ~ year + season(3)", time="year")
    curve = po.conditional_effect(fit, "year")["mean"]
    np.testing.assert_allclose(np.diff(curve) / np.diff(curve.index), fit.draws()["year"].mean())
    assert curve.iloc[-1] == pytest.approx(fit.predict(kind="mean")["mean"].iloc[-1])


def test_conditional_effect_along_the_time_column_of_a_walk():
    fit = po.fit(po.model("y ~ year + rw1(x)", make_table(), time="year"), draws=250, seed=1)
    curve = po.conditional_effect(fit, "year")["mean"]
    np.testing.assert_allclose(np.diff(curve) / np.diff(curve.index), fit.draws()["year"].mean())


def test_report_shows_defined_effects_without_errors(layout_fits, tmp_path):
    for index, fit in enumerate([layout_fits[2], fit_formula("log(y) ~ sqrt(x) + t + season(3)")]):
        text = po.report(fit, tmp_path / f"{index}.html").read_text()
        assert "along each predictor" in text
        assert "t: 1 - 0" in text
        assert "infinite or undefined" not in text
