"""The report on a comparison of samplers."""

from posterity.analysis.checking.sampler_comparison import SamplerComparison
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports import plots
from posterity.reports.page import (
    Callout,
    Page,
    Part,
    Picture,
    Section,
    Table,
    build_page,
    build_preview,
)
from posterity.reports.pages.fit import select_plotted_labels

_HEADINGS = {
    "setup_seconds": "set-up",
    "ess_bulk": "bulk ESS",
    "ess_tail": "tail ESS",
    "ess_per_second": "ESS/s",
    "r_hat": "R-hat",
    "exact_z": "z",
    "exact_error": "error",
}


@build_preview.register
def _build_samplers_preview(result: SamplerComparison, band: IntervalSpec) -> Page:
    title = next(iter(result.fits.values())).facts().get("Formula", "A PyMC model")
    caption = (
        "ESS and R-hat are those of the worst parameter. Seconds cover warm-up, draws and checks; "
        "loading and compiling are under set-up."
    )
    if "exact_z" in result.table:
        caption += (
            " z is the largest distance from the closed form, in Monte Carlo standard errors, and "
            "error is the largest error of a median, in posterior sds."
        )
    table = result.for_reading().drop(columns="exact_ok", errors="ignore").rename(columns=_HEADINGS)
    lead = Callout("answer" if result.trusted else "bad", result.headline, result.remarks)
    return Page("Samplers compared", title, [lead, Table(table, caption)], [])


@build_page.register
def _build_samplers_page(result: SamplerComparison, band: IntervalSpec) -> Page:
    top, first = _build_samplers_preview(result, band), next(iter(result.fits.values()))
    labels, remark = select_plotted_labels(first)
    speed = "Effective draws per second. The figure of a sampler that failed is itself in doubt."
    overlay = f"Each sampler's estimate of each posterior. Sound samplers agree.{remark}"
    sections = [
        Section("Speed", [Picture(plots.sampler_speeds(result), speed)]),
        Section("Posteriors", [Picture(plots.samplers(result, labels), overlay)]),
    ]
    if len(labels) > 1:
        causes = (fit.verdict.causes for fit in result.fits.values())
        x, y, *_ = next((cause.ridge for cause in causes if cause and cause.ridge), labels)
        caption = "The first steps of one chain, over all draws. A good sampler soon covers them."
        parts: list[Part] = [Picture(plots.sampler_steps(result, x, y), caption)]
        sections.append(Section("How they move", parts))
    return Page(top.kind, top.title, top.lead, sections)
