"""Regressions with many rows or many columns."""

from collections.abc import Iterator

from benchmarks.harness import Row, build_ess_row
from benchmarks.problems import GLM

_NUMPYRO = "NumPyro, compiled"


def run() -> Iterator[Row]:
    for family, name in (("bernoulli", "Logistic"), ("poisson", "Poisson")):
        for rows, target in ((10_000, 25), (100_000, 50)):
            problem = GLM.simulated(rows, 20, family, "Normal", 2.5)
            peer = {_NUMPYRO: problem.numpyro(1)}
            yield build_ess_row(f"{name}, {rows:,} x 20", problem.ours(), peer, target)
    wide = GLM.simulated(2_000, 100, "bernoulli", "Laplace", 1.0)
    both = {_NUMPYRO: wide.numpyro(1), "PyMC with nutpie": wide.pymc(1)}
    yield build_ess_row("Logistic, 2,000 x 100, Laplace priors", wide.ours(1), both, 2)
