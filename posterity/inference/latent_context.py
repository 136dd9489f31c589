"""Sampling context for latent walks. A point is the parameters, then the paths' standard
normals.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity._utils.parallel import map_in_threads
from posterity._utils.progress import Progress
from posterity.exceptions import PosterityError
from posterity.inference.approximate_target import (
    ApproximateTarget,
    FittedApproximation,
    create_normal_source,
    fit_gaussian_approximations,
)
from posterity.inference.context import SamplingContext
from posterity.inference.mode_search import Modes
from posterity.inference.proposals.fitting import Proposal, WeightedPoints, fit_proposal
from posterity.inference.settings import MAX_VALUES, Settings
from posterity.inference.target import LabeledDraws, Target, build_model_chains
from posterity.inference.transforms import Gaussian, ParameterTransform
from posterity.models.walks.latent import LatentWalks

if TYPE_CHECKING:
    from posterity.inference.pytensor.density import Density

# The log density of a Normal falls by this much at its 99.5% quantile.
_TAIL_LOG_DENSITY_DROP = 3.3
_LOG_SD_OFFSETS = np.append(0, np.geomspace(0.02, 4, 24))


class LatentTarget(Target):
    is_unimodal = False
    has_initial_approximations = True

    def __init__(self, approximate_target: ApproximateTarget) -> None:
        self.approximate_target = approximate_target
        self.evaluation_cost_ns = approximate_target.path_evaluation_cost_ns
        self.search_transform = self.proposal_transform = ParameterTransform.identity(self.size)

    @property
    def size(self) -> int:
        return self.approximate_target.size + self.approximate_target.model.normal_count

    @cached_property
    def density(self) -> Density:  # type: ignore[override]
        """The exact joint density. Built lazily, since its graph depends on the series length."""
        from posterity.inference.pytensor.density import build_density

        return build_density(self.approximate_target.model.build_exact_spec())

    def get_initial_approximations(self, count: int, rng: np.random.Generator) -> list[Gaussian]:
        return []

    def apply_initial_values(self, point: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
        parameters, normals = np.split(point, [self.approximate_target.size])
        return np.append(self.approximate_target.apply_initial_values(parameters, values), normals)

    def compute_draws(self, points: np.ndarray) -> dict[str, np.ndarray]:
        """Return each label and latent array, with shape (chains, draws, ...)."""
        approximate_target = self.approximate_target
        parameters, normals = np.hsplit(points.reshape(-1, self.size), [approximate_target.size])

        def compute_chunk(chunk: slice) -> dict[str, np.ndarray]:
            parameter_values = approximate_target.get_parameter_values(parameters[chunk])
            return {
                **parameter_values,
                **approximate_target.model.compute_latent_draws(parameter_values, normals[chunk].T),
            }

        chunks = map_in_threads(
            compute_chunk, approximate_target.model.split_into_chunks(len(parameters))
        )
        concatenated = {
            name: np.concatenate([chunk_draws[name] for chunk_draws in chunks], axis=-1)
            for name in chunks[0]
        }
        return {
            name: np.moveaxis(array, -1, 0).reshape(*points.shape[:2], *array.shape[:-1])
            for name, array in concatenated.items()
        }

    def constrain_draws(
        self, points: np.ndarray, stats: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> LabeledDraws:
        model, draws = self.approximate_target.model, self.compute_draws(points)
        values = np.stack([draws[label] for label in model.labels], axis=2)
        paths = {name: draws[name] for name in ("walks", "last_state")}
        return build_model_chains(model, values, stats), paths


@dataclass(frozen=True, eq=False)
class _PathProposal(Proposal):
    """Proposes parameters from the mixture, then a path from the Gaussian approximation."""

    target: ApproximateTarget

    def draw_points(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        batch, normal_source = (
            super().draw_points(count, rng),
            create_normal_source(self.target, count, rng),
        )
        points = np.empty((count, self.target.size + self.target.model.normal_count))
        points[:, : self.target.size] = batch.points

        def store_normals(chunk: slice) -> np.ndarray:
            points[chunk, self.target.size :] = (normals := normal_source(chunk)).T
            return normals

        return self._apply_path_weights(
            batch, points, self.target.compute_log_weights(batch.points, store_normals)
        )

    def weight_points(self, points: np.ndarray, rng: np.random.Generator) -> WeightedPoints:
        parameters, normals = np.hsplit(points, [self.target.size])
        path_log_weights = self.target.compute_log_weights(
            parameters, lambda chunk: normals[chunk].T
        )
        return self._apply_path_weights(
            super().weight_points(parameters, rng), points, path_log_weights
        )

    def _apply_path_weights(
        self, batch: WeightedPoints, points: np.ndarray, path_log_weights: np.ndarray
    ) -> WeightedPoints:
        normals = points[:, self.target.size :]
        squared_norms = np.einsum("ij,ij->i", normals, normals) + normals.shape[1] * np.log(
            2 * np.pi
        )
        return WeightedPoints(
            points,
            batch.logp + path_log_weights - squared_norms / 2,
            batch.log_weights + path_log_weights,
        )


def _match_in_upper_tail(
    fitted_approximation: FittedApproximation, rng: np.random.Generator
) -> FittedApproximation:
    """Match the Gaussian approximation again, with each step sd in its upper tail.

    Above the sd at which it was matched, its paths are too narrow: their importance weights have
    so heavy a tail that chains of ordinary length undersample that region. Below it, the paths
    are slightly too wide, which costs only a little efficiency.
    """
    target = fitted_approximation.target
    sd_indices = np.flatnonzero(np.isin(target.labels, target.model.walk_sd_labels))
    if not (fitted_approximation.modes.gaussians and len(sd_indices)):
        return fitted_approximation
    mode = target.search_transform.to_unconstrained(
        fitted_approximation.modes.gaussians[0].mean[None]
    )
    tail = mode.copy()
    for index in sd_indices:
        points = mode + np.outer(_LOG_SD_OFFSETS, np.arange(target.size) == index)
        log_densities = target.density.logp(points)
        drops = np.maximum.accumulate(log_densities[0] - log_densities)
        tail[0, index] += np.interp(_TAIL_LOG_DENSITY_DROP, drops, _LOG_SD_OFFSETS)
    point = {label: float(values[0]) for label, values in target.get_parameter_values(tail).items()}
    return replace(
        fitted_approximation, target=ApproximateTarget(target.model.match_at(point, rng))
    )


class LatentContext(SamplingContext):
    def __init__(self, model: LatentWalks, settings: Settings, progress: Progress) -> None:
        super().__init__(model, settings, progress)
        steps = max(len(model.time_index.path_steps), len(model.response))
        values_per_draw = steps * (model.build_state_space().state_count + 1)
        if (value_count := settings.chains * settings.draws * values_per_draw) > MAX_VALUES:
            raise PosterityError(
                f"With the {model.family.name} family every draw holds the walks, which over "
                f"{steps:,} steps makes {value_count:,} numbers, and the limit is "
                f"{MAX_VALUES:,}. Keep fewer draws, or sum the counts over a longer step."
            )

    @cached_property
    def _approximations(self) -> list[FittedApproximation]:
        rng = self.settings.create_rng("stand-in")
        best, *others = fit_gaussian_approximations(self.model, rng, self.progress)
        return [_match_in_upper_tail(best, rng), *others]

    @cached_property
    def _approximate_contexts(self) -> list[SamplingContext]:
        """One context per approximation, used to draw initial points near its modes."""
        contexts = [
            SamplingContext(fitted.target.model, self.settings, self.progress)
            for fitted in self._approximations
        ]
        for context, fitted in zip(contexts, self._approximations, strict=True):
            context.target, context.modes = fitted.target, fitted.modes
        return contexts

    @cached_property
    def target(self) -> LatentTarget:
        return LatentTarget(self._approximations[0].target)

    @cached_property
    def modes(self) -> Modes:
        failure_reason = self._approximations[0].modes.failure_reason
        if len(self._approximations) > 1:
            failure_reason = "either noise or drift may explain the series"
        return Modes([], np.array([]), failure_reason)

    @cached_property
    def proposal(self) -> Proposal:
        best, rng = self._approximations[0], self.settings.create_rng("proposal")
        estimated_target = best.target.with_estimated_density(rng, use_fixed_normals=False)
        # Refitting cannot reduce the variance of the path weights, so allow it to stop early.
        estimated_target.is_unimodal = len(best.modes.gaussians) == 1
        fitted = fit_proposal(estimated_target, best.modes, rng, self.progress)
        return _PathProposal(best.target, fitted.gaussian, fitted.mixture, fitted.efficiency)

    @cached_property
    def gaussian_approximation(self) -> None:
        return None

    def draw_initial_points(self, rng: np.random.Generator, width: float = 1.5) -> np.ndarray:
        """Chains cycle through the approximations' modes, so that R-hat detects poor mixing."""
        chains = np.arange(self.settings.chains)
        starts = np.array(
            [context.draw_initial_points(rng, width) for context in self._approximate_contexts]
        )
        normals = rng.standard_normal(
            (len(chains), self.target.approximate_target.model.normal_count)
        )
        return np.hstack([starts[chains % len(starts), chains], normals])

    def describe_modes(self) -> tuple[str, ...]:
        if len(self._approximations) > 1:
            return ("Either noise or drift may explain the series. Look at the posterior's plots.",)
        return self._approximate_contexts[0].describe_modes()
