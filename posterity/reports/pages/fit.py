"""The report on one fit."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from posterity._utils.rounding import format_summary
from posterity.analysis.effects.findings import describe_findings
from posterity.diagnostics.intervals import IntervalSpec
from posterity.diagnostics.verdict import Verdict
from posterity.models.model import Model
from posterity.reports import plots
from posterity.reports.page import (
    Callout,
    Code,
    Facts,
    Page,
    Part,
    Picture,
    Section,
    Table,
    Text,
    build_page,
    build_preview,
)
from posterity.workflows.paths import describe_initial_values
from posterity.workflows.result import Fit

type SectionBuilder = Callable[[Fit, IntervalSpec], Section | None]

MAX_PLOTTED = 24
_MAX_LISTED = 500
_SECTIONS: dict[SectionBuilder, int] = {}
_HEADINGS = {
    "mcse_mean": "MC error",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "r_hat": "R-hat",
}


def register_fit_section(position: int) -> Callable[[SectionBuilder], SectionBuilder]:
    """Add a section to every fit's report. The function gives None where it does not apply."""

    def register(maker: SectionBuilder) -> SectionBuilder:
        _SECTIONS[maker] = position
        return maker

    return register


@build_page.register
def build_fit_page(
    fit: Fit, band: IntervalSpec, instead: Mapping[Any, SectionBuilder] | None = None
) -> Page:
    """Build a fit's page. `instead` maps a section builder to its replacement."""
    makers = sorted(_SECTIONS, key=_SECTIONS.__getitem__)
    made = ((instead or {}).get(maker, maker)(fit, band) for maker in makers)
    sections = [section for section in made if section]
    verdict, *notes = build_verdict_parts(fit.verdict)
    # A check of the model that fails must not wait on the fifth page.
    openings = (section.parts[0] for section in sections if section.parts)
    failures = [
        part for part in openings if isinstance(part, Callout) and part.tone in ("bad", "note")
    ]
    lead = [verdict, *_build_warning_parts(fit), *failures, *_build_answer_parts(fit, band), *notes]
    return Page("Bayesian fit", _format_title(fit), lead, sections)


def _build_warning_parts(fit: Fit) -> list[Part]:
    messages = fit.model_warnings
    return [Callout("bad", "The model conflicts with the data.", messages)] if messages else []


def _build_answer_parts(fit: Fit, band: IntervalSpec) -> list[Part]:
    heading = "What the model finds" if fit.verdict.ok else "What the model suggests so far"
    if isinstance(fit.model, Model) and len(fit.model.design.formula.predictor_columns) > 1:
        heading += ", with its other terms held fixed"
    if len(fit.headline) < len(fit.labels):
        heading += ", with group effects at zero"
    sentences = describe_findings(fit, band)
    return [Callout("answer", heading, sentences)] if sentences else []


@build_preview.register
def _build_fit_preview(fit: Fit, band: IntervalSpec) -> Page:
    facts = {heading: fact for heading, fact in fit.facts().items() if heading != "Formula"}
    parts = [
        Facts(facts),
        _build_summary_table(fit, band, fit.headline),
        *build_verdict_parts(fit.verdict),
    ]
    return Page("Bayesian fit", _format_title(fit), [*parts, *_build_warning_parts(fit)], [])


@build_preview.register
def _build_model_preview(model: Model, band: IntervalSpec) -> Page:
    notes = [Callout("note", "Keep in mind", model.notes)] if model.notes else []
    return Page("Model, not yet fitted", model.formula, [*_build_model_parts(model), *notes], [])


def _format_title(fit: Fit) -> str:
    facts = fit.facts()
    return facts.get("Formula") or facts["Model"][0].upper() + facts["Model"][1:]


def build_verdict_parts(verdict: Verdict) -> list[Part]:
    heading = f"Convergence: {verdict.status}. {verdict.headline}"
    lines = [*verdict.problems, *(f"Next: {advice}" for advice in verdict.advice)]
    notes = [Callout("note", "Keep in mind", verdict.notes)] if verdict.notes else []
    return [Callout("good" if verdict.ok else "bad", heading, lines), *notes]


def select_plotted_labels(fit: Fit) -> tuple[list[str], str]:
    """Return the labels to plot, failed ones first, and a remark if some are omitted."""
    at_fault = [label for check in fit.verdict.checks if not check.passed for label in check.labels]
    return _limit_labels(fit, [*at_fault, *fit.headline])


def _limit_labels(fit: Fit, requested: Sequence[str]) -> tuple[list[str], str]:
    selected = set(list(dict.fromkeys(requested))[:MAX_PLOTTED])
    labels = [label for label in fit.labels if label in selected]
    remark = f" Shown are {len(labels)} of {len(fit.labels):,} parameters."
    return labels, remark * (len(labels) < len(fit.labels))


def _build_summary_table(fit: Fit, band: IntervalSpec, labels: Sequence[str]) -> Table:
    summary, facts = fit.summary(band.prob, band.interval).loc[list(labels)], fit.facts()
    caption = (
        f"Lower and upper bound the {band}: given the model and its priors, each parameter lies "
        f"between them with probability {100 * band.prob:g}%."
    )
    if "Event" in facts:
        caption += f" The model is for the probability that {facts['Event']}."
    if isinstance(fit.model, Model) and fit.model.family.link != "identity":
        caption += f" Coefficients are on the {fit.model.family.link} scale."
    caption = " ".join([caption, *describe_initial_values(fit.model, labels)])
    if len(summary) > _MAX_LISTED:
        caption += f" Listed are the first {_MAX_LISTED} of {len(summary):,} parameters."
    return Table(format_summary(summary.head(_MAX_LISTED)).rename(columns=_HEADINGS), caption)


@register_fit_section(10)
def _build_estimates_section(fit: Fit, band: IntervalSpec) -> Section:
    labels, remark = _limit_labels(fit, fit.headline)
    figure = plots.posterior(fit, labels, prob=band.prob, interval=band.interval)
    picture = Picture(figure, f"The posterior of each parameter, with its {band} shaded.{remark}")
    return Section("Estimates", [_build_summary_table(fit, band, fit.headline), picture])


@register_fit_section(90)
def _build_group_effects_section(fit: Fit, band: IntervalSpec) -> Section | None:
    shown = set(fit.headline)
    rest = [label for label in fit.labels if label not in shown]
    return Section("Each group's effect", [_build_summary_table(fit, band, rest)]) if rest else None


@register_fit_section(50)
def _build_model_section(fit: Fit, band: IntervalSpec) -> Section | None:
    is_ours = hasattr(fit.model, "prior_lines")
    return Section("Model and priors", _build_model_parts(fit.model)) if is_ours else None


def _build_model_parts(model: Any) -> list[Part]:
    priors = model.prior_lines()
    width = max(len(label) for label, _ in priors)
    scaled = " Defaults were scaled from the data." if getattr(model, "defaulted", None) else ""
    return [
        Facts(model.facts()),
        Code("\n".join(model.format_equations())),
        Text(f"Priors are in the data's own units.{scaled}"),
        Code("\n".join(f"{label:<{width}} {prior}" for label, prior in priors)),
    ]


@register_fit_section(70)
def _build_convergence_section(fit: Fit, band: IntervalSpec) -> Section:
    labels, remark = select_plotted_labels(fit)
    caption = (
        "R-hat compares the chains with each other. ESS is the number of independent draws that "
        "they are worth, in the middle of the posterior and in its tails."
    )
    trace = f"Each chain's draws in order. Sound chains overlap in one level band.{remark}"
    lagged = (
        f"Autocorrelation of each chain. The sooner it falls to the grey band, the better.{remark}"
    )
    return Section(
        "Convergence",
        [
            Table(fit.verdict.table, caption),
            Picture(plots.trace(fit, labels), trace),
            Picture(plots.autocorrelation(fit, labels), lagged),
        ],
    )
