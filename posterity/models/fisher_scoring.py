"""Fisher scoring steps for the Gaussian approximations that precondition samplers.

They affect sampling efficiency only, and not the target posterior.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from posterity.models.model import Model
from posterity.models.priors import Prior

_SAMPLE_ROW_COUNT = 1000
_MAX_STEP = 2.0


def linearize_likelihood(
    model: Model,
    base_predictor: np.ndarray,
    displacement: np.ndarray,
    parameters: Mapping[str, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the weights w and information vector h of a quadratic log likelihood.

    Near eta = `base_predictor` + `displacement`, a row's log likelihood is h d - w d^2 / 2 + const,
    where d = eta - `base_predictor`. All arrays have shape (rows,).
    """
    family, outcomes, predictor = model.family, model.outcomes, base_predictor + displacement
    weights = outcomes.frequencies * family.compute_information(
        predictor, parameters, outcomes.trials
    )
    if family.is_gaussian:
        return weights, weights * (outcomes.response - base_predictor)
    scores = family.compute_score(outcomes.response, predictor, parameters, outcomes.trials)
    return weights, weights * displacement + outcomes.frequencies * scores


def compute_step_fraction(model: Model, change: np.ndarray) -> float:
    """Return the damping factor that limits a predictor `change` under a nonlinear link."""
    max_change = np.abs(change).max(initial=_MAX_STEP)
    return 1.0 if model.family.has_sigma else _MAX_STEP / max_change


def optimize_auxiliary_parameters(
    model: Model, predictor: np.ndarray, parameters: Mapping[str, float]
) -> dict[str, float]:
    """Maximise the posterior in each auxiliary parameter in turn, given `predictor` (rows,)."""
    rows = np.s_[:: len(predictor) // _SAMPLE_ROW_COUNT + 1, None]
    frequencies, optimum = model.outcomes.frequencies[rows[0]], dict(parameters)
    frequencies = frequencies * model.count / max(frequencies.sum(), 1)

    def compute_log_density(label: str, candidates: np.ndarray) -> np.ndarray:
        values = {**optimum, label: candidates}
        log_densities = model.family.log_density(model.response[rows], predictor[rows], values)
        return frequencies @ log_densities + model.priors[label].log_density(candidates)

    for label, value in parameters.items():
        if isinstance(model.priors[label], Prior):
            optimum[label] = maximize_on_log_grid(value, partial(compute_log_density, label))
    return optimum


def maximize_on_log_grid(
    value: float, compute_log_density: Callable[[np.ndarray], np.ndarray]
) -> float:
    """Return the mode on the log scale near `value`, from a coarse grid and then a fine one."""
    for half_width in (3.0, 0.5):
        candidates = value * np.exp(np.linspace(-half_width, half_width, 11))
        value = float(
            candidates[
                np.nan_to_num(
                    compute_log_density(candidates) + np.log(candidates), nan=-np.inf
                ).argmax()
            ]
        )
    return value


def estimate_posterior_sd(label: str, value: float, count: int) -> float:
    """Approximate the posterior sd: value / sqrt(2 count + 1) for sigma, else 0.3 value."""
    return value * ((2 * count + 1) ** -0.5 if label == "sigma" else 0.3)


def invert_positive_definite(matrices: np.ndarray) -> np.ndarray:
    """Invert `matrices` (..., n, n) after scaling to a unit diagonal and adding a 1e-12 ridge."""
    scales = np.sqrt(np.abs(np.einsum("...ii->...i", matrices)))
    scale_products = scales[..., None] * scales[..., None, :]
    result = (
        np.linalg.inv(matrices / scale_products + 1e-12 * np.eye(scale_products.shape[-1]))
        / scale_products
    )
    return (result + result.mT) / 2
