"""The mode against scikit-learn, closed forms and a general optimiser."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit
from sklearn.linear_model import Lasso, LogisticRegression, PoissonRegressor, Ridge, lars_path

import posterity as po
from tests.support import load_table


def simulate_regression(rows, width, seed=0, correlation=0.0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(rows, 1)) * np.sqrt(correlation)
    x = (shared + np.sqrt(1 - correlation) * rng.normal(size=(rows, width))) + rng.normal(
        size=width
    )
    y = 3 + x[:, :3] @ [2, -1, 0.5] + rng.normal(size=rows)
    return x, y, pd.DataFrame(x).add_prefix("x").assign(y=y)


def build_slope_priors(prior, **others):
    return {"Intercept": po.Flat(), "coefficients": prior, **others}


def get_coefficients(estimator):
    return np.append(estimator.intercept_, estimator.coef_)


SHAPES = [(80, 10, 0.0), (80, 10, 0.98), (15, 40, 0.3)]


@pytest.mark.parametrize(("rows", "width", "correlation"), SHAPES)
def test_normal_priors_match_ridge(rows, width, correlation):
    x, y, data = simulate_regression(rows, width, 1, correlation)
    estimate = po.mode(
        po.model("y ~ .", data, priors=build_slope_priors(po.Normal(0, 0.4), sigma=2))
    )
    assert list(estimate.index) == ["Intercept", *data.columns[:-1]]
    np.testing.assert_allclose(
        estimate, get_coefficients(Ridge(2**2 / 0.4**2).fit(x, y)), atol=1e-10
    )


@pytest.mark.parametrize(("rows", "width", "correlation"), SHAPES)
@pytest.mark.parametrize("scale", [0.01, 0.4, 8])
def test_laplace_priors_match_lasso_with_exact_zeros(rows, width, correlation, scale):
    x, y, data = simulate_regression(rows, width, 2, correlation)
    estimate = po.mode(
        po.model("y ~ .", data, priors=build_slope_priors(po.Laplace(0, scale), sigma=2))
    )
    expected = get_coefficients(Lasso(2**2 / scale / rows, tol=1e-14, max_iter=10**6).fit(x, y))
    np.testing.assert_allclose(estimate, expected, atol=1e-8)
    np.testing.assert_array_equal(estimate == 0, expected == 0)


@pytest.mark.parametrize("seed", range(25))
def test_lasso_kkt_conditions_on_degenerate_columns(seed):
    rng = np.random.default_rng(seed)
    x, y, _ = simulate_regression(
        rng.integers(3, 30), rng.integers(3, 20), seed, rng.choice([0, 0.9999])
    )
    x = np.column_stack([x, x[:, 0], 0 * y]) * 10 ** rng.uniform(-2, 2, x.shape[1] + 2)
    data, penalty = pd.DataFrame(x).add_prefix("x").assign(y=y), 10 ** rng.uniform(-2, 2)
    priors = build_slope_priors(po.Laplace(0, 1 / penalty), sigma=1)
    estimate = po.mode(po.model("y ~ .", data, priors=priors)).to_numpy()
    correlations, beta = (y - estimate[0] - x @ estimate[1:]) @ x / penalty, estimate[1:]
    np.testing.assert_allclose(correlations[beta != 0], np.sign(beta[beta != 0]), atol=1e-5)
    assert (np.abs(correlations) < 1 + 1e-5).all()


@pytest.mark.parametrize("seed", range(10))
def test_lasso_path_kkt_conditions(seed):
    rng = np.random.default_rng(seed)
    x, y, _ = simulate_regression(
        rng.integers(5, 40), rng.integers(3, 15), seed, rng.choice([0, 0.999])
    )
    x = np.column_stack([x, x[:, 0]]) if seed % 2 else x
    model = po.model("y ~ .", pd.DataFrame(x).add_prefix("x").assign(y=y))
    path = po.coefficient_path(model, np.geomspace(0.05, 5000, 150), prior="laplace").table
    betas, penalties = path.to_numpy(), path.index.to_numpy()[:, None]
    correlations, slopes = (y - betas[:, :1] - betas[:, 1:] @ x.T) @ x / penalties, betas[:, 1:]
    np.testing.assert_allclose(correlations[slopes != 0], np.sign(slopes[slopes != 0]), atol=1e-5)
    assert (np.abs(correlations) < 1 + 1e-5).all()
    assert slopes[0].any()


def test_weighted_logistic_mode_has_zero_gradient():
    x, y, data = simulate_regression(9000, 8, 5, 0.5)
    data = data.assign(y=y > np.median(y), w=np.arange(9000) % 3 + 1)
    priors = {"coefficients": po.Normal(0, 0.1)}
    estimate = po.mode(po.model("y ~ .", data, family="bernoulli", weights="w", priors=priors))
    x = np.column_stack([np.ones(9000), x])
    residuals = data.y - expit(x @ estimate)
    np.testing.assert_allclose((data.w * residuals) @ x, estimate / 0.1**2, atol=1e-4)
    assert not np.allclose(residuals @ x, estimate / 0.1**2, atol=1)


def test_coefficient_paths_match_lars_and_ridge():
    x, y, data = simulate_regression(60, 8, 3, 0.5)
    model = po.model("y ~ .", data)
    alphas, _, betas = lars_path(x - x.mean(axis=0), y - y.mean(), method="lasso")
    lasso = po.coefficient_path(model, alphas * 60, prior="laplace").table
    np.testing.assert_allclose(lasso.iloc[::-1, 1:], betas.T, atol=1e-8)
    ridge = po.coefficient_path(model).table
    expected = [get_coefficients(Ridge(penalty).fit(x, y)) for penalty in ridge.index]
    np.testing.assert_allclose(ridge, expected, atol=1e-8)
    ends = po.coefficient_path(model, prior="laplace").table.iloc[[0, -1], 1:]
    assert (ends != 0).sum(axis=1).tolist() == [8, 0]


def test_shrink_intercept_option():
    x, y, data = simulate_regression(30, 3)
    shifted = po.model("y ~ .", data.assign(x0=x[:, 0] + 1e6, y=y + 1e7))
    unshrunk = po.coefficient_path(shifted, [5]).table.iloc[0, 1:]
    np.testing.assert_allclose(unshrunk, Ridge(5).fit(x, y).coef_, rtol=1e-6)
    shrunk = po.coefficient_path(po.model("y ~ .", data), [5], shrink_intercept=True).table.iloc[0]
    expected = Ridge(5, fit_intercept=False).fit(np.column_stack([y**0, x]), y).coef_
    np.testing.assert_allclose(shrunk, expected)


def test_glm_modes_match_scikit_learn():
    x, y, data = simulate_regression(200, 5)
    events, counts = y > np.median(y), np.random.default_rng(0).poisson(np.exp(y / 6))
    solver = {"tol": 1e-12, "max_iter": 10**5}
    for family, response, prior, estimator in [
        ("bernoulli", events, po.Normal(0, 0.5), LogisticRegression(alpha=4, solver="newton-cg")),
        (
            "bernoulli",
            events,
            po.Laplace(0, 0.1),
            LogisticRegression(alpha=10, l1_ratio=1, solver="saga"),
        ),
        (
            "poisson",
            counts,
            po.Normal(0, 0.1),
            PoissonRegressor(alpha=0.5, solver="newton-cholesky"),
        ),
    ]:
        model = po.model(
            "y ~ .", data.assign(y=response), family=family, priors=build_slope_priors(prior)
        )
        expected = get_coefficients(estimator.set_params(**solver).fit(x, response))
        np.testing.assert_allclose(po.mode(model), expected, atol=1e-6)
        np.testing.assert_array_equal(po.mode(model) == 0, expected == 0)


def maximize_density(log_density, *starts):
    options = {"xatol": 1e-9, "fatol": 1e-13, "maxfev": 20000, "maxiter": 20000}
    results = [
        optimize.minimize(lambda p: -log_density(*p), start, method="Nelder-Mead", options=options)
        for start in starts
    ]
    return min(results, key=lambda result: result.fun).x


def test_sigma_mode_has_no_jacobian():
    cars = load_table("cars")
    priors = {"Intercept": po.Cauchy(0, 2), "dist": po.Gamma(3, 20), "sigma": po.Exponential(1)}

    def log_density(a, b, sigma):
        fit = stats.norm.logpdf(cars.speed, a + b * cars.dist, sigma).sum()
        return fit - np.log1p((a / 2) ** 2) + 2 * np.log(b) - 20 * b - sigma

    estimate = po.mode(po.model("speed ~ dist", cars, priors=priors))
    np.testing.assert_allclose(estimate, maximize_density(log_density, [8, 0.2, 3]), rtol=1e-6)
    with_jacobian = maximize_density(lambda a, b, s: log_density(a, b, s) + np.log(s), [8, 0.2, 3])
    assert abs(with_jacobian[2] / estimate["sigma"] - 1) > 5e-3


def test_joint_prior_modes_match_closed_form():
    cars = load_table("cars")
    line, (squares,), *_ = np.polyfit(cars.dist, cars.speed, 1, full=True)
    estimate = po.mode(po.model("speed ~ dist", cars, priors=po.Jeffreys()))
    np.testing.assert_allclose(estimate, [*line[::-1], (squares / 52) ** 0.5, squares / 52])

    def log_density(a, b, variance):
        fit = stats.norm.logpdf(cars.speed, a + b * cars.dist, variance**0.5).sum()
        prior = stats.norm.logpdf([a, b], 1, (0.5 * variance) ** 0.5).sum()
        return fit + prior + stats.invgamma.logpdf(variance, 3, scale=100)

    estimate = po.mode(po.model("speed ~ dist", cars, priors=po.NIG(1, 0.5, 3, 100)))
    np.testing.assert_allclose(
        estimate.drop("sigma"), maximize_density(log_density, [8, 0.2, 9]), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("prior", "sign", "expected"),
    [
        (po.HalfNormal(1), -1, 0),
        (po.HalfCauchy(1), -1, 0),
        (po.Exponential(1), -1, 0),
        (po.Beta(2, 1), 1, 1),
        (po.Laplace(3.9, 1e-3), 1, 3.9),
    ],
)
def test_mode_at_bound_or_breakpoint_is_exact(prior, sign, expected):
    cars = load_table("cars").assign(dist=lambda cars: sign * cars.dist)
    estimate = po.mode(po.model("dist ~ speed", cars, priors=build_slope_priors(prior, sigma=15)))
    assert estimate["speed"] == expected
    assert estimate["Intercept"] == pytest.approx((cars.dist - expected * cars.speed).mean())


def test_bounded_coefficient_of_uncentered_column():
    counts = load_table("discoveries").set_axis(["year", "n"], axis=1)
    priors = build_slope_priors(po.Gamma(2, 1))
    estimate = po.mode(po.model("n ~ year", counts, family="poisson", priors=priors))
    residuals = counts.n - np.exp(estimate["Intercept"] + estimate["year"] * counts.year)
    assert residuals.sum() == pytest.approx(0, abs=1e-5)
    assert residuals @ (counts.year - 1900) == pytest.approx(1 - 1 / estimate["year"], rel=1e-6)


def test_proportion_mode_near_bound():
    assert po.mode(po.proportion(3, 10**7))["theta"] == pytest.approx(3e-7)


@pytest.mark.parametrize("sd", [0.5, 5])
def test_bimodal_posterior_returns_higher_mode(sd):
    y = np.array([19.5, 20.5, 20.2, 19.8, 20.0])
    priors = {"Intercept": po.Normal(0, sd), "sigma": po.HalfNormal(20)}

    def log_density(mean, sigma):
        return stats.norm.logpdf(y, mean, sigma).sum() - (mean / sd) ** 2 / 2 - sigma**2 / 800

    estimate = po.mode(po.model("y ~ 1", pd.DataFrame({"y": y}), priors=priors))
    np.testing.assert_allclose(
        estimate, maximize_density(log_density, [20, 0.3], [0.1, 20]), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("family", "auxiliary", "draw", "log_density"),
    [
        (
            "negative_binomial",
            "phi",
            lambda rng, eta: rng.negative_binomial(3, 3 / (3 + np.exp(eta))),
            lambda y, eta, phi: stats.nbinom.logpmf(y, phi, phi / (phi + np.exp(eta))),
        ),
        (
            "beta",
            "phi",
            lambda rng, eta: rng.beta(9 * expit(eta), 9 * expit(-eta)),
            lambda y, eta, phi: stats.beta.logpdf(y, phi * expit(eta), phi * expit(-eta)),
        ),
        (
            "student_t",
            "sigma",
            lambda rng, eta: eta + rng.standard_t(4, len(eta)),
            lambda y, eta, sigma: stats.t.logpdf(y, 4, eta, sigma),
        ),
    ],
)
def test_auxiliary_parameters_with_weights_and_offsets(family, auxiliary, draw, log_density):
    rng = np.random.default_rng(4)
    x, t, w = rng.normal(size=60), rng.normal(0, 0.3, 60), rng.integers(1, 4, 60)
    y = draw(rng, 0.5 + 0.4 * x + t)
    priors = {"coefficients": po.Normal(0, 1), auxiliary: po.Exponential(0.2)}
    priors |= {"nu": 4} if family == "student_t" else {}
    data = pd.DataFrame({"y": y, "x": x, "t": t, "w": w})
    estimate = po.mode(
        po.model("y ~ x + offset(t)", data, family=family, weights="w", priors=priors)
    )
    expected = maximize_density(
        lambda a, b, c: w @ log_density(y, a + b * x + t, c) - (a**2 + b**2) / 2 - 0.2 * c,
        [0, 0, 2],
    )
    np.testing.assert_allclose(estimate, expected, rtol=1e-5)


def test_mode_with_few_residual_df():
    x, y = np.array([0.0, 1, 2, 4]), np.array([1.0, 2.5, 2.4, 5.5])
    priors = {"coefficients": po.Normal(0, 2), "sigma": po.Exponential(1)}
    a, b, sigma = po.mode(po.model("y ~ x", {"x": x, "y": y}, priors=priors))
    errors = y - a - b * x
    slopes = errors.sum() / sigma**2 - a / 4, errors @ x / sigma**2 - b / 4
    np.testing.assert_allclose([*slopes, errors @ errors / sigma**3 - 4 / sigma - 1], 0, atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_student_t_rejects_degenerate_mode(seed):
    x, y, data = simulate_regression(40, 8, seed)
    estimate = po.mode(po.model("y ~ .", data, family="student_t"))
    residual_sum = np.linalg.lstsq(np.column_stack([np.ones(40), x]), y)[1][0]
    assert 0.5 < estimate["sigma"] / np.sqrt(residual_sum / 40) < 1.1
    with pytest.raises(po.PosterityError, match="no mode"):
        po.mode(po.model("y ~ .", data[:9], family="student_t"))


def test_student_t_avoids_degenerate_mode_with_weights_and_mixed_units():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(30, 15))
        data = pd.DataFrame(x * 10.0 ** rng.integers(-4, 5, 15) + 1e3).add_prefix("x")
        data = data.assign(y=x[:, 0] + rng.standard_t(3, 30), w=rng.integers(1, 4, 30))
        priors = {"coefficients": po.Laplace(0, 0.2)}
        estimate = po.mode(po.model("y ~ .", data, family="student_t", weights="w", priors=priors))
        assert estimate["sigma"] > 0.05


def test_student_t_sigma_is_invariant_to_shift_and_outlier():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(0, 100, 200), rng.standard_t(4, 200)
    priors = {"sigma": po.Exponential(1), "nu": 4, "coefficients": po.Flat()}

    def estimate_sigma(y):
        return po.mode(po.model("y ~ x", {"x": x, "y": y}, family="student_t", priors=priors)).sigma

    assert estimate_sigma(1.7e12 + x + noise) == pytest.approx(estimate_sigma(x + noise), rel=0.01)
    assert estimate_sigma(x + noise + 1e9 * (x == x[0])) == pytest.approx(
        estimate_sigma(x + noise), rel=0.05
    )


def test_student_t_learning_curve_default_sizes():
    model = po.model("y ~ .", simulate_regression(150, 3)[2], family="student_t")
    errors = po.learning_curve(model, folds=2, seed=1).table
    np.testing.assert_allclose(errors, stats.norm.entropy(), atol=0.4)


def test_mode_rejects_unsupported_posteriors():
    data = simulate_regression(4, 5)[2]
    with pytest.raises(po.PosterityError, match="Fix sigma"):
        po.mode(po.model("y ~ .", data))
    with pytest.raises(po.PosterityError, match="infinite at its bound"):
        po.mode(po.model("y ~ x0", data, priors={"x0": po.Gamma(0.5, 1)}))
    with pytest.raises(po.PosterityError, match=r"po\.fit"):
        po.mode(po.model("y ~ rw1(1)", data))
    with pytest.raises(po.PosterityError, match="horseshoe"):
        po.mode(po.model("y ~ x0 + x1", data, priors={"coefficients": po.Horseshoe()}))
    with pytest.raises(po.PosterityError, match="do not determine"):
        po.coefficient_path(po.model("y ~ .", data), [0, 1])
