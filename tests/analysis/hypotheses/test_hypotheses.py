import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import posterity as po
from posterity.analysis.hypotheses.tail_integral import integrate_tail
from tests.reference.evidence import compute_nig_evidence, integrate_logistic, integrate_logistic_at
from tests.support import MAX_Z_SCORE, load_table


def compute_bf_z_score(result, expected):
    return abs(result.log_bf10 - expected) / result.error


def test_savage_dickey_matches_conditional_null(nig_fit, cars):
    result, matrix = po.hypothesis(nig_fit, "dist", 0), nig_fit.model.design.matrix
    assert (result.bf10, result.error) == (pytest.approx(8.07e6, rel=1e-3), 0)
    assert "InverseGamma(3.5, 100)" in repr(result)
    null_evidence = compute_nig_evidence(matrix[:, :1], cars["speed"], a=3.5)
    assert result.log_bf10 == pytest.approx(
        compute_nig_evidence(matrix, cars["speed"]) - null_evidence
    )
    assert result.heights[0] / result.heights[1] == pytest.approx(result.bf10)


def test_one_sided_bayes_factors_average_to_two_sided(nig_fit):
    two_sided, greater, less = (
        po.hypothesis(nig_fit, "dist", 0.15, alternative=side).bf10
        for side in ("two-sided", "greater", "less")
    )
    prior_mass_above = stats.t.sf(0.15, 6, 0, np.sqrt(100 * 100 / 3))
    assert prior_mass_above * greater + (1 - prior_mass_above) * less == pytest.approx(two_sided)
    assert greater > less


def test_extreme_tail_bayes_factor_is_finite():
    x = np.random.default_rng(0).normal(size=(2, 20_000))
    rows = pd.DataFrame({"x": x[0], "y": 3 * x[0] + x[1]})
    priors = {"coefficients": po.Normal(0, 5), "sigma": 1}
    fit = po.fit(po.model("y ~ x", rows, priors=priors), seed=1)
    mean, sd = fit.model.exact().summary().loc["x", ["mean", "sd"]]
    expected = stats.norm.logsf(0, mean, sd) - stats.norm.logcdf(0, mean, sd)
    assert po.hypothesis(fit, "x", (None, 0)).log_bf10 == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("value", [0, 0.4])
def test_point_null_matches_quadrature(logistic_fit, value):
    result = po.hypothesis(logistic_fit, "mpg", value)
    assert (
        compute_bf_z_score(result, integrate_logistic()[2] - integrate_logistic_at(value)[0])
        < MAX_Z_SCORE
    )
    assert (
        compute_bf_z_score(result, integrate_logistic()[2] - integrate_logistic_at(value + 0.05)[0])
        > MAX_Z_SCORE
    )


@pytest.mark.parametrize(("side", "bounds"), [("greater", (0, 2.2)), ("less", (-0.4, 0))])
def test_one_sided_test_matches_quadrature_beyond_draws(logistic_fit, side, bounds):
    assert (logistic_fit.draws()["mpg"] > 0).all()
    expected = integrate_logistic(*bounds)[2] + np.log(2) - integrate_logistic_at(0)[0]
    assert (
        compute_bf_z_score(po.hypothesis(logistic_fit, "mpg", alternative=side), expected)
        < MAX_Z_SCORE
    )


@pytest.mark.parametrize("bounds", [(-0.05, 0.05), (0.3, 0.6), (0.5, 0.5001)])
def test_interval_null_matches_quadrature(logistic_fit, bounds):
    posterior_mass = np.exp(integrate_logistic(*bounds)[2] - integrate_logistic()[2])
    prior_mass = np.diff(stats.laplace.cdf(bounds, 0, 100))[0]
    result = po.hypothesis(logistic_fit, "mpg", bounds)
    assert (
        compute_bf_z_score(
            result, np.log((1 - posterior_mass) / posterior_mass * prior_mass / (1 - prior_mass))
        )
        < MAX_Z_SCORE
    )
    assert result.table.iloc[1].tolist() == pytest.approx([prior_mass, posterior_mass], rel=0.1)


def test_flat_prior_on_nuisance_parameter_cancels(cars):
    def run_hypothesis(intercept):
        priors = {"Intercept": intercept, "dist": po.Normal(0, 1), "sigma": po.HalfNormal(10)}
        return po.hypothesis(po.fit(po.model("speed ~ dist", cars, priors=priors), seed=1), "dist")

    flat, wide = run_hypothesis(po.Flat()), run_hypothesis(po.Normal(0, 1e4))
    assert abs(flat.log_bf10 - wide.log_bf10) < MAX_Z_SCORE * np.hypot(flat.error, wide.error)
    with pytest.raises(po.PosterityError, match="Intercept is improper"):
        po.hypothesis(flat.fit, "Intercept")


def test_hypothesis_in_single_parameter_model():
    rows, priors = pd.DataFrame({"y": [1, 1, 1, 0, 1, 1]}), {"Intercept": po.Normal(0, 1)}
    fit = po.fit(po.model("y ~ 1", rows, family="bernoulli", priors=priors), seed=1)
    rates = stats.logistic.cdf(stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000))
    expected = np.log(np.mean(rates**5 * (1 - rates)) * 2**6)
    assert compute_bf_z_score(po.hypothesis(fit, "Intercept"), expected) < MAX_Z_SCORE


def test_zero_walk_sd_matches_static_model(walk_fit):
    priors = {label: walk_fit.model.priors[label] for label in ("Intercept", "sigma")}
    static = po.fit(po.model("flow ~ 1", load_table("nile").head(40), priors=priors), seed=1)
    result, pair = po.hypothesis(walk_fit, "sigma_rw[Intercept]"), po.bayes_factor(walk_fit, static)
    assert compute_bf_z_score(result, pair.log_bf10) < MAX_Z_SCORE * np.sqrt(2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("dits",), "Did you mean 'dist'"),
        (("dist", (1, 0)), "lower < upper"),
        (("dist", np.nan), "must be a number"),
        (("dist", (None, None)), "already rules out"),
        (("sigma", -1), "already rules out"),
        (("sigma", 0), "already rules out"),
    ],
)
def test_hypothesis_rejects_invalid_null(nig_fit, arguments, message):
    with pytest.raises(po.PosterityError, match=message):
        po.hypothesis(nig_fit, *arguments)


@pytest.mark.parametrize(("value", "approximate_value"), [(0, 0.00018), (0.2, 0.22)])
def test_e_value_matches_quadrature(logistic_fit, value, approximate_value):
    log_densities = integrate_logistic()[1]
    expected = np.exp(
        logsumexp(log_densities[log_densities < integrate_logistic_at(value)[1]])
        - logsumexp(log_densities)
    )
    result = po.e_value(logistic_fit, {"mpg": value})
    assert expected == pytest.approx(approximate_value, rel=0.3)
    assert abs(result.value - expected) < MAX_Z_SCORE * result.error < expected / 3
    assert result.parameterisation == ("Intercept", "mpg")


def test_joint_e_value_is_chi_squared_for_normal_posterior():
    priors = {"coefficients": po.Normal(0, 50), "sigma": 2.5}
    fit = po.fit(po.model("mpg ~ wt + hp + qsec", load_table("mtcars"), priors=priors), seed=1)
    solution = fit.model.exact().solution
    mean = solution.mean[2:]
    covariance = (solution.covariance_factor @ solution.covariance_factor.T)[2:, 2:]
    result = po.e_value(fit, {"hp": 0, "qsec": 0})
    expected = stats.chi2.sf(mean @ np.linalg.solve(covariance, mean), 4)
    assert abs(result.value - expected) < MAX_Z_SCORE * result.error < expected / 3


def compute_nig_e_value(exact, slope):
    """Given sigma2, the coefficients' distance from their centre is chi-squared."""
    power, variances = exact.a + 2, np.geomspace(1, 500, 20_001)
    b = exact.b + (exact.mean["dist"] - slope) ** 2 / exact.V.loc["dist", "dist"] / 2
    log_density_excess = power * np.log(b / power / variances) + power - exact.b / variances
    density = stats.invgamma.pdf(variances, exact.a, scale=exact.b)
    return np.trapezoid(stats.chi2.sf(2 * log_density_excess, 2) * density, variances)


@pytest.mark.parametrize("slope", [0.12, 0])
def test_e_value_uses_density_of_sigma2(nig_fit, slope):
    result = po.e_value(nig_fit, {"dist": slope})
    expected = compute_nig_e_value(nig_fit.model.exact(), slope)
    assert abs(result.value - expected) < MAX_Z_SCORE * result.error < expected / 2


@pytest.mark.slow
def test_tail_standard_errors_are_calibrated(logistic_fit, nig_fit):
    log_densities = integrate_logistic()[1]
    e_value = np.exp(
        logsumexp(log_densities[log_densities < integrate_logistic_at(0)[1]])
        - logsumexp(log_densities)
    )
    one_sided = integrate_logistic(-0.4, 0)[2] + np.log(2) - integrate_logistic_at(0)[0]
    nig_e_value, scores = compute_nig_e_value(nig_fit.model.exact(), 0), []
    for seed in range(60):
        fit = po.fit(logistic_fit.model, seed=seed)
        logistic_result = po.e_value(fit, "mpg")
        nig_result = po.e_value(po.fit(nig_fit.model, seed=seed), "dist")
        z_score = compute_bf_z_score(po.hypothesis(fit, "mpg", alternative="less"), one_sided)
        scores.append(
            [
                (logistic_result.value - e_value) / logistic_result.error,
                (nig_result.value - nig_e_value) / nig_result.error,
                z_score,
            ]
        )
    assert (np.sqrt(np.mean(np.square(scores), axis=0)) < 1.3).all()


def test_extreme_e_value_is_positive_upper_bound(cars):
    priors = {"coefficients": po.Normal(0, 50), "sigma": 0.1}
    result = po.e_value(po.fit(po.model("speed ~ dist", cars, priors=priors), seed=1), "dist")
    assert result.is_bound
    assert 0 < result.value < 0.01
    assert "under" in repr(result)


def test_walk_e_value_includes_coefficients(walk_fit):
    near, far = (po.e_value(walk_fit, {"Intercept": level}) for level in (1100, 700))
    assert set(near.parameterisation) == set(walk_fit.labels)
    assert far.value < 0.05 < 0.5 < near.value


def test_direction_is_exact_for_closed_form(cars):
    fit = po.fit(po.model("speed ~ dist", cars.head(6), priors=po.Jeffreys()), seed=1)
    test = stats.linregress(cars["dist"][:6], cars["speed"][:6])
    assert po.direction(fit).loc["dist", "p_direction"] == pytest.approx(1 - test.pvalue / 2)


def test_default_equivalence_range_scales_with_units(linear_fit, cars):
    scaled = po.fit(po.model("speed ~ dist", cars.assign(speed=1000 * cars["speed"])), seed=1)
    small, large = (po.equivalence(fit).table.loc["dist"] for fit in (linear_fit, scaled))
    assert small["range_upper"] == pytest.approx(0.1 * cars["speed"].std() / cars["dist"].std())
    assert large["range_upper"] == pytest.approx(1000 * small["range_upper"])
    assert (small["decision"], large["decision"]) == ("matters", "matters")
    assert "speed per unit of dist" in repr(po.equivalence(linear_fit))


@pytest.mark.parametrize(("within", "decision"), [(1, "negligible"), ((0, 0.16), "undecided")])
def test_equivalence_uses_summary_interval(linear_fit, within, decision):
    result = po.equivalence(linear_fit, {"dist": within}, prob=0.9, interval="eti")
    row = result.table.loc["dist"]
    assert (row["lower"], row["decision"]) == (
        linear_fit.summary(0.9, "eti")["lower"]["dist"],
        decision,
    )
    assert "90% equal-tailed" in repr(result)


def test_e_value_accepts_labels_and_rejects_sigma_with_sigma2(nig_fit):
    assert po.e_value(nig_fit, ["Intercept", "dist"]).null == "Intercept = 0, dist = 0"
    with pytest.raises(po.PosterityError, match="one parameter"):
        po.e_value(nig_fit, {"sigma": 3, "sigma2": 100})


def test_small_probability_of_direction_keeps_precision():
    fit = po.fit(po.model("I(-mpg) ~ 1", load_table("mtcars"), priors=po.Jeffreys()), seed=1)
    expected = stats.ttest_1samp(load_table("mtcars")["mpg"], 0, alternative="greater").pvalue
    assert po.direction(fit).loc["Intercept", "p_positive"] == pytest.approx(
        expected, rel=1e-6, abs=0
    )


def test_hypothesis_under_separation_matches_quadrature(logistic_fit):
    """Separated classes: the slope's sd is 100, but its density falls within 1 of zero."""
    rows = pd.DataFrame({"mpg": [-2.0, -1, 1, 2], "vs": [0, 0, 1, 1]})
    fit = po.fit(logistic_fit.model.refit(rows), seed=1)

    def compute_mass(intercepts, slopes):
        a, b = (((edges[1:] + edges[:-1]) / 2) for edges in (intercepts, slopes))
        probabilities = expit((a[:, None, None] + b[:, None] * [-2, -1, 1, 2]) * [-1, -1, 1, 1])
        prior = np.exp(-(abs(a)[:, None] + abs(b)) / 100)
        return np.diff(intercepts) @ (probabilities.prod(axis=2) * prior) @ np.diff(slopes)

    edges = np.append(0, np.geomspace(1e-3, 2000, 400))
    intercepts = np.append(-edges[:0:-1], edges)
    expected = np.log(compute_mass(intercepts, edges) / compute_mass(intercepts, -edges[::-1]))
    assert compute_bf_z_score(po.hypothesis(fit, "mpg", (None, 0)), expected) < MAX_Z_SCORE


@pytest.mark.parametrize(
    ("log_density", "step", "length", "min_extent", "expected"),
    [
        (lambda x: stats.norm.logpdf(x + 8), 0.06, np.inf, 0, stats.norm.logsf(8)),
        (lambda x: stats.norm.logpdf(x + 2), 50, np.inf, 0, stats.norm.logsf(2)),
        (lambda x: stats.t.logpdf(x + 5, 3), 0.3, np.inf, 0, stats.t.logsf(5, 3)),
        (lambda x: np.logaddexp(-x, x - 60), 0.5, 60, 70, np.log(2)),
    ],
    ids=["far_tail", "steep", "heavy_tail", "bimodal"],
)
def test_integrate_tail_matches_closed_form(log_density, step, length, min_extent, expected):
    log_integral, _ = integrate_tail(lambda x: (log_density(x), 0), step, length, min_extent)
    assert log_integral == pytest.approx(expected, abs=0.005)
