"""`po.diagnose`: convergence diagnostics for draws from any program."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from posterity.diagnostics.chains import Chains, resolve_labels
from posterity.diagnostics.diagnosis import Diagnosis, diagnose_chains
from posterity.diagnostics.sampler_stats import apply_depth_limit
from posterity.exceptions import PosterityError, format_list
from posterity.inference.settings import is_instance, validate_integer
from posterity.workflows.draws.files import is_netcdf, is_table, read_chains, read_trace
from posterity.workflows.draws.tables import convert_table
from posterity.workflows.draws.variables import convert_trace
from posterity.workflows.result import Fit

type Names = str | Sequence[str] | None


def diagnose(
    draws: Any,
    *,
    parameters: Names = None,
    ignore: Names = None,
    burn_in: int = 0,
    max_treedepth: int | None = None,
    **reading: Any,
) -> Diagnosis:
    """Return whether the chains have converged, with the causes and remedies of any failure.

    Parameters
    ----------
    draws
        A fit; an ArviZ DataTree; a DataFrame with `chain` and `draw` columns, or a long one
        (Iteration, Chain, Parameter, value); or the paths of such tables, of netCDF files or of
        CmdStan's CSV files.
    parameters, ignore
        The parameters to check, and those to skip. A variable's name selects all its elements.
    burn_in
        How many draws to drop from the start of each chain.
    max_treedepth
        The limit on tree depth that NUTS ran with, for draws that do not record it.
    reading
        Options of `po.read_table`, such as `decimal`, for tables given by path.

    Examples
    --------
    >>> verdict = po.diagnose(["output_1.csv", "output_2.csv"], ignore="y_rep")
    >>> verdict.ok, verdict.problems, verdict.advice
    """
    burn_in, files = validate_integer("burn_in", burn_in, least=0), _get_paths(draws)
    allowed_options = (
        {"encoding", "separator", "decimal", "dayfirst", "sheet", "text"} if files else set()
    )
    if unused := reading.keys() - allowed_options:
        raise PosterityError(f"po.diagnose has no option {format_list(unused)} for this input.")
    given_options = [f"{name}= (--{name})" for name, value in reading.items() if value is not None]
    if given_options and not any(map(is_table, files)):
        raise PosterityError(
            f"netCDF and Stan files have a fixed format, so leave out {format_list(given_options)}."
        )
    source = format_list(Path(file).name for file in files)
    if files:
        parts = [_load_netcdf(file) for file in files]
        is_one_trace = len(parts) == 1 and parts[0] is not None
        draws = parts[0] if is_one_trace else read_chains(files, **reading)
    else:
        parts = [draws]
    has_options = burn_in or any(
        option is not None for option in (parameters, ignore, max_treedepth)
    )
    if isinstance(draws, Fit) and not has_options:
        return draws.verdict
    chains = convert_to_chains(draws)
    if max_treedepth is not None:
        max_treedepth = validate_integer("max_treedepth", max_treedepth)
        if "tree_depth" not in chains.stats:
            raise PosterityError("These draws record no tree depth, so leave out max_treedepth.")
        chains = replace(chains, stats=apply_depth_limit(chains.stats, max_treedepth))
    if burn_in >= (draw_count := chains.values.shape[1]):
        raise PosterityError(f"burn_in must leave some of each chain's {draw_count:,} draws.")
    names = {"parameters": parameters, "ignore": ignore}
    selections = {key: _normalize_names(value) for key, value in names.items() if value is not None}
    ignored = set(resolve_labels(chains.labels, selections.get("ignore", ())))
    requested = (
        resolve_labels(chains.labels, selections["parameters"])
        if "parameters" in selections
        else chains.labels
    )
    if not (labels := [label for label in requested if label not in ignored]):
        raise PosterityError("No parameter is left to check. Add to parameters=, or ignore fewer.")
    if burn_in or tuple(labels) != chains.labels:
        chains = chains.select(labels, burn_in)
    counts = {"burn_in": burn_in, "max_treedepth": max_treedepth}
    options = selections | {name: count for name, count in counts.items() if count} | reading
    verdicts = [part.verdict if isinstance(part, Fit) else part for part in parts]
    earlier = [part for part in verdicts if isinstance(part, Diagnosis)]
    return diagnose_chains(chains, source, options, earlier)


def _load_netcdf(file: str | PathLike[str]) -> Any:
    """Return a netCDF file's trace, or its saved fit, which also has the sampler's checks."""
    if not is_netcdf(file):
        return None
    from posterity.workflows.storage.netcdf import load

    trace = read_trace(file)
    return load(file) if "posterity" in trace.attrs else trace


def _normalize_names(names: str | Sequence[str]) -> list[str]:
    is_collection = isinstance(names, Iterable) and not isinstance(names, str)
    return list(map(str, names if is_collection else [names]))


def convert_to_chains(draws: Any) -> Chains:
    """Return the chains of any input or result of `po.diagnose`."""
    if isinstance(draws, Chains):
        return draws
    if isinstance(draws, Fit | Diagnosis):
        return draws.chains
    if files := _get_paths(draws):
        return read_chains(files)
    if isinstance(draws, pd.DataFrame):
        return convert_table(draws)
    if is_instance(draws, "xarray", "DataTree"):
        return convert_trace(draws)
    raise PosterityError(
        "Draws must be a fit, a DataTree, a DataFrame with chain and draw columns, or the paths of "
        f"files that hold such draws, not {type(draws).__name__}."
    )


def _get_paths(draws: Any) -> list[str | PathLike[str]]:
    items = draws if isinstance(draws, list | tuple) else [draws]
    return list(items) if all(isinstance(item, str | PathLike) for item in items) else []
