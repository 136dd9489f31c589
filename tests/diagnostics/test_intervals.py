"""Highest-density intervals."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import stats

from posterity.diagnostics.intervals import IntervalSpec


def test_hdi_matches_arviz_for_continuous_draws():
    draws = np.random.default_rng(0).gamma(2, size=(20, 999))
    np.testing.assert_array_equal(
        np.transpose(IntervalSpec(0.9).compute_bounds(draws)), array_stats.hdi(draws, 0.9)
    )


def test_hdi_of_poisson_counts():
    # For Poisson(5), 2 to 5 holds 58%, 3 to 6 holds 64%, and 4 to 7 holds 60%.
    counts = stats.poisson(5).ppf((np.arange(4000) + 0.5) / 4000)
    assert IntervalSpec(0.55).compute_bounds(counts) == (3, 6)
    assert np.isnan(IntervalSpec(0.55).compute_bounds(np.append(counts, np.nan))[1])
