"""Reports on Bayes factors and on hypotheses about a parameter."""

from dataclasses import replace

import pandas as pd

from posterity.analysis.checking.predictive_checks import PredictiveCheck
from posterity.analysis.evidence.bayes_factors import BayesFactor, FittedEvidence
from posterity.analysis.hypotheses.equivalence import Equivalence
from posterity.analysis.hypotheses.hypothesis import Hypothesis
from posterity.analysis.sensitivity.prior_variants import Sensitivity
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.bayes_factor_scale import WeightOfEvidence, format_exponential
from posterity.reports import plots
from posterity.reports.page import Callout, Page, Part, Picture, Section, Table, Text, build_page
from posterity.reports.pages.fit import build_verdict_parts

SAVAGE_DICKEY_CAPTION = "The prior's height at the null, over the posterior's, is the Bayes factor."
_PRIOR_ODDS = {"1 to 9": 1 / 9, "even": 1.0, "9 to 1": 9.0}


def apply_interval_spec[T: (Equivalence, PredictiveCheck, Sensitivity)](
    result: T, asked: IntervalSpec
) -> T:
    """Return the result with the report's interval, if that is not the default one."""
    return result if asked == IntervalSpec() else replace(result, band=asked)


def build_answer_callout(result: WeightOfEvidence) -> Callout:
    return Callout("answer", result.headline, [result.figures])


def _format_probability(chance: float) -> str:
    """Format a probability without rounding it to 0 or 1."""
    return (
        "under 0.0001" if chance < 1e-4 else "over 0.9999" if chance > 0.9999 else f"{chance:.4f}"
    )


def build_odds_table(result: WeightOfEvidence) -> Table:
    chances = [
        _format_probability(result.posterior_probability(odds)) for odds in _PRIOR_ODDS.values()
    ]
    rows = {
        "odds after": [
            format_exponential(result.log_posterior_odds(odds)) for odds in _PRIOR_ODDS.values()
        ],
        "probability after": chances,
    }
    caption = (
        f"The odds on {result.alternative} against {result.null}, after the data, for a reader who "
        "held each of these odds before."
    )
    return Table(pd.DataFrame(rows, list(_PRIOR_ODDS)), caption)


def build_prior_width_parts(result: FittedEvidence) -> list[Part]:
    if not result.sensitive_labels:
        return []
    caption = (
        "A wider prior spreads a model's bets, which costs it evidence. The large point is for "
        "the priors in force."
    )
    return [Picture(plots.prior_width(result), caption)]


def _build_lead(result: FittedEvidence) -> list[Part]:
    remarks = result.remarks
    return [
        build_answer_callout(result),
        *[Callout("note", "Keep in mind", remarks)] * bool(remarks),
    ]


def _build_odds_and_width_sections(result: FittedEvidence) -> list[Section]:
    widths = build_prior_width_parts(result)
    odds = Section("Prior and posterior odds", [build_odds_table(result)])
    return [odds, *[Section("The priors' width", widths)] * bool(widths)]


@build_page.register
def _build_bayes_factor_page(result: BayesFactor, band: IntervalSpec) -> Page:
    caption = "The probabilities hold if one of the two is true, and both were equally likely."
    table = result.table.round({"log_evidence": 3}).astype({"log_evidence": str})
    sections = [
        Section("Evidence", [Table(table.rename(columns=format_heading), caption)]),
        *_build_odds_and_width_sections(result),
    ]
    title = f"{result.alternative} against {result.null}"
    return Page("Bayes factor", title, _build_lead(result), sections, "po.bayes_factor(fit1, fit0)")


@build_page.register
def _build_hypothesis_page(result: Hypothesis, band: IntervalSpec) -> Page:
    claim = result.claim
    caption = (
        SAVAGE_DICKEY_CAPTION
        if claim.is_point
        else "The Bayes factor is the change in the odds on the null."
    )
    parts: list[Part] = [Picture(plots.hypothesis(result), caption)]
    if not claim.is_point:
        parts.append(Table(result.table, "Each range's probability under the model's own prior."))
    null = (
        claim.null[0]
        if claim.is_point
        else tuple(e if abs(e) < 1e308 else None for e in claim.null)
    )
    call = f"po.hypothesis(fit, {claim.label!r}, {null}, alternative={claim.alternative!r})"
    sections = [Section("Prior and posterior", parts), *_build_odds_and_width_sections(result)]
    return Page(
        "Hypothesis",
        f"{result.alternative} against {result.null}",
        _build_lead(result),
        sections,
        call,
    )


@build_page.register
def _build_equivalence_page(result: Equivalence, band: IntervalSpec) -> Page:
    band = (result := apply_interval_spec(result, band)).band
    words = Text(
        f"An effect is negligible if its {band} lies within the range, and matters if that lies "
        "wholly outside it."
    )
    parts = [words, Table(result.table.rename(columns=format_heading))]
    time = "" if result.time is None else f", time={result.time!r}"
    options = f"{time}, prob={band.prob}, interval={band.interval!r}"
    call = f"po.equivalence(fit, {dict(result.ranges)}{options})"
    title, lead = (
        result.fit.facts().get("Formula", "A model"),
        build_verdict_parts(result.fit.verdict),
    )
    return Page("Equivalence", title, lead, [Section("Effects and their ranges", parts)], call)


def format_heading(name: str) -> str:
    return name.replace("_", " ")
