"""`posterity summary`, `report`, `predict` and `paths`: the commands that read a saved fit."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.commands.fit import emit_fit
from posterity.cli.options import (
    AsJson,
    IntervalOptions,
    Overwrite,
    ReadOptions,
    SavedFit,
    TablePath,
    Title,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, serialize_verdict
from posterity.cli.time_series import TimeSeriesOptions
from posterity.exceptions import PosterityWarning

if TYPE_CHECKING:
    import pandas as pd

    from posterity.workflows.result import Fit

AheadOption = Annotated[int | None, Option(help="Steps past the last one, for a model over time.")]


@app.command()
@expand_option_groups
def summary(
    fit: SavedFit,
    *,
    interval_options: IntervalOptions,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Print a saved fit's summary and verdict.

    \b
    Example:
      posterity summary fit.nc --prob 0.9 --table summary.csv
    """
    check_outputs([fit], overwrite, tables=[table])
    emit_fit(_load_fit(fit, warn=as_json), interval_options, as_json, overwrite, table=table)


@app.command()
@expand_option_groups
def report(
    fit: SavedFit,
    output: Annotated[
        Path | None,
        Argument(metavar="OUTPUT", help="The HTML file to write; by default FIT, ending in .html."),
    ] = None,
    *,
    title: Title = None,
    time_series_options: TimeSeriesOptions,
    interval_options: IntervalOptions,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Write the report on a saved fit.

    \b
    Example:
      posterity report fit.nc report.html --title 'Engine shape and fuel use'
    """
    if not time_series_options.files:
        read_options.require_unset()
    result = _load_fit(fit, warn=as_json)
    output = output or fit.with_suffix(".html")
    check_outputs([fit, *time_series_options.files], overwrite, report=output)
    emit_result(
        result,
        content={"report": output, "verdict": serialize_verdict(result.verdict)},
        as_json=as_json,
        overwrite=overwrite,
        text=str(result.verdict),
        report=output,
        ok=result.verdict.ok,
        title=title,
        **time_series_options.build_report_options(output, read_options),
        **vars(interval_options),
    )


@app.command()
@expand_option_groups
def predict(
    fit: SavedFit,
    new: Annotated[
        str | None,
        Argument(
            metavar="NEW", help="A table of rows, or - for standard input; by default the fit's."
        ),
    ] = None,
    *,
    ahead: AheadOption = None,
    kind: Annotated[str, Option(help="observation, or mean to leave out noise.")] = "observation",
    new_groups: Annotated[
        bool, Option("--new-groups", help="Allow groups that the fit has not seen.")
    ] = False,
    interval_options: IntervalOptions,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Predict the response for each row, or forecast, from a saved fit.

    The file from --table holds the new rows' own columns as well.

    \b
    Examples:
      posterity predict fit.nc new.csv --table predictions.csv
      posterity predict nile.nc --ahead 10
    """
    check_outputs([fit, new or "-"], overwrite, tables=[table])
    if new is None:
        read_options.require_unset()
    result = _load_fit(fit)
    rows = None if new is None else read_options.read_table(new)
    predicted = result.predict(
        rows, ahead=ahead, kind=kind, new_groups=new_groups, **vars(interval_options)
    )
    frame = predicted
    if rows is not None:
        renamed_columns = {name: f"{name}_given" for name in (*predicted, *predicted.attrs)}
        frame = rows.rename(columns=renamed_columns).join(predicted)
        frame.attrs = predicted.attrs
    _emit_rows(result, "predictions", predicted, frame, table, as_json, overwrite)


@app.command()
@expand_option_groups
def paths(
    fit: SavedFit,
    *,
    ahead: AheadOption = None,
    interval_options: IntervalOptions,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """List each time-varying coefficient of a saved fit at each step.

    \b
    Example:
      posterity paths nile.nc --ahead 10 --table level.csv
    """
    check_outputs([fit], overwrite, tables=[table])
    result = _load_fit(fit)
    frame = result.paths(ahead or 0, **vars(interval_options))
    _emit_rows(result, "paths", frame, frame, table, as_json, overwrite)


def _load_fit(path: Path, warn: bool = True) -> Fit:
    fit = po.load(path)
    if warn and not fit.verdict.ok:
        warnings.warn(str(fit.verdict), PosterityWarning, stacklevel=2)
    return fit


def _emit_rows(
    fit: Fit,
    key: str,
    rows: pd.DataFrame,
    frame: pd.DataFrame,
    table: Path | None,
    as_json: bool,
    overwrite: bool,
) -> None:
    from posterity.diagnostics.intervals import IntervalSpec

    attrs, records = rows.attrs, rows.to_dict("records") if as_json else []
    # The printed table is truncated if the full one is written to a file.
    lines = [
        "" if as_json else rows.to_string(max_rows=20 if table else None),
        f"lower and upper bound the {IntervalSpec(attrs['prob'], attrs['interval'])}.",
        *([f"The event is {attrs['event']}."] if "event" in attrs else []),
    ]
    emit_result(
        fit,
        content={key: records, **attrs, "verdict": serialize_verdict(fit.verdict)},
        as_json=as_json,
        overwrite=overwrite,
        text="\n".join(lines),
        table=table,
        frame=frame,
        ok=fit.verdict.ok,
    )
