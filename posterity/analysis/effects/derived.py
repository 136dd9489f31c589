"""Summaries of functions of the draws."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import escape_table
from posterity.analysis.effects.marginal import require_formula_model, summarize_ratio
from posterity.analysis.refitting import require_fit
from posterity.diagnostics.chains import Chains, Variable
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.models.expectation import get_response_transform
from posterity.models.model import Model
from posterity.workflows.result import Fit

type Quantity = Callable[[pd.DataFrame], Any]


@escape_table
def summarize(
    fit: Fit,
    quantities: Quantity | Mapping[str, Quantity],
    *,
    prob: float = 0.95,
    interval: str = "hdi",
) -> pd.DataFrame:
    """`fit.summary` for functions of the parameters.

    Parameters
    ----------
    quantities
        A function, or a dict of them by name. Each takes `fit.draws()`, with a column for each
        fixed parameter too, and gives a value for each draw, or a DataFrame of several. The mean
        of a comparison is its probability.

    Examples
    --------
    >>> po.summarize(fit, {"midpoint": lambda d: -d["Intercept"] / d["mpg"]})
    """
    require_fit(fit, "summarize")
    functions = quantities if isinstance(quantities, Mapping) else {"value": quantities}
    if not functions or not all(map(callable, functions.values())):
        raise PosterityError("summarize takes functions, such as {'twice': lambda d: 2 * d['x']}.")
    draws = fit.draws().assign(**fit.model.fixed if isinstance(fit.model, Model) else {})
    columns: dict[str, np.ndarray] = {}
    for name, function in functions.items():
        try:
            values = function(draws.copy(deep=False))
        except KeyError as error:
            raise build_unknown_name_error("parameter", error.args[0], draws.columns) from error
        if not isinstance(values, pd.DataFrame):
            columns[str(name)] = _validate_quantity(name, values, draws.index)
            continue
        for part, column in values.items():
            label = f"{name}[{part}]" if functions is quantities else str(part)
            columns[label] = _validate_quantity(label, column, draws.index)
    values = np.column_stack([*columns.values()]).reshape(*fit.chains.values.shape[:2], -1)
    chains = Chains(values, tuple(columns), tuple(map(Variable, columns)), {})
    return Fit(None, chains, fit.settings, fit.run.covering(None)).summary(prob, interval)


def _validate_quantity(name: object, values: Any, index: pd.Index) -> np.ndarray:
    numbers = np.asarray(values)
    if numbers.shape != index.shape or numbers.dtype.kind not in "biuf":
        raise PosterityError(
            f"{name} must give a number for each of the {len(index):,} draws, but gave "
            f"{numbers.dtype} values of shape {numbers.shape}."
        )
    if nonfinite_count := np.count_nonzero(~np.isfinite(numbers)):
        raise PosterityError(
            f"{name} is infinite or undefined in {nonfinite_count:,} of the draws."
        )
    return numbers.astype(float)


def compute_forecast_totals(fit: Fit, future: Any, interval_spec: IntervalSpec) -> pd.DataFrame:
    """Sum each scenario's joint predictive draws, with a response transform undone.

    `future` is a step count, a table of future rows, or a dict of tables by scenario name.
    """
    draws = (
        fit.simulate(ahead=int(future))
        if isinstance(future, int | np.integer)
        else fit.simulate(future)
    ).T
    draws[:] = get_response_transform(fit.model).invert(draws.to_numpy())
    is_named = draws.index.names[0] == "scenario"
    names = draws.index.get_level_values(0) if is_named else np.full(len(draws), "forecast")
    sums = draws.groupby(names, sort=False).sum()
    return pd.DataFrame(
        interval_spec.summarize(sums.to_numpy()), sums.index.rename(None), SUMMARY_COLUMNS
    )


@escape_table
def ratios(fit: Fit, *, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
    """Odds ratios under a logit link, and rate or mean ratios under a log link.

    Each is the exponential of a coefficient: the factor for one more unit of its column, with the
    other columns fixed. The intercept is not a ratio, and is omitted. `lower` and `upper` are the
    exponentials of the coefficient's bounds in `fit.summary`.
    """
    model = require_formula_model(fit, "ratios")
    if (ratio_name := get_ratio_name(model)) is None:
        raise PosterityError(
            f"Under the {model.family.link} link a coefficient is not the log of a ratio. Use "
            "po.marginal_effects or po.contrast."
        )
    if not (labels := get_ratio_labels(model)):
        raise PosterityError("The model has no fixed coefficient but the intercept, so no ratio.")
    interval_spec, coefficients = IntervalSpec(prob, interval), fit.draws()[labels].to_numpy().T
    table = pd.DataFrame(summarize_ratio(coefficients, interval_spec), labels, SUMMARY_COLUMNS)
    with np.errstate(over="ignore"):
        table.insert(2, "median", np.exp(np.median(coefficients, axis=1)))
    table.attrs = interval_spec.attrs | {"of": ratio_name}
    table.columns.name = (
        ratio_name if model.event is None else f"{ratio_name} of {model.facts()['Event']}"
    )
    return table


def get_ratio_name(model: Model) -> str | None:
    log_link_name = "rate ratio" if model.family.is_discrete else "ratio of means"
    return {"logit": "odds ratio", "log": log_link_name}.get(model.family.link)


def get_ratio_labels(model: Model) -> list[str]:
    encoder, free_labels = model.design.encoder, set(model.labels)
    pairs = zip(encoder.labels, encoder.walk_orders, strict=True)
    return [
        label
        for label, walk_order in pairs
        if label in free_labels and not walk_order and label != "Intercept"
    ]
