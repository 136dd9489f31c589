"""Refits without some observations, and the predictive densities of those observations."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from posterity.analysis.evidence.estimators import EstimationError
from posterity.analysis.evidence.marginal_likelihood import get_cached_evidence
from posterity.analysis.refitting import fit_variant, require_converged
from posterity.diagnostics.psis import log_mean_exp
from posterity.inference.proposals.fitting import compute_efficiency
from posterity.models.model import Model, PredictorBlock
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.result import Fit

_MIN_EFFECTIVE_DRAWS = 200


def remove_observations(
    model: Model, removed_counts: np.ndarray, keep_defaults: bool = False
) -> Model:
    """Return `model` with `removed_counts`, of shape (fitted rows,), observations removed.

    A row loses its response but stays in the table, where a later row's lag may need it. Unless
    `keep_defaults`, default priors are computed from the remaining observations.
    """
    design = model.design
    remaining_counts = np.zeros(len(design.table))
    remaining_counts[design.used] = model.outcomes.frequencies - removed_counts
    if not remaining_counts.any():
        return model.refit(design.table.iloc[:0])
    new_columns = {
        name: design.table[name].mask(remaining_counts == 0)
        for name in design.formula.response_columns
    }
    if model.weights is not None:
        new_columns[model.options["weights"]] = np.maximum(remaining_counts, 1)
    drop_missing_model = replace(model, options={**model.options, "missing": "drop"})
    return drop_missing_model.refit(design.table.assign(**new_columns), keep_defaults=keep_defaults)


def _map_log_likelihood(
    model: Model,
    training_fit: Fit,
    row_indices: np.ndarray,
    reduce_tile: Callable[[np.ndarray], np.ndarray],
) -> Iterator[PredictorBlock]:
    """Yield `reduce_tile` of each (rows, draws) log likelihood tile under `training_fit`."""
    rows, values = model.design.fitted.take(row_indices), training_fit.values

    def evaluate_tile(tile_indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        response = model.response[row_indices[tile_indices], None]
        return reduce_tile(
            model.family.log_density(
                response, predictor, values, rows.get_trials_column(tile_indices)
            )
        )

    # Every row is eventually held out, so compilation is amortised over the full row count.
    blocks = training_fit.model.marginal_predictors(values, rows, training_fit.seed)
    return map_tiles(evaluate_tile, blocks, len(model.response))


def compute_held_out_densities(
    model: Model, training_fit: Fit, row_indices: np.ndarray
) -> np.ndarray:
    """Return log mean_s p(y_i | theta_s) for `row_indices`, with draws from `training_fit`."""
    return gather_rows(
        _map_log_likelihood(model, training_fit, row_indices, log_mean_exp), len(row_indices)
    )


def compute_exact_loo(fit: Fit, row_index: int) -> float:
    """Return log p(y_i | y_-i) for one observation of row `row_index`, by refitting."""
    removed_counts = np.zeros(len(fit.model.response))
    removed_counts[row_index] = 1
    training_fit = fit_variant(
        fit, remove_observations(fit.model, removed_counts, keep_defaults=True)
    )
    require_converged(training_fit, "Leaving a row out")
    ((_, (log_likelihood,)),) = _map_log_likelihood(
        fit.model, training_fit, np.array([row_index]), np.asarray
    )
    if compute_efficiency(log_likelihood) * len(log_likelihood) >= _MIN_EFFECTIVE_DRAWS:
        return float(log_mean_exp(log_likelihood))
    # The posterior average underestimates a gross outlier's density; p(y) / p(y_-i) does not.
    full_evidence, training_evidence = get_cached_evidence(fit), get_cached_evidence(training_fit)
    if np.hypot(full_evidence.error, training_evidence.error) > 0.3:
        raise EstimationError(
            f"The Monte Carlo error of the exact LOO density of row {row_index} exceeds 0.3."
        )
    return full_evidence.log - training_evidence.log
