"""The `Family` interface: response validation, default prior scales, moments and sampling."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.special import logit, ndtr, ndtri

from posterity.exceptions import PosterityError
from posterity.io.cells import format_rows
from posterity.io.columns import to_numbers
from posterity.models.families.likelihood import Parameters, RowDensity
from posterity.models.families.outcomes import Outcomes, Trials
from posterity.models.priors import Prior
from posterity.numerics.elementary import HALF_LOG_TAU
from posterity.numerics.tiles import get_math_functions

ADDS_NOISE = {"observation": True, "mean": False}
"""Whether a prediction of each `kind` includes observation noise."""


def _compute_sigmoid(predictor: np.ndarray) -> np.ndarray:
    return get_math_functions().sigmoid(predictor)


def _compute_logistic_density(predictor: np.ndarray) -> np.ndarray:
    tail_probability = _compute_sigmoid(-np.abs(predictor))
    return tail_probability * (1 - tail_probability)


def _compute_normal_density(predictor: np.ndarray) -> np.ndarray:
    return get_math_functions().exp(-0.5 * predictor**2 - HALF_LOG_TAU)


def _compute_exp(predictor: np.ndarray) -> np.ndarray:
    return get_math_functions().exp(predictor)


LINKS: dict[str, tuple[Callable[..., Any], ...]] = {
    "identity": (np.asarray, np.asarray, np.ones_like),
    "log": (np.log, _compute_exp, _compute_exp),
    "logit": (logit, _compute_sigmoid, _compute_logistic_density),
    "probit": (ndtri, ndtr, _compute_normal_density),
}
"""By name: the link function, its inverse, and the derivative of the inverse."""


@dataclass(frozen=True)
class Family(RowDensity):
    """A response distribution and its link function.

    Array arguments broadcast: data have shape (rows, 1), predictors and means (rows, draws), and
    each entry of `parameters` (draws,).
    """

    link: str
    name: ClassVar[str]
    links: ClassVar[tuple[str, ...]]
    """The supported link names, with the default first."""
    is_gaussian: ClassVar[bool] = False
    is_discrete: ClassVar[bool] = False
    has_trials: ClassVar[bool] = False
    has_heavy_tails: ClassVar[bool] = False
    """Whether the likelihood can have a separate mode for each choice of outlying rows."""
    flat_tail_parameters: ClassVar[tuple[str, ...]] = ()
    """Parameters in which the likelihood tends to a positive limit at infinity."""

    @property
    def has_sigma(self) -> bool:
        return "sigma" in self.parameters

    def parse_response(
        self, column: pd.Series, event: object, trials: Trials = None
    ) -> tuple[np.ndarray, str | None]:
        """Return the numeric response (rows,), and the event class of a binary one or None."""
        if event is not None:
            raise PosterityError("event applies only to family='bernoulli' (--family bernoulli).")
        if column.dtype.kind == "O" and column.nunique() == 2 < len(column):
            raise PosterityError(
                f"The response {column.name!r} has two classes, not numbers. "
                "Use family='bernoulli' (--family bernoulli)."
            )
        return self._validate_response(to_numbers(column), trials), None

    def _validate_response(self, column: pd.Series, trials: Trials) -> np.ndarray:
        return column.to_numpy()

    def _raise_for_invalid_rows(
        self, column: pd.Series, is_invalid: Any, requirement: str, hint: str
    ) -> None:
        if is_invalid.any():
            raise PosterityError(
                f"Under the {self.name} family the response {column.name!r} must {requirement}, "
                f"but is {column[is_invalid].iloc[0]:.15g}"
                f"{' (among other values)' * bool(is_invalid.sum() > 1)} in "
                f"{format_rows(column.index[is_invalid])}. {hint}"
            )

    def compute_working_response(self, response: np.ndarray, trials: Trials = None) -> np.ndarray:
        """Return link(y), adjusted to be finite, as the target of an initial least-squares fit."""
        return LINKS[self.link][0](response)

    @abstractmethod
    def compute_information(
        self, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> Any:
        """Return each row's Fisher information, E[-d^2 log p(y | eta) / d eta^2]."""

    @abstractmethod
    def compute_center_and_spread(
        self, outcomes: Outcomes, has_intercept: bool
    ) -> tuple[float, float]:
        """Return the location and scale of the linear predictor, for default priors."""

    def build_default_prior(
        self, label: str, outcomes: Outcomes, spread: float, residual_sd: float
    ) -> Prior:
        """Return the default prior of the auxiliary parameter `label`.

        `spread` is the scale of the linear predictor, and `residual_sd` the residual sd of the
        least-squares fit on the link scale.
        """
        raise NotImplementedError

    @abstractmethod
    def format_equation(self, response: str, event: str | None, trials: str = "") -> list[str]:
        """Return the printed equations, ending with the left side of the predictor's."""

    def get_separation_directions(
        self, response: np.ndarray, trials: Trials = None
    ) -> np.ndarray | None:
        """Return the sign of the infinite predictor that maximises each row's likelihood.

        It is 0 where the maximiser is finite, and NaN where the likelihood is constant. The result
        is None for a family that cannot have separation.
        """
        return None

    def mean(self, predictor: np.ndarray, trials: Trials = None) -> np.ndarray:
        """Return E[y] = trials * inverse_link(predictor), for one trial if `trials` is None."""
        mean = LINKS[self.link][1](predictor)
        return mean if trials is None else mean * trials

    def compute_mean_gradient(self, predictor: np.ndarray) -> np.ndarray:
        """Return the derivative of the inverse link at `predictor`."""
        return LINKS[self.link][2](predictor)

    @abstractmethod
    def compute_variance(
        self, mean: np.ndarray, parameters: Parameters, trials: Trials = None
    ) -> Any: ...

    @abstractmethod
    def cdf(
        self, response: Any, predictor: Any, parameters: Parameters, trials: Trials = None
    ) -> np.ndarray:
        """Return P(Y <= response)."""

    def sample_response(
        self,
        rng: np.random.Generator,
        mean: np.ndarray,
        parameters: Parameters,
        shared: bool,
        trials: Trials = None,
    ) -> np.ndarray:
        """Sample responses for `mean` (rows, draws); with `shared`, by common random numbers."""
        sample_function = self._sample_with_common_noise if shared else self._sample
        return sample_function(rng, mean, parameters, trials).astype(float, copy=False)

    def _sample_with_common_noise(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray:
        """Sample each row from the same generator state, so that no row depends on the others."""
        initial_state, draws = rng.bit_generator.state, np.empty(mean.shape)
        for row, row_mean in enumerate(mean):
            rng.bit_generator.state = initial_state
            draws[row] = self._sample(
                rng, row_mean, parameters, None if trials is None else trials[row]
            )
        return draws

    @abstractmethod
    def _sample(
        self, rng: np.random.Generator, mean: np.ndarray, parameters: Parameters, trials: Trials
    ) -> np.ndarray: ...
