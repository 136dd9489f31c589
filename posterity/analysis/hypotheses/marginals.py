"""One parameter's marginal posterior density and tail probabilities, also far from the draws.

Tests use no kernel density estimate. The model with the parameter fixed at v has evidence p(y | v),
and p(y | v) / p(y) = p(v | y) / p(v).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from posterity.analysis.evidence.estimators import EvidenceEstimate
from posterity.analysis.evidence.marginal_likelihood import estimate_variant_evidence
from posterity.analysis.evidence.prior_width import WeightedPosterior
from posterity.analysis.hypotheses.tail_integral import integrate_tail
from posterity.diagnostics import shapes
from posterity.diagnostics.convergence import compute_ess
from posterity.exceptions import PosterityError, format_list
from posterity.inference.target import ModelTarget
from posterity.models.prior_distributions import get_marginal_priors
from posterity.models.priors.multivariate import get_external_parents
from posterity.numerics.tail_probabilities import compute_log_masses
from posterity.workflows.result import Fit

_MIN_EFFECTIVE_DRAWS = 30


class LogEstimate(NamedTuple):
    """The log of an estimate, with its Monte Carlo standard error."""

    value: float
    error: float = 0.0


@dataclass(frozen=True, eq=False)
class MarginalPosterior(ABC):
    source: WeightedPosterior
    label: str

    @cached_property
    def prior(self) -> Any:
        return get_marginal_priors(self.source.model)[self.label]

    @abstractmethod
    def compute_log_density_ratio(self, value: float) -> LogEstimate:
        """Return log(posterior density / prior density) at `value`."""

    @abstractmethod
    def compute_log_probabilities(
        self, lower: float, upper: float
    ) -> tuple[LogEstimate, LogEstimate]:
        """Return the log posterior probabilities inside and outside (`lower`, `upper`)."""

    @abstractmethod
    def estimate_log_density(self, grid: np.ndarray) -> np.ndarray:
        """Return the log density at `grid` (points,), with an accuracy that suits plots only."""


class ExactPosterior(MarginalPosterior):
    @cached_property
    def _distribution(self) -> Any:
        return self.source.model.exact().marginal(self.label).distribution

    def compute_log_density_ratio(self, value: float) -> LogEstimate:
        return LogEstimate(float(self._distribution.logpdf(value) - self.prior.logpdf(value)))

    def compute_log_probabilities(
        self, lower: float, upper: float
    ) -> tuple[LogEstimate, LogEstimate]:
        inside, outside = compute_log_masses(self._distribution, lower, upper)
        return LogEstimate(inside), LogEstimate(outside)

    def estimate_log_density(self, grid: np.ndarray) -> np.ndarray:
        return self._distribution.logpdf(grid)


@dataclass(frozen=True, eq=False)
class SampledPosterior(MarginalPosterior):
    integrate_at_value: Callable[[float], EvidenceEstimate]

    def compute_log_density_ratio(self, value: float) -> LogEstimate:
        fixed, full = self.integrate_at_value(value), self.source.integral
        return LogEstimate(fixed.log - full.log, float(np.hypot(fixed.error, full.error)))

    def compute_log_probabilities(
        self, lower: float, upper: float
    ) -> tuple[LogEstimate, LogEstimate]:
        draws, weights = self._draws, self.source.normalized_weights.reshape(self._draws.shape)
        is_inside = (lower < draws) & (draws < upper)
        inside = float(weights[is_inside].sum())
        is_rare = is_inside if inside < 0.5 else ~is_inside
        rare_probability = min(inside, 1 - inside)
        terms = weights * (is_rare - rare_probability)
        if is_rare.any() and (
            error := np.sqrt((terms**2).sum() * terms.size / compute_ess(terms))
        ) < rare_probability / np.sqrt(_MIN_EFFECTIVE_DRAWS):
            log_smaller = LogEstimate(
                float(np.log(rare_probability)), float(error / rare_probability)
            )
        else:
            intervals = [(lower, upper)] if inside < 0.5 else [(-np.inf, lower), (upper, np.inf)]
            log_masses, errors = np.array(
                [self._integrate_tail_mass(*interval) for interval in intervals]
            ).T
            log_smaller = LogEstimate(float(np.logaddexp.reduce(log_masses)), float(errors.max()))
        rare_probability = np.exp(log_smaller.value)
        log_larger = LogEstimate(
            float(np.log1p(-rare_probability)),
            float(log_smaller.error * rare_probability / (1 - rare_probability)),
        )
        return (log_smaller, log_larger) if inside < 0.5 else (log_larger, log_smaller)

    def estimate_log_density(self, grid: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(
                np.interp(grid, *shapes.estimate_density(self._draws.ravel()), left=0, right=0)
            )

    @property
    def _draws(self) -> np.ndarray:
        return self.source.fit.chains[self.label]

    def _integrate_tail_mass(self, lower: float, upper: float) -> LogEstimate:
        """Return the log mass in (`lower`, `upper`), integrated outward from the nearer bound."""
        median, sd = np.median(self._draws), self._draws.std()
        support_min, support_max = self.prior.support()
        lower, upper = max(lower, support_min + 1e-9 * sd), min(upper, support_max - 1e-9 * sd)
        if lower >= upper:
            return LogEstimate(-np.inf)
        start, end = sorted((lower, upper), key=lambda value: abs(value - median))
        length, direction = abs(end - start), np.sign(end - start)
        step = min(0.5 * sd**2 / max(abs(start - median), sd), length / 4)

        def compute_log_density(distance: float) -> LogEstimate:
            log_ratio = self.compute_log_density_ratio(value := float(start + direction * distance))
            return LogEstimate(log_ratio.value + self.prior.logpdf(value), log_ratio.error)

        min_extent = max(float((direction * (self._draws - start)).max()), 0)
        return LogEstimate(*integrate_tail(compute_log_density, step, length, min_extent))


def build_posterior_factory(
    fit: Fit, label: str
) -> Callable[[WeightedPosterior], MarginalPosterior]:
    """Return a factory of `label`'s marginal posterior, for `fit` under any prior on `label`."""
    model = fit.model
    if not model.explain_no_closed_form():
        return lambda source: ExactPosterior(source, label)
    if parents := get_external_parents(model.priors, label, model.design.encoder.labels):
        raise PosterityError(
            f"The default prior of {label} is stated at the predictors' centre, so it depends on "
            f"{format_list(parents)}. To test {label}, give it a prior of its own."
        )

    @cache
    def integrate_at_value(value: float) -> EvidenceEstimate:
        if len(model.labels) > 1:
            fixed_model = model.refit(model.design.table, priors={label: value})
            return estimate_variant_evidence(fixed_model, fit)
        # No free parameter remains. A value on a bound is moved just inside the support.
        target, prior = ModelTarget(model), get_marginal_priors(model)[label]
        support_min, support_max = prior.support()
        point = np.clip(
            [[value]], support_min + 1e-12 * fit.chains[label].std(), support_max - 1e-15
        )
        log_likelihood = target.density.logp(target.natural_transform.to_unconstrained(point))
        log_likelihood += target.natural_transform.compute_log_jacobian(point) - prior.logpdf(
            point[0]
        )
        return EvidenceEstimate(float(log_likelihood[0]), 0.0, "closed form")

    return lambda source: SampledPosterior(source, label, integrate_at_value)
