"""`posterity compare`."""

import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import posterity as po
from posterity.cli.app import app
from posterity.cli.commands.fit import SamplerOption
from posterity.cli.options import (
    AsJson,
    IntervalOptions,
    ModelOptions,
    Overwrite,
    ReadOptions,
    ReportPath,
    SamplingOptions,
    TablePath,
    expand_option_groups,
)
from posterity.cli.output import check_outputs, emit_result
from posterity.cli.workers import ExecutorOptions
from posterity.exceptions import PosterityError, PosterityWarning, build_unknown_name_error

if TYPE_CHECKING:
    from posterity.models.model import Model

_NAMED_FORMULA_PATTERN = re.compile(r"\s*(\w[\w .-]*?)\s*=(?!=)\s*(.*~.*)", re.DOTALL)


@app.command()
@expand_option_groups
def compare(
    sources: Annotated[
        list[str],
        Argument(
            metavar="DATA FORMULA... | FIT...",
            help="A table and its formulas, each with NAME= in front if you like; or saved fits.",
        ),
    ],
    *,
    method: Annotated[
        str | None, Option(help="loo, kfold, waic or future; by default loo, or future for walks.")
    ] = None,
    start: Annotated[str | None, Option(help="For future: the first time to predict.")] = None,
    model_options: ModelOptions,
    sampler: SamplerOption = "auto",
    sampling_options: SamplingOptions,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    executor_options: ExecutorOptions,
    read_options: ReadOptions,
) -> None:
    """Rank models of the same rows by how well they predict, with their evidence.

    A --prior applies to each model that has its parameter.

    \b
    Examples:
      posterity compare data/cars.csv 'line=dist ~ speed' 'curve=dist ~ poly(speed, 2)' \\
          --seed 1 --report cars.html
      posterity compare poisson.nc negative_binomial.nc
    """
    from posterity.inference.settings import resolve_seed

    formulas = [source for source in sources[1:] if "~" in source]
    if len(sources) < 2 + bool(formulas) or 0 < len(formulas) < len(sources) - 1:
        raise PosterityError("Give a table and two or more formulas, or two or more saved fits.")
    check_outputs(sources[:1] if formulas else sources, overwrite, report=report, tables=[table])
    with warnings.catch_warnings(), executor_options.open_executor() as executor:
        # The comparison itself lists each fit's problems.
        warnings.filterwarnings("ignore", "Verdict:", PosterityWarning)
        if formulas:
            models = _build_models(
                _build_unique_mapping(map(_parse_named_formula, formulas)),
                read_options.read_table(sources[0]),
                model_options,
            )
            settings = sampling_options.settings
            settings["seed"] = resolve_seed(sampling_options.seed)
            fits = {
                name: po.fit(model, sampler=sampler, **settings) for name, model in models.items()
            }
        elif (model_options, sampling_options, sampler) != (
            ModelOptions(),
            SamplingOptions(),
            "auto",
        ):
            raise PosterityError(
                "Saved fits keep their own models and draws. Leave those options out."
            )
        else:
            read_options.require_unset()
            stems = [Path(source).stem for source in sources]
            names = stems if len(set(stems)) == len(stems) else sources
            fits = {
                n: po.load(path)
                for n, path in _build_unique_mapping(zip(names, sources, strict=True)).items()
            }
        result = po.compare(fits, method=method, start=start, executor=executor)
    bayes_factor = result.by_evidence
    content = {
        **{name: getattr(result, name) for name in ("table", "method", "headline", "ok")},
        **{"problems": result.problems, "notes": result.notes},
        "bayes_factor": bayes_factor and bayes_factor.to_dict() | {"notes": bayes_factor.remarks},
        "seeds": {name: fit.seed for name, fit in result.fits.items()},
    }
    emit_result(
        result,
        content=content,
        as_json=as_json,
        overwrite=overwrite,
        ok=result.ok,
        report=report,
        table=table,
        **vars(interval_options),
    )


def _parse_named_formula(text: str) -> tuple[str, str]:
    match = _NAMED_FORMULA_PATTERN.fullmatch(text)
    return (match[1], match[2]) if match else (text, text)


def _build_unique_mapping(pairs: Any) -> dict[str, str]:
    named: dict[str, str] = {}
    for name, value in pairs:
        if name in named:
            raise PosterityError(f"Two models are called {name!r}. Give each its own name.")
        named[name] = value
    return named


def _build_models(
    formulas: dict[str, str], table: Any, model_options: ModelOptions
) -> dict[str, Model]:
    """Build each model with only the priors and time options that apply to it."""
    from posterity.formula.calendar_terms import has_calendar_term
    from posterity.formula.terms import has_walk_term

    options, models = model_options.options, {}
    known_keys: dict[str, None] = {}
    priors = options.pop("priors")
    time_series_formulas = [
        text for text in formulas.values() if has_walk_term(text) or has_calendar_term(text)
    ]
    for name, formula in formulas.items():
        model_arguments: dict[str, Any] = options | (
            {"time": None, "step": None}
            if time_series_formulas and formula not in time_series_formulas
            else {}
        )
        model = po.model(
            formula, table, priors=None if isinstance(priors, dict) else priors, **model_arguments
        )
        keys = dict.fromkeys(key for block in model.blocks for key in (*block.labels, block.group))
        if isinstance(priors, dict) and (
            applicable_priors := {k: p for k, p in priors.items() if k in keys}
        ):
            model = po.model(formula, table, priors=applicable_priors, **model_arguments)
        models[name], known_keys = model, known_keys | keys
    for key in priors if isinstance(priors, dict) else ():
        if key not in known_keys:
            raise build_unknown_name_error("parameter in --prior", key, known_keys)
    return models
