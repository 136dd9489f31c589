"""Observed, fitted and forecast series, indexed by time."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, format_list
from posterity.formula.time.index import TimeIndex
from posterity.io.tables import to_dataframe
from posterity.workflows.result import Fit


def require_time_index(fit: Fit, purpose: str) -> TimeIndex:
    model = fit.formula_model(purpose)
    if model.design.time_index is None:
        raise PosterityError(
            f"{purpose} needs a model over time, and {model.formula!r} has no walk or calendar "
            "term. Add one, such as rw1(1)."
        )
    return model.design.time_index


def get_observed_series(fit: Fit) -> pd.DataFrame:
    """`time` and `response` of the fitted rows, in time order."""
    frequency, rows = require_time_index(fit, "A series").frequency, fit.model.design.fitted
    table = pd.DataFrame({"time": frequency.to_times(rows.steps), "response": fit.model.response})
    return table.sort_values("time", kind="stable")


def predict_fitted_series(fit: Fit, kind: str, interval_spec: IntervalSpec) -> pd.DataFrame:
    """The prediction of every row that has one, with its `time`, in time order."""
    time_index = require_time_index(fit, "A series")
    table = fit.predict(
        kind=kind, prob=interval_spec.prob, interval=interval_spec.interval
    ).reset_index(drop=True)
    table["time"] = time_index.frequency.to_times(time_index.steps.clip(0))
    return table.dropna(subset="mean").sort_values("time", kind="stable")


def simulate_replicates(fit: Fit, count: int) -> pd.DataFrame:
    """Return about `count` posterior predictive replicates as columns, indexed by time."""
    frequency, model = require_time_index(fit, "A series").frequency, fit.model
    rows, rng = model.design.fitted, fit.settings.create_rng("replicates")
    thinning = slice(None, None, max(1, len(fit.chains.index) // count))
    values = {name: array[..., thinning] for name, array in fit.values.items()}
    replicates = np.empty((len(rows.matrix), len(fit.chains.index[thinning])))
    for row_indices, predictor in model.predictors(values, rows, fit.seed):
        trials = rows.get_trials_column(row_indices)
        mean = model.family.mean(predictor, trials)
        replicates[row_indices] = model.family.sample_response(rng, mean, values, False, trials)
    return pd.DataFrame(replicates, frequency.to_times(rows.steps)).sort_index(kind="stable")


def forecast_scenarios(
    fit: Fit, future: Any, kind: str, interval_spec: IntervalSpec
) -> dict[str, pd.DataFrame]:
    """Each scenario's predictions with their `time`. `future` is `new` or `ahead` of `predict`."""
    time_index = require_time_index(fit, "A forecast")
    if _is_count(future) and (required_columns := fit.model.design.formula.current_columns):
        raise PosterityError(
            f"A forecast needs future values of {format_list(required_columns)}. In place of a "
            "number of steps, give a table with a row for each step (--forecast FILE)."
        )
    table = fit.predict(
        **_get_predict_arguments(future),
        kind=kind,
        prob=interval_spec.prob,
        interval=interval_spec.interval,
    )
    if _is_count(future):
        scenarios = {"forecast": (table, time_index.step_count + np.arange(future))}
    elif table.index.names[0] == "scenario" and isinstance(future, Mapping):
        scenarios = {
            name: (table.loc[name], fit.model.design.compute_steps(to_dataframe(future[name])))
            for name in future
        }
    else:
        scenarios = {"forecast": (table, fit.model.design.compute_steps(to_dataframe(future)))}
    return {
        str(name): rows.assign(time=time_index.frequency.to_times(steps)).sort_values(
            "time", kind="stable"
        )
        for name, (rows, steps) in scenarios.items()
    }


def _is_count(future: Any) -> bool:
    return isinstance(future, int | float | np.number)


def _get_predict_arguments(future: Any) -> dict[str, Any]:
    if future is None:
        raise PosterityError("Give a number of steps, a table of future rows, or tables by name.")
    return {"ahead" if _is_count(future) else "new": future}
