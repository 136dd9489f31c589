"""Checks that chains with local moves mix between the modes of a multimodal posterior."""

import numpy as np

from posterity.diagnostics.convergence import compute_ess
from posterity.diagnostics.verdict import Check
from posterity.inference.context import SamplingContext
from posterity.inference.proposals.fitting import build_mode_mixture

_MIN_MODE_WEIGHT = 0.001
_MIN_VISITS = 10
_MIN_ESS = 100


def check_modes(context: SamplingContext, points: np.ndarray) -> tuple[Check, ...]:
    """Return the "Modes" check for `points` of shape (chains, draws, size); none if unimodal."""
    modes, transform = context.modes, context.target.search_transform
    major_modes = np.flatnonzero(modes.weights >= _MIN_MODE_WEIGHT)
    if len(modes.gaussians) < 2:
        return ()
    gaussian, mixture = build_mode_mixture(modes, transform, transform)
    standard = gaussian.standardize(transform.to_transformed(points.reshape(-1, points.shape[2])))
    nearest = mixture.compute_layer_log_densities(standard).argmax(axis=0).reshape(points.shape[:2])
    # Include a negligible mode if a chain ends in it, since the chain may be stuck there.
    relevant = np.union1d(major_modes, nearest[:, -1])
    if len(relevant) < 2:
        return ()
    is_in_mode = nearest == relevant[:, None, None]
    visits = int((is_in_mode[..., 1:] & ~is_in_mode[..., :-1]).sum(axis=(1, 2)).min())
    passed = visits >= _MIN_VISITS and bool(compute_ess(is_in_mode).min() >= _MIN_ESS)
    problem = (
        f"The posterior has {len(modes.gaussians)} modes, and the chains cross between them too "
        "rarely to tell how much each one weighs."
    )
    advice = (
        "Use sampler=po.Independence(fall_back=False), which jumps between modes, or rule some "
        "out with tighter priors."
    )
    observed, required = f"{visits} visits to the rarest", f"{_MIN_VISITS} or more, and mixing"
    return (Check("Modes", observed, required, passed, problem, advice),)
