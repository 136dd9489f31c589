"""Gaussian approximation of a non-Gaussian state-space model, with exact importance weights.

The approximation's simulation smoother maps standard normals to coefficients and walks. Weighting
each draw by the ratio of the exact to the approximate likelihood corrects it (Durbin and Koopman
1997, Biometrika 84(3)). In those normals, the exact posterior is nearly isotropic.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from posterity.models.graph_spec import GraphComponent, GraphSpec, Scope
from posterity.models.kernels import path_map
from posterity.models.kernels.kalman import compute_row_variance
from posterity.models.walks.gaussian import GaussianWalks
from posterity.models.walks.latent import LatentWalks
from posterity.models.walks.pseudo_observations import (
    PseudoObservations,
    compute_noise_scale,
    get_noise_parameters,
)
from posterity.models.walks.state_space import (
    POINTS_PER_CHUNK,
    StateSpace,
    add_kalman_likelihood,
    get_kernel_inputs,
)
from posterity.numerics.jit import compile_kernel

type ParameterDraws = Mapping[str, np.ndarray]
"""Draws of the parameters that the approximation does not marginalise, by label."""

_MAX_ITERATIONS = 40
_SIMULATION_COUNT = 63
_MAX_SCALE_RATIO = 1e6
_VALUES_PER_CHUNK = 2**20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianApproximation(GaussianWalks):
    """Gaussian walks fitted to pseudo-observations. Unobserved time steps have zero rows."""

    exact_model: LatentWalks
    pseudo_observations: PseudoObservations

    @classmethod
    def from_model(
        cls, model: LatentWalks, parameters: Mapping[str, float]
    ) -> GaussianApproximation:
        """Return an initial approximation, matched around each row's likelihood mode."""
        sd = np.full(len(model.response), parameters.get("sigma", 0.3))
        pseudo_observations = PseudoObservations.from_likelihood(
            model.compute_log_densities, model.likelihood_modes, sd, parameters
        )
        field_values = {field.name: getattr(model, field.name) for field in fields(model)}
        return cls(**field_values, exact_model=model, pseudo_observations=pseudo_observations)

    @cached_property
    def _layout(self) -> tuple[np.ndarray, np.ndarray]:
        """The step of each state-space row, and the state-space index of each fitted row."""
        steps = np.append(self.steps, np.setdiff1d(self.time_index.path_steps, self.steps))
        order = np.argsort(steps, kind="stable")
        return steps[order], np.argsort(order)[: len(self.steps)]

    def build_state_space(self, integrated: Sequence[str] = ()) -> StateSpace:
        unweighted, order = (
            super().build_state_space(integrated),
            np.argsort(self.steps, kind="stable"),
        )
        steps, row_indices = self._layout
        unweighted.rows[:, -1] += (self.pseudo_observations.values - self.response)[order]

        def weight_and_pad(array: np.ndarray) -> np.ndarray:
            padded = np.zeros((len(steps), array.shape[1]))
            padded[row_indices[order]] = (
                array * np.sqrt(self.pseudo_observations.precisions)[order, None]
            )
            return padded

        gaps = np.diff(steps, prepend=0).astype(float)
        fixed_variance_fraction = np.ones(len(steps))
        fixed_variance_fraction[row_indices] = self.pseudo_observations.fixed_variance_fraction
        rows, loadings = weight_and_pad(unweighted.rows), weight_and_pad(unweighted.loadings)
        return replace(
            unweighted,
            rows=rows,
            loadings=loadings,
            gaps=gaps,
            fixed_variance_fraction=fixed_variance_fraction,
        )

    @property
    def normal_count(self) -> int:
        """The number of standard normals per draw."""
        space = self._marginal_state_space
        return len(space.precisions) + len(space.rows) * (space.state_count + 1)

    def split_into_chunks(self, count: int) -> list[slice]:
        """Return slices that partition `count` draws into chunks of bounded memory."""
        chunk_size = (
            POINTS_PER_CHUNK if self._marginal_state_space.is_large else 16 * POINTS_PER_CHUNK
        )
        chunk_size = min(chunk_size, max(8, _VALUES_PER_CHUNK // self.normal_count))
        return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]

    def compute_coefficient_means(self, scales: Mapping[str, float]) -> dict[str, float]:
        """Return the free coefficients' means given `scales`, under Normal proxy priors."""
        solution = self._solve_given_scales(scales, self.normal_priors)
        return dict(zip(self._get_free_priors(self.coefficients), solution.mean, strict=True))

    def _stack_sds(self, parameters: Mapping[str, Any]) -> np.ndarray:
        sds = [parameters[label] for label in self.walk_sd_labels]
        scale = compute_noise_scale(parameters, self.pseudo_observations.parameters)
        return np.array([np.broadcast_to(scale, np.shape(sds[0])), *sds], float)

    def _draw_initial_scales(self, count: int, rng: np.random.Generator) -> list[dict[str, float]]:
        max_sds = self.estimate_max_sds()[1:]
        # Latin hypercube: each walk covers the whole range in an independent order.
        fractions = np.column_stack(
            [rng.permutation(np.geomspace(1, 2e-3, count)) for _ in max_sds]
        )
        sds = [dict(zip(self.walk_sd_labels, row, strict=True)) for row in fractions * max_sds]
        return [{**self.pseudo_observations.parameters, **walk_sds} for walk_sds in sds]

    def _build_likelihood_component(self) -> GraphComponent:
        data = self._marginal_state_space.data | {"site_noise": 1.0}
        names = get_noise_parameters(self.pseudo_observations.parameters)
        data |= {f"{name}_matched": self.pseudo_observations.parameters[name] for name in names}
        return GraphComponent(
            _add_approximate_likelihood, data, (names, self._marginal_state_space.is_large)
        )

    def build_exact_spec(self) -> GraphSpec:
        """Return the exact posterior, over the approximation's parameters and then its normals."""
        data = {
            "site_values": self.pseudo_observations.values - self.design.fitted.offset,
            "site_sds": self.pseudo_observations.precisions**-0.5,
            "site_rows": self._layout[1],
        }
        path = GraphComponent(
            _add_latent_path,
            data,
            (
                self.normal_count,
                len(self._marginal_state_space.rows),
                self._marginal_state_space.is_large,
            ),
        )
        observed = self.family.build_summed_component(self.outcomes)
        return GraphSpec([*self.build_sampling_spec().graph_spec.components, path, observed])

    def _run_simulation_smoother(
        self, parameters: ParameterDraws, normals: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        draw = (
            compile_kernel(path_map.draw_path)
            if self._marginal_state_space.is_large
            else path_map.draw_path
        )
        sds, explicit_coefficients = map(np.ascontiguousarray, self._split_draws(parameters))
        return (
            sds,
            *draw(
                sds,
                explicit_coefficients,
                np.ascontiguousarray(normals),
                *self._marginal_state_space.arrays,
            ),
        )

    def _compute_predictor(self, residuals: np.ndarray) -> np.ndarray:
        predictor = residuals[self._layout[1]]
        predictor *= -(self.pseudo_observations.precisions[:, None] ** -0.5)
        predictor += self.pseudo_observations.values[:, None]
        return predictor

    def compute_log_weights(self, draws: ParameterDraws, normals: np.ndarray) -> np.ndarray:
        """Return log(exact likelihood / approximate likelihood), shape (draws,).

        `normals` has shape (normal_count, draws). Numerically unreliable weights are -inf.
        """
        with np.errstate(all="ignore"):
            (scale, *sds), _, _, residuals = self._run_simulation_smoother(draws, normals)
            increment_sds = np.abs(self._marginal_state_space.loadings).max(axis=0) @ np.array(sds)
            parameters: dict[str, Any] = {**draws, **self.fixed}
            exact_log_densities = self.exact_model.compute_log_densities(
                self._compute_predictor(residuals), parameters
            )
            # Without a noise parameter, all draws share one column of variances.
            scales = (
                scale if get_noise_parameters(self.pseudo_observations.parameters) else scale[:1]
            )
            variances = compute_row_variance(
                scales**2, self._marginal_state_space.fixed_variance_fraction[:, None]
            )
            squares = np.einsum("ij,ij->j", residuals, residuals / variances)
            weights = (
                exact_log_densities.sum(axis=0)
                + (squares + np.log(2 * np.pi * variances).sum(axis=0)) / 2
            )
        # Far from the matching point, rounding error dominates the weight.
        is_reliable = (
            (increment_sds < _MAX_SCALE_RATIO * scale)
            & (scale < _MAX_SCALE_RATIO)
            & (scale > 1 / _MAX_SCALE_RATIO)
        )
        return np.where(is_reliable & np.isfinite(weights), weights, -np.inf)

    def compute_latent_draws(
        self, parameters: ParameterDraws, normals: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the marginalised coefficients by label, with `walks` and `last_state`."""
        _, coefficients, states, _ = self._run_simulation_smoother(parameters, normals)
        last_rows = np.searchsorted(self._layout[0], self.time_index.path_steps, side="right") - 1
        walks = {"walks": states[last_rows, : len(self.walks)], "last_state": states[-1]}
        offsets, explicit_coefficients = (
            coefficients[: len(self.marginalized_labels)],
            self._split_draws(parameters)[1],
        )
        return self._label_marginalized(offsets, explicit_coefficients) | walks

    def match_at(
        self, point: Mapping[str, float], rng: np.random.Generator
    ) -> GaussianApproximation:
        """Return the approximation matched to the walks' posterior at the parameters `point`.

        Iterates `PseudoObservations.from_likelihood` with damping, until the simulated means and
        sds of the predictors converge.
        """
        normals = np.pad(
            rng.standard_normal((self.normal_count, _SIMULATION_COUNT)), ((0, 0), (1, 0))
        )
        draws = {label: np.full(_SIMULATION_COUNT + 1, value) for label, value in point.items()}
        parameters = {
            name: {**point, **self.fixed}[name] for name in self.pseudo_observations.parameters
        }
        pseudo_observations = self.pseudo_observations.rescale_to(parameters)

        def estimate_moments(
            pseudo_observations: PseudoObservations,
        ) -> tuple[np.ndarray, np.ndarray]:
            model = replace(self, pseudo_observations=pseudo_observations)
            predictors = model._compute_predictor(model._run_simulation_smoother(draws, normals)[3])
            sd = np.sqrt(((predictors[:, 1:] - predictors[:, :1]) ** 2).mean(axis=1))
            return predictors[:, 0], np.clip(
                sd, 0.01 / np.sqrt(pseudo_observations.precisions.max()), 3 * max_step
            )

        # With a link function, a large step can overflow or reach a flat region.
        max_step = np.inf if "sigma" in parameters else 1.0
        mean, sd = estimate_moments(pseudo_observations)
        for _ in range(_MAX_ITERATIONS):
            target = PseudoObservations.from_likelihood(
                self.exact_model.compute_log_densities, mean, sd, parameters
            )
            for step_size in 0.8 * 0.4 ** np.arange(12):
                candidate = pseudo_observations.interpolate(target, step_size)
                new_mean, new_sd = estimate_moments(candidate)
                if np.abs(new_mean - mean).max() < max_step:
                    break
            change = (
                np.sqrt(np.mean(((new_mean - mean) ** 2 + (new_sd - sd) ** 2) / sd**2)) / step_size
            )
            pseudo_observations, mean, sd = candidate, new_mean, new_sd
            if change < 0.03:
                break
        return replace(self, pseudo_observations=pseudo_observations)


def _add_approximate_likelihood(scope: Scope, names: tuple[str, ...], is_large: bool) -> None:
    matched = {name: scope[f"{name}_matched"] for name in names}
    scope["noise"] = scope["site_noise"] * compute_noise_scale(scope, matched)
    add_kalman_likelihood(scope, "stand_in", scope["noise"], is_large)


def _add_latent_path(scope: Scope, normal_count: int, row_count: int, is_large: bool) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    from posterity.models.walks.map_op import MapOp

    point, arrays = get_kernel_inputs(scope, scope["noise"])
    point = pt.concatenate([point, pm.Normal("normals", shape=normal_count), pt.zeros(row_count)])
    residuals = MapOp(path_map.compute_residuals)(point, *arrays, is_large)[1][-row_count:]
    sds = compute_row_variance(scope["noise"] ** 2, scope["steady"]) ** 0.5
    pm.Potential("less_stand_in", -pm.logp(pm.Normal.dist(0, sds), residuals).sum())
    scope["predictor"] = scope["site_values"] - scope["site_sds"] * residuals[scope["site_rows"]]
