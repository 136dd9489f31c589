"""The basis that format 1 fits of a gp term were sampled with, which their files do not store."""

from typing import Any

import numpy as np

from posterity.models.gaussian_process.basis import BasisField, estimate_cutoff_frequency
from posterity.models.gaussian_process.basis_selection import (
    compute_margin,
    compute_omitted_variance,
    is_always_exact,
    is_basis_requested,
)
from posterity.models.gaussian_process.regression import GPRegression

_SIZES = np.geomspace(100, 40_000, 50).round(-1)
_MAX_SIZE = 1_500


def recover_format_1_basis(model: GPRegression) -> dict[str, Any]:
    """Repeat the choice of the release that wrote format 1, as a `GPRegression.basis`."""
    term, pilot = model.term, model.pilot_model
    if is_always_exact(term, pilot):
        return {}
    kernel, sites, spans = pilot.kernel, pilot.sites, np.ptp(pilot.sites, axis=0)

    def compute_size(draws: np.ndarray, widths: np.ndarray) -> int:
        for size in _SIZES:
            omitted = compute_omitted_variance(
                kernel, draws, estimate_cutoff_frequency(size, widths), len(widths)
            )
            if np.quantile(omitted, 0.8) < 0.015:
                break
        return min(int(size), _MAX_SIZE)

    def choose_basis(*posteriors: np.ndarray) -> dict[str, Any]:
        lengthscale = max(np.quantile(draws[2], 0.8) for draws in posteriors)
        margin = compute_margin(kernel, sites, lengthscale)
        margin = float((term.c - 1) * spans.max() / 2) if term.c else margin
        size = term.m or max(compute_size(draws, spans + 2 * margin) for draws in posteriors)
        max_exact_rows = 2_500 if size == _MAX_SIZE else 1.3 * size
        is_exact = len(sites) <= max_exact_rows and not is_basis_requested(term)
        return {} if is_exact else {"margin": margin, "size": size}

    basis = choose_basis(coarse := pilot.grid.sample_points())
    if not basis or (term.m and term.c):
        return basis
    low, high = np.quantile(coarse, [0.05, 0.95], axis=1)
    ranges = list(np.column_stack([low / [1.3, 2, 1.5], high * [1.3, 6, 4]]))
    refined = pilot.evaluate_grid(BasisField(kernel, sites, **basis), pilot.residuals, ranges)
    return choose_basis(coarse, refined.sample_points())
