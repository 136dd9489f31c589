"""Coefficients and errors, over the strength of the prior and over the number of rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter

from posterity.analysis.regularization.bias_variance import BiasVariance
from posterity.analysis.regularization.coefficient_path import CoefficientPath
from posterity.analysis.regularization.learning_curve import LearningCurve
from posterity.analysis.regularization.validation_curve import ValidationCurve
from posterity.reports.plots.model_comparison import require_result_type
from posterity.reports.style import (
    COLOURS,
    GREY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)


@apply_style
def coefficient_path(path: CoefficientPath, *, ax: Axes | None = None) -> Figure:
    """Each slope's mode over the strength of its prior. The largest are named."""
    require_result_type(path, CoefficientPath, "po.coefficient_path")
    table = path.table.drop(columns="Intercept", errors="ignore")
    figure, (panel,) = create_panels(
        [f"The mode under {path.prior.title()} priors"], height=3.2, ax=ax
    )
    largest = table.abs().max().nlargest(len(COLOURS) - 1).index
    panel.axhline(0, color=TEXT_COLOUR, lw=0.6)
    if len(rest := table.columns.difference(largest)):
        panel.plot(table.index, table[rest].to_numpy(), color=GREY, lw=0.7, alpha=0.5)
    for label, colour in zip(largest, COLOURS, strict=False):
        panel.plot(table[label], color=colour, label=format_label(label, 24))
    _format_strength_axis(panel, table.index)
    panel.set_ylabel("coefficient")
    add_legend(figure, panel)
    return figure


@apply_style
def validation_curve(curve: ValidationCurve, *, ax: Axes | None = None) -> Figure:
    """Training and validation error, or the evidence, over the strength of the prior."""
    require_result_type(curve, ValidationCurve, "po.validation_curve")
    table = curve.table
    figure, (panel,) = create_panels(["Validation curve"], height=3, ax=ax)
    if curve.by == "evidence":
        scores = table["log_evidence"]
        panel.plot(scores, "o-", ms=3, color=COLOURS[1])
        panel.set_ylabel("log evidence")
    else:
        scores = table["validation"]
        _draw_errors(panel, table, ["training", "validation"], curve.loss)
    if "se" in table:
        lower, upper = scores - table["se"], scores + table["se"]
        limits = panel.get_ylim()
        panel.fill_between(table.index, lower, upper, color=COLOURS[1], alpha=0.2, lw=0)
        panel.set_ylim(limits)
    _format_strength_axis(panel, table.index, curve.best)
    add_legend(figure, panel)
    return figure


@apply_style
def learning_curve(curve: LearningCurve, *, ax: Axes | None = None) -> Figure:
    """Two high errors that meet mean too simple a model; a lasting gap, too few rows for it."""
    require_result_type(curve, LearningCurve, "po.learning_curve")
    figure, (panel,) = create_panels(["Learning curve"], height=3, ax=ax)
    _draw_errors(panel, curve.table, ["training", "validation"], curve.loss)
    panel.set_xlabel("training rows")
    if curve.table.index[-1] > max(100, 20 * curve.table.index[0]):
        panel.set_xscale("log")
    else:
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    add_legend(figure, panel)
    return figure


@apply_style
def bias_variance(result: BiasVariance, *, ax: Axes | None = None) -> Figure:
    """Squared bias, variance and their total, over the strength of the prior."""
    require_result_type(result, BiasVariance, "po.bias_variance")
    figure, (panel,) = create_panels(["Bias and variance"], height=3, ax=ax)
    _draw_errors(panel, result.table, list(result.table), "mean squared distance from the truth")
    _format_strength_axis(panel, result.table.index, result.best)
    add_legend(figure, panel)
    return figure


def _draw_errors(panel: Axes, table: pd.DataFrame, columns: Sequence[str], name: str) -> None:
    for column, colour in zip(columns, COLOURS, strict=False):
        panel.plot(table[column], "o-", ms=3, color=colour, label=column.replace("_", " "))
    scores = table[columns[-1]]
    if scores.max() > 20 * scores.min() > 0:
        panel.set_yscale("log")
        # An exact fit of the training rows would stretch the axis down to rounding error.
        minimum = max(table[list(columns)].to_numpy().min(), scores.min() / 100)
        panel.set_ylim(minimum / 1.5, scores.max() * 1.5)
        panel.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        panel.yaxis.set_minor_formatter(NullFormatter())
    panel.set_ylabel(name)


def _format_strength_axis(panel: Axes, grid: pd.Index, best: float | None = None) -> None:
    if grid[0]:
        panel.set_xscale("log")
    elif len(grid) > 1:
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(grid[1])))
        panel.set_xlim(-grid[1] / 5, grid[-1] * 1.5)
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    panel.set_xlabel("strength of the prior (lambda)")
    if best is not None:
        panel.axvline(best, color=GREY, linestyle=":", label=f"best: {best:.3g}")
