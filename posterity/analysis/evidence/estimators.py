"""Monte Carlo estimators of the log marginal likelihood, with standard errors."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from posterity.diagnostics.convergence import compute_ess
from posterity.diagnostics.psis import log_mean_exp
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.proposals.fitting import Proposal, normalize_log_weights
from posterity.inference.proposals.mixture import Component, Mixture, build_normalized_mixture
from posterity.inference.target import Target
from posterity.inference.transforms import Gaussian

# Below this effective sample size, the estimated standard error is biased low.
_MIN_EFFECTIVE_DRAWS = 100
_MAX_MIXTURE_DIMENSION = 10
_MAX_PARAMETERS = 3000
_TARGET_ERROR = 0.01
_BATCH_SIZE = 4000
_MAX_BATCHES = 10


@dataclass(frozen=True)
class EvidenceEstimate:
    """A log marginal likelihood, its Monte Carlo standard error, and the estimator's name."""

    log: float
    error: float
    method: str


class EstimationError(PosterityError):
    """The draws are insufficient for an estimate with a reliable standard error."""


def estimate_by_bridge_sampling(
    target: Target, points: np.ndarray, rng: np.random.Generator
) -> EvidenceEstimate:
    """Estimate the log evidence log Z by optimal bridge sampling (Meng and Wong 1996).

    With l = log(target / proposal), log Z solves sum expit(l - log Z) over proposal draws = sum
    expit(log Z - l) over as many posterior draws. The standard error is that of Frühwirth-Schnatter
    (2004), which accounts for autocorrelation.

    Parameters
    ----------
    target
        The unnormalised posterior.
    points
        Unconstrained draws, of shape (chains, draws, parameters). The first half of each chain fits
        the proposal, and the second half enters the estimator.
    rng
        Generates the proposal draws.
    """
    chain_count, draw_count, dimension = points.shape
    proposal = fit_proposal_to_draws(
        target, points[:, : draw_count // 2].reshape(-1, dimension), rng
    )
    approximation = proposal.gaussian.change_coordinates(
        target.proposal_transform, target.search_transform
    )
    proposal = replace(proposal, target=target.with_surrogate_density([approximation]))
    posterior_log_ratios = proposal.weight_points(
        points[:, draw_count // 2 :].reshape(-1, dimension), rng
    ).log_weights
    proposal_log_ratios = proposal.draw_points(len(posterior_log_ratios), rng).log_weights
    if not np.isfinite(posterior_log_ratios).all() or not np.isfinite(proposal_log_ratios).any():
        raise EstimationError("the density is zero at some of the draws")

    def compute_residual(log_integral: float) -> float:
        return float(
            expit(proposal_log_ratios - log_integral).sum()
            - expit(log_integral - posterior_log_ratios).sum()
        )

    log_ratios = np.append(
        posterior_log_ratios, proposal_log_ratios[np.isfinite(proposal_log_ratios)]
    )
    estimate = brentq(compute_residual, log_ratios.min() - 50, log_ratios.max() + 50)
    proposal_terms = expit(proposal_log_ratios - estimate)
    posterior_terms = expit(estimate - posterior_log_ratios)
    if (
        overlap_ess := min(map(_compute_kish_ess, (proposal_terms, posterior_terms)))
    ) < _MIN_EFFECTIVE_DRAWS:
        raise EstimationError(f"only {overlap_ess:.0f} draws bridge the posterior and its proposal")
    posterior_ess = min(
        float(compute_ess(posterior_terms.reshape(chain_count, -1))), len(posterior_log_ratios)
    )
    variance = _compute_relative_variance(proposal_terms) / len(proposal_log_ratios)
    variance += _compute_relative_variance(posterior_terms) / posterior_ess
    return EvidenceEstimate(float(estimate), float(np.sqrt(variance)), "bridge sampling")


def estimate_by_importance_sampling(context: SamplingContext) -> EvidenceEstimate:
    """Estimate log Z = log mean(target / proposal) from the samplers' heavy-tailed proposal.

    Needs no posterior draws. Batches are added until the standard error is below `_TARGET_ERROR`,
    up to `_MAX_BATCHES`.
    """
    if context.modes.failure_reason:
        raise EstimationError(f"no proposal fits the posterior, as {context.modes.failure_reason}")
    rng, log_weights = context.settings.create_rng("importance"), np.empty(0)
    for _ in range(_MAX_BATCHES):
        log_weights = np.append(
            log_weights, context.proposal.draw_points(_BATCH_SIZE, rng).log_weights
        )
        if not np.isfinite(log_weights).any():
            raise EstimationError("the density is zero at every proposal draw")
        weights = normalize_log_weights(log_weights)
        error = float(np.sqrt(_compute_relative_variance(weights) / len(weights)))
        if error < _TARGET_ERROR:
            break
    if _compute_kish_ess(weights) < 4 * _MIN_EFFECTIVE_DRAWS or weights.max() > 0.02:
        raise EstimationError(
            f"its {len(weights):,} importance weights have an effective sample size of "
            f"{_compute_kish_ess(weights):,.0f}, "
            f"and the largest is {weights.max():.0%} of the total"
        )
    return EvidenceEstimate(float(log_mean_exp(log_weights)), error, "importance sampling")


def fit_proposal_to_draws(target: Target, points: np.ndarray, rng: np.random.Generator) -> Proposal:
    """Fit a Student-t mixture proposal to unconstrained `points` of shape (draws, parameters)."""
    draw_count, dimension = points.shape
    if dimension > _MAX_PARAMETERS:
        raise EstimationError(f"{dimension:,} parameters are over the limit of {_MAX_PARAMETERS:,}")
    if draw_count < 20:
        raise EstimationError(f"{draw_count} draws are too few to fit a proposal")
    transformed = target.proposal_transform.to_transformed(points)
    uniform_weights = np.full(draw_count, 1 / draw_count)
    gaussian = (
        Gaussian.from_weighted_points(transformed, uniform_weights)
        if dimension**2 < draw_count / 4
        else _fit_regularized_gaussian(transformed)
    )
    mixture = Mixture(
        (Component(1.0, np.zeros(dimension), np.eye(dimension), 20.0 + 10 * dimension),)
    )
    if dimension <= _MAX_MIXTURE_DIMENSION:
        # Extra components capture skewness, curvature or a second mode.
        standardized = gaussian.standardize(transformed)
        extra_components = (
            Component(1.0, mean, 0.8 * np.eye(dimension), 20.0)
            for mean in rng.choice(standardized, 2)
        )
        mixture = build_normalized_mixture([*mixture.components, *extra_components]).fit_by_em(
            standardized, uniform_weights, rounds=3
        )
    return Proposal(target, gaussian, mixture)


def _fit_regularized_gaussian(points: np.ndarray) -> Gaussian:
    """Fit a Gaussian to `points` (draws, parameters), with cross-validated eigenvalues.

    Each half of the points estimates the eigenvectors of the correlation matrix, and the other half
    the variances along them. This removes spurious correlations in high dimensions.
    """
    mean, sds = points.mean(axis=0), points.std(axis=0)
    halves = np.array_split((points - mean) / sds, 2)
    correlation = np.zeros((len(sds), len(sds)))
    for training_half, validation_half in (halves, halves[::-1]):
        eigenvectors = np.linalg.eigh(training_half.T @ training_half)[1]
        correlation += (
            eigenvectors * ((validation_half @ eigenvectors) ** 2).mean(axis=0) @ eigenvectors.T / 2
        )
    return Gaussian(mean, sds[:, None] * np.linalg.cholesky(correlation))


def _compute_kish_ess(weights: np.ndarray) -> float:
    """Return Kish's effective sample size, sum(w)^2 / sum(w^2), for `weights` (draws,)."""
    return float(weights.sum() ** 2 / max(weights @ weights, 1e-300))


def _compute_relative_variance(terms: np.ndarray) -> float:
    """Return the squared coefficient of variation of `terms` (draws,)."""
    return float(terms.var(ddof=1) / terms.mean() ** 2)
