"""Evidence against the fit that it follows, and LOO against PyMC with ArviZ."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.harness import Row, measure_seconds, run_in_new_process, time_call

_LARGE_LOO = """
import posterity as po
from benchmarks.suites.evidence import build_regression
assert po.loo(po.fit(build_regression(200_000, 5, "gaussian"), seed=1)).ok
"""


def build_regression(rows: int, columns: int, family: str) -> po.Model:
    rng = np.random.default_rng([rows, columns])
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    predictor = table.to_numpy() @ rng.normal(0, 0.5, columns)
    noisy = predictor + rng.logistic(size=rows)
    return po.model(
        "y ~ .", table.assign(y=noisy if family == "gaussian" else noisy > 0), family=family
    )


def _build_walk(steps: int) -> po.Model:
    rng = np.random.default_rng(steps)
    level = np.cumsum(rng.normal(0, 0.3, steps))
    return po.model("y ~ rw1(1)", pd.DataFrame({"y": level + rng.normal(size=steps)}))


def _measure_evidence(work: str, model: po.Model) -> Row:
    fit = po.fit(model, seed=1)
    if not (error := po.evidence(fit).error) < 0.03:
        raise RuntimeError(f"The evidence of {work} has an error of {error:.3f}.")
    ours, theirs = (
        measure_seconds(lambda: po.evidence(fit)),
        measure_seconds(lambda: po.fit(model, seed=1)),
    )
    return Row(f"Evidence, {work}", ours, "our own fit", theirs, target=1)


def _measure_loo(rows: int, columns: int, family: str) -> Row:
    import arviz as az
    import pymc as pm

    fit = po.fit(build_regression(rows, columns, family), seed=1)
    model = fit.model.to_pymc()

    def peer() -> Any:
        with warnings.catch_warnings(action="ignore"):
            trace = pm.compute_log_likelihood(fit.trace.copy(), model=model, progressbar=False)
            return az.loo(trace)

    if not abs(peer().elpd - po.loo(fit).elpd) < 0.01:
        raise RuntimeError("The two estimates of LOO differ.")
    work, ours = f"LOO, {family}, {rows:,} x {columns}", measure_seconds(lambda: po.loo(fit))
    return Row(work, ours, "PyMC and ArviZ", time_call(peer)[0], target=2)


def run() -> Iterator[Row]:
    yield _measure_evidence("linear, 50 x 1", build_regression(50, 1, "gaussian"))
    yield _measure_evidence("logistic, 40 x 1", build_regression(40, 1, "bernoulli"))
    yield _measure_evidence("logistic, 10,000 x 20", build_regression(10_000, 20, "bernoulli"))
    yield _measure_evidence("a walk of 500 steps", _build_walk(500))
    yield _measure_loo(100, 2, "gaussian")
    yield _measure_loo(5_000, 10, "gaussian")
    yield _measure_loo(5_000, 10, "bernoulli")
    peak = run_in_new_process(_LARGE_LOO).peak_mib
    yield Row("LOO, 200,000 x 5, peak memory", peak, "the limit", 1536, "MiB", target=1)
