"""The expected response of one observation.

Averages and totals over rows weight it by `Outcomes.observation_counts`, so that they depend
neither on the table's layout (single rows, frequency weights or trials) nor on the unit of a
transformed response.
"""

from dataclasses import dataclass, replace

import numpy as np

from posterity.exceptions import PosterityError, get_choice
from posterity.formula.design import Design
from posterity.models.families import Family
from posterity.models.model import Model, Values
from posterity.models.response_transform import ResponseTransform, parse_response_transform

_IS_ORIGINAL_SCALE = {"response": False, "original": True}
_QUADRATURE_NODE_COUNT = 24
_FINITE_DIFFERENCE_STEP = 1e-4


def drop_trials(design: Design) -> Design:
    """Return a design that encodes rows for one trial, whatever their trials column holds."""
    if design.formula.trials is None:
        return design
    formula = replace(design.formula, trials=None)
    return replace(design, encoder=replace(design.encoder, formula=formula))


@dataclass(frozen=True, eq=False)
class Expectation:
    """E[y] of one observation as a function of the linear predictor, of shape (rows, draws)."""

    family: Family
    values: Values
    transform: ResponseTransform
    label: str
    """The quantity in words, such as "expected earn"."""

    @property
    def is_affine(self) -> bool:
        return self.family.link == "identity" and self.transform.kind == "identity"

    @property
    def undefined_reason(self) -> str | None:
        """Why E[y] does not exist or cannot be computed; None if it can."""
        transform, family = self.transform, self.family
        if transform.kind == "identity":
            return None
        if transform.kind == "composite":
            return "is not available for nested nonlinear transforms"
        if transform.exponent < 0:
            return "does not exist under a reciprocal transform"
        if family.is_gaussian:
            return None
        if transform.exponent == 2:
            if not family.has_heavy_tails or (self.values["nu"] > 2).all():
                return None
            return "is infinite in the draws with nu <= 2"
        if family.has_heavy_tails and transform.kind == "exp":
            return "is infinite under Student-t noise on the log scale"
        return f"is not available for this transform under the {family.name} family"

    def require_defined(self, hint: str) -> Expectation:
        if reason := self.undefined_reason:
            raise PosterityError(f"The {self.label} {reason}. {hint}")
        return self

    def compute_mean(self, predictor: np.ndarray) -> np.ndarray:
        transform, mean = self.transform, self.family.mean(predictor)
        if transform.kind == "identity":
            is_unchanged = (transform.shift, transform.factor) == (0, 1)
            return mean if is_unchanged else transform.invert(mean)
        variance = self.family.compute_variance(mean, self.values)
        if transform.kind == "exp":
            return transform.invert(mean + transform.inner_factor * variance / 2)
        if transform.exponent == 2:
            return transform.invert(mean) + transform.factor * transform.inner_factor**2 * variance
        nodes, weights = np.polynomial.hermite_e.hermegauss(_QUADRATURE_NODE_COUNT)
        total, noise_sd = np.zeros(mean.shape), np.sqrt(variance)
        for node, weight in zip(nodes, weights / weights.sum(), strict=True):
            total += weight * transform.invert(mean + node * noise_sd)
        return total

    def compute_gradient(self, predictor: np.ndarray) -> np.ndarray:
        """Return the derivative of `compute_mean` with respect to `predictor`."""
        if self.transform.kind == "identity":
            gradient, factor = self.family.compute_mean_gradient(predictor), self.transform.factor
            return gradient if factor == 1 else factor * gradient
        step = _FINITE_DIFFERENCE_STEP * self.values.get("sigma", 1.0)
        change = self.compute_mean(predictor + step) - self.compute_mean(predictor - step)
        return change / (2 * step)


def get_response_transform(model: Model, scale: str = "original") -> ResponseTransform:
    """Return the transform from the modelled response to `scale`, "response" or "original"."""
    is_probability = model.event is not None or model.design.formula.trials is not None
    if get_choice("scale", scale, _IS_ORIGINAL_SCALE) and not is_probability:
        return parse_response_transform(model.design)
    return ResponseTransform(model.design.response_name)


def describe_expectation(model: Model, scale: str = "response") -> str:
    name = get_response_transform(model, scale).name
    if model.event is not None:
        return f"probability that {name} = {model.event}"
    return f"expected {name}{' per trial' * (model.design.formula.trials is not None)}"


def build_expectation(model: Model, values: Values, scale: str) -> Expectation:
    transform = get_response_transform(model, scale)
    return Expectation(model.family, values, transform, describe_expectation(model, scale))
