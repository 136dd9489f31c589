"""Ten times the rows, steps or draws should cost at most twelve times the time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.harness import Row, measure_seconds
from benchmarks.problems import GLM, MTCARS, measure_logistic_peak_mib, simulate_correlated_columns


def run() -> Iterator[Row]:
    for name, size, prepare in (
        ("Logistic, {:,} rows x 20", 10_000, _prepare_logistic),
        ("Linear, {:,} rows x 20", 100_000, _prepare_linear),
        ("A drifting level, {:,} steps", 1_000, _prepare_walk),
        ("mtcars, {:,} draws in each chain", 10_000, _prepare_draws),
    ):
        small, large = (measure_seconds(prepare(count)) for count in (size, 10 * size))
        yield Row(name.format(10 * size), large, "12 times a tenth of it", 12 * small, target=1)
    peak = measure_logistic_peak_mib(1_000_000)
    yield Row("Peak memory, logistic 1,000,000 x 20", peak, "the limit", 2048, "MiB", target=1)


def _prepare_logistic(rows: int) -> Callable[[], Any]:
    problem = GLM.simulated(rows, 20, "bernoulli", "Normal", 2.5)
    table = problem.data(1)
    return lambda: problem.fit(table)


def _prepare_linear(rows: int) -> Callable[[], Any]:
    table = simulate_correlated_columns(rows, 20, "poisson")(1)
    return lambda: po.fit(po.model("y ~ .", table), seed=1, progress=False)


def _prepare_walk(steps: int) -> Callable[[], Any]:
    shocks = np.random.default_rng(1).normal(size=(2, steps))
    table = pd.DataFrame({"y": 0.3 * shocks[0].cumsum() + shocks[1]})
    return lambda: po.fit(po.model("y ~ rw1(1)", table), seed=1, progress=False)


def _prepare_draws(draws: int) -> Callable[[], Any]:
    table = MTCARS.data(1)
    return lambda: MTCARS.fit(table, draws=draws).summary()
