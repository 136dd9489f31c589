"""The posterior of a Gaussian process term on a grid of its coordinates."""

from typing import NamedTuple

import numpy as np

from posterity.analysis.refitting import require_fit
from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.conditional import ConditionalField
from posterity.models.gaussian_process.regression import GPRegression
from posterity.workflows.result import Fit

_GRID_SIZES = {1: 200, 2: 50}
_MAX_DRAWS = 500


class GPSurface(NamedTuple):
    """Coordinate `names`, grid `coordinates` (axes, points), and `means` and `sds` on the mesh."""

    names: list[str]
    coordinates: np.ndarray
    means: np.ndarray
    sds: np.ndarray


def has_gp_surface(model: object) -> bool:
    return isinstance(model, GPRegression) and model.field.dimension_count in _GRID_SIZES


def compute_gp_surface(fit: Fit) -> GPSurface:
    """Return the GP's posterior mean and sd in the sites' bounding box, centred on its average.

    That average is confounded with the intercept, so it is weakly identified.
    """
    model = require_fit(fit, "A map of the gp term").model
    if not has_gp_surface(model):
        raise PosterityError("A map needs a gp term of one or two coordinates. Use fit.predict.")
    sites = model.field.sites
    coordinates = np.linspace(
        sites.min(axis=0), sites.max(axis=0), _GRID_SIZES[model.field.dimension_count]
    ).T
    grid = np.stack(np.meshgrid(*coordinates, indexing="ij"), axis=-1)
    thinning = max(len(fit.chains.index) // _MAX_DRAWS, 1)
    values = {name: draws[..., ::thinning] for name, draws in fit.values.items()}
    conditional = ConditionalField(model.field, model.explicit_likelihood, values)
    means, variances = conditional.compute_moments(grid.reshape(-1, model.field.dimension_count))
    means -= means.mean(axis=0)
    names = [model.design.formula.aliases.show(code) for code in model.term.coordinates]
    sds = np.sqrt(means.var(axis=1) + variances.mean(axis=1))
    return GPSurface(
        names,
        coordinates,
        *(moment.reshape(grid.shape[:-1]) for moment in (means.mean(axis=1), sds)),
    )
