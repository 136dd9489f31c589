"""Base classes of samplers that advance one chain at a time with a local transition kernel."""

import math
import threading
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from cachetools import LRUCache, cached

from posterity.inference.context import SamplingContext
from posterity.inference.sampler_info import SamplerInfo
from posterity.inference.samplers.base import Sampler, SamplerResult
from posterity.inference.transforms import Gaussian

if TYPE_CHECKING:
    from posterity.inference.pytensor.density import Graph

ADAPTATION_INTERVAL = 25
"""Warm-up iterations between adaptations."""


class TransitionKernel(ABC):
    """One chain over unconstrained points. Each adapts separately, to keep chains independent."""

    def __init__(
        self,
        context: SamplingContext,
        point: np.ndarray,
        tuning: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.point, self.tuning, self.rng = point.copy(), tuning.copy(), rng

    @abstractmethod
    def sweep(self, is_warmup: bool) -> float:
        """Update every coordinate once, and return the acceptance rate."""

    def adapt(self, history: np.ndarray, remaining: int) -> None:
        """Update `tuning` from the warm-up `history` (iterations, size), with `remaining` to go."""
        return


@dataclass(frozen=True)
class KernelSampler(Sampler):
    """A sampler with one `TransitionKernel` per chain. Adaptation ends with warm-up."""

    kernel_class: ClassVar[type[TransitionKernel]]
    default_tune: ClassVar[int] = 1000

    @abstractmethod
    def get_initial_tuning(self, context: SamplingContext) -> np.ndarray: ...

    def sample(self, context: SamplingContext) -> SamplerResult:
        settings = context.settings
        tunings = [self.get_initial_tuning(context)] * settings.chains
        starts = context.draw_initial_points(settings.create_rng("starts"), width=2.5)
        tune = self.default_tune if settings.tune is None else settings.tune
        return self._sample_chains(context, starts, tunings, tune)

    def resume(self, context: SamplingContext, previous: SamplerInfo) -> SamplerResult:
        starts, tunings = (np.array(previous.state[name]) for name in ("points", "tunings"))
        return self._sample_chains(context, starts, list(tunings), 0)

    def _sample_chains(
        self,
        context: SamplingContext,
        starts: np.ndarray,
        tunings: list[np.ndarray],
        tune: int,
    ) -> SamplerResult:
        settings, (chains, size) = context.settings, starts.shape
        streams = settings.create_rng(self.name).spawn(chains)
        kernels = [
            self.kernel_class(context, *arguments)
            for arguments in zip(starts, tunings, streams, strict=True)
        ]
        warmup = np.empty((chains, tune, size))
        points = np.empty((chains, settings.draws, size))
        rates = np.zeros((chains, settings.draws))
        total = tune + settings.draws * settings.thin
        for chain, kernel in enumerate(kernels):
            for iteration in range(1, total + 1):
                rate = kernel.sweep(iteration <= tune)
                if iteration > tune:
                    draw = (iteration - tune - 1) // settings.thin
                    points[chain, draw] = kernel.point
                    rates[chain, draw] += rate / settings.thin
                else:
                    warmup[chain, iteration - 1] = kernel.point
                if iteration % ADAPTATION_INTERVAL == 0:
                    context.progress.update("Sampling", (chain + iteration / total) / chains)
                    if iteration <= tune:
                        kernel.adapt(warmup[chain, :iteration], tune - iteration)
        state = {
            "points": points[:, -1].tolist(),
            "tunings": [kernel.tuning.tolist() for kernel in kernels],
        }
        return SamplerResult.from_points(
            self, context, points, warmup=warmup, stats={"acceptance_rate": rates}, state=state
        )


def get_initial_gaussian(context: SamplingContext) -> Gaussian:
    """Return the Gaussian at the main mode, to scale initial steps; standard Normal if none."""
    if context.modes.failure_reason or not context.unconstrained_modes:
        return Gaussian(np.zeros(context.target.size), np.eye(context.target.size))
    return context.unconstrained_modes[0]


def compile_point_density(context: SamplingContext) -> Callable[[np.ndarray], float]:
    """Return the compiled log density of one point, about 100 times faster than a batch of one."""
    density = context.target.density
    context.progress.update("Compiling the model")
    data = tuple(np.array(array, order="C") for array in density.data)
    compiled = _compile_logp(density.graph)
    # numba warns of caching and of memory layouts, neither of which a user can change.
    with warnings.catch_warnings(action="ignore"):
        compiled(np.zeros(context.target.size), *data)

    def logp(point: np.ndarray) -> float:
        try:
            value = float(compiled(point, *data)[0])
        except np.linalg.LinAlgError:
            return -math.inf
        return value if value < math.inf else -math.inf

    return logp


@cached(LRUCache(32), lock=threading.Lock())
def _compile_logp(graph: Graph) -> Any:
    import pytensor

    import posterity.models.kernels.op_numba  # noqa: F401

    inputs = [graph.point, *graph.inputs]
    return pytensor.function(inputs, [graph.logp], mode="NUMBA", on_unused_input="ignore").vm.jit_fn
