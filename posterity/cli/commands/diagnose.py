"""`posterity diagnose`."""

from typing import Annotated

from typer import Argument, Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.options import (
    AsJson,
    IntervalOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, serialize_verdict

_MAX_LISTED_PARAMETERS = 30


@app.command()
@expand_option_groups
def diagnose(
    files: Annotated[
        list[str],
        Argument(help="A saved fit, ArviZ netCDF, CmdStan's CSV files, or a wide or long table."),
    ],
    *,
    parameter: Annotated[
        list[str] | None, Option(help="Judge only this parameter or variable; may be repeated.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Leave this one out; may be repeated.")] = None,
    burn_in: Annotated[int, Option(help="Draws to drop from the start of each chain.")] = 0,
    max_treedepth: Annotated[
        int | None, Option(help="The limit on tree depth that NUTS ran with, if not recorded.")
    ] = None,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Check any program's chains for convergence, and say what to do next.

    A wide table has the columns chain and draw, and one for each parameter. A long one has
    Iteration, Chain, Parameter and value.

    \b
    Example:
      posterity diagnose output_1.csv output_2.csv output_3.csv output_4.csv \\
          --ignore y_rep --report chains.html
    """
    from posterity._utils.rounding import format_summary
    from posterity.diagnostics.intervals import IntervalSpec

    check_outputs(files, overwrite, report=report, tables=[table])
    result = po.diagnose(
        files,
        parameters=parameter or None,
        ignore=ignore or None,
        burn_in=burn_in,
        max_treedepth=max_treedepth,
        **read_options.explicit_options,
    )
    summary, listed_labels = (
        result.summary(**vars(interval_options)),
        result.worst(_MAX_LISTED_PARAMETERS),
    )
    lines = [f"{heading + ':':<9}{fact}" for heading, fact in result.facts().items()]
    note = f"lower and upper bound the {IntervalSpec(**vars(interval_options))}."
    if len(listed_labels) < len(summary):
        note += (
            f" These are the {len(listed_labels)} worst parameters; --table or --json gives all."
        )
    lines += ["", format_summary(summary.loc[listed_labels]).to_string(), note, "", str(result)]
    chain_count, draw_count, _ = result.chains.values.shape
    content = {"summary": summary, **vars(interval_options), "verdict": serialize_verdict(result)}
    content |= {
        "chains": chain_count,
        "draws": draw_count,
        "burn_in": result.burn_in,
        "thin": result.thin,
    }
    emit_result(
        result,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        text="\n".join(lines),
        report=report,
        table=table,
        frame=summary,
        ok=result.ok,
        **vars(interval_options),
    )
