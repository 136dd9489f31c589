"""Metropolis-within-Gibbs: a Normal random-walk step for each coordinate in turn."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.inference.context import SamplingContext
from posterity.inference.samplers.stepping import (
    ADAPTATION_INTERVAL,
    KernelSampler,
    TransitionKernel,
    compile_point_density,
    get_initial_gaussian,
)
from posterity.inference.settings import validate_positive_number

# On a Normal, steps of this many sds mix fastest, and 44% of them are accepted.
_OPTIMAL_STEP_SCALE = 2.4


class _MetropolisKernel(TransitionKernel):
    """`tuning` holds the proposal sd of each coordinate."""

    def __init__(
        self,
        context: SamplingContext,
        point: np.ndarray,
        tuning: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(context, point, tuning, rng)
        self.logp = compile_point_density(context)
        self.log_density = self.logp(self.point)

    def sweep(self, is_warmup: bool) -> float:
        point, size, accepted = self.point, len(self.point), 0
        proposals = (point + self.tuning * self.rng.standard_normal(size)).tolist()
        for index, exponential in enumerate(self.rng.standard_exponential(size).tolist()):
            current, point[index] = point[index], proposals[index]
            log_density = self.logp(point)
            if log_density + exponential > self.log_density:
                self.log_density, accepted = log_density, accepted + 1
            else:
                point[index] = current
        return accepted / size


class _AdaptiveMetropolisKernel(_MetropolisKernel):
    target_accept = 0.44

    def __init__(
        self,
        context: SamplingContext,
        point: np.ndarray,
        tuning: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(context, point, tuning, rng)
        self.acceptance_errors = np.zeros(len(point))
        self.sign_changes = np.ones(len(point))

    def adapt(self, history: np.ndarray, remaining: int) -> None:
        recent = history[-ADAPTATION_INTERVAL - 1 :]
        acceptance_errors = (recent[1:] != recent[:-1]).mean(axis=0) - self.target_accept
        # Shrink the adaptation only when the error changes sign, so a poor initial step converges.
        self.sign_changes += acceptance_errors * self.acceptance_errors < 0
        self.acceptance_errors = acceptance_errors
        self.tuning *= np.exp(math.pi * acceptance_errors / self.sign_changes)


@dataclass(frozen=True)
class MWG(KernelSampler):
    """Metropolis-within-Gibbs, with fixed steps. It mixes slowly if parameters are correlated.

    Parameters
    ----------
    scale
        The sd of every step, in logs for a positive parameter. By default, 2.4 times each
        parameter's sd given the others, at the mode.
    """

    name = "mwg"
    description = "Metropolis-within-Gibbs"
    kernel_class = _MetropolisKernel
    scale: float | None = None

    def __post_init__(self) -> None:
        if self.scale is not None:
            object.__setattr__(self, "scale", validate_positive_number("scale", self.scale))

    def get_initial_tuning(self, context: SamplingContext) -> np.ndarray:
        size = context.target.size
        if self.scale is not None:
            return np.full(size, self.scale)
        return _OPTIMAL_STEP_SCALE / np.linalg.norm(
            get_initial_gaussian(context).solve(np.eye(size)), axis=0
        )


@dataclass(frozen=True)
class AMWG(MWG):
    """Adaptive Metropolis-within-Gibbs (Roberts and Rosenthal 2009, JCGS 18(2)).

    After each batch of warm-up, each step's log size moves towards 44% acceptance. The moves are
    larger than the paper's 0.01, which is meant for adaptation that never ends.

    Parameters
    ----------
    scale
        The sd of every first step, as for `MWG`.
    """

    name = "amwg"
    description = "adaptive Metropolis-within-Gibbs"
    kernel_class = _AdaptiveMetropolisKernel
