"""`posterity fit`."""

import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.options import (
    AsJson,
    DataArgument,
    FitOptions,
    FormulaText,
    IntervalOptions,
    ModelOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    SamplingOptions,
    TablePath,
    Title,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, print_written_path, serialize_fit
from posterity.cli.time_series import TimeSeriesOptions
from posterity.exceptions import PosterityError

if TYPE_CHECKING:
    from posterity.workflows.result import Fit

SamplerOption = Annotated[
    str, Option(help="A sampler's name, with options if any: 'nuts(target_accept=0.95)'.")
]


@app.command()
@expand_option_groups
def fit(
    data: DataArgument,
    formula: FormulaText,
    *,
    model_options: ModelOptions,
    sampler: SamplerOption = "auto",
    sampling_options: SamplingOptions,
    fit_options: FitOptions,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    title: Title = None,
    time_series_options: TimeSeriesOptions,
    table: TablePath = None,
    save: Annotated[Path | None, Option(help="Save the fit here, as netCDF.")] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Fit a model to a table, check the draws, and print the summary.

    \b
    Example:
      posterity fit data/mtcars.csv 'vs ~ mpg' --family bernoulli \\
          --prior 'coefficients=Laplace(0, 100)' --seed 1 --report mtcars.html
    """
    check_outputs(
        [data, *time_series_options.files], overwrite, report=report, fit=save, tables=[table]
    )
    if title is not None and report is None:
        raise PosterityError("--title heads a report, so add --report FILE.html.")
    report_options = time_series_options.build_report_options(report, read_options)
    model = model_options.build_model(formula, read_options.read_table(data))
    with warnings.catch_warnings():
        # A terminal would show a failed verdict twice.
        if sys.stdout.isatty() and not as_json:
            warnings.filterwarnings("ignore", "Verdict:")
        result = po.fit(model, sampler=sampler, **sampling_options.settings, **vars(fit_options))
    if save:
        result.save(save, overwrite=overwrite)
        print_written_path(save)
    emit_fit(
        result,
        interval_options,
        as_json,
        overwrite,
        report=report,
        table=table,
        title=title,
        **report_options,
    )


def emit_fit(
    result: Fit,
    interval_options: IntervalOptions,
    as_json: bool,
    overwrite: bool,
    **output_options: Any,
) -> None:
    interval_arguments = vars(interval_options)
    content = serialize_fit(result, **interval_arguments)
    emit_result(
        result,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        text=result.text(**interval_arguments),
        frame=content["summary"],
        ok=result.verdict.ok,
        **output_options,
        **interval_arguments,
    )
