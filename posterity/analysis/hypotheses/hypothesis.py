"""`po.hypothesis`: the Bayes factor for a point or interval null on one parameter."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from posterity.analysis.evidence.bayes_factors import FittedEvidence
from posterity.analysis.evidence.prior_width import WeightedPosterior, rescale_priors
from posterity.analysis.hypotheses.marginals import (
    LogEstimate,
    MarginalPosterior,
    build_posterior_factory,
)
from posterity.analysis.refitting import require_converged, require_fit
from posterity.exceptions import PosterityError, build_unknown_name_error, get_choice
from posterity.models.bayes_factor_scale import SIGNS, get_alternative_range
from posterity.models.model import Model
from posterity.models.prior_distributions import get_improper_labels, get_marginal_priors
from posterity.models.priors import ConditionalNormal
from posterity.models.priors.conjugate import NIG
from posterity.numerics.tail_probabilities import compute_log_masses
from posterity.workflows.paths import describe_initial_values, get_initial_times
from posterity.workflows.result import Fit


@dataclass(frozen=True)
class HypothesisSpec:
    """A null hypothesis, and the side to which the alternative's prior is truncated."""

    label: str
    null: tuple[float, float]
    """The bounds (lower, upper), which are equal for a point null."""
    alternative: str
    time: str | None = None
    """The time that `label` refers to, if it is a time-varying coefficient."""

    @property
    def is_point(self) -> bool:
        return self.null[0] == self.null[1]

    @property
    def descriptions(self) -> tuple[str, str]:
        """The alternative and the null."""
        lower, upper = self.null
        label = f"{self.label} at {self.time}" if self.time else self.label
        if self.is_point:
            return f"{label} {SIGNS[self.alternative]} {lower:g}", f"{label} = {lower:g}"
        if math.isinf(lower):
            return f"{label} > {upper:g}", f"{label} < {upper:g}"
        if math.isinf(upper):
            return f"{label} < {lower:g}", f"{label} > {lower:g}"
        return f"{label} outside {lower:g} to {upper:g}", f"{label} within {lower:g} to {upper:g}"

    @property
    def region(self) -> tuple[float, float]:
        """The interval whose probability is needed: an interval null, or a point's alternative."""
        return get_alternative_range(self.null[0], self.alternative) if self.is_point else self.null

    def compute_log_bayes_factor(self, posterior: MarginalPosterior) -> LogEstimate:
        """Return log BF10 and its standard error.

        For an interval null, BF10 is the posterior odds against it over the prior odds. For a point
        v, it is the Savage-Dickey ratio p(v) / p(v | y), times P(R | y) / P(R) if the alternative
        is truncated to the region R.
        """
        log_prior_masses = compute_log_masses(posterior.prior, *self.region)
        if not self.is_point:
            inside, outside = posterior.compute_log_probabilities(*self.region)
            log_odds = outside.value - inside.value
            return LogEstimate(
                log_odds - log_prior_masses[1] + log_prior_masses[0], inside.error + outside.error
            )
        log_density_ratio = posterior.compute_log_density_ratio(self.null[0])
        log_posterior_mass = (
            LogEstimate(0.0)
            if self.alternative == "two-sided"
            else posterior.compute_log_probabilities(*self.region)[0]
        )
        return LogEstimate(
            log_posterior_mass.value - log_prior_masses[0] - log_density_ratio.value,
            math.hypot(log_density_ratio.error, log_posterior_mass.error),
        )


@dataclass(frozen=True, eq=False, repr=False)
class Hypothesis(FittedEvidence):
    log_bf10: float
    error: float
    alternative: str
    null: str
    notes: tuple[str, ...]
    fit: Fit
    claim: HypothesisSpec
    build_posterior: Callable[[WeightedPosterior], MarginalPosterior]

    @property
    def fits(self) -> dict[str, Fit]:
        return {self.fit.model.formula: self.fit}

    @property
    def sensitive_labels(self) -> list[str]:
        return [self.claim.label]

    def compute_at_width(self, factor: float) -> tuple[float, float]:
        return self.claim.compute_log_bayes_factor(
            self.build_posterior(rescale_priors(self.fit, self.sensitive_labels, factor))
        )

    @property
    def posterior(self) -> MarginalPosterior:
        return self.build_posterior(WeightedPosterior.from_fit(self.fit))

    @property
    def heights(self) -> tuple[float, float]:
        """The alternative's prior and posterior density at a point null."""
        prior = self.posterior.prior
        log_density = (
            prior.logpdf(self.claim.null[0]) - compute_log_masses(prior, *self.claim.region)[0]
        )
        return float(np.exp(log_density)), float(np.exp(log_density - self.log_bf10))

    def curves(self) -> pd.DataFrame:
        """Tabulate prior and posterior densities, truncated to a one-sided alternative's region."""
        posterior, spec = self.posterior, self.claim
        anchors = [bound for bound in spec.null if math.isfinite(bound)]
        anchors += np.quantile(self.fit.chains[spec.label], [0.001, 0.999]).tolist()
        margin = np.ptp(anchors) / 4
        grid = np.union1d(np.linspace(min(anchors) - margin, max(anchors) + margin, 400), anchors)
        grid = np.union1d(grid, np.linspace(anchors[-2], anchors[-1], 200))
        if spec.alternative != "two-sided":
            # Truncated to a far tail, the posterior is concentrated next to the null.
            grid = np.union1d(grid, anchors[0] + margin * np.linspace(-0.2, 0.2, 200))
        log_densities = {
            "prior": posterior.prior.logpdf(grid),
            "posterior": posterior.estimate_log_density(grid),
        }
        if spec.alternative != "two-sided":
            is_in_region = (spec.region[0] <= grid) & (grid <= spec.region[1])
            log_densities["prior"] -= compute_log_masses(posterior.prior, *spec.region)[0]
            log_mass = posterior.compute_log_probabilities(*spec.region)[0].value
            log_densities["posterior"] -= log_mass
            if log_mass < math.log(0.01) and self.fit.model.explain_no_closed_form():
                # This tail has too few draws for a density estimate, but is nearly exponential.
                null_density = self.heights[1]
                log_densities["posterior"] = math.log(null_density) - null_density * np.abs(
                    grid - spec.null[0]
                )
            log_densities = {
                name: np.where(is_in_region, values, -np.inf)
                for name, values in log_densities.items()
            }
        return np.exp(pd.DataFrame(log_densities, grid))

    @property
    def table(self) -> pd.DataFrame:
        """Prior and posterior probabilities; the prior odds are 1 for a point null."""
        odds = 1.0
        if not self.claim.is_point:
            inside, outside = compute_log_masses(self.posterior.prior, *self.claim.null)
            odds = math.exp(np.clip(outside - inside, -700, 700))
        log_odds = math.log(odds) + np.array([0, self.log_bf10])
        probabilities = np.exp(-np.logaddexp(0, [-log_odds, log_odds]))
        return pd.DataFrame(probabilities, [self.alternative, self.null], ["prior", "posterior"])


def hypothesis(
    fit: Fit, parameter: str, null: Any = 0.0, *, alternative: str = "two-sided"
) -> Hypothesis:
    """The Bayes factor against a value of one parameter (Savage-Dickey), or against a range.

    A time-varying coefficient is tested at the first time, which the result names.

    Parameters
    ----------
    null
        A number; or a pair (lower, upper), with None for an open end, against all else.
    alternative
        For a number: ``"two-sided"``, or ``"greater"`` or ``"less"`` to truncate the prior there.

    Examples
    --------
    >>> fit = po.fit(po.model("speed ~ dist", "data/cars.csv", priors=po.NIG(0, 100, 3, 100)))
    >>> po.hypothesis(fit, "dist", 0).log_bf10
    >>> po.hypothesis(fit, "dist", (-0.05, 0.05))
    """
    model = require_fit(fit, "po.hypothesis").formula_model("po.hypothesis")
    get_choice("alternative", alternative, SIGNS)
    spec = HypothesisSpec(
        parameter, _parse_null(null), alternative, get_initial_times(model).get(parameter)
    )
    _require_testable(model, spec)
    if model.explain_no_closed_form():
        require_converged(fit, "A Bayes factor")
    build_posterior = build_posterior_factory(fit, parameter)
    log_bf10, error = spec.compute_log_bayes_factor(
        build_posterior(WeightedPosterior.from_fit(fit))
    )
    if not math.isfinite(log_bf10):
        raise PosterityError(
            f"The data rule out {spec.descriptions[int(log_bf10 > 0)]} altogether, so there is no "
            "finite Bayes factor. Test a value or a range with a non-zero likelihood."
        )
    notes = describe_initial_values(model, [parameter])
    if spec.is_point and len(model.labels) > 1:
        notes.append(_describe_null_prior(model, spec))
    return Hypothesis(log_bf10, error, *spec.descriptions, tuple(notes), fit, spec, build_posterior)


def _parse_null(null: Any) -> tuple[float, float]:
    if isinstance(null, Real) and math.isfinite(null):
        return float(null), float(null)
    if isinstance(null, tuple | list) and len(null) == 2:
        lower = -math.inf if null[0] is None else null[0]
        upper = math.inf if null[1] is None else null[1]
        if isinstance(lower, Real) and isinstance(upper, Real) and lower < upper:
            return float(lower), float(upper)
    raise PosterityError(
        f"null must be a number, or a pair (lower, upper) with lower < upper, not {null!r}."
    )


def _require_testable(model: Model, spec: HypothesisSpec) -> None:
    label = spec.label
    if label not in model.labels:
        raise build_unknown_name_error("parameter", label, model.labels)
    if (prior := get_marginal_priors(model).get(label)) is None:
        raise PosterityError(
            f"The prior of {label} is improper, so it gives no Bayes factor. Give it a proper "
            "prior, such as Normal(0, 10), or use po.equivalence or po.e_value, which need none."
            if label in get_improper_labels(model)
            else f"{label} has no prior of its own, only a joint one, so it cannot be "
            "tested alone. Give it one in priors, such as Normal(0, 10), or use po.equivalence, or "
            "po.bayes_factor against a model without it."
        )
    if not spec.is_point and spec.alternative != "two-sided":
        raise PosterityError("alternative is for a point null. A range is tested against all else.")
    inside, outside = compute_log_masses(prior, *spec.region)
    support_min, support_max = prior.support()
    is_possible = support_min <= spec.null[0] <= support_max if spec.is_point else outside > -np.inf
    if spec.is_point and not model.explain_no_closed_form():
        is_possible = np.isfinite(prior.logpdf(spec.null[0]))
    if not is_possible or inside == -np.inf:
        raise PosterityError(
            f"The prior of {label}, from {support_min:g} to {support_max:g}, already rules "
            f"out either {' or '.join(spec.descriptions)}. Test a value or a range inside it."
        )


def _describe_null_prior(model: Model, spec: HypothesisSpec) -> str:
    labels, prior = model.design.encoder.labels, model.priors
    if not isinstance(prior, NIG) or spec.label not in labels:
        is_joint = isinstance(prior, NIG) or isinstance(prior[spec.label], ConditionalNormal)
        return "Under the null, the other parameters keep their priors" + (
            ", given that value." if is_joint else "."
        )
    index = labels.index(spec.label)
    b = prior.b + (spec.null[0] - prior.mean[index]) ** 2 / prior.V[index, index] / 2
    return (
        f"The null's prior is the NIG given {spec.descriptions[1]}, so sigma2 ~ InverseGamma("
        f"{prior.a + 0.5:g}, {b:g}). A model without the term, but with a = {prior.a:g} and "
        f"b = {prior.b:g}, gives another Bayes factor: see po.bayes_factor."
    )
