"""Random-walk coefficients with non-Gaussian families."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import posterity as po
from posterity._utils.progress import Progress
from posterity.inference.plan import plan_inference
from posterity.models.walks.one_step import predict_one_step_ahead
from tests.reference.grid_filter import GridFilter, compute_mean_and_sd
from tests.support import MAX_Z_SCORE, compute_z_score, load_table

STEPS, MISSING_STEPS, AHEAD = 50, [7, 8, 30], 3
EXPOSURE = np.random.default_rng(0).uniform(0.5, 2, STEPS + AHEAD)[:, None]
SD = "sigma_rw[Intercept]"


def build_poisson(level, _):
    return stats.poisson(np.exp(level) * EXPOSURE)


def build_negative_binomial(level, phi):
    return stats.nbinom(phi, phi / (phi + np.exp(level) * EXPOSURE))


# Family, formula, initial level, increment sd, response distribution, auxiliary parameter.
CASES = {
    "counts near 1": ("poisson", "y ~ offset(log(e))", 0, 0.15, build_poisson, None),
    "counts in thousands": ("poisson", "y ~ offset(log(e))", 8, 0.03, build_poisson, None),
    "binomial": (
        "binomial",
        "y | trials(n) ~",
        0,
        0.2,
        lambda b, _: stats.binom(12, special.expit(b)),
        None,
    ),
    "bernoulli": ("bernoulli", "y ~", 0, 0.2, lambda b, _: stats.bernoulli(special.expit(b)), None),
    "overdispersed": (
        "negative_binomial",
        "y ~ offset(log(e))",
        3,
        0.15,
        build_negative_binomial,
        "phi",
    ),
    "outliers": ("student_t", "y ~", 0, 0.3, lambda b, sigma: stats.t(4, b, sigma), "sigma"),
}
AUXILIARY_PARAMETERS = {
    "phi": (5.0, po.Gamma(8, 1.6), stats.gamma(8, scale=1 / 1.6)),
    "sigma": (0.5, po.Gamma(8, 16), stats.gamma(8, scale=1 / 16)),
}


class GridCase:
    def __init__(self, family, formula, center, step, response, auxiliary):
        rng = np.random.default_rng(1)
        level = center + np.cumsum(rng.normal(0, step, (STEPS + AHEAD, 1)), axis=0)
        true_value, prior, density = AUXILIARY_PARAMETERS.get(auxiliary, (None, None, None))
        y = response(level, true_value).rvs((STEPS + AHEAD, 1), random_state=rng)
        rows = pd.DataFrame({"t": range(len(y)), "y": y[:, 0], "e": EXPOSURE[:, 0], "n": 12})
        priors = {"Intercept": po.Normal(center, 8 * step), SD: po.Gamma(6, 6 / step)}
        priors |= {auxiliary: prior} if auxiliary else {}
        priors |= {"nu": 4.0} if family == "student_t" else {}
        formula += " rw1(1)" if formula.endswith("~") else " + rw1(1)"
        model = po.model(
            formula, rows[:STEPS].drop(MISSING_STEPS), family=family, time="t", priors=priors
        )
        self.fit, self.auxiliary = po.fit(model, seed=1), auxiliary

        levels = level.mean() + step * np.linspace(-32, 32, 321)
        start = stats.norm.pdf(levels, center, 8 * step) * (levels[1] - levels[0])
        sds, auxiliary_values = (
            step * np.linspace(0.2, 3.2, 21),
            true_value * np.linspace(0.2, 2.8, 14) if auxiliary else [0],
        )
        self.grids, log_densities = [], []
        for value in auxiliary_values:
            distribution = response(levels, value)
            likelihood = distribution.pdf(y) if family == "student_t" else distribution.pmf(y)
            likelihood[[*MISSING_STEPS, *range(STEPS, len(y))]] = 1
            for sd in sds:
                self.grids.append(GridFilter(levels, start, likelihood, sd))
                log_joint = stats.gamma.logpdf(sd, 6, scale=step / 6) + self.grids[-1].log_evidence
                log_densities.append(log_joint + (density.logpdf(value) if auxiliary else 0))
        self.points = pd.DataFrame(product(auxiliary_values, sds), columns=[auxiliary, SD])
        self.weights = special.softmax(log_densities)


@pytest.fixture(scope="module", params=CASES)
def case(request):
    return GridCase(*CASES[request.param])


def test_parameters_match_grid(case):
    assert case.fit.verdict.ok
    for label in filter(None, (SD, case.auxiliary)):
        mean, sd = compute_mean_and_sd(case.weights, case.points[label], case.points[label] ** 2)
        assert compute_z_score(case.fit.chains[label], mean) < MAX_Z_SCORE
        assert compute_z_score(case.fit.chains[label], sd, "sd") < MAX_Z_SCORE
        assert compute_z_score(case.fit.chains[label], mean + sd / 4) > MAX_Z_SCORE


def test_paths_match_grid_in_gaps_and_forecasts(case):
    retained = np.flatnonzero(case.weights > 1e-7)
    moments = np.array([case.grids[index].compute_smoothed_moments() for index in retained])
    mean, sd = compute_mean_and_sd(
        case.weights[retained] / case.weights[retained].sum(), *moments.transpose(2, 0, 1)
    )
    actual = np.empty((len(mean), 4, 1000))
    for steps, simulated in case.fit.model.iterate_paths(case.fit.values, np.arange(len(mean)), 1):
        actual[steps] = simulated.reshape(len(steps), 4, 1000)
    assert np.allclose(case.fit.paths(ahead=AHEAD)["mean"], actual.mean(axis=(1, 2)))
    for step in (0, 7, 8, 20, 30, STEPS - 1, STEPS, STEPS + AHEAD - 1):
        assert compute_z_score(actual[step], mean[step]) < MAX_Z_SCORE
        assert compute_z_score(actual[step], sd[step], "sd") < MAX_Z_SCORE


def test_one_step_densities_approximate_grid(case):
    best = case.weights.argmax()
    draw = case.fit.draws().head(1).assign(**case.points.filter(case.fit.labels).iloc[best])
    steps = predict_one_step_ahead(case.fit.model, case.fit.model.by_block(draw))
    actual = np.array([step.outcome.log_density[0] for step in steps])
    exact = np.delete(case.grids[best].one_step[:STEPS], MISSING_STEPS)
    # The filter's error must be small relative to the score's standard error of about 5.
    assert abs(actual.sum() - exact.sum()) < 0.5
    assert np.abs(actual - exact).mean() < 0.03


def build_mixed_model(family="poisson", **priors):
    rng = np.random.default_rng(2)
    t, (x, z) = np.sort(rng.integers(0, 30, 36)), rng.normal(size=(2, 36))
    rows = pd.DataFrame({"t": t, "x": x, "z": z, "e": rng.uniform(1, 3, 36)})
    rows["y"] = rng.poisson(rows["e"] * np.exp(1 + np.sin(t / 6) + x * t / 60 + 0.3 * z))
    priors = {
        "coefficients": po.Normal(0.2, 1),
        "z": po.Laplace(0, 0.3),
        "trend": po.Normal(0, 0.2),
        "sigma_rw": po.Gamma(6, 120),
    } | priors
    formula = "y ~ z + rw2(1) + rw1(x) + offset(log(e))"
    return po.model(formula, rows, family=family, time="t", priors=priors)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "student_t"])
def test_exact_target_matches_proposal_density_and_numerical_gradient(family):
    model, rng = build_mixed_model(family), np.random.default_rng(0)
    context = plan_inference(
        model, po.fit(po.model("dist ~ speed", load_table("cars"))).settings, Progress(False)
    )
    batch = context.proposal.draw_points(40, rng)
    point = batch.points[[batch.logp.argmax()]]
    (logp,), (gradient,) = context.target.density.logp_and_gradient(point)
    assert logp == pytest.approx(batch.logp.max(), abs=1e-6)
    directions = np.vstack([np.eye(point.size)[:9], rng.normal(size=(3, point.size))])
    difference = context.target.density.logp(
        point + 1e-5 * directions
    ) - context.target.density.logp(point - 1e-5 * directions)
    assert difference / 2e-5 == pytest.approx(directions @ gradient, rel=1e-4, abs=1e-4)


def run_reference_nuts(draws):
    """Return (mean, sd, mcse_mean) by label from NUTS on explicit states, as in NUTS_REFERENCE."""
    import arviz as az
    import pymc as pm

    options = {"chains": 4, "tune": 2000, "random_seed": 1, "nuts": {"target_accept": 0.99}}
    trace = pm.sample(draws, model=build_mixed_model().to_pymc(), progressbar=False, **options)
    assert not trace["sample_stats"]["diverging"].any()
    summary = az.summary(trace, var_names=["beta", "trend", "sigma_rw"], round_to="none")
    summary.index = summary.index.str.replace(r"beta\[(.*)\]", r"\1", regex=True)
    return {label: tuple(row) for label, row in summary[["mean", "sd", "mcse_mean"]].iterrows()}


NUTS_REFERENCE = {
    "Intercept": (1.349, 0.2332, 0.00344),
    "z": (0.2856, 0.06197, 0.0004254),
    "x": (0.1668, 0.1323, 0.001036),
    "trend[Intercept]": (0.1093, 0.07911, 0.0015),
    "sigma_rw[Intercept]": (0.05189, 0.01601, 0.0002352),
    "sigma_rw[x]": (0.04975, 0.01853, 0.0001174),
}


def assert_matches_reference(fit, reference):
    assert fit.verdict.ok
    assert reference.keys() == set(fit.labels)
    for label, (mean, sd, error) in reference.items():
        assert compute_z_score(fit.chains[label], mean, "mean", error) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], sd, "sd", error) < MAX_Z_SCORE
        assert compute_z_score(fit.chains[label], mean + sd / 4, "mean", error) > MAX_Z_SCORE


def test_mixed_terms_match_nuts_reference():
    assert_matches_reference(po.fit(build_mixed_model(), seed=1), NUTS_REFERENCE)


@pytest.mark.slow
def test_nuts_fallback_matches_recomputed_reference():
    assert_matches_reference(
        po.fit(build_mixed_model(), sampler="nuts", seed=1), run_reference_nuts(5000)
    )


def test_flat_walk_prior_and_excessive_draws_raise():
    with pytest.raises(po.PosterityError, match="flat prior on sigma_rw"):
        build_mixed_model(sigma_rw=po.Flat())
    with pytest.raises(po.PosterityError, match="limit is 250,000,000"):
        po.fit(build_mixed_model(), draws=1_000_000)


def test_zero_trial_row_has_zero_log_score():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"t": range(40), "n": 20, "y": rng.binomial(20, 0.3, 40)})
    rows.loc[25, ["n", "y"]] = 0
    fit = po.fit(po.model("y | trials(n) ~ rw1(1)", rows, family="binomial", time="t"), seed=1)
    scores = po.leave_future_out(fit).pointwise
    assert scores[25] == pytest.approx(0, abs=1e-9)
    assert (scores.drop(25) < -1).all()
    assert len(po.check_residuals(fit).values) >= 38


def test_leave_future_out_warns_on_extreme_outlier():
    rows = pd.DataFrame({"y": [0] * 25 + [40] + [3] * 14})
    priors = {"Intercept": po.Normal(0, 2), "sigma_rw": 0.4}
    fit = po.fit(po.model("y ~ rw1(1)", rows, family="poisson", priors=priors), seed=1)
    with pytest.warns(po.PosterityWarning, match="Row 25 is far outside"):
        po.leave_future_out(fit)
