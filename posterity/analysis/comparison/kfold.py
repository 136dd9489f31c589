"""`po.kfold`: K-fold cross-validation by refitting."""

from collections.abc import Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.parallel import map_tasks
from posterity.analysis.comparison.held_out import compute_held_out_densities, remove_observations
from posterity.analysis.comparison.loo import (
    ElpdResult,
    ElpdTerms,
    build_elpd_result,
    require_static_model,
)
from posterity.analysis.partitions import split_into_folds
from posterity.analysis.refitting import fit_variant, get_convergence_warnings
from posterity.diagnostics import psis
from posterity.exceptions import PosterityError, format_count
from posterity.inference.settings import resolve_seed, validate_integer
from posterity.io.category_codes import require_distinct_codes
from posterity.models.model import Model
from posterity.numerics.tiles import gather_rows
from posterity.workflows.result import Fit

type _Fold = tuple[np.ndarray, np.ndarray]
"""Row indices, and the number of held-out observations of each row."""


def kfold(
    fit: Fit,
    k: int = 10,
    *,
    groups: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
) -> ElpdResult:
    """K-fold cross-validation. Each fold is predicted by a fit to the others.

    Explicit priors are kept, and default priors are computed from each training set.

    Parameters
    ----------
    groups
        A model column, or a value for each row. Rows with the same value are held out together.
    seed
        Fixes the folds. By default they are the same for every fit, so that fits can be compared.
    executor
        Runs the refits. The result does not depend on it.
    """
    model = require_static_model(fit, "po.kfold")
    rng = np.random.default_rng(resolve_seed(0 if seed is None else seed))
    folds = list(_build_folds(model, validate_integer("k", k, least=2), groups, rng))
    counts = model.outcomes.frequencies
    results = map_tasks(
        partial(_predict_fold, fit), list(enumerate(folds)), executor, stage="Folds"
    )
    densities, fold_problems = zip(*results, strict=True)
    row_indices, held_out_counts = map(np.concatenate, zip(*folds, strict=True))
    terms = ElpdTerms(row_indices, held_out_counts, np.concatenate(densities))
    elpd = np.bincount(row_indices, terms.elpd * held_out_counts, len(counts)) / counts
    problems = [*get_convergence_warnings(fit), *chain.from_iterable(fold_problems)]
    tiles = model.pointwise(fit.values, fit.seed, lambda _, terms: psis.log_mean_exp(terms))
    in_sample_lpd = gather_rows(tiles, len(counts))
    result = build_elpd_result(
        fit, f"{k}-fold", {"elpd": elpd, "p_eff": in_sample_lpd - elpd}, problems
    )
    return replace(result, fold_terms=terms)


def _build_folds(
    model: Model, fold_count: int, groups: Any, rng: np.random.Generator
) -> Iterator[_Fold]:
    weights = model.outcomes.frequencies
    if groups is None:
        unit_count, folds = int(weights.sum()), split_into_folds(weights, fold_count, rng)
    else:
        codes, levels = pd.factorize(_get_row_groups(model, groups), use_na_sentinel=False)
        unit_count, fold_indices = len(levels), rng.permutation(len(levels))[codes] % fold_count
        folds = (weights * (fold_indices == fold) for fold in range(fold_count))
    if fold_count > unit_count:
        available = format_count(unit_count, "observation" if groups is None else "group")
        raise PosterityError(f"k is {fold_count}, but there are only {available}. Use a smaller k.")
    return ((np.flatnonzero(counts), counts[counts > 0]) for counts in folds)


def _get_row_groups(model: Model, groups: Any) -> np.ndarray:
    table, used = model.design.table, model.design.used
    if isinstance(groups, str) and groups in table.columns:
        groups = table[groups]
    if isinstance(groups, pd.Series):
        require_distinct_codes(groups)
    if isinstance(groups, pd.Series) and not groups.index.equals(table.index):
        groups = groups.loc[table.index] if table.index.isin(groups.index).all() else None
    if np.shape(groups) != (len(table),):
        raise PosterityError(
            f"groups must name a column that the model uses, or hold a value for each of the "
            f"table's {format_count(len(table), 'row')}, as in groups=table['site']."
        )
    return np.asarray(groups)[used]


def _predict_fold(fit: Fit, task: tuple[int, _Fold]) -> tuple[np.ndarray, list[str]]:
    """Return one fold's held-out log densities, and the convergence warnings of its refit."""
    fold_index, (row_indices, held_out_counts) = task
    removed_counts = np.zeros(len(fit.model.response))
    removed_counts[row_indices] = held_out_counts
    try:
        training_fit = fit_variant(
            fit, remove_observations(fit.model, removed_counts), fit.seed + fold_index + 1
        )
    except PosterityError as error:
        raise PosterityError(f"Without the rows of fold {fold_index + 1}: {error}") from None
    problems = [
        f"Fold {fold_index + 1}: {message}" for message in get_convergence_warnings(training_fit)
    ]
    return compute_held_out_densities(fit.model, training_fit, row_indices), problems
