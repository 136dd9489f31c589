import numpy as np
import pytest
from arviz_stats.base import array_stats

from posterity.diagnostics.intervals import IntervalSpec


@pytest.mark.parametrize("interval", ["hdi", "eti"])
@pytest.mark.parametrize("prob", [0.29, 0.5, 0.9, 0.95, 0.999])
@pytest.mark.parametrize("count", [7, 100, 4000])
def test_bounds_match_arviz(interval, prob, count):
    skewed = np.random.default_rng(count).gamma(2, size=(3, count))
    draws = np.vstack([skewed, -skewed])
    expected = getattr(array_stats, interval)(draws, prob)
    assert np.transpose(IntervalSpec(prob, interval).compute_bounds(draws)) == pytest.approx(
        expected
    )


@pytest.mark.parametrize("prob", [0.29, 0.5, 0.9])
def test_tied_hdi_maximizes_coverage(prob):
    draws = np.random.default_rng(0).poisson(5, size=(20, 400)).astype(float)
    (lower, upper), expected = (
        IntervalSpec(prob).compute_bounds(draws),
        array_stats.hdi(draws, prob),
    )
    assert np.array_equal(upper - lower, expected[:, 1] - expected[:, 0])
    for row, low, width in zip(draws, lower, upper - lower, strict=True):
        covered_counts = [((row >= start) & (row <= start + width)).sum() for start in range(20)]
        assert covered_counts[int(low)] == max(covered_counts)
