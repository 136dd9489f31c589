"""Models over time, on their real dates.

Each plot takes `events`: times to mark, as a list or by name, such as {"Law": "1983-02-01"}.
"""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.forecasting import series
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.formula.time.encoding import read_axis_times
from posterity.formula.time.index import is_date_index
from posterity.io.columns import select_columns, to_numbers
from posterity.io.tables import to_dataframe
from posterity.reports.plots.time_axis import (
    Events,
    draw_observations,
    draw_ribbon,
    get_line_format,
    is_line,
    mark_events,
    shade_interval,
)
from posterity.reports.style import (
    BLUE,
    COLOURS,
    GREY,
    ORANGE,
    RED,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
    select_labels,
)
from posterity.workflows.counterfactual import Counterfactual
from posterity.workflows.result import Fit

_REPLICATE_COUNT = 20


@apply_style
def paths(
    fit: Fit,
    terms: str | Sequence[str] | None = None,
    *,
    ahead: int = 0,
    events: Events = None,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """Each drifting coefficient over time, with its band."""
    table = fit.paths(ahead, prob=prob, interval=interval)
    names = select_labels(list(table["term"].unique()), terms)
    figure, axes = create_panels(names, columns=1 if len(names) < 5 else 2, height=2.3, ax=ax)
    for name, panel in zip(names, axes, strict=True):
        path = table[table["term"] == name]
        draw_ribbon(panel, path, BLUE, "mean", str(IntervalSpec(prob, interval)))
        if path["lower"].min() < 0 < path["upper"].max():
            panel.axhline(0, color=GREY, lw=0.6, zorder=0)
        if ahead:
            panel.axvspan(
                *path["time"].iloc[[-ahead - 1, -1]], color=GREY, alpha=0.1, lw=0, label="ahead"
            )
    return _finalize_axes(figure, axes, fit, events)


@apply_style
def fitted(
    fit: Fit,
    *,
    kind: str = "observation",
    events: Events = None,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """The fitted mean against the observations, with a band for them or (`kind="mean"`) for it."""
    band = IntervalSpec(prob, interval)
    table = series.predict_fitted_series(fit, kind, band)
    figure, (panel,) = create_panels([fit.model.design.response_name], height=2.8, ax=ax)
    draw_ribbon(panel, table, BLUE, "fitted mean", f"{band} of the {kind}")
    draw_observations(panel, series.get_observed_series(fit))
    return _finalize_axes(figure, [panel], fit, events)


@apply_style
def forecast(
    fit: Fit,
    future: Any,
    *,
    kind: str = "observation",
    events: Events = None,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """A fan for each scenario, after the recent past. The inner band holds 50%.

    `future` is a number of steps, a table of future rows, or a dict of tables by name.
    """
    bands = [IntervalSpec(prob, interval)]
    bands += [IntervalSpec(0.5, interval)] * (prob > 0.6)
    fans = [series.forecast_scenarios(fit, future, kind, band) for band in bands]
    title = fit.model.design.response_name
    titles = [title] if len(fans[0]) == 1 else [f"{title}: {name}" for name in fans[0]]
    if ax is not None:
        titles = [title]
    figure, axes = create_panels(
        titles, columns=1 if len(titles) < 4 else 2, height=2.5, ax=ax, sharex=True, sharey=True
    )
    past = series.get_observed_series(fit)
    recent = past["time"].drop_duplicates().tail(max(40, 4 * max(map(len, fans[0].values()))))
    for panel in axes:
        draw_observations(panel, past[past["time"].isin(recent)], joined=True)
    for name, panel, colour in zip(fans[0], cycle(axes), cycle(COLOURS)):
        # Far ahead under a log link, a few draws can carry the mean out of sight.
        widest = fans[0][name]
        mean = widest["mean"].where(widest["mean"] <= widest["upper"].clip(lower=1))
        for fan, band, alpha in zip(fans, bands, (0.2, 0.35), strict=False):
            label = str(band) if name == next(iter(fan)) else None
            shade_interval(panel, fan[name], colour, alpha, label)
        label = format_label(name) if len(axes) < len(fans[0]) else "mean"
        panel.plot(widest["time"], mean, get_line_format(widest), color=colour, label=label, ms=4)
    return _finalize_axes(figure, axes, fit, events)


@apply_style
def replicates(fit: Fit, *, events: Events = None, ax: Axes | None = None) -> Figure:
    """A posterior predictive check: series that the fit simulates, behind the observed one."""
    simulated = series.simulate_replicates(fit, _REPLICATE_COUNT)
    figure, (panel,) = create_panels([fit.model.design.response_name], height=2.8, ax=ax)
    past = series.get_observed_series(fit)
    stroke = "-" if is_line(past) else "."
    lines = panel.plot(
        simulated.index, simulated.to_numpy(), stroke, color=SKY, alpha=0.35, lw=0.7, ms=3
    )
    lines[0].set_label("simulated")
    panel.plot(
        past["time"], past["response"], stroke, color=TEXT_COLOUR, lw=1, ms=3, label="observed"
    )
    return _finalize_axes(figure, [panel], fit, events)


@apply_style
def counterfactual(result: Counterfactual, *, events: Events = None) -> Figure:
    """The two worlds, their difference at each time, and its running total."""
    if not isinstance(result, Counterfactual):
        raise PosterityError("This plot takes the result of fit.counterfactual(changes).")
    tables = result.actual, result.counterfactual, result.difference, result.cumulative
    is_timed = "time" in result.actual
    actual, other, *differences = (t if is_timed else t.assign(time=range(len(t))) for t in tables)
    name = result.response_name
    titles = [f"Expected {name}", "Actual less counterfactual", "Running total of the difference"]
    figure, axes = create_panels(titles, columns=1, height=2.0, sharex=True)
    draw_ribbon(axes[0], other, ORANGE, "counterfactual", None)
    draw_ribbon(axes[0], actual, BLUE, "actual", str(result.band))
    for panel, table in zip(axes[1:], differences, strict=True):
        panel.axhline(0, color=GREY, lw=0.6)
        draw_ribbon(panel, table, RED, None, None)
    return _finalize_axes(figure, axes, result.fit, events)


@apply_style
def twin(
    data: Any,
    left: str,
    right: str,
    *,
    time: str | None = None,
    events: Events = None,
    ax: Axes | None = None,
) -> Figure:
    """Two columns of a table against time, each on its own axis."""
    table = select_columns(
        to_dataframe(data), list(dict.fromkeys([left, right, left if time is None else time]))
    )
    if time is None and is_date_index(table.index):
        time = str(table.index.name or "index")
        table = table.assign(**{time: table.index})
    if time is not None:
        table = table[table[time].notna()]
    times = pd.Series(range(len(table))) if time is None else read_axis_times(table[time])
    order = np.argsort(times.to_numpy(), kind="stable")
    figure, (panel,) = create_panels([f"{left} and {right}"], height=2.8, ax=ax)
    second = panel.twinx()
    second.spines["right"].set_visible(True)
    for name, axis, colour in ((left, panel, BLUE), (right, second, RED)):
        values = np.full(len(table), np.nan)
        values[table[name].notna()] = to_numbers(table[name].dropna())
        stroke = "-" if times.is_unique else "."
        axis.plot(times.iloc[order], values[order], stroke, color=colour, lw=1.1, ms=3)
        axis.set_ylabel(format_label(name, 36), color=colour)
        axis.tick_params(axis="y", labelcolor=colour)
    panel.set_xlabel(format_label(time or "step"))
    mark_events([panel], events, is_dated=times.dtype.kind == "M")
    return figure


def _finalize_axes(figure: Figure, axes: Sequence[Axes], fit: Fit, events: Events) -> Figure:
    clock = fit.model.design.time_index
    axes[-1].set_xlabel(format_label(clock.column or "step" if clock else "row"))
    mark_events(axes, events, is_dated=bool(clock) and clock.is_dated)
    add_legend(figure, axes[0])
    return figure
