"""The fast paths for large tables agree with the direct computations."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog

import posterity as po
from posterity.models.checks import separation
from posterity.numerics import least_squares
from posterity.numerics.conditioning import compute_condition_number, is_well_conditioned
from posterity.numerics.least_squares import (
    factorize_regression,
    find_dependent_columns,
    solve_least_squares,
    triangularize_rows,
)

ROW_COUNT = 30_000


def simulate_integer_regression(kind, rng):
    """Return X and y whose least-squares solution is exactly (3, -2, 1, 5)."""
    x = rng.integers(-1000, 1000, (ROW_COUNT // 2, 4)).astype(float)
    x[:, 0] = 1
    if kind == "uncentred":
        x[:, 1] += 1e6
    if kind == "close":
        x[:, 2] += 1e4 * x[:, 1]
    noise = rng.integers(-10, 10, len(x))
    x = np.vstack([x, x])
    return x, x @ [3, -2, 1, 5] + np.append(noise, -noise)


@pytest.mark.parametrize("kind", ["plain", "uncentred", "close"])
@pytest.mark.parametrize("unit", [1.0, 2.0**-540, 2.0**510])
def test_factorize_regression_accuracy_on_large_table(kind, unit):
    x, y = simulate_integer_regression(kind, np.random.default_rng(1))
    x[:, 3] *= unit
    weights = np.tile(np.arange(ROW_COUNT // 2) % 3 + 1.0, 2)
    for row_weights, rough in product((None, weights), (False, True)):
        actual = solve_least_squares(factorize_regression(x, y, row_weights, rough)).mean * [
            1,
            1,
            1,
            unit,
        ]
        np.testing.assert_allclose(actual, [3, -2, 1, 5], rtol=1e-7)


def test_cholesky_without_fallback_loses_accuracy(monkeypatch):
    monkeypatch.setattr(least_squares, "_MAX_CHOLESKY_INFLATION", np.inf)
    x, y = simulate_integer_regression("close", np.random.default_rng(1))
    assert (
        abs(solve_least_squares(factorize_regression(x, y, allow_cholesky=True)).mean[1] + 2) > 1e-5
    )


def test_factorize_regression_weights_match_repeated_rows():
    rng = np.random.default_rng(2)
    x, y = simulate_integer_regression("plain", rng)
    weights = rng.integers(0, 4, ROW_COUNT)
    factor, rows = (
        factorize_regression(x, y, weights * 1.0),
        np.column_stack([x, y]).repeat(weights, axis=0),
    )
    np.testing.assert_allclose(factor.T @ factor, rows.T @ rows, rtol=1e-9)


@pytest.mark.parametrize("perturbation", [1, 1e-2, 1e-4, 1e-5, 1e-9, 0])
def test_conditioning_bounds_detect_collinearity(perturbation):
    x = np.random.default_rng(3).normal(size=(200, 6))
    x[:, 4] = x[:, 1] + perturbation * x[:, 4]
    upper = triangularize_rows(x)
    assert is_well_conditioned(upper) == (compute_condition_number(upper) < 1e4)
    assert list(find_dependent_columns(upper, 200)) == ([] if perturbation else [1, 4])


def test_newton_overlap_proof_has_no_false_positives():
    rng, results = np.random.default_rng(4), []
    for noise in np.tile([0, 0.02, 0.1, 0.3, 1, 3], 6):
        x = np.column_stack([np.ones(150), rng.standard_t(3, (150, 7)), rng.random(150) < 0.03])
        signs = np.sign(x[:, 1:4].sum(axis=1) + noise * rng.normal(size=150))
        solution = linprog(np.zeros(150), A_eq=x.T * signs, b_eq=np.zeros(9), bounds=(1, None))
        results.append(
            (
                separation._prove_overlap_by_newton(x * rng.lognormal(0, 4, 9), signs),
                solution.success,
            )
        )
    assert (True, False) not in results
    assert results.count((True, True)) >= 5
    assert results.count((False, False)) >= 5


@pytest.mark.parametrize("seed", range(40))
def test_active_set_separation_matches_linear_programming(seed, monkeypatch):
    monkeypatch.setattr(separation, "_MAX_EXACT_TEST_VALUES", 100)
    monkeypatch.setattr(separation, "_MAX_NEWTON_STEPS", 0)
    rng = np.random.default_rng(seed)
    levels = np.eye(5)[rng.choice(5, 300, p=[0.02, 0.03, 0.15, 0.3, 0.5])]
    numbers = rng.integers(-5, 6, (300, 3))
    x = np.column_stack([np.ones(300), levels[:, seed % 2 :], numbers])
    signs = np.where(numbers.sum(axis=1) + rng.normal(0, [0.1, 2, 9][seed % 3], 300) > 0, 1.0, -1)
    solution = linprog(np.zeros(300), A_eq=x.T * signs, b_eq=0 * x[0], bounds=(1, None))
    x[:, -1] += 2000
    assert separation._is_separated(x * rng.lognormal(0, 4, len(x.T)), signs) != solution.success


@pytest.mark.parametrize("seed", range(12))
def test_separation_detects_all_zero_reference_level(seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"g": rng.integers(0, 5, 2000), "year": rng.normal(2000, 1, 2000)})
    table["y"] = rng.poisson(0.5, 2000)
    options = {"family": "poisson", "priors": {"coefficients": po.Flat()}}
    po.model("y ~ C(g) + year", table, **options)
    with pytest.raises(po.PosterityError, match="separation"):
        po.model("y ~ C(g) + year", table.assign(y=table.y * (table.g > 0)), **options)


def test_separation_verifies_nnls_residual(monkeypatch):
    monkeypatch.setattr("scipy.optimize.nnls", lambda rows, *_, **__: (0 * rows[0], 0.0))
    x = np.column_stack([np.ones(4), [1, 2, 3, 4]])
    assert separation._is_separated(x, np.array([-1.0, -1, 1, 1]))


def test_separation_note_names_every_level():
    table = pd.DataFrame({"g": list("aabbccdd"), "y": [0, 1, 0, 0, 1, 0, 1, 1]})
    assert "by g[T.b], g[T.d] (sep" in po.model("y ~ g", table, family="bernoulli").notes[0]


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_separation_detects_three_rows_in_large_table(family):
    rng = np.random.default_rng(5)
    table = pd.DataFrame(
        {"x": rng.normal(size=ROW_COUNT), "y": rng.integers(0, 2, ROW_COUNT), "rare": 0}
    )
    table.loc[[7, 1201, 20_003], ["y", "rare"]] = 0, 1
    assert "by rare (separation)" in po.model("y ~ x + rare", table, family=family).notes[0]
    table.loc[7, "y"] = 1
    assert not po.model("y ~ x + rare", table, family=family).notes
