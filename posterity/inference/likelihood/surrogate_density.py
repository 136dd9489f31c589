"""A log density that uses the polynomial surrogate near the mode, and is exact elsewhere."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.inference.likelihood.polynomial_surrogate import (
    PolynomialSurrogate,
    fit_polynomial_surrogate,
)
from posterity.inference.pytensor.density import Density, build_density
from posterity.inference.transforms import Gaussian, ParameterTransform
from posterity.models.model import Model
from posterity.models.sampling import SamplingSpec

# Normal draws lie about sqrt(size) sds from the mean, and rarely this many sds further.
_MARGIN = 2.5
_MIN_ROWS = 2000


@dataclass(frozen=True, eq=False)
class SurrogateDensity:
    exact: Density
    remainder: Density
    """The density of the priors and of the rows that `surrogate` excludes."""
    surrogate: PolynomialSurrogate
    natural_transform: ParameterTransform
    region: Gaussian
    """The surrogate applies within a Mahalanobis distance of 1 from its mean."""

    @property
    def graph(self) -> Any:
        return self.exact.graph

    def logp(self, points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            standard = self.region.standardize(self.natural_transform.to_transformed(points))
            is_in_region = np.einsum("ij,ij->i", standard, standard) <= 1
        values = np.empty(len(points))
        if is_in_region.any():
            values[is_in_region] = self.remainder.logp(points[is_in_region]) + self.surrogate(
                standard[is_in_region]
            )
        if not is_in_region.all():
            values[~is_in_region] = self.exact.logp(points[~is_in_region])
        return values

    def logp_and_gradient(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.exact.logp_and_gradient(points)


def build_surrogate_density(
    exact: Density,
    model: Model,
    spec: SamplingSpec,
    natural_transform: ParameterTransform,
    mode: Gaussian,
) -> SurrogateDensity | None:
    """Build it around `mode`, on the constrained scale; None if the model or its rows do not
    suit.
    """
    if spec.build_spec_for_rows is None or len(model.response) < _MIN_ROWS:
        return None
    region = Gaussian(mode.mean, mode.scale_matrix * (np.sqrt(len(mode.mean)) + _MARGIN))
    # Fixed coefficients keep their values, with zero rows in `axes`.
    labels = model.design.encoder.labels
    center = np.array([model.fixed.get(label, 0.0) for label in labels])
    axes = np.zeros((len(labels), len(mode.mean)))
    free = [labels.index(label) for label in spec.supports]
    center[free], axes[free] = region.mean, region.scale_matrix
    surrogate = fit_polynomial_surrogate(
        model.family, model.design.matrix, model.outcomes, center, axes
    )
    if surrogate is None:
        return None
    remainder = build_density(spec.build_spec_for_rows(surrogate.excluded_rows))
    return SurrogateDensity(exact, remainder, surrogate, natural_transform, region)
