"""The batched convergence statistics, compared with ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from posterity.diagnostics.convergence import compute_convergence_statistics, compute_ess
from tests.diagnostics.synthetic_chains import autoregressive


def compute_arviz_statistics(values):
    r_hat = array_stats.rhat(values) if values.shape[1] > 1 else np.full(len(values), np.nan)
    bulk = array_stats.ess(values, method="bulk")
    # The lower tail of the negated values is the indicator x >= q.
    tail = np.minimum(
        *(array_stats.ess(x, method="quantile", prob=0.05) for x in (values, -values))
    )
    return np.column_stack([array_stats.mcse(values), bulk, tail, r_hat])


def simulate_edge_cases(chain_count, draw_count):
    rng = np.random.default_rng([chain_count, draw_count])
    series = [
        autoregressive(rng, r, (chain_count, draw_count)) for r in (-0.7, 0, 0, 0.5, 0.9, 0.999)
    ]
    return np.array(
        [
            *series,
            series[1] + np.arange(chain_count)[:, None],
            series[2] * (1 + np.arange(chain_count)[:, None]),
            np.round(series[3] * 2),
            np.repeat(series[1], 3, axis=1)[:, :draw_count],
            rng.standard_cauchy((chain_count, draw_count)),
            np.exp(3 * series[4]),
        ]
    )


@pytest.mark.parametrize(
    ("chains", "draws"), [(4, 1000), (1, 500), (2, 333), (3, 37), (4, 12), (8, 5), (2, 6001)]
)
def test_statistics_match_arviz(chains, draws):
    values = simulate_edge_cases(chains, draws)
    np.testing.assert_allclose(
        compute_convergence_statistics(values), compute_arviz_statistics(values), rtol=1e-8
    )
    np.testing.assert_allclose(compute_ess(values), array_stats.ess(values, method="mean"))


@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600])
def test_scaling_changes_only_mcse(unit):
    values = simulate_edge_cases(4, 200)
    np.testing.assert_allclose(
        compute_convergence_statistics(values * unit) / [unit, 1, 1, 1],
        compute_convergence_statistics(values),
    )


def test_undefined_statistics_are_nan_per_parameter():
    values = simulate_edge_cases(4, 200)[:4]
    expected = compute_convergence_statistics(values)[3]
    values[0], values[1, 2, 7], values[2, 0, 0] = 1.0, np.nan, np.inf
    table = compute_convergence_statistics(values)
    assert np.isnan(table[:3]).all()
    np.testing.assert_allclose(table[3], expected)


def test_ess_matches_ar1_closed_form():
    values = autoregressive(np.random.default_rng(1), 0.8, (50, 4, 5000))
    assert compute_ess(values).mean() == pytest.approx(20_000 * 0.2 / 1.8, rel=0.04)


def test_tail_ess_matches_arviz_without_ties():
    values = simulate_edge_cases(4, 1000)[:8]
    expected = array_stats.ess(values, method="tail", prob=(0.05, 0.95))
    np.testing.assert_allclose(compute_convergence_statistics(values)[:, 2], expected)


def test_tail_ess_detects_sticky_maximum_or_minimum():
    rng = np.random.default_rng(0)
    is_maximum = autoregressive(rng, 0.99, (4, 2000)) > 1.2
    values = np.where(is_maximum, 5.0, rng.integers(0, 5, is_maximum.shape))
    expected = array_stats.ess(is_maximum.astype(float), method="mean")
    assert expected < 400
    np.testing.assert_allclose(
        compute_convergence_statistics(np.array([values, -values]))[:, 2], expected
    )
