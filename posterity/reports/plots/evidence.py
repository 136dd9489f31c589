"""Savage-Dickey density ratios, and the sensitivity of a Bayes factor to the prior."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from posterity.analysis.evidence.bayes_factors import FittedEvidence
from posterity.analysis.hypotheses.hypothesis import Hypothesis
from posterity.models.bayes_factor_scale import GRADES, WeightOfEvidence, format_exponential
from posterity.reports.plots.marginals import hide_density_axis
from posterity.reports.plots.model_comparison import require_result_type
from posterity.reports.style import (
    BLUE,
    GREY,
    ORANGE,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)

_LOG_10 = math.log(10)


def format_evidence_axis(panel: Axes, log_bf10: Any, result: WeightOfEvidence) -> None:
    """Label a y axis of log BF10 as BF10, and mark the grades of evidence."""
    low, high = min(np.nanmin(log_bf10), -1.3), max(np.nanmax(log_bf10), 1.3)
    low, high = low - (high - low) / 8, high + (high - low) / 8
    panel.set_ylim(low, high)
    panel.axhline(0, color=GREY, lw=0.8)
    if high - low > 18:
        decades = MaxNLocator(6, integer=True).tick_values(low / _LOG_10, high / _LOG_10)
        panel.set_yticks([tick for tick in np.multiply(decades, _LOG_10) if low <= tick <= high])
        panel.yaxis.set_major_formatter(
            FuncFormatter(lambda tick, _: f"1e{tick / _LOG_10:.0f}" if tick else "1")
        )
    else:
        _mark_grades(panel, low, high)
    panel.set_ylabel("BF10")
    for text, top in ((f"↑ favours {result.alternative}", 1), (f"↓ favours {result.null}", 0)):
        options: dict[str, Any] = {"va": "top" if top else "bottom", "color": GREY}
        panel.text(
            0.01, 0.01 + 0.98 * top, format_label(text, 80), transform=panel.transAxes, **options
        )


def _mark_grades(panel: Axes, low: float, high: float) -> None:
    marks = [*sorted(GRADES), *(10**power for power in range(3, 9))]
    ticks = {side * math.log(n): f"{'1/' * (side < 0)}{n:,}" for side in (-1, 1) for n in marks}
    shown = {tick: text for tick, text in ticks.items() if low <= tick <= high}
    panel.set_yticks(list(shown), list(shown.values()))
    starts = np.log(sorted(GRADES))
    for start, word in zip(starts, reversed(GRADES.values()), strict=True):
        for side in (-1, 1):
            if start and low < side * start < high:
                panel.axhline(side * start, color=GREY, lw=0.5, linestyle=":")
            if low < (middle := side * (start + 0.57)) < high:
                transform = panel.get_yaxis_transform()
                panel.text(1.01, middle, word, transform=transform, va="center", color=GREY, size=8)


@apply_style
def prior_width(result: FittedEvidence, *, ax: Axes | None = None) -> Figure:
    """A Bayes factor against the width of the priors that it rests on."""
    widths = require_result_type(result, FittedEvidence, "po.bayes_factor or po.hypothesis").widths  # type: ignore[type-abstract]
    figure, (panel,) = create_panels(["The Bayes factor under other priors"], height=2.8, ax=ax)
    panel.errorbar(widths.index, widths["log_bf10"], 2 * widths["error"], fmt="o-", ms=4)
    panel.plot(1, result.log_bf10, "o", color=ORANGE, ms=8, zorder=3)
    _annotate_value(panel, 1, result.log_bf10)
    panel.set_xscale("log")
    panel.set_xticks(widths.index, [f"× {factor:g}" for factor in widths.index])
    panel.minorticks_off()
    panel.set_xlabel(
        format_label(f"width of the prior of {', '.join(result.sensitive_labels)}", 90)
    )
    format_evidence_axis(panel, widths["log_bf10"], result)
    return figure


def _annotate_value(panel: Axes, position: float, log_bf10: float) -> None:
    options: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top"}
    panel.annotate(format_exponential(log_bf10), (position, log_bf10), (0, -8), **options)


@apply_style
def hypothesis(result: Hypothesis, *, ax: Axes | None = None) -> Figure:
    """Prior and posterior, with their heights at a point null marked, or a null range shaded."""
    claim = require_result_type(result, Hypothesis, "po.hypothesis").claim
    curves, title = result.curves(), f"{result.alternative} against {result.null}"
    figure, (panel,) = create_panels(
        [f"{title}: BF10 = {format_exponential(result.log_bf10)}"], height=2.6, ax=ax
    )
    panel.plot(curves.index, curves["prior"], color=ORANGE, linestyle="--", label="prior")
    panel.plot(curves.index, curves["posterior"], color=BLUE, label="posterior")
    panel.set_xlim(curves.index[0], curves.index[-1])
    if claim.is_point:
        mark_null_densities(panel, claim.null[0], *result.heights)
    else:
        ends = np.clip(claim.null, curves.index[0], curves.index[-1])
        panel.axvspan(*ends, color=SKY, alpha=0.25, lw=0, label="the null")
    panel.set_xlabel(format_label(claim.label))
    hide_density_axis(panel)
    add_legend(figure, panel)
    return figure


def mark_null_densities(panel: Axes, null_value: float, prior: float, posterior: float) -> None:
    """Mark the `prior` and `posterior` densities at `null_value`, whose ratio is BF10."""
    panel.axvline(null_value, color=GREY, lw=0.6, linestyle=":")
    for density, colour in ((prior, ORANGE), (posterior, BLUE)):
        label = f"height {density:.3g}"
        panel.plot(
            null_value,
            density,
            "o",
            color=colour,
            mec=TEXT_COLOUR,
            ms=7,
            clip_on=False,
            zorder=4,
            label=label,
        )
