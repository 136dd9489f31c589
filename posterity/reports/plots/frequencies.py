"""Predictive checks for events and counts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from posterity.analysis.checking.frequencies import (
    compute_calibration_table,
    compute_rootogram_table,
)
from posterity.analysis.effects.marginal import describe_effect_target
from posterity.diagnostics.intervals import IntervalSpec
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
from posterity.workflows.result import Fit


@apply_style
def calibration(
    fit: Fit,
    bins: int | None = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """The share of events against the fitted probability, with the range that the model allows."""
    band = IntervalSpec(prob, interval)
    table = compute_calibration_table(fit, bins, band)
    figure, (panel,) = create_panels(["Calibration"], height=3, ax=ax)
    positions = table["predicted"]
    panel.axline((positions.mean(), positions.mean()), slope=1, color=GREY, lw=0.8, linestyle=":")
    panel.vlines(positions, table["lower"], table["upper"], SKY, lw=7, label=f"model, {band}")
    panel.plot(positions, table["observed"], "o", color=TEXT_COLOUR, ms=4.5, label="observed")
    panel.set(
        xlabel=format_label(f"fitted {describe_effect_target(fit.model)}"), ylabel="share of events"
    )
    add_legend(figure, panel)
    return figure


@apply_style
def rootogram(
    fit: Fit, *, prob: float = 0.95, interval: str = "hdi", ax: Axes | None = None
) -> Figure:
    """How many rows have each count, in the data and under the model, on a square-root scale."""
    band = IntervalSpec(prob, interval)
    table = compute_rootogram_table(fit, band)
    figure, (panel,) = create_panels(["Rootogram"], height=3, ax=ax)
    positions, width = (
        (table["first"] + table["last"]) / 2,
        0.8 * (table["last"] - table["first"] + 1),
    )
    bar_heights = table["upper"] - table["lower"]
    panel.bar(
        positions, bar_heights, width, table["lower"], color=SKY, alpha=0.5, label=f"model, {band}"
    )
    panel.hlines(
        table["expected"], positions - width / 2, positions + width / 2, BLUE, label="expected"
    )
    panel.plot(
        positions, table["observed"], "o", color=TEXT_COLOUR, ms=4, label="observed", clip_on=False
    )
    panel.set_yscale("function", functions=(lambda rows: np.sqrt(np.abs(rows)), np.square))
    top = 1.1 * table[["observed", "upper"]].to_numpy().max()
    roots = MaxNLocator(6, integer=True).tick_values(0, np.sqrt(top))
    panel.set_yticks(np.square(roots))
    panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    name = fit.model.design.response_name
    label = format_label(f"{name} (the last bar is {table['first'].iloc[-1]:,} or more)")
    panel.set(xlabel=label, ylabel="rows", ylim=(0, top))
    add_legend(figure, panel)
    return figure
