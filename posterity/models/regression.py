"""Regression with a prior for each parameter."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from posterity.exceptions import PosterityError, format_list
from posterity.models.checks.propriety import (
    check_collinearity,
    require_few_ties,
    require_noise,
    require_row_count,
)
from posterity.models.checks.separation import check_separation
from posterity.models.default_priors.conflicts import has_prior_conflict
from posterity.models.graph_spec import GraphComponent, GraphSpec, build_prior_component
from posterity.models.initial_approximations import Initializer
from posterity.models.model import Model, Values
from posterity.models.priors import (
    ConditionalNormal,
    Flat,
    Normal,
    NormalPriors,
    Prior,
    Support,
    is_gaussian,
)
from posterity.models.sampling import InitialApproximation, SamplingSpec
from posterity.numerics.least_squares import LeastSquaresSolution

if TYPE_CHECKING:
    from posterity.models.conjugate.posterior import LinearPosterior

_MAX_PRINTED_CENTERS = 2


class Regression(Model):
    """y ~ family(link^-1(X beta)), with each prior on the scale on which it was written."""

    priors: Mapping[str, Prior | float]

    @property
    def fixed(self) -> dict[str, float]:
        return {label: p for label, p in self.priors.items() if not isinstance(p, Prior)}

    @property
    def coefficients(self) -> tuple[str, ...]:
        return self.design.encoder.labels

    @property
    def columns(self) -> np.ndarray:
        """The matrix with a column for each coefficient."""
        return self.design.matrix

    @property
    def column_r_factor(self) -> np.ndarray:
        return self.r_factor

    @property
    def scale_labels(self) -> list[str]:
        return [label for block in self.blocks if block.is_scale for label in block.labels]

    def _get_free_priors(self, labels: Iterable[str]) -> dict[str, Prior]:
        return {label: p for label in labels if isinstance(p := self.priors.get(label), Prior)}

    @cached_property
    def notes(self) -> tuple[str, ...]:
        row_count, free = self.count, self._get_free_priors(self.coefficients)
        is_free = np.array([label in free for label in self.coefficients])
        is_flat = np.array([isinstance(prior, Flat) for prior in free.values()], dtype=bool)
        notes = check_collinearity(
            self.column_r_factor[:, [*is_free, True]], row_count, list(free), is_flat
        )
        if flat_scale_count := sum(
            isinstance(self.priors[label], Flat) for label in self.scale_labels
        ):
            require_row_count(
                row_count, int(is_flat.sum()) + flat_scale_count + 1, "a flat prior on a scale"
            )
        self._require_bounded_noise()
        signs = self.family.get_separation_directions(self.response, self.outcomes.trials)
        if row_count and signs is not None:
            matrix = self.columns if is_free.all() else self.columns[:, is_free]
            notes += check_separation(matrix, signs, list(free), is_flat)
        return tuple(notes)

    def _require_bounded_noise(self) -> None:
        family, free = self.family, self._get_free_priors(self.family.parameters)
        for label in family.flat_tail_parameters:
            if isinstance(free.get(label), Flat):
                raise PosterityError(
                    f"The likelihood has a positive limit as {label} grows, so under "
                    f"priors[{label!r}]=Flat() there is no posterior. Use a proper prior, or the "
                    "default."
                )
        if "phi" in free and not family.is_discrete:
            require_noise(self.column_r_factor, self.count, "phi")
        if "sigma" in free and not free["sigma"].vanishes_at_zero:
            require_noise(self.column_r_factor, self.count)
            if family.has_heavy_tails:
                require_few_ties(self.working, self.outcomes.frequencies, self.fixed.get("nu", 1.0))

    def explain_no_closed_form(self) -> str | None:
        if not self.family.is_gaussian:
            return f"the {self.family.name} family has no conjugate prior"
        if self._get_free_priors(self.scale_labels) or not all(
            map(is_gaussian, self._get_free_priors(self.labels).values())
        ):
            return "that takes priors=NIG(...) or Jeffreys(), or Normal priors with sigma fixed"
        return None

    @cached_property
    def _exact_posterior(self) -> LinearPosterior:
        from posterity.models.conjugate.posterior import NormalPosterior

        solution = self._solve_given_scales(self.fixed, self.normal_priors)
        return NormalPosterior(self.design, self.labels, solution, self.fixed["sigma"])

    @cached_property
    def normal_priors(self) -> NormalPriors:
        return NormalPriors.from_priors(self.priors[label] for label in self.coefficients)

    def _solve_given_scales(
        self, scales: Mapping[str, float], priors: NormalPriors
    ) -> LeastSquaresSolution:
        """Return the coefficients' posterior under Normal priors, with every scale known."""
        return priors.solve_posterior(self.r_factor / scales["sigma"])

    def _split_columns(self, integrated: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns of the `integrated` coefficients, and those of the others.

        The first are the columns of `NormalPriors`' gamma, whose priors are independent.
        """
        columns = self.normal_priors.transform_columns(self.columns) if integrated else self.columns
        is_integrated = np.isin(self.coefficients, list(integrated))
        return columns[:, is_integrated], columns[:, ~is_integrated]

    def _recover_integrated(
        self, integrated: Sequence[str], gamma: np.ndarray, others: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Return draws of the `integrated` coefficients, from draws for both `_split_columns`."""
        is_integrated = np.isin(self.coefficients, integrated)
        values = np.empty((len(is_integrated), gamma.shape[1]))
        values[is_integrated], values[~is_integrated] = gamma, others
        beta = self.normal_priors.correlate(values) if integrated else values
        return dict(zip(integrated, beta[is_integrated], strict=True))

    def _build_spec_with_priors(
        self, likelihood: GraphComponent, without: Iterable[str] = ()
    ) -> tuple[GraphSpec, dict[str, Support]]:
        skipped = set(without)
        priors = {label: prior for label, prior in self.priors.items() if label not in skipped}
        blocks = [block for block in self.blocks if not (block.is_effect or block.is_correlation)]
        components, labels = zip(
            *(build_prior_component(block, priors) for block in blocks), strict=True
        )
        free = self._get_free_priors(label for block_labels in labels for label in block_labels)
        return GraphSpec([*components, likelihood]), {label: p.support for label, p in free.items()}

    def _build_reference_spec(self) -> GraphSpec:
        return self._build_spec_with_priors(self._build_observed_component())[0]

    @cached_property
    def initializer(self) -> Initializer:
        design = self.design
        data = (design.matrix, self.outcomes, self.r_factor, self.count)
        return Initializer(self.family, *data, design.encoder.labels, self.priors)

    @property
    def _is_unimodal(self) -> bool:
        coefficients = self._get_free_priors(self.design.encoder.labels).values()
        if self.family.has_heavy_tails or not all(prior.is_log_concave for prior in coefficients):
            return False
        # With free noise, a prior-data conflict can create a second mode with inflated noise.
        return not (
            self._get_free_priors(self.family.parameters) and self.initializer.may_have_prior_mode
        )

    def build_sampling_spec(self) -> SamplingSpec:
        cost_ns = self.family.estimate_cost_ns(*self.design.matrix.shape)
        build_spec_for_rows = None if self.family.parameters else self._build_spec_for_rows
        graph_spec, supports = self._build_spec_with_priors(self._build_summed_component())
        return SamplingSpec(
            graph_spec,
            supports,
            self._is_unimodal,
            evaluation_cost_ns=cost_ns,
            build_spec_for_rows=build_spec_for_rows,
        )

    def _build_spec_for_rows(self, indices: np.ndarray) -> GraphSpec:
        likelihood = self.family.build_summed_component(
            self.outcomes.take(indices), self.design.matrix[indices]
        )
        return self._build_spec_with_priors(likelihood)[0]

    def get_initial_approximations(
        self, count: int, rng: np.random.Generator
    ) -> list[InitialApproximation]:
        return self.initializer.get_initial_approximations(count, rng)

    def describe_prior_conflicts(self, values: Values) -> tuple[str, ...]:
        draws = {
            label: row
            for block in self.blocks
            if not (block.is_effect or block.is_correlation)
            for label, row in zip(block.labels, np.atleast_2d(values[block.name]), strict=True)
        }
        gamma = self.normal_priors.decorrelate(
            np.array([draws[label] for label in self.coefficients])
        )
        draws |= zip(self.coefficients, gamma, strict=True)
        labels = [
            label
            for label, prior in self._get_free_priors(draws).items()
            if label in self.defaulted and has_prior_conflict(prior, draws[label])
        ]
        if not labels:
            return ()
        return (
            f"The data conflict with the default prior of {format_list(labels)}, which moves the "
            "estimates. Give a prior of your own, and compare the two with po.sensitivity.",
        )

    def prior_lines(self) -> list[tuple[str, str]]:
        return [(label, self._format_prior(label)) for label in self.priors]

    def _format_prior(self, label: str) -> str:
        prior, remark = self.priors[label], ""
        if not isinstance(prior, Prior):
            return f"= {prior:.6g}  (fixed)"
        if isinstance(prior, ConditionalNormal):
            prior, remark = self._summarize_conditional_prior(label, prior)
        elif label not in self.defaulted:
            return f"~ {prior}"
        origin = "default" if label in self.defaulted else "another model's default"
        return f"~ {prior}  ({origin}{remark})"

    def _summarize_conditional_prior(
        self, label: str, prior: ConditionalNormal
    ) -> tuple[Normal, str]:
        """Return the intercept's prior at the predictors' centre, or a slope's marginal prior."""
        labels, normals = self.design.encoder.labels, self.normal_priors
        if label != "Intercept":
            index, slopes = labels.index(label), {*labels} - {"Intercept"}
            slope_count = sum(isinstance(self.priors[name], ConditionalNormal) for name in slopes)
            marginal = _round_mean(normals.marginal_means[index], normals.marginal_sds[index])
            return marginal, ", correlated" * (slope_count > 1)
        center = [
            f"{name} = {0 if abs(value) * sd < 1e-9 * prior.sd else value:.6g}"
            for name, value, sd in zip(labels, prior.loadings, normals.sds, strict=False)
        ]
        values = f": {', '.join(center[1:])}" if len(labels) <= _MAX_PRINTED_CENTERS + 1 else ""
        return _round_mean(prior.mean, prior.sd), f", at the predictors' centre{values}"


def _round_mean(mean: float, sd: float) -> Normal:
    """Return Normal(mean, sd) for printing, with a mean that is only rounding error set to 0."""
    return Normal(mean if abs(mean) > 1e-9 * sd else 0.0, sd)
