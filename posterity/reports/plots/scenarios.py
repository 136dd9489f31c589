"""Scenarios by their scores, and the targets that they are scored on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.scenarios.attributes import align_attributes
from posterity.analysis.scenarios.result import Scores
from posterity.analysis.scenarios.targets import Targets
from posterity.exceptions import PosterityError
from posterity.inference.settings import validate_integer
from posterity.io.columns import is_numeric_column
from posterity.reports.style import (
    BLUE,
    GREY,
    RED,
    add_legend,
    apply_style,
    create_panels,
    format_label,
    select_labels,
)

_MAX_LEVELS = 12


@apply_style
def scores(scores: Scores, top: int = 15, *, ax: Axes | None = None) -> Figure:
    """The best scenarios: how far each falls short of the best, and its weight."""
    table = _require_scores(scores).ranked.head(validate_integer("top", top, most=100))
    total = len(scores.parts)
    title = f"The best {top} of {total:,} scenarios" if top < total else "Scenarios, best first"
    figure, (panel,) = create_panels([title], height=0.7 + 0.22 * len(table), ax=ax)
    ratios, positions = table["log_ratio"].to_numpy(), np.arange(len(table))
    panel.hlines(positions, 0, ratios, color=BLUE, alpha=0.35)
    panel.plot(ratios, positions, "o", color=BLUE)
    panel.axvline(0, color=GREY, lw=0.8)
    panel.set_yticks(positions, [format_label(name, 34, 1) for name in table.index])
    panel.set_ylim(len(table) - 0.4, -0.6)
    if np.abs(ratios).max() > 50:
        panel.set_xscale("symlog", linthresh=1)
        panel.xaxis.set_major_formatter("{x:,.10g}")
        panel.set_xlim(min(2 * ratios.min(), -0.3), max(2 * ratios.max(), 0.3))
    against = "the best" if scores.reference is None else format_label(scores.reference, 40, 1)
    panel.set_xlabel(f"log likelihood, less that of {against}")
    weights = panel.secondary_yaxis("right")
    weights.set_yticks(positions, [f"{w:.1%}" if w >= 5e-4 else "< 0.1%" for w in table["weight"]])
    weights.set_ylabel("weight")
    weights.tick_params(length=0)
    weights.spines["right"].set_visible(False)
    return figure


@apply_style
def attributes(
    scores: Scores,
    attributes: Any,
    columns: str | Sequence[str] | None = None,
    *,
    ax: Axes | None = None,
) -> Figure:
    """Each attribute over the scenarios as they were given, and as they are weighted."""
    weights = _require_scores(scores).table["weight"]
    table = align_attributes(attributes, weights.index).rename(columns=str)
    names = select_labels(list(table.columns), columns)
    figure, axes = create_panels(names, height=2.1, ax=ax)
    shares = pd.DataFrame({"as given": 1 / len(weights), "weighted": weights})
    for name, panel in zip(names, axes, strict=True):
        if is_numeric_column(table[name]):
            values = table[name].to_numpy(float)
            for (label, probabilities), colour in zip(shares.items(), (GREY, BLUE), strict=True):
                masses, edges = np.histogram(values, 40, weights=probabilities)
                panel.stairs(masses, edges, fill=True, color=colour, alpha=0.6, label=label)
        else:
            levels = shares.groupby(table[name].to_numpy()).sum().nlargest(_MAX_LEVELS, "weighted")
            ticks = [format_label(level, 12, 1) for level in levels.index]
            for shift, label, colour in zip((-0.2, 0.2), levels, (GREY, BLUE), strict=True):
                positions = np.arange(len(levels)) + shift
                panel.bar(positions, levels[label], 0.4, color=colour, alpha=0.6, label=label)
            panel.set_xticks(range(len(levels)), ticks, rotation=30, ha="right")
    axes[0].set_ylabel("share")
    add_legend(figure, axes[0])
    return figure


@apply_style
def targets(
    targets: Targets, names: str | Sequence[str] | None = None, *, ax: Axes | None = None
) -> Figure:
    """Each target's observed values against its fitted ones, with outlying rows marked."""
    if not isinstance(targets, Targets):
        raise PosterityError(f"Give the result of po.fit_targets, not {type(targets).__name__}.")
    names, outliers = select_labels(list(targets), names), targets.outliers
    titles = [targets[name].model.design.response_name for name in names]
    figure, axes = create_panels(titles, height=2.4, ax=ax)
    for name, panel in zip(names, axes, strict=True):
        rows, odd = targets.residuals.loc[name], outliers[outliers.index.isin([name], level=0)]
        panel.scatter(rows["fitted"], rows["observed"], 9, BLUE, alpha=0.5, lw=0, rasterized=True)
        panel.scatter(odd["fitted"], odd["observed"], 30, RED, marker="x", label="outlying")
        panel.axline((rows["fitted"].mean(),) * 2, slope=1, color=GREY, lw=0.8)
        panel.set_xlabel("fitted")
    axes[0].set_ylabel("observed")
    if len(outliers):
        add_legend(figure, axes[0])
    return figure


def _require_scores(scores: Any) -> Scores:
    if not isinstance(scores, Scores):
        raise PosterityError(f"Give the result of po.score, not {type(scores).__name__}.")
    return scores
