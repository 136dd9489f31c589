"""A multilevel posterior, reparameterised to be nearly isotropic.

The centred parameterisation has a funnel where the data are weak, and the non-centred one where
they are strong. Here each group's effects are standardised by their approximate conditional
posterior, which suits both cases (Tan 2021, JRSS B 83(1)). The change of variables is exact. For a
Gaussian response the approximation is exact too, and the largest factor is marginalised.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from posterity.models.families.continuous import build_gaussian_likelihood
from posterity.models.families.likelihood import MIN_NUMBA_ROWS
from posterity.models.graph_spec import GraphComponent
from posterity.models.groups import graph_components
from posterity.models.groups.algebra import (
    ConditionalEffects,
    build_covariance_cholesky,
    multiply_vector,
)
from posterity.models.groups.factors import GroupingFactor
from posterity.models.groups.gaussian_approximation import GaussianApproximation
from posterity.models.model import VALUES_PER_BLOCK, compute_r_factor
from posterity.models.regression import Regression

# Above this many parameters, fitting a proposal costs more than it saves.
_MAX_PROPOSAL_PARAMETERS = 120


class WhitenedEffects:
    def __init__(self, model: Regression, factors: Mapping[str, GroupingFactor]) -> None:
        self.model, self.factors = model, factors
        *self.others, self.last = factors.values()
        self.outer_size = model.design.matrix.shape[1] + sum(factor.size for factor in self.others)
        """The number of coefficients and effects that the last factor is conditioned on."""
        coupling_size = self.last.size * self.outer_size
        self.is_dense = not self.others or coupling_size <= max(200_000, 20 * len(model.response))
        self.is_integrated = model.family.is_gaussian and self.is_dense

    @cached_property
    def approximation(self) -> GaussianApproximation:
        return GaussianApproximation(self.model, list(self.factors.values()))

    @cached_property
    def _information_forms(self) -> list[Any]:
        return self.approximation.compute_information_forms()

    @property
    def _sampled_factors(self) -> list[GroupingFactor]:
        return self.others if self.is_integrated else [*self.others, self.last]

    @property
    def is_high_dimensional(self) -> bool:
        return sum(factor.size for factor in self._sampled_factors) > _MAX_PROPOSAL_PARAMETERS

    @property
    def _is_tiled(self) -> bool:
        return len(self.model.response) >= MIN_NUMBA_ROWS

    @property
    def evaluation_cost_ns(self) -> float:
        likelihood_cost = (
            0
            if self.is_integrated
            else 2 * self.model.family.estimate_cost_ns(*self.model.design.matrix.shape)
        )
        return likelihood_cost + sum(
            f.size * (20 * len(f.columns) + self.outer_size / 5) for f in self.factors.values()
        )

    def get_partial_labels(self, factor: GroupingFactor) -> list[str]:
        partial_priors = factor.get_partial_correlation_priors(self.model.priors)
        return [
            f"partial {label}"
            for label, (free, _) in zip(factor.correlation_labels, partial_priors, strict=True)
            if free
        ]

    @cached_property
    def labels(self) -> list[str]:
        """Labels of the unconstrained auxiliary variables: partial correlations, then normals."""
        partials = [
            label for factor in self.factors.values() for label in self.get_partial_labels(factor)
        ]
        return [
            *partials,
            *(f"standard {label}" for f in self._sampled_factors for label in f.effect_labels),
        ]

    def build_components(self) -> list[GraphComponent]:
        model, approximation = self.model, self.approximation
        data = {
            "origin": approximation.origin,
            "rough_sigma": approximation.parameters.get("sigma", 1.0),
        }
        components = [GraphComponent(_add_no_variables, data)]
        for (name, factor), information_form in zip(
            self.factors.items(), self._information_forms, strict=True
        ):
            is_last = factor is self.last
            flags = (self.is_dense or not is_last, self.is_integrated and is_last)
            components.append(
                graph_components.build_conditional_component(name, factor, information_form, *flags)
            )
        if not self.is_integrated and self._is_tiled:
            factors = list(self.factors.values())
            offsets = np.cumsum([0, *(other.size for other in factors[:-1])])
            effect_indices = np.vstack(
                [offset + f.effect_indices for offset, f in zip(offsets, factors, strict=True)]
            )
            loadings = np.vstack([other.columns for other in factors])
            return [
                *components,
                model.family.build_tiled_component(
                    model.outcomes, model.design.matrix, effect_indices, loadings
                ),
            ]
        if not self.is_integrated:
            predictor = graph_components.build_predictor_component(
                model.design.matrix, self.factors
            )
            return [*components, predictor, model.family.build_summed_component(model.outcomes)]
        columns = np.hstack(
            [model.design.matrix, *(other.matrix.toarray() for other in self.others)]
        )
        r_factor = (
            compute_r_factor(columns, model.family, model.outcomes)
            if self.others
            else model.r_factor
        )
        return [*components, build_gaussian_likelihood(r_factor, model.count)]

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        draw_count = len(next(iter(sampled.values())))
        parameters = sampled | {
            k: np.full(draw_count, v) for k, v in self.model.fixed.items() if k in self.model.priors
        }
        factors = list(self.factors.values())
        partials = [self._get_partial_values(factor, parameters, draw_count) for factor in factors]
        effects = [np.empty((factor.size, draw_count)) for factor in factors]
        normals = [
            np.array([parameters[f"standard {label}"] for label in factor.effect_labels])
            for factor in self._sampled_factors
        ]
        beta = np.array([parameters[label] for label in self.model.design.encoder.labels])
        chunk_size = max(16, VALUES_PER_BLOCK // (4 * self.last.size))
        for chunk in (
            slice(start, start + chunk_size) for start in range(0, draw_count, chunk_size)
        ):
            chunk_normals = [array[:, chunk] for array in normals]
            if self.is_integrated:
                chunk_normals.append(rng.standard_normal(effects[-1][:, chunk].shape))
            cholesky_factors = [
                build_covariance_cholesky(
                    f.block_sizes,
                    [parameters[label][chunk] for label in f.sd_labels],
                    list(values[:, chunk]),
                )
                for f, values in zip(factors, partials, strict=True)
            ]
            sigma = parameters["sigma"][chunk] if "sigma" in parameters else None
            for all_effects, chunk_effects in zip(
                effects,
                self.compute_effects(beta[:, chunk], cholesky_factors, sigma, chunk_normals),
                strict=True,
            ):
                all_effects[:, chunk] = chunk_effects
        for factor, values, factor_effects in zip(factors, partials, effects, strict=True):
            correlations = graph_components.compute_block_correlations(
                factor.block_sizes, list(values)
            )
            sampled.update(
                zip(
                    [*factor.correlation_labels, *factor.effect_labels],
                    [*correlations, *factor_effects],
                    strict=True,
                )
            )

    def _get_partial_values(
        self, factor: GroupingFactor, parameters: Mapping[str, Any], draw_count: int
    ) -> np.ndarray:
        partial_priors = zip(
            factor.correlation_labels,
            factor.get_partial_correlation_priors(self.model.priors),
            strict=True,
        )
        # PyMC samples the logit of (1 + partial) / 2.
        values = [
            np.tanh(parameters[f"partial {label}"] / 2) if is_free else np.full(draw_count, value)
            for label, (is_free, value) in partial_priors
        ]
        return np.reshape(values, (-1, draw_count))

    def compute_effects(
        self,
        beta: np.ndarray,
        cholesky_factors: Sequence[Any],
        sigma: Any,
        normals: Sequence[np.ndarray],
    ) -> list[np.ndarray]:
        """Return the effects of the first len(normals) factors, each of shape (effects, draws).

        Args:
            beta: Shape (coefficients, draws).
            cholesky_factors: The `LowerTriangle` of each factor's covariance.
            sigma: Shape (draws,), or None to use the approximation's own noise scale.
            normals: Each factor's whitened effects, shape (effects, draws).
        """
        blocks = [beta - self.approximation.origin[:, None]]
        precision_ratio = (
            1.0 if sigma is None else (self.approximation.parameters["sigma"] / sigma) ** 2
        )
        for information_form, cholesky_factor, factor_normals in zip(
            self._information_forms, cholesky_factors, normals, strict=False
        ):
            shape = (*information_form.information_vector.shape, -1)
            information_vector = information_form.information_vector[..., None] - (
                information_form.coupling @ np.vstack(blocks)
            ).reshape(shape)
            conditional = ConditionalEffects(
                cholesky_factor,
                information_form.information[..., None],
                list(information_vector),
                precision_ratio,
            )
            blocks.append(
                np.vstack(
                    multiply_vector(
                        cholesky_factor,
                        conditional.transform_normals(list(factor_normals.reshape(shape))),
                    )
                )
            )
        return blocks[1:]


def _add_no_variables(scope: Any) -> None:
    """Do nothing: the component only provides data."""
