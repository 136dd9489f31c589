"""Training and validation error as a function of the training set size."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity.analysis.partitions import partition_observations
from posterity.analysis.regularization.coefficient_path import Shrinkage
from posterity.analysis.regularization.splits import (
    Split,
    assign_folds,
    build_fold_split,
    encode_observations,
    select_observations,
)
from posterity.exceptions import PosterityError, format_count
from posterity.inference.map_estimate import (
    ParameterValues,
    build_map_objective,
    get_auxiliary_priors,
    get_initial_values,
)
from posterity.inference.settings import resolve_seed, validate_integer
from posterity.models.model import Model
from posterity.models.observations import Observations, get_loss_name, require_fixed_effects_model
from posterity.models.priors import Flat
from posterity.models.priors.conjugate import Jeffreys

_DEFAULT_SIZE_COUNT = 12


@dataclass(frozen=True, eq=False, repr=False)
class LearningCurve(Displayable):
    """`table` has a row for each number of rows: the `training` and `validation` errors."""

    model: Model
    table: pd.DataFrame
    seed: int

    @property
    def loss(self) -> str:
        return get_loss_name(self.model.family)

    @property
    def headline(self) -> str:
        last = self.table.iloc[-1]
        return (
            f"With {format_count(self.table.index[-1], 'row')}, the mode's {self.loss} is "
            f"{last['training']:.4g} on those rows and {last['validation']:.4g} on others."
        )

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.5g}".format)
        return f"{table}\nSeed {self.seed}.\n\n{self.headline}"


def learning_curve(
    model: Any,
    sizes: Any = None,
    *,
    validation: Any = None,
    folds: int = 5,
    repeats: int | None = None,
    strength: float | None = None,
    seed: int | None = None,
    executor: Executor | None = None,
) -> LearningCurve:
    """Compute the training and validation error of the posterior mode at each training size.

    Parameters
    ----------
    model
        Of the training rows. Its transforms and default priors are the same at every size.
    sizes
        Numbers of rows, each counted by its weight. By default about a dozen, up to all.
    validation, folds
        A table of other rows. Without it, each of `folds` random parts is held out in turn.
    repeats
        Average over this many random subsets of each size. By default there is one: with
        `validation`, the table's first rows.
    strength
        In place of the model's priors on the coefficients, as for `po.coefficient_path`.
    """
    model, seed = require_fixed_effects_model(model, "learning_curve"), resolve_seed(seed)
    model.require_rows("learning_curve")
    rng, max_size = np.random.default_rng(seed), model.count
    if validation is None:
        fold_counts = assign_folds(model, folds, rng)
        max_size -= int(max(counts.sum() for counts in fold_counts))
    else:
        holdout_split = Split(model, encode_observations(model, validation, "the validation rows"))
    if strength is not None:
        (strength,) = Shrinkage.from_model(model, None, False).resolve_strengths([strength])
    sizes = _resolve_sizes(sizes, _get_min_row_count(model, strength), max_size)
    repeat_count = 1 if repeats is None else validate_integer("repeats", repeats, most=100_000)

    def compute_task_losses(task_index: int) -> np.ndarray:
        split = (
            build_fold_split(model, fold_counts[task_index])
            if validation is None
            else holdout_split
        )
        weights, task_rng = (
            split.model.outcomes.frequencies,
            np.random.default_rng([seed, task_index]),
        )
        if validation is not None and repeats is None:
            starts = np.cumsum(weights) - weights
            return _compute_subset_losses(
                split, strength, sizes, [(np.clip(n - starts, 0, weights) for n in sizes)]
            )
        increments = [slice(*bounds) for bounds in pairwise([0, *sizes])]
        subsets = [
            accumulate(partition_observations(weights, increments, task_rng))
            for _ in range(subsets_per_task)
        ]
        return _compute_subset_losses(split, strength, sizes, subsets)

    # There is one task per fold, or per subset if `validation` is given.
    task_count, subsets_per_task = (
        (folds, repeat_count) if validation is None else (repeat_count, 1)
    )
    means = np.mean(
        list(map_tasks(compute_task_losses, range(task_count), executor, stage="Learning")), axis=0
    )
    table = pd.DataFrame(means, pd.Index(sizes, name="rows"), ["training", "validation"])
    return LearningCurve(model, table, seed)


def _compute_subset_losses(
    split: Split, strength: float | None, sizes: list[int], subsets: Sequence[Iterable[np.ndarray]]
) -> np.ndarray:
    """Return the mean training and validation loss over `subsets`, of shape (sizes, 2).

    Each subset yields, for each of `sizes`, the observation count of every training row.
    """
    model, training = split.model, Observations.from_model(split.model)
    if strength is None:
        objective = build_map_objective(model)
        start = objective.maximize_log_posterior(*get_initial_values(model, objective))
    else:
        shrinkage = Shrinkage.from_model(model, None, False)

    def find_subset_mode(counts: np.ndarray, rows: Observations) -> ParameterValues:
        if strength is not None:
            return shrinkage.find_modes(np.array([strength]), rows.to_likelihood())[0]
        if _has_flat_prior(model):
            # Raises if the posterior of this subset is improper.
            model.refit(select_observations(model, counts))
        return replace(objective, likelihood=rows.to_likelihood()).maximize_log_posterior(start)

    totals = np.zeros((len(sizes), 2))
    for nested_counts in subsets:
        for total, size, counts in zip(totals, sizes, nested_counts, strict=True):
            rows = replace(training, weights=counts.astype(float)).take(np.flatnonzero(counts))
            try:
                point = find_subset_mode(counts, rows)
            except PosterityError as error:
                raise PosterityError(
                    f"With {format_count(size, 'row')}: {error} Or give larger sizes."
                ) from None
            total += [
                observations.compute_loss(point.beta, point.auxiliary)
                for observations in (rows, split.held_out)
            ]
    return totals / len(subsets)


def _has_flat_prior(model: Model) -> bool:
    if isinstance(model.priors, Mapping):
        return any(isinstance(prior, Flat) for prior in model.priors.values())
    return isinstance(model.priors, Jeffreys)


def _get_min_row_count(model: Model, strength: float | None) -> int:
    """Return the number of rows that is usually needed for the mode to exist."""
    coefficient_count = model.design.matrix.shape[1]
    if model.family.has_heavy_tails and "sigma" in get_auxiliary_priors(model):
        # With fewer rows, the mode interpolates some and treats the rest as outliers.
        return 15 * (coefficient_count + 1)
    if strength is None:
        return coefficient_count + 2 if get_auxiliary_priors(model) or _has_flat_prior(model) else 1
    if get_auxiliary_priors(model) and not model.family.is_gaussian:
        return coefficient_count + 2
    return 1 if strength else coefficient_count


def _resolve_sizes(sizes: Any, min_size: int, max_size: int) -> list[int]:
    if not max_size:
        raise PosterityError("learning_curve needs a model with rows to learn from.")
    if sizes is None:
        spacing = np.linspace if max_size <= 100 else np.geomspace
        first = min(max(min_size, max_size // 100), max_size)
        sizes = np.round(spacing(first, max_size, _DEFAULT_SIZE_COUNT)).astype(int)
    if not np.size(sizes):
        raise PosterityError("sizes is empty. Give numbers of rows, such as [5, 10, 20].")
    return sorted(
        {validate_integer("Each size", size, most=max_size) for size in np.ravel(sizes).tolist()}
    )
