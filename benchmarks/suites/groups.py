"""Grouped models against Bambi, under the same explicit priors.

Bambi's varying coefficients are independent, so correlated ones are set against PyMC.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

import posterity as po
from benchmarks import peers
from benchmarks.harness import Row, build_ess_row, get_draws, measure_sampling

_MODELS = (("gaussian", "1"), ("gaussian", "1 + x"), ("poisson", "1"), ("bernoulli", "1"))


def run() -> Iterator[Row]:
    for groups in (20, 500):
        for family, effects in _MODELS:
            data = partial(simulate_table, family, groups)
            mine = measure_sampling(partial(sample_posterity, family, f"({effects} || g)"), data)
            theirs = measure_sampling(partial(sample_bambi, family, effects), data, 1)
            yield build_ess_row(
                f"{family}, ({effects} || g), {groups} groups", mine, {"Bambi": theirs}, 2
            )
        data = partial(simulate_table, "gaussian", groups)
        mine = measure_sampling(partial(sample_posterity, "gaussian", "(1 + x | g)"), data)
        work = f"gaussian, (1 + x | g), {groups} groups"
        yield build_ess_row(
            work,
            mine,
            {"PyMC with nutpie": measure_sampling(sample_correlated_effects, data, 1)},
            2,
        )


def simulate_table(family: str, groups: int, seed: int) -> pd.DataFrame:
    rng, rows = np.random.default_rng(seed), 12 * groups
    g, x = rng.permutation(rows) % groups, rng.normal(size=rows)
    u = rng.multivariate_normal([0, 0], [[0.5, 0.1], [0.1, 0.16]], groups)
    eta = 0.5 + 0.4 * x + u[g, 0]
    response = {
        "gaussian": lambda: eta + u[g, 1] * x + rng.normal(size=rows),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "bernoulli": lambda: (eta > rng.logistic(size=rows)) * 1,
    }[family]()
    return pd.DataFrame({"y": response, "x": x, "g": g})


def sample_posterity(family: str, term: str, table: pd.DataFrame) -> np.ndarray:
    priors = {"coefficients": po.Normal(0, 2.5), "sigma_group": po.HalfNormal(1)}
    priors |= {"sigma": po.HalfNormal(2)} if family == "gaussian" else {}
    model = po.model(f"y ~ x + {term}", table, family=family, priors=priors)
    return get_draws(po.fit(model, seed=1, progress=False), list(model.headline))


def sample_bambi(family: str, effects: str, table: pd.DataFrame) -> np.ndarray:
    from bambi import Prior

    varying = [f"{effect}|g" for effect in effects.split(" + ")]
    priors = {label: Prior("Normal", mu=0, sigma=2.5) for label in ("Intercept", "x")}
    priors |= {"sigma": Prior("HalfNormal", sigma=2)} if family == "gaussian" else {}
    names = [*priors, *(f"{effect}_sigma" for effect in varying)]
    priors |= {
        effect: Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=1)) for effect in varying
    }
    options = {"family": family, "priors": priors, "center_predictors": False}
    return peers.sample_with_bambi(f"y ~ x + ({effects} | g)", table, names, **options)


def sample_correlated_effects(table: pd.DataFrame) -> np.ndarray:
    import pymc as pm

    with pm.Model() as model:
        y, x, g = (pm.Data(name, table[name].to_numpy()) for name in "yxg")
        beta, sigma = pm.Normal("beta", 0, 2.5, shape=2), pm.HalfNormal("sigma", 2)
        sds = pm.HalfNormal.dist(1, shape=2)
        root, correlation, _ = pm.LKJCholeskyCov("root", n=2, eta=2, sd_dist=sds)
        pm.Deterministic("r", correlation[0, 1])
        u = root @ pm.Normal("z", shape=(2, table["g"].nunique()))
        pm.Normal("observed", beta[0] + u[0][g] + (beta[1] + u[1][g]) * x, sigma, observed=y)
    return peers.sample_with_nutpie(model, ["beta", "sigma", "root_stds", "r"])
