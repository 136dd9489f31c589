"""Report sections and pages for time series models."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from posterity.analysis.effects.derived import compute_forecast_totals
from posterity.analysis.forecasting import series
from posterity.analysis.forecasting.leave_future_out import LeaveFutureOut
from posterity.analysis.forecasting.residuals import Residuals, check_residuals
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError
from posterity.models.expectation import build_expectation
from posterity.models.walks import WalkRegression
from posterity.reports import plots
from posterity.reports.page import Callout, Page, Part, Picture, Section, Table, build_page
from posterity.reports.pages.fit import (
    MAX_PLOTTED,
    build_fit_page,
    build_verdict_parts,
    register_fit_section,
)
from posterity.reports.plots.time_axis import Events
from posterity.workflows.counterfactual import Counterfactual
from posterity.workflows.result import Fit

_MAX_DEFAULT_HORIZON = 30
_MAX_TWIN_PLOTS = 2


@dataclass(frozen=True, eq=False)
class TimeSeriesReport:
    """A result with the options of `po.report` that concern time."""

    result: Any
    events: Events
    forecast: Any

    @property
    def fit(self) -> Any:
        return getattr(self.result, "fit", self.result)


@build_page.register
def _build_time_series_page(marked: TimeSeriesReport, band: IntervalSpec) -> Page:
    result, events = marked.result, marked.events
    if isinstance(result, Counterfactual) and marked.forecast is None:
        return _build_counterfactual_page(result, band, events)
    if not isinstance(result, Fit):
        raise PosterityError("events and forecast are for the report on a fit over time.")
    series.require_time_index(result, "A report with events or a forecast")
    makers: list[Any] = [
        _build_paths_section,
        _build_series_section,
        _build_residual_section,
        _build_forecast_section,
    ]
    instead: dict[Any, Any] = {maker: partial(maker, events=events) for maker in makers}
    instead[_build_forecast_section] = partial(
        instead[_build_forecast_section], future=marked.forecast
    )
    return build_fit_page(result, band, instead)


def _get_time_index(fit: Fit) -> Any:
    return getattr(getattr(fit.model, "design", None), "time_index", None)


@register_fit_section(5)
def _build_paths_section(fit: Fit, band: IntervalSpec, events: Events = None) -> Section | None:
    if not isinstance(fit.model, WalkRegression):
        return None
    figure = plots.paths(fit, fit.model.walks[:MAX_PLOTTED], events=events, **vars(band))
    caption = f"Each drifting coefficient at each step, with its {band}."
    return Section("Coefficients over time", [Picture(figure, caption)])


@register_fit_section(20)
def _build_series_section(fit: Fit, band: IntervalSpec, events: Events = None) -> Section | None:
    if (clock := _get_time_index(fit)) is None or not len(fit.model.response):
        return None
    design = fit.model.design
    parts = [
        Picture(
            plots.fitted(fit, events=events, **vars(band)),
            f"The observations, their fitted mean, and the {band} for an observation.",
        ),
        Picture(
            plots.replicates(fit, events=events),
            "Series simulated from the fit. The observed one should look like one of them.",
        ),
    ]
    numbers = design.table.select_dtypes("number").columns
    response = design.formula.response_columns[0]
    columns = dict.fromkeys([*design.formula.current_columns, *design.formula.lagged_columns])
    covariates = [c for c in columns if c in numbers and c not in (clock.column, response)]
    for name in covariates[: _MAX_TWIN_PLOTS * (response in numbers)]:
        time = clock.column or ("time" if clock.is_dated else "step")
        table = design.table.assign(**{time: clock.frequency.to_times(clock.steps.clip(0))})
        figure = plots.twin(table[clock.steps >= 0], response, name, time=time, events=events)
        parts.append(Picture(figure, f"{response} and {name}, each on its own axis."))
    return Section("Fitted against observed", parts)


@register_fit_section(22)
def _build_forecast_section(
    fit: Fit, band: IntervalSpec, events: Events = None, future: Any = None
) -> Section | None:
    if (clock := _get_time_index(fit)) is None:
        return None
    if future is None:
        formula = fit.model.design.formula
        if formula.current_columns or formula.lagged_columns or not len(fit.model.response):
            return None
        future = min(clock.step_count // 10 + 1, _MAX_DEFAULT_HORIZON)
    figure = plots.forecast(fit, future, events=events, **vars(band))
    parts: list[Part] = [Picture(figure, "The recent past, then the forecast of each observation.")]
    expectation = build_expectation(fit.model, fit.values, "original")
    if expectation.undefined_reason is None:
        name = expectation.transform.name
        caption = f"The sum of {name} over the forecast, from joint draws, with its {band}."
        parts.append(Table(compute_forecast_totals(fit, future, band), caption))
    return Section("Forecast", parts)


@register_fit_section(24)
def _build_residual_section(fit: Fit, band: IntervalSpec, events: Events = None) -> Section | None:
    if not isinstance(fit.model, WalkRegression):
        return None
    result = check_residuals(fit)
    return Section(
        "What the model misses",
        [build_residual_callout(result), *_build_residual_parts(result, events)],
    )


def build_residual_callout(result: Residuals) -> Callout:
    tone = "good" if result.ok else "note" if result.table.empty else "bad"
    return Callout(tone, result.headline, result.problems)


def _build_residual_parts(result: Residuals, events: Events = None) -> list[Part]:
    if result.table.empty:
        return []
    table = result.table.rename(columns={"p_value": "p-value", "passed": "result"})
    table["result"] = table["result"].map({True: "passed", False: "failed"})
    caption = (
        "Each response against its prediction from the rows before it. If the model is right, "
        "95% of the points and bars lie in the grey, and the last panel is a straight line."
    )
    return [Picture(plots.residuals(result, events=events), caption), Table(table)]


@build_page.register
def _build_residuals_page(result: Residuals, band: IntervalSpec) -> Page:
    sections = [Section("Residuals", _build_residual_parts(result))]
    title = result.fit.model.formula
    return Page(
        "Residual checks",
        title,
        [build_residual_callout(result)],
        sections,
        "po.check_residuals(fit)",
    )


@build_page.register
def _build_leave_future_out_page(result: LeaveFutureOut, band: IntervalSpec) -> Page:
    worst = result.pointwise.nsmallest(10).to_frame("log density").rename_axis("row")
    parts = [Table(result.table, "Higher is better."), Table(worst, "The worst predicted rows.")]
    lead = [Callout("answer", str(result))]
    return Page("Leave-future-out", result.fit.model.formula, lead, [Section("Scores", parts)])


@build_page.register
def _build_counterfactual_page(
    result: Counterfactual, band: IntervalSpec, events: Events = None
) -> Page:
    caveat = (
        "This is what the model implies with every coefficient and path held as fitted. It is a "
        "causal effect only if nothing outside the model changed along with the covariate."
    )
    caption = f"Expected responses in both worlds, and their difference, with the {result.band}."
    parts = [
        Picture(plots.counterfactual(result, events=events), caption),
        Table(pd.DataFrame([result.total]), "The difference summed over all rows."),
    ]
    lead = [Callout("answer", str(result), [caveat]), *build_verdict_parts(result.fit.verdict)]
    return Page(
        "Counterfactual", result.fit.model.formula, lead, [Section("The difference", parts)]
    )
