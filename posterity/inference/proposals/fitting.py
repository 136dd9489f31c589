"""Fits a heavy-tailed approximation of the posterior, for proposals and preconditioning."""

from dataclasses import dataclass, replace

import numpy as np

from posterity._utils.progress import Progress
from posterity.inference.mode_search import Modes
from posterity.inference.proposals.mixture import (
    Component,
    Mixture,
    build_normalized_mixture,
    logsumexp,
)
from posterity.inference.proposals.moment_matching import fit_variational_gaussian
from posterity.inference.target import Target
from posterity.inference.transforms import Gaussian, ParameterTransform

MIN_EFFICIENCY = 0.05
_MAX_REFITS = 4
_MAX_PARAMETERS_TO_SPLIT = 10
# Above this size, an affordable pilot sample is too small to estimate a covariance.
_MAX_PARAMETERS_TO_REFIT = 64
_WIDENING_EFFICIENCY_THRESHOLD = 0.1
_WIDENING_FACTORS = (3, 9, 27, 81)
_DEFENSIVE_WEIGHT = 0.07
# Sufficient for a unimodal posterior that is nearly Normal.
_MIN_DEFENSIVE_WEIGHT = 0.015


@dataclass(frozen=True, eq=False)
class WeightedPoints:
    """Unconstrained points (count, size), with their log densities and log importance weights."""

    points: np.ndarray
    logp: np.ndarray
    log_weights: np.ndarray


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture over the standard coordinates of `gaussian`, in the target's proposal transform."""

    target: Target
    gaussian: Gaussian
    mixture: Mixture
    efficiency: float = 0.0
    """The importance-sampling ESS of the pilot sample, divided by its size."""
    pilot: WeightedPoints | None = None

    def draw_points(self, count: int, rng: np.random.Generator) -> WeightedPoints:
        standard = self.mixture.sample(count, rng)
        points, logp, log_densities = self._evaluate(standard, rng)
        return WeightedPoints(points, logp, log_densities - self.mixture.log_density(standard))

    def weight_points(self, points: np.ndarray, rng: np.random.Generator) -> WeightedPoints:
        standard = self.gaussian.standardize(self.target.proposal_transform.to_transformed(points))
        _, logp, log_densities = self._evaluate(standard, rng)
        return WeightedPoints(points, logp, log_densities - self.mixture.log_density(standard))

    def _evaluate(
        self, standard: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the unconstrained points, their log density, and that in standard coordinates."""
        transform = self.target.proposal_transform
        transformed = self.gaussian.unstandardize(standard)
        points = transform.to_unconstrained(transformed)
        logp = self.target.density.logp(points)
        log_volume = np.linalg.slogdet(self.gaussian.scale_matrix).logabsdet
        with np.errstate(invalid="ignore"):
            log_densities = logp + transform.compute_log_jacobian(transformed) + log_volume
        return points, logp, np.where(np.isfinite(log_densities), log_densities, -np.inf)

    def estimate_moments(self) -> Gaussian:
        """Return the importance-weighted mean and covariance of the unconstrained pilot points."""
        assert self.pilot is not None
        is_finite = np.isfinite(self.pilot.log_weights)
        return Gaussian.from_weighted_points(
            self.pilot.points[is_finite], normalize_log_weights(self.pilot.log_weights[is_finite])
        )


def normalize_log_weights(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def compute_efficiency(log_weights: np.ndarray) -> float:
    """Return Kish's ESS of the weights, 1 / sum(w^2) with sum(w) = 1, divided by their number."""
    if not np.isfinite(log_weights).any():
        return 0.0
    return float(1 / (len(log_weights) * (normalize_log_weights(log_weights) ** 2).sum()))


def build_mode_mixture(
    modes: Modes, source: ParameterTransform, transform: ParameterTransform
) -> tuple[Gaussian, Mixture]:
    """Return the main mode's Gaussian, and a t mixture over all modes in its standard
    coordinates.
    """
    gaussians = [gaussian.change_coordinates(source, transform) for gaussian in modes.gaussians]
    first, df = gaussians[0], max(5, len(gaussians[0].mean))
    components = [
        Component(weight, first.standardize(gaussian.mean), first.solve(gaussian.scale_matrix), df)
        for gaussian, weight in zip(gaussians, modes.weights, strict=True)
    ]
    return first, build_normalized_mixture(components)


def fit_proposal(
    target: Target, modes: Modes, rng: np.random.Generator, progress: Progress
) -> Proposal:
    """Fit a mixture by adaptive importance sampling, starting from a t at each of `modes`."""
    gaussian, core = build_mode_mixture(modes, target.search_transform, target.proposal_transform)
    core = build_normalized_mixture(
        [replace(component, weight=component.weight + 0.05) for component in core.components]
    )
    size, target_efficiency = target.size, 0.6 if target.is_unimodal else 0.8
    is_small = size <= _MAX_PARAMETERS_TO_SPLIT
    if not is_small and len(modes.gaussians) == 1 and target.proposal_transform.is_identity:
        gaussian = fit_variational_gaussian(target.density, gaussian, rng, progress)
    best = Proposal(target, gaussian, core)
    pool = _PilotPool(best)
    max_refits = _MAX_REFITS if size <= _MAX_PARAMETERS_TO_REFIT else 0
    for refit_count in range(max_refits + 1):
        progress.update("Fitting a proposal", refit_count / (max_refits + 1))
        is_small_pilot = not refit_count and (target.is_unimodal or not max_refits)
        count = min(max(384, 12 * size), 2000) if is_small_pilot else max(2000, 100 * size)
        latest = pool.add_draws(replace(core, defensive_weight=_DEFENSIVE_WEIGHT), count, rng)
        if not np.isfinite(latest.log_weights).any():
            return replace(best, pilot=best.pilot or latest)
        mixture, efficiency = pool.select_tails(core)
        # With many parameters, a refit can add more variance than it removes bias.
        if not is_small and efficiency < best.efficiency > 2 * MIN_EFFICIENCY:
            break
        best = Proposal(target, gaussian, mixture, efficiency, latest)
        is_stalled = refit_count >= 2 and efficiency < MIN_EFFICIENCY / 10
        if efficiency >= target_efficiency or is_stalled or refit_count == max_refits:
            break
        needs_widening = (
            not refit_count
            and is_small
            and efficiency < _WIDENING_EFFICIENCY_THRESHOLD
            and len(modes.gaussians) == 1
        )
        if needs_widening:
            # Under separation, the posterior is many times wider than its Laplace approximation.
            for widening in _WIDENING_FACTORS:
                pool.add_draws(core.scale_components(widening), 2000, rng)
        points, weights = pool.temper_weights(min_ess=min(max(100, 10 * size), count // 4))
        if needs_widening:
            moments = Gaussian.from_weighted_points(points, weights)
            core = Mixture(
                (replace(core.components[0], mean=moments.mean, scale_matrix=moments.scale_matrix),)
            )
        if not refit_count and is_small:
            core = _add_components(core, points, weights, rng)
        core = core.fit_by_em(points, weights, rounds=4 if len(core.components) > 1 else 2)
    return best


class _PilotPool:
    """All pilot draws, with deterministic-mixture weights over the proposals that produced them."""

    def __init__(self, base: Proposal) -> None:
        self.base = base
        self.sources: list[tuple[Mixture, int]] = []
        self.points = np.empty((0, base.target.size))
        self.log_densities = np.empty(0)
        self.source_densities = np.empty(0)

    def add_draws(self, mixture: Mixture, count: int, rng: np.random.Generator) -> WeightedPoints:
        standard = mixture.sample(count, rng)
        points, logp, log_densities = self.base._evaluate(standard, rng)
        self.sources.append((mixture, count))
        source_log_densities = np.array(
            [
                source.log_density(standard) + np.log(source_count)
                for source, source_count in self.sources
            ]
        )
        previous_log_densities = np.logaddexp(
            self.source_densities, mixture.log_density(self.points) + np.log(count)
        )
        self.source_densities = np.append(previous_log_densities, logsumexp(source_log_densities))
        self.points, self.log_densities = (
            np.vstack([self.points, standard]),
            np.append(self.log_densities, log_densities),
        )
        return WeightedPoints(
            points, logp, log_densities - source_log_densities[-1] + np.log(count)
        )

    def select_tails(self, core: Mixture) -> tuple[Mixture, float]:
        """Return the mixture with the most efficient tails on held-out draws, and its
        efficiency.
        """
        source, count = self.sources[-1]
        points, log_densities = self.points[-count:], self.log_densities[-count:]
        log_weights = log_densities - source.log_density(points)
        weights, size = normalize_log_weights(log_weights), points.shape[1]
        log_mass = log_weights.max() - np.log(count * weights.max())
        candidates = [(source, compute_efficiency(log_weights))]
        # High-variance weights cannot show whether lighter tails are safe.
        tails = [(3 * size + 12, _DEFENSIVE_WEIGHT), (30 * size + 100, _DEFENSIVE_WEIGHT)] * (
            candidates[0][1] > 0.3
        )
        if self.base.target.is_unimodal and candidates[0][1] > 0.7:
            tails.append((30 * size + 100, _MIN_DEFENSIVE_WEIGHT))
        for df, defensive_weight in tails:
            mixture = core.with_tails(df, defensive_weight)
            ratios = np.exp(log_densities - log_mass - mixture.log_density(points))
            candidates.append((mixture, float(1 / (weights @ ratios))))
        return max(candidates, key=lambda candidate: candidate[1])

    def temper_weights(self, min_ess: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the points and their weights, tempered until the ESS reaches `min_ess`."""
        log_weights = self.log_densities - self.source_densities
        is_finite = np.isfinite(log_weights)
        log_weights = log_weights[is_finite]
        while compute_efficiency(log_weights) * len(log_weights) < min(
            min_ess, len(log_weights) / 2
        ):
            log_weights = 0.8 * log_weights
        return self.points[is_finite], normalize_log_weights(log_weights)


def _add_components(
    core: Mixture, points: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> Mixture:
    """Add three components at random draws, so that EM can fit skewness or curvature."""
    first = core.components[0]
    scale_matrix = Mixture((first,)).fit_by_em(points, weights, rounds=1).components[0].scale_matrix
    means = points[rng.choice(len(points), 3, p=weights)]
    return build_normalized_mixture(
        [*core.components, *(Component(0.5, mean, 0.8 * scale_matrix, first.df) for mean in means)]
    )
