"""A Gaussian-process term over its coordinates."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from posterity.analysis.effects.gp_surface import compute_gp_surface
from posterity.reports.style import (
    BLUE,
    SKY,
    TEXT_COLOUR,
    add_legend,
    apply_style,
    create_panels,
    format_label,
)
from posterity.workflows.result import Fit


@apply_style
def field(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """What the gp term adds to the fixed terms: a curve with its sd, or maps of both."""
    names, lines, means, sds = compute_gp_surface(fit)
    sites = fit.model.field.sites.T
    if len(names) == 1:
        figure, (panel,) = create_panels(["What the gp adds"], height=3, ax=ax)
        panel.fill_between(
            lines[0], means - sds, means + sds, color=SKY, alpha=0.4, lw=0, label="± 1 sd"
        )
        panel.plot(lines[0], means, color=BLUE, label="mean")
        edge = panel.get_xaxis_transform()
        panel.plot(
            sites[0],
            np.full(len(sites[0]), 0.02),
            "|",
            color=TEXT_COLOUR,
            alpha=0.3,
            transform=edge,
        )
        panel.set_xlabel(format_label(names[0]))
        add_legend(figure, panel)
        return figure
    figure, axes = create_panels(["What the gp adds", "Its sd"], height=3.8, ax=ax)
    aesthetics = [("RdBu_r", CenteredNorm()), ("Purples", Normalize(vmin=0))]
    spans = np.ptp(sites, axis=1)
    for panel, values, (colours, norm) in zip(axes, (means, sds), aesthetics, strict=True):
        mesh = panel.pcolormesh(*lines, values.T, cmap=colours, norm=norm, shading="gouraud")
        panel.scatter(
            sites[0], sites[1], min(6, 2000 / len(sites[0])), TEXT_COLOUR, lw=0, rasterized=True
        )
        panel.set(xlabel=format_label(names[0]), ylabel=format_label(names[1]) * (panel is axes[0]))
        panel.set_aspect("equal" if spans.max() < 3 * spans.min() else "auto")
        panel.locator_params(nbins=4)
        figure.colorbar(mesh, ax=panel, shrink=0.85)
    return figure
