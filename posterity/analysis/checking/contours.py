"""The joint density of two parameters on a grid, from draws and, if available, the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage, stats

from posterity.exceptions import PosterityError
from posterity.inference.target import ModelTarget
from posterity.inference.transforms import Gaussian
from posterity.models.model import Model
from posterity.workflows.result import Fit

_GRID_SIZE = 200
_NOISE_EXPONENTS = {"sigma": 1, "sigma2": 2}

type LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class DensitySurface:
    name: str
    points: np.ndarray
    """Shape (cells, cells, 2): a grid sheared to follow the posterior correlation."""
    enclosed_mass: np.ndarray
    """The mass of all points of higher density. Its level p bounds the HDR of mass p."""


def compute_density_surfaces(
    draws: np.ndarray, labels: Sequence[str], fit: Fit | None
) -> list[DensitySurface]:
    """Return the surface estimated from `draws` (count, 2), then the true one if known.

    The estimate is a binned Gaussian KDE of the whitened draws, with Scott's bandwidth
    count^(-1/6).
    """
    if len(draws) < 10 or not np.isfinite(draws).all() or not np.ptp(draws, axis=0).all():
        raise PosterityError("Contours need ten or more finite draws, of parameters that move.")
    if np.array_equal(*np.argsort(draws, axis=0, kind="stable").T):
        raise PosterityError(f"{' and '.join(labels)} are one quantity twice. Choose another pair.")
    low, high = np.quantile(draws, [0.005, 0.995], axis=0)
    trimmed = draws[((draws >= low) & (draws <= high)).all(axis=1)]
    gaussian = Gaussian.from_weighted_points(trimmed, np.full(len(trimmed), 1 / len(trimmed)))
    if not abs(gaussian.scale_matrix[1, 1]) > 1e-9 * abs(gaussian.scale_matrix[1, 0]):
        raise PosterityError(f"{' and '.join(labels)} lie on one line. Choose another pair.")
    whitened = gaussian.standardize(draws)
    low, high = np.quantile(whitened, [0.001, 0.999], axis=0)
    edges = np.linspace(1.4 * low - 0.4 * high, 1.4 * high - 0.4 * low, _GRID_SIZE + 1).T
    centres = (edges[:, 1:] + edges[:, :-1]) / 2
    points = gaussian.unstandardize(np.stack(np.meshgrid(*centres, indexing="ij"), axis=-1))
    counts = np.histogramdd(whitened, list(edges))[0]
    bandwidths = len(draws) ** (-1 / 6) / (edges[:, 1] - edges[:, 0])
    smoothed = ndimage.gaussian_filter(counts, bandwidths, mode="constant")
    # Mass comes from the raw counts, because smoothing inflates the spread.
    surfaces = [
        DensitySurface("sampled", points, _compute_enclosed_mass(smoothed, counts / len(draws)))
    ]
    if fit is not None and (true_density := _build_true_density(fit, labels)):
        name, log_density = true_density
        with np.errstate(all="ignore"):
            log_densities = np.nan_to_num(log_density(points.reshape(-1, 2)), nan=-np.inf).reshape(
                counts.shape
            )
            if name == "exact":
                cell_area = abs(
                    np.prod(np.diag(gaussian.scale_matrix) * (edges[:, 1] - edges[:, 0]))
                )
                masses = np.exp(log_densities) * cell_area
            else:
                masses = np.exp(log_densities - log_densities.max())
                masses *= counts.sum() / len(draws) / masses.sum()
        surfaces.append(DensitySurface(name, points, _compute_enclosed_mass(log_densities, masses)))
    return surfaces


def _compute_enclosed_mass(densities: np.ndarray, masses: np.ndarray) -> np.ndarray:
    """Return the cumulative sum of `masses` in descending order of `densities` (same shape)."""
    order = np.argsort(-densities, axis=None, kind="stable")
    enclosed = np.empty(densities.size)
    enclosed[order] = np.cumsum(masses.flat[order])
    return enclosed.reshape(densities.shape)


def _build_true_density(fit: Fit, labels: Sequence[str]) -> tuple[str, LogDensity] | None:
    model = fit.model
    if not isinstance(model, Model):
        return _build_pymc_density(fit, labels)
    if not set(labels) <= set(model.labels):
        return None
    if not model.explain_no_closed_form():
        return "exact", _build_closed_form_density(model.exact(), labels)
    if fit.latent or set(model.build_sampling_spec().supports) != set(labels):
        return None
    target = ModelTarget(model)
    order = [labels.index(label) for label in target.labels]

    def log_density(points: np.ndarray) -> np.ndarray:
        constrained, transform = points[:, order], target.natural_transform
        return target.density.logp(
            transform.to_unconstrained(constrained)
        ) + transform.compute_log_jacobian(constrained)

    return "on a grid", log_density


def _build_pymc_density(fit: Fit, labels: Sequence[str]) -> tuple[str, LogDensity] | None:
    free_names = {variable.name for variable in getattr(fit.model, "free_RVs", ())}
    names = [
        label
        for variable in fit.chains.variables
        if variable.name in free_names
        for label in variable.labels
    ]
    if set(names) != set(labels) or fit.model.discrete_value_vars:
        return None
    from pymc.model.transform.conditioning import remove_value_transforms

    from posterity.inference.pymc_target import PyMCTarget

    target = PyMCTarget(remove_value_transforms(fit.model), fit.settings.create_rng("grid"))
    names = [label for variable in target.variables[: len(free_names)] for label in variable.labels]
    return "on a grid", lambda points: target.density.logp(
        points[:, list(map(labels.index, names))]
    )


def _build_closed_form_density(exact: Any, labels: Sequence[str]) -> LogDensity:
    """Return the exact log density of `labels`, as a function of points of shape (count, 2).

    Two coefficients are bivariate t with 2a degrees of freedom, or Normal if sigma is fixed. One
    coefficient with sigma or sigma2 has the density p(beta | sigma) p(sigma).
    """
    coefficient_axes = [axis for axis, label in enumerate(labels) if label in exact.coefficients]
    rows = [exact.coefficients.index(labels[axis]) for axis in coefficient_axes]
    mean, cholesky_factor = (
        exact.solution.mean[rows],
        np.linalg.qr(exact.solution.covariance_factor[rows].T, "r").T,
    )

    def log_density(points: np.ndarray) -> np.ndarray:
        whitened = Gaussian(mean, cholesky_factor).standardize(points[:, coefficient_axes])
        half_log_determinant = np.log(np.abs(np.diag(cholesky_factor))).sum()
        if "sigma2" not in exact.labels:
            return stats.norm.logpdf(whitened).sum(axis=1) - half_log_determinant
        if len(coefficient_axes) == 2:
            shape = np.eye(2) * exact.b / exact.a
            return (
                stats.multivariate_t.logpdf(whitened, shape=shape, df=2 * exact.a)
                - half_log_determinant
            )
        label, noise = labels[1 - coefficient_axes[0]], points[:, 1 - coefficient_axes[0]]
        conditional = stats.norm.logpdf(
            whitened[:, 0], scale=noise ** (1 / _NOISE_EXPONENTS[label])
        )
        return conditional - half_log_determinant + exact.marginal(label).distribution.logpdf(noise)

    return log_density
