"""Reports on scalar results: evidence, an e-value, and DIC."""

from posterity.analysis.comparison.criteria import DIC
from posterity.analysis.evidence.marginal_likelihood import Evidence
from posterity.analysis.hypotheses.e_values import EValue
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.model import Model
from posterity.reports.page import Callout, Code, Page, Part, Section, Text, build_page
from posterity.reports.pages.fit import build_verdict_parts
from posterity.workflows.result import Fit


def _build_statistic_page(
    kind: str, result: Evidence | EValue | DIC, meaning: str, call: str
) -> Page:
    source, (headline, *lines) = result.fit, repr(result).splitlines()
    model = source.model if isinstance(source, Fit) else source
    lead: list[Part] = [Callout("answer", headline, lines), Text(meaning)]
    if isinstance(source, Fit) and not source.verdict.ok:
        lead += build_verdict_parts(source.verdict)
    sections = [Section("The model", [Code(repr(model))])] if isinstance(model, Model) else []
    return Page(kind, source.facts().get("Formula", "A model"), lead, sections, call)


@build_page.register
def _build_evidence_page(result: Evidence, band: IntervalSpec) -> Page:
    meaning = (
        "Evidence is how well the model, priors included, expected these data. It means something "
        "only beside that of another model of the same data: higher is better."
    )
    return _build_statistic_page("Evidence", result, meaning, "po.evidence(fit)")


@build_page.register
def _build_e_value_page(result: EValue, band: IntervalSpec) -> Page:
    meaning = (
        "The e-value is the posterior mass that is less dense than the best point under the null. "
        "It is not the probability that the null is true."
    )
    return _build_statistic_page(
        "Full Bayesian Significance Test", result, meaning, f"po.e_value(fit, {result.values})"
    )


@build_page.register
def _build_dic_page(result: DIC, band: IntervalSpec) -> Page:
    meaning = "Among models of the same data, a lower DIC suggests better predictions."
    return _build_statistic_page("Deviance information criterion", result, meaning, "po.dic(fit)")
