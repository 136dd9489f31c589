"""The report on `po.diagnose`, and the extra diagnostics in the report on a failed fit."""

import pandas as pd

from posterity._utils.rounding import format_summary
from posterity.diagnostics.diagnosis import Diagnosis
from posterity.diagnostics.intervals import IntervalSpec
from posterity.diagnostics.stationarity import MIN_DRAWS
from posterity.reports import plots
from posterity.reports.page import (
    Facts,
    Page,
    Part,
    Picture,
    Section,
    Table,
    build_page,
    build_preview,
)
from posterity.reports.pages.fit import build_verdict_parts, register_fit_section
from posterity.workflows.result import Fit

_MAX_PLOTTED = 12
_MAX_LISTED = 200
_CAPTIONS = {
    "trace": "Each chain's draws in order. Sound chains overlap in one level band.",
    "rank": "How far each chain's ranks are from even. Sound chains stay in the grey band.",
    "density": "Each chain's own density. Sound chains give the same curve.",
    "running_mean": "Each chain's mean so far. Sound chains close in on one value.",
    "autocorrelation": "Autocorrelation. The sooner it falls to the grey band, the better.",
    "ess_growth": "ESS as draws are added. If it does not grow in proportion, more may not help.",
    "pairs": "Draws of each pair. Look for ridges, funnels, separate clouds and divergences.",
}


@build_preview.register
def _build_diagnosis_preview(result: Diagnosis, band: IntervalSpec) -> Page:
    parts = [*build_verdict_parts(result), Table(result.table)]
    return Page("Convergence", result.source or "Markov chains", parts, [])


@build_page.register
def _build_diagnosis_page(result: Diagnosis, band: IntervalSpec) -> Page:
    top, labels = _build_diagnosis_preview(result, band), result.worst(_MAX_LISTED)
    caption = f"lower and upper bound the {band}.{_format_truncation_note(labels, result)}"
    summary = format_summary(result.summary(band.prob, band.interval).loc[labels])
    sections = [
        Section("Parameters", [Facts(result.facts()), Table(summary, caption)]),
        Section("Chains", _build_pictures(result, list(_CAPTIONS))),
    ]
    if result.chains.values.shape[1] >= MIN_DRAWS:
        sections.append(Section("Stationarity", [_build_stationarity_table(result)]))
    return Page(top.kind, top.title, top.lead, sections)


@register_fit_section(72)
def _build_failure_section(fit: Fit, band: IntervalSpec) -> Section | None:
    """Return the extra diagnostics, or None if the verdict is ok."""
    if (result := fit.sampling_verdict).status != "failed":
        return None
    parts = _build_pictures(result, ["rank", "running_mean", "ess_growth", "pairs"])
    is_long = fit.settings.draws >= MIN_DRAWS
    return Section(
        "Where the chains went wrong",
        [*parts, _build_stationarity_table(result)] if is_long else parts,
    )


def _build_pictures(result: Diagnosis, names: list[str]) -> list[Part]:
    def build_picture(name: str) -> Picture:
        labels = result.worst(5 if name == "pairs" else _MAX_PLOTTED)
        figure = getattr(plots, name)(result, labels)
        return Picture(figure, _CAPTIONS[name] + _format_truncation_note(labels, result))

    return [build_picture(name) for name in names if name != "pairs" or len(result.statistics) > 1]


def _format_truncation_note(labels: list[str], result: Diagnosis) -> str:
    total = len(result.statistics)
    return f" Shown are the {len(labels)} worst of {total:,} parameters." * (len(labels) < total)


def _build_stationarity_table(result: Diagnosis) -> Table:
    labels = result.worst(_MAX_LISTED)
    tests = result.stationarity(labels)
    by_label = tests.assign(size=tests["geweke_z"].abs()).groupby("parameter", sort=False)
    chains = len(result.chains.values)
    columns = {
        "largest Geweke |z|": by_label["size"].max().round(1),
        "stationary chains": by_label["stationary"].sum().map(lambda n: f"{n} of {chains}"),
        "latest start": by_label["start"].max(),
    }
    caption = (
        "Geweke compares the first tenth of a chain with its last half. Heidelberger and Welch's "
        "test drops tenths until the rest looks stationary. Each fails one sound chain in twenty, "
        f"so the verdict does not rest on them.{_format_truncation_note(labels, result)}"
    )
    return Table(pd.DataFrame(columns).rename_axis(None), caption)
