"""A Gaussian-process regression, against NUTS on the same model in PyMC's own classes."""

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.harness import build_ess_row, get_draws, measure_sampling
from benchmarks.peers import sample_with_nutpie

ROWS = 150
SCALES = ["sigma", "sigma_gp", "lengthscale"]


def build_model(seed):
    rng = np.random.default_rng(seed)
    x, y, a = rng.uniform(0, 10, (3, ROWS))
    z = 1 + a / 5 + np.sin(x) * np.cos(y / 2) + rng.normal(0, 0.3, ROWS)
    return po.model("z ~ a + gp(x, y)", pd.DataFrame({"x": x, "y": y, "a": a, "z": z}))


def run():
    def theirs(model, draws=1000, **nuts):
        return sample_with_nutpie(model.to_pymc(), ["beta", *SCALES], draws, **nuts)

    ours = measure_sampling(
        lambda m: get_draws(po.fit(m, seed=1), ["Intercept", "a", *SCALES]), build_model
    )
    peer = measure_sampling(
        theirs, build_model, repeats=1, warm_up=lambda m: theirs(m, 1, maxdepth=1)
    )
    yield build_ess_row(f"Gaussian process, {ROWS} rows", ours, {"pm.gp.Marginal, nutpie": peer}, 2)
