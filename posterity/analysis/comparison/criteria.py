"""The deviance information criterion (DIC) and Bayesian R squared."""

import warnings
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from posterity._utils.display import Displayable
from posterity.analysis.comparison.loo import require_static_model
from posterity.analysis.refitting import get_convergence_warnings, require_fit
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.exceptions import PosterityError, PosterityWarning
from posterity.models.draw_statistics import compute_draw_statistics, is_linear
from posterity.models.model import Values
from posterity.numerics.tiles import map_tiles
from posterity.workflows.result import Fit


@dataclass(frozen=True, repr=False)
class DIC(Displayable):
    """The deviance information criterion (Spiegelhalter et al. 2002). Lower is better."""

    mean_deviance: float
    p_d: float
    """The mean deviance minus the deviance at the posterior mean. `dic` uses this."""
    p_v: float
    """Half the variance of the deviance, which JAGS and LaplacesDemon users may expect."""
    fit: Fit = field(compare=False)

    @property
    def dic(self) -> float:
        return self.mean_deviance + self.p_d

    def __repr__(self) -> str:
        return (
            f"DIC: {self.dic:,.2f}, with pD = {self.p_d:,.2f} effective parameters (the mean "
            "deviance less that at the posterior mean).\n"
            f"With pV = {self.p_v:,.2f} (half the variance of the deviance) it would be "
            f"{self.mean_deviance + self.p_v:,.2f}. po.loo is the safer measure."
        )


def dic(fit: Fit) -> DIC:
    """Return DIC = mean(D) + pD, where D = -2 log p(y | theta). `po.loo` is more reliable."""
    model, values = require_static_model(fit, "po.dic"), fit.values
    rows, counts = model.design.fitted, model.outcomes.frequencies
    auxiliary_means = {label: values[label].mean() for label in model.family.parameters}
    log_likelihood, mean_predictor = compute_draw_statistics(model, values, fit.seed)
    deviance = -2 * log_likelihood
    deviance_at_mean = (
        -2
        * counts
        @ model.family.log_density(model.response, mean_predictor, auxiliary_means, rows.trials)
    )
    result = DIC(
        float(deviance.mean()),
        float(deviance.mean() - deviance_at_mean),
        deviance.var(ddof=1) / 2,
        fit,
    )
    negative_pd_message = "DIC's pD is negative, as the posterior mean fits poorly. Use po.loo."
    for message in [*get_convergence_warnings(fit), *[negative_pd_message] * (result.p_d < 0)]:
        warnings.warn(message, PosterityWarning, stacklevel=2)
    return result


def r_squared(fit: Fit, *, prob: float = 0.95, interval: str = "hdi") -> pd.Series:
    """Return Bayesian R squared, var(mu) / (var(mu) + residual variance) (Gelman et al. 2019).

    It is computed for each draw, and given as `mean`, `sd`, `lower` and `upper`. Each trial of a
    binomial row is one observation, and an offset explains nothing. Student-t noise, whose variance
    is infinite for nu <= 2, counts as the Normal with the same central 68% interval.
    """
    model = require_fit(fit, "po.r_squared").formula_model("po.r_squared")
    interval_spec = IntervalSpec(prob, interval)
    observation_count = model.outcomes.observation_counts.sum()
    model.require_rows("po.r_squared")
    if observation_count < 2:
        raise PosterityError("R squared needs at least two observations.")
    is_homoscedastic_linear = model.family.has_sigma and is_linear(model)
    fitted_variance, unexplained = (
        _compute_linear_variances(fit) if is_homoscedastic_linear else _compute_variances(fit)
    )
    explained = fitted_variance * observation_count / (observation_count - 1)
    for message in get_convergence_warnings(fit):
        warnings.warn(message, PosterityWarning, stacklevel=2)
    result = pd.Series(
        interval_spec.summarize(explained / (explained + unexplained)), SUMMARY_COLUMNS
    )
    result.attrs = interval_spec.attrs
    name = "Robust R squared" if model.family.has_heavy_tails else "R squared"
    return result.rename(f"{name}, with its {interval_spec}")


def _compute_variances(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return the variance of the fitted means and the mean residual variance, each (draws,).

    Every observation is given the mean offset, so that differences in exposure explain nothing.
    """
    model, values, rows = fit.model, fit.values, fit.model.design.fitted
    counts = model.outcomes.observation_counts
    weights = counts / counts.sum()
    if model.family.is_discrete and model.family.link == "log":
        # Rates are weighted by exposure, as probabilities are by the number of trials.
        exposures = weights * np.exp(rows.offset - rows.offset.max())
        mean_offset = np.log(exposures.sum()) + rows.offset.max()
        weights = exposures / exposures.sum()
    else:
        mean_offset = weights @ rows.offset
    rows = replace(rows, offset=np.full(len(weights), mean_offset))
    # Moments are centred on the response's mean to avoid catastrophic cancellation.
    origin = weights @ model.response if rows.trials is None else 0.0

    robust_variance = _compute_robust_variance(values)

    def sum_moments(indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        mean, tile_weights = model.family.mean(predictor), weights[indices]
        noise = (
            model.family.compute_variance(mean, values)
            if robust_variance is None
            else robust_variance
        )
        noise = tile_weights @ noise if np.ndim(noise) == 2 else tile_weights.sum() * noise
        centred = mean - origin
        return np.array([tile_weights @ centred, tile_weights @ np.square(centred), noise])

    tiles = map_tiles(sum_moments, model.predictors(values, rows, fit.seed), len(weights))
    first_moment, second_moment, unexplained = sum(
        (moments for _, moments in tiles), np.zeros((3, 1))
    )
    return np.maximum(second_moment - first_moment**2, 0), unexplained


def _compute_linear_variances(fit: Fit) -> tuple[np.ndarray, np.ndarray]:
    """Return `_compute_variances` for a homoscedastic linear model, as beta' cov(X) beta."""
    model, matrix = fit.model, fit.model.design.matrix
    weights = model.outcomes.frequencies / model.count
    r_factor = np.linalg.qr((matrix - weights @ matrix) * np.sqrt(weights)[:, None], mode="r")
    explained = ((r_factor @ fit.values["beta"]) ** 2).sum(axis=0)
    robust_variance = _compute_robust_variance(fit.values)
    return explained, fit.values["sigma"] ** 2 if robust_variance is None else robust_variance


def _compute_robust_variance(values: Values) -> np.ndarray | None:
    """For Student-t noise, the variance of the Normal with the same central 68% interval."""
    return (values["sigma"] * stdtrit(values["nu"], ndtr(1))) ** 2 if "nu" in values else None
