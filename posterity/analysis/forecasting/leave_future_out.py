"""Leave-future-out cross-validation: each row is predicted from the rows before it alone.

The model is fitted to the first rows, and its draws are importance-weighted by each further row.
It is refitted when the effective sample size is too low (Bürkner, Gabry and Vehtari 2020, J. Stat.
Comput. Simul. 90(14)).
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.progress import Progress
from posterity.analysis.forecasting.residuals import get_thinned_values
from posterity.exceptions import PosterityError, PosterityWarning, format_count
from posterity.inference.proposals.fitting import compute_efficiency
from posterity.inference.proposals.mixture import logsumexp
from posterity.models.model import Model, Values
from posterity.models.walks import WalkRegression
from posterity.models.walks.one_step import predict_one_step_ahead
from posterity.numerics.tiles import gather_rows
from posterity.workflows.fit import fit as fit_model
from posterity.workflows.result import Fit

_DRAW_COUNT = 1000
_MIN_EFFICIENCY = 0.2
_MIN_TRAINING_ROWS = 5
_MAX_APPROXIMATION_ERROR = 4.0
# Only a flat prior gives a variance ratio this large.
_DIFFUSE_VARIANCE_RATIO = 1e100


@dataclass(frozen=True, eq=False, repr=False)
class LeaveFutureOut(Displayable):
    """Higher is better. Compare models on the same rows only."""

    fit: Fit
    pointwise: pd.Series
    """Each predicted row's log density, in time order, under the table's own index."""
    refits: int

    @property
    def elpd(self) -> float:
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return float(np.sqrt(len(self.pointwise)) * self.pointwise.std())

    @property
    def table(self) -> pd.DataFrame:
        row = {"elpd": self.elpd, "se": self.se, "rows": len(self.pointwise), "refits": self.refits}
        return pd.DataFrame([row], [self.fit.model.formula])

    def __repr__(self) -> str:
        return (
            f"Leave-future-out: elpd {self.elpd:,.1f} (se {self.se:,.1f}) over the last "
            f"{format_count(len(self.pointwise), 'row')}, each predicted from those before it."
        )


def leave_future_out(
    fit: Fit, *, start: Any = None, order: Any = None, progress: bool | None = None
) -> LeaveFutureOut:
    """Return the one-step-ahead elpd, sum_t log p(y_t | y_1, ..., y_t-1).

    Parameters
    ----------
    fit
        Every refit keeps its explicit priors and encodings; default priors use only past rows.
    start
        The first time to predict; by default, the one that follows the first quarter of the rows.
    order
        For a model with no time of its own, a number for each fitted row that puts them in order.
    """
    model = fit.formula_model("leave_future_out")
    steps = _get_row_steps(model, order)
    row_order = np.argsort(steps, kind="stable")
    training_count = _count_training_rows(model, steps[row_order], start)
    densities: list[float] = []
    refit_count = 0
    with Progress(progress) as progress_bar:
        while (observed_count := training_count + len(densities)) < len(row_order):
            progress_bar.update(
                "Predicting ahead", len(densities) / (len(row_order) - training_count)
            )
            values = get_thinned_values(
                _refit_without_rows(fit, row_order[observed_count:]), _DRAW_COUNT
            )
            densities += _predict_until_degenerate(
                _generate_log_densities(model, values, row_order, observed_count)
            )
            refit_count += 1
    pointwise = pd.Series(
        densities, model.design.fitted.index[row_order[training_count:]], name="elpd"
    )
    return LeaveFutureOut(fit, pointwise, refit_count)


def _get_row_steps(model: Model, order: Any) -> np.ndarray:
    steps = model.design.fitted.steps
    if steps is None:
        steps = None if order is None else np.asarray(order)
    elif order is not None and (np.diff(steps[np.argsort(order, kind="stable")]) < 0).any():
        raise PosterityError("This model has a time of its own. Leave order= out.")
    if steps is None or steps.shape != model.response.shape:
        raise PosterityError(
            f"{model.formula!r} has no time, so give order=, a number for each of its "
            f"{format_count(len(model.response), 'row')}. For rows in no order, use po.loo."
        )
    return steps


def _count_training_rows(model: Model, steps: np.ndarray, start: Any) -> int:
    """Return the number of rows before the first predicted one; `steps` is sorted."""
    time_index = model.design.time_index
    if start is None:
        training_count = max(-(-len(steps) // 4), _MIN_TRAINING_ROWS)
    elif time_index is None:
        training_count = int(np.searchsorted(steps, start))
    else:
        training_count = int((~time_index.compute_period_mask((start, None), steps)).sum())
    if not _MIN_TRAINING_ROWS <= training_count < len(steps) - 1:
        raise PosterityError(
            f"Leave-future-out needs {_MIN_TRAINING_ROWS} rows to start from and 2 to predict. "
            f"There are {len(steps):,} in all, and {min(training_count, len(steps)):,} "
            "before start."
        )
    return training_count


def _refit_without_rows(fit: Fit, row_indices: np.ndarray) -> Fit:
    design = fit.model.design
    is_held_out = np.isin(np.arange(len(design.table)), np.flatnonzero(design.used)[row_indices])
    if isinstance(fit.model, WalkRegression):
        # Masking the response, unlike dropping the row, preserves the time index.
        masked_columns = {
            name: design.table[name].mask(is_held_out) for name in design.formula.response_columns
        }
        table = design.table.assign(**masked_columns)
    else:
        table = design.table[~is_held_out]
    with warnings.catch_warnings(action="ignore", category=PosterityWarning):
        model = fit.model.refit(table, keep_defaults=False)
        training_fit = fit_model(model, seed=fit.seed, progress=False)
    if not training_fit.verdict.ok:
        raise PosterityError(
            f"The fit to the first {format_count(len(training_fit.model.response), 'row')} did not "
            f"converge, so it cannot predict. {training_fit.verdict.problems[0]} Give a later "
            "start, or tighter priors."
        )
    return training_fit


def _generate_log_densities(
    model: Model, values: Values, row_order: np.ndarray, observed_count: int
) -> Iterator[np.ndarray]:
    """Yield log p(y_t | earlier rows, draw), of shape (draws,), after `observed_count` rows."""
    if not isinstance(model, WalkRegression):
        tiles = model.pointwise(values, 0, lambda _, terms: terms)
        log_likelihood = gather_rows(tiles, len(row_order), values["beta"].shape[-1])
        yield from log_likelihood[row_order[observed_count:]]
        return
    for index, step in enumerate(predict_one_step_ahead(model, values)):
        if index < observed_count:
            continue
        if step.diffuse_variance_ratio > _DIFFUSE_VARIANCE_RATIO:
            raise PosterityError(
                "A coefficient with a flat prior is still unknown when its rows are first "
                "predicted. Give it a proper prior, or give a later start."
            )
        if step.outcome.tail_distance > _MAX_APPROXIMATION_ERROR:
            warnings.warn(
                f"Row {model.design.fitted.index[step.row]} is far outside its prediction, where "
                f"the filter for the {model.family.name} family is rough: the score may be off by "
                "10 or more. Check that row, or use a family with more noise.",
                PosterityWarning,
                stacklevel=4,
            )
        yield step.outcome.log_density


def _predict_until_degenerate(log_densities: Iterator[np.ndarray]) -> list[float]:
    """Return successive log predictive densities, until the importance weights degenerate.

    Each element of `log_densities` has shape (draws,), and updates the weights of the draws.
    """
    densities: list[float] = []
    log_weights: Any = None
    for log_density in log_densities:
        log_weights = log_density + (
            -np.log(len(log_density)) if log_weights is None else log_weights
        )
        densities.append(float(logsumexp(log_weights)))
        if not np.isfinite(densities[-1]):
            raise PosterityError(
                "One row is impossible under every draw from the rows before it, so the score is "
                "undefined. Check the response for a stray value, or use a family with more noise."
            )
        log_weights -= densities[-1]
        if compute_efficiency(log_weights) < _MIN_EFFICIENCY:
            break
    return densities
