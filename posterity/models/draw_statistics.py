"""The total log likelihood of each draw, and the posterior mean predictor of each row."""

from typing import NamedTuple

import numpy as np

from posterity.models.model import Model, Values
from posterity.numerics.elementary import HALF_LOG_TAU
from posterity.numerics.tiles import map_tiles


class DrawStatistics(NamedTuple):
    log_likelihood: np.ndarray
    """(draws,): summed over the fitted rows, conditional on any latent effects."""
    mean_predictor: np.ndarray
    """(rows,): the posterior mean of the linear predictor."""


def is_linear(model: Model) -> bool:
    """Return whether the predictor is X @ beta + offset, with no latent term."""
    return not model.design.specials and not model.design.formula.is_dynamic


def compute_draw_statistics(model: Model, values: Values, seed: int) -> DrawStatistics:
    """Reduce over rows and draws by tiles, or from `r_factor` for a linear Gaussian model."""
    model.require_rows("The likelihood of the rows")
    rows, beta, counts = model.design.fitted, values["beta"], model.outcomes.frequencies
    if model.family.is_gaussian and is_linear(model):
        residuals = (model.r_factor[:, :-1] @ beta - model.r_factor[:, -1:]) / values["sigma"]
        constant = model.count * (np.log(values["sigma"]) + HALF_LOG_TAU)
        means = rows.matrix @ beta.mean(axis=1) + rows.offset
        return DrawStatistics(-(residuals**2).sum(axis=0) / 2 - constant, means)

    def summarize_tile(indices: np.ndarray, predictor: np.ndarray) -> DrawStatistics:
        response, trials = model.response[indices, None], rows.get_trials_column(indices)
        terms = model.family.log_density(response, predictor, values, trials)
        return DrawStatistics(counts[indices] @ terms, predictor.mean(axis=1))

    total, means = np.zeros(beta.shape[1]), np.empty(len(counts))
    for indices, sums in map_tiles(
        summarize_tile, model.predictors(values, rows, seed), len(counts)
    ):
        total += sums.log_likelihood
        means[indices] = sums.mean_predictor
    return DrawStatistics(total, means)
