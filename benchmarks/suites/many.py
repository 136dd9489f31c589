"""A thousand per-group fits: on one core, and on two through a process pool and through Dask."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from multiprocessing import get_context
from time import perf_counter

import numpy as np
import pandas as pd

import posterity as po
from benchmarks.harness import Row, time_call

GROUPS, ROWS = 1000, 100
FORMULA = "y ~ x + z"

type Start = Callable[[], AbstractContextManager[Executor | None]]


def simulate_groups(count: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(count), ROWS)
    x, z = rng.normal(size=(2, len(group)))
    odds = np.exp(rng.normal(0, 0.5, count)[group] * x + 0.5 * z)
    y = rng.random(len(group)) < odds / (1 + odds)
    return pd.DataFrame({"group": group, "x": x, "z": z, "y": y})


def start_pool() -> Executor:
    return ProcessPoolExecutor(2, get_context("spawn"))


@contextmanager
def start_cluster() -> Iterator[Executor]:
    from distributed import Client, LocalCluster

    local = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with local, Client(local) as client:
        yield client


def measure(start: Start) -> tuple[float, float, pd.DataFrame]:
    """Seconds to start and warm up, seconds for the fits, and their summary."""

    def summary(table: pd.DataFrame) -> pd.DataFrame:
        options = {"family": "bernoulli", "seed": 1, "executor": executor, "progress": False}
        return po.fit_many(FORMULA, table, by="group", **options).summary()

    began, table = perf_counter(), simulate_groups(GROUPS, seed=1)
    with start() as executor:
        summary(simulate_groups(8, seed=0))
        return perf_counter() - began, *time_call(lambda: summary(table))


def measure_on_cores(count: int, start: Start) -> tuple[float, float, pd.DataFrame]:
    """Measure in a new process which, with its workers, is held to that many cores."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(measure, start).result()
    finally:
        os.sched_setaffinity(0, allowed)


def run() -> Iterator[Row]:
    first_start, alone, expected = measure_on_cores(1, nullcontext)
    for name, start in {"a process pool": start_pool, "Dask": start_cluster}.items():
        starting, shared, summary = measure_on_cores(2, start)
        pd.testing.assert_frame_equal(summary, expected, check_exact=True)
        work = f"{GROUPS:,} logistic fits of {ROWS} rows, on two cores through {name}"
        yield Row(f"{work}, warm", shared, "one core", alone, target=1.6)
        yield Row(f"{work}, with start-up", starting + shared, "one core", first_start + alone)
