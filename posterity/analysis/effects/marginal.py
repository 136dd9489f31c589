"""Effects on the response's scale, averaged over the fitted rows.

For a binomial response, that scale is the probability of success in one trial.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import escape_table
from posterity.analysis.effects.averages import Averager
from posterity.analysis.effects.predictors import Predictor, get_predictors
from posterity.analysis.refitting import require_fit
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec, compute_moments
from posterity.exceptions import PosterityError, PosterityWarning, build_unknown_name_error
from posterity.io.category_codes import format_level
from posterity.models.expectation import (
    build_expectation,
    describe_expectation,
    get_response_transform,
)
from posterity.models.model import Model
from posterity.workflows.result import Fit


@escape_table
def marginal_effects(
    fit: Fit,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    scale: str = "response",
    prob: float = 0.95,
    interval: str = "hdi",
) -> pd.DataFrame:
    """Return average marginal effects: each column's effect on the expected response.

    A numeric column gets its derivative through all of its terms, averaged over the fitted rows. A
    factor or a binary column gets each level minus the first. A column in a step function, such as
    ``I(x > 3)``, gets its upper quartile minus its lower. A derivative that is infinite in a fitted
    row, as for ``sqrt(x)`` at 0, is NaN, with the reason in a warning and ``attrs["undefined"]``.

    Parameters
    ----------
    columns
        Columns of the table; by default every predictor.
    by
        A column, within each value of which the rows are averaged separately.
    scale
        "response" is the response as the formula wrote it, such as ``log(y)``. "original" undoes
        that transform, and gives effects on E[y].

    Examples
    --------
    >>> fit = po.fit(po.model("vs ~ mpg + am", "data/mtcars.csv", family="bernoulli"), seed=1)
    >>> po.marginal_effects(fit)
    """
    interval_spec = IntervalSpec(prob, interval)
    averager = _build_averager(fit, by, scale, "marginal_effects")
    predictors = get_predictors(averager.model)
    if columns is None:
        columns = [name for name, predictor in predictors.items() if predictor.is_explanatory]
    names = [columns] if isinstance(columns, str) else list(columns)
    if not names:
        raise PosterityError("There is no predictor to take the effect of. Add one, or name one.")
    levels_by_name = {
        predictor.name: predictor.levels
        for predictor in (get_predictor(predictors, name) for name in names)
    }
    slopes = averager.compute_slopes(
        predictors[name] for name, levels in levels_by_name.items() if levels is None
    )
    effect_draws, undefined = {}, {}
    for name, levels in levels_by_name.items():
        if levels is None:
            if name not in slopes:
                undefined[name] = (
                    f"{name} has no average slope: a term's derivative is infinite at a fitted "
                    f"value of {name}, as that of a square root is at 0. po.contrast compares two "
                    "of its values."
                )
                warnings.warn(undefined[name], PosterityWarning, stacklevel=2)
                slopes[name] = np.full((len(averager.levels), len(fit.chains.index)), np.nan)
            effect_draws[name, "slope"] = slopes[name]
            continue
        first, *others = levels
        for level, difference in zip(
            others, averager.compute_differences(name, first, others), strict=True
        ):
            effect_draws[name, f"{format_level(level)} - {format_level(first)}"] = difference
    summaries = {key: interval_spec.summarize(draws) for key, draws in effect_draws.items()}
    table = _build_effect_table(averager, by, summaries, ["column", "effect"], interval_spec)
    if undefined:
        table.attrs["undefined"] = undefined
    return table


@escape_table
def contrast(
    fit: Fit,
    column: str,
    first: Any,
    second: Any,
    *,
    by: str | None = None,
    scale: str = "original",
    prob: float = 0.95,
    interval: str = "hdi",
) -> pd.DataFrame:
    """The average expected response with a column set to one value in every row, then another.

    The rows are those two averages, their `difference` (second minus first) and, where both are
    positive, their `ratio`, whose interval is computed on the log scale. `by` and `scale` are as
    for `po.marginal_effects`, but by default a transform such as ``log(y)`` is undone.

    Examples
    --------
    >>> po.contrast(fit, "mpg", 15, 25)
    """
    interval_spec = IntervalSpec(prob, interval)
    averager = _build_averager(fit, by, scale, "contrast")
    name = get_predictor(get_predictors(averager.model), column).name
    if np.ndim(first) or np.ndim(second) or pd.isna(first) or pd.isna(second):
        raise PosterityError(f"contrast takes two single values of {name!r}, such as 0 and 1.")
    first_means, second_means = averager.average_at(name, first), averager.average_at(name, second)
    summaries = {
        (f"{name} = {format_level(first)}",): interval_spec.summarize(first_means),
        (f"{name} = {format_level(second)}",): interval_spec.summarize(second_means),
        ("difference",): interval_spec.summarize(second_means - first_means),
    }
    # A ratio of transformed values, such as logs, would depend on the response's unit.
    is_original = averager.expectation.transform == get_response_transform(averager.model)
    if is_original and not ((first_means <= 0) | (second_means <= 0)).any():
        summaries["ratio",] = summarize_ratio(
            np.log(second_means) - np.log(first_means), interval_spec
        )
    return _build_effect_table(averager, by, summaries, [None], interval_spec)


def summarize_ratio(log_ratio: np.ndarray, interval_spec: IntervalSpec) -> np.ndarray:
    """Summarise exp(`log_ratio`), of shape (..., draws), as (..., 4): mean, sd, lower, upper.

    The bounds are those of `log_ratio`, exponentiated: a highest-density interval of the ratio
    itself can contain 1 where that of its log excludes 0.
    """
    # Under separation a ratio may overflow, and is then shown as infinite.
    with np.errstate(over="ignore", invalid="ignore"):
        mean, variance = compute_moments(np.exp(log_ratio), ddof=min(1, log_ratio.shape[-1] - 1))
        return np.stack(
            [mean, np.sqrt(variance), *np.exp(interval_spec.compute_bounds(log_ratio))], axis=-1
        )


def get_predictor(predictors: dict[str, Predictor], name: object) -> Predictor:
    if not isinstance(name, str) or name not in predictors:
        raise build_unknown_name_error("predictor", name, predictors)
    return predictors[name]


def require_formula_model(fit: object, purpose: str) -> Model:
    return require_fit(fit, purpose).formula_model(purpose)


def _build_averager(fit: Fit, by: str | None, scale: str, purpose: str) -> Averager:
    model = require_formula_model(fit, purpose)
    model.require_rows(purpose)
    if not model.outcomes.observation_counts.any():
        raise PosterityError(f"{purpose} averages over the fitted rows, and there are none.")
    hint = f"Pass scale='response' for effects on the {describe_expectation(model)}."
    return Averager(fit, by, build_expectation(model, fit.values, scale).require_defined(hint))


def _build_effect_table(
    averager: Averager,
    by: str | None,
    summaries: dict[Any, np.ndarray],
    names: list[Any],
    interval_spec: IntervalSpec,
) -> pd.DataFrame:
    keys = [(*key, level)[: len(key) + bool(by)] for key in summaries for level in averager.levels]
    index = pd.MultiIndex.from_tuples(keys, names=[*names, by][: len(keys[0])])
    table = pd.DataFrame(np.vstack([*summaries.values()]), index, SUMMARY_COLUMNS)
    if index.nlevels == 1:
        table.index = index.get_level_values(0)
    table.attrs = interval_spec.attrs | {"of": averager.expectation.label}
    if get_response_transform(averager.model).name != averager.model.design.response_name:
        table.columns.name = averager.expectation.label
    return table


def describe_effect_target(model: Model) -> str:
    """Return the name of the quantity on which effects are measured, such as the expected y."""
    return describe_expectation(model)
