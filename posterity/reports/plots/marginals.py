"""Each parameter's posterior."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posterity.analysis.checking.exactness import Exactness
from posterity.analysis.refitting import require_fit
from posterity.diagnostics import shapes
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.reports.plots.arviz_adapters import draw_density, draw_histogram
from posterity.reports.plots.chains import Parameters, get_chain_draws
from posterity.reports.style import (
    BLUE,
    ORANGE,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    hide_density_axis,
    select_labels,
)
from posterity.workflows.result import Fit


@apply_style
def posterior(
    fit: Any,
    parameters: Parameters = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    pieces: bool = False,
    ax: Axes | None = None,
) -> Figure:
    """Densities, with the summary's interval shaded and its mean marked.

    With `pieces`, the highest-density region is shaded, which leaves out gaps between modes.
    """
    draws_by_label, band = get_chain_draws(fit, parameters), IntervalSpec(prob, interval)
    if pieces and interval != "hdi":
        raise PosterityError("Only a highest-density region has pieces. Use interval='hdi'.")
    name = str(band).replace("interval", "region") if pieces else str(band)
    figure, axes = create_panels(list(draws_by_label), ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        grid, densities = shapes.estimate_density(draws)
        limits = (
            shapes.compute_hdr(draws, prob)
            if pieces
            else np.array([band.compute_bounds(draws.ravel())])
        )
        inside = ((grid >= limits[:, :1]) & (grid <= limits[:, 1:2])).any(axis=0)
        panel.fill_between(grid, densities, where=inside, color=SKY, alpha=0.4, lw=0, label=name)
        draw_density(panel, draws, color=BLUE)
        if len(grid) and grid[0] <= (mean := draws.mean()) <= grid[-1]:
            top = np.interp(mean, grid, densities)
            panel.vlines(mean, 0, top, color=BLUE, linestyle=":", label="mean")
        hide_density_axis(panel)
    add_legend(figure, axes[0])
    return figure


@apply_style
def histogram(fit: Any, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """The draws of all chains, unsmoothed."""
    draws_by_label = get_chain_draws(fit, parameters)
    figure, axes = create_panels(list(draws_by_label), height=1.7, ax=ax)
    for draws, panel in zip(draws_by_label.values(), axes, strict=True):
        draw_histogram(panel, draws)
        hide_density_axis(panel)
    return figure


@apply_style
def exact(fit: Fit | Exactness, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """Histograms of the draws under the closed-form densities."""
    source = require_fit(fit.fit if isinstance(fit, Exactness) else fit, "plots.exact")
    truth = fit.exact if isinstance(fit, Exactness) else _get_model(source).exact()
    labels = select_labels(truth.labels, parameters)
    figure, axes = create_panels(labels, ax=ax)
    for label, panel in zip(labels, axes, strict=True):
        draws, distribution = source.chains[label], truth.marginal(label).distribution
        ends = [*distribution.ppf([0.002, 0.998]), *np.quantile(draws, [0.02, 0.98])]
        draw_histogram(panel, draws, (min(ends), max(ends)))
        grid = np.linspace(min(ends), max(ends), 300)
        panel.plot(grid, distribution.pdf(grid), color=TEXT_COLOUR, label="exact")
        hide_density_axis(panel)
    add_legend(figure, axes[0])
    return figure


@apply_style
def prior_posterior(fit: Fit, parameters: Parameters = None, *, ax: Axes | None = None) -> Figure:
    """Each prior under its posterior, at true heights. Where they agree, the data said nothing."""
    from posterity.models.prior_distributions import get_marginal_priors

    require_fit(fit, "plots.prior_posterior")
    labels = select_labels(fit.labels, fit.headline if parameters is None else parameters)
    priors = get_marginal_priors(fit.formula_model("A plot of priors"))
    figure, axes = create_panels(labels, ax=ax)
    for label, panel in zip(labels, axes, strict=True):
        grid, densities = shapes.estimate_density(fit.chains[label])
        panel.fill_between(grid, densities, color=SKY, alpha=0.4, lw=0)
        draw_density(panel, fit.chains[label], color=BLUE, label="posterior")
        if prior := priors.get(label):
            # The prior's own density: ArviZ's plot smooths draws of it, which blurs a wide one.
            # As much of the prior as leaves the posterior a fifth of the panel.
            low, high = shapes.compute_plot_range(fit.chains[label])
            ends = np.clip(prior.ppf([0.005, 0.995]), 3 * low - 2 * high, 3 * high - 2 * low)
            grid = np.linspace(min(ends[0], low), max(ends[1], high), 400)
            panel.plot(grid, prior.pdf(grid), color=ORANGE, ls="--", label="prior")
        else:
            remark = "prior: flat or\nhierarchical"
            panel.text(1, 1, remark, transform=panel.transAxes, ha="right", va="top", fontsize=8)
        hide_density_axis(panel)
    add_legend(figure, max(axes, key=lambda panel: len(panel.lines)))
    return figure


def _get_model(fit: Fit) -> Any:
    return fit.model if hasattr(fit.model, "exact") else fit.formula_model("This plot")
