"""Predictive checks, and influential observations."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.checking import predictive_checks
from posterity.analysis.checking.predictive_checks import PredictiveCheck
from posterity.analysis.comparison.loo import ElpdResult, loo
from posterity.diagnostics import shapes
from posterity.diagnostics.psis import compute_pareto_k_threshold
from posterity.exceptions import PosterityError
from posterity.models.model import Model
from posterity.reports.plots.marginals import hide_density_axis
from posterity.reports.style import (
    BLUE,
    GREY,
    RED,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)
from posterity.workflows.result import Fit

_CURVE_COUNT = 40
_MAX_BARS = 40
_MAX_LABELLED_ROWS = 8


def _to_predictive_check(source: Fit | Model | PredictiveCheck) -> PredictiveCheck:
    if isinstance(source, PredictiveCheck):
        return source
    return predictive_checks.predictive_check(source, seed=None if isinstance(source, Fit) else 0)


@apply_style
def predictive_check(source: Fit | Model | PredictiveCheck, *, ax: Axes | None = None) -> Figure:
    """The response's distribution over simulated ones: a fit's posterior, or a model's priors."""
    check = _to_predictive_check(source)
    figure, (panel,) = create_panels([f"{check.kind} predictive check"], height=2.6, ax=ax)
    draw_check(panel, check)
    add_legend(figure, panel)
    return figure


def draw_check(panel: Axes, check: PredictiveCheck) -> None:
    observed, simulated, model = check.observed, check.simulated, check.model
    panel.set_xlabel(format_label(model.facts().get("Event", model.design.response_name)))
    low, high = np.nanquantile(simulated[:_CURVE_COUNT], [0.002, 0.998])
    low, high = min(low, observed.min()), max(high, observed.max())
    if model.family.is_discrete and high - low <= _MAX_BARS:
        values = np.arange(np.floor(low), np.ceil(high) + 1)
        shares = np.array([(simulated == value).mean(axis=1) for value in values])
        seen = (observed == values[:, None]).mean(axis=1)
        panel.bar(values, seen, color=GREY, alpha=0.35, label="observed")
        panel.vlines(values, *check.band.compute_bounds(shares), color=BLUE)
        panel.plot(values, shares.mean(axis=1), "o", ms=4, label=f"simulated, {check.band}")
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
        panel.set_ylabel("share of rows")
        return
    curves = [
        shapes.estimate_density(replicate)
        for replicate in simulated[:: max(len(simulated) // _CURVE_COUNT, 1)]
    ]
    for number, curve in enumerate(curves):
        panel.plot(*curve, color=SKY, alpha=0.45, lw=0.7, label=None if number else "simulated")
    grid, densities = shapes.estimate_density(observed)
    if len(grid):
        panel.plot(grid, densities, color=TEXT_COLOUR, lw=1.8, label="observed")
        # One narrow simulation, or one wild one, should not set the scale.
        peaks = [curve.max(initial=0) for _, curve in curves]
        panel.set_ylim(top=1.1 * max(densities.max(), np.quantile(peaks, 0.8)))
    else:
        panel.hist(simulated[:, 0], 40, density=True, color=SKY, alpha=0.5)
        panel.axvline(observed[0], color=TEXT_COLOUR, lw=1.8, label="observed")
    if np.isfinite(high - low) and high > low:
        panel.set_xlim(low - (high - low) / 30, high + (high - low) / 30)
    hide_density_axis(panel)


@apply_style
def predictive_statistics(source: Fit | Model | PredictiveCheck) -> Figure:
    """Each statistic of the data, against its values in the simulated data sets."""
    check = _to_predictive_check(source)
    table = check.table
    figure, axes = create_panels(
        [f"{name} (p = {p:.2f})" for name, p in table["p"].items()], height=1.6
    )
    for (name, row), panel in zip(table.iterrows(), axes, strict=True):
        simulated = check.statistics[name].to_numpy()[1:]
        low, high = np.quantile(simulated, [0.005, 0.995], method="nearest")
        # Bins hold whole numbers of the steps that a count or a share moves by.
        step = np.diff(np.unique(simulated)).min(initial=(high - low) or 1)
        width = step * np.ceil((high - low) / step / 30 or 1)
        edges = np.arange(low - step / 2, high + width, width).tolist()
        panel.hist(simulated, edges, color=SKY, alpha=0.7, label="simulated")
        panel.axvline(
            row["observed"], color=TEXT_COLOUR if row["ok"] else RED, lw=1.8, label="observed"
        )
        hide_density_axis(panel)
    add_legend(figure, axes[0])
    return figure


@apply_style
def pareto_k(source: Fit | ElpdResult, *, ax: Axes | None = None) -> Figure:
    """How much the fit leans on each row. Above the line, importance sampling is unreliable."""
    result = source if isinstance(source, ElpdResult) else loo(source)
    if "pareto_k" not in result.rows:
        raise PosterityError("This plot takes a fit, or the result of po.loo.")
    limit = compute_pareto_k_threshold(result.fit.settings.chains * result.fit.settings.draws)
    values = result.rows["pareto_k"].to_numpy()
    shown = np.where(
        np.isfinite(values), values, max(values[np.isfinite(values)].max(initial=0), 2)
    )
    figure, (panel,) = create_panels(["Pareto k of each row"], height=2.4, ax=ax)
    for is_selected, colour in ((values <= limit, BLUE), (values > limit, RED)):
        panel.plot(
            np.flatnonzero(is_selected), shown[is_selected], ".", color=colour, rasterized=True
        )
    for index in np.argsort(-shown)[: min(int((values > limit).sum()), _MAX_LABELLED_ROWS)]:
        name = format_label(result.rows.index[index], 20)
        panel.annotate(name, (index, shown[index]), (4, 0), textcoords="offset points", va="center")
    panel.axhline(limit, color=GREY, linestyle="--", lw=0.8)
    panel.set_xlabel("position among the fitted rows")
    return figure
