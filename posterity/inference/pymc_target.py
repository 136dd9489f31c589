"""The target for a user's PyMC model, whose scales and modes are unknown."""

import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor
from pymc.initial_point import make_initial_point_expression
from pymc.pytensorf import compile as compile_random

from posterity.diagnostics.chains import Chains, Variable
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.inference.pytensor.density import BUILD_LOCK, Density, Graph
from posterity.inference.target import LabeledDraws, Target
from posterity.inference.transforms import Gaussian, ParameterTransform

_MAX_MONITORED_DETERMINISTIC_SIZE = 100
# At 300 sds, a t(4) log density has dropped by 25 nats, and an exponential one by 300.
_TAIL_PROBE_SDS, _MAX_HEAVY_TAIL_DROP = 300, 30


class PyMCTarget(Target):
    is_unimodal = False
    has_initial_approximations = False

    def __init__(self, model: Any, rng: np.random.Generator) -> None:
        if not model.free_RVs:
            raise PosterityError("The PyMC model has no free variable, so nothing can be sampled.")
        if discrete := [variable.name for variable in model.discrete_value_vars]:
            raise PosterityError(
                f"{format_list(discrete)} is discrete, and samplers need continuous parameters. "
                "Sum it out (pm.Mixture does), or use pm.sample and then po.diagnose. Missing "
                "counts among the observations are discrete too: drop those rows."
            )
        self.model = model
        with _disable_compilation():
            support = self._compile_initial_point("support_point", rng)()
        self._support = _flatten_values(support)
        named_variables = [*model.free_RVs, *model.deterministics]
        graph = Graph(model, [np.shape(value) for value in support], named_variables)
        if not all(
            isinstance(variable.get_value(borrow=True), np.ndarray) for variable in graph.shared
        ):
            raise PosterityError(
                "The PyMC model's density is random, as with pm.Minibatch or pm.Simulator, so it "
                "cannot be sampled by MCMC. Give it all of the data."
            )
        self.density = Density(graph, [variable.get_value() for variable in graph.shared])
        self.search_transform = self.proposal_transform = ParameterTransform.identity(graph.size)
        self.evaluation_cost_ns = 20.0 * graph.get_max_axis_length(self.density.data)
        examples = self.density.compute_variables(self._support[None])
        self.variables = [
            self._build_variable(variable.name, example.shape[1:])
            for variable, example in zip(named_variables, examples, strict=True)
        ]

    def _compile_initial_point(self, strategy: str, rng: np.random.Generator) -> Any:
        values = make_initial_point_expression(
            free_rvs=self.model.free_RVs,
            rvs_to_transforms=self.model.rvs_to_transforms,
            initval_strategies=self.model.rvs_to_initial_values if strategy != "prior" else {},
            default_strategy=strategy,
            return_transformed=True,
        )
        return compile_random([], values, random_seed=int(rng.integers(2**63)))

    def _build_variable(self, name: str, shape: tuple[int, ...]) -> Variable:
        dims = self.model.named_vars_to_dims.get(name) or [None] * len(shape)
        coordinates = {}
        for axis, (dim, length) in enumerate(zip(dims, shape, strict=True)):
            coordinate_values = self.model.coords.get(dim)
            dim = f"{name}_dim_{axis}" if dim is None or dim in coordinates else dim
            coordinates[dim] = list(
                range(length) if coordinate_values is None else coordinate_values
            )
        return Variable(name, coordinates)

    def get_initial_approximations(self, count: int, rng: np.random.Generator) -> list[Gaussian]:
        means = self._support + rng.uniform(-2, 2, (count, self.size))
        means[0] = self._support
        try:
            with _disable_compilation():
                draw = self._compile_initial_point("prior", rng)
                for row in range(1, count):
                    if row % 4:
                        means[row] = _flatten_values(draw())
        except NotImplementedError:
            pass  # An improper prior gives no draws, so the jittered points remain.
        return [Gaussian(mean, 0.1 * np.eye(self.size)) for mean in means]

    def with_tail_transform(self, modes: list[Gaussian]) -> Target | None:
        """Detect heavy tails by evaluating the density far along each axis, as priors are
        unknown.
        """
        mean, sds = modes[0].mean, np.linalg.norm(modes[0].scale_matrix, axis=1)
        offsets = _TAIL_PROBE_SDS * np.vstack([np.zeros(self.size), np.diag(sds), -np.diag(sds)])
        log_densities = self.density.logp(mean + offsets)
        is_heavy_tailed = (
            log_densities[1:].reshape(2, -1).max(axis=0) > log_densities[0] - _MAX_HEAVY_TAIL_DROP
        )
        sinh_parameters = {
            int(index): (mean[index], 2 * sds[index]) for index in np.flatnonzero(is_heavy_tailed)
        }
        return (
            self._with_proposal_transform(
                replace(self.proposal_transform, sinh_parameters=sinh_parameters)
            )
            if sinh_parameters
            else None
        )

    def draw_jittered_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` points jittered around PyMC's initial point."""
        return self._support + rng.uniform(-1, 1, (count, self.size)) * rng.random((count, 1))

    def apply_initial_values(self, point: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
        model, point = self.model, point.copy()
        names = [variable.name for variable in model.free_RVs]
        for name in values.keys() - names:
            raise build_unknown_name_error("variable in init", name, names)
        start = 0
        for index, variable in enumerate(model.free_RVs):
            end = start + int(np.prod(self.density.graph.shapes[index]))
            if variable.name in values:
                point[start:end] = self._transform_value(variable, values[variable.name], point)
            start = end
        return point

    def _transform_value(self, variable: Any, value: Any, point: np.ndarray) -> np.ndarray:
        # A bound may depend on other variables, so the transform needs their values.
        current = [values[0] for values in self.density.compute_variables(point[None])]
        shape = np.shape(current[self.model.free_RVs.index(variable)])
        try:
            value = pytensor.tensor.as_tensor(np.broadcast_to(value, shape).copy())
        except ValueError:
            raise PosterityError(f"The init of {variable.name} must have shape {shape}.") from None
        if transform := self.model.rvs_to_transforms[variable]:
            value = transform.forward(value, *variable.owner.inputs)
        with _disable_compilation():
            function = pytensor.function(self.model.free_RVs, value, on_unused_input="ignore")
            return np.ravel(function(*current[: len(self.model.free_RVs)]))

    def constrain_draws(
        self, points: np.ndarray, stats: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> LabeledDraws:
        arrays = self.density.compute_variables(points.reshape(-1, self.size))
        shaped = (array.reshape(*points.shape[:2], *array.shape[1:]) for array in arrays)
        return Chains.from_arrays(dict(zip(self.variables, shaped, strict=True)), stats), {}

    def get_monitored_labels(self, chains: Chains) -> list[str]:
        """Return the free variables, and the small deterministics that are not near constant."""
        count = len(self.model.free_RVs)
        groups = chains.group_labels()
        labels = [label for group in groups[:count] for label in group]
        distinct_count = len(np.unique(chains[labels[0]]))
        for group in groups[count:]:
            if len(group) <= _MAX_MONITORED_DETERMINISTIC_SIZE:
                labels += [
                    label for label in group if len(np.unique(chains[label])) > distinct_count / 2
                ]
        return labels


@contextmanager
def _disable_compilation() -> Iterator[None]:
    """Use PyTensor's Python mode, for functions that run too few times to repay compilation."""
    # PyTensor may warn that its C code has no BLAS, and a prior's draws may overflow.
    quiet = warnings.catch_warnings(action="ignore")
    with BUILD_LOCK, pytensor.config.change_flags(mode="FAST_COMPILE"), quiet:
        yield


def _flatten_values(values: list[Any]) -> np.ndarray:
    return np.concatenate([np.ravel(value) for value in values], dtype=float)
