"""A coarse grid posterior of sigma, sigma_gp and the lengthscale.

It uses a subsample, so it only initialises the samplers and the basis search.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy
from scipy.special import softmax

from posterity.models.gaussian_process.exact import ExactField
from posterity.models.gaussian_process.field import Field
from posterity.models.gaussian_process.kernels import JITTER, Kernel
from posterity.models.gaussian_process.likelihood import SCALE_LABELS
from posterity.models.gaussian_process.profile import ProfileLikelihood
from posterity.models.priors import Prior
from posterity.models.terms.gp import compute_distance_range
from posterity.numerics.least_squares import normalize_columns

_MAX_ROWS = 400
_GRID_SHAPE = (30, 24, 14)


@dataclass(frozen=True, eq=False)
class HyperparameterGrid:
    points: np.ndarray
    """Of shape (sigma, sigma_gp, lengthscale, 3)."""
    log_densities: np.ndarray

    def sample_points(self, count: int = 200) -> np.ndarray:
        """Return `count` grid points by systematic resampling, shape (3, count)."""
        cumulative_mass = np.cumsum(softmax(self.log_densities.ravel()))
        selected = np.searchsorted(cumulative_mass, (np.arange(count) + 0.5) / count)
        return self.points.reshape(-1, 3)[selected].T

    def find_modes(self) -> np.ndarray:
        """Return the local maxima of the lengthscale profile, highest first, shape (modes, 3)."""
        log_densities = self.log_densities.reshape(-1, self.log_densities.shape[2])
        profile = np.pad(log_densities.max(axis=0), 1, constant_values=-np.inf)
        indices = np.flatnonzero(profile[1:-1] >= np.maximum(profile[:-2], profile[2:]))
        indices = indices[np.argsort(-profile[indices + 1], kind="stable")]
        return self.points.reshape(*log_densities.shape, 3)[
            log_densities.argmax(axis=0)[indices], indices
        ]


@dataclass(frozen=True, eq=False)
class PilotModel:
    kernel: Kernel
    sites: np.ndarray
    residuals: np.ndarray
    """The response minus the fixed terms, shape (rows,)."""
    priors: Mapping[str, Prior | float]
    columns: np.ndarray
    """The design columns of the free coefficients."""

    @property
    def is_subsampled(self) -> bool:
        return len(self.sites) > _MAX_ROWS

    def subsample(self) -> PilotModel:
        rows = _select_subsample_rows(self.sites)
        return replace(
            self, sites=self.sites[rows], residuals=self.residuals[rows], columns=self.columns[rows]
        )

    @cached_property
    def _profiled_columns(self) -> np.ndarray:
        # Profiling ignores the coefficients' priors, so it needs many more rows than columns.
        columns = (
            self.columns if 4 * self.columns.shape[1] < len(self.sites) else self.columns[:, :0]
        )
        basis = scipy.linalg.orth(normalize_columns(columns)) if columns.size else columns
        return np.column_stack([basis, self.residuals])

    def build_profile(self, field: Field) -> ProfileLikelihood:
        return ProfileLikelihood(field, self._profiled_columns, self.priors)

    @cached_property
    def grid(self) -> HyperparameterGrid:
        """The grid posterior of the exact field on at most `_MAX_ROWS` rows."""
        residual_sd, selected = self.residuals.std() or 1.0, _select_subsample_rows(self.sites)
        ranges = [(residual_sd / 300, 1.5 * residual_sd), (residual_sd / 30, 10 * residual_sd)]
        field = ExactField(self.kernel, self.sites[selected])
        ranges.append(compute_distance_range(self.sites))
        return self.evaluate_grid(field, self.residuals[selected], ranges)

    def evaluate_grid(
        self, field: Field, residuals: np.ndarray, ranges: Sequence[Sequence[float]]
    ) -> HyperparameterGrid:
        noise_sds, amplitudes, lengthscales = axes = [
            _build_grid_axis(self.priors[name], np.geomspace(low, high, count))
            for name, (low, high), count in zip(SCALE_LABELS, ranges, _GRID_SHAPE, strict=True)
        ]
        correlation, rows, noise_rows = field.reduce_rows(residuals[:, None])
        log_densities = np.empty((len(noise_sds), len(amplitudes), len(lengthscales)))
        for index, lengthscale in enumerate(lengthscales):
            values, vectors = correlation.eigendecompose(lengthscale)
            variances = np.add.outer(noise_sds**2, np.outer(amplitudes**2, values + JITTER))
            terms = np.log(variances) + (rows[:, 0] @ vectors) ** 2 / variances
            log_densities[..., index] = -terms.sum(axis=2) / 2
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        log_densities -= (len(residuals) - len(rows)) * np.log(points[..., 0])
        log_densities -= (noise_rows**2).sum() / (2 * points[..., 0] ** 2)
        for name, values in zip(SCALE_LABELS, np.moveaxis(points, 3, 0), strict=True):
            if isinstance(prior := self.priors[name], Prior):
                log_densities += prior.log_density(values) + np.log(values)
        return HyperparameterGrid(points, log_densities)


def _build_grid_axis(prior: Prior | float, default_values: np.ndarray) -> np.ndarray:
    if not isinstance(prior, Prior):
        return np.array([prior])
    # A narrow prior may lie between the default values, or outside their range.
    prior_scale = prior.centre or prior.width
    return np.union1d(default_values, [prior_scale] if np.isfinite(prior_scale) else [])


def _select_subsample_rows(sites: np.ndarray) -> np.ndarray:
    """Return random rows and their nearest neighbours, to cover short and long distances."""
    if len(sites) <= _MAX_ROWS:
        return np.arange(len(sites))
    centres = np.random.default_rng(0).choice(len(sites), _MAX_ROWS // 2, replace=False)
    return np.union1d(centres, scipy.spatial.KDTree(sites).query(sites[centres], 2)[1][:, 1])
