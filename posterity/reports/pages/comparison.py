"""Reports on several fits: a comparison of models, and one model under several priors."""

from collections.abc import Mapping

from posterity.analysis.checking.predictive_checks import predictive_check
from posterity.analysis.comparison.compare import Comparison
from posterity.analysis.sensitivity.prior_variants import Sensitivity
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.prior_distributions import get_marginal_priors
from posterity.reports import plots
from posterity.reports.page import (
    Callout,
    Code,
    Page,
    Part,
    Picture,
    Section,
    Table,
    Text,
    build_page,
    build_preview,
)
from posterity.reports.pages.evidence import (
    apply_interval_spec,
    build_answer_callout,
    build_prior_width_parts,
    format_heading,
)
from posterity.reports.plots.model_comparison import get_shared_labels, plot_predictive_checks
from posterity.workflows.result import Fit

_MAX_PANELS = 12
_MAX_MODELS = 6
_RANKING_FORMATS = {
    "elpd": "{:,.1f}",
    "se": "{:,.1f}",
    "elpd_diff": "{:,.1f}",
    "se_diff": "{:,.1f}",
    "weight": "{:.2f}",
    "log_evidence": "{:,.2f}",
    "evidence_error": "{:.3f}",
    "probability": "{:.3f}",
}


def _build_ranking(result: Comparison) -> tuple[list[Part], Table]:
    lead: list[Part] = [Callout("answer" if result.ok else "bad", result.headline, result.problems)]
    table = result.table.dropna(axis="columns", how="all")
    written = {
        name: table[name].map(_RANKING_FORMATS[name].format, na_action="ignore")
        for name in table.columns.intersection(list(_RANKING_FORMATS))
    }
    caption = (
        f"elpd says how well a model predicts rows that it has not seen, by {result.measure}: "
        "higher is better. The weight is its share in the mixture that predicts best."
    )
    if "probability" in table:
        caption += " The probability is that of being the true model, if one of these is."
    return lead, Table(table.assign(**written).rename(columns=format_heading), caption)


@build_preview.register
def _build_comparison_preview(result: Comparison, band: IntervalSpec) -> Page:
    lead, table = _build_ranking(result)
    factor = result.by_evidence
    notes = list(dict.fromkeys([*result.notes, *(factor.remarks if factor else ())]))
    parts = [*lead, table, *[Callout("note", "Keep in mind", notes)] * bool(notes)]
    return Page("Model comparison", _format_title(result), parts, [])


def _format_title(result: Comparison) -> str:
    response = next(iter(result.fits.values())).model.design.formula.response_columns
    return f"{len(result.fits)} models of {', '.join(response)}"


@build_page.register
def _build_comparison_page(result: Comparison, band: IntervalSpec) -> Page:
    lead, table = _build_ranking(result)
    lead += [Callout("note", "Keep in mind", result.notes)] * bool(result.notes)
    caption = "A model whose bar reaches the dashed line is not clearly worse than the best."
    sections = [Section("Ranking", [table, Picture(plots.comparison(result), caption)])]
    if factor := result.by_evidence:
        why = Text(
            "Evidence asks which model expected these data, priors included. It can differ from "
            "the ranking, which asks which will predict further data."
        )
        parts = [
            why,
            build_answer_callout(factor),
            *map(Text, factor.remarks),
            *build_prior_width_parts(factor),
        ]
        sections.append(Section("Evidence", parts))
    best = dict(list(result.fits.items())[:_MAX_MODELS])
    alike = _select_same_scale_fits(best)
    if shared := get_shared_labels(alike)[:_MAX_PANELS]:
        caption = "For models on one scale. A coefficient's meaning depends on the other terms."
        sections.append(
            Section("Shared parameters", [Picture(plots.overlay(alike, shared), caption)])
        )
    sections.append(_build_checks_section(best, band))
    sections += [_build_model_section(name, fit) for name, fit in best.items()]
    call = f"po.compare(fits, method={result.method!r})"
    return Page("Model comparison", _format_title(result), lead, sections, call)


def _select_same_scale_fits(fits: Mapping[str, Fit]) -> dict[str, Fit]:
    """Return the largest subset of fits that share a response and a link."""
    groups: dict[tuple[str, str], dict[str, Fit]] = {}
    for name, fit in fits.items():
        groups.setdefault((fit.model.design.response_name, fit.model.family.link), {})[name] = fit
    return max(groups.values(), key=len)


def _build_checks_section(fits: Mapping[str, Fit], band: IntervalSpec) -> Section:
    checks = {name: predictive_check(fit, **vars(band)) for name, fit in fits.items()}
    caption = "The best of these models may still be a poor one: its simulations should look real."
    lines = [f"{name}: {check.headline}" for name, check in checks.items()]
    finding = Callout("note", "The data against each model's simulations", lines)
    return Section("Predictive checks", [Picture(plot_predictive_checks(checks), caption), finding])


def _format_priors(fit: Fit) -> str:
    lines = fit.model.prior_lines()
    width = max(len(label) for label, _ in lines)
    return "\n".join(f"{label:<{width}} {prior}" for label, prior in lines)


def _build_model_section(name: str, fit: Fit) -> Section:
    parts: list[Part] = [Code("\n".join([*fit.model.format_equations(), "", _format_priors(fit)]))]
    if labels := [label for label in get_marginal_priors(fit.model) if label in fit.labels]:
        caption = "Where a posterior looks like its prior, the data have said little."
        parts.append(Picture(plots.prior_posterior(fit, labels[:_MAX_PANELS]), caption))
    return Section(f"Prior against posterior: {name}", parts)


@build_page.register
def _build_sensitivity_page(result: Sensitivity, band: IntervalSpec) -> Page:
    band = (result := apply_interval_spec(result, band)).band
    lead = Callout("answer" if result.ok else "bad", result.headline, result.problems)
    table = result.table.swaplevel().loc[list(result.parameters)]
    table = table.rename(columns={"p_positive": "P(> 0)", "verdict": "convergence"})
    caption = f"Lower and upper bound the {band}. The sign is unclear if it holds zero."
    labels = list(result.parameters[:_MAX_PANELS])
    figure = plots.sensitivity(result, labels)
    estimates = [Table(table, caption), Picture(figure, f"Means and {band}s under each prior.")]
    priors = [Code(f"{name}\n{_format_priors(fit)}") for name, fit in result.fits.items()]
    sections = [Section("Estimates", estimates), Section("The priors", priors)]
    return Page(
        "Prior sensitivity", next(iter(result.fits.values())).model.formula, [lead], sections
    )
