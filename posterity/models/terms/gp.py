"""Parameter blocks and default priors of a Gaussian process: amplitude and lengthscale."""

from functools import partial

import numpy as np
import scipy
from scipy.special import gammaincinv

from posterity.exceptions import PosterityError
from posterity.models.parameters import ParameterBlock
from posterity.models.priors import HalfNormal, InverseGamma, Prior, round_significant
from posterity.models.terms.fixed import PriorScaler


def build_gp_blocks(scaler: PriorScaler) -> list[ParameterBlock]:
    sites = scaler.design.fitted.specials[0]
    if not len(sites) or not np.ptp(sites, axis=0).any():
        raise PosterityError("A gp term needs rows at two or more sites. Check its columns.")
    defaults = {"sigma_gp": _build_amplitude_default, "lengthscale": _build_lengthscale_default}
    return [
        ParameterBlock(name, name, (name,), partial(build_default, scaler), is_scale=True)
        for name, build_default in defaults.items()
    ]


def compute_distance_range(sites: np.ndarray) -> tuple[float, float]:
    """Return the range of lengthscales that `sites` (rows, dimensions) can identify.

    It runs from the median nearest-neighbour distance to the diagonal of the bounding box.
    """
    distinct, max_distance = np.unique(sites, axis=0), float(np.linalg.norm(np.ptp(sites, axis=0)))
    median_spacing = float(np.median(scipy.spatial.KDTree(distinct).query(distinct, [2])[0]))
    return float(np.clip(median_spacing, max_distance / 10_000, max_distance / 10)), max_distance


def _build_amplitude_default(scaler: PriorScaler) -> list[Prior]:
    """Return a half-Normal prior scaled by the sd that the fixed effects leave unexplained."""
    return [HalfNormal(round_significant(2 * scaler.pilot.unexplained_sd))]


def _build_lengthscale_default(scaler: PriorScaler) -> list[Prior]:
    """Return an inverse-gamma prior with 1% of its mass beyond each end of the distance range.

    Outside that range the process is indistinguishable from noise or from a constant.
    """
    min_distance, max_distance = compute_distance_range(scaler.design.fitted.specials[0])
    shapes = np.geomspace(0.3, 10, 2000)
    ratios = gammaincinv(shapes, 0.99) / gammaincinv(shapes, 0.01)
    shape = round_significant(
        float(np.interp(max_distance / min_distance, ratios[::-1], shapes[::-1])), 3
    )
    return [InverseGamma(shape, round_significant(min_distance * gammaincinv(shape, 0.99)))]
