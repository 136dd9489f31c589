"""`posterity samplers`."""

import re
from typing import Annotated

from typer import Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.options import (
    AsJson,
    DataArgument,
    FormulaText,
    ModelOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    SamplingOptions,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, serialize_verdict
from posterity.cli.workers import ExecutorOptions


@app.command()
@expand_option_groups
def samplers(
    data: DataArgument,
    formula: FormulaText,
    *,
    model_options: ModelOptions,
    sampler: Annotated[
        list[str] | None,
        Option(help="A sampler to compare; repeat it, or list several as 'mwg,afss'."),
    ] = None,
    sampling_options: SamplingOptions,
    executor_options: ExecutorOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Fit one model with several samplers, and compare their speed and their answers.

    The exit status is 3 if any of them fails its checks.

    \b
    Example:
      posterity samplers data/cars.csv 'speed ~ dist' --prior 'NIG(0, 100, 3, 100)' \\
          --sampler gibbs,mwg,afss --seed 1 --report samplers.html
    """
    check_outputs([data], overwrite, report=report, tables=[table])
    model = model_options.build_model(formula, read_options.read_table(data))
    # A comma inside brackets separates a sampler's options.
    names = [name for text in sampler or [] for name in re.split(r",(?![^(]*\))", text)]
    with executor_options.open_executor() as executor:
        result = po.compare_samplers(
            model, names or None, executor=executor, **sampling_options.settings
        )
    content = {
        "table": result.table,
        "verdicts": {name: serialize_verdict(fit.verdict) for name, fit in result.fits.items()},
        "ok": result.ok,
        "seed": next(iter(result.fits.values())).seed,
    }
    emit_result(
        result,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        report=report,
        table=table,
        ok=result.ok,
    )
