"""Each family against Bambi and NumPyro, under the same explicit priors."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

import posterity as po
from benchmarks import peers
from benchmarks.harness import Row, SamplingMeasurement, build_ess_row, get_draws, measure_sampling
from posterity.models.families import FAMILIES

SIZES = ((300, 5), (10_000, 20))
# Each of a family's own parameters has a Gamma prior, with this shape and rate.
OWN = {"sigma": (2.0, 1.0), "nu": (2.0, 0.1), "phi": (2.0, 0.2)}
_IN_BAMBI = {
    "student_t": ("t", "identity", ["sigma", "nu"]),
    "bernoulli": ("bernoulli", "probit", []),
    "binomial": ("binomial", "logit", []),
    "poisson": ("poisson", "log", []),
    "negative_binomial": ("negativebinomial", "log", ["alpha"]),
    "gamma": ("gamma", "log", ["alpha"]),
    "beta": ("beta", "logit", ["kappa"]),
}


def run() -> Iterator[Row]:
    for rows, columns in SIZES:
        for family, (_, link, _) in _IN_BAMBI.items():
            data = partial(simulate_table, family, rows, columns)
            work = f"{family}, {link} link, {rows:,} x {columns}"
            repeats = 5 if rows < 1000 else 1
            mine = measure_sampling(partial(sample_posterity, family), data, 5)
            target = 25 if family == "poisson" and rows > 1000 else 2
            yield build_ess_row(
                work, mine, {"NumPyro, compiled": measure_numpyro(family, data, repeats)}, target
            )
            # Bambi keeps nothing between fits but its caches, which a few rows warm as well.
            theirs = measure_sampling(
                partial(sample_bambi, family), data, 1, lambda t, f=family: sample_bambi(f, t[:300])
            )
            yield build_ess_row(work, mine, {"Bambi": theirs}, 10)


def simulate_table(family: str, rows: int, columns: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=(rows, columns - 1)) + 0.5 * rng.normal(size=(rows, 1))
    eta = 0.5 + matrix @ rng.normal(0, 0.5 / np.sqrt(columns), columns - 1)
    trials = rng.integers(1, 20, rows)
    response = {
        "student_t": lambda: eta + rng.standard_t(4, rows),
        "bernoulli": lambda: (eta > rng.normal(size=rows)) * 1,
        "binomial": lambda: rng.binomial(trials, expit(eta)),
        "poisson": lambda: rng.poisson(np.exp(eta)),
        "negative_binomial": lambda: rng.poisson(rng.gamma(3, np.exp(eta) / 3)),
        "gamma": lambda: rng.gamma(3, np.exp(eta) / 3),
        "beta": lambda: rng.beta(12 * expit(eta), 12 * expit(-eta)),
    }[family]()
    return pd.DataFrame(matrix).add_prefix("x").assign(y=response, n=trials)


def _get_predictor_names(table: pd.DataFrame) -> list[str]:
    return [name for name in table if name.startswith("x")]


def sample_posterity(family: str, table: pd.DataFrame) -> np.ndarray:
    left = "y | trials(n)" if family == "binomial" else "y"
    priors: dict[str, Any] = {label: po.Gamma(*OWN[label]) for label in FAMILIES[family].parameters}
    priors["coefficients"] = po.Normal(0, 2.5)
    formula, link = f"{left} ~ {' + '.join(_get_predictor_names(table))}", _IN_BAMBI[family][1]
    model = po.model(formula, table, family=family, link=link, priors=priors)
    return get_draws(po.fit(model, seed=1, progress=False))


def sample_bambi(family: str, table: pd.DataFrame) -> np.ndarray:
    from bambi import Prior

    name, link, parameters = _IN_BAMBI[family]
    labels = ["Intercept", *_get_predictor_names(table)]
    priors = {label: Prior("Normal", mu=0, sigma=2.5) for label in labels}
    for theirs, label in zip(parameters, FAMILIES[family].parameters, strict=True):
        priors[theirs] = Prior("Gamma", alpha=OWN[label][0], beta=OWN[label][1])
    formula = f"{'p(y, n)' if family == 'binomial' else 'y'} ~ {' + '.join(labels[1:])}"
    options = {"family": name, "link": link, "priors": priors, "center_predictors": False}
    return peers.sample_with_bambi(formula, table, [*labels, *parameters], **options)


def measure_numpyro(
    family: str, data: Callable[[int], pd.DataFrame], repeats: int
) -> SamplingMeasurement:
    parameters = FAMILIES[family].parameters

    def model(matrix: Any, y: Any, trials: Any) -> None:
        import jax
        import numpyro
        import numpyro.distributions as dist

        eta = matrix @ numpyro.sample("beta", dist.Normal(0, 2.5).expand([matrix.shape[1]]))
        a, b, *_ = (
            *(numpyro.sample(label, dist.Gamma(*OWN[label])) for label in parameters),
            None,
            None,
        )
        likelihood = {
            "student_t": lambda: dist.StudentT(b, eta, a),
            "bernoulli": lambda: dist.Bernoulli(jax.scipy.special.ndtr(eta)),
            "binomial": lambda: dist.Binomial(trials, logits=eta),
            "poisson": lambda: dist.Poisson(jax.numpy.exp(eta)),
            "negative_binomial": lambda: dist.NegativeBinomial2(jax.numpy.exp(eta), a),
            "gamma": lambda: dist.Gamma(a, a * jax.numpy.exp(-eta)),
            "beta": lambda: dist.BetaProportion(jax.nn.sigmoid(eta), a),
        }[family]()
        numpyro.sample("y", likelihood, obs=y)

    def arrays(seed: int) -> tuple[np.ndarray, ...]:
        table = data(seed)
        matrix = np.column_stack([np.ones(len(table)), table[_get_predictor_names(table)]])
        return matrix, table["y"].to_numpy(), table["n"].to_numpy()

    sample = peers.build_numpyro_sampler(model, ["beta", *parameters])
    return measure_sampling(
        lambda arguments: sample(*arguments),
        arrays,
        repeats,
        lambda arguments: sample(*arguments, compile_only=True),
    )
