"""The default basis against the exact field, on data whose short mode a subsample misses."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.models.gaussian_process.residual_scan import find_correlated_width
from tests.support import MAX_Z_SCORE, compute_z_score


def simulate_series(row_count=1000, amplitude=0.25, period=30):
    day = np.arange(float(row_count))
    curve = np.sin(5 * day / row_count) + amplitude * np.sin(2 * np.pi * day / period)
    noise = np.random.default_rng(0).normal(0, 0.3, row_count)
    return pd.DataFrame({"day": day, "curve": curve, "y": curve + noise})


def compute_coverage(fit, data):
    band = fit.predict(data, kind="mean")
    return (abs(band["mean"] - data["curve"]) < 1.96 * band["sd"]).mean()


@pytest.mark.slow
def test_default_basis_matches_exact_field():
    data = simulate_series()
    default, exact = (
        po.fit(po.model(f"y ~ {term}", data), seed=1) for term in ("gp(day)", "gp(day, exact=True)")
    )
    assert "Hilbert-space" in default.facts()["GP"]
    for label in ("sigma", "sigma_gp", "lengthscale"):
        draws = exact.chains[label]
        assert (
            compute_z_score(default.chains[label], draws.mean(), truth_error=draws.std() / 40)
            < MAX_Z_SCORE
        )
        assert compute_z_score(default.chains[label], draws.mean() + draws.std() / 4) > MAX_Z_SCORE


@pytest.mark.parametrize(
    ("row_count", "amplitude", "period"),
    [(1000, 0.25, 30), pytest.param(30_000, 0.08, 400, marks=pytest.mark.slow)],
)
def test_default_basis_finds_short_mode(row_count, amplitude, period):
    data = simulate_series(row_count, amplitude, period)
    fit = po.fit(po.model("y ~ gp(day)", data), seed=1)
    assert fit.verdict.ok
    assert period / 3 < fit.chains["lengthscale"].mean() < period
    assert compute_coverage(fit, data[:: row_count // 1000]) > 0.9


@pytest.mark.slow
def test_default_basis_finds_short_mode_in_two_dimensions():
    rng = np.random.default_rng(0)
    a, b = rng.uniform(0, 10, (2, 3000))
    curve = np.sin(a / 4) + 0.25 * np.sin(2.5 * a) * np.sin(2.5 * b)
    data = pd.DataFrame({"a": a, "b": b, "curve": curve, "y": curve + rng.normal(0, 0.3, 3000)})
    fit = po.fit(po.model("y ~ gp(a, b)", data), seed=1)
    assert fit.verdict.ok
    assert compute_coverage(fit, data[:500]) > 0.9


def test_basis_that_misses_short_mode_fails_verdict():
    model = po.model("y ~ gp(day, m=100, c=3.7)", simulate_series())
    with pytest.warns(po.PosterityWarning, match="too coarse"):
        assert not po.fit(model, seed=1).verdict.ok


@pytest.mark.parametrize(("amplitude", "period"), [(0, 30), (0.1, 30), (0.3, 7)])
def test_basis_stays_small_where_long_mode_dominates(amplitude, period):
    fit = po.fit(po.model("y ~ gp(day)", simulate_series(1000, amplitude, period)), seed=1)
    assert fit.verdict.ok
    assert fit.model.basis["size"] <= 250
    assert fit.chains["lengthscale"].mean() > 300


def test_exact_field_starts_at_short_mode():
    model = po.model("y ~ gp(day)", simulate_series(800, 0.3, 24))
    first = model.get_initial_approximations(1, np.random.default_rng(0))[0]
    assert 8 < first.mean[first.labels.index("lengthscale")] < 24


@pytest.mark.slow
def test_variation_finer_than_any_default_basis_is_reported():
    data = simulate_series(12_000, 0.5, 8)
    model = po.model("y ~ gp(day)", data)
    scales = {"sigma": [0.46], "sigma_gp": [1.0], "lengthscale": [5000.0]}
    (check,) = model.checks(scales)
    assert not check.passed
    assert "residuals correlated" in check.found


def test_residual_scan_accepts_heteroscedastic_noise():
    rng = np.random.default_rng(0)
    sites = rng.normal(size=(2000, 2)) ** 3
    for residuals in rng.standard_t(4, (20, 2000)) * (1 + abs(sites[:, 0])):
        assert find_correlated_width(sites, residuals, 0) is None


def test_basis_resolves_weak_field_of_short_lengthscale():
    rng = np.random.default_rng(3)
    day = rng.uniform(0, 1000, 1000)
    y = 0.15 * np.sin(2 * np.pi * day / 10) + rng.normal(0, 0.3, 1000)
    field = po.model("y ~ gp(day, exact=False)", pd.DataFrame({"day": day, "y": y})).field
    assert field.frequencies[-1] > 2 * np.pi / 10
