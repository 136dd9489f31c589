"""The default prior of the coefficients: a multivariate Normal defined on the linear predictor.

Each row i adds a pseudo-observation that its predictor eta_i is near a common level:

    log p(beta) = -sum_i h_i (eta_i - level)^2 / (2 s_i^2) - (level - centre)^2 / (2 s_0^2) + const

h_i is the row's leverage under the pilot fit's Fisher information, as in Firth's penalty (1993,
Biometrika 80(1)). Leverages add up to 1 within each level of a factor, so rare and common levels
get the same prior, and they vanish where a link is saturated. s_i is 2.5 spreads, or more where the
pilot fit shows eta_i to be far from the centre. `level` is the mean of eta_i under h_i / s_i^2.
"""

import math
from collections.abc import Iterator

import numpy as np

from posterity.formula.encoder import Encoder
from posterity.models.default_priors.pilot import PRIOR_WIDTH, PilotFit
from posterity.models.priors import Normal, Prior, round_significant
from posterity.models.priors.multivariate import build_conditional_priors
from posterity.numerics.least_squares import triangularize_rows

# Only the part of a fitted effect beyond this many standard errors widens the prior.
_STANDARD_ERRORS = 2.0
_MAX_GRID_VALUES = 2**22


def build_coefficient_priors(pilot: PilotFit, encoder: Encoder, latent_sd: float) -> list[Prior]:
    """Return the default prior of each column of `encoder`.

    `latent_sd` is the sd of any group effects or walks, which the level must be free to offset.
    """
    space, labels = pilot.space, encoder.labels
    base_sd = PRIOR_WIDTH * pilot.center_and_spread[1]
    upper = np.linalg.cholesky(_compute_precision(pilot, base_sd, latent_sd), upper=True)
    rows = np.column_stack([upper @ space.coordinates, upper @ pilot.prior_mean])
    if space.null_space.size:
        null_rows = np.vstack(list(_build_null_space_rows(pilot, encoder))) / base_sd
        rows = triangularize_rows(np.vstack([rows, np.pad(null_rows, ((0, 0), (0, 1)))]))
    if labels[0] == "Intercept":
        rows[1:, -1] = 0  # The slopes' means are zero, but for rounding.
    priors = list(build_conditional_priors(rows, np.arange(len(labels)), labels).values())
    if len(priors) > 1:
        return [*priors]
    # Keep more digits of the mean when it is many sds from zero.
    digits = 6 + int(np.log10(max(abs(priors[0].mean) / priors[0].sd, 1)))
    return [Normal(round_significant(priors[0].mean, digits), round_significant(priors[0].sd))]


def _compute_precision(pilot: PilotFit, base_sd: float, latent_sd: float) -> np.ndarray:
    """Return the prior precision matrix of the coordinates in `pilot.space.basis`."""
    basis, variances = pilot.space.basis, pilot.predictor_variances
    leverages = pilot.information * variances
    distances = np.abs(pilot.predictor - pilot.center_and_spread[0])
    excess = np.maximum(distances - _STANDARD_ERRORS * np.sqrt(variances), 0)
    weights = leverages / (base_sd**2 + (PRIOR_WIDTH * excess) ** 2)
    if pilot.constant is None:
        return (basis.T * weights) @ basis
    level = weights @ basis / weights.sum()
    level_variance = leverages.sum() / weights.sum() + (PRIOR_WIDTH * latent_sd) ** 2
    deviations = basis - level
    return (deviations.T * weights) @ deviations + np.outer(level, level) / level_variance


def _build_null_space_rows(pilot: PilotFit, encoder: Encoder) -> Iterator[np.ndarray]:
    """Yield one unit-variance pseudo-observation for each direction that the rows do not determine.

    An empty cell of the factors is exchangeable with the other cells. A direction that no cell
    determines either, such as that of a redundant column, is scaled by its columns' sds.
    """
    r_factor, null_space = pilot.r_factor / np.sqrt(pilot.count), pilot.space.null_space
    sizes = np.linalg.norm(r_factor, axis=0)
    if encoder.labels[0] == "Intercept":
        sds = np.linalg.norm(r_factor[1:], axis=0)
        sizes = np.where(sds > 1e-12 * sizes, sds, sizes)
    sizes[sizes == 0] = 1
    # The intercept is left out, so that its prior stays that of the level alone.
    is_slope = np.array(encoder.labels) != "Intercept"
    null_space = np.linalg.qr(null_space * (sizes * is_slope)[:, None]).Q
    if (cells := _build_cell_deviations(encoder)).size:
        scaled = cells / sizes
        left, singular_values, right = np.linalg.svd(scaled @ null_space, full_matrices=False)
        rank = int((singular_values > 1e-6 * np.linalg.norm(scaled)).sum())
        yield left[:, :rank].T @ cells
        null_space = null_space @ np.linalg.qr(right[:rank].T, mode="complete").Q[:, rank:]
    yield null_space.T * sizes


def _build_cell_deviations(encoder: Encoder) -> np.ndarray:
    """Return the categorical columns of every combination of levels, centred and weighted."""
    is_categorical = [
        bool(product) and all(factor.coding is not None for factor in product)
        for product in encoder.products
    ]
    level_counts = {
        factor.expression: len(factor.coding)
        for product, is_selected in zip(encoder.products, is_categorical, strict=True)
        for factor in product
        if is_selected and factor.coding is not None
    }
    cell_count = math.prod(level_counts.values())
    if not level_counts or cell_count * len(encoder.labels) > _MAX_GRID_VALUES:
        return np.empty((0, 0))
    grid = np.indices(tuple(level_counts.values())).reshape(len(level_counts), -1)
    level_indices = dict(zip(level_counts, grid, strict=True))
    blocks = []
    for product, is_selected in zip(encoder.products, is_categorical, strict=True):
        block = np.full((cell_count, 1), float(is_selected))
        for factor in product:
            columns = np.ones((cell_count, len(factor.column_names)))
            if is_selected and factor.coding is not None:
                columns = factor.coding[level_indices[factor.expression]]
            block = (block[:, None] * columns[:, :, None]).reshape(cell_count, -1)
        blocks.append(block)
    cells = np.hstack(blocks)
    cells -= cells.mean(axis=0)
    return cells * np.sqrt((np.linalg.matrix_rank(cells) + 1) / cell_count)
