"""Reports on a proportion, on its test, and on an A/B test."""

from posterity._utils.rounding import format_summary
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.bayes_factor_scale import format_exponential
from posterity.models.proportions.arms import Proportions
from posterity.models.proportions.model import Proportion
from posterity.models.proportions.testing import ProportionTest
from posterity.reports import plots
from posterity.reports.page import (
    Callout,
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
    SAVAGE_DICKEY_CAPTION,
    build_answer_callout,
    build_odds_table,
    format_heading,
)
from posterity.reports.plots.proportions import format_lift

_FUTURE_TRIALS = 20
_ARM_HEADINGS = {"p_best": "P(best)", "p_better": "P(better)"}


def _build_estimate_callout(model: Proportion, band: IntervalSpec) -> Callout:
    row = format_summary(model.summary(**vars(band))).iloc[0]
    after = f"Beta(a={model.posterior.a:.12g}, b={model.posterior.b:.12g})"
    return Callout(
        "answer",
        f"The rate is about {row['mean']}, and lies between {row['lower']} and {row['upper']} "
        f"with probability {100 * band.prob:g}%.",
        [f"The prior is {model.prior}, and the posterior is exactly {after}."],
    )


def _build_posterior_section(model: Proportion, band: IntervalSpec) -> Section:
    table = format_summary(model.summary(**vars(band))).rename(columns={"mle": "MLE", "map": "MAP"})
    caption = "The posterior is the prior times the likelihood, which is scaled to an area of 1."
    return Section(
        "Estimate",
        [
            Table(table.replace("nan", "–"), f"Lower and upper bound the {band}."),
            Picture(plots.proportion(model, **vars(band)), caption),
        ],
    )


def _build_sections(model: Proportion, band: IntervalSpec) -> list[Section]:
    sections = [_build_posterior_section(model, band)]
    if len(model.response) > 1:
        caption = "Each batch's posterior is the next one's prior."
        sections.append(
            Section("Updating", [Picture(plots.updating(model, **vars(band)), caption)])
        )
    caption = "This allows both for chance and for what is still unknown about the rate."
    future = Picture(plots.future_successes(model, _FUTURE_TRIALS), caption)
    return [*sections, Section("Prediction", [future])]


@build_page.register
def _build_proportion_page(model: Proportion, band: IntervalSpec) -> Page:
    lead = [_build_estimate_callout(model, band)]
    return Page("Proportion", model.formula, lead, _build_sections(model, band), model.call())


@build_preview.register
def _build_proportion_preview(model: Proportion, band: IntervalSpec) -> Page:
    return Page(
        "Proportion",
        model.formula,
        [_build_estimate_callout(model, band)],
        [_build_posterior_section(model, band)],
    )


@build_page.register
def _build_test_page(test: ProportionTest, band: IntervalSpec) -> Page:
    model, logs = test.proportion, test.robustness()["log_bf10"]
    caption = (
        f"Under these priors BF10 lies between {format_exponential(logs.min())} and "
        f"{format_exponential(logs.max())}. A very narrow prior around the null can hardly be told "
        "from it."
    )
    sections = [
        Section(
            "Test",
            [Picture(plots.proportion_test(test), SAVAGE_DICKEY_CAPTION), build_odds_table(test)],
        ),
        Section("Robustness", [Picture(plots.robustness(test), caption)]),
    ]
    if len(model.response) > 1:
        caption = "The Bayes factor had the data stopped at each point."
        sections.append(Section("Sequential analysis", [Picture(plots.sequential(test), caption)]))
    call = f"{model.call()}.test({test.value}, alternative={test.side!r})"
    title, lead = (
        f"{model.formula}: is {test.null}?",
        [build_answer_callout(test), _build_estimate_callout(model, band)],
    )
    return Page(
        "Bayesian binomial test", title, lead, sections + _build_sections(model, band), call
    )


@build_page.register
def _build_arms_page(result: Proportions, band: IntervalSpec) -> Page:
    table, base = result.for_reading(band).rename(columns=_ARM_HEADINGS), result.baseline
    rates = Table(
        table.loc[:, :"expected_loss"].rename(columns=format_heading),
        f"Lower and upper bound the {band}. The expected loss is the rate that choosing an arm "
        f"gives up, on average. Each arm has the prior {result.prior}.",
    )
    lifts = table.loc[:, "P(better)":].drop(index=[base])
    shares = lifts.columns[1:]
    lifts[shares] = lifts[shares].map(format_lift)
    against: list[Part] = [
        Table(
            lifts.rename(columns=format_heading),
            f"Each arm's rate against {base}'s, with the {band} of their log ratio.",
        ),
        Picture(plots.lift(result, **vars(band)), f"Right of the line, an arm beats {base}."),
    ]
    why = Text(
        "The probability of being best takes for granted that the rates differ. The Bayes factor "
        "asks whether they do, and a vague prior, which expects large differences, tilts it to no."
    )
    overlap = Picture(
        plots.arms(result), "The more two curves overlap, the less clear their order."
    )
    sections = [
        Section("Rates", [rates, overlap]),
        Section("Lift", against),
        Section(
            "Is there a difference at all?",
            [build_answer_callout(result), why, Text(result.caveat), build_odds_table(result)],
        ),
    ]
    call = f"po.proportions({dict(result.counts)}, po.{result.prior!r}, baseline={base!r})"
    title = f"The rates of {len(result.counts)} arms"
    return Page("A/B test", title, [Callout("answer", result.leader)], sections, call)
