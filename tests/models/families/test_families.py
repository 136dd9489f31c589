"""Each family against SciPy, and its posterior against quadrature."""

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import posterity as po
from posterity.inference.pytensor.density import build_density
from posterity.models.families import FAMILIES
from tests.models.cases import (
    CASES,
    TRUE_PARAMETERS,
    build_distribution,
    compute_log_density,
    compute_moments,
    get_response_expression,
    simulate_table,
)
from tests.support import MAX_Z_SCORE, compute_z_score, load_reference, load_table

SCALE_PRIOR = {"sigma": po.Exponential(1), "nu": po.Gamma(2, 0.1), "phi": po.Gamma(2, 0.5)}
parametrize_families = pytest.mark.parametrize(("family", "link"), CASES)


def build_model(family, link, data, **priors):
    auxiliary_priors = {label: SCALE_PRIOR[label] for label in FAMILIES[family].parameters}
    priors = {"coefficients": po.Normal(0, 2)} | auxiliary_priors | priors
    formula = f"{get_response_expression(family)} ~ x + offset(o)"
    return po.model(formula, data, family=family, link=link, weights="w", priors=priors)


@parametrize_families
def test_density_cdf_and_moments_match_scipy(family, link):
    data = simulate_table(family, link, 40)
    implementation = build_model(family, link, data).family
    eta, y = np.linspace(-3, 3, 7) + data[["o"]].to_numpy(), data[["y"]].to_numpy(float)
    trials = data[["n"]].to_numpy(float) if implementation.has_trials else None
    expected, mean = (
        build_distribution(family, link, eta, TRUE_PARAMETERS, trials),
        implementation.mean(eta, trials),
    )
    assert implementation.log_density(y, eta, TRUE_PARAMETERS, trials) == pytest.approx(
        compute_log_density(expected, y), rel=1e-9
    )
    assert implementation.cdf(y, eta, TRUE_PARAMETERS, trials) == pytest.approx(expected.cdf(y))
    assert mean == pytest.approx(expected.mean())
    assert implementation.compute_variance(
        mean, TRUE_PARAMETERS, trials
    ) + 0 * mean == pytest.approx(expected.var())


@parametrize_families
@pytest.mark.parametrize("shared", [True, False])
def test_sample_response_matches_distribution(family, link, shared):
    implementation, rng = (
        build_model(family, link, simulate_table(family, link, 9)).family,
        np.random.default_rng(1),
    )
    trials = np.array([[3.0], [7.0]]) if implementation.has_trials else None
    eta = np.array([[-1.0], [0.4]]) + np.zeros(5000)
    draws = implementation.sample_response(
        rng, implementation.mean(eta, trials), TRUE_PARAMETERS, shared, trials
    )[1]

    def compute_p_value(eta):
        expected = build_distribution(family, link, eta, TRUE_PARAMETERS, 7)
        lower_cdf = expected.cdf(draws - implementation.is_discrete)
        return stats.kstest(rng.uniform(lower_cdf, expected.cdf(draws)), "uniform").pvalue

    assert compute_p_value(0.4) > 1e-4 > compute_p_value(0.7)


@parametrize_families
@pytest.mark.parametrize("row_count", [30, 1100])
def test_log_posterior_and_gradient_match_reference(family, link, row_count):
    """1,100 rows go through the compiled kernel, in several tiles."""
    data = simulate_table(family, link, row_count)
    model = build_model(family, link, data)
    auxiliary_labels = model.family.parameters

    def compute_log_posterior(point):
        values = dict(zip(auxiliary_labels, np.exp(point[2:]), strict=True))
        frozen = build_distribution(
            family, link, point[0] + point[1] * data.x + data.o, values, data.n
        )
        priors = sum(SCALE_PRIOR[label].log_density(value) for label, value in values.items())
        priors += stats.norm.logpdf(point[:2], 0, 2).sum() + point[2:].sum()
        return data.w @ compute_log_density(frozen, data.y) + priors

    points = np.random.default_rng(2).normal(0.3, 0.5, (3, 2 + len(auxiliary_labels)))
    points[2, 2:] += 4
    values, gradients = build_density(model.build_sampling_spec().graph_spec).logp_and_gradient(
        points
    )
    assert values == pytest.approx(list(map(compute_log_posterior, points)), rel=1e-9)
    for point, gradient in zip(points, gradients, strict=True):
        steps = 1e-5 * np.eye(len(point))
        finite_differences = [
            (compute_log_posterior(point + step) - compute_log_posterior(point - step)) / 2e-5
            for step in steps
        ]
        assert gradient == pytest.approx(finite_differences, rel=1e-5, abs=1e-4)


@parametrize_families
def test_to_pymc_likelihood_matches_scipy(family, link):
    data = simulate_table(family, link, 12)
    fixed = {label: TRUE_PARAMETERS[label] for label in FAMILIES[family].parameters}
    formula = f"{get_response_expression(family)} ~ x + offset(o)"
    pymc_model = po.model(formula, data, family=family, link=link, priors=fixed).to_pymc()
    actual = pymc_model.datalogp.eval({pymc_model.value_vars[0]: [0.3, 0.5]}, mode="FAST_COMPILE")
    expected = build_distribution(
        family, link, 0.3 + 0.5 * data.x + data.o, TRUE_PARAMETERS, data.n
    )
    assert actual == pytest.approx(compute_log_density(expected, data.y).sum())


@parametrize_families
def test_posterior_matches_quadrature(family, link):
    data = simulate_table(family, link, 15)
    model = build_model(family, link, data)
    fit, auxiliary_labels = po.fit(model, seed=1), model.family.parameters
    assert fit.verdict.ok
    count = 40 - 6 * len(auxiliary_labels) ** 2
    axes = [
        np.linspace(
            *(fit.chains[name].mean() + 7 * fit.chains[name].std() * np.array([-1, 1])), count
        )
        for name in model.labels[:2]
    ]
    ranges = {"sigma": (0.25, 2.5), "nu": (0.5, 200), "phi": (0.3, 40)}
    axes += [np.geomspace(*ranges[label], count) for label in auxiliary_labels]
    grid = dict(zip(model.labels, (axis.ravel() for axis in np.meshgrid(*axes)), strict=True))
    x, y, o, n = (data[[name]].to_numpy() for name in "xyon")
    log_likelihoods = compute_log_density(
        build_distribution(family, link, grid["Intercept"] + grid["x"] * x + o, grid, n), y
    )
    prior = sum(
        model.priors[name].log_density(v) + (np.log(v) if name in auxiliary_labels else 0)
        for name, v in grid.items()
    )
    for label, values in grid.items():
        mean, sd = compute_moments(data.w.to_numpy() @ log_likelihoods + prior, values)
        assert compute_z_score(fit.chains[label], mean) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], sd, "sd") < MAX_Z_SCORE
    unweighted = compute_moments(log_likelihoods.sum(axis=0) + prior, grid["x"])[1]
    assert compute_z_score(fit.chains["x"], unweighted, "sd") > MAX_Z_SCORE

    (indices, pointwise), *_ = model.pointwise(fit.values, 0, lambda _, terms: terms)
    first = fit.draws().iloc[0]
    expected = build_distribution(family, link, first["Intercept"] + first["x"] * x + o, first, n)
    assert pointwise[:, 0] == pytest.approx(compute_log_density(expected, y)[indices, 0])
    assert fit.predict(data[3:4]).iloc[0].to_numpy() == pytest.approx(fit.predict().iloc[3])


@pytest.mark.parametrize("shape", [1e-3, 999.0, 1001.0, 1e9, 1e20])
def test_log_density_accuracy_at_extreme_shapes(shape):
    with mpmath.workdps(60):
        s, lgamma, log = mpmath.mpf(shape), mpmath.loggamma, mpmath.log
        counts = lgamma(s + 7) - lgamma(s) - lgamma(8) + s * log(s / (s + 1)) - 7 * log(s + 1)
        tails = lgamma((s + 1) / 2) - lgamma(s / 2) - log(s * mpmath.pi) / 2
        tails -= (s + 1) / 2 * log(1 + 49 / s)
    values = {"phi": shape, "nu": shape, "sigma": 1.0}
    for family, expected in (("negative_binomial", counts), ("student_t", tails)):
        assert FAMILIES[family].log_density(7.0, 0.0, values) == pytest.approx(
            float(expected), abs=1e-9
        )


def test_binomial_matches_published_golf_fit():
    published = load_reference("golf_binomial")["parameters"]
    formula, flat = "successes | trials(tries) ~ distance", {"coefficients": po.Flat()}
    fit = po.fit(po.model(formula, load_table("golf"), family="binomial", priors=flat), seed=1)
    for label, row in fit.summary(interval="eti").iterrows():
        expected = published[label]
        # Two decimals were published, from about 1,340 effective draws.
        tolerance = 0.005 + 3 * row["sd"] * 2.7 / np.sqrt(expected["n_eff"])
        actual = row[["mean", "sd", "lower", "upper"]].to_list()
        assert actual == pytest.approx(
            [expected[name] for name in ("mean", "sd", "q025", "q975")], abs=tolerance
        )


def test_poisson_offset_matches_conjugate_gamma():
    data = pd.DataFrame({"y": [3, 0, 11, 4], "t": [10, 2.5, 40, 7]})
    flat = {"Intercept": po.Flat()}
    fit = po.fit(po.model("y ~ offset(log(t))", data, family="poisson", priors=flat), seed=1)
    assert compute_z_score(np.exp(fit.chains["Intercept"]), 18 / 59.5) < MAX_Z_SCORE
    new = fit.predict(pd.DataFrame({"t": [1, 100]}), kind="mean")["mean"]
    assert new[1] == pytest.approx(100 * new[0])
    totals = fit.simulate(pd.DataFrame({"t": [100]})).to_numpy().reshape(4, -1)
    assert compute_z_score(totals, stats.nbinom(18, 59.5 / 159.5).std(), "sd") < MAX_Z_SCORE


def test_binomial_prediction_uses_new_trials():
    fit = po.fit(build_model("binomial", "logit", simulate_table("binomial", "logit", 15)), seed=1)
    new = pd.DataFrame({"x": 0, "o": 0, "n": [0, 1, 50]})
    means, draws = fit.predict(new, kind="mean")["mean"], fit.simulate(new)
    assert means.to_list() == pytest.approx([0, means[1], 50 * means[1]])
    assert (draws.max() <= new.n).all()
    assert (
        compute_z_score(draws[2].to_numpy().reshape(4, -1), fit.predict(new)["sd"][2], "sd")
        < MAX_Z_SCORE
    )


def test_vector_math_accuracy():
    from posterity.numerics import vector_math

    sizes = np.geomspace(1e-12, 700, 300)
    signed, positive = np.append(sizes, -sizes), np.geomspace(1e-30, 1e30, 601)
    for name, reference_function, values in [
        ("exp", np.exp, signed),
        ("softplus", lambda x: np.logaddexp(0, x), signed),
        ("log_ndtr", special.log_ndtr, signed),
        ("log1p", np.log1p, positive),
        ("lgamma", special.gammaln, positive),
        ("digamma", special.digamma, positive),
    ]:
        with np.errstate(all="ignore"):
            actual = [getattr(vector_math, name)(x) for x in values]
        absolute_tolerance = 0 if name in ("exp", "log1p") else 1e-12
        assert actual == pytest.approx(
            reference_function(values), rel=1e-12, abs=absolute_tolerance
        ), name


def test_predict_warns_when_extreme_draws_dominate():
    data = simulate_table("poisson", "log", 15)
    fit = po.fit(build_model("poisson", "log", data), seed=1)
    with pytest.warns(po.PosterityWarning, match="row 1 .*a few extreme draws") as caught:
        fit.predict({"x": [0, 300], "o": 0})
    assert len(caught) == 1
    with pytest.raises(po.PosterityError, match="Add o"):
        fit.predict({"x": [0]})
