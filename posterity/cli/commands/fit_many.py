"""`posterity fit-many`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.commands.fit import SamplerOption
from posterity.cli.options import (
    AsJson,
    DataArgument,
    FormulaText,
    IntervalOptions,
    ModelOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    SamplingOptions,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, print_written_path
from posterity.cli.workers import ExecutorOptions


@app.command()
@expand_option_groups
def fit_many(
    data: DataArgument,
    formula: FormulaText,
    *,
    by: Annotated[
        list[str], Option(metavar="COLUMN", help="Its values name the groups. Repeat for more.")
    ],
    model_options: ModelOptions,
    sampler: SamplerOption = "auto",
    sampling_options: SamplingOptions,
    interval_options: IntervalOptions,
    executor_options: ExecutorOptions,
    save: Annotated[
        Path | None,
        Option(
            metavar="DIRECTORY", help="Save each fit here as it ends, and resume from those here."
        ),
    ] = None,
    report: ReportPath = None,
    table: TablePath = None,
    verdicts: Annotated[
        Path | None, Option(help="Write each fit's verdict here, as .csv or .md.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Fit one model to each group of a table's rows.

    \b
    Example:
      posterity fit-many data/mtcars.csv 'mpg ~ wt' --by cyl --seed 1 \\
          --workers 2 --save fits --table summary.csv
    """
    check_outputs([data], overwrite, report=report, tables=[table, verdicts], directory=save)
    rows, options = read_options.read_table(data), model_options.options | sampling_options.settings
    with executor_options.open_executor() as executor:
        fits = po.fit_many(
            formula,
            rows,
            by,
            sampler=sampler,
            executor=executor,
            save=save,
            overwrite=overwrite,
            **options,
        )
    if verdicts:
        po.export(fits.verdicts, verdicts, overwrite=overwrite)
        print_written_path(verdicts)
    interval_arguments = vars(interval_options)
    summary = fits.summary(**interval_arguments)
    content = {
        "summary": summary.to_dict("records"),
        **interval_arguments,
        "ok": fits.ok,
        "verdicts": fits.verdicts.to_dict("records"),
        "notes": fits.notes,
        "seed": fits.seed,
        "facts": fits.facts(),
    }
    emit_result(
        fits,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        text=fits.text(**interval_arguments),
        report=report,
        table=table,
        frame=summary,
        ok=fits.ok,
        **interval_arguments,
    )
