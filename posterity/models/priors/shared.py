"""Joint priors over several parameters, with no univariate log density."""

import math
from dataclasses import dataclass

from posterity.models.priors.base import Prior, validate_number


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """For a group term's correlations: density det(R)^(eta - 1), which at eta = 1 is uniform."""

    eta: float = 2.0


@dataclass(frozen=True, repr=False)
class Horseshoe(Prior):
    """The regularised horseshoe (Piironen and Vehtari 2017), for when few coefficients matter.

    b ~ Normal(0, sd), where 1 / sd^2 = 1 / (scale tau lambda)^2 + 1 / (slab_scale c)^2. Each
    coefficient has its own lambda ~ HalfCauchy(1). All share tau ~ HalfCauchy(1), and
    c^2 ~ InverseGamma(slab_df / 2, slab_df / 2).

    Parameters
    ----------
    scale
        The size below which coefficients are shrunk to nearly zero. By default it follows each
        column's units, and expects about one coefficient in ten to matter.
    slab_scale, slab_df
        Those that escape have a StudentT(slab_df, 0, slab_scale) prior. By default the scale is
        2.5 spreads of the predictor per sd of the column.
    """

    scale: float | None = None
    slab_scale: float | None = None
    slab_df: float = 4.0

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            if value is not None or name == "slab_df":
                object.__setattr__(self, name, validate_number(self, name, value, True))

    @property
    def width(self) -> float:
        return self.slab_scale or math.inf

    @property
    def is_log_concave(self) -> bool:
        return False
