"""Multi-start search for the modes of a posterior.

Convergence diagnostics cannot detect a mode that no chain visits, so this search has to find it.
"""

from dataclasses import dataclass

import numpy as np

from posterity._utils.progress import Progress
from posterity.inference.target import Target
from posterity.inference.transforms import Gaussian

MAX_UNGUIDED_PARAMETERS = 64
_MAX_STARTS = 32
_MAX_ITERATIONS = 60
_TIME_BUDGET_NS = 2e9
MAX_LOG_MASS_GAP = 9.0
_LOG_DENSITY_TOLERANCE = 0.02
# Finite-difference step in sds. It smooths over non-differentiable points, as in a Laplace prior.
_CURVATURE_STEP = 0.7
_FUNNEL_REASON = "its density keeps rising, as in a funnel"
_STEP_LENGTHS = np.array([0.003, 0.03, 0.15, 0.5, 1.0, 2.0, 5.0])


@dataclass(frozen=True, eq=False)
class Modes:
    gaussians: list[Gaussian]
    """The Laplace approximation at each mode, in search coordinates, by decreasing mass."""
    weights: np.ndarray
    """The approximate fraction of the posterior mass at each mode."""
    failure_reason: str | None = None
    """Why these modes may not cover the posterior; None if the search succeeded."""


def find_modes(target: Target, rng: np.random.Generator, progress: Progress) -> Modes:
    """Return the modes of `target`, from as many initial points as the time budget allows."""
    if not target.has_initial_approximations and target.size > MAX_UNGUIDED_PARAMETERS:
        failure_reason = (
            f"it has over {MAX_UNGUIDED_PARAMETERS} parameters, too many to search for modes"
        )
        return Modes([], np.array([]), failure_reason)
    affordable_count = _TIME_BUDGET_NS / (
        80 * target.size * (target.evaluation_cost_ns + target.size**2 / 10)
    )
    count = 1 if target.is_unimodal else int(np.clip(affordable_count, 4, _MAX_STARTS))
    search = _MultiStartNewton(target, target.get_initial_approximations(count, rng)[:count])
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ITERATIONS):
            if not search.is_active.any():
                break
            progress.update("Finding modes")
            search.take_step()
            search.merge_starts()
        return search.collect_modes()


class _MultiStartNewton:
    """Damped Newton iterations from each start, each with its own local covariance estimate."""

    def __init__(self, target: Target, starts: list[Gaussian]) -> None:
        self.target, self.transform = target, target.search_transform
        self.means = np.array([start.mean for start in starts])
        self.scale_matrices = np.array([start.scale_matrix for start in starts])
        self.log_densities = self._compute_log_densities(self.means)
        has_finite_scale = np.isfinite(self.scale_matrices).all(axis=(1, 2))
        self.is_retained = np.isfinite(self.log_densities) & has_finite_scale
        self.is_scaled = np.zeros(len(starts), dtype=bool)
        self.stall_counts = np.zeros(len(starts), dtype=int)
        self.initial_log_mass = self._estimate_log_masses()[self.is_retained].max(initial=-np.inf)

    @property
    def is_active(self) -> np.ndarray:
        return self.is_retained & (self.stall_counts < np.where(self.is_scaled, 1, 8))

    def _compute_log_densities(self, points: np.ndarray) -> np.ndarray:
        unconstrained = self.transform.to_unconstrained(points.reshape(-1, points.shape[-1]))
        return self.target.density.logp(unconstrained).reshape(points.shape[:-1])

    def take_step(self) -> None:
        active = np.flatnonzero(self.is_active)
        means, scale_matrices = self.means[active], self.scale_matrices[active]
        gradient, curvature = self._estimate_derivatives(means, scale_matrices)
        eigenvalues, eigenvectors = np.linalg.eigh(curvature)
        rotated_gradient = (gradient[:, None] @ eigenvectors)[:, 0]
        rotated_step = rotated_gradient / np.maximum(np.abs(eigenvalues), 0.01)
        steps = (scale_matrices @ (eigenvectors @ rotated_step[:, :, None]))[:, None, :, 0]
        candidates = means[:, None] + _STEP_LENGTHS[:, None] * steps
        log_densities = self._compute_log_densities(candidates)
        best = (np.arange(len(active)), log_densities.argmax(axis=1))
        gains = log_densities[best] - self.log_densities[active]
        self.means[active] = np.where(gains[:, None] > 0, candidates[best], means)
        self.log_densities[active] = np.maximum(log_densities[best], self.log_densities[active])
        self.scale_matrices[active] = (
            scale_matrices @ eigenvectors * np.clip(np.abs(eigenvalues) ** -0.5, 0.01, 10)[:, None]
        )
        self.is_scaled[active] = ((eigenvalues > 0.5) & (eigenvalues < 2)).all(axis=1)
        is_converged = gains < _LOG_DENSITY_TOLERANCE
        if self.target.is_unimodal:
            # If the quadratic model predicted the whole gain, its maximum is the mode.
            predicted_gains = (rotated_gradient * rotated_step).sum(axis=1) / 2
            is_converged |= self.is_scaled[active] & (
                np.abs(gains - predicted_gains) < _LOG_DENSITY_TOLERANCE
            )
        self.stall_counts[active] = np.where(is_converged, self.stall_counts[active] + 1, 0)

    def _estimate_derivatives(
        self, means: np.ndarray, scale_matrices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return gradients (starts, size) and negative Hessians (starts, size, size).

        Both are in the standard coordinates of `scale_matrices`. The Hessians are central
        differences of the gradients around `means`.
        """
        size = means.shape[1]
        offsets = _CURVATURE_STEP * np.vstack([np.zeros(size), np.eye(size), -np.eye(size)])
        points = means[:, None] + offsets @ scale_matrices.mT
        unconstrained = self.transform.to_unconstrained(points.reshape(-1, size))
        values, gradients = self.target.density.logp_and_gradient(unconstrained)
        jacobian = self.transform.compute_jacobian_diagonal(points)
        standard_gradients = (gradients.reshape(points.shape) * jacobian) @ scale_matrices
        is_bounded = (np.abs(standard_gradients) < 1e150).all(axis=2)
        is_valid = np.isfinite(values).reshape(points.shape[:2]) & is_bounded
        central_gradient = np.where(is_valid[:, :1, None], standard_gradients[:, :1], 0)
        standard_gradients = np.where(is_valid[..., None], standard_gradients, central_gradient)
        valid_side_count = is_valid[:, 1:].reshape(-1, 2, size).sum(axis=1)[..., None]
        gradient_difference = (
            standard_gradients[:, size + 1 :] - standard_gradients[:, 1 : size + 1]
        )
        # If both offsets leave the support, a large curvature shrinks that direction.
        curvature = np.where(
            valid_side_count > 0,
            gradient_difference / (_CURVATURE_STEP * valid_side_count),
            100 * np.eye(size),
        )
        return central_gradient[:, 0], (curvature + curvature.mT) / 2

    def _rank_starts(self, scores: np.ndarray) -> list[int]:
        return [index for index in np.argsort(-scores, kind="stable") if self.is_retained[index]]

    def merge_starts(self) -> None:
        """Drop each start that is within one sd of a start with higher density."""
        for index in self._rank_starts(self.log_densities)[:-1]:
            if self.is_retained[index] and self.is_scaled[index]:
                distances = np.linalg.norm(
                    self._get_gaussian(index).standardize(self.means), axis=1
                )
                self.is_retained[
                    (distances < 1) & (self.log_densities <= self.log_densities[index])
                ] = False
                self.is_retained[index] = True

    def _get_gaussian(self, index: int) -> Gaussian:
        return Gaussian(self.means[index], self.scale_matrices[index])

    @np.errstate(all="ignore")
    def _estimate_log_masses(self) -> np.ndarray:
        """Return each start's Laplace estimate of the log mass, up to a constant."""
        log_volumes = np.linalg.slogdet(
            self.scale_matrices
        ).logabsdet + self.transform.compute_log_jacobian(self.means)
        return self.log_densities + log_volumes

    def collect_modes(self) -> Modes:
        log_masses = self._estimate_log_masses()
        self.is_retained &= np.isfinite(log_masses)
        failure_reason = None
        # In a funnel no start converges: the density increases while the mass vanishes.
        is_diverging = self.is_retained.any() and (self.is_active == self.is_retained).all()
        if (
            is_diverging
            and log_masses[self.is_retained].max() < self.initial_log_mass - MAX_LOG_MASS_GAP
        ):
            return Modes([], np.array([]), _FUNNEL_REASON)
        if not self.target.has_initial_approximations:
            is_unconverged, self.is_retained = self.is_active, self.is_retained & ~self.is_active
            if (
                self.log_densities[is_unconverged]
                > self.log_densities[self.is_retained].max(initial=-np.inf)
            ).any():
                failure_reason = _FUNNEL_REASON
        if not self.is_retained.any():
            return Modes([], np.array([]), failure_reason or "no start had a finite density")
        mode_indices: list[int] = []
        for index in self._rank_starts(self.log_densities):
            max_log_mass = log_masses[mode_indices].max(initial=-np.inf)
            if log_masses[index] > max_log_mass - MAX_LOG_MASS_GAP and self._is_distinct_mode(
                index, mode_indices
            ):
                mode_indices.append(index)
        mode_indices.sort(key=lambda index: -log_masses[index])
        mode_indices = [
            index
            for index in mode_indices
            if log_masses[index] > log_masses[mode_indices[0]] - MAX_LOG_MASS_GAP
        ]
        weights = np.exp(log_masses[mode_indices] - log_masses[mode_indices[0]])
        return Modes(
            [self._get_gaussian(index) for index in mode_indices],
            weights / weights.sum(),
            failure_reason,
        )

    def _is_distinct_mode(self, index: int, higher: list[int]) -> bool:
        """Whether the density has a local minimum on the line to each mode in `higher`."""
        if not higher:
            return True
        offsets = (
            np.linspace(0, 1, 14)[1:-1, None] * (self.means[higher] - self.means[index])[:, None]
        )
        return bool(
            (
                self._compute_log_densities(self.means[index] + offsets).min(axis=1)
                < self.log_densities[index] - 0.1
            ).all()
        )
