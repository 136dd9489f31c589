"""The `Prior` base classes and parameter validation."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any, ClassVar, Literal

import numpy as np

from posterity.exceptions import PosterityError

type Support = Literal["real", "positive", "unit"]


@dataclass(frozen=True, repr=False)
class Prior:
    """The prior of one parameter."""

    distribution: ClassVar[str]
    """The name of the PyMC distribution."""
    keywords: ClassVar[Mapping[str, str]] = {}
    """PyMC's name for each parameter, where it differs from ours."""
    support: ClassVar[Support] = "real"
    vanishes_at_zero: ClassVar[bool] = False
    """Whether the density falls faster than any power towards zero."""

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            positive = name not in ("mean", "loc")
            object.__setattr__(self, name, validate_number(self, name, value, positive))

    @property
    def parameters(self) -> dict[str, float]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def centre(self) -> float:
        """The mean of a Normal approximation with sd `width`, used only for initialisation."""
        return 0.0

    @property
    def width(self) -> float:
        raise NotImplementedError

    @property
    def is_log_concave(self) -> bool:
        return True

    def log_density(self, values: Any) -> np.ndarray:
        """Return the log density: normalised unless the prior is flat, and -inf off `support`."""
        values = np.asarray(values, dtype=float)
        with np.errstate(all="ignore"):
            log_densities = self._log_density(values)
        if self.support == "real":
            return log_densities
        return np.where(
            (values < 0) | ((values > 1) & (self.support == "unit")), -np.inf, log_densities
        )

    def _log_density(self, x: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._format("")

    def __str__(self) -> str:
        return self._format(".6g")

    def _format(self, precision: str) -> str:
        parameters = {name: value for name, value in self.parameters.items() if value is not None}
        arguments = (f"{name}={value:{precision}}" for name, value in parameters.items())
        return f"{type(self).__name__}({', '.join(arguments)})"


class ScalePrior(Prior):
    """A prior parameterised by `scale` and, optionally, `loc`."""

    scale: float

    @property
    def centre(self) -> float:
        return self.parameters.get("loc", 0.0)

    @property
    def width(self) -> float:
        return math.sqrt(2) * self.scale


class HeavyTailedPrior(ScalePrior):
    @property
    def is_log_concave(self) -> bool:
        return False


def validate_number(owner: object, name: str, value: Any, positive: bool) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not is_number or not math.isfinite(value) or (positive and value <= 0):
        raise PosterityError(
            f"{type(owner).__name__}'s {name} must be a {'positive, ' * positive}finite number, "
            f"not {value!r}."
        )
    return float(value)


def round_significant(value: float, digits: int = 6) -> float:
    """Round to `digits` significant digits, so that a default prior equals its printed form."""
    return float(f"{value:.{digits}g}")


def get_centers_and_widths(priors: Iterable[Prior | float]) -> tuple[np.ndarray, np.ndarray]:
    """Return each prior's centre and width. A fixed value has width 0."""
    pairs = [(p.centre, p.width) if isinstance(p, Prior) else (p, 0.0) for p in priors]
    centers, widths = np.array(pairs, dtype=float).reshape(-1, 2).T
    return centers, widths
