"""The map of a gp term, in its fit's report."""

from posterity.analysis.effects.gp_surface import has_gp_surface
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports import plots
from posterity.reports.page import Picture, Section
from posterity.reports.pages.fit import register_fit_section
from posterity.workflows.result import Fit


@register_fit_section(25)
def _build_gp_section(fit: Fit, band: IntervalSpec) -> Section | None:
    if not has_gp_surface(fit.model):
        return None
    caption = "What place adds to the fixed terms, about its average. Marks show the fitted sites."
    return Section("The Gaussian process", [Picture(plots.field(fit), caption)])
