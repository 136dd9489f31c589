"""`posterity mode`, `update`, `effects`, `validation-curve` and `learning-curve`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.commands.fit import emit_fit
from posterity.cli.options import (
    AsJson,
    DataArgument,
    FormulaText,
    IntervalOptions,
    ModelOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    SavedFit,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result, print_written_path, serialize_verdict
from posterity.cli.workers import ExecutorOptions

Validation = Annotated[
    str | None, Option(help="A table of held-out rows, in place of cross-validation.")
]
Folds = Annotated[int, Option(help="The number of cross-validation folds.")]
Seed = Annotated[int | None, Option(help="Fixes every number; by default chosen and shown.")]


@app.command()
@expand_option_groups
def mode(
    data: DataArgument,
    formula: FormulaText,
    *,
    model_options: ModelOptions,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Print the posterior mode: ridge under Normal priors, and the lasso under Laplace priors.

    \b
    Example:
      posterity mode data/mtcars.csv 'mpg ~ scale(wt) + scale(drat)' --prior sigma=3 \\
          --prior 'coefficients=Laplace(0, 0.2)' --prior 'Intercept=Flat()'
    """
    check_outputs([data], overwrite, tables=[table])
    estimate = po.mode(model_options.build_model(formula, read_options.read_table(data)))
    frame, content = estimate.to_frame(), {"mode": estimate.to_dict()}
    emit_result(
        frame,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        text=frame.to_string(),
        table=table,
    )


@app.command()
@expand_option_groups
def update(
    fit: SavedFit,
    data: DataArgument,
    *,
    save: Annotated[Path | None, Option(help="Save the updated fit here, as netCDF.")] = None,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    read_options: ReadOptions,
) -> None:
    """Add rows to a saved fit: exactly if the model is conjugate, and otherwise by refitting.

    \b
    Example:
      posterity update january.nc february.csv --save february.nc
    """
    check_outputs([fit, data], overwrite, fit=save, report=report)
    result = po.update(po.load(fit), read_options.read_table(data))
    if save:
        result.save(save, overwrite=overwrite)
        print_written_path(save)
    emit_fit(result, interval_options, as_json, overwrite, report=report)


@app.command()
@expand_option_groups
def effects(
    fit: SavedFit,
    *,
    column: Annotated[list[str] | None, Option(help="A predictor; by default all.")] = None,
    by: Annotated[str | None, Option(help="Average within each value of this column.")] = None,
    ratios: Annotated[bool, Option("--ratios", help="Give odds or rate ratios instead.")] = False,
    interval_options: IntervalOptions,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Print a saved fit's average effects on the response's own scale.

    \b
    Example:
      posterity effects fit.nc --column mpg --by am
    """
    check_outputs([fit], overwrite, tables=[table])
    if ratios and (column or by):
        raise po.PosterityError("--ratios covers every term, so it takes no --column or --by.")
    result, interval_arguments = po.load(fit), vars(interval_options)
    effects_table = (
        po.ratios(result, **interval_arguments)
        if ratios
        else po.marginal_effects(result, column, by=by, **interval_arguments)
    )
    content = {
        "effects": effects_table.rename_axis("term" if ratios else effects_table.index.names)
        .reset_index()
        .to_dict("records"),
        **effects_table.attrs,
        "verdict": serialize_verdict(result.verdict),
    }
    heading = "" if ratios else f"The change in the {effects_table.attrs['of']}\n"
    text = f"{heading}{effects_table.to_string(float_format='{:.4g}'.format)}\n\n{result.verdict}"
    emit_result(
        effects_table,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        text=text,
        table=table,
        ok=result.verdict.ok,
    )


@app.command()
@expand_option_groups
def validation_curve(
    data: DataArgument,
    formula: FormulaText,
    *,
    strength: Annotated[
        list[float] | None, Option(help="A lambda to try, once for each; by default 40 of them.")
    ] = None,
    by: Annotated[str | None, Option(help="holdout, cv or evidence.")] = None,
    validation: Validation = None,
    test: Annotated[str | None, Option(help="A table to score once, at the best strength.")] = None,
    folds: Folds = 5,
    lasso: Annotated[bool, Option("--lasso", help="Use Laplace priors, not Normal ones.")] = False,
    shrink_intercept: Annotated[bool, Option("--shrink-intercept", help="As the slopes.")] = False,
    seed: Seed = None,
    model_options: ModelOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    executor_options: ExecutorOptions,
    read_options: ReadOptions,
) -> None:
    """Choose the strength of the prior on the slopes.

    \b
    Example:
      posterity validation-curve data/cars.csv 'dist ~ powers(speed, 6)' --seed 1
    """
    check_outputs(filter(None, [data, validation, test]), overwrite, report=report, tables=[table])
    with executor_options.open_executor() as executor:
        curve = po.validation_curve(
            model_options.build_model(formula, read_options.read_table(data)),
            strength,
            by=by,
            validation=read_options.read_table(validation) if validation else None,
            test=read_options.read_table(test) if test else None,
            folds=folds,
            prior="laplace" if lasso else None,
            shrink_intercept=shrink_intercept,
            seed=seed,
            executor=executor,
        )
    names = ("table", "best", "test_error", "by", "loss", "notes", "seed")
    content = {name: getattr(curve, name) for name in names}
    emit_result(
        curve, content=content, as_json=as_json, overwrite=overwrite, report=report, table=table
    )


@app.command()
@expand_option_groups
def learning_curve(
    data: DataArgument,
    formula: FormulaText,
    *,
    size: Annotated[list[int] | None, Option(help="A number of rows, once for each.")] = None,
    validation: Validation = None,
    folds: Folds = 5,
    repeats: Annotated[int | None, Option(help="Average over this many random subsets.")] = None,
    strength: Annotated[float | None, Option(help="A lambda, in place of the priors.")] = None,
    seed: Seed = None,
    model_options: ModelOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    executor_options: ExecutorOptions,
    read_options: ReadOptions,
) -> None:
    """Print training and validation error by the number of rows.

    \b
    Example:
      posterity learning-curve data/cars.csv 'dist ~ speed' --repeats 10 --seed 1
    """
    check_outputs(filter(None, [data, validation]), overwrite, report=report, tables=[table])
    with executor_options.open_executor() as executor:
        curve = po.learning_curve(
            model_options.build_model(formula, read_options.read_table(data)),
            size,
            validation=read_options.read_table(validation) if validation else None,
            folds=folds,
            repeats=repeats,
            strength=strength,
            seed=seed,
            executor=executor,
        )
    content = {name: getattr(curve, name) for name in ("table", "loss", "seed")}
    emit_result(
        curve, content=content, as_json=as_json, overwrite=overwrite, report=report, table=table
    )
