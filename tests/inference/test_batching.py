"""The batched density equals PyMC's at each point."""

import numpy as np
import pymc as pm
import pytensor
import pytest
from pytensor.compile.mode import Mode

from posterity.inference.pymc_target import PyMCTarget
from posterity.inference.pytensor import batching, density

X = np.random.default_rng(0).normal(size=12)
COUNTS = np.arange(12) % 4


def add_mixture():
    pm.NormalMixture("y", pm.Dirichlet("w", [1, 1]), pm.Normal("m", shape=2), 1, observed=50 * X)


def add_softmax():
    slopes = pm.ZeroSumNormal("slopes", shape=4)
    pm.Categorical("y", pm.math.softmax(X[:, None] * slopes, axis=1), observed=COUNTS)


def add_gaussian_process():
    kernel = pm.gp.cov.ExpQuad(1, pm.InverseGamma("length", 5, 5))
    pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", X[:, None], X, pm.HalfNormal("sigma"))


def add_partly_fixed_means():
    means = pm.math.concatenate([np.array([0.5]), pm.Normal("free", shape=3)])
    pm.Normal("y", means[COUNTS], observed=X)


def build_test_case(build):
    with pm.Model() as model:
        build()
    target = PyMCTarget(model, np.random.default_rng(0))
    points = np.random.default_rng(1).normal(size=(3, target.size))
    logp = model.compile_logp(mode=Mode("py", "stabilize"))
    ends = np.cumsum([np.prod(shape, dtype=int) for shape in target.density.graph.shapes])

    def split_point(point):
        parts = zip(
            model.value_vars, np.split(point, ends), target.density.graph.shapes, strict=False
        )
        return {variable.name: part.reshape(shape) for variable, part, shape in parts}

    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return points, [float(logp(split_point(point))) for point in points], target


@pytest.mark.parametrize(
    "build", [add_mixture, add_softmax, add_gaussian_process, add_partly_fixed_means]
)
def test_batched_density_matches_pymc_without_compiling(build, monkeypatch):
    for module in (batching, density):
        monkeypatch.setattr(module, "build_looped_function", lambda *_: pytest.fail("compiled"))
    points, expected, target = build_test_case(build)
    values, gradients = target.density.logp_and_gradient(points)
    assert values == pytest.approx(expected)
    assert target.density.logp(points) == pytest.approx(expected)
    step = 1e-6 * np.arange(1, target.size + 1)
    difference = target.density.logp(points + step) - target.density.logp(points - step)
    assert 2 * gradients @ step == pytest.approx(difference, rel=1e-5)


@pytest.mark.slow
def test_unbatchable_graph_is_compiled(monkeypatch):
    def raise_not_implemented(*_):
        raise NotImplementedError

    monkeypatch.setattr(density, "build_batched_function", raise_not_implemented)
    points, expected, target = build_test_case(add_mixture)
    assert target.density.logp(points) == pytest.approx(expected)
