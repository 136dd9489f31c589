"""Gaussian regression with random-walk coefficients."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from scipy.special import ndtr

from posterity.models.graph_spec import GraphComponent, GraphSpec
from posterity.models.model import Values
from posterity.models.priors import NormalPriors, get_centers_and_widths
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.models.walks.draws import PathSampler, PathSegment
from posterity.models.walks.regression import FilterUpdate, WalkRegression
from posterity.models.walks.state_space import StateSpace
from posterity.numerics.least_squares import LeastSquaresSolution


class GaussianWalks(WalkRegression):
    """y[t] = X[t] b[t] + Normal(0, sigma).

    A Kalman filter marginalises the walks and every coefficient with a Normal or flat prior,
    which leaves only a few standard deviations to sample.
    """

    @cached_property
    def marginalized_labels(self) -> list[str]:
        gaussian = self.gaussian_coefficients
        # At least one parameter must remain for the sampler.
        return gaussian if self.integrates_coefficients and len(gaussian) < len(self.labels) else []

    @cached_property
    def _marginal_state_space(self) -> StateSpace:
        return self.build_state_space(self.marginalized_labels)

    def _stack_sds(self, parameters: Mapping[str, Any]) -> np.ndarray:
        """Return sigma and each walk's sd, stacked on the first axis."""
        return np.array([parameters[label] for label in ("sigma", *self.walk_sd_labels)])

    def _split_draws(self, sampled: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the sds (1 + walks, draws) and the explicit coefficients (explicit, draws)."""
        draw_count = len(next(iter(sampled.values())))
        parameters = {
            **sampled,
            **{label: np.full(draw_count, value) for label, value in self.fixed.items()},
        }
        explicit_coefficients = [
            parameters[label]
            for label in self.coefficients
            if label not in self.marginalized_labels
        ]
        return self._stack_sds(parameters), np.reshape(explicit_coefficients, (-1, draw_count))

    def _label_marginalized(
        self, offsets: np.ndarray, explicit_coefficients: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return the marginalised coefficients by label, given `offsets` from their prior means."""
        means, _ = get_centers_and_widths(self.priors[label] for label in self.marginalized_labels)
        return self._recover_integrated(
            self.marginalized_labels, offsets + means[:, None], explicit_coefficients
        )

    def _build_likelihood_component(self) -> GraphComponent:
        return self._marginal_state_space.build_likelihood_component()

    def explain_no_closed_form(self) -> str | None:
        if super().explain_no_closed_form():
            return "with walks, that takes Normal priors and every standard deviation fixed"
        return None

    def _solve_given_scales(
        self, scales: Mapping[str, float], priors: NormalPriors
    ) -> LeastSquaresSolution:
        return priors.solve_posterior(
            self.build_state_space().compute_r_factor(self._stack_sds(scales))
        )

    def _build_reference_spec(self) -> GraphSpec:
        import posterity.models.kernels.op_numba  # noqa: F401  (so that pm.sample can run it)

        return self._build_spec_with_priors(self.build_state_space().build_likelihood_component())[
            0
        ]

    def build_sampling_spec(self) -> SamplingSpec:
        graph_spec, supports = self._build_spec_with_priors(
            self._build_likelihood_component(), self.marginalized_labels
        )
        free = self._get_free_priors(supports)
        is_unimodal = not free.keys() & self.scale_labels and all(
            p.is_log_concave for p in free.values()
        )
        evaluation_cost_ns = self._marginal_state_space.operation_count / (
            4 if self._marginal_state_space.is_large else 0.5
        )
        return SamplingSpec(
            graph_spec,
            supports,
            is_unimodal,
            frozenset(["sigma", *self.walk_sd_labels]),
            evaluation_cost_ns,
        )

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        free = self._get_free_priors(self.scale_labels)
        explicit = [
            c for c in self._get_free_priors(self.coefficients) if c not in self.marginalized_labels
        ]
        priors = self.normal_priors
        approximations = []
        for index, initial_scales in enumerate(self._draw_initial_scales(count, rng)):
            scales = initial_scales | self.fixed
            mean = np.array([scales[label] for label in free])
            cholesky_factor = np.diag(mean / 2)
            if explicit:
                is_widened = (rng.random(len(priors.sds)) < 0.5) & (index > 0)
                solution = self._solve_given_scales(
                    scales, priors.scale_sds(np.where(is_widened, 1e3, 1))
                )
                is_explicit = np.isin(list(self._get_free_priors(self.coefficients)), explicit)
                mean = np.append(mean, solution.mean[is_explicit])
                cholesky_factor = block_diag(
                    cholesky_factor,
                    np.linalg.qr(solution.covariance_factor[is_explicit].T, mode="r").T,
                )
            approximations.append(InitialApproximation([*free, *explicit], mean, cholesky_factor))
        return approximations

    def _draw_initial_scales(self, count: int, rng: np.random.Generator) -> list[dict[str, float]]:
        """Return `count` sets of sds that divide the variance differently among noise and walks."""
        max_sds = self.estimate_max_sds()
        fractions = 10 ** rng.uniform(-3, 0, (count, len(max_sds)))
        # At least one component takes its maximum sd, to account for the data's variance.
        fractions /= fractions.max(axis=1, keepdims=True)
        fractions[0] = 0.3
        return [
            dict(zip(("sigma", *self.walk_sd_labels), row, strict=True))
            for row in fractions * max_sds
        ]

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        if self.marginalized_labels:
            sds, explicit_coefficients = self._split_draws(sampled)
            sampled |= self._label_marginalized(
                self._marginal_state_space.sample_marginalized(sds, explicit_coefficients, rng),
                explicit_coefficients,
            )

    def _iterate_deviations(
        self, values: Values, steps: np.ndarray, seed: int
    ) -> Iterator[PathSegment]:
        sds = np.vstack([values["sigma"], values["sigma_rw"]])
        walks = PathSampler(self.build_state_space(), sds, self.stack_coefficients(values), seed)
        return self._select_from_full_path(walks, steps)

    def compute_filter_update(
        self, row: int, mean: np.ndarray, variance: np.ndarray, values: Values
    ) -> FilterUpdate:
        response, noise = self.response[row], values["sigma"] ** 2
        sd = np.sqrt(variance + noise)
        standard = (response - mean) / sd
        log_density = -(standard**2) / 2 - np.log(sd * np.sqrt(2 * np.pi))
        return FilterUpdate(log_density, lambda: (ndtr(standard), ndtr(standard)), response, noise)
