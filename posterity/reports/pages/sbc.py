"""The report on simulation-based calibration."""

from posterity.analysis.checking.sbc import RankCheck
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports import plots
from posterity.reports.page import Callout, Page, Picture, Section, Table, build_page
from posterity.reports.pages.fit import MAX_PLOTTED

_HEADINGS = {"mean_rank": "mean rank", "in_90": "in the 90% interval", "p_value": "p-value"}


@build_page.register
def _build_sbc_page(result: RankCheck, band: IntervalSpec) -> Page:
    table = result.table
    worst = set(table["p_value"].nsmallest(MAX_PLOTTED).index)
    labels = [label for label in table.index if label in worst]
    lines = [*result.problems, *result.notes]
    lead = Callout("good" if result.ok else "bad", result.headline, lines)
    caption = (
        "Each simulation draws parameters from the priors and data from the model, then fits them. "
        "For a right sampler the mean rank of the truth is 0.5, and 90% intervals hold it 90% of "
        f"the time. The seed was {result.seed}."
    )
    shapes = "A U means draws that are too narrow, a hump too wide, and a slope a bias."
    tested = "The cumulative share of ranks, less the uniform's. It must stay within the band."
    pictures = [
        Picture(plots.sbc(result, labels), tested),
        Picture(plots.sbc(result, labels, kind="histogram"), shapes),
    ]
    sections = [
        Section("Ranks", [Table(table.round(3).rename(columns=_HEADINGS), caption), *pictures])
    ]
    return Page("Simulation-based calibration", result.title, [lead], sections)
