"""The gp term against scikit-learn's kernels, dense Normals, PyMC's classes and quadrature."""

import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import stats
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from sklearn.gaussian_process.kernels import Matern

import posterity as po
from posterity.formula.gp_term import KERNELS
from posterity.inference.pytensor.density import build_density
from tests.support import MAX_Z_SCORE, ROOT, compute_z_score, get_shared_path

pytestmark = pytest.mark.filterwarnings("ignore:The scenario .* of the weight")
PRIORS = {
    "coefficients": po.Normal(0.5, 2),
    "sigma": po.Exponential(2),
    "sigma_gp": po.HalfNormal(1.5),
    "lengthscale": po.InverseGamma(4, 8),
}
FIXED_SCALE_PRIORS = PRIORS | {"sigma": 0.3, "sigma_gp": 1.1, "lengthscale": 2.0}


def simulate_table(row_count, seed=0, noise_sd=0.3, lengthscale=2.0):
    rng = np.random.default_rng(seed)
    sites = rng.uniform(0, 10, (row_count, 2))
    field = np.linalg.cholesky(Matern(lengthscale, nu=2.5)(sites) + 1e-9 * np.eye(row_count))
    data = pd.DataFrame(sites + np.array([5e5, 7e6]), columns=["x", "y"])
    data["a"] = rng.normal(size=row_count)
    return data.assign(
        z=1 + data["a"] + field @ rng.normal(size=row_count) + rng.normal(0, noise_sd, row_count)
    )


def compute_prior_moments(data, sigma, amplitude, lengthscale, nu=2.5):
    """Return the prior predictive mean and covariance, under the Normal(0.5, 2) priors."""
    X = np.column_stack([np.ones(len(data)), data["a"]])
    field = Matern(lengthscale, nu=nu)(data[["x", "y"]] - [5e5, 7e6])
    return X.sum(axis=1) / 2, 4 * X @ X.T + amplitude**2 * field + sigma**2 * np.eye(len(data))


def compute_dense_log_likelihood(data, *scales):
    return stats.multivariate_normal.logpdf(data["z"], *compute_prior_moments(data, *scales))


def evaluate_on_grid(data, priors=PRIORS):
    """Return a grid of the scales, and the log of likelihood times prior mass at each point."""
    axes, masses = [], []
    distributions = stats.expon(scale=0.5), stats.halfnorm(scale=1.5), stats.invgamma(4, scale=8)
    ranges = {"sigma": (2e-4, 5, 50), "sigma_gp": (1e-3, 8, 45), "lengthscale": (0.3, 40, 25)}
    for (name, bounds), prior in zip(ranges.items(), distributions, strict=True):
        values = np.array([priors[name]]) if np.isscalar(priors[name]) else np.geomspace(*bounds)
        axes.append(values)
        masses.append(
            prior.logpdf(values) + np.log(values * np.log(values[1] / values[0]))
            if values[1:].size
            else np.zeros(1)
        )
    log_densities = np.add.outer(np.add.outer(*masses[:2]), masses[2])
    mean, fixed = compute_prior_moments(data, 0, 0, 1)
    for index, lengthscale in enumerate(axes[2]):
        field = compute_prior_moments(data, 0, 1, lengthscale)[1] - fixed
        for row, amplitude in enumerate(axes[1]):
            values, vectors = np.linalg.eigh(fixed + amplitude**2 * field)
            sds = np.sqrt(np.abs(values) + axes[0][:, None] ** 2)
            residuals = (data["z"] - mean) @ vectors
            log_densities[:, row, index] += stats.norm.logpdf(residuals, scale=sds).sum(axis=1)
    return np.meshgrid(*axes, indexing="ij"), log_densities


@pytest.fixture(scope="module")
def data():
    return simulate_table(45)


@pytest.fixture(scope="module")
def fit(data):
    return po.fit(po.model("z ~ a + gp(x, y)", data[:30], priors=PRIORS), seed=1)


@pytest.mark.parametrize("kernel", KERNELS)
def test_likelihood_matches_dense_with_and_without_interpolation(data, kernel):
    model = po.model(f"z ~ a + gp(x, y, kernel='{kernel}')", data, priors=PRIORS)
    likelihood = model.build_marginal_likelihood(["Intercept", "a"])
    points = np.exp(np.random.default_rng(0).normal([-1, 0, 0.7], 0.5, (200, 3)))
    truth = [compute_dense_log_likelihood(data, *point, KERNELS[kernel]) for point in points]
    assert_allclose(likelihood.evaluate(points, interpolates=False)[0], truth, atol=1e-5)
    assert_allclose(likelihood.evaluate(points)[0], truth, atol=1e-4)


@pytest.mark.parametrize("options", ["kernel='matern32'", "m=8, c=2"])
def test_sampling_density_matches_pymc_model(data, options):
    priors = PRIORS | {"coefficients": po.StudentT(4, 0, 2)}
    model = po.model(f"z ~ a + gp(x, y, {options}) + offset(a / 3)", data, priors=priors)
    point, pymc_model = np.array([0.8, 0.7, -1.0, 0.2, 0.6]), model.to_pymc()
    names = ["beta", "sigma_log__", "sigma_gp_log__", "lengthscale_log__"]
    values = dict(zip(names, [point[:2], *point[2:]], strict=True))
    logp = pymc_model.compile_logp(mode="FAST_COMPILE")
    if "gp_weights" in pymc_model.named_vars:
        # The density is quadratic in the weights, so differences integrate them out exactly.
        def evaluate_logp(weights):
            return logp(values | {"gp_weights": weights})

        unit_vectors, at_origin = np.eye(8), evaluate_logp(np.zeros(8))
        at_unit_vectors = np.array([evaluate_logp(unit) for unit in unit_vectors])
        pairs = np.array(
            [[evaluate_logp(one + other) for one in unit_vectors] for other in unit_vectors]
        )
        precision = np.add.outer(at_unit_vectors, at_unit_vectors) - pairs - at_origin
        linear_term = at_unit_vectors - at_origin + np.diag(precision) / 2
        truth = at_origin + linear_term @ np.linalg.solve(precision, linear_term) / 2
        truth -= np.linalg.slogdet(precision / (2 * np.pi)).logabsdet / 2
    else:
        truth = logp(values)
    density = build_density(model.build_sampling_spec().graph_spec)
    value, gradient = density.logp_and_gradient(point[None])
    assert value[0] == pytest.approx(truth, abs=1e-5)
    steps = 1e-4 * np.eye(5)
    numerical_gradient = (density.logp(point + steps) - density.logp(point - steps)) / 2e-4
    assert_allclose(gradient[0], numerical_gradient, rtol=1e-3, atol=1e-3)


def test_posterior_and_evidence_match_quadrature(data, fit):
    scales, log_densities = evaluate_on_grid(data[:30])
    assert fit.sampler == "independence"
    assert fit.verdict.ok
    for label, values in zip(["sigma", "sigma_gp", "lengthscale"], scales, strict=True):
        truth = (softmax(log_densities) * values).sum()
        assert compute_z_score(fit.chains[label], truth) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], 1.15 * truth) > MAX_Z_SCORE
    evidence = po.evidence(fit)
    assert abs(evidence.log_evidence - logsumexp(log_densities)) < MAX_Z_SCORE * evidence.error


@pytest.mark.parametrize("term", ["gp(x, y)", "gp(x, y, m=500, c=2)"])
def test_predictions_match_conditional_normal(data, term):
    fit = po.fit(po.model(f"z ~ a + {term}", data[:30], priors=FIXED_SCALE_PRIORS), seed=1)
    rows = pd.concat([data, data[-1:].assign(x=data["x"].iloc[-1] + 0.3)], ignore_index=True)
    prior_mean, prior = compute_prior_moments(rows, 0.3, 1.1, 2.0)
    gain = np.linalg.solve(prior[:30, :30], prior[:30, 30:]).T
    means = prior_mean[30:] + gain @ (data["z"][:30] - prior_mean[:30])
    covariance = prior[30:, 30:] - gain @ prior[:30, 30:]
    sds, predicted = np.sqrt(np.diag(covariance)), fit.predict(rows[30:])
    assert (abs(predicted["mean"] - means) < MAX_Z_SCORE * sds / np.sqrt(2000)).all()
    assert_allclose(predicted["sd"], sds, rtol=MAX_Z_SCORE / np.sqrt(4000))
    draws = fit.simulate(rows[30:]).to_numpy()
    for weights in (np.ones(16), np.append(np.zeros(14), [1, -1])):
        total, sd = (draws @ weights).reshape(4, -1), np.sqrt(weights @ covariance @ weights)
        assert compute_z_score(total, means @ weights) < MAX_Z_SCORE
        assert compute_z_score(total, sd, "sd") < MAX_Z_SCORE
        assert compute_z_score(total, np.linalg.norm(weights * sds), "sd") > MAX_Z_SCORE

    precision = np.linalg.inv(prior[:30, :30])
    loo_residuals = precision @ (data["z"][:30] - prior_mean[:30]) / np.diag(precision)
    elpd = stats.norm.logpdf(loo_residuals, scale=np.diag(precision) ** -0.5).sum()
    assert po.loo(fit).elpd == pytest.approx(elpd, abs=0.15)


def test_loaded_fit_reproduces_single_row_predictions_and_scores(data, fit, tmp_path):
    fit.save(tmp_path / "gp.nc")
    loaded = po.load(tmp_path / "gp.nc")
    assert_frame_equal(loaded.predict(data[40:41]), fit.predict(data[30:]).loc[[40]])
    scenarios = {"it": data[:30], "other": data[:30].assign(a=0)}
    assert_frame_equal(po.score(loaded, scenarios).table, po.score(fit, scenarios).table)


@pytest.mark.parametrize(
    "fixed", [(), ["sigma"], ["sigma_gp", "lengthscale"], list(FIXED_SCALE_PRIORS)]
)
def test_scores_equal_evidence_ratios(data, fixed):
    priors, old, new = (
        PRIORS | {name: FIXED_SCALE_PRIORS[name] for name in fixed},
        data[:30],
        data[30:],
    )
    fit = po.fit(po.model("z ~ a + gp(x, y)", old, priors=priors), seed=1)
    scenarios = {
        "true": new,
        "poor": new.assign(a=-3 * new["a"]),
        "moved": new.assign(x=old["x"].mean()),
    }
    stacked = [
        logsumexp(evaluate_on_grid(pd.concat([old, scenario]), priors)[1])
        for scenario in scenarios.values()
    ]
    truth = stacked - logsumexp(evaluate_on_grid(old, priors)[1])
    actual = po.score(fit, scenarios, observations=new).table["log_likelihood"]
    assert_allclose(actual, truth, atol=0.01)


def test_fitted_observation_and_plug_in_scores_fix_scales(data, fit):
    old = data[:30]
    other, medians = old.assign(a=old["a"] / 2), fit.draws().median().iloc[2:]
    scores = po.score(fit, {"other": other[["a"]]}, keep=["x", "y"])
    truth = compute_dense_log_likelihood(
        pd.concat([old, other]), *medians
    ) - compute_dense_log_likelihood(old, *medians)
    assert scores.table["log_likelihood"].item() == pytest.approx(truth, abs=1e-5)
    assert "held at their posterior medians" in repr(scores)
    relabeled = old[:20].set_axis(range(100, 120))
    with pytest.raises(po.PosterityError, match="no bound"):
        po.score(fit, {"it": relabeled}, observations=relabeled)

    def compute_log_likelihood(rows, point):
        covariance = (
            compute_prior_moments(rows, *np.exp(point[2:]))[1]
            - compute_prior_moments(rows, 0, 0, 1)[1]
        )
        return stats.multivariate_normal.logpdf(
            rows["z"], point[0] + point[1] * rows["a"], covariance
        )

    best = minimize(lambda point: -compute_log_likelihood(old, point), [1, 1, -1, 0, 0.7]).x
    actual = po.score(fit, {"it": data[30:]}, observations=data[30:], method="plug-in").table
    truth = compute_log_likelihood(data, best) - compute_log_likelihood(old, best)
    assert actual["log_likelihood"].item() == pytest.approx(truth, abs=0.01)


def test_large_table_uses_basis_and_coarse_basis_fails():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 3000)
    data = pd.DataFrame({"x": x, "z": np.sin(3 * x) + rng.normal(0, 0.3, 3000)})
    fit = po.fit(po.model("z ~ gp(x)", data), seed=1)
    assert "Hilbert-space" in fit.facts()["GP"]
    assert fit.verdict.ok
    curve = fit.predict({"x": np.linspace(0, 10, 50)}, kind="mean")
    assert (
        abs(curve["mean"] - np.sin(3 * np.linspace(0, 10, 50))) < MAX_Z_SCORE * curve["sd"]
    ).all()
    with pytest.raises(po.PosterityError, match="too far"):
        fit.predict({"x": [100]})
    with pytest.warns(po.PosterityWarning, match="too coarse"):
        assert not po.fit(po.model("z ~ gp(x, m=10)", data), seed=1).verdict.ok


def test_meuse_example_prefers_gp_to_linear_model(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "meuse.py"))
    ranking = example["main"](get_shared_path("meuse.csv"), tmp_path).table
    assert -ranking.at["linear", "elpd_diff"] > 2 * ranking.at["linear", "se_diff"] > 0


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("gp()", {}, "gp"),
        ("gp(x, x)", {}, "different columns"),
        ("gp(x, kernel='matern')", {}, "Unknown kernel"),
        ("gp(x, k=3)", {}, "Unknown option"),
        ("gp(x, kernel='matern12', m=20)", {}, "smoother"),
        ("gp(0 * x)", {}, "two or more sites"),
        ("gp(x)", {"priors": {"lengthscale": po.Flat()}}, "flat prior"),
        ("gp(x)", {"priors": {"lengthscale": 0}}, "fixed at 0"),
        ("gp(x)", {"family": "student_t"}, "does not combine"),
    ],
)
def test_invalid_term_raises(data, term, options, message):
    with pytest.raises(po.PosterityError, match=message):
        po.model(f"z ~ {term}", data, **options)


@pytest.mark.slow
def test_nuts_matches_quadrature(data):
    fit = po.fit(po.model("z ~ a + gp(x, y)", data, priors=PRIORS), sampler="nuts", seed=1)
    scales, log_densities = evaluate_on_grid(data)
    for label, values in zip(["sigma", "sigma_gp", "lengthscale"], scales, strict=True):
        assert (
            compute_z_score(fit.chains[label], (softmax(log_densities) * values).sum())
            < MAX_Z_SCORE
        )
