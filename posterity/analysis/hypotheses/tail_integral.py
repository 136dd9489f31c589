"""Adaptive quadrature of a density whose evaluations are expensive and noisy."""

from collections.abc import Callable
from functools import cache

import numpy as np
from scipy.interpolate import CubicSpline, PchipInterpolator
from scipy.special import logsumexp, roots_legendre

from posterity.analysis.evidence.estimators import EstimationError

_NEGLIGIBLE_LOG_RATIO = 9.0
_MAX_LOG_DECREASE = 1.5
_MAX_EVALUATIONS = 80


def integrate_tail(
    log_density: Callable[[float], tuple[float, float]],
    step: float,
    length: float,
    min_extent: float,
) -> tuple[float, float]:
    """Return the log integral of a density from 0 to `length`, and its error.

    Knots are added at growing steps until the density is negligible, and steep intervals are then
    bisected. A cubic spline of the log density is integrated by Gauss-Legendre quadrature.

    Parameters
    ----------
    log_density
        Maps a distance from 0 to the log density there and its standard error.
    step
        The first step.
    length
        The upper limit, which may be infinite.
    min_extent
        The distance to cover even if the density is negligible, since another mode may follow.
    """
    log_density, knots = cache(log_density), [0.0]

    def evaluate_knots() -> np.ndarray:
        if len(knots) > _MAX_EVALUATIONS:
            raise EstimationError(
                "The posterior's tail is too long or too uneven to integrate in "
                f"{_MAX_EVALUATIONS} evaluations."
            )
        return np.array([log_density(knot)[0] for knot in knots])

    while knots[-1] < length and (
        knots[-1] <= min_extent
        or evaluate_knots()[-1] > evaluate_knots().max() - _NEGLIGIBLE_LOG_RATIO
    ):
        # A very short last step would let Monte Carlo error distort the spline.
        next_knot = knots[-1] + step
        knots.append(length if next_knot + step / 2 > length else next_knot)
        step *= 1.4
    while True:
        log_densities = evaluate_knots()
        log_mass_bounds = np.maximum(log_densities[1:], log_densities[:-1]) + np.log(np.diff(knots))
        log_ratios = logsumexp(log_mass_bounds) - log_mass_bounds
        is_significant = log_ratios < _NEGLIGIBLE_LOG_RATIO
        steep_indices = np.flatnonzero(
            is_significant & (np.abs(np.diff(log_densities)) > _MAX_LOG_DECREASE + log_ratios)
        )
        if not len(steep_indices):
            break
        knots.insert(
            steep_indices[0] + 1, (knots[steep_indices[0]] + knots[steep_indices[0] + 1]) / 2
        )
    nodes, weights = roots_legendre(12)
    half_widths = np.diff(knots)[is_significant, None] / 2
    grid = np.array(knots)[:-1][is_significant, None] + half_widths * (nodes + 1)
    spline_estimate, monotone_estimate = (
        float(logsumexp(interpolator(knots, log_densities)(grid), b=half_widths * weights))
        for interpolator in (CubicSpline, PchipInterpolator)
    )
    # The difference between the two interpolants estimates the interpolation error.
    return spline_estimate, float(
        np.hypot(max(log_density(knot)[1] for knot in knots), spline_estimate - monotone_estimate)
    )
