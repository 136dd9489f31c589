"""The Bayesian binomial test: a proportion against one value."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from posterity._utils.display import Displayable
from posterity.exceptions import PosterityError, get_choice
from posterity.models.bayes_factor_scale import SIGNS, WeightOfEvidence, format_grade
from posterity.models.priors import Beta
from posterity.models.proportions.counts import validate_beta_prior
from posterity.models.proportions.posterior import LABEL
from posterity.numerics.tail_probabilities import compute_log_tail

if TYPE_CHECKING:
    from posterity.models.proportions.model import Proportion

_CONCENTRATIONS = 2.0 ** np.arange(-3, 8.5, 0.5)


@dataclass(frozen=True, eq=False, repr=False)
class ProportionTest(WeightOfEvidence, Displayable):
    """H0: theta = value. H1: theta has its prior, truncated at `value` if one-sided."""

    proportion: Proportion
    value: float
    side: str
    error = 0.0

    def __post_init__(self) -> None:
        get_choice("alternative", self.side, SIGNS)
        if not isinstance(self.value, Real) or not 0 < self.value < 1:
            raise PosterityError(
                f"The value to test must lie between 0 and 1, such as 0.5, not {self.value!r}."
            )

    @property
    def alternative(self) -> str:  # type: ignore[override]
        return f"{LABEL} {SIGNS[self.side]} {self.value:g}"

    @property
    def null(self) -> str:  # type: ignore[override]
        return f"{LABEL} = {self.value:g}"

    @cached_property
    def log_bf10(self) -> float:  # type: ignore[override]
        """The Savage-Dickey ratio: log prior density minus log posterior density at `value`."""
        prior, data = self.proportion.prior, self.proportion
        return float(self._compute_log_bf10(prior.a, prior.b, data.successes, data.trials))

    def log_density(self, a: Any, b: Any, at: Any) -> np.ndarray:
        """Return the log density of Beta(a, b) at `at`, truncated to the alternative's side."""
        beta = stats.beta(a, b)
        if self.side == "two-sided":
            return beta.logpdf(at)
        is_upper = self.side == "greater"
        is_allowed = (at >= self.value) if is_upper else (at <= self.value)
        return np.where(
            is_allowed, beta.logpdf(at) - compute_log_tail(beta, self.value, is_upper), -np.inf
        )

    def _compute_log_bf10(self, a: Any, b: Any, successes: Any, trials: Any) -> np.ndarray:
        log_posterior = self.log_density(a + successes, b + (trials - successes), self.value)
        return self.log_density(a, b, self.value) - log_posterior

    @property
    def table(self) -> pd.DataFrame:
        row = {"log_bf10": self.log_bf10, "bf10": self.bf10, "bf01": self.bf01}
        labels = {"evidence": self.strength, "favours": self.favours or "neither"}
        return pd.DataFrame([row | labels], [self.alternative])

    def sequential(self) -> pd.DataFrame:
        """Return the Bayes factor after each trial or batch, starting from no data."""
        prior, (successes, trials) = self.proportion.prior, self.proportion.running_totals
        log_bf10 = self._compute_log_bf10(prior.a, prior.b, successes, trials)
        table = pd.DataFrame({"successes": successes, "trials": trials, "log_bf10": log_bf10})
        return table.rename_axis("batch")

    def robustness(self, priors: Mapping[str, Beta] | None = None) -> pd.DataFrame:
        """Return the Bayes factor under other priors, by name.

        By default they keep this prior's mean, with a + b from 1/8 to 256 times its own.
        """
        if priors is None:
            prior = self.proportion.prior
            betas = [Beta(prior.a * factor, prior.b * factor) for factor in _CONCENTRATIONS]
            priors = {f"Beta({beta.a:.3g}, {beta.b:.3g})": beta for beta in betas}
        counts = self.proportion.successes, self.proportion.trials
        return build_robustness_table(
            priors, lambda beta: float(self._compute_log_bf10(beta.a, beta.b, *counts))
        )

    def __repr__(self) -> str:
        prior = f"{self.proportion.prior}{', cut to that side' * (self.side != 'two-sided')}"
        lines = [f"H1: {self.alternative}, with prior {prior}", f"H0: {self.null}"]
        return "\n".join([*lines, self.figures, self.headline])


def build_robustness_table(
    priors: object, compute_log_bf10: Callable[[Beta], float]
) -> pd.DataFrame:
    if not isinstance(priors, Mapping) or not priors:
        raise PosterityError("priors must be named, as in {'sceptical': Beta(10, 10)}.")
    rows = [
        (validate_beta_prior(beta).a, beta.b, compute_log_bf10(beta)) for beta in priors.values()
    ]
    table = pd.DataFrame(rows, list(priors), ["a", "b", "log_bf10"])
    return table.assign(evidence=table["log_bf10"].map(format_grade))
