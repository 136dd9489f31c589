"""Other programs' draws: ArviZ netCDF, CmdStan's CSV, and wide or long tables."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from posterity.diagnostics.chains import Chains
from posterity.exceptions import PosterityError, format_list
from posterity.io.tables import read_table
from posterity.workflows.draws.stan_csv import is_stan_csv, parse_stan_csv
from posterity.workflows.draws.tables import convert_table, has_draw_keys
from posterity.workflows.draws.variables import convert_trace

if TYPE_CHECKING:
    import xarray as xr

type File = str | PathLike[str]

_HDF5_SIGNATURE = b"\x89HDF"


def is_netcdf(file: File) -> bool:
    return _read_prefix(file).startswith(_HDF5_SIGNATURE)


def is_table(file: File) -> bool:
    """Return whether `read_table` reads `file`. netCDF and Stan's CSV take no reading options."""
    return not is_netcdf(file) and not is_stan_csv(_read_prefix(file))


def read_trace(file: File) -> xr.DataTree:
    import xarray as xr

    try:
        return xr.load_datatree(Path(file).expanduser(), engine="h5netcdf")
    except OSError, KeyError, ValueError, RuntimeError:
        raise PosterityError(f"Cannot read {file}: it is damaged, or not netCDF.") from None


def read_chains(files: Sequence[File], **read_options: Any) -> Chains:
    """Return the chains of all `files`, concatenated. `read_options` go to `read_table`."""
    parts = [_read_file(file, len(files) > 1, read_options) for file in files]
    first = parts[0]
    for file, part in zip(files, parts, strict=True):
        if differing := sorted(set(part.labels) ^ set(first.labels)):
            raise PosterityError(
                f"{files[0]} and {file} are not of one model: "
                f"only one has {format_list(differing)}."
            )
    if len(set(lengths := [part.values.shape[1] for part in parts])) > 1:
        counts = format_list(
            f"{file}: {count:,}" for file, count in zip(files, lengths, strict=True)
        )
        raise PosterityError(
            f"Chains must be equally long, and the files' numbers of draws differ ({counts}). "
            "If a run was interrupted, finish it or leave its file out."
        )
    values = np.concatenate([np.moveaxis(p.get_parameter_draws(first.labels), 0, 2) for p in parts])
    notes = [note for part in parts for note in part.notes]
    # One file's statistics are checked even if another file lacks them.
    stats = {}
    for name in dict.fromkeys(name for part in parts for name in part.stats):
        fill_value = False if name == "diverging" else np.nan
        stats[name] = np.concatenate(
            [part.stats.get(name, np.full(part.values.shape[:2], fill_value)) for part in parts]
        )
    unchecked = [
        file for file, part in zip(files, parts, strict=True) if "diverging" not in part.stats
    ]
    if unchecked and "diverging" in stats:
        notes += [
            f"Could not check divergences in {format_list(unchecked)}: they are not recorded."
        ]
    return replace(first, values=values, stats=stats, notes=tuple(dict.fromkeys(notes)))


def _read_prefix(file: File) -> bytes:
    """Return the first bytes of `file`; none if it cannot be opened, which `read_table` reports."""
    # Opening a pipe would consume what `read_table` is about to read.
    with suppress(OSError, ValueError, RuntimeError):
        if (path := Path(file).expanduser()).is_file():
            with path.open("rb") as stream:
                return stream.read(2**15)
    return b""


def _read_file(file: File, is_one_of_several: bool, read_options: dict[str, Any]) -> Chains:
    if is_netcdf(file):
        parse = partial(convert_trace, read_trace(file))
    elif is_stan_csv(_read_prefix(file)):
        parse = partial(parse_stan_csv, Path(file).expanduser().read_bytes())
    else:
        table = read_table(file, **read_options)
        is_one_chain = not has_draw_keys(table) and (is_one_of_several or "lp__" in table)
        parse = partial(convert_table, table.assign(chain=0) if is_one_chain else table)
    try:
        return parse()
    except PosterityError as error:
        raise PosterityError(f"Cannot read draws from {file}. {error}") from None
