"""The main job: the three examples, a large logistic regression, a new process, and memory."""

import statistics
from collections.abc import Iterator

import numpy as np
import pandas as pd

import posterity as po
from benchmarks import peers
from benchmarks.harness import Row, build_ess_row, get_draws, measure_sampling, run_in_new_process
from benchmarks.problems import CARS, DATA, GLM, MTCARS, load_example, measure_logistic_peak_mib

_PYMC = "PyMC with nutpie"
_POSTERITY_SCRIPT = f"""
import posterity as po
model = po.model("vs ~ mpg", {str(DATA / "mtcars.csv")!r}, family="bernoulli")
print(po.fit(model, seed=1).summary())
"""
_BAMBI_SCRIPT = f"""
import arviz, bambi, pandas
model = bambi.Model("vs ~ mpg", pandas.read_csv({str(DATA / "mtcars.csv")!r}), family="bernoulli")
print(arviz.summary(model.fit(chains=4, inference_method="nutpie", progressbar=False)))
"""


def run() -> Iterator[Row]:
    large = GLM.simulated(10_000, 20, "bernoulli", "Normal", 2.5)
    compiled = {"NumPyro, compiled": large.numpyro(1)}
    yield build_ess_row("Logistic, 10,000 x 20", large.ours(), compiled, 10)
    yield build_ess_row("cars, NIG prior", CARS.ours(), {_PYMC: CARS.pymc(2)}, 10)
    yield build_ess_row("mtcars, Laplace priors", MTCARS.ours(), {_PYMC: MTCARS.pymc(2)}, 10)
    nile = load_example("nile", "flow")
    yield build_ess_row(
        "Nile",
        measure_sampling(_sample_nile, nile),
        {_PYMC: measure_sampling(_sample_nile_with_pymc, nile, 2)},
        10,
    )
    ours, bambi = (_time_new_process(code) for code in (_POSTERITY_SCRIPT, _BAMBI_SCRIPT))
    yield Row("New process, CSV to summary", ours, "Bambi", bambi, target=2.5)
    peak = measure_logistic_peak_mib(100_000)
    yield Row("Peak memory, logistic 100,000 x 20", peak, "the limit", 1024, "MiB", target=1)


def _time_new_process(code: str) -> float:
    run_in_new_process(code)  # warms the disk caches
    return statistics.median(run_in_new_process(code).seconds for _ in range(2))


def _sample_nile(table: pd.DataFrame) -> np.ndarray:
    scale = po.HalfNormal(200)
    priors = {"Intercept": po.Normal(1000, 500), "sigma": scale, "sigma_rw": scale}
    model = po.model("flow ~ rw1(1)", table, time="year", priors=priors)
    fit = po.fit(model, seed=1, progress=False)
    return get_draws(fit, ["Intercept", "sigma", "sigma_rw[Intercept]"])


def _sample_nile_with_pymc(table: pd.DataFrame) -> np.ndarray:
    """Non-centred. At the default step size it diverges, and misses the walk's upper tail."""
    import pymc as pm

    with pm.Model() as model:
        first = pm.Normal("first", 1000, 500)
        sigma, sigma_rw = pm.HalfNormal("sigma", 200), pm.HalfNormal("sigma_rw", 200)
        drift = sigma_rw * pm.Normal("steps", shape=len(table) - 1).cumsum()
        level = first + pm.math.concatenate([[0.0], drift])
        pm.Normal("flow", level, sigma, observed=pm.Data("response", table["flow"].to_numpy()))
    return peers.sample_with_nutpie(model, ["first", "sigma", "sigma_rw"], target_accept=0.95)
