"""Each sampler on a small and a large model, against the nearest method as PyMC's users call it."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm

import posterity as po
from benchmarks import peers
from benchmarks.harness import Row, SamplingMeasurement, build_ess_row, measure_sampling, time_call
from benchmarks.problems import CARS, GLM

NEAREST = {
    "exact": "NUTS",
    "independence": "NUTS",
    "nuts": "NUTS",
    "gibbs": "NUTS",
    "mwg": "Metropolis",
    "amwg": "Metropolis",
    "metropolis": "Metropolis",
    "afss": "Slice",
    "slice": "Slice",
    "hmc": "HamiltonianMC",
    "demetropolisz": "DEMetropolisZ",
    "smc": "SMC",
}
CONJUGATE_ONLY = ("exact", "gibbs")
LOGISTIC = GLM.simulated(2_000, 5, "bernoulli", "Normal", 2.5)


def build_cars_model(seed: int) -> po.Model:
    return po.model("speed ~ dist", CARS.data(seed), priors=po.NIG(0, 100, 3, 100))


def build_logistic_model(seed: int) -> po.Model:
    return LOGISTIC.model(LOGISTIC.data(seed))


def sample_posterity(model: po.Model, sampler: str) -> np.ndarray:
    # Small steps leave a short ESS, which is part of what is measured.
    with warnings.catch_warnings(action="ignore", category=po.PosterityWarning):
        fit = po.fit(model, sampler=sampler, seed=1, progress=False)
    return fit.chains.values[..., : len(model.design.encoder.labels)]


def sample_pymc(model: po.Model, method: str) -> np.ndarray:
    if method == "NUTS":
        return peers.sample_with_nutpie(model.to_pymc(), ["beta"])
    options: dict[str, Any] = {"chains": peers.CHAINS, "cores": peers.CORE_COUNT, "random_seed": 1}
    with model.to_pymc(), warnings.catch_warnings(action="ignore"):
        if method == "SMC":
            trace = pm.sample_smc(1000, progressbar=False, **options)
        else:
            trace = pm.sample(step=getattr(pm, method)(), quiet=True, **options)
    return peers.stack_draws(trace["posterior"], ["beta"])


def run() -> Iterator[Row]:
    for name, make in (("cars", build_cars_model), ("logistic 2,000 x 5", build_logistic_model)):
        measured: dict[str, SamplingMeasurement] = {}
        for sampler, method in NEAREST.items():
            if make is not build_cars_model and sampler in CONJUGATE_ONLY:
                continue
            if method not in measured:
                measured[method] = measure_sampling(
                    lambda model, m=method: sample_pymc(model, m), make, 1
                )
            first = time_call(lambda s=sampler, make=make: sample_posterity(make(2), s))[0]
            mine = measure_sampling(
                lambda model, s=sampler: sample_posterity(model, s), make, 1, warm_up=id
            )
            work = f"{sampler}, {name} (first {first:.2f} s, then {mine.seconds:.2f} s)"
            yield build_ess_row(work, mine, {f"PyMC's {method}": measured[method]}, 2)
