"""Regression with time-varying coefficients, and the model class for each supported family."""

from posterity.models.walks.gaussian import GaussianWalks
from posterity.models.walks.latent import LatentWalks
from posterity.models.walks.regression import WalkRegression

DYNAMIC_MODELS: dict[str, type[WalkRegression]] = {
    "gaussian": GaussianWalks,
    "student_t": LatentWalks,
    "bernoulli": LatentWalks,
    "binomial": LatentWalks,
    "poisson": LatentWalks,
    "negative_binomial": LatentWalks,
}
