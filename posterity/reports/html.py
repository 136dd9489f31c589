"""`po.report`: one self-contained HTML file."""

import base64
import pkgutil
from dataclasses import replace
from functools import cache
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from posterity._utils.atomic_write import OutputKind, check_output, read_head, write_atomically
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, escape_controls
from posterity.reports import pages
from posterity.reports.cells import format_cell, is_numeric_column
from posterity.reports.page import build_page, build_preview
from posterity.reports.pages.time_series import TimeSeriesReport
from posterity.reports.reproduction import build_reproduction_section
from posterity.reports.style import finalize_figure, render_png


def is_report(path: Path) -> bool:
    head = read_head(path).replace(b"\r\n", b"\n").lstrip()
    return head.startswith(b"<!doctype html>") and b'<body>\n<main class="posterity">' in head


REPORT = OutputKind("a posterity report", is_report)


def report(
    result: object,
    path: str | PathLike[str],
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    title: str | None = None,
    events: Any = None,
    forecast: Any = None,
    overwrite: bool = False,
) -> Path:
    """Write a report on a fit, or on the result of an analysis, and return its path.

    Parameters
    ----------
    result
        A fit, or what an analysis such as `po.compare` or `po.compare_exact` returns.
    path
        The HTML file to write. It holds its own figures, and opens offline.
    prob, interval
        The level and kind of the intervals.
    title
        The heading; by default the formula.
    events
        For a model over time: the times to mark, such as ``{"Law": "1983-02-01"}``.
    forecast
        For a model over time: a number of steps, a table of future rows, or tables by scenario.
    overwrite
        Whether to replace an existing file that is not a report.

    Examples
    --------
    >>> po.report(fit, "cars.html", title="Stopping distance and speed")
    """
    target = check_output(path, REPORT, overwrite)
    template = _get_template_environment().get_template("report.html")
    is_marked = events is not None or forecast is not None
    page = build_page(
        TimeSeriesReport(result, events, forecast) if is_marked else result,
        IntervalSpec(prob, interval),
    )
    if title is not None:
        page = replace(page, kind=f"{page.kind}: {page.title}", title=str(title))
    text = template.render(
        page=replace(page, sections=[*page.sections, build_reproduction_section(result, page.call)])
    )
    with write_atomically(target) as draft:
        draft.write_text(escape_controls(text), encoding="utf-8")
    return target


def render_notebook_html(result: object) -> str | None:
    """Return the preview of `result`'s report as HTML, or None if it has no report."""
    template = _get_template_environment().get_template("notebook.html")
    try:
        return escape_controls(template.render(page=build_preview(result, IntervalSpec())))
    except PosterityError:
        return None


@cache
def _get_template_environment() -> Environment:
    for module in pkgutil.iter_modules(pages.__path__, f"{pages.__name__}."):
        import_module(module.name)
    environment = Environment(
        loader=PackageLoader("posterity.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"embedded": _to_data_uri, "cell": format_cell}
    environment.tests["figures"] = is_numeric_column
    return environment


def _to_data_uri(figure: Figure) -> str:
    content = render_png(finalize_figure(figure), dpi=160)
    return f"data:image/png;base64,{base64.b64encode(content).decode()}"
