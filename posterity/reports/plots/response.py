"""The response along one column: conditional effects, predictive bands and sampled curves."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter1d

from posterity.analysis.effects.conditional import (
    PredictionGrid,
    build_prediction_grid,
    compute_expected_draws,
    format_grid_value,
    get_curve_predictors,
)
from posterity.analysis.effects.marginal import describe_effect_target, require_formula_model
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.inference.settings import validate_integer
from posterity.models.model import Model
from posterity.models.observations import has_only_fixed_effects
from posterity.reports.style import (
    BLUE,
    COLOURS,
    MAX_PANELS,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)
from posterity.workflows.result import Fit

type FixedValues = Mapping[str, Any] | None
_MAX_POINTS = 3000
_MAX_TICKS = 40


@apply_style
def effects(
    fit: Fit,
    columns: str | Sequence[str] | None = None,
    *,
    by: str | None = None,
    at: FixedValues = None,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """`po.conditional_effect` for each column; by default for every predictor."""
    model, band = require_formula_model(fit, "This plot"), IntervalSpec(prob, interval)
    if columns is None:
        columns = [name for name in get_curve_predictors(model) if name != by]
    names = [columns] if isinstance(columns, str) else list(columns)
    if not 0 < len(names) <= MAX_PANELS:
        raise PosterityError(f"This plot takes from 1 to {MAX_PANELS} predictors. Name them.")
    grids = [build_prediction_grid(model, name, by, at) for name in names]
    titles = [_format_title(grids[0], describe_effect_target(model))] if len(names) == 1 else names
    figure, axes = create_panels(titles, height=3 if len(names) == 1 else 2.2, ax=ax, sharey=True)
    for grid, panel in zip(grids, axes, strict=True):
        expected_draws = compute_expected_draws(fit, grid)
        lower, upper = band.compute_bounds(expected_draws)
        table = pd.DataFrame({"mean": expected_draws.mean(axis=1), "lower": lower, "upper": upper})
        parts = list(table.groupby(grid.table[by], sort=False)) if by else [(None, table)]
        if len(parts) > len(COLOURS):
            raise PosterityError(f"{by!r} has over {len(COLOURS)} values. Choose some with at=.")
        if not by:
            draw_observations(panel, model, grid)
        for number, (level, part) in enumerate(parts):
            label = format_label(f"{by} = {format_grid_value(level)}") if by else f"mean, {band}"
            shift = 0.5 * (number - (len(parts) - 1) / 2) / len(parts)
            _draw_estimates(panel, grid, part, COLOURS[number], label, shift)
        panel.set_xlabel(format_label(grid.column) if len(names) == 1 else "")
    if len(names) > 1:
        figure.supylabel(format_label(describe_effect_target(model), 40), fontsize="medium")
    add_legend(figure, axes[0])
    return figure


@apply_style
def predictive_band(
    fit: Fit,
    column: str | None = None,
    *,
    at: FixedValues = None,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """Where the expected response lies along a column, and where a new observation will."""
    model = require_formula_model(fit, "This plot")
    grid = build_continuous_grid(model, column, at, is_expectation=False)
    name, along = model.design.response_name, grid.table[grid.column]
    figure, (panel,) = create_panels([_format_title(grid, name)], height=3, ax=ax)
    # A closed form gives edges without Monte Carlo jitter.
    has_closed_form = (
        has_only_fixed_effects(model)
        and not model.explain_no_closed_form()
        and set(model.fixed) <= {"sigma"}
    )
    source = model.exact() if has_closed_form else fit
    for kind, alpha in (("observation", 0.2), ("mean", 0.55)):
        table = source.predict(grid.table, kind=kind, prob=prob, interval=interval)
        limits, label = (
            (table["lower"], table["upper"]),
            f"{kind}, {100 * prob:g}% {interval.upper()}",
        )
        panel.fill_between(along, *limits, color=SKY, alpha=alpha, lw=0, label=label)
    panel.plot(along, table["mean"], color=BLUE)
    if model.design.formula.trials is None:
        draw_observations(panel, model, grid)
    panel.set_xlabel(format_label(grid.column))
    add_legend(figure, panel)
    return figure


@apply_style
def curves(
    fit: Fit,
    column: str | None = None,
    count: int = 20,
    *,
    at: FixedValues = None,
    ax: Axes | None = None,
) -> Figure:
    """The expected response along a column, under each of a few draws."""
    model = require_formula_model(fit, "This plot")
    grid = build_continuous_grid(model, column, at)
    expected_draws = compute_expected_draws(fit, grid)
    picks = np.linspace(
        0, expected_draws.shape[1] - 1, validate_integer("count", count, most=1000)
    ).astype(int)
    figure, (panel,) = create_panels(
        [_format_title(grid, describe_effect_target(model))], height=3, ax=ax
    )
    panel.plot(grid.table[grid.column], expected_draws[:, picks], color=BLUE, lw=0.8, alpha=0.45)
    draw_observations(panel, model, grid)
    panel.set_xlabel(format_label(grid.column))
    return figure


def build_continuous_grid(
    model: Model, column: str | None, at: FixedValues, is_expectation: bool = True
) -> PredictionGrid:
    grid = build_prediction_grid(model, column, None, at, is_expectation)
    if grid.table[grid.column].dtype.kind not in "iuf":
        raise PosterityError(f"{grid.column!r} is no number to draw along. Use po.plots.effects.")
    return grid


def draw_observations(
    panel: Axes, model: Model, grid: PredictionGrid, first: int | None = None
) -> None:
    """Draw the responses, unless another column is held fixed."""
    if not grid.is_unconditional or grid.is_discrete or model.design.time_index:
        return
    design, stride = model.design, len(model.response) // _MAX_POINTS + 1
    trials = design.fitted.trials
    responses = model.response / (1 if trials is None else np.where(trials > 0, trials, np.nan))
    along = design.table[grid.column][design.used].to_numpy(dtype=float)
    size, alpha = (3.5, 0.9) if len(along[:first]) < 200 else (2, 0.25)
    points = along[:first:stride], responses[:first:stride]
    panel.plot(*points, "o", color=TEXT_COLOUR, ms=size, mew=0, alpha=alpha, zorder=1.5 + alpha)


def _format_title(grid: PredictionGrid, name: str) -> str:
    return name if grid.is_unconditional else f"{name}, for {grid.caption}"


def _smooth_interval_bounds(part: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Smooth the location of the HDI along a curve, which is noisier than its width."""
    mean, lower, upper = part[["mean", "lower", "upper"]].to_numpy().T
    width = upper - lower
    below = np.divide(mean - lower, width, out=np.full(len(mean), 0.5), where=width > 0)
    shift = (below - gaussian_filter1d(below, 4, mode="nearest")) * width
    # Anything more than jitter is the interval's own shape.
    shift *= np.abs(shift) < 0.05 * width
    return np.maximum(lower + shift, lower.min()), np.minimum(upper + shift, upper.max())


def _draw_estimates(
    panel: Axes, grid: PredictionGrid, part: pd.DataFrame, colour: str, label: str, shift: float
) -> None:
    along = grid.table[grid.column][part.index]
    if not grid.is_discrete:
        panel.fill_between(along, *_smooth_interval_bounds(part), color=colour, alpha=0.2, lw=0)
        panel.plot(along, part["mean"], color=colour, label=label)
        return
    positions, stride = np.arange(len(part)), len(part) // _MAX_TICKS + 1
    panel.vlines(positions + shift, part["lower"], part["upper"], colour)
    panel.plot(positions + shift, part["mean"], "o", color=colour, ms=4.5, label=label)
    names = [format_label(format_grid_value(level), 14) for level in along]
    panel.set_xticks(positions[::stride], names[::stride], rotation=90 * (len(part) > 6))
    panel.set_xlim(-0.6, len(part) - 0.4)
