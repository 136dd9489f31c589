"""Multilevel regression."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from posterity.exceptions import PosterityError, format_count
from posterity.formula.design import DesignRows
from posterity.formula.grouping import GroupEncoder
from posterity.models.graph_spec import GraphComponent, GraphSpec
from posterity.models.groups import graph_components
from posterity.models.groups.algebra import (
    build_covariance_cholesky,
    compute_partial_correlations,
    multiply_vector,
)
from posterity.models.groups.factors import GroupingFactor, build_grouping_factors
from posterity.models.groups.initial_approximations import build_initial_approximations
from posterity.models.groups.whitened import WhitenedEffects
from posterity.models.model import PredictorBlock, Values
from posterity.models.priors import Flat, Prior, Support
from posterity.models.regression import Regression
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.models.terms.group import get_correlation_labels, get_effect_labels, get_sd_labels

MAX_CROSSED_EFFECTS = 4_000


class GroupedRegression(Regression):
    """link(mean) = X beta + the sum over terms of Z u[group], where u ~ Normal(0, Sigma).

    Each term's Sigma has its own sds and correlations, and groups are independent given it.
    """

    @cached_property
    def factors(self) -> dict[str, GroupingFactor]:
        return {
            f"groups_{index}": factor
            for index, factor in enumerate(build_grouping_factors(self.design))
        }

    @cached_property
    def _whitened(self) -> WhitenedEffects:
        return WhitenedEffects(self, self.factors)

    @cached_property
    def fixed(self) -> dict[str, float]:
        fixed = super().fixed
        for grouping in self.design.specials:
            for sd, effects in zip(
                get_sd_labels(grouping), get_effect_labels(grouping), strict=True
            ):
                fixed |= dict.fromkeys(effects if fixed.get(sd) == 0 else (), 0.0)
        return fixed

    @property
    def is_high_dimensional(self) -> bool:
        return self._whitened.is_high_dimensional

    @cached_property
    def notes(self) -> tuple[str, ...]:
        *others, last = self.factors.values()
        if (crossed_effect_count := sum(factor.size for factor in others)) > MAX_CROSSED_EFFECTS:
            raise PosterityError(
                f"Besides those of {last.groupings[0].name}, the group terms have "
                f"{crossed_effect_count:,} effects, and the limit is {MAX_CROSSED_EFFECTS:,}. "
                "Drop a term, or merge groups."
            )
        notes = [note for factor in self.factors.values() for note in self._check_factor(factor)]
        return (*super().notes, *notes)

    def _check_factor(self, factor: GroupingFactor) -> Iterator[str]:
        factor.get_partial_correlation_priors(self.priors)  # raises if they are not valid
        name, row_count = factor.groupings[0].name, self.count
        group_count = len(np.unique(factor.codes))
        flat_prior_count = sum(isinstance(self.priors[label], Flat) for label in self.coefficients)
        for label in factor.sd_labels:
            is_bounded = (
                self.family.has_sigma and group_count > flat_prior_count + len(factor.sd_labels) + 1
            )
            if isinstance(self.priors[label], Flat) and not is_bounded:
                raise PosterityError(
                    f"With the {self.family.name} family and {format_count(group_count, 'group')}, "
                    f"a flat prior on {label} may leave no posterior. Give it a proper one, or "
                    "leave it to the default."
                )
        if not self._get_free_priors(factor.sd_labels) or not row_count:
            return
        has_intercept = (factor.columns == 1).all(axis=1).any()
        sigma_prior = self.priors.get("sigma")
        if (
            isinstance(sigma_prior, Prior)
            and not sigma_prior.vanishes_at_zero
            and has_intercept
            and row_count > group_count
        ):
            group_responses = np.zeros(factor.group_count)
            group_responses[factor.codes] = self.working
            if (group_responses[factor.codes] == self.working).all():
                raise PosterityError(
                    f"The response never varies within a group of {name}, so sigma has no "
                    "posterior. Keep one row for each group, and drop the group term."
                )
        for label, column in zip(factor.sd_labels, factor.columns, strict=True):
            if has_intercept and abs(column.mean()) > 10 * column.std() > 0:
                yield (
                    f"The column behind {label} lies far from zero, where the groups' intercepts "
                    "are measured, so the priors hold its slopes together. Wrap it in center()."
                )
        is_overdispersed = not self.family.is_discrete or self.family.parameters
        has_one_trial = self.event is not None
        formula = self.design.formula
        fixed_terms = [
            set(formula.aliases.find_columns(f.expr for f in t.factors)) for t in formula.terms
        ]
        grouping_columns = set(factor.groupings[0].factors)
        if group_count < 3:
            yield (
                f"{name} has {format_count(group_count, 'group')}, so the prior sets the sd "
                "between them."
            )
        elif group_count == row_count and (is_overdispersed or has_one_trial):
            yield (
                f"Each group of {name} has one row, so its effects cannot be told from the noise: "
                "the priors decide between them."
            )
        elif (
            has_intercept
            and grouping_columns in fixed_terms
            and len(self.coefficients) >= group_count
        ):
            yield f"{name} is a fixed term as well, so the prior sets the sd between its groups."

    def explain_no_closed_form(self) -> str:
        return "it has group terms"

    @cached_property
    def _factor_structures(self) -> list[graph_components.FactorStructure]:
        sds = [label for grouping in self.design.specials for label in get_sd_labels(grouping)]
        return [
            graph_components.FactorStructure(
                name,
                factor.block_sizes,
                tuple(map(sds.index, factor.sd_labels)),
                tuple(is_free for is_free, _ in factor.get_partial_correlation_priors(self.priors)),
            )
            for name, factor in self.factors.items()
        ]

    def _build_spec_with_covariances(
        self, components: list[GraphComponent]
    ) -> tuple[GraphSpec, dict[str, Support]]:
        cholesky_factors = [
            graph_components.build_cholesky_component(
                structure, self.factors[structure.name], self.priors
            )
            for structure in self._factor_structures
        ]
        graph_spec, supports = self._build_spec_with_priors(components[-1])
        return GraphSpec([*graph_spec.components[:-1], *cholesky_factors, *components]), supports

    def _build_reference_spec(self) -> GraphSpec:
        def get_permutation(block: str, labels: list[str]) -> list[int]:
            indices = {label: index for index, label in enumerate(labels)}
            return [indices[label] for b in self.blocks if b.name == block for label in b.labels]

        factors = self.factors.values()
        pair_order = get_permutation(
            "cor_group", [label for term in factors for label in term.correlation_labels]
        )
        effect_order = get_permutation(
            "group_effect", [label for term in factors for label in term.effect_labels]
        )
        components = [
            *(
                graph_components.build_noncentered_component(name, factor)
                for name, factor in self.factors.items()
            ),
            graph_components.build_deterministics_component(
                self._factor_structures, pair_order, effect_order
            ),
            graph_components.build_predictor_component(self.design.matrix, self.factors),
            self.family.build_observed_component(self.outcomes),
        ]
        return self._build_spec_with_covariances(components)[0]

    def build_sampling_spec(self) -> SamplingSpec:
        graph_spec, supports = self._build_spec_with_covariances(self._whitened.build_components())
        supports |= dict.fromkeys(self._whitened.labels, "real")
        sds = frozenset(label for factor in self.factors.values() for label in factor.sd_labels)
        return SamplingSpec(graph_spec, supports, False, sds, self._whitened.evaluation_cost_ns)

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        return build_initial_approximations(self._whitened, count, rng)

    def sample_marginalized_parameters(
        self, sampled: dict[str, np.ndarray], rng: np.random.Generator
    ) -> None:
        self._whitened.sample_marginalized_parameters(sampled, rng)

    def predictors(self, values: Values, rows: DesignRows, seed: int) -> Iterator[PredictorBlock]:
        for row_indices, predictor in super().predictors(values, rows, seed):
            effect_offset = 0
            for term, grouping in enumerate(self.design.specials):
                codes, columns = (
                    rows.specials[term][row_indices, 0].astype(np.int64),
                    rows.specials[term][row_indices, 1:],
                )
                fitted_codes = np.maximum(codes, 0)
                starts = effect_offset + len(grouping.levels) * np.arange(columns.shape[1])
                effects = values["group_effect"][starts[:, None] + fitted_codes]
                for code in np.unique(codes[codes < 0]):
                    rng = np.random.default_rng([seed, term, -code])
                    effects[:, codes == code] = self._sample_new_group(grouping, values, rng)[
                        :, None
                    ]
                predictor += np.einsum("rk,krd->rd", columns, effects)
                effect_offset += len(grouping.levels) * columns.shape[1]
            yield row_indices, predictor

    def _sample_new_group(
        self, grouping: GroupEncoder, values: Values, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw a new group's effects from Normal(0, Sigma), shape (coefficients, draws)."""

        def get_draws(name: str, labels: list[str]) -> list[np.ndarray]:
            return [
                values[name][b.labels.index(label)]
                for b in self.blocks
                if b.name == name
                for label in labels
            ]

        sds, correlations = (
            get_draws("sigma_group", get_sd_labels(grouping)),
            get_draws("cor_group", get_correlation_labels(grouping)),
        )
        partials = (
            np.clip(compute_partial_correlations(len(sds), correlations), -1, 1)
            if correlations
            else []
        )
        cholesky_factor = build_covariance_cholesky(
            [len(sds)] if correlations else [1] * len(sds), sds, list(partials)
        )
        return np.array(multiply_vector(cholesky_factor, list(rng.standard_normal(np.shape(sds)))))

    def format_equations(self) -> list[str]:
        *lines, predictor = super().format_equations()
        distributions = []
        for grouping in self.design.specials:
            name, labels = grouping.name, grouping.encoder.labels
            effects = [f"{label}|{name}" for label in labels]
            for label, effect in zip(labels, effects, strict=True):
                predictor += f" + {effect}" + f" * {label}" * (label != "Intercept")
            correlation_text = (
                ", correlations=cor_group" if get_correlation_labels(grouping) else ""
            )
            distributions.append(
                f"{', '.join(effects)} ~ Normal(0, sd=sigma_group{correlation_text}), "
                f"for each {name}"
            )
        return [*lines, predictor, *distributions]

    def facts(self) -> dict[str, str]:
        counts = (f"{f.groupings[0].name} ({f.group_count:,})" for f in self.factors.values())
        return super().facts() | {"Groups": ", ".join(counts)}
