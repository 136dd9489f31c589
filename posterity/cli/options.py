"""Options that commands share, declared once, in groups.

A command takes a group by annotating a parameter with its class, under `@expand_option_groups`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import posterity as po
from posterity.exceptions import PosterityError, format_list

DataArgument = Annotated[
    str,
    Argument(metavar="DATA", help="A CSV, TSV, Excel or Parquet file, or - for standard input."),
]
FormulaText = Annotated[str, Argument(metavar="FORMULA", help="Such as 'y ~ x + rw1(1)'.")]
ReportPath = Annotated[Path | None, Option("--report", help="Write an HTML report here.")]
SavedFit = Annotated[Path, Argument(metavar="FIT", help="A file from --save or fit.save.")]
TablePath = Annotated[Path | None, Option("--table", help="Write the table here: .csv or .md.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace a file that is not an earlier output of its kind.")
]
Title = Annotated[str | None, Option(help="The report's heading; by default the formula.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object in place of text.")]


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each group's fields to Typer as options, and pass `command` the built groups."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        n: p.annotation for n, p in parameters.items() if is_dataclass(p.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        group_values = {
            n: group(**{f: arguments.pop(f) for f in fields[n]}) for n, group in groups.items()
        }
        command(**arguments, **group_values)

    flat_parameters = [
        p
        for name, parameter in parameters.items()
        for p in fields.get(name, {name: parameter}).values()
    ]
    signature = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat_parameters])
    run_command.__signature__ = signature  # type: ignore[attr-defined]
    run_command.__annotations__ = {p.name: p.annotation for p in flat_parameters}
    return run_command


@dataclass(frozen=True)
class ReadOptions:
    encoding: Annotated[str | None, Option(help="The file's text encoding, such as cp1250.")] = None
    separator: Annotated[str | None, Option(help="What separates its columns.")] = None
    decimal: Annotated[str | None, Option(help="Its decimal mark: . or ,")] = None
    dayfirst: Annotated[
        bool | None, Option("--dayfirst/--monthfirst", help="How to read dates like 03/04/2021.")
    ] = None
    sheet: Annotated[str | None, Option(help="The workbook's sheet, if not the first.")] = None
    text: Annotated[
        list[str] | None,
        Option(help="A column to keep as written, such as codes 1.1 and 1.10; may be repeated."),
    ] = None

    @property
    def explicit_options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}

    def read_table(self, source: str) -> Any:
        return po.read_table(source, **self.explicit_options)

    def require_unset(self) -> None:
        """Raise if any option is set, for an invocation that reads no table."""
        if self.explicit_options:
            options = format_list(f"--{name}" for name in self.explicit_options)
            raise PosterityError(f"No table is read here, so leave out {options}.")


@dataclass(frozen=True)
class ModelOptions:
    family: Annotated[str, Option(help="The response's distribution, such as bernoulli.")] = (
        "gaussian"
    )
    link: Annotated[str | None, Option(help="The link, if not the family's usual one.")] = None
    prior: Annotated[
        list[str] | None,
        Option(
            help="'KEY=Laplace(0, 100)', once per key; or 'NIG(0, 100, 3, 100)' or 'Jeffreys()'."
        ),
    ] = None
    time: Annotated[str | None, Option(help="The column of times, for a model over time.")] = None
    step: Annotated[str | None, Option(help="The length of a step; by default inferred.")] = None
    weights: Annotated[str | None, Option(help="A column of how often each row occurred.")] = None
    event: Annotated[str | None, Option(help="The class whose probability is modelled.")] = None
    missing: Annotated[str, Option(help="error, or drop to leave incomplete rows out.")] = "error"

    @property
    def options(self) -> dict[str, Any]:
        """The keyword arguments for `po.model`."""
        from posterity.models.priors.parser import parse_priors

        options = {name: value for name, value in vars(self).items() if name != "prior"}
        return options | {"priors": parse_priors(self.prior or [])}

    def build_model(self, formula: str, table: Any) -> Any:
        return po.model(formula, table, **self.options)


@dataclass(frozen=True)
class SamplingOptions:
    chains: Annotated[int, Option(help="How many chains.")] = 4
    draws: Annotated[int, Option(help="Draws that each chain keeps.")] = 1000
    tune: Annotated[int | None, Option(help="Warm-up iterations per chain.")] = None
    thin: Annotated[int, Option(help="Iterations per kept draw.")] = 1
    init: Annotated[list[str] | None, Option(help="'KEY=NUMBER': where the chains start.")] = None
    seed: Annotated[int | None, Option(help="Fixes every number; by default chosen and shown.")] = (
        None
    )
    progress: Annotated[
        bool | None,
        Option("--progress/--no-progress", help="By default, for long runs on a terminal."),
    ] = None

    @property
    def settings(self) -> dict[str, Any]:
        """The keyword arguments for `po.fit`."""
        pairs = [text.rpartition("=") for text in self.init or []]
        try:
            init = {key.strip(): float(value) for key, _, value in pairs}
        except ValueError:
            raise PosterityError("Write each --init as KEY=NUMBER, such as sigma=1.5.") from None
        if len(init) < len(pairs):
            raise PosterityError("--init names one parameter twice. Keep one.")
        return vars(self) | {"init": init or None}


@dataclass(frozen=True)
class FitOptions:
    """The options of `po.fit` that the other fitting commands do not take."""

    keep_warmup: Annotated[
        bool, Option("--keep-warmup", help="Keep the warm-up, to plot and save.")
    ] = False
    target_ess: Annotated[
        int | None, Option(help="Go on until every bulk and tail ESS is this large.")
    ] = None
    max_draws: Annotated[int | None, Option(help="With --target-ess: the most per chain.")] = None


@dataclass(frozen=True)
class IntervalOptions:
    prob: Annotated[float, Option(help="The probability within each interval.")] = 0.95
    interval: Annotated[str, Option(help="hdi (highest density) or eti (equal tails).")] = "hdi"

    def __post_init__(self) -> None:
        from posterity.diagnostics.intervals import IntervalSpec

        IntervalSpec(self.prob, self.interval)  # validates before any sampling
