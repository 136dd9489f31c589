"""Validation and learning curves, bias and variance, and the equivalent kernel."""

import runpy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import log_loss, mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import posterity as po
from tests.support import MAX_Z_SCORE, ROOT, get_shared_path, load_reference, load_table


@pytest.fixture(scope="module")
def water():
    rows = load_table("ex5_water").set_axis(["split", "x", "y"], axis=1)
    return [rows[rows.split == name] for name in ("train", "val", "test")]


def test_ex5_strength_and_test_error(water):
    train, validation, test = water
    published = load_reference("ex5")["polynomial"]
    model = po.model("y ~ powers(x, 8)", train)
    curve = po.validation_curve(model, published["lambda_grid"], validation=validation, test=test)
    halved = curve.table["validation"] / 2
    np.testing.assert_allclose(halved, published["computed_validation_error"], atol=6e-6)
    assert curve.best == published["best_lambda"]
    assert curve.test_error / 2 == pytest.approx(published["test_error"], abs=5e-5)
    selected = curve.model.exact().predict(test)["mean"]
    assert mean_squared_error(test.y, selected) == pytest.approx(curve.test_error)


def test_ex5_cost_and_gradient_match_model_density(water):
    train, published = water[0], load_reference("ex5")["linear_at_theta_1_1_lambda_1"]
    priors = {"Intercept": po.Normal(1, 1e6), "x": po.Normal(0, 1), "sigma": 1}
    exact, theta = po.model("y ~ x", train, priors=priors).exact(), np.ones(2)
    # The cost is the negative log posterior over the rows: a quadratic about the mode.
    precision = np.linalg.inv(exact.solution.covariance_factor @ exact.solution.covariance_factor.T)
    mode = exact.mean.to_numpy()
    min_cost = ((train.y - mode[0] - mode[1] * train.x) ** 2).sum() + mode[1] ** 2
    cost = (min_cost + (theta - mode) @ precision @ (theta - mode)) / 24
    assert cost == pytest.approx(published["cost"], abs=1e-6)
    np.testing.assert_allclose(precision @ (theta - mode) / 12, published["gradient"], atol=1e-6)


def test_cross_validation_fits_transforms_on_training_rows():
    cars, strengths = load_table("cars")[::4], [0.1, 3]
    model = po.model("dist ~ scale(speed, ddof=0)", cars)
    actual = po.validation_curve(model, strengths, folds=len(cars), seed=1).table["validation"]

    def compute_loo_error(estimator, x):
        fits = (
            estimator.fit(x.drop(row), cars.dist.drop(row)).predict(x.loc[[row]]) for row in x.index
        )
        return mean_squared_error(cars.dist, list(fits))

    x = cars[["speed"]]
    expected = [
        compute_loo_error(make_pipeline(StandardScaler(), Ridge(strength)), x)
        for strength in strengths
    ]
    np.testing.assert_allclose(actual, expected)
    assert abs(compute_loo_error(Ridge(3), (x - x.mean()) / x.std(ddof=0)) / actual[3] - 1) > 1e-3


def test_seeded_curves_independent_of_executor():
    model = po.model("mpg ~ scale(wt) + C(carb)", load_table("mtcars"))
    for compute_curve in (
        po.validation_curve,
        lambda *a, **k: po.learning_curve(*a, strength=1, **k),
    ):
        with ThreadPoolExecutor(2) as pool:
            pooled = compute_curve(model, seed=5, executor=pool).table
        pd.testing.assert_frame_equal(pooled, compute_curve(model, seed=5).table)
        assert not pooled.equals(compute_curve(model, seed=6).table)


def test_evidence_curve_matches_marginal_likelihood():
    cars = load_table("cars")
    model = po.model("dist ~ 0 + powers(speed, 3)", cars, priors={"sigma": 15})
    x, curve = model.design.matrix, po.validation_curve(model, [0.1, 3, 100], by="evidence")
    expected = [
        stats.multivariate_normal(cov=225 * (x @ x.T / strength + np.eye(50))).logpdf(cars.dist)
        for strength in curve.table.index
    ]
    np.testing.assert_allclose(curve.table["log_evidence"], expected)
    assert curve.best == curve.table.index[np.argmax(expected)]


@pytest.mark.parametrize("prior", ["normal", "laplace"])
@pytest.mark.parametrize("priors", [None, {"sigma": 3}, po.NIG(0, 10, 2, 2), po.Jeffreys()])
def test_selected_model_has_selected_mode(prior, priors):
    model = po.model(
        "mpg ~ scale(wt) + scale(hp) + scale(drat)", load_table("mtcars"), priors=priors
    )
    selected = po.validation_curve(model, [60], prior=prior, seed=1).model
    expected = po.coefficient_path(model, [60], prior=prior).table.iloc[0]
    np.testing.assert_allclose(po.mode(selected)[expected.index], expected, atol=1e-8)


def test_bernoulli_validation_loss_is_log_loss():
    mtcars = load_table("mtcars").assign(vs=lambda rows: rows.vs.map({0: "vee", 1: "straight"}))
    train, held_out = mtcars[:20], mtcars[20:]
    model = po.model("vs ~ mpg", train, family="bernoulli", event="vee")
    curve = po.validation_curve(model, [0.5, 20], validation=held_out)
    for strength, error in curve.table["validation"].items():
        reference = LogisticRegression(alpha=strength, tol=1e-12).fit(train[["mpg"]], train.vs)
        assert error == pytest.approx(
            log_loss(held_out.vs, reference.predict_proba(held_out[["mpg"]])), 1e-5
        )
    assert "beyond" in str(curve)


def test_learning_curve_uses_first_or_random_rows():
    cars = load_table("cars").sample(frac=1, random_state=0)
    train, held_out = cars[:30], cars[30:]
    model = po.model("dist ~ speed", train, priors=po.Jeffreys())

    def compute_errors(rows):
        line = LinearRegression().fit(rows[["speed"]].to_numpy(), rows.dist)
        return [
            mean_squared_error(t.dist, line.predict(t[["speed"]].to_numpy()))
            for t in (rows, held_out)
        ]

    curve = po.learning_curve(model, [5, 12, 30], validation=held_out)
    np.testing.assert_allclose(curve.table, [compute_errors(train[:size]) for size in (5, 12, 30)])
    averaged = po.learning_curve(model, [12], validation=held_out, repeats=200, strength=0, seed=1)
    reference_errors = np.array(
        [compute_errors(train.sample(12, random_state=seed)) for seed in range(200)]
    )
    error = reference_errors.std(axis=0) / 10
    assert (abs(averaged.table.iloc[0] - reference_errors.mean(axis=0)) < MAX_Z_SCORE * error).all()
    assert (abs(curve.table.loc[30] - reference_errors.mean(axis=0)) > MAX_Z_SCORE * error).any()
    with pytest.raises(po.PosterityError, match="With 1 row"):
        po.learning_curve(model, [1], validation=held_out)


def test_bias_variance_matches_ridge_formulas():
    rng, x = np.random.default_rng(0), np.linspace(0, 1, 20)
    test = pd.DataFrame({"x": x, "truth": np.sin(6 * x)})
    datasets = [test.assign(y=test.truth + rng.normal(0, 0.3, 20)) for _ in range(200)]
    model = po.model("y ~ 0 + bumps(x, 6)", datasets[0])
    actual = po.bias_variance(model, iter(datasets), test, "truth", [0.01, 5]).table
    basis = model.design.matrix
    for strength, row in actual.iterrows():
        smoother = basis @ np.linalg.solve(basis.T @ basis + strength * np.eye(6), basis.T)
        fits = np.array([smoother @ dataset.y for dataset in datasets])
        assert row["squared_bias"] == pytest.approx(((fits.mean(axis=0) - test.truth) ** 2).mean())
        assert row["total"] == pytest.approx(((fits - test.truth.to_numpy()) ** 2).mean())
        error = ((fits - fits.mean(axis=0)) ** 2).mean(axis=1).std() / np.sqrt(200)
        assert abs(row["variance"] - 0.09 * (smoother**2).sum() / 20) < MAX_Z_SCORE * error


@pytest.mark.parametrize(
    "priors", [{"coefficients": po.Normal(0, 9), "sigma": 15}, po.NIG(0, 2, 1, 1), po.Jeffreys()]
)
def test_equivalent_kernel_reproduces_prediction(priors):
    cars, new = (
        load_table("cars").assign(w=[1, 3] * 25),
        pd.DataFrame({"speed": [5, 17]}, ["a", "b"]),
    )
    model = po.model("dist ~ bumps(speed, 5)", cars, priors=priors, weights="w")
    weighted = po.equivalent_kernel(model, new) @ cars.dist
    pd.testing.assert_series_equal(weighted, model.exact().predict(new)["mean"], check_names=False)


def test_ill_conditioned_design_reported():
    cars = load_table("cars")
    assert "condition number" in str(po.model("dist ~ powers(speed, 8)", cars))
    assert "condition number" not in str(po.model("dist ~ poly(speed, 8)", cars))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"strengths": [-1]}, "none negative"),
        ({"strengths": "abc"}, "numbers"),
        ({"by": "holdout"}, "go together"),
        ({"by": "loo"}, "Choose from"),
        ({"folds": 51}, "cannot make"),
        ({"by": "evidence", "strengths": [0, 1]}, "no evidence"),
        ({"by": "evidence", "prior": "laplace"}, "needs it fixed"),
        ({"validation": pd.DataFrame({"speed": [1]})}, "validation rows.*dist"),
    ],
)
def test_validation_curve_rejects_bad_options(options, message):
    with pytest.raises(po.PosterityError, match=message):
        po.validation_curve(po.model("dist ~ speed", load_table("cars")), **options)


def test_sine_example_recovers_curve(tmp_path):
    fit = runpy.run_path(str(ROOT / "examples" / "sine.py"))["main"](tmp_path)
    x = np.linspace(0.1, 0.9, 9)
    prediction = fit.predict({"x": x}, kind="mean")
    assert (abs(prediction["mean"] - np.sin(2 * np.pi * x)) < MAX_Z_SCORE * prediction["sd"]).all()
    assert prediction["sd"].max() < 0.2
    assert len(list(tmp_path.glob("*.png"))) == 4


def test_water_example_selects_published_strength(tmp_path):
    main = runpy.run_path(str(ROOT / "examples" / "water_flow.py"))["main"]
    assert main(get_shared_path("ex5_water.csv"), tmp_path).best == 3
    assert len(list(tmp_path.glob("*.png"))) == 2
