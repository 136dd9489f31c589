"""A linear model's sequential posteriors, basis functions and equivalent kernel."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.effects.conditional import format_grid_value
from posterity.analysis.effects.marginal import require_formula_model
from posterity.analysis.regularization.linear_smoother import (
    compute_update_stages,
    equivalent_kernel,
    require_conjugate_model,
)
from posterity.exceptions import PosterityError, format_count
from posterity.inference.settings import resolve_seed
from posterity.models.observations import require_fixed_effects_model
from posterity.reports.plots.response import FixedValues, build_continuous_grid, draw_observations
from posterity.reports.style import (
    BLUE,
    COLOURS,
    ORANGE,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)
from posterity.workflows.result import Fit


@apply_style
def weights(model: Any, rows: Any = None, *, at: FixedValues = None, seed: int = 0) -> Figure:
    """A two-weight model after each count of rows: likelihood, posterior, and lines drawn from it.

    The likelihood is the latest row's. If sigma is unknown, it is taken at its estimate so far.
    The axes close in when a posterior grows too small to see.
    """
    model = require_conjugate_model(model, "This plot")
    stages = compute_update_stages(model, rows, resolve_seed(seed))
    grid = build_continuous_grid(model, None, at)
    line = model.design.rows(grid.table)
    titles = []
    for stage in stages:
        belief = f"Posterior after {format_count(stage.rows, 'row')}" if stage.rows else "Prior"
        titles += [f"Likelihood of row {stage.rows:,}", belief, "Lines drawn from it"]
    figure, axes = create_panels(titles, columns=3, height=2.2)
    first, second = (
        format_label(f"weight of {label}", 30) for label in model.design.encoder.labels
    )
    for number, stage in enumerate(stages):
        left, middle, right = axes[3 * number : 3 * number + 3]
        for panel, surface, colours in (
            (left, stage.likelihood, "Oranges"),
            (middle, stage.posterior, "Blues"),
        ):
            if surface is None:
                panel.set_visible(False)
                continue
            extent = tuple(stage.axis_limits.ravel())
            panel.imshow(surface, colours, aspect="auto", origin="lower", extent=extent, vmin=0)
            panel.set_ylabel(second)
        predictions = line.matrix @ stage.draws.T + line.offset[:, None]
        right.plot(grid.table[grid.column], predictions, color=BLUE, lw=0.8, alpha=0.6)
        draw_observations(right, model, grid, first=stage.rows)
        right.set_ylabel(format_label(model.design.response_name, 30))
    for panel, name in zip(axes[-3:], (first, first, format_label(grid.column, 30)), strict=True):
        panel.set_xlabel(name)
    return figure


@apply_style
def basis(
    fit: Fit, column: str | None = None, *, at: FixedValues = None, ax: Axes | None = None
) -> Figure:
    """Each basis function of a column times its mean weight, under their sum.

    The sum is the linear predictor. Whatever does not move with the column is one flat line.
    """
    model = require_fixed_effects_model(require_formula_model(fit, "This plot"), "This plot")
    grid = build_continuous_grid(model, column, at)
    rows, along = model.design.rows(grid.table), grid.table[grid.column]
    parts = rows.matrix * fit.values["beta"].mean(axis=1)
    moves = np.ptp(rows.matrix, axis=0) > 0
    figure, (panel,) = create_panels(["Weighted basis functions"], height=3, ax=ax)
    if lines := panel.plot(along, parts[:, moves], color=ORANGE, lw=0.9):
        lines[0].set_label("basis function × weight")
    if (rest := parts[:, ~moves].sum(axis=1) + rows.offset).any():
        panel.plot(along, rest, color=ORANGE, linestyle=":", label="the other terms")
    panel.plot(along, parts.sum(axis=1) + rows.offset, color=BLUE, lw=2.2, label="sum")
    link, name = model.family.link, model.design.response_name
    if link == "identity":
        draw_observations(panel, model, grid)
    label = name if link == "identity" else f"{name}, on the {link} scale"
    panel.set(xlabel=format_label(grid.column), ylabel=format_label(label))
    add_legend(figure, panel)
    return figure


@apply_style
def kernel(
    model: Any, column: str | None = None, *, at: FixedValues = None, ax: Axes | None = None
) -> Figure:
    """Each fitted response's weight in the prediction at a few values of a column."""
    model = require_conjugate_model(model, "This plot")
    grid = build_continuous_grid(model, column, at)
    new = grid.table
    if grid.column not in (at or {}) and len(new) > 3:
        new = new.iloc[np.array([1, 3, 5]) * len(new) // 6]
    if len(new) > len(COLOURS):
        raise PosterityError(f"This plot takes up to {len(COLOURS)} values of {grid.column!r}.")
    along = model.design.table[grid.column][model.design.used].to_numpy(dtype=float)
    order, kernels = np.argsort(along), equivalent_kernel(model, new).to_numpy()
    figure, (panel,) = create_panels(["Equivalent kernel"], height=3, ax=ax)
    panel.axhline(0, color=TEXT_COLOUR, lw=0.6)
    # With other columns in play, neighbours along this one need not weigh alike.
    marks = "o" if grid.held_values else "o-" if len(along) < 200 else "-"
    for value, row, colour in zip(new[grid.column], kernels, COLOURS, strict=False):
        label = format_label(f"predicting at {format_grid_value(value)}")
        panel.plot(along[order], row[order], marks, ms=3, color=colour, label=label)
        panel.axvline(value, color=colour, linestyle=":", lw=0.9)
    panel.set(
        xlabel=format_label(f"{grid.column} of the fitted row"), ylabel="weight of its response"
    )
    add_legend(figure, panel)
    return figure
