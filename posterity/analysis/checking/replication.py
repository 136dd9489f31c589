"""Replicated data sets from a model's posterior or prior predictive distribution."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from posterity.analysis.refitting import fit_without_warnings, require_converged
from posterity.exceptions import PosterityError, format_list
from posterity.formula.design import DesignRows
from posterity.models.model import Model, PredictorBlock, Values
from posterity.models.prior_distributions import get_improper_labels, sample_priors
from posterity.models.walks import WalkRegression
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.result import Fit

_REPLICATE_COUNT = 500
# Separates the noise streams from those that draw new groups and walks.
_NOISE_STREAM_ID = 2**31
_MAX_OBSERVATIONS = 10_000


def simulate_replicates(source: Fit | Model, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the observed responses (n,) and their replicates (replicates, n).

    Rows are in time order if the model has a time index. Weighted rows are repeated, and at most
    `_MAX_OBSERVATIONS` observations are sampled.
    """
    model, rng = source.model if isinstance(source, Fit) else source, np.random.default_rng(seed)
    row_indices = _sample_row_indices(model, rng)
    rows = model.design.fitted.take(row_indices)
    if isinstance(source, Fit):
        values = _thin_draws(source)
        blocks = model.predictors(values, rows, seed)
    else:
        values, blocks = _sample_prior_predictors(model, rows, rng, seed)

    def simulate_tile(tile_rows: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        trials, noise_rng = (
            rows.get_trials_column(tile_rows),
            np.random.default_rng([seed, _NOISE_STREAM_ID, tile_rows[0]]),
        )
        with np.errstate(all="ignore"):
            # A vague prior can give a mean beyond the range of the count generators.
            mean = model.family.mean(predictor, trials)
            mean = np.minimum(mean, 1e12) if model.family.is_discrete else mean
            return model.family.sample_response(noise_rng, mean, values, False, trials)

    tiles = map_tiles(simulate_tile, blocks, len(row_indices))
    return model.response[row_indices], gather_rows(
        tiles, len(row_indices), values["beta"].shape[-1]
    ).T


def _sample_row_indices(model: Model, rng: np.random.Generator) -> np.ndarray:
    cumulative_counts, steps = np.cumsum(model.outcomes.frequencies), model.design.fitted.steps
    total = int(cumulative_counts[-1])
    sampled = np.sort(rng.choice(total, min(total, _MAX_OBSERVATIONS), replace=False))
    row_indices = np.searchsorted(cumulative_counts, sampled, side="right")
    return (
        row_indices if steps is None else row_indices[np.argsort(steps[row_indices], kind="stable")]
    )


def _thin_draws(fit: Fit) -> Values:
    stride = max(fit.settings.chains * fit.settings.draws // _REPLICATE_COUNT, 1)
    return {name: np.ascontiguousarray(draws[..., ::stride]) for name, draws in fit.values.items()}


def _sample_prior_predictors(
    model: Model, rows: DesignRows, rng: np.random.Generator, seed: int
) -> tuple[Values, Iterator[PredictorBlock]]:
    if labels := get_improper_labels(model):
        raise PosterityError(
            f"The prior of {format_list(labels)} is improper, so no data can be drawn from it. Use "
            "a proper prior, or check the fit in place of the model."
        )
    prior_draws = sample_priors(model, _REPLICATE_COUNT, rng)
    if set(model.labels) <= set(prior_draws):
        values = model.by_block(pd.DataFrame(prior_draws))
        if isinstance(model, WalkRegression):
            static_predictor = rows.matrix @ values["beta"] + rows.offset[:, None]
            return values, iter(
                [
                    (
                        np.arange(len(static_predictor)),
                        static_predictor + _simulate_walk_contribution(model, values, rows, rng),
                    )
                ]
            )
        # A GP is drawn conditional on the data, so a huge sigma reduces that to its prior.
        largest = max(np.abs(array).max() for array in (model.response, *values.values()))
        uninformative_values = values | {"sigma": np.full(_REPLICATE_COUNT, 1e8 * largest)}
        return values, model.predictors(uninformative_values, rows, seed)
    # The posterior given no rows is the prior, for any hierarchy.
    prior_fit = fit_without_warnings(model.refit(model.design.table.iloc[:0]), seed=seed)
    require_converged(prior_fit, "Drawing from these priors")
    thinned = _thin_draws(prior_fit)
    return thinned, prior_fit.model.predictors(thinned, rows, seed)


def _simulate_walk_contribution(
    model: WalkRegression, values: Values, rows: DesignRows, rng: np.random.Generator
) -> np.ndarray:
    """Return the walks' contribution (rows, replicates) to the predictor of time-ordered `rows`.

    Over a gap of k steps, a first-order walk changes by d ~ Normal(0, k sd^2). In a second-order
    walk d is the change in slope, and the level changes by k slope + (k - 1) d / 2 plus independent
    noise of variance k (k^2 - 1) sd^2 / 12.
    """
    assert rows.steps is not None
    gaps, shape = np.diff(rows.steps, prepend=0)[:, None] * 1.0, (len(rows.steps), _REPLICATE_COUNT)
    total, trends = np.zeros(shape), iter(values.get("trend", ()))
    for column, is_second_order, sd in zip(
        model.walk_columns, model.slope_indices, values["sigma_rw"], strict=True
    ):
        increments = sd * np.sqrt(gaps) * rng.standard_normal(shape)
        if is_second_order:
            # Over k steps, the level sums the slope's increments with weights k - 1, ..., 0.
            previous_slope = next(trends) + np.cumsum(increments, axis=0) - increments
            residual = sd * np.sqrt(gaps * (gaps**2 - 1) / 12) * rng.standard_normal(shape)
            increments = gaps * previous_slope + (gaps - 1) / 2 * increments + residual
        total += rows.matrix[:, column, None] * np.cumsum(increments, axis=0)
    return total
