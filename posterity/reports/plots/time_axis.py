"""Draws on a time axis: events, bands and observations."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import date2num

from posterity.exceptions import PosterityError
from posterity.formula.time.index import format_time_bound
from posterity.reports.style import GREY, TEXT_COLOUR, format_label

type Events = Mapping[str, Any] | Sequence[Any] | None


def mark_events(axes: Sequence[Axes], events: Events, is_dated: bool) -> None:
    """Draw a vertical line at each visible event, labelled on the first panel."""
    if events is None:
        return
    named = (
        list(events.items())
        if isinstance(events, Mapping)
        else [("", e) for e in np.atleast_1d(events)]
    )
    if not named:
        return
    text_options: dict[str, Any] = {
        "xycoords": axes[0].get_xaxis_transform(),
        "textcoords": "offset points",
    }
    limits = axes[0].get_xlim()
    previous, depth = -np.inf, 0
    zone = axes[0].xaxis.get_units() if is_dated else None
    for position, name in sorted(
        (_to_axis_position(when, is_dated, zone), str(name)) for name, when in named
    ):
        if not limits[0] <= position <= limits[1]:
            continue
        for panel in axes:
            panel.axvline(position, color=GREY, linestyle="--", lw=0.9)
        # Close events take a line each, and late ones are named to their left.
        share = (position - limits[0]) / (limits[1] - limits[0])
        previous, depth = share, (depth + 1) % 5 if share - previous < 0.25 else 0
        side, offset = ("right", -3) if share > 0.8 else ("left", 3)
        style: dict[str, Any] = {"ha": side, "va": "top", "fontsize": 8, "color": GREY}
        axes[0].annotate(
            format_label(name, 40),
            (position, 1),
            (offset, -2 - 11 * depth),
            **style,
            **text_options,
        )


def _to_axis_position(when: Any, is_dated: bool, zone: Any) -> float:
    try:
        if not is_dated:
            return float(when)
        time = pd.Timestamp(format_time_bound(when, "events"))
        if time.tz is None:
            time = time.tz_localize(zone, ambiguous=True, nonexistent="shift_forward")
        return float(date2num(time))
    except (TypeError, ValueError) as error:
        example = "'1983-02-01'" if is_dated else "1899"
        raise PosterityError(
            f"The event at {when!r} is no time on this axis, or could be read in two ways. Give "
            f"events as {{'name': {example}}}."
        ) from error


def shade_interval(
    panel: Axes, table: pd.DataFrame, colour: str, alpha: float, label: str | None
) -> None:
    limits = table["time"], table["lower"], table["upper"]
    if is_line(table):
        panel.fill_between(*limits, color=colour, alpha=alpha, lw=0, label=label)
    else:
        panel.vlines(
            *limits, color=colour, alpha=alpha, lw=6 if len(table) < 40 else 2, label=label or ""
        )


def is_line(table: pd.DataFrame) -> bool:
    """Return whether there are several rows, all at distinct times."""
    return len(table) > 1 and table["time"].is_unique


def get_line_format(table: pd.DataFrame) -> str:
    return "-" if is_line(table) else "_"


def draw_ribbon(
    panel: Axes, table: pd.DataFrame, colour: str, line: str | None, band: str | None
) -> None:
    shade_interval(panel, table, colour, 0.22, band)
    panel.plot(table["time"], table["mean"], get_line_format(table), color=colour, label=line, ms=4)


def draw_observations(panel: Axes, past: pd.DataFrame, joined: bool = False) -> None:
    size = 3.5 if len(past) < 300 else 2
    style: dict[str, Any] = {
        "marker": ".",
        "ms": size,
        "lw": 0.6 * (joined and is_line(past)),
        "color": TEXT_COLOUR,
    }
    panel.plot(past["time"], past["response"], label="observed", **style)
