"""A score test of Poisson and binomial fits for overdispersion."""

import numpy as np
from scipy.special import chdtrc

from posterity.models.model import Model, Values

_REMEDIES = {
    "poisson": "Use family='negative_binomial' (--family negative_binomial)",
    "binomial": "Add a group effect (1 | id) for a column id that labels each row",
}
_FALSE_POSITIVE_RATE = 0.001
# A smaller variance ratio narrows intervals by under 10%, however significant it is.
_MIN_VARIANCE_RATIO = 1.2
_MIN_OBSERVATIONS = 5
_MAX_ROWS = 4000
_DRAW_COUNT = 9


def describe_overdispersion(model: Model, values: Values, seed: int) -> tuple[str, ...]:
    """Return one message if the response varies more than the family allows, else none."""
    if model.family.name not in _REMEDIES:
        return ()
    row_indices, weights = _sample_rows(model, seed)
    if weights.sum() < _MIN_OBSERVATIONS:
        return ()
    with np.errstate(all="ignore"):
        ratio, p_value = _estimate_dispersion(model, values, seed, row_indices, weights)
    if not (p_value < _FALSE_POSITIVE_RATE and ratio > _MIN_VARIANCE_RATIO):
        return ()
    return (
        f"Overdispersion: the residual variance of {model.design.response_name} is about "
        f"{float(f'{ratio:.2g}'):,g} times what the {model.family.name} family allows, so the "
        f"intervals are too narrow. {_REMEDIES[model.family.name]}, or add a missing predictor.",
    )


def _sample_rows(model: Model, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and frequency weights of at most `_MAX_ROWS` informative rows."""
    weights, trials = model.outcomes.frequencies, model.outcomes.trials
    # A single trial cannot be overdispersed.
    row_indices = np.arange(len(weights)) if trials is None else np.flatnonzero(trials > 1)
    if len(row_indices) <= _MAX_ROWS:
        return row_indices, weights[row_indices]
    cumulative_weights = np.cumsum(weights[row_indices])
    sampled = np.random.default_rng(seed).choice(
        int(cumulative_weights[-1]), _MAX_ROWS, replace=False
    )
    return np.unique(
        row_indices[np.searchsorted(cumulative_weights, np.sort(sampled), "right")],
        return_counts=True,
    )


def _estimate_dispersion(
    model: Model, values: Values, seed: int, row_indices: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the variance ratio and the p-value of a score test, as medians over a few draws.

    Under a correct model the responses are distributed about a posterior draw as about the true
    parameters, so no degrees of freedom need counting for group effects or walks.
    """
    rows = model.design.fitted.take(row_indices)
    draw_indices = np.linspace(0, values["beta"].shape[-1] - 1, _DRAW_COUNT).astype(int)
    thinned = {name: array[..., draw_indices] for name, array in values.items()}
    predictor = np.empty((len(row_indices), _DRAW_COUNT))
    for indices, block in model.marginal_predictors(thinned, rows, seed):
        predictor[indices] = block
    trials = rows.get_trials_column()
    mean = model.family.mean(predictor, trials)
    variance = model.family.compute_variance(mean, thinned, trials)
    residual = model.response[row_indices, None] - mean
    inverse_trials = 0.0 if trials is None else 1 / trials
    # The family's second orthogonal polynomial: mean 0, variance 2 variance^2 (1 - 1 / trials).
    excess = residual * (residual - 1 + 2 * mean * inverse_trials) - variance
    # The added 1 keeps a row with a tiny mean from dominating the sums.
    scale = 1 / (variance + 1)
    score, scaled_variance = weights @ (excess * scale), variance * scale
    score_variance = 2 * scaled_variance**2 * (1 - inverse_trials)
    second_moment = weights @ score_variance
    third_moment = weights @ (score_variance * (4 * scaled_variance + 2 * scale))
    # The null distribution is a shifted chi-squared with the score's first three moments.
    degrees = 8 * second_moment**3 / third_moment**2
    statistic = degrees + score * np.sqrt(2 * degrees / second_moment)
    ratio = 1 + score / (weights @ scaled_variance)
    return float(np.median(ratio)), float(np.median(chdtrc(degrees, np.maximum(statistic, 0))))
