"""The closed forms, against textbook algebra, brute force and certified values."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

import posterity as po
from tests.reference.posteriors import integrate_on_grid
from tests.support import load_reference, load_table


def count_correct_digits(actual, expected):
    error = np.max(np.abs(np.asarray(actual) / np.asarray(expected) - 1))
    return -np.log10(max(error, 1e-17))


def simulate_table(row_count, column_count, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(2, 1, (row_count, column_count))).add_prefix("x")
    return data.assign(y=rng.normal(size=row_count) + data.sum(axis=1))


def build_design_matrix(data):
    return np.column_stack([np.ones(len(data)), data.drop(columns="y")])


def test_nig_matches_cars_reference():
    reference = load_reference("cars_nig")["computed_exact"]
    exact = po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100)).exact()
    summary = exact.summary()
    assert count_correct_digits(exact.mean, reference["beta1"]) > 7
    assert count_correct_digits(exact.V, reference["V1"]) > 8
    assert count_correct_digits([exact.a, exact.b], [reference["a1"], reference["b1"]]) > 8
    assert count_correct_digits(summary["sd"][:2], reference["beta_sd"]) > 8
    assert count_correct_digits(summary["mean"]["sigma2"], reference["sigma2_mean"]) > 8
    assert exact.log_evidence == pytest.approx(reference["log_marginal_likelihood"], abs=1e-6)


def test_jeffreys_matches_least_squares_intervals():
    cars = load_table("cars")
    line = stats.linregress(cars["dist"], cars["speed"])
    row = po.model("speed ~ dist", cars, priors=po.Jeffreys()).exact().summary(0.9).loc["dist"]
    expected = stats.t.interval(0.9, 48, line.slope, line.stderr)
    assert count_correct_digits(row[["mean", "lower", "upper"]], [line.slope, *expected]) > 11


@pytest.mark.parametrize("name", ["Longley", "Norris"])
def test_jeffreys_matches_nist_certified_values(name):
    reference = load_reference("nist")[name]
    exact = po.model(
        reference["formula"], load_table(reference["file"][:-4]), priors=po.Jeffreys()
    ).exact()
    variance = exact.b / exact.a
    assert count_correct_digits(exact.mean, list(reference["estimate"].values())) >= 10
    standard_errors = np.sqrt(variance * np.diag(exact.V))
    assert count_correct_digits(standard_errors, list(reference["standard_error"].values())) >= 10
    assert count_correct_digits(np.sqrt(variance), reference["residual_sd"]) >= 10


@pytest.mark.parametrize(("low", "high"), [(-9, -3), (0, 1), (1, 20), (0, 100)])
def test_degree_ten_polynomial_accuracy_matches_lapack(low, high):
    rng = np.random.default_rng(0)
    x = rng.uniform(low, high, 82)
    y = np.sin(6 * x / (high - low)) + rng.normal(0, 0.01, 82)
    formula = "y ~ x + " + " + ".join(f"I(x ** {power})" for power in range(2, 11))
    model = po.model(formula, pd.DataFrame({"x": x, "y": y}), priors=po.Jeffreys())
    matrix = model.design.matrix
    with mpmath.workdps(80):
        precise_matrix = mpmath.matrix(matrix.tolist())
        expected = np.array(
            list(
                mpmath.lu_solve(
                    precise_matrix.T * precise_matrix, precise_matrix.T * mpmath.matrix(y)
                )
            ),
            float,
        )
    drivers = ("gelsd", "gelsy", "gelss")
    lapack_solutions = [
        linalg.lstsq(matrix, y, cond=1e-30, lapack_driver=driver)[0] for driver in drivers
    ]
    assert (
        count_correct_digits(model.exact().mean, expected)
        > max(count_correct_digits(solution, expected) for solution in lapack_solutions) - 1.5
    )


@pytest.mark.parametrize(("row_count", "column_count"), [(0, 2), (1, 2), (3, 8), (40, 3)])
def test_nig_matches_multivariate_t_conditional(row_count, column_count):
    """Given the data, anything linear is a conditional of one multivariate t."""
    rng = np.random.default_rng(row_count)
    data, new = simulate_table(row_count, column_count), simulate_table(3, column_count, seed=1)
    mean, covariance_factor = (
        rng.normal(size=column_count + 1),
        rng.normal(size=(column_count + 1, column_count + 3)),
    )
    spread, a, b = covariance_factor @ covariance_factor.T, 2.5, 1.7
    exact = po.model("y ~ .", data, priors=po.NIG(mean, spread, a, b)).exact()
    matrix = build_design_matrix(data)
    covariance, residuals = (
        np.eye(row_count) + matrix @ spread @ matrix.T,
        data["y"] - matrix @ mean,
    )
    gain = spread @ matrix.T @ np.linalg.inv(covariance)
    df = 2 * a + row_count
    variance = (2 * b + residuals @ np.linalg.solve(covariance, residuals)) / df

    def compute_bounds(loadings, noise):
        variances = np.diag(loadings @ (spread - gain @ matrix @ spread) @ loadings.T) + noise
        center = loadings @ (mean + gain @ residuals)
        return np.transpose(stats.t.interval(0.95, df, center, np.sqrt(variance * variances)))

    bound_columns = ["lower", "upper"]
    assert (
        count_correct_digits(
            exact.summary()[bound_columns][:-2], compute_bounds(np.eye(column_count + 1), 0)
        )
        > 8
    )
    assert (
        count_correct_digits(
            exact.predict(new)[bound_columns], compute_bounds(build_design_matrix(new), 1)
        )
        > 8
    )
    assert (
        count_correct_digits(
            exact.predict(new, kind="mean")[bound_columns],
            compute_bounds(build_design_matrix(new), 0),
        )
        > 8
    )
    evidence = 0.0
    if row_count:
        evidence = stats.multivariate_t(np.zeros(row_count), b / a * covariance, 2 * a).logpdf(
            residuals
        )
    assert exact.log_evidence == pytest.approx(evidence, abs=1e-9)


@pytest.mark.parametrize(
    ("prior", "log_prior"),
    [
        (po.Jeffreys(), lambda mean, sigma: -np.log(sigma)),
        (
            po.NIG(1, 4, 2, 3),
            lambda mean, sigma: -6 * np.log(sigma) - ((mean - 1) ** 2 / 8 + 3) / sigma**2,
        ),
    ],
)
def test_marginals_match_quadrature(prior, log_prior):
    y = np.random.default_rng(0).normal(3, 2, 12)
    marginals = integrate_on_grid(
        lambda mean, sigma: (
            log_prior(mean, sigma) + sum(stats.norm.logpdf(v, mean, sigma) for v in y)
        ),
        {"Intercept": np.linspace(-6, 12, 500), "sigma": np.geomspace(0.4, 20, 500)},
    )
    summary = po.model("y ~ 1", pd.DataFrame({"y": y}), priors=prior).exact().summary(0.9, "eti")
    for label, marginal in marginals.items():
        expected = [marginal.mean, marginal.sd, *marginal.compute_quantiles([0.5, 0.05, 0.95])]
        assert summary.loc[label].to_numpy() == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("label", ["sigma", "sigma2"])
@pytest.mark.parametrize("row_count", [3, 5, 200_000])
def test_skewed_hdi_has_equal_density_at_bounds(label, row_count):
    exact = po.model("y ~ x0", simulate_table(row_count, 1), priors=po.Jeffreys()).exact()
    bounds = exact.summary(0.8).loc[label, ["lower", "upper"]].to_numpy()
    distribution = exact.marginal(label).distribution
    assert np.diff(distribution.cdf(bounds)) == pytest.approx(0.8)
    assert np.diff(distribution.logpdf(bounds)) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("row_count", [30, 2_000, 500_000])
def test_sigma_moments_accuracy_at_large_row_count(row_count):
    exact = po.model("y ~ 1", simulate_table(row_count, 1), priors=po.Jeffreys()).exact()
    with mpmath.workdps(50):
        a, b = mpmath.mpf(exact.a), mpmath.mpf(exact.b)
        mean = mpmath.sqrt(b) * mpmath.gamma(a - 0.5) / mpmath.gamma(a)
        expected = [float(mean), float(mpmath.sqrt(b / (a - 1) - mean**2))]
    assert count_correct_digits(exact.summary().loc["sigma", ["mean", "sd"]], expected) > 7


def test_undefined_moments_are_not_finite():
    model = po.model("y ~ x0", simulate_table(3, 1), priors=po.Jeffreys())
    summary = model.exact().summary()
    assert not np.isfinite(summary[["mean", "sd"]]).any(axis=None)
    assert np.isfinite(summary[["median", "lower", "upper"]]).all(axis=None)
    assert "infinite" in " ".join(model.notes)


def test_fixed_sigma_gives_normal_posterior():
    data = simulate_table(10, 1)
    priors = {"Intercept": po.Normal(1, 2), "x0": po.Flat(), "sigma": 0.7}
    matrix, precision = build_design_matrix(data), np.diag([1 / 4, 0])
    covariance = np.linalg.inv(matrix.T @ matrix / 0.49 + precision)
    summary = po.model("y ~ x0", data, priors=priors).exact().summary()
    assert (
        count_correct_digits(
            summary["mean"], covariance @ (matrix.T @ data["y"] / 0.49 + [1 / 4, 0])
        )
        > 11
    )
    assert count_correct_digits(summary["sd"], np.sqrt(np.diag(covariance))) > 11


def test_nig_values_align_by_position_and_label():
    data = simulate_table(0, 3)
    by_position = po.NIG([1, 2, 3], [4, 5, 6], 3, 1)
    means = {"x2": 3, "Intercept": 1, "x0:x1": 2}
    by_label = po.NIG(means, {"x0:x1": 5, "x2": 6, "Intercept": 4}, 3, 1)
    for prior in (by_position, by_label):
        exact = po.model("y ~ x0:x1 + x2", data, priors=prior).exact()
        assert exact.mean.to_dict() == pytest.approx(means)
        assert exact.V.loc["x0:x1", "x0:x1"] == pytest.approx(5)


@pytest.mark.parametrize(
    ("data", "priors", "message"),
    [
        (simulate_table(20, 2).eval("x1 = 2 * x0 + 1"), po.Jeffreys(), "x0.*x1"),
        (simulate_table(3, 2), po.Jeffreys(), "rows"),
        (simulate_table(20, 2).eval("y = x0 - x1"), po.Jeffreys(), "exact|perfect"),
        (simulate_table(20, 2), po.NIG([0, 0], 1, 1, 1), "3 coefficients"),
        (simulate_table(20, 2), po.NIG({"x0": 0}, 1, 1, 1), "lacks"),
        (simulate_table(20, 2), po.NIG(0, np.ones((3, 3)), 1, 1), "positive definite"),
        (simulate_table(20, 2), None, "no closed-form"),
    ],
)
def test_exact_error_messages(data, priors, message):
    with pytest.raises(po.PosterityError, match=message):
        po.model("y ~ x0 + x1", data, priors=priors).exact()


def test_log_evidence_rejects_improper_prior():
    with pytest.raises(po.PosterityError, match="improper"):
        _ = po.model("y ~ x0", simulate_table(9, 1), priors=po.Jeffreys()).exact().log_evidence
