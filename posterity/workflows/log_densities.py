"""The log posterior and the deviance at each draw, for any sampler."""

import numpy as np

from posterity.exceptions import PosterityError
from posterity.inference.target import ModelTarget
from posterity.models.draw_statistics import compute_draw_statistics
from posterity.models.model import Model
from posterity.workflows.result import Fit


def compute_log_posterior(fit: Fit) -> np.ndarray:
    if "lp" in fit.chains.stats:
        return fit.chains.stats["lp"].copy()
    # Exact draws have no `lp` statistic, so evaluate the density.
    target = ModelTarget(fit.formula_model("The log posterior of these draws"))
    natural = np.moveaxis(fit.chains.get_parameter_draws(target.labels), 0, 2)
    points = target.natural_transform.to_unconstrained(natural.reshape(-1, target.size))
    return target.density.logp(points).reshape(natural.shape[:2])


def compute_deviance(fit: Fit) -> np.ndarray:
    shape = fit.chains.values.shape[:2]
    if isinstance(model := fit.model, Model):
        return -2 * compute_draw_statistics(model, fit.values, fit.seed).log_likelihood.reshape(
            shape
        )
    if not getattr(model, "observed_RVs", None):
        raise PosterityError(
            "The deviance needs a model with observed data, and this fit holds none. "
            "Trace 'lp', the log posterior, in its place."
        )
    import pymc as pm

    terms = pm.compute_log_likelihood(
        fit.trace, model=model, extend_inferencedata=False, progressbar=False
    )
    totals = (
        variable.to_numpy().reshape(*shape, -1).sum(axis=2) for variable in terms.data_vars.values()
    )
    return -2 * sum(totals, np.zeros(shape))
