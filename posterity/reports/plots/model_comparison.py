"""Several fits side by side: of different models, or of one under different priors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.checking.predictive_checks import PredictiveCheck
from posterity.analysis.comparison.compare import Comparison
from posterity.analysis.sensitivity.prior_variants import Sensitivity
from posterity.diagnostics import shapes
from posterity.exceptions import PosterityError
from posterity.reports.plots.checking import draw_check
from posterity.reports.plots.marginals import hide_density_axis
from posterity.reports.style import (
    BLUE,
    COLOURS,
    GREY,
    RED,
    add_legend,
    apply_style,
    create_panels,
    format_label,
    select_labels,
)
from posterity.workflows.result import Fit

type Parameters = str | Sequence[str] | None


def require_result_type[T](result: object, kind: type[T], maker: str) -> T:
    if not isinstance(result, kind):
        raise PosterityError(f"This plot takes the result of {maker}, not {type(result).__name__}.")
    return result


def set_row_labels(panel: Axes, names: Sequence[object], width: int = 32) -> None:
    panel.set_yticks(range(len(names)), [format_label(name, width) for name in names])
    panel.set_ylim(len(names) - 0.5, -0.5)
    panel.tick_params(axis="y", length=0)


@apply_style
def comparison(result: Comparison, *, ax: Axes | None = None) -> Figure:
    """How far each model falls behind the best in elpd, with two standard errors either side."""
    table = require_result_type(result, Comparison, "po.compare").table
    positions, title = np.arange(len(table)), f"Predictive accuracy, by {result.measure}"
    figure, (panel,) = create_panels([title], height=0.6 + 0.36 * len(table), ax=ax)
    panel.axvline(0, color=GREY, linestyle="--", lw=0.8)
    panel.errorbar(table["elpd_diff"], positions, xerr=2 * table["se_diff"], fmt="o", color=BLUE)
    set_row_labels(panel, list(table.index))
    panel.set_xlabel("elpd less the best model's, ± 2 standard errors of the difference")
    return figure


def get_shared_labels(fits: Mapping[str, Fit]) -> list[str]:
    counts = Counter(label for fit in fits.values() for label in fit.labels)
    return [label for label, count in counts.items() if count > 1]


@apply_style
def overlay(
    fits: Comparison | Sensitivity | Mapping[str, Fit],
    parameters: Parameters = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """The posterior of each parameter that fits share, with a curve for each fit."""
    named = getattr(fits, "fits", fits)
    if not isinstance(named, Mapping) or not all(isinstance(f, Fit) for f in named.values()):
        raise PosterityError("This plot takes fits by name, a comparison or a sensitivity table.")
    if not (shared := get_shared_labels(named)):
        raise PosterityError("No two of these fits share a parameter.")
    labels = select_labels(shared, parameters)
    figure, axes = create_panels(labels, ax=ax)
    for number, ((name, fit), colour) in enumerate(zip(named.items(), cycle(COLOURS))):
        dashes = ("-", "--", ":")[number // len(COLOURS) % 3]
        axes[0].plot([], [], dashes, color=colour, label=format_label(name, 26))
        for label, panel in zip(labels, axes, strict=True):
            if label in fit.labels:
                panel.plot(
                    *shapes.estimate_density(fit.chains[label].ravel()), dashes, color=colour
                )
    for panel in axes:
        hide_density_axis(panel)
    add_legend(figure, axes[0])
    return figure


@apply_style
def plot_predictive_checks(checks: Mapping[str, PredictiveCheck]) -> Figure:
    figure, axes = create_panels(list(checks), height=2.1)
    for check, panel in zip(checks.values(), axes, strict=True):
        draw_check(panel, check)
    add_legend(figure, axes[0])
    return figure


@apply_style
def sensitivity(
    result: Sensitivity, parameters: Parameters = None, *, ax: Axes | None = None
) -> Figure:
    """Each parameter's mean and interval under each prior."""
    band, table = require_result_type(result, Sensitivity, "po.sensitivity").band, result.table
    labels, names = select_labels(result.parameters, parameters), list(result.fits)
    figure, axes = create_panels(labels, height=0.65 + 0.27 * len(names), ax=ax, sharey=True)
    for label, panel in zip(labels, axes, strict=True):
        rows = table.xs(label, level="parameter").reindex(names)
        colours = np.where(rows["verdict"] == "passed", BLUE, RED).tolist()
        panel.hlines(range(len(names)), rows["lower"], rows["upper"], colours, label=str(band))
        panel.scatter(rows["mean"], range(len(names)), 18, colours, label="mean")
        low, high = panel.get_xlim()
        if low - (high - low) / 3 < 0 < high + (high - low) / 3:
            panel.axvline(0, color=GREY, linestyle="--", lw=0.8)
        set_row_labels(panel, names, 24)
        panel.locator_params(axis="x", nbins=4)
    add_legend(figure, axes[0])
    return figure
