"""How often 95% intervals under the default priors hold the true value.

./run python -m benchmarks.prior_coverage [REPLICATIONS]
"""

import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr

import posterity as po


@dataclass(frozen=True)
class Case:
    formula: str
    family: str
    truth: dict[str, float]
    simulate: Callable[[np.random.Generator], dict]
    link: str | None = None


def simulate_sharp_curve(rng):
    age = rng.uniform(5, 50, 1500)
    return {"age": age, "y": rng.random(1500) < expit(-21.2 + 1.63 * age)}


def simulate_sharp_probit(rng):
    dose = np.linspace(0, 100, 201)
    return {"dose": dose, "n": 20, "y": rng.binomial(20, ndtr(-16 + 0.8 * dose))}


def simulate_skewed_columns(rng):
    a, b = rng.lognormal(0, 2, (2, 1500))
    return {"a": a, "b": b, "y": rng.random(1500) < expit(a - b)}


def simulate_decay(rng):
    t = rng.uniform(0, 100, 500)
    return {"t": t, "y": rng.poisson(np.exp(5 - 0.9 * t))}


def simulate_overdispersed_decay(rng):
    t = rng.uniform(0, 60, 600)
    return {"t": t, "y": rng.poisson(np.exp(6 - 0.8 * t) * rng.gamma(3, 1 / 3, 600))}


def simulate_gamma_decay(rng):
    t = rng.uniform(0, 40, 60)
    return {"t": t, "y": np.exp(3 - t) * rng.gamma(2, 1 / 2, 60)}


def simulate_proportions(rng):
    x = rng.uniform(-1, 1, 200)
    return {"x": x, "y": rng.beta(2000 * expit(6 * x), 2000 * expit(-6 * x))}


def simulate_polynomial(rng):
    year, cell = np.tile(np.arange(2000, 2020), 5), rng.integers(0, 3, 100)
    y = 0.1 * (year - 2010) ** 2 + rng.normal(0, 0.5, 100)
    return {"year": year, "f": np.array([*"aab"])[cell], "g": np.array([*"uvu"])[cell], "y": y}


def simulate_logistic_polynomial(rng):
    x = rng.uniform(0, 40, 1500)
    return {"x": x, "y": rng.random(1500) < expit(3 - 0.25 * (x - 30) ** 2)}


def simulate_distant_level(rng):
    is_rare = np.arange(2000) < 2
    return {"g": np.where(is_rare, "rare", "common"), "y": 40 * is_rare + rng.normal(size=2000)}


def simulate_heavy_tails(rng):
    x = rng.normal(size=200)
    return {"x": x, "y": 50 * x + rng.standard_t(3, 200)}


def simulate_count_groups(rng):
    g = np.repeat(np.arange(8), 12)
    return {"g": g, "y": rng.poisson(np.exp(rng.normal(5, 3, 8)[g]))}


def simulate_binomial_groups(rng):
    return {"g": np.arange(20), "n": 200, "y": rng.binomial(200, expit(rng.normal(1, 4, 20)))}


def simulate_gaussian_groups(rng):
    g, x = np.repeat(np.arange(15), 6), rng.normal(size=90)
    return {"g": g, "x": x, "y": 2 * x + rng.normal(0, 100, 15)[g] + rng.normal(size=90)}


def simulate_rough_walk(rng):
    return {"y": np.cumsum(np.cumsum(rng.normal(0, 0.3, 100))) + rng.normal(size=100)}


def simulate_count_walk(rng):
    return {"y": rng.poisson(np.exp(4 + np.cumsum(rng.normal(0, 0.4, 40))))}


GROUP_SD, STEP_SD = "sigma_group[Intercept|g]", "sigma_rw[Intercept]"
CASES = {
    "Sharp logistic curve": Case("y ~ age", "bernoulli", {"age": 1.63}, simulate_sharp_curve),
    "Sharp probit curve": Case(
        "y | trials(n) ~ dose", "binomial", {"dose": 0.8}, simulate_sharp_probit, "probit"
    ),
    "Two skewed columns": Case(
        "y ~ a + b", "bernoulli", {"a": 1, "b": -1}, simulate_skewed_columns
    ),
    "Steep decay": Case("y ~ t", "poisson", {"Intercept": 5, "t": -0.9}, simulate_decay),
    "Overdispersed decay": Case(
        "y ~ t", "negative_binomial", {"t": -0.8}, simulate_overdispersed_decay
    ),
    "Decay over 17 decades": Case("y ~ t", "gamma", {"t": -1}, simulate_gamma_decay),
    "Steep proportions": Case("y ~ x", "beta", {"x": 6}, simulate_proportions),
    "Quadratic in years, with an empty cell": Case(
        "y ~ year + I(year**2) + f*g", "gaussian", {"I(year ** 2)": 0.1}, simulate_polynomial
    ),
    "Narrow logistic peak": Case(
        "y ~ x + I(x**2)", "bernoulli", {"I(x ** 2)": -0.25}, simulate_logistic_polynomial
    ),
    "Rare level 40 sds away": Case("y ~ g", "gaussian", {"g[T.rare]": 40}, simulate_distant_level),
    "Steep line, heavy tails": Case("y ~ x", "student_t", {"x": 50}, simulate_heavy_tails),
    "8 groups with sd 3": Case(
        "y ~ (1 | g)", "poisson", {"Intercept": 5, GROUP_SD: 3}, simulate_count_groups
    ),
    "20 groups with sd 4": Case(
        "y | trials(n) ~ (1 | g)",
        "binomial",
        {"Intercept": 1, GROUP_SD: 4},
        simulate_binomial_groups,
    ),
    "15 groups with sd 100 sigma": Case(
        "y ~ x + (1 | g)", "gaussian", {"Intercept": 0, GROUP_SD: 100}, simulate_gaussian_groups
    ),
    "Rough second-order walk": Case("y ~ rw2(1)", "gaussian", {STEP_SD: 0.3}, simulate_rough_walk),
    "Rough count walk": Case("y ~ rw1(1)", "poisson", {STEP_SD: 0.4}, simulate_count_walk),
}


def measure_coverage(case, replication_count, priors=None):
    """Return the share of equal-tailed 95% intervals that hold the truth, by label."""
    hits = []
    for seed in range(replication_count):
        table = case.simulate(np.random.default_rng(seed))
        model = po.model(case.formula, table, family=case.family, link=case.link, priors=priors)
        with warnings.catch_warnings(action="ignore", category=po.PosterityWarning):
            draws = po.fit(model, chains=2, seed=seed, progress=False).draws()[list(case.truth)]
        truth = list(case.truth.values())
        hits.append((draws.quantile(0.025) < truth) & (truth < draws.quantile(0.975)))
    return dict(zip(case.truth, np.mean(hits, axis=0), strict=True))


def main():
    replication_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print("| Data | Family | Parameter | Coverage |\n| --- | --- | --- | ---: |")
    for name, case in CASES.items():
        for label, coverage in measure_coverage(case, replication_count).items():
            parameter = label.partition("[Intercept")[0]
            print(f"| {name} | `{case.family}` | `{parameter}` | {coverage:.1%} |", flush=True)


if __name__ == "__main__":
    main()
