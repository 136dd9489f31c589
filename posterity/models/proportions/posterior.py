"""The exact posterior of a proportion."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.optimize import elementwise
from scipy.special import betaincinv, ndtri, xlog1py, xlogy

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import build_unknown_name_error
from posterity.models.conjugate.marginal import Marginal

LABEL = "theta"


def compute_beta_interval(
    a: Any, b: Any, interval_spec: IntervalSpec
) -> tuple[np.ndarray, np.ndarray]:
    """Return (lower, upper) for each Beta(a, b). A monotone density's HDI ends at 0 or 1."""
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    tail_mass = 1 - interval_spec.prob

    def compute_bounds(lower_tail: Any, a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
        return betaincinv(a, b, lower_tail), betaincinv(
            a, b, np.minimum(lower_tail + interval_spec.prob, 1)
        )

    def compute_log_density_gap(lower_tail: Any, a: Any, b: Any) -> np.ndarray:
        lower, upper = (
            xlogy(a - 1, bound) + xlog1py(b - 1, -bound)
            for bound in compute_bounds(lower_tail, a, b)
        )
        return np.arctan(upper - lower)

    if interval_spec.interval == "eti":
        return compute_bounds(tail_mass / 2, a, b)
    with np.errstate(all="ignore"):
        tolerances = {"xatol": 1e-12}
        hdi_lower_tail = elementwise.find_root(
            compute_log_density_gap, (0.0, tail_mass), args=(a, b), tolerances=tolerances
        ).x
    # Uniform and U-shaped densities have no unique HDI, so they use equal tails.
    cases = [(a > 1) & (b > 1), (a <= 1) & (b >= 1) & (a < b), (b <= 1) & (a >= 1) & (b < a)]
    lower, upper = compute_bounds(
        np.select(cases, [hdi_lower_tail, 0, tail_mass], tail_mass / 2), a, b
    )
    return lower, np.where(cases[2], 1.0, upper)


def summarize_beta(a: Any, b: Any, interval_spec: IntervalSpec, index: Any) -> pd.DataFrame:
    """Return a summary's columns, with a row for each Beta(a, b)."""
    distribution = stats.beta(a, b)
    columns = np.column_stack(
        [
            distribution.mean(),
            distribution.std(),
            distribution.median(),
            *compute_beta_interval(a, b, interval_spec),
        ]
    )
    table = pd.DataFrame(columns, index, ["mean", "sd", "median", "lower", "upper"])
    table.attrs = interval_spec.attrs
    return table


@dataclass(frozen=True)
class _BetaMarginal(Marginal):
    def compute_interval(self, interval_spec: IntervalSpec) -> tuple[Any, Any]:
        a, b = self.distribution.args
        return compute_beta_interval(a, b, interval_spec)


@dataclass(frozen=True, repr=False)
class BetaPosterior:
    """theta ~ Beta(a, b)."""

    a: float
    b: float
    log_evidence: float
    labels = coefficients = (LABEL,)

    @property
    def distribution(self) -> Any:
        return stats.beta(self.a, self.b)

    def marginal(self, label: str) -> Marginal:
        if label != LABEL:
            raise build_unknown_name_error("parameter", label, self.labels)
        return _BetaMarginal(self.distribution, is_symmetric=False)

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return the columns of `fit.summary`, without the Monte Carlo diagnostics."""
        return summarize_beta(self.a, self.b, IntervalSpec(prob, interval), [LABEL])

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.beta(self.a, self.b, (count, 1))

    def compute_mahalanobis_distances(self, draws: pd.DataFrame) -> np.ndarray:
        """Return the squared Normal scores of `draws`, chi-squared under this posterior."""
        return ndtri(self.distribution.cdf(draws[LABEL]).clip(1e-16, 1 - 1e-16)) ** 2

    def __repr__(self) -> str:
        distribution = f"Beta({self.a:.12g}, {self.b:.12g})"
        return f"Exact posterior {distribution}, with a {IntervalSpec()}\n{self.summary()}"
