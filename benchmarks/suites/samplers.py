"""The small-step samplers against PyMC's step methods, and the verdict against ArviZ."""

import warnings
from collections.abc import Iterator
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm

import posterity as po
from benchmarks.harness import (
    Row,
    SamplingMeasurement,
    build_ess_row,
    measure_sampling,
    measure_seconds,
)
from benchmarks.problems import DATA

# Long enough for the slower of each pair to have an ESS that can be measured.
PAIRS = [("amwg", pm.Metropolis, 5000, 3), ("afss", pm.Slice, 2000, 10)]
TUNE = 1000


def run() -> Iterator[Row]:
    laplace = {"coefficients": po.Laplace(0, 100)}
    models = {
        "cars": po.model("speed ~ dist", DATA / "cars.csv", priors=po.NIG(0, 100, 3, 100)),
        "mtcars": po.model("vs ~ mpg", DATA / "mtcars.csv", family="bernoulli", priors=laplace),
    }
    for name, model in models.items():
        for sampler, method, draws, target in PAIRS:
            peers = {
                f"PyMC's {method.__name__}, {cores}": _sample_pymc(model, method, draws, count)
                for count, cores in ((1, "one core"), (2, "two cores"))
            }
            # Rescaled to the posterior, as our table entry has it, a method may well do better.
            peers[f"PyMC's {method.__name__}, rescaled"] = _sample_posterity(
                model, method.name, draws, 1
            )
            yield build_ess_row(
                f"{name}, {sampler}, warm", _sample_posterity(model, sampler, draws), peers, target
            )
    yield from _measure_diagnostics()


def _sample_posterity(
    model: po.Model, sampler: str, draws: int, repeats: int = 3
) -> SamplingMeasurement:
    def sample(seed: int) -> np.ndarray:
        # Both sides crawl along the ridge, so a short ESS is part of what is measured.
        with warnings.catch_warnings(action="ignore", category=po.PosterityWarning):
            fit = po.fit(model, sampler=sampler, draws=draws, tune=TUNE, seed=seed, progress=False)
        return fit.chains.values[..., :2]

    return measure_sampling(sample, int, repeats)


def _sample_pymc(model: po.Model, method: Any, draws: int, cores: int) -> SamplingMeasurement:
    """The step is compiled before the clock starts, and no checks are run."""
    ordinary = model.to_pymc()
    step = method(model=ordinary)
    options = {"model": ordinary, "step": step, "chains": 4, "cores": cores, "quiet": True}

    def sample(seed: int) -> np.ndarray:
        length = draws if seed else 100
        trace = pm.sample(
            length, tune=TUNE, random_seed=seed, compute_convergence_checks=False, **options
        )
        return trace["posterior"]["beta"].to_numpy()

    return measure_sampling(sample, int, repeats=1)


def _measure_diagnostics() -> Iterator[Row]:
    rng = np.random.default_rng()
    for parameters, draws in ((4, 1000), (1000, 1000), (10, 50_000)):
        trace = az.from_dict({"posterior": {"x": rng.normal(size=(4, draws, parameters))}})
        ours = measure_seconds(lambda trace=trace: po.diagnose(trace).summary())
        theirs = measure_seconds(lambda trace=trace: pd.DataFrame(az.summary(trace)), repeats=1)
        work = f"Verdict and summary, 4 x {draws:,} draws of {parameters:,} parameters"
        yield Row(work, ours, "az.summary", theirs, target=2)
