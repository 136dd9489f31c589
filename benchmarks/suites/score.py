"""100,000 streamed scenarios of 700 sites and 3 covariates, on 12 targets; spatial covariates."""

import warnings

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import posterity as po
from benchmarks.harness import Row, measure_seconds, run_in_new_process, time_call

SCENARIOS, BATCH, SITES, TARGETS = 100_000, 1000, 700, 12
COVARIATES = ["a", "b", "c"]
WORK = "100,000 scenarios x 700 sites x 3 covariates x 12 targets"


def simulate_survey():
    rng = np.random.default_rng(0)
    covariates = rng.normal(size=(SITES, 3))
    responses = 5 + covariates @ rng.normal(size=(3, TARGETS)) + rng.normal(size=(SITES, TARGETS))
    table = pd.DataFrame(responses).add_prefix("metal")
    names = list(table)
    table[COVARIATES] = covariates
    return covariates, responses, po.fit_targets(names, "a + b + c", table, seed=1)


def iterate_batches(covariates, count=SCENARIOS):
    """Five distinct batches in turn, so that making them costs neither side anything."""
    rng = np.random.default_rng(1)
    made = [covariates + rng.normal(0, 0.3, (BATCH, SITES, 3)) for _ in range(5)]
    return [made[number % 5] for number in range(count // BATCH)]


def score_arrays(fits, arrays, method):
    dimensions, labels = ["scenario", "site", "covariate"], {"covariate": COVARIATES}
    stream = (xr.DataArray(array, labels, dimensions) for array in arrays)
    with warnings.catch_warnings(action="ignore"):
        return po.score(fits, stream, method=method).table["log_likelihood"].to_numpy()


def score_tables(fits, arrays):
    tables = dict(enumerate(pd.DataFrame(array, columns=COVARIATES) for array in np.vstack(arrays)))
    with warnings.catch_warnings(action="ignore"):
        return measure_seconds(lambda: po.score(fits, tables))


def score_in_loop(covariates, responses, arrays):
    """The fastest such loop: one call of logpdf per scenario, for all targets at once."""
    beta, squares, *_ = np.linalg.lstsq(np.column_stack([np.ones(SITES), covariates]), responses)
    sds = np.sqrt(squares / SITES)
    return [
        stats.norm.logpdf(responses, beta[0] + scenario @ beta[1:], sds).sum()
        for batch in arrays
        for scenario in batch
    ]


def run_full_size():
    covariates, _, fits = simulate_survey()
    rng = np.random.default_rng(1)
    fresh = (covariates + rng.random((BATCH, SITES, 3)) for _ in range(SCENARIOS // BATCH))
    score_arrays(fits, fresh, "predictive")


def measure_cones():
    rng = np.random.default_rng(0)
    points = rng.uniform([0, 0, -400], [3000, 3000, -50], (100_000, 3))
    grades, sites = rng.random(len(points)), rng.uniform([0, 0, 0], [3000, 3000, 20], (SITES, 3))

    def brute_force():
        east, north, up = points.T.copy()
        return [
            grades[(east - x) ** 2 + (north - y) ** 2 <= (z - up) ** 2 / 3].mean()
            for x, y, z in sites
        ]

    def by_tree():
        return po.PointCloud(points, grades).cone_mean(sites, 30)

    np.testing.assert_allclose(by_tree(), brute_force())
    work = "Cone means, 700 sites over 100,000 points"
    return Row(work, measure_seconds(by_tree), "NumPy, site by site", measure_seconds(brute_force))


def run():
    covariates, responses, fits = simulate_survey()
    arrays = iterate_batches(covariates)
    theirs, truth = time_call(lambda: score_in_loop(covariates, responses, arrays))
    np.testing.assert_allclose(score_arrays(fits, arrays, "plug-in"), truth, rtol=1e-9)
    for method, target in (("plug-in", 10), ("predictive", 3)):
        took = measure_seconds(lambda method=method: score_arrays(fits, arrays, method), warm=False)
        yield Row(f"{WORK}, {method}", took, "a loop over norm.logpdf", theirs, target=target)
    work = "5,000 such scenarios as a dict of DataFrames, predictive"
    theirs = measure_seconds(lambda: score_in_loop(covariates, responses, arrays[:5]), warm=False)
    yield Row(work, score_tables(fits, arrays[:5]), "a loop over norm.logpdf", theirs, target=2)
    usage = run_in_new_process("from benchmarks.suites.score import run_full_size; run_full_size()")
    yield Row(f"{WORK}, peak memory", usage.peak_mib, "the limit", 1024, "MiB", target=1)
    yield measure_cones()
