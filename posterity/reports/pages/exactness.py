"""The comparison of draws with a closed-form posterior, as a page or a section."""

from posterity.analysis.checking.exactness import Exactness, compare_exact
from posterity.diagnostics.convergence import MIN_DRAWS
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.model import Model
from posterity.reports import plots
from posterity.reports.page import Callout, Facts, Page, Part, Picture, Section, Table, build_page
from posterity.reports.pages.fit import MAX_PLOTTED, register_fit_section
from posterity.workflows.result import Fit

_TITLE = "Against the exact posterior"
_COLUMNS = {
    "mean": "mean",
    "exact_mean": "exact",
    "z_mean": "z",
    "sd": "sd",
    "exact_sd": "exact",
    "z_sd": "z",
    "z_q05": "z at 5%",
    "z_q50": "z at 50%",
    "z_q95": "z at 95%",
}


@build_page.register
def _build_exactness_page(result: Exactness, band: IntervalSpec) -> Page:
    lead, *rest = _build_parts(result)
    sections = [Section("Comparison", rest), Section("The fit", [Facts(result.fit.facts())])]
    return Page(_TITLE, result.fit.facts().get("Formula", "A PyMC model"), [lead], sections)


@register_fit_section(60)
def _build_exactness_section(fit: Fit, band: IntervalSpec) -> Section | None:
    has_closed_form = isinstance(fit.model, Model) and not fit.model.explain_no_closed_form()
    if not has_closed_form or fit.settings.draws < MIN_DRAWS:
        return None
    return Section(_TITLE, _build_parts(compare_exact(fit)))


def _build_parts(result: Exactness) -> list[Part]:
    table = result.table[list(_COLUMNS)].round({name: 1 for name in _COLUMNS if name[0] == "z"})
    caption = "z is the sampled value less the exact one, in Monte Carlo standard errors."
    figure = plots.exact(result, list(table.index[:MAX_PLOTTED]))
    return [
        Callout("good" if result.ok else "bad", result.headline),
        Table(table.rename(columns=_COLUMNS), caption),
        Picture(figure, "Histograms of the draws, under the densities of the closed form."),
    ]
