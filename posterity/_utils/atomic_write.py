"""Atomic file writes that replace only an earlier output of the same kind."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from posterity.exceptions import PosterityError

_HEAD_SIZE = 2**20


@dataclass(frozen=True)
class OutputKind:
    description: str
    matches: Callable[[Path], bool]
    """Whether an existing file is an output of this kind, judged by its content."""


def check_destination(path: str | os.PathLike[str]) -> Path:
    """Return the resolved `path`, or raise if it is not writable. Call before any slow work."""
    if not isinstance(path, str | os.PathLike):
        raise PosterityError(f"Give the path of a file to write, not {type(path).__name__}.")
    target = Path(path).expanduser().resolve()
    if target.exists() and not target.is_file():
        raise PosterityError(f"Cannot write {path}: it is a directory or a device. Name a file.")
    if not target.parent.is_dir():
        raise PosterityError(f"Cannot write {path}: its directory does not exist. Create it first.")
    if not os.access(target.parent, os.W_OK) or (
        target.exists() and not os.access(target, os.W_OK)
    ):
        raise PosterityError(f"Cannot write {path}: permission denied. Choose another path.")
    return target


def check_output(path: str | os.PathLike[str], kind: OutputKind, overwrite: bool) -> Path:
    """As `check_destination`, and refuse to replace another `kind` of file unless `overwrite`."""
    if not isinstance(overwrite, bool):
        raise PosterityError(f"overwrite takes True or False, not {overwrite!r}.")
    target = check_destination(path)
    if overwrite or not target.exists() or not target.stat().st_size:
        return target
    # A damaged file is not known to be an output, and HDF5 and gzip fail on one in many ways.
    with suppress(OSError, EOFError, LookupError, ValueError, RuntimeError):
        if kind.matches(target):
            return target
    raise PosterityError(
        f"{path} exists and is not {kind.description}, so it would be overwritten and lost. "
        "Name another file, or pass overwrite=True (--overwrite)."
    )


def read_head(path: Path) -> bytes:
    """Return the first megabyte of a file."""
    with path.open("rb") as stream:
        return stream.read(_HEAD_SIZE)


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block exits without an error."""
    target = check_destination(path)
    temporary_path = target.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        # Created with the target's mode, so that a private file is never readable by others.
        temporary_path.touch(target.stat().st_mode & 0o777 if target.exists() else 0o666)
        yield temporary_path
        with temporary_path.open("r+b") as stream:
            os.fsync(stream.fileno())
        temporary_path.replace(target)
    except OSError as error:
        raise PosterityError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        temporary_path.unlink(missing_ok=True)
