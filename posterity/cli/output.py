"""Output of commands: text, JSON and files."""

import json
import math
import sys
from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

import posterity as po
from posterity._utils.atomic_write import OutputKind, check_destination, check_output
from posterity.cli.app import EXIT_NOT_OK
from posterity.exceptions import PosterityError, escape_controls

if TYPE_CHECKING:
    import pandas as pd

    from posterity.diagnostics.verdict import Verdict
    from posterity.workflows.result import Fit


def check_outputs(
    inputs: Iterable[str | Path],
    overwrite: bool,
    *,
    report: Path | None = None,
    tables: Iterable[Path | None] = (),
    fit: Path | None = None,
    directory: Path | None = None,
) -> None:
    """Raise, before any work, if an output is unwritable or would overwrite another file."""
    outputs: list[tuple[Path, OutputKind]] = []
    # These imports are slow, so they are made only for the requested outputs.
    if report:
        from posterity.reports.html import REPORT

        outputs.append((report, REPORT))
    if fit:
        from posterity.workflows.storage.netcdf import SAVED_FIT

        outputs.append((fit, SAVED_FIT))
    for table in filter(None, tables):
        from posterity.reports.export import get_table_writer
        from posterity.reports.table_files import TABLE

        get_table_writer(table)
        outputs.append((table, TABLE))
    targets = [check_destination(path) for path, _ in outputs]
    sources = [Path(path).expanduser() for path in inputs if path != "-"]
    for target in targets:
        if target.exists() and any(path.exists() and target.samefile(path) for path in sources):
            raise PosterityError(
                f"{target} is an input, and would be overwritten. Name another file."
            )
    directories = [directory.expanduser().resolve()] if directory else []
    for first, second in combinations([*targets, *directories], 2):
        if second.is_relative_to(first):
            raise PosterityError(
                f"Two outputs would be written to {first}. Give each its own name."
            )
    for path, kind in outputs:
        check_output(path, kind, overwrite)


def emit_result(
    result: object,
    *,
    content: Mapping[str, Any],
    as_json: bool,
    overwrite: bool,
    text: str | None = None,
    report: Path | None = None,
    table: Path | None = None,
    frame: pd.DataFrame | None = None,
    ok: bool = True,
    **report_options: Any,
) -> None:
    """Write the requested files, print the result, and set the exit status.

    `text` and `frame` override the result's own text and table.
    """
    if table:
        po.export(result if frame is None else frame, table, overwrite=overwrite)
        print_written_path(table)
    if report:
        po.report(result, report, overwrite=overwrite, **report_options)
        print_written_path(report)
    # Print last, so that a broken pipe cannot prevent the files from being written.
    if as_json:
        print_json(content)
    else:
        print(escape_controls(str(result) if text is None else text))
    exit_if_not_ok(ok)


def print_written_path(path: Path) -> None:
    print(escape_controls(f"Wrote {path}"), file=sys.stderr)


def print_json(content: Mapping[str, Any]) -> None:
    """Print `content` as strict JSON, with non-finite numbers as null."""
    print(json.dumps(_to_json_value(content), indent=2, allow_nan=False, default=str))


def serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    return {
        name: getattr(verdict, name) for name in ("ok", "status", "problems", "advice", "notes")
    }


def serialize_fit(fit: Fit, prob: float, interval: str) -> dict[str, Any]:
    return {
        "summary": fit.summary(prob, interval),
        "prob": prob,
        "interval": interval,
        "verdict": serialize_verdict(fit.verdict),
        "model_warnings": fit.model_warnings,
        "sampler": fit.sampler,
        "seed": fit.seed,
        "facts": fit.facts(),
        "priors": {} if fit.model is None else dict(fit.model.prior_lines()),
    }


def exit_if_not_ok(ok: bool) -> None:
    if not ok:
        raise typer.Exit(EXIT_NOT_OK)


def _to_json_value(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _to_json_value(item) for key, item in value.items()}
    if hasattr(value, "columns"):
        return _to_json_value(dict(zip(value.index, value.to_dict("records"), strict=True)))
    if isinstance(value, list | tuple):
        return list(map(_to_json_value, value))
    if hasattr(value, "tolist"):
        return _to_json_value(value.tolist())
    is_missing = str(value) in ("NaT", "<NA>") and not isinstance(value, str)
    return None if is_missing or (isinstance(value, float) and not math.isfinite(value)) else value
