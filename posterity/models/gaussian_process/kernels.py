"""Matérn correlation functions and their squared-exponential limit, parameterised as in PyMC."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

JITTER = 1e-10
"""Noise variance added as a fraction of the field's, to keep noise-free data well conditioned."""


@dataclass(frozen=True)
class Kernel:
    """A Matérn kernel of `smoothness` nu: 0.5, 1.5, 2.5, or inf for the squared exponential."""

    smoothness: float

    def compute_correlation(self, distances: np.ndarray, lengthscale: float) -> np.ndarray:
        """Return the correlation at `distances`, elementwise.

        With r = sqrt(2 nu) d / lengthscale, it is exp(-r) times 1, 1 + r or 1 + r + r^2 / 3. For nu
        = inf, it is exp(-(d / lengthscale)^2 / 2).
        """
        if math.isinf(self.smoothness):
            # Clip the exponent, since subnormal numbers slow down later arithmetic.
            return np.exp(-np.minimum((distances / lengthscale) ** 2 / 2, 100))
        scaled = np.minimum(distances * (math.sqrt(2 * self.smoothness) / lengthscale), 100)
        decay = np.exp(-scaled)
        if self.smoothness > 1:
            decay *= 1 + (scaled * (1 + scaled / 3) if self.smoothness > 2 else scaled)
        return decay

    def compute_spectral_sds(
        self, frequencies: np.ndarray, lengthscale: float, dimension_count: int
    ) -> np.ndarray:
        """Return the square root of the spectral density at the angular `frequencies`, elementwise.

        With l the lengthscale and D = `dimension_count`:

            S(w) = (2 pi l^2)^(D/2) Gamma(nu + D/2) / (Gamma(nu) nu^(D/2))
                   * (1 + (w l)^2 / (2 nu))^-(nu + D/2)
        """
        squared_frequencies, nu = (frequencies * lengthscale) ** 2, self.smoothness
        if math.isinf(nu):
            log_shape = -np.minimum(squared_frequencies / 2, 200)
        else:
            log_shape = (
                math.lgamma(nu + dimension_count / 2)
                - math.lgamma(nu)
                - dimension_count / 2 * math.log(nu)
            )
            log_shape -= (nu + dimension_count / 2) * np.log1p(squared_frequencies / (2 * nu))
        return np.exp(
            (log_shape + dimension_count * np.log(math.sqrt(2 * math.pi) * lengthscale)) / 2
        )

    def compute_tail_fraction(
        self, frequency: Any, lengthscale: Any, dimension_count: int
    ) -> np.ndarray:
        """Return the fraction of the variance at frequencies above `frequency`.

        Under the spectral density, (w l)^2 / D is F(D, 2 nu), or (w l)^2 is chi2(D) if nu = inf.
        """
        squared_frequencies = (frequency * lengthscale) ** 2
        if math.isinf(self.smoothness):
            return special.chdtrc(dimension_count, squared_frequencies)
        return special.fdtrc(
            dimension_count, 2 * self.smoothness, squared_frequencies / dimension_count
        )

    def to_pymc(self, dimension_count: int, lengthscale: Any) -> Any:
        import pymc as pm

        names = {0.5: "Matern12", 1.5: "Matern32", 2.5: "Matern52", math.inf: "ExpQuad"}
        return getattr(pm.gp.cov, names[self.smoothness])(dimension_count, ls=lengthscale)
