"""Scalar elementary functions for numba's row log densities, accurate to about 1e-13.

A loop that calls the C library runs one value at a time. These have no calls and no branches that
the compiler cannot flatten, so their loops vectorise.
"""

import math
from collections.abc import Iterable
from itertools import batched

import numpy as np
from numba.extending import register_jitable
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

register_inline = register_jitable(fastmath={"contract"}, error_model="numpy", forceinline=True)
_LOG_2 = math.log(2)
_SQRT_HALF = math.sqrt(0.5)
_SQRT_HALF_BITS = int(np.float64(_SQRT_HALF).view(np.int64))
_HALF_LOG_TAU = math.log(2 * math.pi) / 2

type _CoefficientPairs = tuple[tuple[float, float], ...]


def _pair_coefficients(coefficients: Iterable[float]) -> _CoefficientPairs:
    """Convert ascending polynomial coefficients to descending (even, odd) pairs."""
    pairs = batched(coefficients, 2, strict=True)
    return tuple((float(even), float(odd)) for even, odd in pairs)[::-1]


_EXP = _pair_coefficients(1 / math.factorial(k) for k in range(12))
_ATANH = _pair_coefficients(2 / k for k in range(1, 16, 2))
_STIRLING = _pair_coefficients((1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360))
_DIGAMMA = _pair_coefficients((1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760))
_SCALED_TAIL = _pair_coefficients(
    Chebyshev.interpolate(lambda s: erfcx(6 / (1 + s) - 3) / (1 + s), 19)
    .convert(kind=Polynomial)
    .coef
)


@register_inline
def _evaluate_polynomial(pairs: _CoefficientPairs, x: float) -> float:
    """Evaluate by second-order Horner's rule, which halves the dependency chain."""
    evens, odds, square = 0.0, 0.0, x * x
    for even, odd in pairs:
        evens, odds = evens * square + even, odds * square + odd
    return evens + x * odds


@register_inline
def exp(x: float) -> float:
    clipped = -708.0 if x < -708 else 709.0 if x > 709 else x
    exponent = np.floor(clipped * (1 / _LOG_2) + 0.5)
    power = np.int64((np.int64(np.int32(exponent)) + 1023) << 52).view(np.float64)
    value = _evaluate_polynomial(_EXP, clipped - exponent * _LOG_2) * power
    return np.inf if x > 709 else value


@register_inline
def _compute_log(x: float, x_minus_one: float) -> float:
    """Return log(x) by the atanh series. `x_minus_one` is x - 1 without rounding error."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    fraction = float(np.int64(bits - (exponent << 52)).view(np.float64)) - 1
    fraction = x_minus_one if exponent == 0 else fraction
    ratio = fraction / (2 + fraction)
    value = np.int32(exponent) * _LOG_2 + ratio * _evaluate_polynomial(_ATANH, ratio * ratio)
    return value if x < np.inf else x


@register_inline
def log(x: float) -> float:
    return _compute_log(x, x - 1)


@register_inline
def log1p(x: float) -> float:
    return _compute_log(1 + x, x)


@register_inline
def softplus(x: float) -> float:
    return (x if x > 0 else 0.0) + log1p(exp(-abs(x)))


@register_inline
def sigmoid(x: float) -> float:
    return 1 / (1 + exp(-x))


@register_inline
def _compute_rising_factorial(x: float) -> tuple[float, float]:
    """Return x (x + 1) ... (x + 7) and its derivative."""
    pair = x * (x + 7)
    outer, inner = pair * (pair + 12), (pair + 6) * (pair + 10)
    return outer * inner, (2 * x + 7) * ((2 * pair + 12) * inner + (2 * pair + 16) * outer)


@register_inline
def lgamma(x: float) -> float:
    """Return log Gamma(x) by Stirling's series, evaluated at x + 8 if x <= 8."""
    shifted_x, product = (x, 1.0) if x > 8 else (x + 8, _compute_rising_factorial(x)[0])
    inverse = 1 / shifted_x
    series = inverse * _evaluate_polynomial(_STIRLING, inverse * inverse)
    return (shifted_x - 0.5) * log(shifted_x) - shifted_x + _HALF_LOG_TAU + series - log(product)


@register_inline
def digamma(x: float) -> float:
    product, derivative = _compute_rising_factorial(x)
    shifted_x, shift = (x, 0.0) if x > 8 else (x + 8, derivative / product)
    inverse = 1 / shifted_x
    square = inverse * inverse
    return log(shifted_x) - inverse / 2 - square * _evaluate_polynomial(_DIGAMMA, square) - shift


@register_inline
def _compute_scaled_tail(x: float) -> float:
    """Return P(Z > |x|) exp(x^2 / 2) for standard Normal Z, by a Chebyshev approximation."""
    mapped = 6 / (3 + abs(x) * _SQRT_HALF)
    return 0.5 * mapped * _evaluate_polynomial(_SCALED_TAIL, mapped - 1)


@register_inline
def log_ndtr(x: float) -> float:
    scaled, exponent = _compute_scaled_tail(x), -0.5 * x * x
    factor, log_scale = (scaled, exponent) if x < 0 else (1 - scaled * exp(exponent), 0.0)
    return log(factor) + log_scale


@register_inline
def log_ndtr_derivative(x: float) -> float:
    scaled, gaussian = _compute_scaled_tail(x), exp(-0.5 * x * x)
    numerator, denominator = (1.0, scaled) if x < 0 else (gaussian, 1 - scaled * gaussian)
    return numerator / (denominator * math.sqrt(2 * math.pi))
