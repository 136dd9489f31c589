"""One parameter's exact marginal posterior: a SciPy distribution and its tail index."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import brentq

from posterity.diagnostics.intervals import IntervalSpec


@dataclass(frozen=True)
class Marginal:
    distribution: Any
    tail_index: float = np.inf
    """Moments of this order and higher are infinite."""
    is_symmetric: bool = True

    @property
    def mean(self) -> Any:
        if self.tail_index > 1:
            return self.distribution.mean()
        return np.nan if self.is_symmetric else np.inf

    @property
    def sd(self) -> Any:
        return self.distribution.std() if self.tail_index > 2 else np.inf

    @property
    def kurtosis(self) -> float:
        # For a nearly Normal distribution, SciPy's differences of raw moments cancel.
        return 3.0 if self.tail_index > 5000 else 3 + float(self.distribution.stats("k"))

    def compute_interval(self, interval_spec: IntervalSpec) -> tuple[Any, Any]:
        lower_tail = interval_spec.tail_probabilities[0]
        if interval_spec.interval == "hdi" and not self.is_symmetric:

            def compute_log_density_gap(tail: float) -> float:
                bounds = self.distribution.ppf([tail, tail + interval_spec.prob])
                return float(np.diff(self.distribution.logpdf(bounds))[0])

            # Every asymmetric marginal here is right-skewed, so its HDI is left of its ETI.
            if compute_log_density_gap(1e-300) * compute_log_density_gap(lower_tail) < 0:
                lower_tail = np.exp(
                    brentq(lambda t: compute_log_density_gap(np.exp(t)), -690, np.log(lower_tail))
                )
        return self.distribution.ppf(lower_tail), self.distribution.ppf(
            lower_tail + interval_spec.prob
        )
