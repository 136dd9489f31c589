"""Small regressions, where overhead is everything, against the quickest tools for them."""

import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import posterity as po
from benchmarks import peers
from benchmarks.harness import (
    Row,
    SamplingMeasurement,
    build_ess_row,
    compute_min_ess,
    get_draws,
    measure_sampling,
    require_agreement,
)
from benchmarks.problems import CARS, MTCARS, Data

# MCMCpack has independent Normal priors and an Inverse-Gamma one on the variance.
_CARS_IN_R = "MCMCregress(speed ~ dist, table, mcmc = 10000, c0 = 1e-9, d0 = 1e-9, seed = chain)"
_MTCARS_IN_R = "MCMClogit(vs ~ mpg, table, mcmc = 10000, B0 = 1e-4, seed = chain)"
_TIMED_IN_R = """
suppressMessages(library(MCMCpack))
table <- read.csv("table.csv")
work <- function() {{
  chains <- mcmc.list(lapply(1:4, function(chain) {call}))
  summary(chains); effectiveSize(chains); gelman.diag(chains)
  chains
}}
write.csv(as.matrix(work()), "draws.csv", row.names = FALSE)
cat(median(replicate(7, system.time(work())[["elapsed"]])))
"""


def run() -> Iterator[Row]:
    for name, problem in (("cars, NIG prior", CARS), ("mtcars, Laplace priors", MTCARS)):
        yield build_ess_row(name, problem.ours(9), {"NumPyro, compiled": problem.numpyro(9)}, 2)
    yield _compare_with_bambi("cars", "speed", "dist", "gaussian", CARS.data)
    yield _compare_with_bambi("mtcars", "vs", "mpg", "bernoulli", MTCARS.data)
    if _has_mcmcpack():
        yield from _compare_with_mcmcpack()
    ours, theirs = MTCARS.ours(sampler="nuts"), MTCARS.pymc()
    require_agreement(ours.draws, theirs.draws)
    work = "A second NUTS fit, mtcars"
    yield Row(work, ours.seconds, "pm.sample with nutpie", theirs.seconds, target=3)


def _compare_with_bambi(name: str, response: str, column: str, family: str, data: Data) -> Row:
    import bambi

    formula, labels = f"{response} ~ {column}", ["Intercept", column]
    scales = {"sigma": 10.0} if family == "gaussian" else {}

    def ours(table: pd.DataFrame) -> np.ndarray:
        priors = {key: po.HalfNormal(sd) for key, sd in scales.items()}
        priors["coefficients"] = po.Normal(0, 1000)
        model = po.model(formula, table, family=family, priors=priors)
        return get_draws(po.fit(model, seed=1, progress=False))

    def theirs(table: pd.DataFrame) -> np.ndarray:
        priors = {key: bambi.Prior("HalfNormal", sigma=sd) for key, sd in scales.items()}
        # So wide that it does not matter that Bambi's applies to a centred intercept.
        priors |= {label: bambi.Prior("Normal", mu=0, sigma=1000) for label in labels}
        return peers.sample_with_bambi(
            formula, table, [*labels, *scales], family=family, priors=priors
        )

    peer = {"Bambi": measure_sampling(theirs, data)}
    return build_ess_row(f"{name}, Normal priors", measure_sampling(ours, data), peer, 25)


def _has_mcmcpack() -> bool:
    probe = ["Rscript", "-e", "library(MCMCpack)"]
    return (
        bool(shutil.which("Rscript")) and not subprocess.run(probe, capture_output=True).returncode
    )


def _compare_with_mcmcpack() -> Iterator[Row]:
    def cars(table: pd.DataFrame) -> np.ndarray:
        model = po.model("speed ~ dist", table, priors=po.Jeffreys())
        return summarised(model, ["Intercept", "dist", "sigma2"])

    def mtcars(table: pd.DataFrame) -> np.ndarray:
        priors = {"coefficients": po.Normal(0, 100)}
        return summarised(po.model("vs ~ mpg", table, family="bernoulli", priors=priors), None)

    def summarised(model: po.Model, labels: list[str] | None) -> np.ndarray:
        fit = po.fit(model, draws=10_000, seed=1, progress=False)
        fit.summary()
        return get_draws(fit, labels)

    against = "MCMCpack with coda"
    for work, data, call in ((cars, CARS.data, _CARS_IN_R), (mtcars, MTCARS.data, _MTCARS_IN_R)):
        name = f"{work.__name__}, 40,000 draws and their summary"
        yield build_ess_row(
            name, measure_sampling(work, data, 7), {against: _run_in_r(call, data(1))}, 2
        )


def _run_in_r(call: str, table: pd.DataFrame) -> SamplingMeasurement:
    with TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "table.csv"), index=False)
        Path(directory, "timed.R").write_text(_TIMED_IN_R.format(call=call))
        command = ["Rscript", "timed.R"]
        seconds = float(
            subprocess.run(command, cwd=directory, capture_output=True, check=True).stdout
        )
        draws = pd.read_csv(Path(directory, "draws.csv")).to_numpy().reshape(4, 10_000, -1)
    return SamplingMeasurement(seconds, compute_min_ess(draws) / seconds, draws)
