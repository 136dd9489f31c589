"""Observed and posterior predictive frequencies, for calibration plots and rootograms."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from posterity.analysis.effects.marginal import require_formula_model
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.inference.settings import validate_integer
from posterity.models.model import Model, Values
from posterity.models.observations import Observations
from posterity.numerics.tiles import Tile, TileFunction, gather_rows, map_tiles
from posterity.workflows.result import Fit

# The replicate count targets this many simulated values, within these bounds.
_TARGET_VALUE_COUNT, _MIN_REPLICATES, _MAX_REPLICATES = 10_000_000, 100, 1000
MAX_OBSERVATIONS = 5_000_000
_MAX_BARS = 50


def has_probabilities(model: Model) -> bool:
    return model.event is not None or model.design.formula.trials is not None


def has_counts(model: Model) -> bool:
    return model.family.is_discrete and model.event is None


def compute_calibration_table(
    fit: Fit, bins: int | None, interval_spec: IntervalSpec
) -> pd.DataFrame:
    """Return the `predicted` and `observed` event rates in quantile bins of fitted probability.

    `lower` and `upper` bound the event rate in posterior predictive replicates of the same rows.
    """
    model, rows, values = _prepare_replication(fit, "A calibration plot")
    if not has_probabilities(model):
        raise PosterityError(
            "A calibration plot is for the bernoulli and binomial families. For counts, use "
            "po.plots.rootogram."
        )
    trials = rows.weights * (1 if rows.trials is None else rows.trials)
    means = _map_predictor_tiles(
        fit, values, lambda _, predictor: model.family.mean(predictor).mean(axis=1)
    )
    predicted = gather_rows(means, len(trials))
    bins = int(np.clip(trials.sum() ** 0.5 // 1.5, 2, 10)) if bins is None else bins
    probabilities = np.linspace(0, 1, validate_integer("bins", bins, most=100) + 1)[1:-1]
    edges = np.quantile(predicted, probabilities, weights=trials, method="inverted_cdf")
    bin_indices = np.searchsorted(edges, predicted)
    nonempty_bins = np.flatnonzero(np.bincount(bin_indices, trials))[:, None]

    def simulate_events(row_indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        rng, trial_counts = (
            fit.settings.create_rng(f"calibration {row_indices[0]}"),
            trials[row_indices, None],
        )
        responses = model.family.sample_response(
            rng, model.family.mean(predictor, trial_counts), values, False, trial_counts
        )
        return (bin_indices[row_indices] == nonempty_bins) @ responses

    events = sum(
        tile_events for _, tile_events in _map_predictor_tiles(fit, values, simulate_events)
    )
    bin_trials = (bin_indices == nonempty_bins) @ trials
    lower, upper = interval_spec.compute_bounds(events / bin_trials[:, None])
    return pd.DataFrame(
        {
            "trials": bin_trials,
            "predicted": (bin_indices == nonempty_bins) @ (trials * predicted) / bin_trials,
            "observed": (bin_indices == nonempty_bins)
            @ (rows.weights * rows.response)
            / bin_trials,
            "lower": lower,
            "upper": upper,
        }
    )


def compute_rootogram_table(fit: Fit, interval_spec: IntervalSpec) -> pd.DataFrame:
    """Return the `observed` and `expected` number of rows with a count from `first` to `last`.

    `lower` and `upper` bound that number in replicates. The last bar includes all larger counts.
    """
    model, rows, values = _prepare_replication(fit, "A rootogram")
    if not has_counts(model):
        raise PosterityError("A rootogram is for counts: poisson, negative_binomial or binomial.")
    if model.count > MAX_OBSERVATIONS:
        raise PosterityError(f"A rootogram takes up to {MAX_OBSERVATIONS:,} observations.")
    # Cap the range, so that outliers do not compress the other counts into one bar.
    upper_limit = min(rows.response.max(), 3 * np.quantile(rows.response, 0.95) + 5) + 1
    bar_width = int(upper_limit // _MAX_BARS + 1)
    bar_count, draw_count = int(upper_limit // bar_width + 1), _count_draws(values)

    def get_bar_indices(counts: np.ndarray) -> np.ndarray:
        return np.minimum(counts / bar_width, bar_count - 1).astype(int)

    def simulate_frequencies(row_indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        frequencies, rng = (
            np.zeros(bar_count * draw_count),
            fit.settings.create_rng(f"rootogram {row_indices[0]}"),
        )
        repeated = np.repeat(np.arange(len(row_indices)), rows.weights[row_indices].astype(int))
        for chunk in np.array_split(repeated, -(-len(repeated) // len(row_indices))):
            trials = model.design.fitted.get_trials_column(row_indices[chunk])
            mean = model.family.mean(predictor[chunk], trials)
            cells = (
                get_bar_indices(model.family.sample_response(rng, mean, values, False, trials))
                * draw_count
            )
            frequencies += np.bincount(
                (cells + np.arange(draw_count)).ravel(), minlength=len(frequencies)
            )
        return frequencies.reshape(bar_count, draw_count)

    frequencies = np.add.reduce(
        [
            tile_frequencies
            for _, tile_frequencies in _map_predictor_tiles(fit, values, simulate_frequencies)
        ]
    )
    first = bar_width * np.arange(bar_count)
    lower, upper = interval_spec.compute_bounds(frequencies)
    return pd.DataFrame(
        {
            "first": first,
            "last": first + bar_width - 1,
            "observed": np.bincount(get_bar_indices(rows.response), rows.weights, bar_count),
            "expected": frequencies.mean(axis=1),
            "lower": lower,
            "upper": upper,
        }
    )


def _prepare_replication(fit: Fit, purpose: str) -> tuple[Model, Observations, Values]:
    """Return the model, its observations, and evenly thinned draws."""
    model = require_formula_model(fit, purpose)
    model.require_rows(purpose)
    if not model.count:
        raise PosterityError(f"{purpose} needs fitted rows, and there are none.")
    stride = max(
        int(
            len(fit.chains.index)
            // np.clip(_TARGET_VALUE_COUNT // model.count, _MIN_REPLICATES, _MAX_REPLICATES)
        ),
        1,
    )
    values = {name: draws[..., ::stride] for name, draws in fit.values.items()}
    return model, Observations.from_model(model), values


def _map_predictor_tiles(
    fit: Fit, values: Values, function: TileFunction[np.ndarray]
) -> Iterator[Tile]:
    rows = fit.model.design.fitted
    return map_tiles(function, fit.model.predictors(values, rows, fit.seed), len(rows.matrix))


def _count_draws(values: Values) -> int:
    return values["beta"].shape[-1]
