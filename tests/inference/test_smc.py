"""SMC gives the closed-form posterior whatever the origin and unit of a column."""

import numpy as np
import pandas as pd
import pytest

import posterity as po


@pytest.mark.parametrize(("origin", "unit"), [(2000, 5), (0, 1e7)])
def test_smc_matches_exact_posterior_for_unscaled_columns(origin, unit):
    rng = np.random.default_rng(1)
    x = rng.normal(size=25)
    data = pd.DataFrame({"x": origin + unit * x, "y": 3 + x + rng.normal(size=25)})
    model = po.model("y ~ x", data, priors={"sigma": 1})
    exact = model.exact().marginal("x").distribution
    actual = po.fit(model, sampler="smc", chains=2, draws=400, seed=1).summary().loc["x"]
    assert abs(actual["mean"] - exact.mean()) < 4 * actual["mcse_mean"]
    assert actual["sd"] == pytest.approx(exact.std(), rel=0.15)
