"""`posterity score`."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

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
from posterity.cli.output import check_outputs, emit_result
from posterity.cli.workers import ExecutorOptions
from posterity.exceptions import PosterityError, PosterityWarning

if TYPE_CHECKING:
    from posterity.analysis.scenarios.result import Scores


@app.command()
@expand_option_groups
def score(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FIT... SCENARIOS",
            help="Saved fits; then a long table with a scenario column, a netCDF array, or a "
            "directory with a table for each scenario.",
        ),
    ],
    *,
    observations: Annotated[
        Path | None, Option(help="A table of responses; by default each fit's own.")
    ] = None,
    method: Annotated[str, Option(help="predictive, or plug-in.")] = "predictive",
    reference: Annotated[str | None, Option(help="The scenario that ratios are from.")] = None,
    keep: Annotated[
        list[str] | None, Option(help="A covariate that no scenario changes; once for each.")
    ] = None,
    attributes: Annotated[
        Path | None, Option(help="A table with a row for each scenario, to summarise by weight.")
    ] = None,
    cube: Annotated[
        str | None, Option(metavar="X,Y[,Z]", help="Attributes that locate a scenario, to map.")
    ] = None,
    interval_options: IntervalOptions,
    report: ReportPath = None,
    table: TablePath = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
    progress: Annotated[
        bool | None,
        Option("--progress/--no-progress", help="By default, for long runs on a terminal."),
    ] = None,
    executor_options: ExecutorOptions,
    read_options: ReadOptions,
) -> None:
    """Rank scenarios by how well their covariates explain the observations.

    \b
    Example:
      posterity score copper.nc zinc.nc bodies.csv --attributes centres.csv \\
          --cube x,y,z --table scores.csv --report scores.html
    """
    *fit_paths, source = files
    if not fit_paths:
        raise PosterityError("Give a saved fit, and then the scenarios: score fit.nc bodies.csv")
    if cube and not attributes:
        raise PosterityError("--cube needs --attributes, the table that holds its columns.")
    scenario_files = _list_scenario_files(source) if source.is_dir() else {}
    inputs = [*files, *scenario_files.values(), *filter(None, [observations, attributes])]
    check_outputs(inputs, overwrite, report=report, tables=[table])
    attribute_table = attributes and read_options.read_table(str(attributes))
    scenarios: Any = source
    if scenario_files:
        scenarios = _ScenarioDirectory(scenario_files, read_options)
    elif source.suffix != ".nc":
        scenarios = read_options.read_table(str(source))
    with executor_options.open_executor() as executor, warnings.catch_warnings():
        if not as_json:  # the printed result includes this warning
            warnings.filterwarnings("ignore", "The scenario .* of the weight", PosterityWarning)
        scores = po.score(
            _load_fits(fit_paths),
            scenarios,
            observations=observations and read_options.read_table(str(observations)),
            method=method,
            reference=reference,
            keep=keep or (),
            executor=executor,
            progress=progress,
        )
    text, content = str(scores), _serialize_scores(scores)
    if attribute_table is not None:
        scores = scores.described(
            attribute_table, cube=cube and [n.strip() for n in cube.split(",")]
        )
        content["summary"] = summary = scores.summary(scores.attributes, **vars(interval_options))
        text += f"\n\n{summary.to_string(float_format='{:.6g}'.format, na_rep='')}"
    outputs: dict[str, Any] = {"report": report, "table": table, **vars(interval_options)}
    emit_result(scores, content=content, as_json=as_json, overwrite=overwrite, text=text, **outputs)


@dataclass(frozen=True, eq=False)
class _ScenarioDirectory(Mapping[str, Any]):
    """Reads each table only when it is scored."""

    paths: Mapping[str, Path]
    read_options: ReadOptions

    def __getitem__(self, name: str) -> Any:
        return self.read_options.read_table(str(self.paths[name]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)


def _load_fits(paths: list[Path]) -> dict[str, Any]:
    if len({path.resolve() for path in paths}) < len(paths):
        raise PosterityError("A fit is given twice, and would count twice. Give each once.")
    are_distinct = len({path.stem for path in paths}) == len(paths)
    return {path.stem if are_distinct else str(path): po.load(path) for path in paths}


def _list_scenario_files(directory: Path) -> dict[str, Path]:
    paths = sorted(p for p in directory.iterdir() if p.is_file() and not p.name.startswith("."))
    if not paths or len({path.stem for path in paths}) < len(paths):
        raise PosterityError(f"{directory} must hold one table for each scenario, named after it.")
    return {path.stem: path for path in paths}


def _serialize_scores(scores: Scores) -> dict[str, Any]:
    names = ("best", "effective", "used_twice", "warning", "notes", "table", "parts", "by_fit")
    return {name: getattr(scores, name) for name in names}
