"""One-step-ahead residuals."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import probplot

from posterity.analysis.forecasting.residuals import Residuals, check_residuals
from posterity.reports.plots.time_axis import Events, mark_events
from posterity.reports.style import BLUE, GREY, WIDTH, Plot, apply_style, format_label
from posterity.workflows.result import Fit


@apply_style
def residuals(fit: Fit | Residuals, *, events: Events = None) -> Figure:
    """Over time, by autocorrelation, and against Normal quantiles. Grey holds 95% of noise."""
    result = fit if isinstance(fit, Residuals) else check_residuals(fit)
    values, clock = result.values, result.fit.model.time_index
    figure = Plot(figsize=(WIDTH, 4.6), layout="constrained")
    axes = figure.subplot_mosaic([["time", "time"], ["lags", "normal"]])
    grey: dict[str, Any] = {"color": GREY, "alpha": 0.15, "lw": 0}

    axes["time"].axhspan(-1.96, 1.96, **grey)
    axes["time"].plot(values["time"], values["residual"], ".", ms=4 if len(values) < 300 else 2)
    axes["time"].set(title="One-step-ahead residuals", xlabel=format_label(clock.column or "step"))
    mark_events([axes["time"]], events, clock.is_dated)

    limit = 1.96 / np.sqrt(max(values["time"].nunique(), 1))
    axes["lags"].axhspan(-limit, limit, **grey)
    axes["lags"].bar(result.autocorrelation.index, result.autocorrelation, width=0.5, color=BLUE)
    axes["lags"].set(title="Autocorrelation", xlabel="lag, in steps")

    axes["normal"].axline((0, 0), slope=1, color=GREY, lw=0.8)
    if len(values):
        axes["normal"].plot(*probplot(values["residual"], fit=False), ".", ms=4)
    axes["normal"].set(title="Against a Normal", xlabel="Normal quantile", ylabel="residual")
    return figure
