"""Fits the Gaussian approximation of a model with latent walks, and weights its draws."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity._utils.parallel import map_in_threads
from posterity._utils.progress import Progress
from posterity.inference.mode_search import MAX_LOG_MASS_GAP, Modes, find_modes
from posterity.inference.target import ModelTarget
from posterity.inference.transforms import Gaussian
from posterity.models.walks.gaussian_approximation import GaussianApproximation, ParameterDraws
from posterity.models.walks.latent import LatentWalks

type NormalSource = Callable[[slice], np.ndarray]
"""Maps a slice of a batch to its standard normals, of shape (normal_count, points)."""

_MAX_ITERATIONS = 10
_MAX_STARTS = 6
_FINITE_DIFFERENCE_STEP = 1e-4


class ApproximateTarget(ModelTarget):
    """The posterior under a `GaussianApproximation`. Adding `compute_log_weights` makes it
    exact.
    """

    model: GaussianApproximation
    previous_modes: list[Gaussian] | None = None
    """The modes of the previous iteration's approximation, used as initial points."""

    @property
    def path_evaluation_cost_ns(self) -> float:
        """The cost of drawing and weighting one path, which takes several Kalman filter passes."""
        return 6 * self.evaluation_cost_ns

    def get_initial_approximations(self, count: int, rng: np.random.Generator) -> list[Gaussian]:
        return self.previous_modes or super().get_initial_approximations(
            min(count, _MAX_STARTS), rng
        )

    def get_parameter_values(self, points: np.ndarray) -> ParameterDraws:
        """Map unconstrained `points` of shape (count, size) to constrained values by label."""
        return dict(zip(self.labels, self.natural_transform.to_transformed(points).T, strict=True))

    def compute_log_weights(self, points: np.ndarray, normal_source: NormalSource) -> np.ndarray:
        """Return the log importance weight of the path that `normals` gives at each point."""

        def compute_chunk(chunk: slice) -> np.ndarray:
            return self.model.compute_log_weights(
                self.get_parameter_values(points[chunk]), normal_source(chunk)
            )

        return np.concatenate(
            map_in_threads(compute_chunk, self.model.split_into_chunks(len(points)))
        )

    def with_estimated_density(
        self, rng: np.random.Generator, use_fixed_normals: bool
    ) -> ApproximateTarget:
        """Return a copy whose density estimates the exact marginal density of the parameters."""
        fixed_normals = (
            rng.standard_normal((self.model.normal_count, 1)) if use_fixed_normals else None
        )
        target = copy(self)
        target.density = _EstimatedDensity(self, rng, fixed_normals)  # type: ignore[assignment]
        target.evaluation_cost_ns = self.path_evaluation_cost_ns
        return target


@dataclass(frozen=True, eq=False)
class _EstimatedDensity:
    """The approximate log density plus the log importance weight of a simulated path.

    With new normals at each call the density estimate is unbiased. With `fixed_normals` and their
    negation (antithetic common random numbers) it is smooth in the parameters.
    """

    target: ApproximateTarget
    rng: np.random.Generator
    fixed_normals: np.ndarray | None

    @property
    def graph(self) -> Any:
        return self.target.density.graph

    def logp(self, points: np.ndarray) -> np.ndarray:
        return self.target.density.logp(points) + self._estimate_log_correction(points)

    def logp_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logp, gradients = self.target.density.logp_and_gradient(points)
        scale_indices = np.flatnonzero(np.isin(self.target.labels, self.target.model.scale_labels))
        offsets = (
            _FINITE_DIFFERENCE_STEP
            * np.eye(points.shape[1] + 1, points.shape[1])[[-1, *scale_indices]]
        )
        corrections = self._estimate_log_correction(np.concatenate(points + offsets[:, None]))
        correction, *perturbed = corrections.reshape(len(offsets), -1)
        gradients[:, scale_indices] += (
            np.reshape(perturbed, (-1, len(points))) - correction
        ).T / _FINITE_DIFFERENCE_STEP
        return logp + correction, gradients

    def _estimate_log_correction(self, points: np.ndarray) -> np.ndarray:
        if (fixed_normals := self.fixed_normals) is None:
            return self.target.compute_log_weights(
                points, create_normal_source(self.target, len(points), self.rng)
            )
        signs = np.repeat([1.0, -1.0], len(points))
        antithetic = self.target.compute_log_weights(
            np.vstack([points] * 2), lambda chunk: fixed_normals * signs[chunk]
        )
        return antithetic.reshape(2, -1).mean(axis=0)


def create_normal_source(
    target: ApproximateTarget, count: int, rng: np.random.Generator
) -> NormalSource:
    """Return normals for `count` points, with one stream per slice so that thread order is
    irrelevant.
    """
    key = int(rng.integers(2**63))

    def draw_normals(chunk: slice) -> np.ndarray:
        stream = np.random.Generator(np.random.SFC64([key, chunk.start]))
        return stream.standard_normal((target.model.normal_count, len(range(count)[chunk])))

    return draw_normals


@dataclass(frozen=True, eq=False)
class FittedApproximation:
    target: ApproximateTarget
    modes: Modes
    log_density: float


def fit_gaussian_approximations(
    model: LatentWalks, rng: np.random.Generator, progress: Progress
) -> list[FittedApproximation]:
    """Return one approximation for each region with posterior mass, highest density first."""
    seed = int(rng.integers(2**63))
    approximations = [
        _fit_gaussian_approximation(model, *start, seed, progress)
        for start in _get_initial_parameters(model)
    ]
    best, *others = sorted(approximations, key=lambda fitted: -fitted.log_density)

    def is_distinct_mode(other: FittedApproximation) -> bool:
        if not other.log_density > best.log_density - MAX_LOG_MASS_GAP:
            return False
        first, second = best.modes.gaussians[0], other.modes.gaussians[0]
        distances = [a.standardize(b.mean) for a, b in ((first, second), (second, first))]
        return bool(np.linalg.norm(distances, axis=1).min() > 3)

    return [best, *filter(is_distinct_mode, others)]


def _get_initial_parameters(model: LatentWalks) -> list[tuple[dict[str, float], float]]:
    """Return pairs of family parameters and step sds as a fraction of `estimate_max_sds`.

    If the family has a dispersion parameter, either noise or the walks may explain the series, so
    there is one pair for each case.
    """
    max_noise_sd = model.estimate_max_sds()[0]
    high_noise, low_noise = (
        {"sigma": max_noise_sd / 2, "phi": 2.0, "nu": 5.0},
        {"sigma": max_noise_sd / 10, "phi": 100.0, "nu": 5.0},
    )
    names = model.family.parameters
    candidates = [
        ({name: model.fixed.get(name, defaults[name]) for name in names}, sd_fraction)
        for defaults, sd_fraction in ((high_noise, 0.05), (low_noise, 0.5))
    ]
    return candidates if set(names) - model.fixed.keys() else [(candidates[0][0], 0.15)]


def _fit_gaussian_approximation(
    model: LatentWalks,
    parameters: dict[str, float],
    sd_fraction: float,
    seed: int,
    progress: Progress,
) -> FittedApproximation:
    """Alternate between matching the approximation and finding its mode, until the mode
    converges.
    """
    approximation = GaussianApproximation.from_model(model, parameters)
    sds = dict(zip(model.walk_sd_labels, sd_fraction * model.estimate_max_sds()[1:], strict=True))
    point = {**approximation.compute_coefficient_means(parameters | sds), **parameters, **sds}
    # Without importance weights, the approximation is wrong about the family's parameters.
    needs_weights = bool(parameters.keys() - model.fixed.keys())
    previous: Modes | None = None
    for iteration in range(_MAX_ITERATIONS):
        approximation = approximation.match_at(point, np.random.default_rng(seed))
        target = ApproximateTarget(approximation)
        smooth_target = target.with_estimated_density(
            np.random.default_rng(seed), use_fixed_normals=True
        )
        search_target = smooth_target if needs_weights else copy(target)
        search_target.previous_modes = previous.gaussians if previous and iteration > 1 else None
        modes = find_modes(search_target, np.random.default_rng(seed), progress)
        if not modes.gaussians:
            return FittedApproximation(target, modes, -np.inf)
        mode = target.search_transform.to_unconstrained(modes.gaussians[0].mean[None])
        point = {
            label: float(values[0]) for label, values in target.get_parameter_values(mode).items()
        }
        if (
            previous
            and np.linalg.norm(modes.gaussians[0].standardize(previous.gaussians[0].mean)) < 0.4
        ):
            break
        previous = modes
    return FittedApproximation(target, modes, float(smooth_target.density.logp(mode)[0]))
