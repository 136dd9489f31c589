"""The directory that stores each completed fit, and from which a later run resumes."""

import hashlib
import os
import re
import unicodedata
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.atomic_write import (
    OutputKind,
    check_destination,
    check_output,
    read_head,
    write_atomically,
)
from posterity.exceptions import PosterityError
from posterity.models.model import Model
from posterity.workflows.result import Fit

_SEED_FILE = "posterity-seed.txt"
_SEED_OUTPUT = OutputKind(
    "the seed of an earlier run", lambda path: read_head(path).strip().isdigit()
)


def prepare_directory(path: Any) -> Path:
    """Create the directory if needed, check that it is writable, and return its resolved path."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise PosterityError(f"save takes the path of a directory, not {path!r}.")
    directory = Path(path).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PosterityError(
            f"Cannot create the directory save={str(path)!r}: {error.strerror}. Choose another "
            "path."
        ) from None
    return check_destination(directory / "fit.nc").parent


def read_seed(directory: Path) -> int | None:
    """Return the seed of the last run in `directory`, or None."""
    try:
        return int((directory / _SEED_FILE).read_text())
    except OSError, ValueError:
        return None


def write_seed(directory: Path, seed: int, overwrite: bool) -> None:
    write_file(check_output(directory / _SEED_FILE, _SEED_OUTPUT, overwrite), f"{seed}\n".encode())


def build_file_name(name: str, cache_key: str) -> str:
    """Return a portable file name: a slug of `name`, then a digest of `cache_key`.

    The digest also marks the file as an output, so a damaged one can be replaced.
    """
    ascii_name = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    stem = "-".join(re.findall(r"[a-z0-9]+", ascii_name.lower()))[:60] or "fit"
    return f"{stem}-{hashlib.sha256(cache_key.encode()).hexdigest()[:16]}.nc"


def write_file(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def read_file(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def serialize_fit(fit: Fit) -> bytes:
    """Return the bytes that `fit.save` writes. Workers may share no file system with the caller."""
    with TemporaryDirectory() as temporary_directory:
        fit.save(path := Path(temporary_directory, "fit.nc"))
        return path.read_bytes()


def load_matching_fit(content: bytes, model: Any) -> Fit | None:
    """Return the fit stored in `content`, or None if it is damaged or its model differs."""
    from posterity.workflows.storage.netcdf import load

    with TemporaryDirectory() as temporary_directory:
        (path := Path(temporary_directory, "fit.nc")).write_bytes(content)
        try:
            saved = load(path)
        except PosterityError:
            return None
    # Use the new model's row labels, which shift when another group gains a row.
    return replace(saved, model=model) if _is_same_model(saved.model, model) else None


def _is_same_model(saved: Any, model: Any) -> bool:
    """Whether two formula models are equal. A saved PyMC model cannot be compared, so never is."""
    return (
        isinstance(saved, Model)
        and isinstance(model, Model)
        and _get_model_signature(saved) == _get_model_signature(model)
        and np.array_equal(saved.design.matrix, model.design.matrix)
        # An index or blank rows can give the same cells other times.
        and np.array_equal(
            np.asarray(saved.design.fitted.steps), np.asarray(model.design.fitted.steps)
        )
        # After po.update, rows may be held only as their least-squares factor.
        and np.array_equal(saved.r_factor, model.r_factor)
        and _has_same_cells(saved.design.table, model.design.table)
    )


def _get_model_signature(model: Model) -> tuple[object, ...]:
    priors = model.priors
    texts = {k: repr(p) for k, p in priors.items()} if isinstance(priors, dict) else repr(priors)
    return model.formula, model.labels, model.count, dict(model.options), texts


def _has_same_cells(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Whether two tables have equal values, ignoring the index and dtypes."""
    first, second = (table.reset_index(drop=True) for table in (first, second))
    return first.equals(second) or first.astype(object).equals(second.astype(object))
