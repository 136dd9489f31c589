"""Dynamic regressions, fit and paths together, against three ways to write them in PyMC.

A peer runs one chain on each core, and its compile time is not counted. One that outlasts the cap
is judged by the draws that it has finished, or credited with 20 effective draws a chain.
"""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

import posterity as po
from benchmarks import harness
from benchmarks.harness import Row
from benchmarks.peers import stack_draws
from examples import covid
from posterity._utils.parallel import CORE_COUNT

CAP_SECONDS = 60
COVID = Path(__file__).parents[3] / "shared" / "data" / "Covid_SPSP.csv"
COUNT_PRIORS = {"coefficients": po.Normal(0, 5), "sigma_rw": po.HalfNormal(0.5)}

LONG = """
import numpy as np, pandas as pd, posterity as po
rng = np.random.default_rng(0)
table = pd.DataFrame(rng.normal(size=({steps}, 2)), columns=["a", "b"])
level, a, b = np.cumsum(rng.normal(0, 0.05, (3, {steps})), axis=1)
table["y"] = level + a * table["a"] + b * table["b"] + rng.normal(size={steps})
fit = po.fit(po.model("y ~ rw1(1 + a + b)", table), seed=1)
assert fit.verdict.ok and len(fit.paths()) == 3 * {steps}
"""


def load_covid_table(seed: int) -> pd.DataFrame:
    """The real series, slightly shaken so that no run has seen it; or else one like it."""
    rng = np.random.default_rng(seed)
    if COVID.exists():
        table = covid.prepare(str(COVID))
        return table.assign(cases=table["cases"] + rng.normal(size=len(table)))
    x = 50 + np.cumsum(rng.normal(0, 1, 417))
    level, slope = np.cumsum(rng.normal(0, [[75], [1.7]], (2, 417)), axis=1)
    return pd.DataFrame({"cases": level + slope * x + rng.normal(0, 1170, 417), "x": x})


def simulate_counts(seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    x, level = rng.normal(size=700), 2.5 + np.cumsum(rng.normal(0, 0.04, 700))
    return pd.DataFrame({"cases": rng.poisson(np.exp(level + 0.3 * x)), "x": x})


def sample_posterity(model: po.Model, labels: list[str]) -> np.ndarray:
    fit = po.fit(model, seed=1, progress=False)
    fit.paths()
    return harness.get_draws(fit, labels)


def add_pymc_walk(name: str, start, sd, steps: int, is_centred: bool):
    import pymc as pm

    if is_centred:
        return pm.GaussianRandomWalk(name, sigma=sd, init_dist=start, steps=steps - 1)
    first = pm.modelcontext(None).register_rv(start, f"{name}_start")
    return pm.math.concatenate([first[None], sd * pm.Normal(name, shape=steps - 1)]).cumsum()


def build_covid_state_model(table: pd.DataFrame, is_centred: bool):
    import pymc as pm

    with pm.Model() as model:
        sds = pm.Gamma("sds", 2, 0.0001, shape=3, initval=[1000, 50, 1])
        level, slope = (
            add_pymc_walk(name, pm.Normal.dist(0, 100), sds[index], len(table), is_centred)
            for index, name in ((1, "level"), (2, "slope"))
        )
        pm.Normal("y", level + slope * table["x"].to_numpy(), sds[0], observed=table["cases"])
    return model


def build_covid_kalman_model(table: pd.DataFrame):
    import pymc as pm
    import pytensor.tensor as pt
    from pymc_extras.statespace.filters import StandardFilter

    loadings = np.column_stack([np.ones(len(table)), table["x"]])[:, None]
    with pm.Model() as model:
        sds = pm.Gamma("sds", 2, 0.0001, shape=3, initval=[1000, 50, 1])
        transition, selection = pt.eye(2), pt.eye(2)
        y, design = pt.as_tensor(table[["cases"]].to_numpy()), pt.as_tensor(loadings)
        noise, drift = sds[0, None, None] ** 2, pt.diag(sds[1:] ** 2)
        start, constants = (pt.zeros(2), 1e4 * pt.eye(2)), (pt.zeros(2), pt.zeros(1))
        matrices = *start, *constants, transition, design, selection, noise, drift
        *_, likelihood = StandardFilter().build_graph(y, *matrices, time_varying_names=["design"])
        pm.Potential("y", likelihood.sum())
    return model


def build_count_state_model(table: pd.DataFrame, is_centred: bool):
    import pymc as pm

    with pm.Model() as model:
        sd, slope = pm.HalfNormal("sds", 0.5), pm.Normal("x", 0, 5)
        level = add_pymc_walk("level", pm.Normal.dist(0, 5), sd, len(table), is_centred)
        pm.Poisson("y", pm.math.exp(level + slope * table["x"].to_numpy()), observed=table["cases"])
    return model


def measure_peer_rate(model, names: list[str], our_draws: np.ndarray) -> float:
    import nutpie

    with warnings.catch_warnings(action="ignore"):
        compiled = nutpie.compile_pymc_model(model)
    options = {"chains": CORE_COUNT, "seed": 1, "progress_bar": False, "blocking": False}

    def sample():
        sampler = nutpie.sample(compiled, draws=1000, **options)
        with suppress(TimeoutError):
            return sampler.wait(timeout=CAP_SECONDS)["posterior"]
        return sampler.abort()["posterior"]

    took, posterior = harness.time_call(sample)
    posterior = posterior.to_dataset()[names].dropna("draw")
    if posterior.sizes["draw"] < 20:
        return CORE_COUNT * 20 / took
    draws = stack_draws(posterior, names)
    if (ess := harness.compute_min_ess(draws)) > 100:
        harness.require_agreement(our_draws, draws)
    return ess / took


def compare_with_peers(
    work: str, our: harness.SamplingMeasurement, names: list[str], peers: dict
) -> Iterator[Row]:
    for name, model in peers.items():
        rate = measure_peer_rate(model, names, our.draws)
        yield Row(work, our.ess_per_second, name, rate, "ESS/s", 50)


def run() -> Iterator[Row]:
    labels = ["sigma", "sigma_rw[Intercept]", "sigma_rw[x]"]
    our = harness.measure_sampling(
        lambda table: sample_posterity(po.model(covid.FORMULA, table, priors=covid.PRIORS), labels),
        load_covid_table,
    )
    table = load_covid_table(1)
    peers = {
        "PyMC, centred": build_covid_state_model(table, True),
        "PyMC, non-centred": build_covid_state_model(table, False),
        "pymc-extras' Kalman filter": build_covid_kalman_model(table),
    }
    yield from compare_with_peers("Covid: 417 steps, two walks", our, ["sds"], peers)

    def counts(table: pd.DataFrame) -> np.ndarray:
        model = po.model("cases ~ x + rw1(1)", table, family="poisson", priors=COUNT_PRIORS)
        return sample_posterity(model, ["sigma_rw[Intercept]", "x"])

    table = simulate_counts(1)
    peers = {
        "PyMC, centred": build_count_state_model(table, True),
        "PyMC, non-centred": build_count_state_model(table, False),
    }
    yield from compare_with_peers(
        "Poisson: 700 steps", harness.measure_sampling(counts, simulate_counts), ["sds", "x"], peers
    )

    short, long = (
        harness.run_in_new_process(LONG.format(steps=steps)) for steps in (5_000, 50_000)
    )
    work = "50,000 steps, three walks, new process"
    yield Row(work, long.peak_mib, "the limit", 2048, "MiB", 1)
    yield Row(work, long.seconds, "12 times 5,000 steps", 12 * short.seconds, "s", 1)
