"""How parameters vary together."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.checking.contours import compute_density_surfaces
from posterity.diagnostics import shapes
from posterity.exceptions import PosterityError
from posterity.inference.settings import validate_positive_number
from posterity.reports.plots.arviz_adapters import draw_histogram
from posterity.reports.plots.chains import Parameters, get_chain_draws
from posterity.reports.style import (
    BLUE,
    RED,
    SKY,
    TEXT_COLOUR,
    WIDTH,
    Plot,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)
from posterity.workflows.diagnose import convert_to_chains
from posterity.workflows.result import Fit

_MAX_CORRELATION_PARAMETERS = 200
_DEFAULT_PAIR_PARAMETERS, _MAX_PAIR_PARAMETERS = 6, 12
_MAX_POINTS = 2000


@apply_style
def cross_correlation(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """The correlation of each pair. Near 1 or -1 is a ridge, which slows some samplers."""
    draws_by_label = get_chain_draws(fit, parameters, max_count=_MAX_CORRELATION_PARAMETERS)
    count, matrix = (
        len(draws_by_label),
        shapes.compute_correlations(np.array(list(draws_by_label.values()))),
    )
    figure, (panel,) = create_panels([""], height=min(2.2 + 0.4 * count, 7.4), ax=ax)
    image = panel.imshow(matrix, cmap="RdBu_r", vmin=-1, vmax=1)
    figure.colorbar(image, ax=panel, shrink=0.7, label="correlation")
    shown = range(0, count, -(-count // 60))
    names = [format_label(list(draws_by_label)[index], 24, lines=1) for index in shown]
    size = 9 if count <= 30 else 7
    panel.set_xticks(shown, names, rotation=90 if count > 5 else 30, fontsize=size)
    panel.set_yticks(shown, names, fontsize=size)
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(matrix) if count <= 12 else ():
        colour = "white" if abs(value) > 0.6 else TEXT_COLOUR
        panel.text(
            column, row, f"{round(value, 2) + 0:.2f}", ha="center", va="center", color=colour
        )
    return figure


@apply_style
def pairs(fit: Any, parameters: Parameters = None) -> Figure:
    """Draws of each pair, with divergences marked. Of many, the six most correlated are shown."""
    draws_by_label = get_chain_draws(
        fit, parameters, max_count=_MAX_PAIR_PARAMETERS if parameters is not None else 2000
    )
    total, labels = len(draws_by_label), list(draws_by_label)
    if parameters is None and total > _DEFAULT_PAIR_PARAMETERS:
        matrix = np.abs(shapes.compute_correlations(np.array(list(draws_by_label.values()))))
        closest = np.nan_to_num(matrix - np.eye(total)).max(axis=1)
        labels = [
            labels[index] for index in sorted(np.argsort(-closest)[:_DEFAULT_PAIR_PARAMETERS])
        ]
    count, side = len(labels), min(WIDTH, 1.5 + 1.6 * len(labels))
    # ArviZ's matrix makes its own pyplot figure, and by default refuses over six parameters.
    figure = Plot(figsize=(side, side), layout="constrained")
    cells = figure.add_gridspec(count, count)
    flat = [draws_by_label[label].ravel() for label in labels]
    spans, every = list(map(shapes.compute_plot_range, flat)), -(-len(flat[0]) // _MAX_POINTS)
    diverged = np.flatnonzero(convert_to_chains(fit).stats.get("diverging", []))
    for row, column in np.transpose(np.tril_indices(count)).tolist():
        panel, x, y = figure.add_subplot(cells[row, column]), flat[column], flat[row]
        if row == column:
            draw_histogram(panel, x)
            panel.yaxis.set_visible(False)
            panel.spines["left"].set_visible(False)
            panel.set_title(format_label(labels[row], 80 // count, lines=2))
        else:
            panel.plot(x[::every], y[::every], ".", color=BLUE, ms=2.5, alpha=0.3, mew=0)
            if len(diverged):
                panel.plot(x[diverged], y[diverged], "x", color=RED, ms=4, label="divergence")
            panel.set_ylim(spans[row])
        panel.set_xlim(spans[column])
        panel.locator_params(nbins=3)
        panel.tick_params(labelbottom=row == count - 1, labelleft=column == 0)
        if column == 0 < row:
            panel.set_ylabel(format_label(labels[row], 110 // count, lines=2))
    if count < total:
        figure.suptitle(f"The {count} most correlated of {total:,} parameters", x=0.98, ha="right")
    if len(diverged) and count > 1:
        figure.legend(*figure.axes[1].get_legend_handles_labels(), loc="center right")
    return figure


@apply_style
def contours(
    fit: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    probs: Sequence[float] = (0.5, 0.8, 0.95),
    ax: Axes | None = None,
) -> Figure:
    """Joint highest-density regions of two parameters, by default the first two.

    The sampled regions lie under the exact ones if there is a closed form. If the model has just
    these two parameters to sample, they lie under those of its density on a grid.
    """
    others = (label for label in convert_to_chains(fit).labels if label not in (x, y))
    draws_by_label = get_chain_draws(
        fit, [label for label in (x or next(others, ""), y or next(others, "")) if label]
    )
    if len(draws_by_label) != 2:
        raise PosterityError("Contours are of two different parameters. Name them as x and y.")
    levels = sorted(
        {validate_positive_number("probs", prob, below=1) for prob in np.ravel(probs).tolist()}
    )
    if not levels:
        raise PosterityError("probs needs at least one probability, as in probs=[0.5, 0.95].")
    draws = np.column_stack([values.ravel() for values in draws_by_label.values()])
    sampled, *true = compute_density_surfaces(
        draws, list(draws_by_label), fit if isinstance(fit, Fit) else None
    )
    title = f"Highest-density regions: {', '.join(f'{100 * level:g}%' for level in levels)}"
    figure, (panel,) = create_panels([title], height=4.4, ax=ax)
    grid = np.moveaxis(sampled.points, -1, 0)
    for level in levels:
        panel.contourf(*grid, sampled.enclosed_mass, [-1, level], colors=[SKY], alpha=0.3)
    panel.fill([], [], color=SKY, alpha=0.6, lw=0, label=sampled.name)
    panel.plot(*draws[:: -(-len(draws) // _MAX_POINTS)].T, ".", color=BLUE, ms=2, alpha=0.3, mew=0)
    for surface in true or [sampled]:
        lines = panel.contour(
            *grid, surface.enclosed_mass, levels, colors=TEXT_COLOUR, linewidths=1
        )
        panel.clabel(lines, fmt=lambda level: f"{100 * level:g}%", fontsize=8)
        panel.plot([], [], color=TEXT_COLOUR, lw=1, label=surface.name if true else None)
    inside = np.any(
        [surface.enclosed_mass <= max(levels[-1], 0.9) for surface in (sampled, *true)], axis=0
    )
    low, high = sampled.points[inside].min(axis=0), sampled.points[inside].max(axis=0)
    xlim, ylim = np.transpose([low - (high - low) / 8, high + (high - low) / 8])
    xlabel, ylabel = map(format_label, draws_by_label)
    panel.set(xlim=xlim, ylim=ylim, xlabel=xlabel, ylabel=ylabel)
    add_legend(figure, panel)
    return figure
