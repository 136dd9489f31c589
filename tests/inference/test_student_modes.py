"""Student-t regression with high-leverage outliers has a mode that fits them and one that does
not.
"""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from tests.support import MAX_Z_SCORE, compute_z_score

PRIORS = {"coefficients": po.Normal(0, 10), "sigma": po.Exponential(1), "nu": 2.0}


def simulate_outliers(seed, rows, outliers, columns=1, distance=6.0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows + outliers, columns))
    y = x[:, 0] + rng.normal(0, 0.5, len(x))
    x[rows:, 0], y[rows:] = (
        rng.normal(distance, 0.2, outliers),
        rng.normal(-distance, 0.3, outliers),
    )
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def test_mode_weights_match_quadrature():
    data = simulate_outliers(0, 40, 6)
    axes = np.linspace(-1.5, 1.5, 41), np.linspace(-1.6, 1.8, 121), np.geomspace(0.15, 3, 31)
    a, b, sigma = (axis.ravel() for axis in np.meshgrid(*axes))
    log_densities = stats.norm.logpdf([a, b], 0, 10).sum(axis=0) - sigma + np.log(sigma)
    for x, y in zip(data.x0, data.y, strict=True):
        log_densities -= 1.5 * np.log1p(((y - a - b * x) / sigma) ** 2 / 2) + np.log(sigma)
    masses = np.exp(log_densities - log_densities.max())
    positive_mass = masses[b > 0].sum() / masses.sum()
    assert 0.03 < positive_mass < 0.97

    fit = po.fit(po.model("y ~ x0", data, family="student_t", priors=PRIORS), seed=1)
    assert fit.verdict.ok
    assert "2 modes" in str(fit.verdict)
    is_positive = (fit.chains["x0"] > 0).astype(float)
    assert (
        compute_z_score(is_positive, positive_mass)
        < MAX_Z_SCORE
        < compute_z_score(is_positive, positive_mass + 0.1)
    )


@pytest.mark.parametrize("seed", range(3))
def test_mode_far_from_least_squares_is_found(seed):
    data = simulate_outliers(seed, 270, 20, columns=12, distance=8.0)
    fit = po.fit(po.model("y ~ .", data, family="student_t"), seed=seed)
    assert np.linalg.lstsq(data.drop(columns="y"), data.y)[0][0] < -0.3
    assert fit.verdict.ok
    assert fit.chains["x0"].mean() == pytest.approx(1, abs=0.2)
