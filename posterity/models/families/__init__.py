"""Response families: validation of the response, and its distribution given the predictor."""

from posterity.models.families.base import ADDS_NOISE, Family
from posterity.models.families.binary import Bernoulli, Binomial
from posterity.models.families.bounded import BetaFamily, GammaFamily
from posterity.models.families.continuous import Gaussian, StudentTFamily
from posterity.models.families.counts import NegativeBinomial, Poisson
from posterity.models.families.likelihood import Parameters
from posterity.models.families.outcomes import Outcomes

__all__ = ["ADDS_NOISE", "FAMILIES", "Family", "Outcomes", "Parameters"]

FAMILIES: dict[str, Family] = {
    family_class.name: family_class(family_class.links[0])
    for family_class in (
        *(Gaussian, StudentTFamily, Bernoulli, Binomial),
        *(Poisson, NegativeBinomial, GammaFamily, BetaFamily),
    )
}
