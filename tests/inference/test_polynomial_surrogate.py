"""The polynomial surrogate of the likelihood, against SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, ndtr

import posterity as po
from posterity._utils.progress import Progress
from posterity.inference.context import SamplingContext
from posterity.inference.likelihood import polynomial_surrogate
from posterity.inference.likelihood.surrogate_density import SurrogateDensity
from posterity.inference.settings import Settings
from tests.support import MAX_Z_SCORE, compute_z_score

ROWS = 4000
# The polynomials' error, and as much again for single precision.
TOLERANCE = 2 * polynomial_surrogate.MAX_ERROR
PRIOR = {"coefficients": po.Normal(0, 3)}


@pytest.fixture(scope="module")
def rows():
    """With a long-tailed column, a rare one, and rows that no coefficient moves."""
    rng = np.random.default_rng(4)
    table = pd.DataFrame(
        {
            "x": rng.normal(size=ROWS),
            "far": 1e4 * rng.standard_t(1.5, ROWS),
            "rare": (np.arange(ROWS) < 6) * 1.0,
            "shift": rng.normal(0, 0.5, ROWS),
            "n": rng.integers(0, 30, ROWS),
            "w": rng.integers(1, 5, ROWS),
        }
    )
    table.loc[6:20, ["x", "far"]] = 0
    eta = 0.5 * table.x + table["shift"]
    return table.assign(
        count=rng.poisson(np.exp(eta)),
        hits=rng.binomial(table.n, expit(eta)),
        event=rng.binomial(1, expit(eta)),
    )


CASES = {
    "logit": (
        "event ~ x + far + rare",
        {"family": "bernoulli"},
        lambda t, eta: stats.bernoulli.logpmf(t.event, expit(eta)),
    ),
    "probit without an intercept": (
        "event ~ 0 + x + far",
        {"family": "bernoulli", "link": "probit"},
        lambda t, eta: stats.bernoulli.logpmf(t.event, ndtr(eta)),
    ),
    "weights and an offset": (
        "count ~ x + far + rare + offset(shift)",
        {"family": "poisson", "weights": "w"},
        lambda t, eta: t.w * stats.poisson.logpmf(t["count"], np.exp(eta + t["shift"])),
    ),
    "trials, and priors that are fixed or bounded": (
        "hits | trials(n) ~ shift + x + rare",
        {"family": "binomial", "priors": PRIOR | {"shift": 1.0, "x": po.Exponential(1)}},
        lambda t, eta: stats.binom.logpmf(t.hits, t.n, expit(eta)),
    ),
}


def build_surrogate_target(model):
    context = SamplingContext(
        model, Settings.from_arguments(4, 1000, None, 1, None, 1, False), Progress(False)
    )
    return context.target.with_surrogate_density(context.modes.gaussians)


def compute_errors(rows, case):
    """Return the absolute errors at points inside the region, on its boundary and outside it."""
    formula, options, log_density = CASES[case]
    model = po.model(formula, rows, **{"priors": PRIOR} | options)
    target = build_surrogate_target(model)
    assert isinstance(target.density, SurrogateDensity)
    directions = np.random.default_rng(0).normal(size=(30, target.size))
    lengths = np.repeat([0.01, 0.3, 0.6, 0.999, 1.001, 1.5], 5) / np.linalg.norm(directions, axis=1)
    natural = target.density.region.unstandardize(directions * lengths[:, None])

    def compute_expected(values):
        known = dict(zip(target.labels, values, strict=True))
        priors = sum(model.priors[label].log_density(value) for label, value in known.items())
        jacobian = np.log(values[target.natural_transform.powers > 0]).sum()
        beta = known | model.fixed
        eta = sum(value * rows.get(label, 1.0) for label, value in beta.items())
        return log_density(rows, eta).sum() + priors + jacobian

    return np.abs(
        target.density.logp(target.natural_transform.to_unconstrained(natural))
        - [*map(compute_expected, natural)]
    )


@pytest.mark.parametrize("case", CASES)
def test_surrogate_matches_scipy_within_tolerance(rows, case):
    assert compute_errors(rows, case).max() < TOLERANCE


def test_surrogate_without_row_exclusion_exceeds_tolerance(rows, monkeypatch):
    monkeypatch.setattr(polynomial_surrogate, "MAX_ERROR", np.inf)
    monkeypatch.setattr(polynomial_surrogate, "MIN_NUMBA_ROWS", 1)
    assert compute_errors(rows, "logit").max() > TOLERANCE


def test_surrogate_is_skipped_for_wide_predictor_ranges(rows):
    model = po.model("event ~ C(level)", rows.assign(level=rows.index % 80), family="bernoulli")
    assert not isinstance(build_surrogate_target(model).density, SurrogateDensity)


def test_poisson_rate_matches_gamma_posterior(rows):
    # A flat prior on the log of a rate leaves it Gamma(events, exposure).
    model = po.model(
        "count ~ offset(shift)", rows, family="poisson", priors={"Intercept": po.Flat()}
    )
    assert isinstance(build_surrogate_target(model).density, SurrogateDensity)
    rates = np.exp(po.fit(model, seed=1).chains["Intercept"])
    truth = stats.gamma(rows["count"].sum(), scale=1 / np.exp(rows["shift"]).sum())
    assert compute_z_score(rates, truth.mean()) < MAX_Z_SCORE
    assert compute_z_score(rates, truth.std(), "sd") < MAX_Z_SCORE
    assert compute_z_score(rates, truth.mean() + truth.std() / 4) > MAX_Z_SCORE
