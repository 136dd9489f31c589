"""Rejects coordinates whose units differ, which a single lengthscale cannot describe."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.exact import ExactField
from posterity.models.gaussian_process.hyperparameter_grid import PilotModel
from posterity.models.gaussian_process.profile import Estimate
from posterity.models.terms.gp import compute_distance_range

# Ratios of the largest coordinate sd to the smallest. Between the two, the response decides.
_MIN_SUSPECT_RATIO, _IMPLAUSIBLE_RATIO = 25, 1_000
# The log likelihood that standardising must gain: in all, and for each row at the lower ratio.
_MIN_GAIN, _MIN_GAIN_PER_ROW = 6.0, 0.5


def require_common_units(pilot: PilotModel, names: Sequence[str]) -> None:
    """Raise if the coordinates' sds differ widely, unless an isotropic kernel fits the data."""
    sds = np.where(np.ptp(pilot.sites, axis=0) > 0, pilot.sites.std(axis=0), np.nan)
    widest, narrowest = int(np.nanargmax(sds)), int(np.nanargmin(sds))
    if (ratio := sds[widest] / sds[narrowest]) < _MIN_SUSPECT_RATIO:
        return
    standardized = replace(pilot, sites=pilot.sites / np.nan_to_num(sds, nan=1.0)).subsample()
    # The same rows, so that the two likelihoods are comparable.
    as_given = replace(standardized, sites=standardized.sites * np.nan_to_num(sds, nan=1.0))
    estimate = _maximize_likelihood(as_given)
    gain = _maximize_likelihood(standardized).log_likelihood - estimate.log_likelihood
    min_gain = max(_MIN_GAIN, _MIN_GAIN_PER_ROW * len(as_given.sites) * _MIN_SUSPECT_RATIO / ratio)
    is_ignored = sds[narrowest] < estimate.lengthscale / 10 or gain > -_MIN_GAIN
    if gain > min_gain or (ratio > _IMPLAUSIBLE_RATIO and is_ignored):
        scaled = ", ".join(f"scale({name})" for name in names)
        raise PosterityError(
            f"gp({', '.join(names)}) has one lengthscale, but its columns seem to be in different "
            f"units: the sd of {names[widest]} is {sds[widest]:.3g} and that of {names[narrowest]} "
            f"is {sds[narrowest]:.3g}, so distances all but ignore {names[narrowest]}. Write "
            f"gp({scaled}). If the columns do share a unit, confirm it by giving "
            "priors['lengthscale'] in that unit."
        )


def _maximize_likelihood(pilot: PilotModel) -> Estimate:
    profile = pilot.build_profile(ExactField(pilot.kernel, pilot.sites))
    gap, extent = compute_distance_range(pilot.sites)
    return max(profile.scan(gap / 2, 2 * extent), key=lambda estimate: estimate.log_likelihood)
