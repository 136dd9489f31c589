"""Priors over positive numbers, or between 0 and 1."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import ClassVar

import numpy as np
from scipy.special import betaln, gammaln, xlog1py, xlogy

from posterity.exceptions import PosterityError
from posterity.models.priors.base import HeavyTailedPrior, Prior
from posterity.models.priors.unbounded import Flat, Normal, compute_student_log_density


@dataclass(frozen=True, repr=False)
class PositiveFlat(Flat):
    """`Flat()` on a positive parameter."""

    distribution = "HalfFlat"
    support = "positive"

    def _format(self, precision: str) -> str:
        return "Flat()"


@dataclass(frozen=True, repr=False)
class HalfNormal(Prior):
    """The absolute value of Normal(0, sd)."""

    sd: float
    distribution = "HalfNormal"
    keywords: ClassVar = {"sd": "sigma"}
    support = "positive"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return math.log(2) + Normal(0, self.sd)._log_density(x)

    @property
    def width(self) -> float:
        return self.sd


@dataclass(frozen=True, repr=False)
class HalfCauchy(HeavyTailedPrior):
    """The absolute value of Cauchy(0, scale)."""

    scale: float
    distribution = "HalfCauchy"
    keywords: ClassVar = {"scale": "beta"}
    support = "positive"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return math.log(2) + compute_student_log_density(x, 1, self.scale)


@dataclass(frozen=True, repr=False)
class HalfStudentT(HeavyTailedPrior):
    """The absolute value of StudentT(df, 0, scale)."""

    df: float
    scale: float
    distribution = "HalfStudentT"
    keywords: ClassVar = {"df": "nu", "scale": "sigma"}
    support = "positive"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return math.log(2) + compute_student_log_density(x, self.df, self.scale)


@dataclass(frozen=True, repr=False)
class Exponential(Prior):
    """Exponential with mean 1 / rate."""

    rate: float
    distribution = "Exponential"
    keywords: ClassVar = {"rate": "lam"}
    support = "positive"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return math.log(self.rate) - self.rate * x

    @property
    def width(self) -> float:
        return math.sqrt(2) / self.rate


@dataclass(frozen=True, repr=False)
class Gamma(Prior):
    """Gamma with mean shape / rate."""

    shape: float
    rate: float
    distribution = "Gamma"
    keywords: ClassVar = {"shape": "alpha", "rate": "beta"}
    support = "positive"

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        constant = self.shape * math.log(self.rate) - gammaln(self.shape)
        return xlogy(self.shape - 1, x) - self.rate * x + constant

    @property
    def centre(self) -> float:
        return self.shape / self.rate

    @property
    def width(self) -> float:
        return math.sqrt(self.shape) / self.rate

    @property
    def is_log_concave(self) -> bool:
        return self.shape >= 1


@dataclass(frozen=True, repr=False)
class InverseGamma(HeavyTailedPrior):
    """The reciprocal of Gamma(shape, rate=scale)."""

    shape: float
    scale: float
    distribution = "InverseGamma"
    keywords: ClassVar = {"shape": "alpha", "scale": "beta"}
    support = "positive"
    vanishes_at_zero = True

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        log_densities = Gamma(self.shape, self.scale)._log_density(1 / x) - 2 * np.log(x)
        return np.where(x > 0, log_densities, -np.inf)

    @property
    def centre(self) -> float:
        return self.scale / self.shape

    @property
    def width(self) -> float:
        return self.centre / math.sqrt(self.shape)


@dataclass(frozen=True, repr=False)
class Beta(Prior):
    """Beta on (0, 1), with mean a / (a + b)."""

    a: float
    b: float
    distribution = "Beta"
    keywords: ClassVar = {"a": "alpha", "b": "beta"}
    support = "unit"

    def __post_init__(self) -> None:
        if any(isinstance(shape, Real) and shape == 0 for shape in (self.a, self.b)):
            raise PosterityError(
                f"Beta(a={self.a!r}, b={self.b!r}) is improper: it gives no Bayes factor, and no "
                "posterior unless both outcomes occur. Use a proper prior, such as "
                "Beta(0.5, 0.5) or Beta(1, 1)."
            )
        super().__post_init__()

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return xlogy(self.a - 1, x) + xlog1py(self.b - 1, -x) - betaln(self.a, self.b)

    @property
    def centre(self) -> float:
        return self.a / (self.a + self.b)

    @property
    def width(self) -> float:
        return math.sqrt(self.centre * (1 - self.centre) / (self.a + self.b + 1))

    @property
    def is_log_concave(self) -> bool:
        return min(self.a, self.b) >= 1
