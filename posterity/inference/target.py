"""Sampling targets: a log density over unconstrained points, and the map to labelled draws."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.diagnostics.chains import Chains, Variable
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.inference.transforms import Gaussian, ParameterTransform
from posterity.models.model import Model
from posterity.models.priors import Prior
from posterity.models.sampling import InitialApproximation

if TYPE_CHECKING:
    from posterity.inference.pytensor.density import Density

type LabeledDraws = tuple[Chains, dict[str, np.ndarray]]
"""The draws by label, and the latent arrays that cannot be recomputed from them."""
# Below this ratio of widths the likelihood dominates, so the prior's tails do not matter.
_MIN_POSTERIOR_TO_PRIOR_WIDTH = 0.05


class Target(ABC):
    density: Density
    search_transform: ParameterTransform
    """Coordinates in which the log density is closest to quadratic, for the mode search."""
    proposal_transform: ParameterTransform
    """Coordinates in which the tails are lightest, for the proposal."""
    is_unimodal: bool
    has_initial_approximations: bool
    """Whether the initial approximations have the posterior's scales, so any size is searchable."""
    evaluation_cost_ns: float
    """The approximate time of one density evaluation."""

    @property
    def size(self) -> int:
        return self.density.graph.size

    @abstractmethod
    def get_initial_approximations(self, count: int, rng: np.random.Generator) -> list[Gaussian]:
        """Return starts for the mode search, in search coordinates, most probable first."""

    def draw_jittered_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return unconstrained points of shape (count, size), for use when no mode is known."""
        points = self.get_initial_approximations(1, rng)[0].unstandardize(
            rng.uniform(-1, 1, (count, self.size))
        )
        return self.search_transform.to_unconstrained(points)

    def with_surrogate_density(self, modes: list[Gaussian]) -> Target:
        """Return the target with a density that is faster to evaluate near `modes`, if any."""
        return self

    def with_tail_transform(self, modes: list[Gaussian]) -> Target | None:
        """Return a copy whose proposal transform shortens heavy prior tails; None if unneeded.

        Under separation the posterior keeps the prior's tail along one axis, which no multivariate
        t proposal matches.
        """
        return None

    def _with_proposal_transform(self, transform: ParameterTransform) -> Target:
        target = copy(self)
        target.proposal_transform = transform
        return target

    @abstractmethod
    def apply_initial_values(self, point: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
        """Return the unconstrained `point` with the constrained `values` of `init` substituted."""

    @abstractmethod
    def constrain_draws(
        self, points: np.ndarray, stats: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> LabeledDraws:
        """Return draws on the user's scale, from `points` of shape (chains, draws, size)."""

    def get_monitored_labels(self, chains: Chains) -> list[str] | None:
        """Return the labels that the verdict covers; None for all."""
        return None


class ModelTarget(Target):
    """The target for a model from `po.model`."""

    has_initial_approximations = True

    def __init__(self, model: Model) -> None:
        from posterity.inference.pytensor.density import build_density

        self._sampling = spec = model.build_sampling_spec()
        self.model = model
        self.labels = list(spec.supports)
        self.density = build_density(spec.graph_spec)
        self.is_unimodal, self.evaluation_cost_ns = (
            spec.is_unimodal,
            spec.evaluation_cost_ns,
        )
        supports = np.array(list(spec.supports.values()))
        is_bounded, is_unit = supports != "real", supports == "unit"
        scales = [label for block in model.blocks if block.is_scale for label in block.labels]
        is_scale = np.isin(self.labels, scales)
        # A log transform would curve the linear ridges between correlated coefficients.
        self._bounded_coefficients = is_bounded & ~is_scale
        priors_by_label = model.priors if isinstance(model.priors, Mapping) else {}
        priors = (priors_by_label.get(label) for label in self.labels)
        self._non_log_concave_priors = {
            index: prior
            for index, prior in enumerate(priors)
            if isinstance(prior, Prior) and not (prior.is_log_concave or is_scale[index])
        }
        is_untransformed = self._bounded_coefficients.copy()
        for index, prior in self._non_log_concave_priors.items():
            # A density that is infinite at its bound keeps the log transform, which makes it
            # finite.
            is_untransformed[index] &= not np.isposinf(prior.log_density([0, 1])).any()
        self.natural_transform = ParameterTransform(is_bounded * 1.0, is_unit)
        self.search_transform = ParameterTransform(
            is_untransformed * 1.0, is_unit & is_untransformed
        )
        uses_square_root = np.isin(self.labels, list(spec.boundary_labels)) & ~is_unit
        self.proposal_transform = ParameterTransform(
            is_untransformed + 2.0 * uses_square_root, is_unit & is_untransformed
        )

    def get_initial_approximations(self, count: int, rng: np.random.Generator) -> list[Gaussian]:
        gaussians = map(self._project_to_support, self.model.get_initial_approximations(count, rng))
        return [
            gaussian.change_coordinates(self.natural_transform, self.search_transform)
            for gaussian in gaussians
        ]

    def with_surrogate_density(self, modes: list[Gaussian]) -> Target:
        from posterity.inference.likelihood.surrogate_density import build_surrogate_density

        mode, target = (
            modes[0].change_coordinates(self.search_transform, self.natural_transform),
            copy(self),
        )
        if surrogate := build_surrogate_density(
            self.density, self.model, self._sampling, self.natural_transform, mode
        ):
            target.density = surrogate  # type: ignore[assignment]
        return target

    def with_tail_transform(self, modes: list[Gaussian]) -> Target | None:
        gaussians = [
            gaussian.change_coordinates(self.search_transform, self.natural_transform)
            for gaussian in modes
        ]
        transform = self.proposal_transform
        powers, sinh_parameters = transform.powers.copy(), {}
        for index, prior in self._non_log_concave_priors.items():
            prior_widths = (
                np.hypot(prior.width, mode.mean[index] - prior.centre) for mode in gaussians
            )
            sds = (np.linalg.norm(mode.scale_matrix[index]) for mode in gaussians)
            if any(
                sd > _MIN_POSTERIOR_TO_PRIOR_WIDTH * prior_width
                for sd, prior_width in zip(sds, prior_widths, strict=True)
            ):
                if prior.support == "real":
                    sinh_parameters[index] = (prior.centre, prior.width)
                elif prior.support == "positive":
                    powers[index] = 0
        if not sinh_parameters and np.array_equal(powers, transform.powers):
            return None
        return self._with_proposal_transform(
            ParameterTransform(powers, transform.is_unit, sinh_parameters)
        )

    def _project_to_support(self, approximation: InitialApproximation) -> Gaussian:
        """Move each bounded parameter into its support, shifting correlated parameters with it."""
        order = [approximation.labels.index(label) for label in self.labels]
        mean, scale_matrix = approximation.mean[order], approximation.cholesky_factor[order]
        bounds = [(index, 0, 1) for index in np.flatnonzero(self._bounded_coefficients)]
        bounds += [(index, 1, -1) for index in np.flatnonzero(self.natural_transform.is_unit)]
        for index, bound, inward in bounds * 2:
            sd, distance = np.linalg.norm(scale_matrix[index]), inward * (mean[index] - bound)
            if distance < sd / 2:
                new_distance = 2 * sd**2 / (np.hypot(distance, 2 * sd) - distance)
                direction = scale_matrix[index] / sd
                mean = mean + scale_matrix @ direction * inward * (new_distance - distance) / sd
                scale_matrix = scale_matrix - (
                    1 - new_distance / np.hypot(sd, new_distance)
                ) * np.outer(scale_matrix @ direction, direction)
        is_outside = ~np.isfinite(self.natural_transform.to_unconstrained(mean))
        fallback = np.where(
            self.natural_transform.is_unit, 0.5, np.linalg.norm(scale_matrix, axis=1)
        )
        return Gaussian(np.where(is_outside, fallback, mean), scale_matrix)

    def apply_initial_values(self, point: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
        natural = self.natural_transform.to_transformed(point)
        for label, value in values.items():
            if label not in self.model.labels:
                raise build_unknown_name_error("parameter in init", label, self.labels)
            if np.ndim(value):
                raise PosterityError(f"The init of {label} must be one number, not {value!r}.")
            if label == "sigma" and "sigma2" in self.labels:
                label, value = "sigma2", value * abs(value)
                if not np.isclose(values.get(label, value), value):
                    raise PosterityError("init gives sigma and sigma2, which disagree. Keep one.")
            if label not in self.labels:
                raise PosterityError(
                    f"{label} is drawn exactly given the other parameters, so it has no start. "
                    f"init may hold {format_list(self.labels, 20)}."
                )
            natural[self.labels.index(label)] = value
        return self.natural_transform.to_unconstrained(natural)

    def constrain_draws(
        self, points: np.ndarray, stats: Mapping[str, np.ndarray], rng: np.random.Generator
    ) -> LabeledDraws:
        natural = self.natural_transform.to_transformed(points.reshape(-1, self.size))
        columns = dict(zip(self.labels, natural.T, strict=True))
        self.model.sample_marginalized_parameters(columns, rng)
        values = np.column_stack([columns[label] for label in self.model.labels])
        latent = {} if set(self.labels) <= set(self.model.labels) else {"whitened": points}
        return build_model_chains(self.model, values.reshape(*points.shape[:2], -1), stats), latent


def build_model_chains(model: Model, values: np.ndarray, stats: Mapping[str, np.ndarray]) -> Chains:
    """Label `values` (chains, draws, labels), with a variable per block that has free
    parameters.
    """
    variables, free = [], set(model.labels)
    for block in model.blocks:
        if block.dimension:
            pairs = zip(block.labels, block.coordinates, strict=True)
            if coordinates := [coordinate for label, coordinate in pairs if label in free]:
                variables.append(Variable(block.name, {block.dimension: coordinates}))
        elif block.labels[0] in free:
            variables.append(Variable(block.name))
    return Chains(values, model.labels, tuple(variables), stats)
