"""Power-scaling sensitivity of the posterior to the prior and to the likelihood."""

import numpy as np
import pandas as pd

from posterity._utils.display import escape_table
from posterity.analysis.refitting import require_converged, require_fit
from posterity.models.draw_statistics import compute_draw_statistics
from posterity.models.prior_distributions import compute_log_prior
from posterity.workflows.paths import get_initial_times
from posterity.workflows.result import Fit

_POWERS = (0.99, 1.01)
_SENSITIVITY_THRESHOLD = 0.05


@escape_table
def power_scaling(fit: Fit) -> pd.DataFrame:
    """Each parameter's sensitivity to the prior and to the likelihood, with no further fit.

    Over 0.05 is notable (Kallioinen et al. 2024, Statistics and Computing 34). Only the priors
    that the model prints are scaled, not those of group effects or walks given their sds.
    """
    model = require_fit(fit, "po.power_scaling").formula_model("po.power_scaling")
    require_converged(fit, "Power-scaling")
    draws = np.array([fit.chains[label] for label in model.headline])
    log_likelihood = compute_draw_statistics(model, fit.values, fit.seed).log_likelihood
    prior_sensitivity, likelihood_sensitivity = (
        _compute_sensitivity(draws, log_density)
        for log_density in (compute_log_prior(model, fit.draws()), log_likelihood)
    )
    conditions = [
        (prior_sensitivity > _SENSITIVITY_THRESHOLD)
        & (likelihood_sensitivity > _SENSITIVITY_THRESHOLD),
        prior_sensitivity > _SENSITIVITY_THRESHOLD,
    ]
    findings = np.select(conditions, ["prior and data may conflict", "the prior may dominate"], "")
    table = pd.DataFrame(
        {"prior": prior_sensitivity, "likelihood": likelihood_sensitivity, "finding": findings},
        [*model.headline],
    )
    if times := get_initial_times(model):
        table["time"] = [times.get(label, "") for label in table.index]
    return table


def _compute_sensitivity(draws: np.ndarray, log_density: np.ndarray) -> np.ndarray:
    """Return the derivative of the cumulative Jensen-Shannon distance by log2 of the power.

    `draws` is (parameters, chains, draws), `log_density` is the scaled component at each draw,
    (chains * draws,), and the result is (parameters,).
    """
    from arviz_stats.base import array_stats

    # Powers this close to 1 give nearly uniform weights, which need no Pareto smoothing.
    centred = np.broadcast_to(
        (log_density - log_density.mean()).reshape(draws[0].shape), draws.shape
    )
    lower_weights, upper_weights = (np.exp((power - 1) * centred) for power in _POWERS)
    return np.asarray(array_stats.power_scale_sense(draws, lower_weights, upper_weights, *_POWERS))
