"""Elementary functions for row log densities, in NumPy and PyTensor namespaces."""

from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import special

HALF_LOG_TAU = np.log(2 * np.pi) / 2

NUMPY_FUNCTIONS = SimpleNamespace(
    exp=np.exp,
    log=np.log,
    log1p=np.log1p,
    where=np.where,
    lgamma=special.gammaln,
    log_ndtr=special.log_ndtr,
    sigmoid=special.expit,
    softplus=lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))),
)


@cache
def get_tensor_functions() -> SimpleNamespace:
    import pytensor.tensor as pt

    def log_ndtr(x: Any) -> Any:
        magnitude = pt.switch(x < 0, -x, x) * np.sqrt(0.5)
        log_tail = pt.log(pt.erfcx(magnitude) / 2) - magnitude**2
        return pt.switch(x < 0, log_tail, pt.log(1 - pt.exp(log_tail)))

    return SimpleNamespace(
        exp=pt.exp,
        log=pt.log,
        log1p=pt.log1p,
        where=pt.switch,
        lgamma=pt.gammaln,
        log_ndtr=log_ndtr,
        softplus=pt.softplus,
    )


def compute_stirling_error(functions: Any, x: Any) -> Any:
    """Return lgamma(x) - ((x - 1/2) log(x) - x + log(2 pi) / 2), elementwise.

    Uses 1 / (12 x) for x > 1000, to avoid cancellation. `functions` is a namespace from this
    module.
    """
    direct = functions.lgamma(x) - (x - 0.5) * functions.log(x) + x - HALF_LOG_TAU
    return functions.where(x > 1e3, 1 / (12 * x), direct)


def compute_log_gamma_ratio(functions: Any, x: Any, step: Any) -> Any:
    """Return lgamma(x + step) - lgamma(x) - step log(x) elementwise, accurate for large x."""
    errors = compute_stirling_error(functions, x + step) - compute_stirling_error(functions, x)
    return (x + step - 0.5) * functions.log1p(step / x) - step + errors
