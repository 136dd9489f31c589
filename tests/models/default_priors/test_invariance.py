"""Default priors depend on the fixed effects only through their column space."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import posterity as po
from tests.support import MAX_Z_SCORE

ROW_COUNT = 90
RESPONSES = {
    "gaussian": lambda rng, eta: eta + rng.normal(size=ROW_COUNT),
    "student_t": lambda rng, eta: eta + rng.standard_t(4, ROW_COUNT),
    "bernoulli": lambda rng, eta: rng.random(ROW_COUNT) < expit(eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(eta)),
    "negative_binomial": lambda rng, eta: rng.negative_binomial(3, expit(-eta)),
    "gamma": lambda rng, eta: np.exp(eta) * rng.gamma(3, 1 / 3, ROW_COUNT),
    "beta": lambda rng, eta: rng.beta(20 * expit(eta), 20 * expit(-eta)),
}
RECODINGS = {
    "origin and unit": ("x", "year"),
    "polynomial": ("poly(x, 2)", "year + I(year**2)"),
    "reference level": ("x + f", "x + C(f, Treatment('c'))"),
    "sum coding": ("x + f", "x + C(f, Sum)"),
    "cell means": ("x + f", "0 + f + year"),
    "interaction": ("x * f", "year * C(f, Treatment('b'))"),
    "redundant column": ("x + f", "x + f + year"),
    "empty cell": ("f * g", "C(f, Treatment('c')) * C(g, Treatment('v'))"),
}


def simulate_table(family):
    rng = np.random.default_rng(1)
    x, f = rng.normal(size=ROW_COUNT), rng.choice([*"abc"], ROW_COUNT, p=[0.6, 0.3, 0.1])
    g = np.where(f == "c", "u", rng.choice([*"uv"], ROW_COUNT))
    y = RESPONSES[family](rng, 0.5 + x + (f == "b"))
    site = np.arange(ROW_COUNT) % 9
    return pd.DataFrame({"x": x, "year": 2010 + 5 * x, "f": f, "g": g, "h": site, "y": y})


def compute_predictor_prior(model, table):
    """Return the prior mean and covariance of the linear predictor of the rows of `table`."""
    priors = model.normal_priors
    columns = priors.transform_columns(model.design.encoder.encode(table))
    return columns @ priors.means, (columns * priors.sds**2) @ columns.T


def assert_same_prior(first, second, table):
    expected, actual = (compute_predictor_prior(model, table) for model in (first, second))
    for expected_moment, actual_moment in zip(expected, actual, strict=True):
        np.testing.assert_allclose(actual_moment, expected_moment, rtol=1e-5, atol=1e-5)
    assert [first.priors[label] for label in first.scale_labels] == [
        second.priors[label] for label in second.scale_labels
    ]


@pytest.mark.parametrize(
    ("family", "name", "term"),
    [
        (family, name, term)
        for family, name, term in product(RESPONSES, RECODINGS, ["", " + (1 | h)", " + rw1(1)"])
        if "rw1" not in term or (family not in ("gamma", "beta") and name != "cell means")
    ],
)
def test_prior_of_predictor_is_invariant(family, name, term):
    table = simulate_table(family)
    models = [po.model(f"y ~ {terms}{term}", table, family=family) for terms in RECODINGS[name]]
    # These rows include the empty cell.
    assert_same_prior(*models, pd.concat([table, table.assign(g="v")]))


def test_comparison_rejects_another_column_space():
    table = simulate_table("gaussian")
    with pytest.raises(AssertionError):
        assert_same_prior(po.model("y ~ x", table), po.model("y ~ x + I(x**2)", table), table)


@pytest.mark.parametrize("terms", ["x + f", "x + (1 | h)"])
def test_prior_is_same_for_rows_weights_and_trials(terms):
    rows = simulate_table("bernoulli").round({"x": 0})[["x", "f", "h", "y"]]
    frequency_table = rows.value_counts().reset_index()
    cells = rows.groupby(["x", "f", "h"], as_index=False)["y"].agg(["sum", "size"])
    expected = po.model(f"y ~ {terms}", rows, family="bernoulli")
    assert_same_prior(
        expected,
        po.model(f"y ~ {terms}", frequency_table, family="bernoulli", weights="count"),
        rows,
    )
    cells = cells.rename(columns={"sum": "k", "size": "n"})
    assert_same_prior(
        expected, po.model(f"k | trials(n) ~ {terms}", cells, family="binomial"), rows
    )


@pytest.mark.parametrize("slope_prior", [None, po.Cauchy(0, 0.1)], ids=str)
def test_bayes_factor_is_same_for_any_origin(slope_prior):
    rng, year = np.random.default_rng(0), np.arange(1995.0, 2025)
    unit = (year - year.mean()) / np.linalg.norm(year - year.mean())
    noise = rng.normal(size=30)
    noise -= noise.mean() + unit * (unit @ noise)
    y = 2.6 * unit + noise / np.linalg.norm(noise) * 28**0.5
    null = po.fit(po.model("y ~ 1", {"y": y}), seed=1)
    priors = slope_prior and {"t": slope_prior}
    first, second = (
        po.bayes_factor(po.fit(po.model("y ~ t", {"t": t, "y": y}, priors=priors), seed=1), null)
        for t in (year, year - 2010)
    )
    assert abs(first.log_bf10 - second.log_bf10) < MAX_Z_SCORE * np.hypot(first.error, second.error)
    assert 1 < np.exp(first.log_bf10) < 10
