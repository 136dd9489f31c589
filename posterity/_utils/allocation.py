"""Lets a Dask worker reuse freed memory while it runs a task."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From glibc's malloc.h and mallopt(3).
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_DEFAULT_MMAP_THRESHOLD = 128 * 1024
_MAX_MMAP_THRESHOLD = 32 * 1024**2


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Raise glibc's thresholds to the highest values that it reaches when they are not set.

    Dask sets `MALLOC_TRIM_THRESHOLD_` on its workers, so every large NumPy temporary is paged in
    again. That halves the throughput of small fits.
    """
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not trim_threshold.isdecimal() or platform.libc_ver()[0] != "glibc":
        yield
        return
    _set_thresholds(2 * _MAX_MMAP_THRESHOLD, _MAX_MMAP_THRESHOLD)
    try:
        yield
    finally:
        mmap_threshold = os.environ.get("MALLOC_MMAP_THRESHOLD_", _DEFAULT_MMAP_THRESHOLD)
        _set_thresholds(int(trim_threshold), int(mmap_threshold))


def _set_thresholds(trim_threshold: int, mmap_threshold: int) -> None:
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_TRIM_THRESHOLD, trim_threshold)
    mallopt(_M_MMAP_THRESHOLD, mmap_threshold)
