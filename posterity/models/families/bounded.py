"""The gamma family for positive responses, and the beta family for responses in (0, 1)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainc, expit, gammainc, zeta

from posterity.models.families.base import Family
from posterity.models.families.counts import get_log_center_and_spread
from posterity.models.families.likelihood import Parameters
from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.graph_spec import Scope
from posterity.models.kernels import row_terms
from posterity.models.priors import Gamma, Prior, round_significant
from posterity.numerics.elementary import HALF_LOG_TAU, compute_stirling_error


class GammaFamily(Family):
    """y ~ Gamma(shape=phi, rate=phi / mu), whose variance is mu^2 / phi."""

    name = "gamma"
    links = ("log",)
    parameters = ("phi",)

    def _validate_response(self, column: pd.Series, trials: Trials) -> np.ndarray:
        hint = "Correct those rows. For counts, use family='negative_binomial'."
        self._raise_for_invalid_rows(column, column.to_numpy() <= 0, "be above 0", hint)
        return column.to_numpy()

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_gamma_term

    def _compute_statistics(self, response: np.ndarray, trials: Trials) -> tuple[Any, Any]:
        return np.log(response), 0.0

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        return m.log(a) / 2 - HALF_LOG_TAU - compute_stirling_error(m, a)

    def _compute_constant(self, response: np.ndarray, trials: Trials) -> Any:
        return -np.log(response)

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "Gamma", {"alpha": scope["phi"], "beta": scope["phi"] * (-predictor).exp()}

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return parameters["phi"]

    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        log_response = np.log(outcomes.response) - outcomes.offset
        link_mean = (
            np.log(outcomes.compute_weighted_mean(np.exp(log_response - log_response.max())))
            + log_response.max()
        )
        return get_log_center_and_spread(float(link_mean), has_intercept)

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        return _build_precision_prior(residual_sd**2)

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ Gamma(shape=phi, rate=phi / mu)", "log(mu)"]

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return mean**2 / parameters["phi"]

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        return gammainc(parameters["phi"], parameters["phi"] * response * np.exp(-predictor))

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        return np.asarray(rng.gamma(parameters["phi"], mean / parameters["phi"]))

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        return mean * self._sample(rng, np.ones(mean.shape[1]), parameters, trials)


class BetaFamily(Family):
    """y ~ Beta(mu phi, (1 - mu) phi), whose variance is mu (1 - mu) / (1 + phi)."""

    name = "beta"
    links = ("logit",)
    parameters = ("phi",)
    row_cost_ns = 7.0

    def _validate_response(self, column: pd.Series, trials: Trials) -> np.ndarray:
        proportions = column.to_numpy()
        hint = (
            "Divide percentages by 100. For successes out of trials, use family='binomial', "
            "which takes none and all."
        )
        self._raise_for_invalid_rows(
            column, (proportions <= 0) | (proportions >= 1), "lie strictly between 0 and 1", hint
        )
        return proportions

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_beta_term

    def _compute_statistics(self, response: np.ndarray, trials: Trials) -> tuple[Any, Any]:
        return np.log(response), np.log1p(-response)

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        return m.lgamma(a)

    def _compute_constant(self, response: np.ndarray, trials: Trials) -> Any:
        return -np.log(response) - np.log1p(-response)

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        from pymc.math import sigmoid

        phi = scope["phi"]
        return "Beta", {"alpha": phi * sigmoid(predictor), "beta": phi * sigmoid(-predictor)}

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        phi, mean, complement = parameters["phi"], expit(predictor), expit(-predictor)
        return (phi * mean * complement) ** 2 * (zeta(2, phi * mean) + zeta(2, phi * complement))

    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        link_mean = self.compute_working_response(
            np.array(outcomes.compute_weighted_mean(outcomes.response))
        )
        return get_log_center_and_spread(
            float(link_mean) - outcomes.compute_weighted_mean(outcomes.offset), has_intercept
        )

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        proportions = outcomes.response
        return _build_precision_prior(
            residual_sd**2 * outcomes.compute_weighted_mean(proportions * (1 - proportions))
        )

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ Beta(a=mu * phi, b=(1 - mu) * phi)", "logit(mu)"]

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return mean * (1 - mean) / (1 + parameters["phi"])

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        phi = parameters["phi"]
        return betainc(phi * expit(predictor), phi * expit(-predictor), response)

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        # `mean` may round to 0 or 1, and `rng.beta` requires positive shapes.
        a, b = (
            np.maximum(proportion * parameters["phi"], 1e-300) for proportion in (mean, 1 - mean)
        )
        return np.asarray(rng.beta(a, b))


def _build_precision_prior(dispersion: float) -> Prior:
    """Return a Gamma prior on phi, nearly uniform in log(phi) up to 1000 / `dispersion`."""
    return Gamma(0.25, round_significant(1e-3 * min(max(dispersion, 1e-12), 1), 3))
