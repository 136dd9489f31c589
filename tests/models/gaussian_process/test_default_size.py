"""The default prior of sigma_gp scales with the residuals of the fixed terms."""

import numpy as np
import pandas as pd
import pytest

import posterity as po


def test_sigma_gp_prior_does_not_grow_with_a_fixed_effect():
    rng = np.random.default_rng(7)
    data = pd.DataFrame({"on": np.arange(120) % 2, "x": rng.normal(size=120)})
    residuals = np.sin(data["x"]) + rng.normal(size=120)
    small, large = (
        po.model("y ~ on + gp(x)", data.assign(y=effect * data["on"] + residuals))
        for effect in (50, 5000)
    )
    assert large.priors["sigma_gp"].width == pytest.approx(small.priors["sigma_gp"].width)
    assert large.priors["sigma_gp"].width > residuals.std()
