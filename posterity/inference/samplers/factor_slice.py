"""Slice sampling (Neal 2003, Annals of Statistics 31(3)) along the posterior's principal axes."""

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
from posterity.inference.transforms import Gaussian

_MAX_STEP_OUT_WIDTHS = 100
# In sds. On a Normal, an interval of about this width needs the fewest evaluations.
_INITIAL_WIDTH = 4.0
_MIN_HISTORY = 100
_DRAWS_PER_FACTOR = 4
# With tuned widths, shrinking a wide interval takes half the evaluations of stepping out. Some
# sweeps still step out, to cross heavy tails.
_SHRINK_ONLY_WIDTHS = 4
_STEP_OUT_PROBABILITY = 0.05


class _FactorSliceKernel(TransitionKernel):
    """Each row of `tuning` is a direction, whose norm is the initial interval width."""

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
        self.initial_factors = tuning
        self.expansions, self.contractions = [0] * len(point), [0] * len(point)

    def sweep(self, is_warmup: bool) -> float:
        uniform, size = self.rng.random, len(self.point)
        should_step_out = is_warmup or uniform() < _STEP_OUT_PROBABILITY
        for index, log_drop in enumerate(self.rng.standard_exponential(size).tolist()):
            level, left = self.log_density - log_drop, -uniform()
            if should_step_out:
                self._shrink_interval(index, level, *self._step_out(index, level, left))
            else:
                self._shrink_interval(
                    index, level, _SHRINK_ONLY_WIDTHS * left, _SHRINK_ONLY_WIDTHS * (left + 1)
                )
        return 1.0

    def _step_out(self, index: int, level: float, left: float) -> tuple[float, float]:
        point, factor, logp, right = self.point, self.tuning[index], self.logp, left + 1
        # Splitting the limit between the two sides at random keeps the update reversible.
        leftmost = left - int(_MAX_STEP_OUT_WIDTHS * self.rng.random())
        while left > leftmost + 0.5 and logp(point + left * factor) >= level:
            left -= 1
        while (
            right < leftmost + _MAX_STEP_OUT_WIDTHS - 0.5 and logp(point + right * factor) >= level
        ):
            right += 1
        self.expansions[index] += round(right - left) - 1
        return left, right

    def _shrink_interval(self, index: int, level: float, left: float, right: float) -> None:
        point, factor, logp, uniform = self.point, self.tuning[index], self.logp, self.rng.random
        while True:
            offset = left + (right - left) * uniform()
            candidate = point + offset * factor
            if (log_density := logp(candidate)) >= level:
                self.point, self.log_density = candidate, log_density
                return
            left, right = (offset, right) if offset < 0 else (left, offset)
            self.contractions[index] += 1

    def adapt(self, history: np.ndarray, remaining: int) -> None:
        expansions, contractions = np.add([self.expansions, self.contractions], 1)
        self.tuning *= (2 * expansions / (expansions + contractions))[:, None]
        self.expansions, self.contractions = [0] * len(self.point), [0] * len(self.point)
        # Update the factors when the history doubles, if iterations remain to tune the widths.
        if (
            len(history) >= _MIN_HISTORY
            and (len(history) // ADAPTATION_INTERVAL).bit_count() == 1
            and remaining
        ):
            self._update_factors(history[len(history) // 2 :])

    def _update_factors(self, points: np.ndarray) -> None:
        """Estimate the covariance relative to the initial factors, so that thin ridges are
        resolved.
        """
        standard = Gaussian(points.mean(axis=0), self.initial_factors.T).standardize(points)
        sds = standard.std(axis=0)
        if (sds > 0).all() and np.isfinite(sds).all():
            # The initial factors count as a few draws, which keeps a short history at full rank.
            weight = _DRAWS_PER_FACTOR * len(sds)
            rows = np.vstack([standard, np.diag(sds) * np.sqrt(weight)])
            self.tuning = _compute_factors(
                rows / np.sqrt(len(points) + weight) @ self.initial_factors
            )


def _compute_factors(rows: np.ndarray) -> np.ndarray:
    """Return the principal axes of R'R for R = `rows`, computed on the correlation scale."""
    sds = np.linalg.norm(rows, axis=0)
    _, singular_values, axes = np.linalg.svd(rows / sds, full_matrices=False)
    return _INITIAL_WIDTH * singular_values[:, None] * axes * sds


@dataclass(frozen=True)
class AFSS(KernelSampler):
    """The automated factor slice sampler (Tibbits, Groendyke, Haran and Liechty 2014, JCGS 23(2)).

    Warm-up aligns the directions with the eigenvectors of the draws' correlation matrix, and tunes
    each interval's width so that it expands as often as it contracts.
    """

    name = "afss"
    description = "automated factor slice sampling"
    kernel_class = _FactorSliceKernel
    default_tune = 500

    def get_initial_tuning(self, context: SamplingContext) -> np.ndarray:
        return _compute_factors(get_initial_gaussian(context).scale_matrix.T)
