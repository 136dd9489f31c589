"""The reports on scored scenarios, and on many targets."""

from posterity.analysis.scenarios.result import Scores, format_score_table
from posterity.analysis.scenarios.targets import Targets
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import format_count, format_list
from posterity.reports import plots
from posterity.reports.page import (
    Callout,
    Facts,
    Page,
    Part,
    Picture,
    Section,
    Table,
    build_page,
    build_preview,
)

_MAX_LISTED = 15
_MAX_PLOTTED = 12


@build_preview.register
def _build_scores_preview(scores: Scores, band: IntervalSpec) -> Page:
    ranking = Section("Ranking", [_build_ranking_table(scores, 10)])
    return Page("Scenario scores", _format_title(scores), _build_lead(scores), [ranking])


@build_page.register
def _build_scores_page(scores: Scores, band: IntervalSpec) -> Page:
    caption = "A scenario 3 below another makes the observations 20 times less likely."
    parts = [Picture(plots.scores(scores), caption), _build_ranking_table(scores, _MAX_LISTED)]
    sections = [Section("Ranking", parts)]
    if scores.attributes is not None:
        sections.append(Section("What the weights say", _build_attribute_parts(scores, band)))
    if scores.grid is not None:
        caption = "The summed weight of the scenarios that lie in each cell."
        sections.append(Section("Where", [Picture(plots.cube_slices(scores.grid), caption)]))
    if len(scores.fits) > 1:
        caption = (
            "Each fit alone. Spread is its best log likelihood less its median, effective the "
            "number of scenarios that it leaves, and dissent how far it puts the overall best "
            "below its own."
        )
        sections.append(Section("Which fits tell scenarios apart", [Table(scores.by_fit, caption)]))
    sections.append(Section("What was scored", [Facts(scores.facts())]))
    return Page(
        "Scenario scores", _format_title(scores), _build_lead(scores), sections, scores.call
    )


def _format_title(scores: Scores) -> str:
    return f"{format_count(len(scores.parts), 'scenario')} against {format_list(scores.fits, 4)}"


def _build_lead(scores: Scores) -> list[Part]:
    facts = scores.facts()
    lines = [f"Scenarios: {facts['Scenarios']}.", "Weights compare these scenarios, and no others."]
    parts: list[Part] = [Callout("answer", f"The best scenario is {facts['Best']}", lines)]
    if scores.warning:
        parts.append(Callout("bad", "One scenario takes all the weight", [scores.warning]))
    return parts + ([Callout("note", "Notes", scores.notes)] if scores.notes else [])


def _build_ranking_table(scores: Scores, count: int) -> Table:
    caption = "Weights sum to 1, and relative is 1000 for the best. Errors are on the fitted scale."
    return Table(format_score_table(scores.ranked.head(count)), caption)


def _build_attribute_parts(scores: Scores, band: IntervalSpec) -> list[Part]:
    names = [str(name) for name in scores.attributes.columns[:_MAX_PLOTTED]]
    caption = f"Weighted over the scenarios. Lower and upper bound the {band}."
    figure = plots.attributes(scores, scores.attributes, names)
    return [
        Table(scores.summary(scores.attributes, band.prob, band.interval), caption),
        Picture(figure, "Where weighting narrows an attribute, the observations tell about it."),
    ]


@build_page.register
def _build_targets_page(targets: Targets, band: IntervalSpec) -> Page:
    table = targets.table
    best = table["mse_ratio"].idxmin()
    explained = 1 - table["mse_ratio"].min()
    heading = f"The terms fit {best} best, and explain {explained:.0%} of its variance"
    lead = [Callout("answer", heading)]
    if not table["ok"].all():
        lead.append(
            Callout("bad", f"The fit of {format_list(table.index[~table['ok']])} is not ok")
        )
    lead += [Callout("note", "Notes", targets.notes)] if targets.notes else []
    figure = plots.targets(targets, list(targets)[:_MAX_PLOTTED])
    caption = "Errors are on the fitted rows. A ratio of 1 is no better than the mean alone."
    sections = [
        Section("Targets", [Table(table, caption)]),
        Section("Observed against fitted", [Picture(figure, "A perfect fit lies on the line.")]),
    ]
    if len(outliers := targets.outliers):
        worst = outliers.sort_values("z", key=abs, ascending=False).head(_MAX_LISTED)
        caption = f"The {len(worst)} furthest of {len(outliers):,}. z is in robust sds."
        sections.append(Section("Outlying rows", [Table(worst, caption)]))
    return Page("Many targets", format_list(targets), lead, sections)
