"""Gibbs sampling of a conjugate linear model: the coefficients as one block, and the variance."""

import math
from dataclasses import dataclass

import numpy as np

from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.samplers.stepping import KernelSampler, TransitionKernel
from posterity.models.model import Model


class _GibbsKernel(TransitionKernel):
    """With m and V as in the posterior NIG(m, V, a, b), and p coefficients:

    sigma2 | beta ~ InverseGamma(a + p / 2, b + (beta - m)' V^-1 (beta - m) / 2)
    beta | sigma2 ~ Normal(m, sigma2 V)
    """

    def __init__(
        self,
        context: SamplingContext,
        point: np.ndarray,
        tuning: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(context, point, tuning, rng)
        self.exact, labels = (
            context.model.exact(),
            list(context.model.build_sampling_spec().supports),
        )
        self.beta_indices = np.array([labels.index(label) for label in self.exact.coefficients])
        self.variance_index = labels.index("sigma2") if "sigma2" in labels else None
        solution = self.exact.solution
        standard = np.linalg.solve(
            solution.covariance_factor, point[self.beta_indices] - solution.mean
        )
        self.squared_distance = standard @ standard

    def sweep(self, is_warmup: bool) -> float:
        exact, size, variance = self.exact, len(self.beta_indices), 1.0
        if self.variance_index is not None:
            variance = (exact.b + self.squared_distance / 2) / self.rng.standard_gamma(
                exact.a + size / 2
            )
            self.point[self.variance_index] = math.log(variance)
        standard = math.sqrt(variance) * self.rng.standard_normal(size)
        self.point[self.beta_indices] = (
            exact.solution.mean + exact.solution.covariance_factor @ standard
        )
        self.squared_distance = standard @ standard
        return 1.0


@dataclass(frozen=True)
class Gibbs(KernelSampler):
    """Draws sigma2 given the coefficients, and then all coefficients given sigma2."""

    name = "gibbs"
    description = "Gibbs sampling"
    kernel_class = _GibbsKernel
    default_tune = 100

    def get_initial_tuning(self, context: SamplingContext) -> np.ndarray:
        if failure_reason := explain_no_gibbs_sampling(context.model):
            raise PosterityError(
                f"The gibbs sampler needs a conjugate linear model, and {failure_reason}. "
                "Use sampler='afss' or 'auto'."
            )
        return np.array([])


def explain_no_gibbs_sampling(model: object) -> str | None:
    """Return why `Gibbs` does not apply to `model`; None if it does."""
    if not isinstance(model, Model):
        return "a PyMC model has no known conditionals"
    if reason := model.explain_no_closed_form():
        return reason
    if not model.family.has_sigma or model.design.formula.is_dynamic:
        return "this is not a static linear regression"
    return None
