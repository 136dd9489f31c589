"""Predictions from a fit. (rows, draws) arrays are computed on demand, in seeded tiles."""

import warnings
from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec, compute_moments
from posterity.exceptions import PosterityError, PosterityWarning, get_choice
from posterity.formula.design import Design, DesignRows
from posterity.formula.time.frequency import MAX_STEPS
from posterity.inference.settings import MAX_VALUES, validate_integer
from posterity.io.cells import format_rows
from posterity.io.tables import to_dataframe
from posterity.models.families import ADDS_NOISE
from posterity.models.model import Model
from posterity.numerics.tiles import gather_rows, map_tiles
from posterity.workflows.result import Fit

_MAX_SD_TO_WIDTH_RATIO = 50
"""Above this ratio of sd to interval width, a prediction's moments are unreliable."""


def predict_response(
    fit: Fit,
    new: Any,
    ahead: int | None,
    kind: str,
    interval_spec: IntervalSpec,
    new_groups: bool = False,
) -> pd.DataFrame:
    """Return the table of `Fit.predict`."""
    model, adds_noise = fit.formula_model("predict"), get_choice("kind", kind, ADDS_NOISE)
    tables = _get_scenario_tables(model.design, new, ahead)
    rows = _encode_scenarios(model, tables, new_groups)
    row_count, values = len(rows.matrix), fit.values

    def summarize_tile(indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        trials = rows.get_trials_column(indices)
        with np.errstate(all="ignore"):
            mean = model.family.mean(predictor, trials)
            return (
                _summarize_observations(fit, mean, trials, interval_spec)
                if adds_noise
                else interval_spec.summarize(mean)
            )

    tiles = map_tiles(summarize_tile, model.marginal_predictors(values, rows, fit.seed), row_count)
    summaries = gather_rows(tiles, row_count, len(SUMMARY_COLUMNS))
    # A probability is bounded, so its mean stays meaningful however skewed it is.
    if model.family.link in ("identity", "log"):
        _warn_about_extreme_draws(summaries, rows)
    table = rows.table(summaries, SUMMARY_COLUMNS)
    table.attrs = interval_spec.attrs | (
        {} if model.event is None else {"event": model.facts()["Event"]}
    )
    time_index = model.design.time_index
    if time_index and any(
        scenario is not None and not time_index.has_times(scenario) for scenario in tables.values()
    ):
        steps = np.concatenate([*map(model.design.compute_steps, tables.values())])
        if time_index.column or (steps >= time_index.step_count).any():
            table["time"] = time_index.frequency.to_times(steps)
    return table


def _warn_about_extreme_draws(summaries: np.ndarray, rows: DesignRows) -> None:
    mean, sd, lower, upper = summaries.T
    with np.errstate(all="ignore"):
        is_extreme = ~np.isfinite(mean) | (
            (sd > _MAX_SD_TO_WIDTH_RATIO * (upper - lower)) & (upper > lower)
        )
    if is_extreme.any():
        warnings.warn(
            f"In {format_rows(rows.index[rows.complete][is_extreme])}, a few extreme draws set "
            "the mean and sd. Use the interval, or a median of fit.simulate.",
            PosterityWarning,
            stacklevel=4,
        )


def _summarize_observations(
    fit: Fit, mean: np.ndarray, trials: np.ndarray | None, interval_spec: IntervalSpec
) -> np.ndarray:
    """Return the predictive mean, sd and bounds, (rows, 4), from `mean`, (rows, draws)."""
    family = fit.model.family
    # Common random numbers make a row's prediction independent of the other rows.
    draws = family.sample_response(fit.settings.create_rng("noise"), mean, fit.values, True, trials)
    # The moments need no simulated noise, unless the variance is infinite for some draw.
    center, variance = compute_moments(mean)
    sd = np.sqrt(variance + family.compute_variance(mean, fit.values, trials).mean(axis=-1))
    has_infinite_variance = ~np.isfinite(sd)
    sd[has_infinite_variance] = np.sqrt(compute_moments(draws[has_infinite_variance], ddof=1)[1])
    return np.column_stack([center, sd, *interval_spec.compute_bounds(draws)])


def simulate_response(
    fit: Fit, new: Any, ahead: int | None, kind: str, new_groups: bool = False
) -> pd.DataFrame:
    """Return the table of `Fit.simulate`."""
    model, adds_noise = fit.formula_model("simulate"), get_choice("kind", kind, ADDS_NOISE)
    rows, index = (
        _encode_scenarios(model, _get_scenario_tables(model.design, new, ahead), new_groups),
        fit.chains.index,
    )
    if len(index) * len(rows.index) > MAX_VALUES:
        raise PosterityError(
            f"{len(index):,} draws of {len(rows.index):,} rows are over the limit of "
            f"{MAX_VALUES:,} numbers. Simulate fewer rows at a time, or use fit.predict."
        )

    def sample_tile(indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        rng, trials = (
            fit.settings.create_rng(f"joint noise {indices[0]}"),
            rows.get_trials_column(indices),
        )
        mean = model.family.mean(predictor, trials)
        return (
            model.family.sample_response(rng, mean, values, False, trials) if adds_noise else mean
        )

    row_count, values = len(rows.matrix), fit.values
    tiles = map_tiles(sample_tile, model.predictors(values, rows, fit.seed), row_count)
    return rows.table(gather_rows(tiles, row_count, len(index)), index).T


def _get_scenario_tables(design: Design, new: Any, ahead: int | None) -> dict[Any, Any]:
    """Return the tables by scenario name. A single table has the key None; fitted rows are None."""
    if ahead is not None:
        if new is not None or design.time_index is None:
            raise PosterityError(
                "ahead is for a model over time, in place of new rows. To forecast with "
                "covariates, give new a row for each step."
            )
        if covariates := design.formula.current_columns:
            raise PosterityError(
                f"A forecast needs future values of {', '.join(covariates)}. In place of ahead, "
                "give a table with a row for each step."
            )
        first_step = design.time_index.step_count
        new = pd.DataFrame(
            index=range(first_step, first_step + validate_integer("ahead", ahead, most=MAX_STEPS))
        )
    if isinstance(new, Mapping) and new and all(map(_is_table, new.values())):
        return {name: to_dataframe(table) for name, table in new.items()}
    return {None: None if new is None else to_dataframe(new)}


def _is_table(value: object) -> bool:
    return isinstance(value, Mapping | str | PathLike) or hasattr(value, "columns")


def _encode_scenarios(model: Model, tables: Mapping[Any, Any], new_groups: bool) -> DesignRows:
    design = model.design
    if list(tables) == [None]:
        if tables[None] is None:
            model.require_rows("Predicting without new rows")
        return design.rows(tables[None], new_groups)
    parts = {}
    for name, table in tables.items():
        try:
            parts[name] = design.rows(table, new_groups)
        except PosterityError as error:
            raise PosterityError(f"In the scenario {name!r}: {error}") from None
    placeholders = {name: pd.Series(0, part.index) for name, part in parts.items()}
    return concatenate_rows(list(parts.values()), pd.concat(placeholders, names=["scenario"]).index)


def concatenate_rows(parts: list[DesignRows], index: pd.Index) -> DesignRows:
    """Concatenate `parts`, so that all their rows are predicted from the same latent draws."""
    arrays: dict[str, Any] = {}
    for name in (
        field.name for field in fields(DesignRows) if field.name not in ("index", "specials")
    ):
        values = [getattr(part, name) for part in parts]
        arrays[name] = None if values[0] is None else np.concatenate(values)
    specials = zip(*(part.specials for part in parts), strict=True)
    return DesignRows(index, **arrays, specials=tuple(map(np.concatenate, specials)))
