"""The report on `po.fit_many`."""

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import format_count
from posterity.reports import plots
from posterity.reports.page import Callout, Facts, Page, Part, Picture, Section, Table, build_page
from posterity.workflows.batch.result import Fits

_MAX_ROWS = 300
_MAX_PROBLEMS = 30
_MAX_PLOTTED = 12


@build_page.register
def _build_batch_page(result: Fits, band: IntervalSpec) -> Page:
    problems, notes = result.remarks(_MAX_PROBLEMS)
    lead: list[Part] = [Callout("good" if result.ok else "bad", result.headline, problems)]
    lead += [Callout("note", "Worth knowing", notes)] if notes else []

    labels = result.labels
    figure = plots.many(result, labels[:_MAX_PLOTTED], prob=band.prob, interval=band.interval)
    caption = f"Each fit's posterior mean and {band}. No fit borrows from another."
    if len(labels) > _MAX_PLOTTED:
        caption += f" The first {_MAX_PLOTTED} of {len(labels):,} parameters are shown."
    table, about_table = result.for_reading(band, _MAX_ROWS)
    sections = [
        Section("Estimates", [Picture(figure, caption)]),
        Section("Summary", [Table(table.set_index(table.columns[0]), about_table)]),
        Section("What was fitted", [Facts(result.facts())]),
    ]
    if result.formula:
        return Page(f"A fit for each {' and '.join(result.by)}", result.formula, lead, sections)
    return Page("Many fits", format_count(len(result), "model"), lead, sections)
