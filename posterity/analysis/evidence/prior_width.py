"""Sensitivity of a Bayes factor to the width of the priors."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from posterity.analysis.evidence.estimators import EvidenceEstimate
from posterity.analysis.evidence.marginal_likelihood import get_cached_evidence
from posterity.analysis.refitting import fit_variant
from posterity.diagnostics.psis import estimate_pareto_k, log_mean_exp
from posterity.exceptions import PosterityError, format_list
from posterity.inference.proposals.fitting import compute_efficiency, normalize_log_weights
from posterity.models.bayes_factor_scale import format_exponential, format_grade, has_mixed_signs
from posterity.models.model import Model
from posterity.models.prior_distributions import compute_log_prior, widen_priors
from posterity.workflows.result import Fit

WIDTH_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)
_MIN_EFFICIENCY = 0.2


@dataclass(frozen=True, eq=False)
class WeightedPosterior:
    """The posterior of `model`, as importance-weighted draws of a `fit` with other priors."""

    model: Model
    fit: Fit
    log_weights: np.ndarray

    @classmethod
    def from_fit(cls, fit: Fit) -> WeightedPosterior:
        return cls(fit.model, fit, np.zeros(fit.chains.values[..., 0].size))

    @property
    def normalized_weights(self) -> np.ndarray:
        return normalize_log_weights(self.log_weights)

    @cached_property
    def integral(self) -> EvidenceEstimate:
        """The evidence of `model`: that of `fit`, times the mean importance ratio."""
        fit_evidence = get_cached_evidence(self.fit)
        if not self.log_weights.any():
            return fit_evidence
        min_ess = self.fit.summary()["ess_bulk"].min()
        variance = max(1 / compute_efficiency(self.log_weights) - 1, 0) / min_ess
        log_evidence = fit_evidence.log + float(log_mean_exp(self.log_weights))
        return replace(
            fit_evidence, log=log_evidence, error=float(np.sqrt(fit_evidence.error**2 + variance))
        )


def rescale_priors(fit: Fit, labels: Collection[str], factor: float) -> WeightedPosterior:
    """Return the posterior with the priors of `labels` scaled in width by `factor`.

    The draws are reweighted if the importance weights are reliable; otherwise the model is
    refitted.
    """
    if factor == 1 or not labels:
        return WeightedPosterior.from_fit(fit)
    model = replace(fit.model, priors=widen_priors(fit.model, labels, factor))
    if model.explain_no_closed_form():
        draws = fit.draws()
        log_weights = compute_log_prior(model, draws) - compute_log_prior(fit.model, draws)
        efficiency = compute_efficiency(log_weights)
        if efficiency > 0.95 or (
            efficiency > _MIN_EFFICIENCY and estimate_pareto_k(log_weights) < 0.5
        ):
            return WeightedPosterior(model, fit, log_weights)
    return WeightedPosterior.from_fit(fit_variant(fit, model))


def sweep_prior_widths(compute_log_bf10: Callable[[float], tuple[float, float]]) -> pd.DataFrame:
    """Tabulate log BF10 and its error for each of `WIDTH_FACTORS`; NaN where estimation fails."""

    def compute_row(factor: float) -> tuple[float, float, str]:
        try:
            log_bf10, error = compute_log_bf10(factor)
        except PosterityError:
            return np.nan, np.nan, "could not estimate"
        return log_bf10, error, format_grade(log_bf10)

    index = pd.Index(WIDTH_FACTORS, name="width")
    return pd.DataFrame(map(compute_row, WIDTH_FACTORS), index, ["log_bf10", "error", "evidence"])


def describe_width_sensitivity(
    widths: pd.DataFrame, labels: Collection[str], defaulted: Collection[str]
) -> str:
    log_bf10 = widths["log_bf10"].dropna()
    defaults = [label for label in labels if label in defaulted]
    default_note = f"It rests on default priors, scaled from the data ({format_list(defaults)}). "
    if len(log_bf10) < 2:
        return f"{default_note * bool(defaults)}It could not be estimated under other priors."
    reversal_note = " So the width decides which is favoured." * has_mixed_signs(log_bf10)
    return (
        f"{default_note * bool(defaults)}With the prior of {format_list(labels)} from "
        f"{log_bf10.index[0]:g} to {log_bf10.index[-1]:g} times as wide, BF10 lies between "
        f"{format_exponential(log_bf10.min())} and "
        f"{format_exponential(log_bf10.max())}.{reversal_note}"
    )
