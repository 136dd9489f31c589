"""Selection of the prior strength by held-out error, cross-validation or evidence."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import limit_blas_threads, map_tasks
from posterity.analysis.evidence.estimators import EstimationError
from posterity.analysis.evidence.marginal_likelihood import evidence
from posterity.analysis.regularization.coefficient_path import Shrinkage
from posterity.analysis.regularization.splits import (
    assign_folds,
    build_fold_split,
    encode_observations,
)
from posterity.exceptions import PosterityError, get_choice
from posterity.inference.map_estimate import ParameterValues
from posterity.inference.settings import resolve_seed
from posterity.models.model import Model
from posterity.models.observations import Observations, get_loss_name, require_fixed_effects_model
from posterity.workflows.fit import fit

_SELECTION_METHODS = {
    "holdout": "held-out rows",
    "cv": "cross-validation",
    "evidence": "the evidence",
}


@dataclass(frozen=True, eq=False, repr=False)
class ValidationCurve(Displayable):
    """`table` has a row per strength: the `training` error, and `validation` or `log_evidence`."""

    shrinkage: Shrinkage
    by: str
    table: pd.DataFrame
    best: float
    test_error: float | None
    """Evaluated only at the best strength, so that the test rows cannot affect the selection."""
    seed: int

    @property
    def loss(self) -> str:
        return get_loss_name(self.shrinkage.model.family)

    @cached_property
    def model(self) -> Model:
        """The model of the training rows at the best strength, ready for `po.fit`."""
        return self.shrinkage.build_model(self.best)

    @property
    def headline(self) -> str:
        choice = (
            f"By {_SELECTION_METHODS[self.by]}, the best strength of the "
            f"{self.shrinkage.prior.title()} priors is {self.best:.4g}."
        )
        if self.test_error is None:
            return choice
        return f"{choice} Its {self.loss} on the test rows is {self.test_error:.4g}."

    @property
    def notes(self) -> list[str]:
        grid = self.table.index
        if len(grid) > 1 and self.best and self.best in (grid[0], grid[-1]):
            side = "weakest" if self.best == grid[0] else "strongest"
            return [f"That is the {side} one tried, so a better one may lie beyond it."]
        return []

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.5g}".format)
        return "\n".join(
            [
                table,
                f"Errors are the mode's {self.loss}; seed {self.seed}.",
                "",
                self.headline,
                *self.notes,
            ]
        )


def validation_curve(
    model: Any,
    strengths: Any = None,
    *,
    by: str | None = None,
    validation: Any = None,
    test: Any = None,
    folds: int = 5,
    prior: str | None = None,
    shrink_intercept: bool = False,
    seed: int | None = None,
    executor: Executor | None = None,
) -> ValidationCurve:
    """Compute the error at each strength of the prior on the slopes, and select the best.

    Parameters
    ----------
    model
        Of the training rows.
    strengths, prior, shrink_intercept
        As for `po.coefficient_path`.
    by
        ``"holdout"`` (the default if `validation` is given), ``"cv"`` or ``"evidence"``.
    validation, test
        Tables of other rows. The test rows are scored once, at the best strength.
    folds, seed, executor
        For cross-validation, in which each fold learns its own transforms.
    """
    model, seed = require_fixed_effects_model(model, "validation_curve"), resolve_seed(seed)
    model.require_rows("validation_curve")
    by = by or ("cv" if validation is None else "holdout")
    get_choice("way to choose a strength", by, _SELECTION_METHODS)
    if (by == "holdout") != (validation is not None):
        raise PosterityError("by='holdout' and validation= go together. Give both or neither.")
    if not model.count:
        raise PosterityError("validation_curve needs a model with rows to learn from.")
    shrinkage = Shrinkage.from_model(model, prior, shrink_intercept)
    grid = shrinkage.resolve_strengths(strengths)
    test_observations = None if test is None else encode_observations(model, test, "the test rows")
    with limit_blas_threads():
        modes = shrinkage.find_modes(grid)
    table = pd.DataFrame(
        {"training": compute_losses(Observations.from_model(model), modes)},
        pd.Index(grid, name="strength"),
    )
    if by == "holdout":
        table["validation"] = compute_losses(
            encode_observations(model, validation, "the validation rows"), modes
        )
    elif by == "cv":
        table["validation"], table["se"] = _cross_validate_grid(
            shrinkage, grid, folds, seed, executor
        )
    else:
        table["log_evidence"], table["se"] = _compute_evidence_grid(shrinkage, grid, seed, executor)
    best_index = int(np.argmin(-table["log_evidence"] if by == "evidence" else table["validation"]))
    test_error = (
        None
        if test_observations is None
        else float(compute_losses(test_observations, [modes[best_index]])[0])
    )
    return ValidationCurve(shrinkage, by, table, float(grid[best_index]), test_error, seed)


def compute_losses(rows: Observations, modes: list[ParameterValues]) -> np.ndarray:
    return np.array([rows.compute_loss(point.beta, point.auxiliary) for point in modes])


def _cross_validate_grid(
    shrinkage: Shrinkage, grid: np.ndarray, folds: int, seed: int, executor: Executor | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the held-out loss and its standard error, each of shape (strengths,).

    The loss is the folds' mean, weighted by size. The standard error is sd(fold losses) /
    sqrt(folds).
    """
    fold_counts = assign_folds(shrinkage.model, folds, np.random.default_rng(seed))

    def evaluate_fold(fold_index: int) -> tuple[np.ndarray, float]:
        split = build_fold_split(shrinkage.model, fold_counts[fold_index])
        modes = shrinkage.replace_model(split.model).find_modes(grid)
        return compute_losses(split.held_out, modes), split.held_out.weights.sum()

    results = map_tasks(evaluate_fold, range(folds), executor, stage="Cross-validating")
    fold_losses, sizes = zip(*results, strict=True)
    return np.average(fold_losses, 0, sizes), np.std(fold_losses, axis=0, ddof=1) / np.sqrt(folds)


def _compute_evidence_grid(
    shrinkage: Shrinkage, grid: np.ndarray, seed: int, executor: Executor | None
) -> np.ndarray:
    model = shrinkage.model
    if not grid[0]:
        raise PosterityError("Strength 0 is a flat prior, which has no evidence. Leave it out.")
    if model.family.is_gaussian and "sigma" not in model.fixed and not shrinkage.has_free_sigma:
        raise PosterityError(
            "These priors' widths follow sigma, so their evidence needs it fixed, as in "
            "priors={'sigma': 1}. Or choose by='cv'."
        )
    compute_evidence = partial(_compute_log_evidence, shrinkage.build_model(grid[0]), seed)
    priors = [shrinkage.build_priors(strength) for strength in grid]
    return np.array(list(map_tasks(compute_evidence, priors, executor, stage="Weighing priors"))).T


def _compute_log_evidence(template: Model, seed: int, priors: Any) -> tuple[float, float]:
    model = replace(template, priors=priors)
    try:
        result = evidence(model, seed=seed)
    except EstimationError:
        result = evidence(fit(model, seed=seed, progress=False))
    return result.log_evidence, result.error
