"""Support for estimating the evidence of a user-defined PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.transforms import _default_transform
from pytensor.compile.mode import Mode
from pytensor.graph import vectorize_graph

from posterity.exceptions import PosterityError, format_list
from posterity.workflows.result import Fit


def require_normalized(model: Any) -> None:
    """Raise if the density may be unnormalised: evidence, unlike MCMC, needs its constants."""

    def is_unnormalized(variable: Any) -> bool:
        op, transform = variable.owner.op, model.rvs_to_transforms[variable]
        # An added transform, such as ordering, truncates a prior without renormalising it.
        is_truncated = type(transform) is not type(_default_transform(op, variable))
        return isinstance(op, pm.Flat | pm.HalfFlat) or is_truncated

    if unnormalized := [*filter(is_unnormalized, model.free_RVs), *model.potentials]:
        raise PosterityError(
            f"Evidence needs a density that integrates to 1, and {format_list(unnormalized)} "
            "may not: it is flat, a Potential, or has an added transform. Use proper distributions."
        )


def compute_unconstrained_draws(fit: Fit) -> np.ndarray:
    """Return the draws in PyMC's unconstrained space, of shape (chains, draws, parameters)."""
    model, posterior = fit.model, fit.chains.to_datasets()["posterior"]
    transformed = [
        transform.forward(variable, *variable.owner.inputs)
        if (transform := model.rvs_to_transforms[variable])
        else variable
        for variable in model.free_RVs
    ]
    draws = {
        variable: pytensor.tensor.as_tensor(posterior[variable.name].to_numpy())
        for variable in model.free_RVs
    }
    arrays = pytensor.function(
        [], vectorize_graph(transformed, draws), Mode("py", "fast_compile")
    )()
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def get_observed_values(model: Any) -> np.ndarray:
    """Return the values of all observed variables, concatenated into one vector."""
    values = [model.rvs_to_values[variable] for variable in model.observed_RVs]
    arrays = pytensor.function([], values, Mode("py", "fast_compile"))()
    return np.concatenate([np.empty(0), *map(np.ravel, arrays)])
