"""The Poisson and negative binomial families, for unbounded counts."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincc, gammaln, pdtr

from posterity.exceptions import PosterityError
from posterity.io.columns import round_to_integers
from posterity.models.families.base import Family
from posterity.models.families.likelihood import Parameters
from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.graph_spec import Scope
from posterity.models.kernels import row_terms
from posterity.models.priors import Gamma, Prior, round_significant
from posterity.numerics.elementary import compute_log_gamma_ratio

# `rng.poisson` rejects much larger rates. At this one, sd / mean is 1e-9.
_MAX_RATE = 1e18
# Here the log likelihood is a difference of sums near 1e15, with a rounding error of 0.3.
_MAX_TOTAL_COUNT = 1e14
# Up to this rate, counting exponential arrivals is faster than `rng.poisson`.
_MAX_SIMULATED_ARRIVALS = 60


class Poisson(Family):
    """y ~ Poisson(mu)."""

    name = "poisson"
    links = ("log",)
    is_discrete = True

    def _validate_response(self, column: pd.Series, trials: Trials) -> np.ndarray:
        counts = round_to_integers(column.to_numpy())
        hint = (
            "For a rate, give the count and add offset(log(exposure)). For a positive amount, "
            "use family='gamma'."
        )
        self._raise_for_invalid_rows(column, ~(counts >= 0), "be a whole number, 0 or more", hint)
        if counts.sum() > _MAX_TOTAL_COUNT:
            raise PosterityError(
                f"The counts in {column.name!r} add up to {counts.sum():.2g}. Above "
                f"{_MAX_TOTAL_COUNT:.0e}, rounding error dominates the log likelihood. Treat them "
                "as continuous: use family='gamma', or model their log."
            )
        return counts

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_poisson_term

    def _compute_constant(self, response: np.ndarray, trials: Trials) -> Any:
        return -gammaln(response + 1)

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "Poisson", {"mu": predictor.exp()}

    def compute_working_response(self, response: np.ndarray, trials: Trials = None) -> np.ndarray:
        return np.log(response + 0.5)

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return np.exp(predictor)

    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        events, max_offset = outcomes.frequencies @ outcomes.response + 0.5, outcomes.offset.max()
        rate = (
            np.log(events / (outcomes.frequencies @ np.exp(outcomes.offset - max_offset)))
            - max_offset
        )
        return get_log_center_and_spread(float(rate), has_intercept)

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ Poisson(mu)", "log(mu)"]

    def get_separation_directions(self, response: np.ndarray, trials: Trials = None) -> np.ndarray:
        return np.where(response == 0, -1.0, 0.0)

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return mean

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        return np.where(response < 0, 0.0, pdtr(response, np.exp(predictor)))

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        is_in_range = mean < _MAX_RATE
        return np.where(is_in_range, rng.poisson(np.where(is_in_range, mean, 0)), mean)

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        is_small, draws = mean.max(axis=1) < _MAX_SIMULATED_ARRIVALS, np.empty(mean.shape)
        child_rng = rng.spawn(1)[0]
        draws[~is_small] = super()._sample_with_common_noise(
            rng, mean[~is_small], parameters, trials
        )
        draws[is_small] = _sample_arrival_counts(child_rng, mean[is_small])
        return draws


class NegativeBinomial(Poisson):
    """A Gamma-Poisson mixture with mean mu and variance mu + mu^2 / phi."""

    name = "negative_binomial"
    parameters = ("phi",)
    flat_tail_parameters = ("phi",)
    row_cost_ns = 2.0

    @property
    def term(self) -> Callable[..., Any]:
        return row_terms.compute_negative_binomial_term

    def _compute_normalizer(self, m: Any, response: Any, a: Any, b: Any) -> Any:
        return compute_log_gamma_ratio(m, a, response)

    def _count_responses(self, outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray]:
        distinct, inverse_indices = np.unique(outcomes.response, return_inverse=True)
        return distinct, np.bincount(inverse_indices, outcomes.frequencies).astype(float)

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "NegativeBinomial", {"mu": predictor.exp(), "alpha": scope["phi"]}

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        """Return a prior nearly uniform in log(phi), up to an overdispersion of 1%."""
        return Gamma(
            0.25,
            round_significant(0.01 / max(outcomes.compute_weighted_mean(outcomes.response), 1), 3),
        )

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return 1 / (np.exp(-predictor) + 1 / parameters["phi"])

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ NegativeBinomial(mean=mu, variance=mu + mu^2 / phi)", "log(mu)"]

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return mean + mean**2 / parameters["phi"]

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        phi = parameters["phi"]
        probabilities = betaincc(response + 1, phi, 1 / (1 + phi * np.exp(-predictor)))
        return np.where(response < 0, 0.0, probabilities)

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        rate = rng.gamma(parameters["phi"], mean / parameters["phi"])
        return super()._sample(rng, np.asarray(rate), parameters, trials)

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        factors = rng.gamma(parameters["phi"], 1 / parameters["phi"], mean.shape[1])
        return Poisson(self.link)._sample_with_common_noise(rng, mean * factors, parameters, trials)


def _sample_arrival_counts(rng: np.random.Generator, rates: np.ndarray) -> np.ndarray:
    """Count the arrivals before `rates` (rows, draws) of one unit Poisson process per draw."""
    counts, max_rates = np.zeros(rates.shape, np.uint8), rates.max(axis=0, initial=0)
    times = rng.standard_exponential(len(max_rates))
    while (times < max_rates).any():
        counts += times < rates
        times += rng.standard_exponential(len(max_rates))
    return counts


def get_log_center_and_spread(center: float, has_intercept: bool) -> tuple[float, float]:
    """Return (center, 1), or without an intercept (0, a spread that includes `center`)."""
    return (center, 1.0) if has_intercept else (0.0, float(np.hypot(1, center)))
