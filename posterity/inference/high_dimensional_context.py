"""Sampling context for models with too many parameters for a mode search or a proposal."""

from functools import cached_property

import numpy as np

from posterity.inference.context import SamplingContext
from posterity.inference.mode_search import Modes
from posterity.inference.transforms import Gaussian, ParameterTransform

_MAX_LOG_DENSITY_GAP = 15.0


class HighDimensionalContext(SamplingContext):
    """Initialises NUTS from approximations whose scale matrices cover the leading parameters
    only.
    """

    @cached_property
    def modes(self) -> Modes:
        return Modes([], np.array([]), f"it has {self.target.size:,} parameters to sample")

    @cached_property
    def _initial_approximations(self) -> list[Gaussian]:
        """The approximations with non-negligible density. Chains cycle through them for R-hat."""
        target = self.target
        starts = target.get_initial_approximations(
            self.settings.chains, self.settings.create_rng("modes")
        )
        gaussians = [
            approximation.change_coordinates(
                target.search_transform, ParameterTransform.identity(target.size)
            )
            for approximation in starts
        ]
        if len(gaussians) == 1:
            return gaussians
        log_densities = target.density.logp(
            np.array([approximation.mean for approximation in gaussians])
        )
        return [
            gaussians[index]
            for index in np.argsort(-log_densities)
            if log_densities[index] >= log_densities.max() - _MAX_LOG_DENSITY_GAP
        ]

    @cached_property
    def preconditioner(self) -> np.ndarray:
        scale_matrix = self._initial_approximations[0].scale_matrix
        return scale_matrix[: scale_matrix.shape[1]]

    def draw_initial_points(self, rng: np.random.Generator, width: float = 1.5) -> np.ndarray:
        points = []
        for chain in range(self.settings.chains):
            gaussian = self._initial_approximations[chain % len(self._initial_approximations)]
            size, leading_count = gaussian.scale_matrix.shape
            point = gaussian.unstandardize(width * rng.uniform(-1, 1, (leading_count,)))
            point[leading_count:] += rng.standard_normal(size - leading_count)
            init = self.settings.init
            points.append(self.target.apply_initial_values(point, init[chain]) if init else point)
        if not (is_finite := np.isfinite(self.target.density.logp(np.array(points)))).all():
            raise self._build_initialization_error(int(is_finite.argmin()))
        return np.array(points)
