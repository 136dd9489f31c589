"""Runs kernels under numba, which is imported only when first needed."""

import zlib
from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

# Reordering sums lets loops vectorise. Infinities and NaNs keep their meaning.
_JIT_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "reassoc"}, "error_model": "numpy"}


def iterate_lanes(count: int) -> Iterable[Any]:
    """Iterate over a last axis: one slice under NumPy, a vectorisable range under numba.

    A kernel written as `for i in iterate_lanes(n): a[j, i] += b[j, i]` is fast under both.
    """
    return (slice(None),)


@cache
def compile_kernel(kernel: FunctionType) -> Callable[..., Any]:
    """Return `kernel` and its callees compiled by numba, cached on disk."""
    import numba

    for function in _find_callees(kernel):
        _register_function(function)
    # numba's cache watches the kernel's own file, and would miss a change to one that it calls.
    versioned = FunctionType(kernel.__code__, kernel.__globals__)
    versioned.__qualname__ += f"_{compute_source_digest(kernel)}"
    return numba.njit(cache=True, nogil=True, **_JIT_OPTIONS)(versioned)


@cache
def compute_source_digest(kernel: FunctionType) -> int:
    """Return a checksum of the source files of `kernel` and its callees."""
    functions = (kernel, *_find_callees(kernel))
    modules = [
        value
        for function in functions
        for value in _get_referenced_globals(function)
        if isinstance(value, ModuleType)
    ]
    files = {__file__, *(function.__code__.co_filename for function in functions)}
    files |= {
        str(module.__file__) for module in modules if module.__name__.startswith("posterity.")
    }
    return zlib.crc32(b"".join(Path(file).read_bytes() for file in sorted(files)))


def _get_referenced_globals(function: FunctionType) -> Iterable[Any]:
    return map(function.__globals__.get, function.__code__.co_names)


def _find_callees(function: FunctionType) -> list[FunctionType]:
    direct = [
        value for value in _get_referenced_globals(function) if isinstance(value, FunctionType)
    ]
    return [*direct, *(inner for callee in direct for inner in _find_callees(callee))]


@cache
def _register_function(function: FunctionType) -> None:
    from numba.extending import overload, register_jitable

    if function is iterate_lanes:
        overload(iterate_lanes, inline="always")(lambda count: lambda count: range(count))
    else:
        register_jitable(**_JIT_OPTIONS)(function)
