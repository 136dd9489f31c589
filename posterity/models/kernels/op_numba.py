"""Registers `KernelOp` with PyTensor's numba backend, which nutpie uses, on import."""

import warnings
from typing import Any

import numpy as np
from pytensor.link.numba.dispatch.basic import (
    default_hash_key_from_props,
    generate_fallback_impl,
    numba_njit,
    register_funcify_and_cache_key,
)

from posterity.models.kernels.op import KernelOp
from posterity.numerics.jit import compile_kernel, compute_source_digest


@register_funcify_and_cache_key(KernelOp)
def _funcify_kernel_op(op: KernelOp, node: Any, **_: Any) -> tuple[Any, str | None]:
    if getattr(op.kernel, "needs_python", False):
        # The kernel's SciPy calls dominate the overhead of object mode.
        with warnings.catch_warnings(action="ignore"):
            return generate_fallback_impl(op, node), None
    kernel, with_gradient = compile_kernel(op.kernel), op.with_gradient

    @numba_njit
    def evaluate(point: np.ndarray, *inputs: Any) -> tuple[np.ndarray, np.ndarray]:
        points = point.copy().reshape(-1, point.shape[-1])
        values, gradients = kernel(points, with_gradient, *inputs[:-1])
        return values.reshape(point.shape[:-1]), gradients.reshape(point.shape)

    # The source digest invalidates PyTensor's cache when the kernel changes.
    return evaluate, default_hash_key_from_props(op, cache_version=compute_source_digest(op.kernel))
