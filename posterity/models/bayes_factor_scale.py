"""Bayes factors on the log scale, and their verbal classification."""

import math
from collections.abc import Collection
from numbers import Real

from scipy.special import expit

from posterity.exceptions import PosterityError

# Jeffreys' grades, as Lee and Wagenmakers (2013) name them.
GRADES = {100: "extreme", 30: "very strong", 10: "strong", 3: "moderate", 1: "anecdotal"}
SIGNS = {"two-sided": "≠", "greater": ">", "less": "<"}
"""The comparison symbol for each `alternative` of a test."""
_MAX_LOG = 709.0


class WeightOfEvidence:
    """How strongly the data favour an alternative (1) over a null (0)."""

    log_bf10: float
    error: float
    """The Monte Carlo standard error of `log_bf10`; 0 if it is exact."""
    alternative: str
    null: str

    @property
    def log_bf01(self) -> float:
        return -self.log_bf10

    @property
    def bf10(self) -> float:
        """Infinite above 1e308, where only `log_bf10` is representable."""
        return _exp_without_overflow(self.log_bf10)

    @property
    def bf01(self) -> float:
        return _exp_without_overflow(-self.log_bf10)

    @property
    def strength(self) -> str:
        """Anecdotal, moderate, strong, very strong or extreme, for the favoured hypothesis."""
        return classify_strength(self.log_bf10)

    @property
    def favours(self) -> str | None:
        """The favoured hypothesis; None if `log_bf10` is within two standard errors of 0."""
        if abs(self.log_bf10) <= 2 * self.error + 1e-9:
            return None
        return self.alternative if self.log_bf10 > 0 else self.null

    def posterior_odds(self, prior_odds: float = 1.0) -> float:
        """Return the posterior odds of the alternative, `bf10 * prior_odds`."""
        return _exp_without_overflow(self.log_posterior_odds(prior_odds))

    def posterior_probability(self, prior_odds: float = 1.0) -> float:
        """Return the probability of the alternative, if it or the null is true."""
        return float(expit(self.log_posterior_odds(prior_odds)))

    def log_posterior_odds(self, prior_odds: float = 1.0) -> float:
        if not isinstance(prior_odds, Real) or not 0 < prior_odds < math.inf:
            raise PosterityError(
                f"prior_odds must be a positive number, such as 1 or 0.5, not {prior_odds!r}."
            )
        return self.log_bf10 + math.log(prior_odds)

    @property
    def headline(self) -> str:
        if self.favours is None:
            return f"The data favour neither {self.alternative} nor {self.null}."
        other = self.null if self.log_bf10 > 0 else self.alternative
        magnitude = abs(self.log_bf10)
        grades = dict.fromkeys(
            classify_strength(magnitude + side * 2 * self.error) for side in (-1, 1)
        )
        return (
            f"{' to '.join(grades).capitalize()} evidence for {self.favours} over {other}: "
            f"the data are {format_exponential(magnitude)} times as likely under it."
        )

    def to_dict(self) -> dict[str, object]:
        names = ("alternative", "null", "log_bf10", "error", "bf10", "bf01", "strength", "favours")
        return {name: getattr(self, name) for name in names}

    @property
    def figures(self) -> str:
        precision = f" ± {self.error:.2g}, Monte Carlo error" if self.error else ", exact"
        bf10 = format_exponential(self.log_bf10)
        return f"BF10 = {bf10} (log BF10 = {self.log_bf10:.3f}{precision})"


def get_alternative_range(value: float, alternative: str) -> tuple[float, float]:
    """Return the (lower, upper) bounds of the parameter under `alternative`."""
    return (
        value if alternative == "greater" else -math.inf,
        value if alternative == "less" else math.inf,
    )


def classify_strength(log_bf: float) -> str:
    return next(
        grade for threshold, grade in GRADES.items() if abs(log_bf) >= math.log(threshold) - 1e-12
    )


def format_grade(log_bf10: float) -> str:
    return f"{classify_strength(log_bf10)} for H{int(log_bf10 > 0)}"


def has_mixed_signs(log_bf10s: Collection[float]) -> bool:
    """Return whether `log_bf10s` has both a value below -0.1 and one above 0.1."""
    return bool(min(log_bf10s) < -0.1 and max(log_bf10s) > 0.1)


def format_exponential(log_value: float) -> str:
    """Format exp(`log_value`) to three significant digits, even if it overflows a float."""
    if math.log(1e-4) < log_value < math.log(1e5) or not math.isfinite(log_value):
        return f"{float(format(math.exp(log_value), '.3g')):,g}"
    exponent, fraction = divmod(log_value / math.log(10), 1)
    digits, carry = f"{10**fraction:.2e}".split("e")
    return f"{digits}e{int(exponent) + int(carry)}"


def _exp_without_overflow(log_value: float) -> float:
    return math.exp(log_value) if log_value < _MAX_LOG else math.inf
