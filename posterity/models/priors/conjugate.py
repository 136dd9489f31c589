"""Conjugate priors on the coefficients and the noise variance of a linear regression."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.models.priors import validate_number


@dataclass(frozen=True)
class Jeffreys:
    """The improper prior 1 / sigma2, flat in the coefficients. It gives least squares."""

    def for_labels(self, labels: Sequence[str]) -> Jeffreys:
        return self


@dataclass(frozen=True, eq=False, repr=False)
class NIG:
    """Normal-Inverse-Gamma: beta | sigma2 ~ Normal(mean, sigma2 V), sigma2 ~ InverseGamma(a, b).

    Parameters
    ----------
    mean
        One number for all coefficients, a dict by label, or an array in the formula's written
        order, intercept first.
    V
        The same, for a diagonal V. A full V is a DataFrame labelled both ways, or a matrix.
    a, b
        The shape and scale of the prior on sigma2.
    """

    mean: Any
    V: Any
    a: float
    b: float

    def __post_init__(self) -> None:
        for name in ("a", "b"):
            object.__setattr__(self, name, validate_number(self, name, getattr(self, name), True))
        _to_float_array("mean", self.mean)
        covariance = _to_float_array("V", self.V)
        if covariance.ndim < 2 and (covariance <= 0).any():
            raise PosterityError(f"NIG's V must be positive, not {self.V!r}.")

    def for_labels(self, labels: Sequence[str]) -> NIG:
        """Return this prior with `mean` a vector and `V` a matrix, in the order of `labels`."""
        mean = _order_by_labels("mean", self.mean, labels, max_ndim=1)
        covariance = _order_by_labels("V", self.V, labels, max_ndim=2)
        covariance = covariance if covariance.ndim == 2 else np.diag(covariance)
        sds = np.sqrt(np.abs(np.diag(covariance)))
        try:
            np.linalg.cholesky(covariance)
            is_valid = (np.abs(covariance - covariance.T) <= 1e-8 * np.outer(sds, sds)).all()
        except np.linalg.LinAlgError:
            is_valid = False
        if not is_valid:
            raise PosterityError("NIG's V must be symmetric and positive definite.")
        return NIG(mean, covariance, self.a, self.b)

    def __repr__(self) -> str:
        mean, covariance = (
            v.tolist() if isinstance(v, np.ndarray) else v for v in (self.mean, self.V)
        )
        return f"NIG(mean={mean!r}, V={covariance!r}, a={self.a!r}, b={self.b!r})"


JointPrior = NIG | Jeffreys
JOINT_PRIORS: dict[str, type[NIG] | type[Jeffreys]] = {"NIG": NIG, "Jeffreys": Jeffreys}


def _to_float_array(name: str, value: Any) -> np.ndarray:
    try:
        array = np.array(list(value.values()) if isinstance(value, Mapping) else value)
        if array.dtype.kind in "iuf" and np.isfinite(array).all():
            return array.astype(float)
    except ValueError:
        pass
    raise PosterityError(f"NIG's {name} must hold finite numbers, not {value!r}.")


def _order_by_labels(name: str, value: Any, labels: Sequence[str], max_ndim: int) -> np.ndarray:
    if isinstance(value, Mapping):
        value = pd.Series(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        for keys in value.axes:
            for key in keys:
                if key not in labels:
                    raise build_unknown_name_error(f"label in NIG's {name}", key, labels)
            if missing_labels := [label for label in labels if label not in keys]:
                raise PosterityError(
                    f"NIG's {name} lacks {format_list(missing_labels)}. Give every label."
                )
        value = value.loc[(list(labels),) * value.ndim]
    array = _to_float_array(name, value)
    if array.ndim == 0:
        return np.full(len(labels), array)
    if array.ndim > max_ndim or set(array.shape) != {len(labels)}:
        raise PosterityError(
            f"NIG's {name} has shape {array.shape}, but the model has {len(labels)} "
            f"coefficients: {format_list(labels, 20)}."
        )
    return array
