"""Pointwise held-out log predictive densities of several fits."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

import numpy as np

from posterity.analysis.comparison.alignment import Alignment
from posterity.analysis.comparison.held_out import remove_observations
from posterity.analysis.comparison.kfold import kfold
from posterity.analysis.comparison.loo import ElpdResult, loo, waic
from posterity.analysis.forecasting.leave_future_out import leave_future_out
from posterity.analysis.refitting import fit_variant, get_convergence_warnings
from posterity.exceptions import PosterityError, format_count
from posterity.workflows.result import Fit

type PointwiseDensities = tuple[dict[str, np.ndarray], list[str], list[str]]
"""Each model's log density of its own rows (NaN if not predicted), problems, and notes."""


def cross_validate_fits(
    fits: Mapping[str, Fit],
    alignments: Mapping[str, Alignment],
    method: str,
    executor: Executor | None,
) -> tuple[dict[str, ElpdResult], list[str], list[str]]:
    """Return each fit's elpd estimate by `method`, and the problems and notes of all of them."""
    if method == "kfold" and any(
        (np.diff(alignment.order) < 0).any() for alignment in alignments.values()
    ):
        raise PosterityError("For the same folds, fit every model to the rows in the same order.")
    estimate_elpd: Callable[[Fit], ElpdResult] = waic
    if method != "waic":
        estimate_elpd = partial(loo if method == "loo" else kfold, executor=executor)
    results = {name: estimate_elpd(fit) for name, fit in fits.items()}
    return (
        results,
        [f"{name}: {problem}" for name, result in results.items() for problem in result.problems],
        [f"{name}: {note}" for name, result in results.items() for note in result.notes],
    )


def refit_on_common_rows(fits: Mapping[str, Fit]) -> tuple[dict[str, Fit], list[str]]:
    """Refit on the common rows if the fits differ only in rows lost to lags; also return notes."""
    reference_design, *_ = designs = [fit.model.design for fit in fits.values()]
    available_row_counts = {design.used.sum() + design.missing_lag_row_count for design in designs}
    is_same_table = all(
        design.table.index.equals(reference_design.table.index) for design in designs
    )
    if (
        len(available_row_counts) > 1
        or not is_same_table
        or not any(design.missing_lag_row_count for design in designs)
    ):
        return dict(fits), []
    is_common = np.all([design.used for design in designs], axis=0)
    common_fits, notes = dict(fits), []
    for name, fit in fits.items():
        if (is_extra := ~is_common[fit.model.design.used]).any():
            common_fits[name] = fit_variant(
                fit, remove_observations(fit.model, is_extra * fit.model.outcomes.frequencies)
            )
            notes.append(
                f"{name} was fitted again without the {format_count(int(is_extra.sum()), 'row')} "
                "that another model's lag leaves out."
            )
    return common_fits, notes


def compute_forecast_densities(
    fits: Mapping[str, Fit], alignments: Mapping[str, Alignment], start: Any
) -> PointwiseDensities:
    """Return leave-future-out densities, in the row order of the first model with a time index."""
    timed_names = [name for name, fit in fits.items() if fit.model.design.time_index]
    if not timed_names:
        raise PosterityError("No model has a time to order the rows by. Use method='loo'.")
    reference_fit = fits[timed_names[0]]
    ranks = _compute_ranks(reference_fit.model.design.fitted.steps)[
        alignments[timed_names[0]].order
    ]
    results = {timed_names[0]: leave_future_out(reference_fit, start=start)}
    training_row_count = len(ranks) - len(results[timed_names[0]].pointwise)
    densities = {}
    for name, fit in fits.items():
        model_ranks = np.empty_like(ranks)
        model_ranks[alignments[name].order] = ranks
        if name not in timed_names:
            results[name] = leave_future_out(fit, start=training_row_count, order=model_ranks)
        elif not np.array_equal(_compute_ranks(fit.model.design.fitted.steps), model_ranks):
            raise PosterityError(
                f"{timed_names[0]!r} and {name!r} put the rows in different orders. "
                "Give both one time=."
            )
        elif name not in results:
            results[name] = leave_future_out(fit, start=start)
        predicted_densities = results[name].pointwise.to_numpy()
        densities[name] = np.append(
            np.full(len(model_ranks) - len(predicted_densities), np.nan), predicted_densities
        )[model_ranks]
    problems = [
        f"{name}: {message}"
        for name, fit in fits.items()
        for message in get_convergence_warnings(fit)
    ]
    predicted_count = len(ranks) - training_row_count
    note = f"Each of the last {predicted_count:,} rows was predicted from the rows before it."
    return densities, problems, [note]


def _compute_ranks(steps: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(steps, kind="stable"))
