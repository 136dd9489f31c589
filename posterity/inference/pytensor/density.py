"""A PyMC model's log density as a vectorised function of many points, without compilation."""

import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache, cached
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, graph_replace, rewrite_graph
from pytensor.graph.rewriting.basic import in2out
from pytensor.graph.traversal import ancestors, graph_inputs

from posterity.inference.pytensor.batching import (
    BatchedFunction,
    build_batched_function,
    build_looped_function,
)
from posterity.models.graph_spec import GraphSpec
from posterity.models.kernels.op import KernelOp

# Intermediate arrays of this many numbers stay in cache.
_VALUES_PER_BATCH = 2**16
BUILD_LOCK = threading.RLock()
"""Held while graphs are built or compiled, which switches PyTensor's global flags."""


class Graph:
    """A model's graphs over one flat vector of unconstrained values, with its data as inputs."""

    def __init__(
        self, model: Any, shapes: Sequence[tuple[int, ...]], output_variables: Sequence[Any] = ()
    ):
        logp = model.logp()
        outputs = [logp, *model.replace_rvs_by_values(list(output_variables))]
        self.shared = [v for v in graph_inputs(outputs) if isinstance(v, SharedVariable)]
        self.inputs = [variable.type(name=variable.name) for variable in self.shared]
        self.shapes = list(shapes)
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in shapes])
        self.size = int(ends[-1])
        self.point = pt.vector("point", shape=(self.size,), dtype="float64")
        replacements = dict(zip(self.shared, self.inputs, strict=True))
        for value, shape, start, end in zip(
            model.value_vars, shapes, [0, *ends], ends, strict=False
        ):
            part = self.point[start:end] if shape else self.point[start]
            replacements[value] = (part.reshape(shape) if len(shape) > 1 else part).astype(
                value.dtype
            )
        logp, *self.output_variables = graph_replace(outputs, replacements, strict=False)
        # Stabilise before differentiating, or the gradient is wrong for logits above 37.
        logp = rewrite_graph(
            logp, include=(), custom_rewrite=in2out(local_check_parameter_to_ninf_switch)
        )
        self.logp = rewrite_graph(logp, include=("canonicalize", "stabilize"))
        variables = list(ancestors([self.logp]))
        self.has_kernel = any(v.owner and isinstance(v.owner.op, KernelOp) for v in variables)
        self._constant_shapes = [np.shape(v.data) for v in variables if isinstance(v, Constant)]
        self._functions: dict[str, BatchedFunction] = {}
        # PyTensor functions own their buffers, so they are not thread-safe.
        self._lock = threading.Lock()

    def get_max_axis_length(self, data: Sequence[np.ndarray]) -> int:
        """Return the longest axis of any array, which estimates the size of the intermediates."""
        shapes = [(self.size,), *self._constant_shapes, *map(np.shape, data)]
        return max(length for shape in shapes for length in shape)

    def evaluate(self, name: str, points: np.ndarray, data: Sequence[Any]) -> list[np.ndarray]:
        """Evaluate the outputs called `name` ("logp", "gradient" or "variables") at `points`."""
        with self._lock, np.errstate(all="ignore"):
            if name not in self._functions:
                with BUILD_LOCK:
                    self._functions[name] = self._build_function(self._get_outputs(name), data)
            return self._functions[name](points, *data)

    def _build_function(self, outputs: list[Any], data: Sequence[Any]) -> BatchedFunction:
        try:
            function = build_batched_function(self.point, self.inputs, outputs)
            if self.output_variables:
                function(np.zeros((2, self.size)), *data)
        except ValueError, TypeError, IndexError, NotImplementedError:
            # A user's graph may hold any Op, and PyTensor does not batch them all.
            if not self.output_variables:
                raise
            return build_looped_function(self.point, self.inputs, outputs)
        return function

    def _get_outputs(self, name: str) -> list[Any]:
        if name == "gradient":
            return [self.logp, pytensor.grad(self.logp, self.point)]
        return [self.logp] if name == "logp" else self.output_variables


@dataclass(frozen=True, eq=False)
class Density:
    """A graph bound to one data set. Points are (count, size); a non-finite density is -inf."""

    graph: Graph
    data: Sequence[np.ndarray]

    @cached_property
    def batch_size(self) -> int:
        # A kernel tiles the rows itself.
        max_axis_length = 16 if self.graph.has_kernel else self.graph.get_max_axis_length(self.data)
        return max(1, _VALUES_PER_BATCH // max_axis_length)

    def logp(self, points: np.ndarray) -> np.ndarray:
        return _replace_non_finite(self._evaluate_in_batches("logp", points)[0])

    def logp_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self._evaluate_in_batches("gradient", points)
        return _replace_non_finite(values), gradients

    def compute_variables(self, points: np.ndarray) -> list[np.ndarray]:
        """Return the constrained values of `graph.output_variables`, each with a leading batch
        axis.
        """
        return self._evaluate_in_batches("variables", points)

    def _evaluate_in_batches(self, name: str, points: np.ndarray) -> list[np.ndarray]:
        points = np.ascontiguousarray(points, dtype=float)
        batches = [
            self.graph.evaluate(name, points[start : start + self.batch_size], self.data)
            for start in range(0, len(points), self.batch_size)
        ]
        return [np.concatenate(output) for output in zip(*batches, strict=True)]


def build_density(spec: GraphSpec) -> Density:
    """Return the density of `spec`, reusing the cached graph of the same structure."""
    with BUILD_LOCK:
        graph, data = _build_graph(spec), spec.data
    return Density(
        graph,
        [data[str(variable.name)].astype(variable.dtype, copy=False) for variable in graph.inputs],
    )


def _get_structure(spec: GraphSpec) -> Hashable:
    return spec.structure


@cached(LRUCache(64), key=_get_structure)
def _build_graph(spec: GraphSpec) -> Graph:
    model = spec.build_pymc_model()
    graph = Graph(model, [variable.type.shape for variable in model.free_RVs])
    graph.shared = []  # or the cache would keep the first data set alive
    return graph


def _replace_non_finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, -np.inf)
