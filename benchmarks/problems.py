"""Fresh data for regressions, and the same models as each peer would write them."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import posterity as po
from benchmarks import peers
from benchmarks.harness import SamplingMeasurement, get_draws, measure_sampling, run_in_new_process

DATA = Path(__file__).parent.parent / "data"
type Data = Callable[[int], pd.DataFrame]
"""Gives a new table for each seed."""


def load_example(name: str, column: str) -> Data:
    """One of the example tables, with a column moved a little so that no cache has seen it."""
    table = pd.read_csv(DATA / f"{name}.csv")

    def nudged(seed: int) -> pd.DataFrame:
        noise = np.random.default_rng(seed).normal(0, table[column].std() / 100, len(table))
        return table.assign(**{column: table[column] + noise})

    return nudged


def simulate_correlated_columns(rows: int, columns: int, family: str) -> Data:
    """A response `y`, and columns that are all correlated by one half."""

    def table(seed: int) -> pd.DataFrame:
        rng = np.random.default_rng(seed)
        matrix = (rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))) / np.sqrt(2)
        predictor = matrix @ rng.normal(size=columns) / np.sqrt(columns)
        counts = family == "poisson"
        response = (
            rng.poisson(np.exp(predictor / 2)) if counts else rng.binomial(1, expit(predictor))
        )
        return pd.DataFrame(matrix).add_prefix("x").assign(y=response)

    return table


@dataclass(frozen=True)
class GLM:
    """A regression of `response` on `columns`, with one prior for every coefficient."""

    response: str
    columns: list[str]
    family: str
    prior: str
    scale: float
    data: Data

    @classmethod
    def simulated(cls, rows: int, width: int, family: str, prior: str, scale: float) -> GLM:
        columns = [f"x{index}" for index in range(width)]
        return cls(
            "y", columns, family, prior, scale, simulate_correlated_columns(rows, width, family)
        )

    @property
    def formula(self) -> str:
        return f"{self.response} ~ {' + '.join(self.columns)}"

    def arrays(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        matrix = np.column_stack([np.ones(len(table)), table[self.columns]])
        return matrix, table[self.response].to_numpy()

    def model(self, table: pd.DataFrame) -> po.Model:
        priors = {"coefficients": getattr(po, self.prior)(0, self.scale)}
        return po.model(self.formula, table, family=self.family, priors=priors)

    def fit(self, table: pd.DataFrame, **options: Any) -> po.Fit:
        return po.fit(self.model(table), seed=1, progress=False, **options)

    def ours(self, repeats: int = 3, **options: Any) -> SamplingMeasurement:
        return measure_sampling(
            lambda table: get_draws(self.fit(table, **options)), self.data, repeats
        )

    def numpyro(self, repeats: int = 3) -> SamplingMeasurement:
        def model(matrix: Any, response: Any) -> None:
            from numpyro import distributions, sample

            prior = getattr(distributions, self.prior)(0.0, self.scale)
            predictor = matrix @ sample("beta", prior.expand([matrix.shape[1]]))
            if self.family == "poisson":
                from jax.numpy import exp

                sample("y", distributions.Poisson(exp(predictor)), obs=response)
            else:
                sample("y", distributions.Bernoulli(logits=predictor), obs=response)

        run = peers.build_numpyro_sampler(model, ["beta"])
        return measure_sampling(
            lambda table: run(*self.arrays(table)),
            self.data,
            repeats,
            warm_up=lambda table: run(*self.arrays(table), compile_only=True),
        )

    def pymc(self, repeats: int = 3) -> SamplingMeasurement:
        import pymc as pm

        def run(table: pd.DataFrame) -> np.ndarray:
            matrix, response = self.arrays(table)
            spread = {"sigma" if self.prior == "Normal" else "b": self.scale}
            with pm.Model() as model:
                beta = getattr(pm, self.prior)("beta", 0, **spread, shape=matrix.shape[1])
                predictor, observed = pm.Data("X", matrix) @ beta, pm.Data("response", response)
                if self.family == "poisson":
                    pm.Poisson("y", pm.math.exp(predictor), observed=observed)
                else:
                    pm.Bernoulli("y", logit_p=predictor, observed=observed)
            return peers.sample_with_nutpie(model, ["beta"])

        return measure_sampling(run, self.data, repeats)


@dataclass(frozen=True)
class Cars:
    """Speed on distance, under NIG(0, 100, 3, 100)."""

    data: Data

    def ours(self, repeats: int = 3) -> SamplingMeasurement:
        def run(table: pd.DataFrame) -> np.ndarray:
            model = po.model("speed ~ dist", table, priors=po.NIG(0, 100, 3, 100))
            return get_draws(po.fit(model, seed=1), ["Intercept", "dist", "sigma2"])

        return measure_sampling(run, self.data, repeats)

    def numpyro(self, repeats: int = 3) -> SamplingMeasurement:
        def model(dist: Any, speed: Any) -> None:
            from numpyro import distributions, sample

            sigma = sample("sigma2", distributions.InverseGamma(3.0, 100.0)) ** 0.5
            beta = sample("beta", distributions.Normal(0, 10 * sigma).expand([2]))
            sample("y", distributions.Normal(beta[0] + beta[1] * dist, sigma), obs=speed)

        run = peers.build_numpyro_sampler(model, ["beta", "sigma2"])
        return measure_sampling(
            lambda table: run(*table[["dist", "speed"]].to_numpy().T), self.data, repeats
        )

    def pymc(self, repeats: int = 3) -> SamplingMeasurement:
        import pymc as pm

        def run(table: pd.DataFrame) -> np.ndarray:
            with pm.Model() as model:
                dist, speed = (pm.Data(name, table[name].to_numpy()) for name in ("dist", "speed"))
                sigma = pm.math.sqrt(pm.InverseGamma("sigma2", 3, 100))
                beta = pm.Normal("beta", 0, 10 * sigma, shape=2)
                pm.Normal("y", beta[0] + beta[1] * dist, sigma, observed=speed)
            return peers.sample_with_nutpie(model, ["beta", "sigma2"])

        return measure_sampling(run, self.data, repeats)


def measure_logistic_peak_mib(rows: int) -> float:
    """The peak memory of a new process that makes a table of 20 columns, and fits it."""
    code = (
        "from benchmarks.problems import GLM\n"
        f"problem = GLM.simulated({rows}, 20, 'bernoulli', 'Normal', 2.5)\n"
        "problem.fit(problem.data(1)).summary()"
    )
    return run_in_new_process(code).peak_mib


CARS = Cars(load_example("cars", "dist"))
MTCARS = GLM("vs", ["mpg"], "bernoulli", "Laplace", 100.0, load_example("mtcars", "mpg"))
