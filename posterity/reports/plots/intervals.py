"""Many parameters on one axis, a row each."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.diagnostics import shapes
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports.plots.arviz_adapters import draw_arviz_plot, to_dataset
from posterity.reports.plots.chains import Parameters, get_chain_draws
from posterity.reports.style import (
    BLUE,
    GREY,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)

_MAX_ROWS = 300


@apply_style
def forest(
    fit: Any,
    parameters: Parameters = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """Each parameter's median, with its interval and the central half of its draws."""
    draws_by_label, band = (
        get_chain_draws(fit, parameters, max_count=_MAX_ROWS),
        IntervalSpec(prob, interval),
    )
    figure, panel = _create_row_axes(list(draws_by_label), 0.24, ax)
    draws = np.array([values.ravel() for values in draws_by_label.values()])
    # Limits are handed over, so that they are the summary's even among ties.
    stats = {
        name: to_dataset(spec.compute_bounds(draws), ci_bound=["lower", "upper"], row=None)
        for name, spec in (("twig", band), ("trunk", IntervalSpec(0.5, "eti")))
    }
    stats["point_estimate"] = to_dataset(np.median(draws, axis=1), row=None)
    aesthetics: dict[str, dict[str, Any]] = {
        "twig": {"color": BLUE, "width": 1.3, "solid_capstyle": "butt", "label": str(band)},
        "point_estimate": {
            "color": TEXT_COLOUR,
            "facecolor": "white",
            "size": 20,
            "label": "median",
        },
    }
    if prob > 0.5:
        aesthetics["trunk"] = {**aesthetics["twig"], "width": 4, "label": "quartiles"}
    draw_arviz_plot(
        "forest",
        panel,
        to_dataset(draws, row=None, draw=None),
        aesthetics,
        overlay=("row", {"y": np.arange(len(draws_by_label))}),
        without="trunk ticklabels remove_axis",
        sample_dims=["draw"],
        labels=[],
        stats=stats,
    )
    return _finalize_axes(figure, panel)


@apply_style
def areas(
    fit: Any,
    parameters: Parameters = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """Each parameter's density at one height, with its interval shaded and its median marked."""
    draws_by_label, band = (
        get_chain_draws(fit, parameters, max_count=_MAX_ROWS),
        IntervalSpec(prob, interval),
    )
    figure, panel = _create_row_axes(
        list(draws_by_label), 0.5 if len(draws_by_label) <= 12 else 0.28, ax
    )
    # ArviZ's ridges shade no interval, and share one height, so a narrow one flattens the rest.
    for row, draws in enumerate(draws_by_label.values()):
        (grid, densities), median = shapes.estimate_density(draws), np.median(draws)
        base, (lower, upper) = row + 0.3, band.compute_bounds(draws.ravel())
        tops = base - 0.85 * densities / densities.max(initial=1e-300)
        names = ("", "") if row else (str(band), "median")
        inside = (grid >= lower) & (grid <= upper)
        panel.fill_between(grid, base, tops, inside, color=SKY, alpha=0.5, lw=0, label=names[0])
        panel.plot(grid, tops, color=BLUE, linewidth=1)
        top = np.interp(median, grid, tops) if len(grid) else base - 0.85
        panel.vlines(median, base, top, color=TEXT_COLOUR, linewidth=1, label=names[1])
    return _finalize_axes(figure, panel)


def _create_row_axes(labels: list[str], height: float, ax: Axes | None) -> tuple[Figure, Axes]:
    figure, (panel,) = create_panels([""], height=0.5 + height * len(labels), ax=ax)
    panel.set_yticks(range(len(labels)), [format_label(label, 40, lines=1) for label in labels])
    panel.set_ylim(len(labels) - 0.4, -0.7)
    panel.tick_params(axis="y", length=0)
    panel.tick_params(axis="x", labeltop=len(labels) > 30)
    panel.spines["left"].set_visible(False)
    panel.grid(axis="x", color=GREY, alpha=0.15)
    return figure, panel


def _finalize_axes(figure: Figure, panel: Axes) -> Figure:
    low, high = panel.get_xlim()
    if low < 0 < high:
        panel.axvline(0, color=GREY, linewidth=0.8, zorder=0)
    add_legend(figure, panel)
    return figure
