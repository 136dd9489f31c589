"""The binomial and Bernoulli families."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betaincc, gammaln, log_ndtr

from posterity.io.columns import encode_events, round_to_integers
from posterity.models.families.base import LINKS, Family
from posterity.models.families.likelihood import MIN_NUMBA_ROWS, Parameters
from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.models.kernels import logistic, row_terms

# Up to this trial count, summing Bernoulli draws is faster than `rng.binomial`.
_MAX_SIMULATED_TRIALS = 100


class Binomial(Family):
    """y ~ Binomial(trials, p)."""

    name = "binomial"
    links = ("logit", "probit")
    is_discrete = True
    has_trials = True
    row_cost_ns = 2.0

    def _validate_response(self, column: pd.Series, trials: Trials) -> np.ndarray:
        counts = round_to_integers(column.to_numpy())
        is_invalid = ~((counts >= 0) & (counts <= _get_trial_counts(trials)))
        hint = "Give the number of successes, not their share, or correct those rows."
        self._raise_for_invalid_rows(
            column, is_invalid, "be a whole number from 0 to its trials", hint
        )
        return counts

    @property
    def term(self) -> Callable[..., Any]:
        return (
            row_terms.compute_logit_term if self.link == "logit" else row_terms.compute_probit_term
        )

    def _compute_statistics(self, response: np.ndarray, trials: Trials) -> tuple[Any, Any]:
        return response, _get_trial_counts(trials) - (0 if self.link == "logit" else response)

    def _compute_constant(self, response: np.ndarray, trials: Trials) -> Any:
        if trials is None:
            return 0.0
        return gammaln(trials + 1) - gammaln(response + 1) - gammaln(trials - response + 1)

    def _get_probability_argument(self, predictor: Any) -> dict[str, Any]:
        from pymc.math import invprobit

        return {"logit_p": predictor} if self.link == "logit" else {"p": invprobit(predictor)}

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "Binomial", {
            "n": scope["trials"].astype("int64"),
            **self._get_probability_argument(predictor),
        }

    def compute_working_response(self, response: np.ndarray, trials: Trials = None) -> np.ndarray:
        return LINKS[self.link][0]((response + 0.25) / (_get_trial_counts(trials) + 0.5))

    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        if self.link == "logit":
            return _get_trial_counts(trials) * self.mean(predictor) * self.mean(-predictor)
        log_ratio = -(predictor**2) - log_ndtr(predictor) - log_ndtr(-predictor)
        return _get_trial_counts(trials) * np.exp(log_ratio) / (2 * np.pi)

    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        counts = outcomes.observation_counts
        center = self.compute_working_response(
            outcomes.frequencies @ outcomes.response, counts.sum()
        )
        center -= counts @ outcomes.offset / max(counts.sum(), 1)
        # probit(p) is approximately logit(p) / 1.6.
        return float(center) if has_intercept else 0.0, 1.0 if self.link == "logit" else 0.625

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"{response} ~ Binomial({trials}, p)", f"{self.link}(p)"]

    def get_separation_directions(self, response: np.ndarray, trials: Trials = None) -> np.ndarray:
        # The likelihood of a row with 0 trials is constant in its predictor.
        signs = (response == _get_trial_counts(trials)) * 1.0 - (response == 0)
        return np.where(_get_trial_counts(trials) == 0, np.nan, signs)

    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any:
        return mean * (1 - mean / np.maximum(_get_trial_counts(trials), 1))

    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        failures = _get_trial_counts(trials) - response
        probabilities = betaincc(response + 1, failures, self.mean(predictor))
        return np.where(response < 0, 0.0, np.where(failures <= 0, 1.0, probabilities))

    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        trial_counts = np.asarray(_get_trial_counts(trials), dtype=np.int64)
        if (trial_counts == 1).all():
            return rng.random(mean.shape) < mean
        return np.asarray(rng.binomial(trial_counts, mean / np.maximum(trial_counts, 1)))

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        if trials is None:
            return rng.random(mean.shape[1]) < mean
        is_small, draws = trials[:, 0] <= _MAX_SIMULATED_TRIALS, np.empty(mean.shape)
        child_rng = rng.spawn(1)[0]
        draws[~is_small] = super()._sample_with_common_noise(
            rng, mean[~is_small], parameters, trials[~is_small]
        )
        draws[is_small] = _sample_successes(child_rng, mean[is_small], trials[is_small])
        return draws


class Bernoulli(Binomial):
    """P(y is the event) = p."""

    name = "bernoulli"
    has_trials = False

    def parse_response(
        self, column: pd.Series, event: object, trials: Trials = None
    ) -> tuple[np.ndarray, str]:
        return encode_events(column, event)

    @property
    def term(self) -> Callable[..., Any]:
        return (
            row_terms.compute_logit_term
            if self.link == "logit"
            else row_terms.compute_signed_probit_term
        )

    def _compute_statistics(self, response: np.ndarray, trials: Trials) -> tuple[Any, Any]:
        return response if self.link == "logit" else 2 * response - 1, 1.0

    def _get_pymc_distribution(self, predictor: Any, scope: Scope) -> tuple[str, dict[str, Any]]:
        return "Bernoulli", self._get_probability_argument(predictor)

    def build_summed_component(
        self,
        outcomes: Outcomes,
        matrix: np.ndarray | None = None,
        r_factor: np.ndarray | None = None,
    ) -> GraphComponent:
        is_unweighted_logit = (
            self.link == "logit" and outcomes.weights is None and not outcomes.offset.any()
        )
        if matrix is None or not is_unweighted_logit:
            return super().build_summed_component(outcomes, matrix)
        signed_matrix = matrix * (2 * outcomes.response - 1)[:, None]
        return GraphComponent(
            _add_logistic_likelihood, {"signed_X": signed_matrix}, (len(matrix) >= MIN_NUMBA_ROWS,)
        )

    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        return [f"P({response} = {event}) = p", f"{self.link}(p)"]


def _sample_successes(rng: np.random.Generator, mean: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """Sum Bernoulli draws whose uniforms all rows share. `mean` has shape (rows, draws)."""
    counts, probabilities = np.zeros(mean.shape, np.uint8), mean / np.maximum(trials, 1)
    for trial in range(int(trials.max(initial=0))):
        probabilities[trials[:, 0] == trial] = 0
        counts += rng.random(mean.shape[1]) < probabilities
    return counts


def _get_trial_counts(trials: Trials) -> Any:
    return 1.0 if trials is None else trials


def _add_logistic_likelihood(scope: Scope, is_large: bool) -> None:
    import pymc as pm

    from posterity.models.kernels.op import KernelOp

    beta, signed_matrix = scope["beta"], scope["signed_X"]
    if is_large:
        pm.Potential("y", KernelOp(logistic.compute_log_likelihood)(beta, signed_matrix, True)[0])
    else:
        pm.Potential("y", -pm.math.log1pexp(signed_matrix @ -beta).sum())
