"""A parameter across many fits."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.reports.style import (
    BLUE,
    RED,
    add_legend,
    apply_style,
    create_panels,
    format_label,
    select_labels,
)
from posterity.workflows.batch.result import Fits
from posterity.workflows.batch.task import format_fit_name

MAX_LABELLED_FITS = 40


@apply_style
def many(
    fits: Fits,
    parameters: str | Sequence[str] | None = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    ax: Axes | None = None,
) -> Figure:
    """Each fit's mean and interval, a panel per parameter. Over 40 fits are ranked, not named."""
    if not isinstance(fits, Fits):
        raise PosterityError(f"This plot takes what po.fit_many gives, not {type(fits).__name__}.")
    labels, names = select_labels(fits.labels, parameters), [*map(format_fit_name, fits.fits)]
    table = fits.summary(prob, interval).query("verdict != 'error'")
    counts = [len(fit.labels) for fit in fits.fits.values()]
    table["row"] = np.repeat(np.arange(len(names)), counts)
    is_named = len(names) <= MAX_LABELLED_FITS
    height = 0.8 + 0.2 * len(names) if is_named else 2.8
    figure, axes = create_panels(labels, height=height, ax=ax, sharey=True)
    band, key = str(IntervalSpec(prob, interval)), axes[0]
    for label, panel in zip(labels, axes, strict=True):
        rows = table[table["parameter"] == label]
        if is_named:
            panel.set_yticks(range(len(names)), [format_label(name, 40) for name in names])
            panel.set_ylim(len(names) - 0.5, -0.5)
        else:
            rows = rows.assign(row=rows["mean"].rank(method="first"))
            if panel is axes[0]:
                panel.set_ylabel("fits, ranked in each panel")
        _draw_intervals(panel, rows[rows["ok"]], BLUE, "o", f"mean and {band}", is_named)
        _draw_intervals(panel, rows[~rows["ok"]], RED, "X", "not to be relied on", is_named)
        panel.locator_params(axis="x", nbins=5)
        key = key if rows["ok"].all() else panel
    add_legend(figure, key)
    return figure


def _draw_intervals(
    panel: Axes, rows: pd.DataFrame, colour: str, marker: str, label: str, is_named: bool
) -> None:
    if len(rows):
        width, alpha, size = (1.4, 1.0, 5) if is_named else (0.7, 0.3, 2.5)
        panel.hlines(rows["row"], rows["lower"], rows["upper"], colour, lw=width, alpha=alpha)
        panel.plot(rows["mean"], rows["row"], marker, color=colour, ms=size, mew=0, label=label)
