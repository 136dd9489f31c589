"""The paths of time-varying coefficients, and their contrasts between periods."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.formula.time.frequency import MAX_STEPS
from posterity.inference.settings import validate_integer
from posterity.models.walks import WalkRegression
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.result import Fit


def require_walk_model(fit: Fit, purpose: str) -> WalkRegression:
    model = fit.formula_model(purpose)
    if not isinstance(model, WalkRegression):
        raise PosterityError(
            f"{purpose} needs a time-varying coefficient, and {model.formula!r} has none. "
            "Add a walk, such as rw1(1) or rw1(x)."
        )
    return model


def summarize_paths(fit: Fit, ahead: int, interval_spec: IntervalSpec) -> pd.DataFrame:
    """Return the table of `Fit.paths`."""
    model = require_walk_model(fit, "paths")
    future = model.time_index.step_count + np.arange(
        validate_integer("ahead", ahead, least=0, most=MAX_STEPS)
    )
    steps, walks = np.append(model.time_index.path_steps, future), model.walks
    blocks = (
        (np.searchsorted(steps, block_steps), block_draws)
        for block_steps, block_draws in model.iterate_paths(fit.values, steps, fit.seed)
    )
    tiles = map_tiles(lambda _, draws: interval_spec.summarize(draws), blocks, len(steps))
    summaries = gather_rows(tiles, len(steps), len(walks), len(SUMMARY_COLUMNS))
    table = pd.DataFrame(np.concatenate(summaries.swapaxes(0, 1)), columns=SUMMARY_COLUMNS)
    table.insert(0, "term", np.repeat(walks, len(steps)))
    table.insert(0, "time", model.time_index.frequency.to_times(np.tile(steps, len(walks))))
    table.attrs = interval_spec.attrs
    return table


def average_paths(fit: Fit, periods: Sequence[Any]) -> dict[str, np.ndarray]:
    """Return each time-varying coefficient's mean over each period, as (periods, draws)."""
    model, steps = fit.model, fit.model.time_index.path_steps
    is_included = np.array(
        [model.time_index.compute_period_mask(period, steps) for period in periods]
    )
    weights = is_included / is_included.sum(axis=1, keepdims=True)
    averages: Any = sum(
        weights[:, np.searchsorted(steps, block_steps)] @ draws.swapaxes(0, 1)
        for block_steps, draws in model.iterate_paths(
            fit.values, steps[is_included.any(axis=0)], fit.seed
        )
    )
    return dict(zip(model.walks, averages, strict=True))


def format_step(model: WalkRegression, step: int) -> str:
    """Return the time of `step` with its column's name, such as 'year 1871'."""
    # With the next step beside it, a midnight keeps its hour only in a series that has hours.
    clock, steps = model.time_index, np.array([step, step + 1])
    times = clock.get_local_times(steps) if clock.utc_offsets else clock.frequency.to_times(steps)
    time = times.astype(str)[0]
    return f"{model.time_index.column or 'step'} {re.sub(r' 00:00:00[-+].*', '', time)}"


def format_period(model: WalkRegression, period: Any) -> str:
    steps = model.time_index.path_steps[
        model.time_index.compute_period_mask(period, model.time_index.path_steps)
    ]
    first, last = format_step(model, steps[0]), format_step(model, steps[-1])
    name = model.time_index.column or "step"
    return first if len(steps) == 1 else f"{first} to {last.removeprefix(f'{name} ')} (mean)"


def get_initial_times(model: object) -> dict[str, str]:
    """Return the time of each label that is the initial value of a walk or of its slope."""
    if not isinstance(model, WalkRegression):
        return {}
    trends = [
        f"trend[{walk}]"
        for walk, has_slope in zip(model.walks, model.slope_indices, strict=True)
        if has_slope
    ]
    return dict.fromkeys([*model.walks, *trends], format_step(model, 0))


def describe_initial_values(model: object, labels: Iterable[str]) -> list[str]:
    """Return a sentence naming the time that these labels refer to, if any of them varies."""
    times = get_initial_times(model)
    if not (varying := [label for label in labels if label in times]):
        return []
    verb = "varies" if len(varying) == 1 else "vary"
    return [
        f"{format_list(varying)} {verb} over time: this result is for the first time only, "
        f"{times[varying[0]]}. fit.paths() gives every time."
    ]


def contrast_periods(
    fit: Fit, term: str, before: Any, after: Any, interval_spec: IntervalSpec
) -> pd.DataFrame:
    """Return the table of `Fit.contrast`."""
    model = require_walk_model(fit, "contrast")
    if term in model.coefficients and term not in model.walks:
        raise PosterityError(
            f"The coefficient of {term} is fixed, so it is the same in both periods. "
            f"Write rw1({term}) to let it vary over time."
        )
    if term not in model.walks:
        raise build_unknown_name_error("time-varying term", term, model.walks)
    averages = average_paths(fit, [before, after])[term]
    draws = np.vstack([averages, np.diff(averages, axis=0)])
    table = pd.DataFrame(
        interval_spec.summarize(draws), ["before", "after", "difference"], SUMMARY_COLUMNS
    )
    table["p_positive"] = (draws > 0).mean(axis=1)
    table.attrs = interval_spec.attrs
    return table
