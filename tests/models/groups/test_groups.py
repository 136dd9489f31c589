"""Group terms against dense Gaussian algebra and against quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import posterity as po
from posterity.inference.pytensor.density import build_density
from posterity.models.groups import algebra
from tests.models.cases import compute_moments
from tests.support import MAX_Z_SCORE, compute_z_score

PRIORS = {"coefficients": po.Normal(0, 2), "sigma_group": po.HalfNormal(1)}


def simulate_groups(group_count, row_count, seed=0):
    rng = np.random.default_rng(seed)
    g, h, x = (
        rng.integers(group_count, size=row_count),
        rng.integers(3, size=row_count),
        rng.normal(size=row_count),
    )
    u = rng.multivariate_normal([0, 0], [[0.64, 0.2], [0.2, 0.25]], group_count)
    eta = 0.5 + 0.4 * x + u[g, 0] + u[g, 1] * x + 0.4 * (h - 1)
    columns = {"y": eta + rng.normal(0, 0.7, row_count), "count": rng.poisson(np.exp(eta))}
    return pd.DataFrame({"g": g, "h": h, "x": x} | columns)


@pytest.fixture(scope="module")
def crossed_fit():
    priors = PRIORS | {"sigma": po.HalfNormal(1), "cor_group": po.LKJ(1.5)}
    return po.fit(
        po.model("y ~ x + (1 + x | g) + (1 | h)", simulate_groups(6, 30), priors=priors), seed=1
    )


def test_correlated_and_crossed_terms_match_dense_marginal(crossed_fit):
    """The reference weights prior draws of the scales by their dense Normal likelihood."""
    data, rng, count = crossed_fit.model.design.table, np.random.default_rng(0), 30_000
    sigma, a, b, c = np.abs(rng.normal(size=(4, count, 1, 1)))
    r = 2 * rng.beta(1.5, 1.5, (count, 1, 1)) - 1
    x, y = data.x.to_numpy(), data.y.to_numpy()
    same_g, same_h = (np.equal.outer(*[data[name].to_numpy()] * 2) for name in "gh")
    components = [np.eye(30), same_g, same_g * np.outer(x, x), same_g * np.add.outer(x, x), same_h]
    component_weights = np.hstack([sigma**2, a**2, b**2, r * a * b, c**2])[..., 0]
    covariance = (
        (component_weights @ np.reshape(components, (5, -1))).reshape(-1, 30, 30)
        + 4
        + 4 * np.outer(x, x)
    )
    solved = np.linalg.solve(covariance, y)
    log_densities = -(solved @ y + np.linalg.slogdet(covariance).logabsdet) / 2
    weights = np.exp(log_densities - logsumexp(log_densities))
    sigma, a, b, c, r = (array.ravel() for array in (sigma, a, b, c, r))
    intercept_terms, slope_terms = (solved @ ((data.g == 2) * array) for array in (1.0, x))
    means = {
        "x": 4 * solved @ x,
        "sigma": sigma,
        "sigma_group[Intercept|g]": a,
        "sigma_group[x|g]": b,
        "sigma_group[Intercept|h]": c,
        "cor_group[Intercept,x|g]": r,
        "Intercept|g[2]": a**2 * intercept_terms + r * a * b * slope_terms,
        "x|g[2]": b**2 * slope_terms + r * a * b * intercept_terms,
        "Intercept|h[0]": c**2 * (solved @ (data.h == 0)),
    }
    assert crossed_fit.verdict.ok
    for label, values in means.items():
        mean = weights @ values
        error = np.linalg.norm(weights * (values - mean))
        assert compute_z_score(crossed_fit.chains[label], mean, truth_error=error) < MAX_Z_SCORE, (
            label
        )
    assert compute_z_score(crossed_fit.chains["sigma_group[x|g]"], b.mean()) > MAX_Z_SCORE


def test_effects_match_closed_form_with_fixed_scales():
    data = simulate_groups(5, 25)
    fixed_scales = {"sigma": 0.7, "sigma_group": 0.6, "cor_group": 0.3, "sigma_group[h|g]": 0.2}
    model = po.model("y ~ (1 + x + h | g)", data, priors=PRIORS | fixed_scales)
    fit = po.fit(model, seed=1)
    indicators = np.equal.outer(data.g.to_numpy(), np.arange(5))
    matrix = np.column_stack(
        [np.ones(25), indicators, *(indicators * data[[k]].to_numpy() for k in "xh")]
    )
    sds, prior = np.array([0.6, 0.6, 0.2]), np.eye(16) * 4
    prior[1:, 1:] = np.kron((0.3 + 0.7 * np.eye(3)) * np.outer(sds, sds), np.eye(5))
    covariance = np.linalg.inv(np.linalg.inv(prior) + matrix.T @ matrix / 0.49)
    exact = covariance @ matrix.T @ data.y / 0.49, np.sqrt(np.diag(covariance))
    for label, mean, sd in zip(model.labels, *exact, strict=True):
        assert compute_z_score(fit.chains[label], mean) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], sd, "sd") < MAX_Z_SCORE


@pytest.mark.parametrize(
    ("group_count", "sampler"),
    [(8, "independence"), pytest.param(130, "nuts", marks=pytest.mark.slow)],
)
def test_poisson_groups_match_quadrature(group_count, sampler):
    data = simulate_groups(group_count, 4 * group_count)
    fit = po.fit(po.model("count ~ (1 | g)", data, family="poisson", priors=PRIORS), seed=1)
    assert (fit.sampler, fit.verdict.ok) == (sampler, True)
    level, sd = np.meshgrid(np.linspace(-2.5, 3.5, 121), np.arange(0.02, 4, 0.04))
    # Each group's own log rate is integrated on a grid.
    totals, rates = data.groupby("g")["count"].agg(["sum", "size"]), np.arange(-7, 6, 0.02)
    group_log_likelihoods = np.outer(rates, totals["sum"]) - np.outer(np.exp(rates), totals["size"])
    prior_density = stats.norm.pdf(rates, level[..., None], sd[..., None])
    likelihood = np.log(
        prior_density @ np.exp(group_log_likelihoods - group_log_likelihoods.max(axis=0)) + 1e-300
    ).sum(axis=2)
    for label, grid in (("Intercept", level), ("sigma_group[Intercept|g]", sd)):
        mean, deviation = compute_moments(likelihood - level**2 / 8 - sd**2 / 2, grid)
        assert (
            compute_z_score(fit.chains[label], mean)
            < MAX_Z_SCORE
            < compute_z_score(fit.chains[label], mean + deviation / 4)
        )
        assert compute_z_score(fit.chains[label], deviation, "sd") < MAX_Z_SCORE


def test_sparse_coupling_matches_dense():
    def compute_log_densities(is_dense):
        model = po.model("count ~ (x | g) + (1 | h)", simulate_groups(4, 20), family="poisson")
        model._whitened.is_dense = is_dense
        sampling = model.build_sampling_spec()
        points = np.random.default_rng(0).normal(size=(3, len(sampling.supports)))
        return build_density(sampling.graph_spec).logp(points)

    assert compute_log_densities(False) == pytest.approx(compute_log_densities(True))


def test_pymc_model_matches_predictors_and_prior(crossed_fit):
    import pymc as pm

    pymc_model = crossed_fit.model.to_pymc()
    names = ["beta", "sigma_group", "cor_group", "group_effect"]
    variables = [*(pymc_model[name] for name in names), pymc_model["y"].owner.inputs[-2]]
    *simulated, predictor = pm.draw(variables, 400, random_seed=1, mode="FAST_COMPILE")
    values = {name: array.T for name, array in zip(names, simulated, strict=True)}
    ((_, actual),) = crossed_fit.model.predictors(values, crossed_fit.model.design.fitted, 0)
    assert actual == pytest.approx(predictor.T)
    (a, b, _), (r,), effects = (values[name] for name in names[1:])
    standard = (effects[6] / b - r * effects[0] / a) / np.sqrt(1 - r**2)
    assert stats.kstest(standard, "norm").pvalue > 1e-3


def test_partial_correlations_follow_lkj_and_round_trip():
    data = simulate_groups(5, 40).assign(z=np.arange(40))
    model = po.model("y ~ (x + h + z | g)", data, priors={"cor_group": po.LKJ(2)})
    shapes, rng = (
        model.factors["groups_0"].get_partial_correlation_priors(model.priors),
        np.random.default_rng(0),
    )
    partials = [2 * rng.beta(shape, shape, 4000) - 1 for _, shape in shapes]
    correlations = algebra.compute_correlations(algebra.build_correlation_cholesky(4, partials))
    for correlation in correlations:
        assert stats.kstest((correlation + 1) / 2, stats.beta(3, 3).cdf).pvalue > 1e-4
        assert stats.kstest((correlation + 1) / 2, stats.beta(2, 2).cdf).pvalue < 1e-4
    assert np.array(algebra.compute_partial_correlations(4, correlations)) == pytest.approx(
        np.array(partials)
    )


def test_prediction_uses_fitted_group_effects(crossed_fit):
    draws = crossed_fit.draws()
    expected = draws[["Intercept", "Intercept|g[3]", "Intercept|h[1]"]].sum(axis=1)
    expected += 2 * (draws["x"] + draws["x|g[3]"])
    for group in (3, 3.0, "3"):
        new_rows = pd.DataFrame({"g": [group], "h": 1, "x": 2})
        assert crossed_fit.simulate(new_rows, kind="mean")[0].to_numpy() == pytest.approx(expected)


def test_prediction_samples_new_groups_from_population(crossed_fit):
    new_rows = pd.DataFrame({"g": ["a", "a", "b"], "h": 1, "x": [0, 1, 0]})
    with pytest.raises(po.PosterityError, match=r"g has a group .*: a, b\..*new_groups=True"):
        crossed_fit.predict(new_rows)
    draws, simulated = (
        crossed_fit.draws(),
        crossed_fit.simulate(new_rows, kind="mean", new_groups=True),
    )
    level = draws["Intercept"] + draws["Intercept|h[1]"]
    first, other = ((simulated[row] - level) / draws["sigma_group[Intercept|g]"] for row in (0, 2))
    slope = (simulated[1] - simulated[0] - draws["x"]) / draws["sigma_group[x|g]"]
    r = draws["cor_group[Intercept,x|g]"]
    standard = [first, other, (slope - r * first) / np.sqrt(1 - r**2)]
    assert np.cov(standard) == pytest.approx(np.eye(3), abs=MAX_Z_SCORE * np.sqrt(2 / 4000))
    single_row = crossed_fit.simulate(new_rows[2:], kind="mean", new_groups=True)
    assert single_row[2].to_numpy() == pytest.approx(simulated[2])


def test_save_and_load_preserve_predictions(crossed_fit, tmp_path):
    crossed_fit.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(po.load(tmp_path / "fit.nc").predict(), crossed_fit.predict())


def test_refit_keeps_known_groups_and_adds_new_ones():
    model = po.model("y ~ (1 | g)", simulate_groups(3, 20))
    refitted = model.refit(simulate_groups(3, 20).query("g > 0").replace({"g": {2: 9}}))
    assert refitted.labels == (*model.labels, "Intercept|g[9]")


def test_unidentified_groups_give_note_or_error():
    data = simulate_groups(6, 30).assign(row=range(30), one="a")
    for term, note in (
        ("(1 | row)", "one row"),
        ("(1 | one)", "1 group"),
        ("C(g) + (1 | g)", "fixed"),
    ):
        assert note in po.model(f"y ~ {term}", data).notes[0]
    assert not po.model("count ~ (1 | row)", data, family="poisson").notes
    with pytest.raises(po.PosterityError, match="never varies within a group of g"):
        po.model("y ~ (1 | g)", data.assign(y=data.g**2))


def test_tiled_kernel_matches_untiled_density_and_gradient(monkeypatch):
    model = po.model("count ~ (0 + x | g) + (1 | h)", simulate_groups(4, 1100), family="poisson")
    points = np.random.default_rng(0).normal(size=(3, len(model.build_sampling_spec().supports)))
    tiled = build_density(model.build_sampling_spec().graph_spec)
    monkeypatch.setattr("posterity.models.groups.whitened.MIN_NUMBA_ROWS", 2000)
    untiled = build_density(model.build_sampling_spec().graph_spec)
    assert tiled.graph is not untiled.graph
    for actual, expected in zip(
        *(density.logp_and_gradient(points) for density in (tiled, untiled)), strict=True
    ):
        assert actual == pytest.approx(expected)


def test_mode_search_finds_slopes_of_uncentered_column():
    """A second mode has no varying slopes, a larger sigma and a weak correlation."""
    data = simulate_groups(12, 240)
    data["y"] += 1.5 * np.linspace(-1, 1, 12)[data.g] * data.x
    fit = po.fit(po.model("y ~ x + (1 + x | g)", data.assign(x=data.x + 200)), seed=1)
    assert "center()" in str(fit.verdict)
    assert fit.chains["cor_group[Intercept,x|g]"].max() < -0.99
    assert fit.chains["sigma"].mean() == pytest.approx(np.hypot(0.7, 0.33), rel=0.15)


def test_counterfactual_aligns_groups_after_dropped_rows():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=40), "g": np.arange(40) % 4})
    data["y"] = data["x"] + 3 * data["g"] + rng.normal(size=40)
    data.loc[[0, 5, 6], "x"] = np.nan
    fit = po.fit(po.model("y ~ x + (1 | g)", data, missing="drop"), seed=1)
    expected = fit.predict(data.dropna().assign(x=0.0), kind="mean")["mean"]
    np.testing.assert_allclose(fit.counterfactual({"x": 0}).counterfactual["mean"], expected)
