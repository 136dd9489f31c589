"""Reports on one model's predictions: predictive checks and cross-validation."""

from posterity.analysis.checking.predictive_checks import PredictiveCheck, predictive_check
from posterity.analysis.comparison.loo import ElpdResult
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.model import Model
from posterity.reports import plots
from posterity.reports.page import Callout, Page, Part, Picture, Section, Table, Text, build_page
from posterity.reports.pages.evidence import apply_interval_spec, format_heading
from posterity.reports.pages.fit import register_fit_section
from posterity.workflows.result import Fit

_WORST_ROW_COUNT = 10


def _build_check_parts(check: PredictiveCheck) -> list[Part]:
    look = "If the model suits the data, the observed response looks like the simulated ones."
    caption = (
        f"Each statistic of the data, with its median and {check.band} over "
        f"{len(check.simulated):,} simulations. p is the share of those with a higher value."
    )
    table = check.table.drop(columns="ok")
    return [Picture(plots.predictive_check(check), look), Table(table, caption)]


@build_page.register
def _build_check_page(check: PredictiveCheck, band: IntervalSpec) -> Page:
    caption = "A statistic far out in its simulated distribution is one that the model misses."
    parts = _build_check_parts(apply_interval_spec(check, band))
    statistics = Section("Statistics", [Picture(plots.predictive_statistics(check), caption)])
    lead = [Callout("good" if check.ok else "bad", check.headline)]
    sections = [Section("The data and simulations", parts), statistics]
    return Page(f"{check.kind} predictive check", check.model.formula, lead, sections)


@register_fit_section(30)
def _build_check_section(fit: Fit, band: IntervalSpec) -> Section | None:
    model = fit.model
    # Two classes have only a share, which any intercept matches.
    if not isinstance(model, Model) or len(model.response) < 5 or model.summarised:
        return None
    if model.family.is_discrete and model.response.max() <= 1:
        return None
    check = predictive_check(fit, **vars(band))
    finding = Text(check.headline) if check.ok else Callout("note", check.headline)
    return Section("Posterior predictive check", [finding, *_build_check_parts(check)])


@build_page.register
def _build_accuracy_page(result: ElpdResult, band: IntervalSpec) -> Page:
    lines = [*result.problems, *result.notes]
    worst = result.rows.nsmallest(_WORST_ROW_COUNT, "elpd").rename(columns=format_heading)
    parts: list[Part] = [Table(worst, "The rows that are predicted worst, by the table's index.")]
    if "pareto_k" in result.rows:
        caption = "Leaving out a row above the line changes the posterior a great deal."
        parts.append(Picture(plots.pareto_k(result), caption))
    lead = [Callout("answer" if result.ok else "bad", result.headline, lines)]
    return Page("Predictive accuracy", result.fit.model.formula, lead, [Section("Rows", parts)])
