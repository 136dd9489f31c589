"""The Gaussian and Student-t families, for real-valued responses."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import ndtr, stdtr

from posterity.exceptions import PosterityError
from posterity.models.families.base import Family
from posterity.models.families.likelihood import Parameters
from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.models.kernels import row_terms
from posterity.models.priors import Exponential, Gamma, Prior, round_significant
from posterity.numerics.elementary import HALF_LOG_TAU, compute_log_gamma_ratio


class _LocationScaleFamily(Family):
    """y = predictor + sigma * e, where e has a standardised distribution."""

    links = ("identity",)

    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        response = outcomes.response - outcomes.offset
        if np.ptp(response) == 0:
            raise PosterityError(
                f"The response is {response[0]:g} in every row, so default priors have no scale. "
                "Check the column, or give every parameter a prior."
            )
        center = outcomes.compute_weighted_mean(response) if has_intercept else 0.0
        return center, outcomes.compute_weighted_mean((response - center) ** 2) ** 0.5

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        return Exponential(round_significant(1 / spread))

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        return mean + self._sample(rng, np.zeros(mean.shape[1]), parameters, trials)


class Gaussian(_LocationScaleFamily):
    """y ~ Normal(mu, sigma)."""

    name = "gaussian"
    parameters = ("sigma",)
    is_gaussian = True

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_gaussian_term

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        return -m.log(a) - HALF_LOG_TAU

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "Normal", {"mu": predictor, "sigma": scope["sigma"]}

    def build_summed_component(
        self,
        outcomes: Outcomes,
        matrix: np.ndarray | None = None,
        r_factor: np.ndarray | None = None,
    ) -> GraphComponent:
        return (
            super().build_summed_component(outcomes)
            if r_factor is None
            else build_gaussian_likelihood(r_factor, outcomes.frequencies.sum())
        )

    def estimate_cost_ns(self, row_count: int, column_count: int) -> float:
        return (column_count + 1) * column_count / 10

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return parameters["sigma"] ** -2.0

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ Normal(mu, sigma)", "mu"]

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return parameters["sigma"] ** 2

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        return ndtr((response - predictor) / parameters["sigma"])

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        return mean + parameters["sigma"] * rng.standard_normal(mean.shape)


class StudentTFamily(_LocationScaleFamily):
    """y ~ mu + sigma t(nu). Its variance is sigma^2 nu / (nu - 2), and infinite if nu <= 2."""

    name = "student_t"
    parameters = ("sigma", "nu")
    has_heavy_tails = True
    flat_tail_parameters = ("nu",)
    row_cost_ns = 1.5

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_student_term

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        return compute_log_gamma_ratio(m, b / 2, 0.5) - m.log(a) - HALF_LOG_TAU

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "StudentT", {"nu": scope["nu"], "mu": predictor, "sigma": scope["sigma"]}

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        return (
            Gamma(2, 0.1)
            if label == "nu"
            else super().build_default_prior(label, outcomes, spread, residual_sd)
        )

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return (parameters["nu"] + 1) / (parameters["nu"] + 3) / parameters["sigma"] ** 2

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ StudentT(df=nu, loc=mu, scale=sigma)", "mu"]

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        with np.errstate(divide="ignore"):
            return parameters["sigma"] ** 2 * parameters["nu"] / np.maximum(parameters["nu"] - 2, 0)

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        return stdtr(parameters["nu"], (response - predictor) / parameters["sigma"])

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        return mean + parameters["sigma"] * rng.standard_t(parameters["nu"], mean.shape)


def build_gaussian_likelihood(r_factor: np.ndarray, count: float) -> GraphComponent:
    """Return the Normal log likelihood of `count` observations, from the R factor of [X y].

        log p(y) = -|R [beta, -1]|^2 / (2 sigma^2) - count log(sigma sqrt(2 pi))

    `r_factor` has shape (coefficients + 1, coefficients + 1).
    """
    data = {"X": r_factor[:, :-1], "response": r_factor[:, -1], "rows": float(count)}
    return GraphComponent(_add_gaussian_likelihood, data)


def _add_gaussian_likelihood(scope: Scope) -> None:
    import pymc as pm

    sigma = scope["sigma"]
    residuals = (scope["response"] - scope["X"] @ scope["beta"]) / sigma
    pm.Potential(
        "y", -(residuals**2).sum() / 2 - scope["rows"] * (pm.math.log(sigma) + HALF_LOG_TAU)
    )
