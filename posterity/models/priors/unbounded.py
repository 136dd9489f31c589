"""Priors with support on the real line."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.special import betaln

from posterity.models.priors.base import HeavyTailedPrior, Prior, ScalePrior


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """Improper: uniform over all values, or over positive values for a scale."""

    distribution = "Flat"

    @property
    def width(self) -> float:
        return math.inf

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return np.zeros(x.shape)


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """Normal with a mean and a standard deviation (not a variance)."""

    mean: float
    sd: float
    distribution = "Normal"
    keywords: ClassVar = {"mean": "mu", "sd": "sigma"}

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return -(((x - self.mean) / self.sd) ** 2) / 2 - math.log(self.sd * math.sqrt(math.tau))

    @property
    def centre(self) -> float:
        return self.mean

    @property
    def width(self) -> float:
        return self.sd


@dataclass(frozen=True, repr=False)
class Laplace(ScalePrior):
    """Density exp(-|x - loc| / scale) / (2 scale)."""

    loc: float
    scale: float
    distribution = "Laplace"
    keywords: ClassVar = {"loc": "mu", "scale": "b"}

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return -np.abs(x - self.loc) / self.scale - math.log(2 * self.scale)


@dataclass(frozen=True, repr=False)
class StudentT(HeavyTailedPrior):
    """Student's t with `df` degrees of freedom, shifted and scaled."""

    df: float
    loc: float
    scale: float
    distribution = "StudentT"
    keywords: ClassVar = {"df": "nu", "loc": "mu", "scale": "sigma"}

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return compute_student_log_density(x - self.loc, self.df, self.scale)


@dataclass(frozen=True, repr=False)
class Cauchy(HeavyTailedPrior):
    """Student's t with one degree of freedom. It has no mean."""

    loc: float
    scale: float
    distribution = "Cauchy"
    keywords: ClassVar = {"loc": "alpha", "scale": "beta"}

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        return compute_student_log_density(x - self.loc, 1, self.scale)


def compute_student_log_density(x: np.ndarray, df: float, scale: float) -> np.ndarray:
    """Return the log density of StudentT(df, 0, scale) at `x`, elementwise."""
    constant = betaln(0.5, df / 2) + math.log(scale * math.sqrt(df))
    return -(df + 1) / 2 * np.log1p((x / scale) ** 2 / df) - constant
