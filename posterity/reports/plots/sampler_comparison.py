"""Plots of `po.compare_samplers`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.checking.sampler_comparison import SamplerComparison
from posterity.diagnostics import shapes
from posterity.exceptions import PosterityError
from posterity.models.model import Model
from posterity.reports.plots.arviz_adapters import draw_density
from posterity.reports.plots.chains import Parameters
from posterity.reports.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
    hide_density_axis,
    select_labels,
)

_PLOTTED_STEP_COUNT = 150


@apply_style
def samplers(
    result: SamplerComparison, parameters: Parameters = None, *, ax: Axes | None = None
) -> Figure:
    """Each sampler's density of each parameter, over the exact one if there is a closed form."""
    first = next(iter(_require_comparison(result).fits.values()))
    labels, model = select_labels(first.labels, parameters or first.headline), first.model
    exact = (
        model.exact() if isinstance(model, Model) and not model.explain_no_closed_form() else None
    )
    figure, axes = create_panels(labels, ax=ax)
    for label, panel in zip(labels, axes, strict=True):
        if exact:
            truth = exact.marginal(label).distribution
            grid = np.linspace(truth.ppf(0.001), truth.ppf(0.999), 300)
            panel.fill_between(
                grid, truth.pdf(grid), color=GREY, alpha=0.2, lw=0, label="closed form"
            )
        for index, (name, fit) in enumerate(result.fits.items()):
            look = {
                "color": COLOURS[index % len(COLOURS)],
                "ls": "-" if index < len(COLOURS) else "--",
            }
            draw_density(panel, fit.chains[label], lw=1.1, label=format_label(name, 24), **look)
        hide_density_axis(panel)
    add_legend(figure, axes[0])
    return figure


@apply_style
def sampler_speeds(result: SamplerComparison, *, ax: Axes | None = None) -> Figure:
    """The least bulk ESS per second of each sampler, on a log scale."""
    rates = _require_comparison(result).table["ess_per_second"].sort_values(na_position="first")
    figure, (panel,) = create_panels(["ESS per second"], height=0.7 + 0.3 * len(rates), ax=ax)
    rows, passed = np.arange(len(rates)), rates.index.isin(result.trusted)
    for among, marker, colour, name in (
        (passed, "o", BLUE, "passed"),
        (~passed, "X", RED, "failed"),
    ):
        if among.any():
            panel.plot(rates[among], rows[among], marker, color=colour, markersize=7, label=name)
    for row, rate in enumerate(rates):
        if np.isfinite(rate):
            panel.annotate(f"{rate:,.0f}", (rate, row), (8, -3), textcoords="offset points")
    panel.set_yticks(rows, [format_label(name, 40, lines=1) for name in rates.index])
    panel.set(xscale="log" if rates.count() else "linear", ylim=(-0.6, len(rates) - 0.4))
    panel.margins(x=0.12)
    panel.grid(axis="y", color=GREY, alpha=0.15)
    add_legend(figure, panel)
    return figure


@apply_style
def sampler_steps(result: SamplerComparison, x: str | None = None, y: str | None = None) -> Figure:
    """The first steps of each sampler's first chain, over all its draws of two parameters."""
    fits = _require_comparison(result).fits
    known = next(iter(fits.values())).labels
    others = (label for label in known if label not in (x, y))
    pair = select_labels(known, [x or next(others, known[0]), y or next(others, known[0])])
    if len(pair) != 2:
        raise PosterityError("Steps are shown for two different parameters. Name them as x and y.")
    figure, axes = create_panels(list(fits), height=2.3, sharex=True, sharey=True)
    for fit, panel in zip(fits.values(), axes, strict=True):
        draws = fit.chains.get_parameter_draws(pair)
        panel.plot(*draws.reshape(2, -1)[:, :4000], ".", color=GREY, ms=2, alpha=0.15, mew=0)
        panel.plot(*draws[:, 0, :_PLOTTED_STEP_COUNT], ".-", color=BLUE, ms=3, lw=0.5, alpha=0.8)
        panel.tick_params(labelbottom=True)
    pooled = np.hstack(
        [fit.chains.get_parameter_draws(pair).reshape(2, -1) for fit in fits.values()]
    )
    axes[0].set(
        xlim=shapes.compute_plot_range(pooled[0]), ylim=shapes.compute_plot_range(pooled[1])
    )
    figure.supxlabel(format_label(pair[0]), fontsize=9, color=TEXT_COLOUR)
    figure.supylabel(format_label(pair[1]), fontsize=9, color=TEXT_COLOUR)
    return figure


def _require_comparison(result: object) -> SamplerComparison:
    if not isinstance(result, SamplerComparison):
        raise PosterityError(
            f"This plot takes the result of po.compare_samplers, not {type(result).__name__}."
        )
    return result
