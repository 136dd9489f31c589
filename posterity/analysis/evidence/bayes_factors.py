"""`po.bayes_factor`: the ratio of two models' marginal likelihoods."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity.analysis.comparison.alignment import align_models
from posterity.analysis.evidence.marginal_likelihood import get_cached_evidence, require_proper
from posterity.analysis.evidence.prior_width import (
    describe_width_sensitivity,
    rescale_priors,
    sweep_prior_widths,
)
from posterity.analysis.refitting import require_fit
from posterity.exceptions import PosterityError
from posterity.models.bayes_factor_scale import WeightOfEvidence
from posterity.models.model import Model
from posterity.models.prior_distributions import get_marginal_priors
from posterity.models.priors.conjugate import NIG
from posterity.workflows.result import Fit


class FittedEvidence(WeightOfEvidence, Displayable, ABC):
    """A Bayes factor from fits, with its dependence on their priors."""

    notes: tuple[str, ...]

    @property
    @abstractmethod
    def fits(self) -> Mapping[str, Fit]: ...

    @property
    @abstractmethod
    def sensitive_labels(self) -> list[str]:
        """The labels of the parameters whose prior width affects the Bayes factor."""

    @abstractmethod
    def compute_at_width(self, factor: float) -> tuple[float, float]:
        """Return log BF10 and its error, with the `sensitive_labels` priors scaled by `factor`."""

    @cached_property
    def widths(self) -> pd.DataFrame:
        """The Bayes factor under priors from a quarter to four times as wide."""
        if not self.sensitive_labels:
            raise PosterityError("The models differ in no prior that has a width to vary.")
        return sweep_prior_widths(self.compute_at_width)

    @property
    def remarks(self) -> list[str]:
        """The notes, followed by a description of the sensitivity to prior width."""
        if not self.sensitive_labels:
            return list(self.notes)
        defaulted = {label for fit in self.fits.values() for label in fit.model.defaulted}
        return [
            *self.notes,
            describe_width_sensitivity(self.widths, self.sensitive_labels, defaulted),
        ]

    def __repr__(self) -> str:
        lines = [f"H1: {self.alternative}", f"H0: {self.null}", self.figures, self.headline]
        return "\n".join([*lines, *(f"Note: {remark}" for remark in self.remarks)])


@dataclass(frozen=True, eq=False, repr=False)
class BayesFactor(FittedEvidence):
    log_bf10: float
    error: float
    alternative: str
    null: str
    notes: tuple[str, ...]
    pair: tuple[Fit, Fit]
    log_jacobians: tuple[float, float]

    @property
    def fits(self) -> dict[str, Fit]:
        return dict(zip((self.alternative, self.null), self.pair, strict=True))

    @property
    def sensitive_labels(self) -> list[str]:
        return list(dict.fromkeys(label for labels in self._unshared_labels for label in labels))

    @cached_property
    def _unshared_labels(self) -> list[list[str]]:
        """For each model, the labels whose prior the other lacks. Shared ones nearly cancel."""
        if not all(isinstance(fit.model, Model) for fit in self.pair):
            return [[], []]
        priors1, priors0 = (_get_prior_signatures(fit.model) for fit in self.pair)
        # Identical priors on different response scales are not equivalent, and do not cancel.
        scales = {(fit.model.design.response_name, fit.model.family.link) for fit in self.pair}
        if len(scales) > 1:
            return [list(priors1), list(priors0)]
        # A coefficient's default prior changes slightly with the other columns, and still cancels.
        defaulted1, defaulted0 = (
            f.model.defaulted & {*f.model.design.encoder.labels} for f in self.pair
        )
        shared = (defaulted1 & defaulted0) | {
            label for label in priors1 if priors0.get(label) == priors1[label]
        }
        return [[label for label in priors if label not in shared] for priors in (priors1, priors0)]

    def compute_at_width(self, factor: float) -> tuple[float, float]:
        evidence1, evidence0 = (
            rescale_priors(fit, labels, factor).integral
            for fit, labels in zip(self.pair, self._unshared_labels, strict=True)
        )
        log_jacobian = self.log_jacobians[0] - self.log_jacobians[1]
        return evidence1.log - evidence0.log + log_jacobian, float(
            np.hypot(evidence1.error, evidence0.error)
        )

    @property
    def table(self) -> pd.DataFrame:
        """Each model's log evidence, and its posterior probability under equal prior odds."""
        rows = [
            (estimate.log + log_jacobian, estimate.error, estimate.method)
            for estimate, log_jacobian in zip(
                map(get_cached_evidence, self.pair), self.log_jacobians, strict=True
            )
        ]
        table = pd.DataFrame(rows, list(self.fits), ["log_evidence", "error", "method"])
        probability = self.posterior_probability()
        return table.assign(
            probability=[
                probability,
                probability * self.bf01 if probability > 0.5 else 1 - probability,
            ]
        )


def bayes_factor(fit1: Fit, fit0: Fit, *, names: Sequence[str] | None = None) -> BayesFactor:
    """Return the Bayes factor BF10 = p(y | model of `fit1`) / p(y | model of `fit0`).

    `names` label the two models; by default their formulas.

    Examples
    --------
    >>> prior = po.NIG(0, 100, 3, 100)
    >>> formulas = ["speed ~ dist", "speed ~ 1"]
    >>> fits = [po.fit(po.model(f, "data/cars.csv", priors=prior)) for f in formulas]
    >>> po.bayes_factor(*fits).log_bf10
    """
    pair = (require_fit(fit1, "po.bayes_factor"), require_fit(fit0, "po.bayes_factor"))
    for fit in pair:
        require_proper(fit.model)
    names, log_jacobians, notes = _choose_names(pair) if names is None else names, (0.0, 0.0), []
    if not isinstance(names, list | tuple) or len(names) != 2 or names[0] == names[1]:
        raise PosterityError(f"names must be two different names, not {names!r}.")
    if all(isinstance(fit.model, Model) for fit in pair):
        alignment1, alignment0 = align_models(
            {name: fit.model for name, fit in zip(names, pair, strict=True)}
        ).values()
        log_jacobians = (alignment1.total, alignment0.total)
        notes = [
            f"Densities were put on the scale of {alignment.scale}."
            for alignment in (alignment1, alignment0)
            if alignment.scale
        ]
    elif not np.array_equal(
        _get_sorted_observations(fit1.model), _get_sorted_observations(fit0.model)
    ):
        raise PosterityError("The two models observe different data. Fit both to the same rows.")
    evidence1, evidence0 = map(get_cached_evidence, pair)
    log_bf10 = evidence1.log + log_jacobians[0] - evidence0.log - log_jacobians[1]
    error = float(np.hypot(evidence1.error, evidence0.error))
    return BayesFactor(log_bf10, error, names[0], names[1], tuple(notes), pair, log_jacobians)


def _choose_names(pair: tuple[Fit, Fit]) -> list[str]:
    facts1, facts0 = (fit.facts() for fit in pair)
    for heading in ("Formula", "Family"):
        if heading in facts1 and heading in facts0 and facts1[heading] != facts0[heading]:
            return [facts1[heading], facts0[heading]]
    return ["the first model", "the second model"]


def _get_sorted_observations(model: object) -> np.ndarray:
    if isinstance(model, Model):
        return np.sort(model.response)
    from posterity.analysis.evidence.pymc_models import get_observed_values

    return np.sort(get_observed_values(model))


def _get_prior_signatures(model: Model) -> dict[str, object]:
    priors = get_marginal_priors(model)
    if isinstance(model.priors, NIG):
        del priors["sigma"]
    return {label: (prior.dist.name, prior.args, prior.kwds) for label, prior in priors.items()}
