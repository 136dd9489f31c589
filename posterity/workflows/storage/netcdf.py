"""A fit as one netCDF file: the trace, one JSON attribute, and the bytes that it refers to."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from posterity._utils.atomic_write import OutputKind, check_output, write_atomically
from posterity.diagnostics.chains import Chains
from posterity.exceptions import PosterityError
from posterity.workflows.result import Fit
from posterity.workflows.storage.migration import migrate_format_1, migrate_format_1_layouts
from posterity.workflows.storage.model_record import build_model_record, restore_from_record
from posterity.workflows.storage.schema import (
    Record,
    decode_sampler_info,
    decode_settings,
    encode_sampler_info,
    encode_settings,
)
from posterity.workflows.storage.serialization import Packer

if TYPE_CHECKING:
    import xarray as xr

FORMAT_VERSION = 2
_LIBRARIES = (
    *("posterity", "pymc", "pytensor", "nutpie", "numba", "arviz", "formulaic"),
    *("numpy", "scipy", "pandas"),
)


@cache
def get_library_versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def is_saved_fit(path: Path) -> bool:
    import h5netcdf

    with h5netcdf.File(path, "r", phony_dims="access") as file:
        return "posterity" in file.attrs and "posterity_data" in file.groups


SAVED_FIT = OutputKind("a saved fit", is_saved_fit)


def save_fit(fit: Fit, path: str | PathLike[str], overwrite: bool = False) -> None:
    import xarray as xr

    target, packer = check_output(path, SAVED_FIT, overwrite), Packer()
    record = {
        "format": FORMAT_VERSION,
        "versions": dict(fit.run.versions or get_library_versions()),
        "settings": encode_settings(fit.settings, packer),
        "sampler": encode_sampler_info(fit.run, packer),
        "chains": _get_layout(fit.chains),
        "warmup": fit.warmup and _get_layout(fit.warmup),
        "model": build_model_record(fit.model, packer),
    }
    # Not fit.trace, which a user may have changed.
    groups = {name: _stringify_coordinates(group) for name, group in fit.groups().items()}
    groups["posterity_data"] = xr.Dataset(
        {"bytes": ("byte", np.frombuffer(packer.buffer, np.uint8))}
    )
    tree = xr.DataTree.from_dict(groups)
    checksum = _compute_checksum(record, packer.buffer, fit.chains, fit.latent)
    tree.attrs["posterity"] = json.dumps(record | {"checksum": checksum})
    with write_atomically(target) as temporary_path:
        tree.to_netcdf(temporary_path, engine="h5netcdf")


def load(path: str | PathLike[str]) -> Fit:
    """Open a fit that `fit.save` wrote. It predicts, compares and reports as it did before.

    The file holds no code, and its formula may call only the functions that any formula may.

    Examples
    --------
    >>> fit.save("cars.nc")
    >>> po.load("cars.nc").predict({"speed": [10, 20]})
    """
    import xarray as xr

    if not isinstance(path, str | PathLike):
        raise PosterityError(f"po.load takes a file's path, not {type(path).__name__}.")
    if not (file := Path(path).expanduser()).is_file():
        raise PosterityError(f"There is no file {path}. Check the path.")
    try:
        with xr.open_datatree(file, engine="h5netcdf", phony_dims="access") as tree:
            return _restore_fit(tree, _read_record(tree))
    except PosterityError as error:
        raise PosterityError(f"Cannot load {path}. {error}") from None
    except PermissionError:
        raise PosterityError(f"Cannot load {path}: permission denied.") from None
    # HDF5, Arrow and JSON each raise different exceptions on invalid bytes.
    except (OSError, LookupError, ValueError, TypeError, AttributeError, RuntimeError) as error:
        raise PosterityError(
            f"Cannot load {path}: it is truncated or damaged, or is not a saved fit. Copy it "
            "again, or name a file that fit.save (--save) wrote."
        ) from error


def _read_record(tree: xr.DataTree) -> Record:
    if "posterity" not in tree.attrs:
        raise PosterityError(
            "It is netCDF, but fit.save did not write it. To check another program's draws, use "
            "po.diagnose (posterity diagnose)."
        )
    record = json.loads(tree.attrs["posterity"])
    if record["format"] > FORMAT_VERSION:
        raise PosterityError(
            f"It has the newer format {record['format']}, and this version reads up to "
            f"{FORMAT_VERSION}. Upgrade posterity."
        )
    return record


def _restore_fit(tree: xr.DataTree, record: Record) -> Fit:
    packer = Packer(bytearray(tree["posterity_data/bytes"].to_numpy()))
    # In every format, the checksum covers the record as it was written.
    expected_checksum = record.pop("checksum")
    is_format_1 = record["format"] == 1
    layouts = migrate_format_1_layouts(record, packer) if is_format_1 else record
    chains = _read_chains(tree, "", layouts["chains"])
    warmup = layouts["warmup"] and _read_chains(tree, "warmup_", layouts["warmup"])
    latent_arrays = tree["latent"].data_vars.items() if "latent" in tree.children else ()
    latent = {str(name): array.to_numpy() for name, array in latent_arrays}
    if _compute_checksum(record, packer.buffer, chains, latent) != expected_checksum:
        raise PosterityError("It was changed or damaged after it was saved. Copy or save it again.")
    if is_format_1:
        record = migrate_format_1(record, packer)
    versions = record["versions"]
    model = record["model"] and restore_from_record(record["model"], packer, versions["posterity"])
    if model is not None and tuple(model.labels) != chains.labels:
        raise PosterityError("Its draws are not those of its model's parameters.")
    settings = decode_settings(record["settings"], packer)
    sampler_info = decode_sampler_info(record["sampler"], packer, versions)
    return Fit(model, chains, settings, sampler_info, latent, warmup)


def _get_layout(chains: Chains) -> dict[str, list[str]]:
    """Return what netCDF does not preserve: the order of the variables, and the element labels."""
    return {
        "variables": [variable.name for variable in chains.variables],
        "labels": list(chains.labels),
    }


def _read_chains(tree: xr.DataTree, prefix: str, layout: dict[str, list[str]]) -> Chains:
    group = f"{prefix}posterior"
    tree[group] = tree[group].to_dataset()[layout["variables"]]
    return replace(Chains.from_trace(tree, prefix), labels=tuple(layout["labels"]))


def _compute_checksum(
    record: Record,
    buffer: bytearray,
    chains: Chains,
    latent: Mapping[str, np.ndarray],
) -> str:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode())
    named_arrays = [group[name] for group in (chains.stats, latent) for name in sorted(group)]
    digest.update(buffer)
    for array in (chains.values, *named_arrays):
        digest.update(np.ascontiguousarray(array))
    return digest.hexdigest()


def _stringify_coordinates(group: xr.Dataset) -> xr.Dataset:
    objects = {
        name: coordinate.astype(str)
        for name, coordinate in group.coords.items()
        if coordinate.dtype.kind == "O"
    }
    return group.assign_coords(objects)
