"""`vector_math` over whole arrays: several times NumPy's speed, once numba has been loaded."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from posterity.numerics import vector_math
from posterity.numerics.jit import compile_kernel


def _apply_elementwise(function: Any, values: np.ndarray) -> np.ndarray:
    results = np.empty(len(values))
    for i in range(len(values)):
        results[i] = function(values[i])
    return results


# numba caches by function, so each has its own, and none is compiled until it is needed.
def _exp(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.exp, values)


def _log(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.log, values)


def _log1p(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.log1p, values)


def _softplus(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.softplus, values)


def _sigmoid(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.sigmoid, values)


def _lgamma(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.lgamma, values)


def _log_ndtr(values: np.ndarray) -> np.ndarray:
    return _apply_elementwise(vector_math.log_ndtr, values)


def _compile_elementwise(kernel: Any) -> Callable[[Any], np.ndarray]:
    flat_kernel = compile_kernel(kernel)
    return lambda values: flat_kernel(np.require(values, float, ["C", "W"]).ravel()).reshape(
        np.shape(values)
    )


COMPILED_FUNCTIONS = SimpleNamespace(
    **{
        kernel.__name__.removeprefix("_"): _compile_elementwise(kernel)
        for kernel in (_exp, _log, _log1p, _softplus, _sigmoid, _lgamma, _log_ndtr)
    },
    where=np.where,
)
