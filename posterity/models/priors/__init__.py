"""Prior distributions with validated parameters, on the original scale of the data."""

from posterity.models.priors.base import (
    Prior,
    Support,
    get_centers_and_widths,
    round_significant,
    validate_number,
)
from posterity.models.priors.bounded import (
    Beta,
    Exponential,
    Gamma,
    HalfCauchy,
    HalfNormal,
    HalfStudentT,
    InverseGamma,
    PositiveFlat,
)
from posterity.models.priors.multivariate import ConditionalNormal, NormalPriors, is_gaussian
from posterity.models.priors.shared import LKJ, Horseshoe
from posterity.models.priors.unbounded import Cauchy, Flat, Laplace, Normal, StudentT

__all__ = [
    "LKJ",
    "PRIORS",
    "Beta",
    "Cauchy",
    "ConditionalNormal",
    "Exponential",
    "Flat",
    "Gamma",
    "HalfCauchy",
    "HalfNormal",
    "HalfStudentT",
    "Horseshoe",
    "InverseGamma",
    "Laplace",
    "Normal",
    "NormalPriors",
    "PositiveFlat",
    "Prior",
    "StudentT",
    "Support",
    "get_centers_and_widths",
    "is_gaussian",
    "round_significant",
    "validate_number",
]

PRIORS: dict[str, type[Prior]] = {
    prior.__name__: prior
    for prior in (
        *(Normal, Laplace, StudentT, Cauchy, Flat, HalfNormal, HalfCauchy, HalfStudentT),
        *(Exponential, Gamma, InverseGamma, Beta, LKJ, Horseshoe, ConditionalNormal),
    )
}
