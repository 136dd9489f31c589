"""`po.proportions`: an A/B test of two or more arms, by quadrature rather than by draws."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline
from scipy.special import betainc, betaincinv, betaln, expit, log_expit, logit, ndtr, ndtri

from posterity._utils.display import Displayable
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.models.bayes_factor_scale import (
    WeightOfEvidence,
    format_exponential,
    has_mixed_signs,
)
from posterity.models.priors import Beta
from posterity.models.proportions.counts import read_counts, validate_beta_prior
from posterity.models.proportions.posterior import summarize_beta
from posterity.models.proportions.testing import build_robustness_table

MAX_ARMS = 100
# A smaller a or b puts mass closer to 0 or 1 than floating point can represent.
_MIN_SHAPE = 0.05
_MIN_LEADER_PROBABILITY = 0.95
_Z_SCORES = np.arange(-7, 7.1, 0.5)
# Consecutive Fibonacci numbers, which define a low-discrepancy lattice on the unit square.
_LATTICE = (46_368, 28_657)
_UNIFORM = Beta(1, 1)
# Prior counts of the rarer outcome at which rates differ by about 100%, 30% and 10%.
_PRIOR_RARE_OUTCOME_COUNTS = np.array([1.0, 10, 100])


@dataclass(frozen=True, eq=False, repr=False)
class Proportions(WeightOfEvidence, Displayable):
    """Independent proportions, with a Bayes factor against one proportion common to all arms."""

    counts: Mapping[str, tuple[int, int]]
    prior: Beta
    baseline: str
    error = 0.0
    alternative = "a difference"
    null = "no difference"

    @cached_property
    def shapes(self) -> tuple[np.ndarray, np.ndarray]:
        """The a and b of each arm's posterior."""
        successes, trials = np.array(list(self.counts.values()), dtype=float).T
        return self.prior.a + successes, self.prior.b + (trials - successes)

    @cached_property
    def log_bf10(self) -> float:  # type: ignore[override]
        (a, b), prior = self.shapes, self.prior
        successes, trials = np.sum(list(self.counts.values()), axis=0)
        pooled = betaln(prior.a + successes, prior.b + (trials - successes))
        return float(betaln(a, b).sum() - pooled - (len(a) - 1) * betaln(prior.a, prior.b))

    @property
    def table(self) -> pd.DataFrame:
        return self.summary()

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return a table with one row per arm.

        `p_best` is the probability that its rate is the highest. `expected_loss` is E[highest rate
        - its rate]. `lift` is the median of its rate over the baseline's, minus 1, with a credible
        interval. `p_better` is the probability that its rate exceeds the baseline's.

        The lift's interval is computed on the log ratio. The HDI of the skewed ratio itself can
        extend far below zero for an arm that is almost certainly better.
        """
        interval_spec, names = IntervalSpec(prob, interval), list(self.counts)
        table = pd.DataFrame(list(self.counts.values()), names, ["successes", "trials"])
        table = table.join(
            summarize_beta(*self.shapes, interval_spec, names)[["mean", "lower", "upper"]]
        )
        table = table.assign(**self._probabilities)
        log_ratios = {name: self.log_ratios(name) for name in names if name != self.baseline}
        rows = np.expm1(
            [
                (np.median(values), *interval_spec.compute_bounds(values))
                for values in log_ratios.values()
            ]
        )
        table = table.join(
            pd.DataFrame(rows, list(log_ratios), ["lift", "lift_lower", "lift_upper"])
        )
        table.attrs = interval_spec.attrs
        return table

    def for_reading(self, interval_spec: IntervalSpec) -> pd.DataFrame:
        """Return the summary, with rates formatted to enough digits to distinguish the bounds."""
        table, rates = self.summary(**vars(interval_spec)), ["mean", "lower", "upper"]
        min_relative_width = (
            ((table["upper"] - table["lower"]) / table["mean"]).clip(lower=1e-13).min()
        )
        digits = max(4, 2 - int(np.floor(np.log10(min_relative_width))))
        return table.assign(**table[rates].map(lambda rate: f"{rate:.{digits}g}"))

    def robustness(self, priors: Mapping[str, Beta] | None = None) -> pd.DataFrame:
        """Return the Bayes factor under other priors, by name.

        By default they are centred on the pooled rate, and expect ever smaller differences.
        """
        if priors is None:
            successes, trials = np.sum(list(self.counts.values()), axis=0)
            rate = (successes + 1) / (trials + 2)
            sizes = _PRIOR_RARE_OUTCOME_COUNTS / min(rate, 1 - rate)
            betas = [Beta(size * rate, size * (1 - rate)) for size in sizes]
            priors = {f"Beta({beta.a:.3g}, {beta.b:.3g})": beta for beta in betas}
        return build_robustness_table(priors, lambda prior: replace(self, prior=prior).log_bf10)

    @property
    def caveat(self) -> str:
        log_bf10s = self.robustness()["log_bf10"]
        warning = " So the prior decides which is favoured." * has_mixed_signs(
            [*log_bf10s, self.log_bf10]
        )
        return (
            "Under priors centred on the pooled rate, from vague to narrow, BF10 lies between "
            f"{format_exponential(log_bf10s.min())} and {format_exponential(log_bf10s.max())}."
            f"{warning}"
        )

    def log_ratios(self, arm: str) -> np.ndarray:
        """Return quasi-Monte Carlo draws of log(rate of `arm` / rate of the baseline)."""
        names, (count, stride) = list(self.counts), _LATTICE
        if arm not in names:
            raise build_unknown_name_error("arm", arm, names)
        scores = ndtri((np.arange(count) + 0.5) / count)
        log_rates, baseline_log_rates = (
            log_expit(CubicSpline(_Z_SCORES, self._quantiles[names.index(name)])(scores))
            for name in (arm, self.baseline)
        )
        return log_rates - baseline_log_rates[np.arange(count) * stride % count]

    @cached_property
    def _quantiles(self) -> np.ndarray:
        """(arms, scores): log-odds quantiles, computed from the nearer tail for precision."""
        a, b = (shape[:, None] for shape in self.shapes)
        rate, complement = betaincinv(a, b, ndtr(_Z_SCORES)), betaincinv(b, a, ndtr(-_Z_SCORES))
        return np.where(rate < 0.5, logit(rate), -logit(complement)).clip(-700, 700)

    @cached_property
    def _probabilities(self) -> dict[str, np.ndarray]:
        """`p_best`, `expected_loss` and `p_better`, by Gauss-Legendre quadrature over log odds.

        With densities f and distribution functions F, p_best[i] is the integral of f_i prod_{j !=
        i} F_j. Panels are bounded by every arm's quantiles.
        """
        a, b = (shape[:, None] for shape in self.shapes)
        knots = np.union1d(self._quantiles[:, ::2], np.arange(-40.0, 41, 2))
        nodes, weights = np.polynomial.legendre.leggauss(8)
        half_widths = np.diff(knots)[:, None] / 2
        log_odds, widths = (
            (knots[:-1, None] + half_widths * (nodes + 1)).ravel(),
            (half_widths * weights).ravel(),
        )
        log_densities = a * log_expit(log_odds) + b * log_expit(-log_odds)
        masses = np.exp(log_densities - log_densities.max(axis=1, keepdims=True)) * widths
        masses /= masses.sum(axis=1, keepdims=True)
        is_negative = log_odds < 0
        cdfs = np.hstack(
            [
                betainc(a, b, expit(log_odds[is_negative])),
                1 - betainc(b, a, expit(-log_odds[~is_negative])),
            ]
        )
        log_cdfs = np.log(np.maximum(cdfs, 1e-300))
        other_log_cdfs = log_cdfs.sum(axis=0) - log_cdfs
        baseline_index = list(self.counts).index(self.baseline)
        return {
            "p_best": np.minimum((masses * np.exp(other_log_cdfs)).sum(axis=1), 1),
            "expected_loss": (cdfs * -np.expm1(other_log_cdfs))
            @ (widths * expit(log_odds) * expit(-log_odds))
            + 0.0,
            "p_better": np.where(
                np.arange(len(a)) == baseline_index, np.nan, masses @ cdfs[baseline_index]
            ).clip(0, 1),
        }

    @property
    def leader(self) -> str:
        """A sentence that names the arm with the highest `p_best`."""
        probabilities = self._probabilities
        index = int(probabilities["p_best"].argmax())
        probability = probabilities["p_best"][index]
        warning = "No arm is clearly best. " if probability < _MIN_LEADER_PROBABILITY else ""
        return (
            f"{warning}{list(self.counts)[index]} is the likeliest to have the highest rate, with "
            "probability "
            f"{'over 99.9%' if probability > 0.999 else format(probability, '.1%')}. "
            f"Choosing it gives up {100 * probabilities['expected_loss'][index]:.2g} percentage "
            "points, on average."
        )

    def text(self, prob: float = 0.95, interval: str = "hdi") -> str:
        interval_spec = IntervalSpec(prob, interval)
        table = self.for_reading(interval_spec).to_string(float_format="{:.4g}".format, na_rep="-")
        legend = (
            f"Each arm has prior {self.prior}. Lift and p_better are against {self.baseline}. "
            f"Bounds are a {interval_spec} (for lift, of the log ratio)."
        )
        return "\n".join([table, legend, "", self.leader, self.figures, self.headline, self.caveat])

    def __repr__(self) -> str:
        return self.text()


def proportions(
    arms: Mapping[str, Any], prior: Beta = _UNIFORM, *, baseline: str | None = None
) -> Proportions:
    """Compare the rates of two or more arms.

    Parameters
    ----------
    arms
        By name, a pair (successes, trials).
    prior
        Of each arm's rate, and of the one rate that they share if there is no difference.
    baseline
        The arm that lifts are measured from; by default the first.

    Examples
    --------
    >>> po.proportions({"A": (120, 1000), "B": (150, 1000)}).table
    """
    if not isinstance(arms, Mapping) or not 2 <= len(arms) <= MAX_ARMS:
        raise PosterityError(
            f"po.proportions takes from 2 to {MAX_ARMS} arms by name, as in "
            "{'A': (120, 1000), 'B': (150, 1000)}."
        )
    if min(validate_beta_prior(prior).a, prior.b) < _MIN_SHAPE:
        raise PosterityError(f"The prior's a and b must be {_MIN_SHAPE} or more, not {prior}.")
    counts = {name: _sum_counts(name, pair) for name, pair in arms.items()}
    baseline = next(iter(arms)) if baseline is None else baseline
    if baseline not in list(arms):
        raise build_unknown_name_error("baseline", baseline, arms)
    return Proportions(counts, prior, baseline)


def _sum_counts(name: str, pair: Any) -> tuple[int, int]:
    if not isinstance(pair, tuple | list | np.ndarray) or len(pair) != 2:
        raise PosterityError(f"The arm {name!r} must be a pair (successes, trials), not {pair!r}.")
    try:
        successes, trials = read_counts(*pair)
    except PosterityError as error:
        raise PosterityError(f"In the arm {name!r}: {error}") from None
    return int(successes.sum()), int(trials.sum())
