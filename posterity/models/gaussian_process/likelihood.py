"""The Gaussian process likelihood, marginal over the field and Normal-prior coefficients.

    y ~ Normal(X beta, sigma_gp^2 K(lengthscale) + sigma^2 I)

`points` has shape (points, parameters): sigma, sigma_gp, the lengthscale, then any explicit
coefficients. One point costs a Cholesky factorisation. An eigendecomposition at one lengthscale
applies to every sigma and sigma_gp, so many points in one panel of log lengthscales are evaluated
by Chebyshev interpolation. Points where the series has not converged are factorised directly.
"""

import math
import threading
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from typing import Any, Self

import numpy as np
from cachetools import LRUCache, cached
from numpy.polynomial import chebyshev
from scipy.linalg import lapack, solve_triangular

from posterity._utils.parallel import map_in_threads
from posterity.models.gaussian_process.field import Correlation, Field
from posterity.models.gaussian_process.kernels import JITTER, Kernel
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.numerics.least_squares import triangularize_rows

SCALE_LABELS = ("sigma", "sigma_gp", "lengthscale")
_ARRAY_NAMES = ("geometry", "frequencies", "rows", "rest", "priors", "upper", "numbers")
_NODES = chebyshev.chebpts1(14)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_MIN_POINTS_TO_INTERPOLATE = 50
_MAX_TRUNCATION_ERROR = 1e-4
_FINITE_DIFFERENCE_STEP = 1e-6
_ROWS_FOR_THREADS = 200
_VALUES_PER_TILE = 2**17


@dataclass(frozen=True, eq=False)
class MarginalLikelihood:
    """Stores the rotated [X y], marginalised columns first, as [rows; noise_rows] @ r_factor.

    Factoring out `r_factor` leaves nearly orthonormal columns, so their products are accurate.
    """

    correlation: Correlation
    rows: np.ndarray
    noise_rows: np.ndarray
    prior_rows: np.ndarray
    """One prior pseudo-row per marginalised coefficient, in the preconditioned columns."""
    r_factor: np.ndarray
    row_count: float
    constant: float

    @classmethod
    def from_field(
        cls, field: Field, columns: np.ndarray, means: np.ndarray, sds: np.ndarray
    ) -> Self:
        """Build the likelihood of `columns` = [X y], of shape (rows, coefficients + 1).

        The first len(sds) coefficients are marginalised under Normal(means, sds); inf is flat.
        """
        prior_rows = np.zeros((len(sds), columns.shape[1]))
        prior_rows[:, : len(sds)], prior_rows[:, -1] = np.diag(1 / sds), means / sds
        r_factor = compute_preconditioner(columns)
        constant = (np.isinf(sds).sum() - len(columns)) * math.log(2 * math.pi) / 2
        constant -= np.log(sds[np.isfinite(sds)]).sum()
        constant -= np.log(np.abs(np.diag(r_factor)[: len(sds)])).sum()
        arrays = field.reduce_rows(apply_preconditioner(columns, r_factor))
        return cls(
            *arrays, apply_preconditioner(prior_rows, r_factor), r_factor, len(columns), constant
        )

    def build_component(self) -> GraphComponent:
        correlation = self.correlation
        scalars = np.array(
            [
                correlation.kernel.smoothness,
                correlation.dimension_count,
                self.row_count,
                self.constant,
            ]
        )
        arrays = (
            correlation.geometry,
            correlation.frequencies,
            self.rows,
            self.noise_rows,
            self.prior_rows,
        )
        return GraphComponent(
            _add_likelihood, dict(zip(_ARRAY_NAMES, (*arrays, self.r_factor, scalars), strict=True))
        )

    @cached_property
    def digest(self) -> bytes:
        arrays = (self.correlation.geometry, self.correlation.frequencies, self.rows)
        payload = b"".join(
            [repr(self.correlation.kernel).encode(), *(array.tobytes() for array in arrays)]
        )
        return blake2b(payload).digest()

    def evaluate(self, points: np.ndarray, interpolates: bool = True) -> tuple[np.ndarray, ...]:
        """Return the log likelihoods (points,) and precision products (points, columns, columns).

        The latter are A' Cov^-1 A plus the prior rows' products, for the preconditioned [X y] A.
        """
        column_count, log_lengthscales = self.rows.shape[1], np.log(points[:, 2])
        values, precisions = (
            np.full(len(points), -np.inf),
            np.zeros((len(points), column_count, column_count)),
        )
        is_pending = np.isfinite(points).all(axis=1) & np.isfinite(
            log_lengthscales / _compute_noise_variance(points)
        )
        width = 0.35 if math.isinf(self.correlation.kernel.smoothness) else 0.7
        panels = np.floor(log_lengthscales / width)
        for panel, count in zip(*np.unique(panels[is_pending], return_counts=True), strict=True):
            if interpolates and count >= _MIN_POINTS_TO_INTERPOLATE:
                indices = np.flatnonzero(is_pending & (panels == panel))
                values[indices], precisions[indices], is_pending[indices] = self._interpolate_panel(
                    points[indices], panel, width
                )
        if len(indices := np.flatnonzero(is_pending)):
            map_points: Any = map_in_threads if len(self.rows) > _ROWS_FOR_THREADS else map
            log_determinants, products = zip(
                *map_points(self.factorize_covariance, list(points[indices])), strict=True
            )
            values[indices], precisions[indices] = self._marginalize_coefficients(
                points[indices], *map(np.array, (log_determinants, products))
            )
        return values, precisions

    def factorize_covariance(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """Return log det K and A' K^-1 A, for A = `rows` and K = covariance / noise variance."""
        matrix = self.correlation(point[2])
        matrix *= point[1] ** 2 / _compute_noise_variance(point)
        matrix.flat[:: len(matrix) + 1] += 1
        lower, has_failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if has_failed:
            return np.inf, np.eye(self.rows.shape[1])
        whitened = lapack.dtrtrs(lower, self.rows, lower=True)[0]
        return 2 * np.log(np.diag(lower)).sum(), whitened.T @ whitened

    def _interpolate_panel(
        self, points: np.ndarray, panel: float, width: float
    ) -> list[np.ndarray]:
        spectra, column_count = _compute_panel_spectra(self, panel, width), self.rows.shape[1]

        def interpolate_tile(tile_points: np.ndarray) -> tuple[np.ndarray, ...]:
            ratios, node_results = tile_points[:, 1] ** 2 / _compute_noise_variance(tile_points), []
            for eigenvalues, rotated in spectra:
                scaled_eigenvalues = 1 + np.outer(ratios, eigenvalues)
                pairs = (rotated[:, :, None] * rotated[:, None]).reshape(len(rotated), -1)
                products = ((1 / scaled_eigenvalues) @ pairs).reshape(
                    -1, column_count, column_count
                )
                node_results.append(
                    self._marginalize_coefficients(
                        tile_points, np.log(scaled_eigenvalues).sum(axis=1), products
                    )
                )
            log_densities, matrices = map(np.array, zip(*node_results, strict=True))
            chebyshev_coordinates = 2 * (np.log(tile_points[:, 2]) / width - panel) - 1
            weights = chebyshev.chebvander(chebyshev_coordinates, len(_NODES) - 1) @ _TO_SERIES
            is_unconverged = ~(
                np.abs(_TO_SERIES[-2:] @ log_densities).sum(axis=0) < _MAX_TRUNCATION_ERROR
            )
            values = np.einsum("pn,np->p", weights, log_densities)
            return values, np.einsum("pn,npij->pij", weights, matrices), is_unconverged

        tile_size = max(_VALUES_PER_TILE // max(len(self.rows), column_count**2), 16)
        tiles = map_in_threads(
            interpolate_tile,
            [points[start : start + tile_size] for start in range(0, len(points), tile_size)],
        )
        return [np.concatenate(array) for array in zip(*tiles, strict=True)]

    def _marginalize_coefficients(
        self, points: np.ndarray, log_determinants: np.ndarray, products: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        variances, marginalized_count = _compute_noise_variance(points), len(self.prior_rows)
        precisions = (products + self.noise_rows.T @ self.noise_rows) / variances[:, None, None]
        precisions += self.prior_rows.T @ self.prior_rows
        eliminated = precisions.copy()
        log_determinants = log_determinants + self.row_count * np.log(variances)
        with np.errstate(all="ignore"):
            for j in range(marginalized_count):
                log_determinants += np.log(eliminated[:, j, j])
                eliminated[:, j + 1 :] -= (
                    eliminated[:, j + 1 :, j, None]
                    * (eliminated[:, j] / eliminated[:, j, j, None])[:, None]
                )
            explicit = self._transform_explicit_coefficients(points)
            quadratic_forms = np.einsum(
                "pi,pij,pj->p",
                explicit,
                eliminated[:, marginalized_count:, marginalized_count:],
                explicit,
            )
        return self.constant - (log_determinants + quadratic_forms) / 2, precisions

    def _transform_explicit_coefficients(self, points: np.ndarray) -> np.ndarray:
        marginalized_count = len(self.prior_rows)
        return (
            np.column_stack([points[:, 3:], -np.ones(len(points))])
            @ self.r_factor[marginalized_count:, marginalized_count:].T
        )

    def compute_conditional_means(
        self, points: np.ndarray, precisions: np.ndarray
    ) -> tuple[np.ndarray, ...]:
        """Return the marginalised coefficients' means and the explicit values, preconditioned."""
        marginalized_count, explicit = (
            len(self.prior_rows),
            self._transform_explicit_coefficients(points),
        )
        cross_terms = precisions[:, :marginalized_count, marginalized_count:] @ explicit[..., None]
        return -np.linalg.solve(
            precisions[:, :marginalized_count, :marginalized_count], cross_terms
        )[..., 0], explicit

    def sample_marginalized(self, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the marginalised coefficients given each point, shape (marginalised, points)."""
        marginalized_count, precisions = len(self.prior_rows), self.evaluate(points)[1]
        means, explicit = self.compute_conditional_means(points, precisions)
        cholesky_factors = np.linalg.cholesky(
            precisions[:, :marginalized_count, :marginalized_count], upper=True
        )
        offsets = np.linalg.solve(
            cholesky_factors, rng.standard_normal((len(points), marginalized_count, 1))
        )[..., 0]
        return solve_triangular(self.r_factor, np.hstack([means + offsets, explicit]).T)[
            :marginalized_count
        ]

    def evaluate_with_gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log likelihoods and their gradients, with the shape of `points`.

        The three scales use forward differences, which cost about as much as exact derivatives.
        """
        perturbed = np.repeat(points[None], 4, axis=0)
        perturbed[[1, 2, 3], :, [0, 1, 2]] *= 1 + _FINITE_DIFFERENCE_STEP
        values, precisions = self.evaluate(
            perturbed.reshape(-1, points.shape[1]), interpolates=False
        )
        values, gradients = values.reshape(4, -1), np.zeros(points.shape)
        gradients[:, :3] = (values[1:] - values[0]).T / (_FINITE_DIFFERENCE_STEP * points[:, :3])
        if points.shape[1] > 3 and len(indices := np.flatnonzero(np.isfinite(values[0]))):
            coefficients = np.hstack(
                self.compute_conditional_means(points[indices], precisions[indices])
            )
            coefficient_gradients = (
                -np.einsum("pij,pj->pi", precisions[indices], coefficients) @ self.r_factor
            )
            gradients[indices, 3:] = coefficient_gradients[:, len(self.prior_rows) : -1]
        return values[0], gradients


def compute_preconditioner(columns: np.ndarray) -> np.ndarray:
    """Return the R factor of `columns`, with a small ridge that makes it invertible."""
    norms = np.linalg.norm(columns, axis=0)
    return triangularize_rows(np.vstack([columns, np.diag(np.where(norms > 0, 1e-9 * norms, 1))]))


def apply_preconditioner(rows: np.ndarray, r_factor: np.ndarray) -> np.ndarray:
    return solve_triangular(r_factor, rows.T, trans="T", check_finite=False).T


def _compute_noise_variance(points: np.ndarray) -> np.ndarray:
    return points[..., 0] ** 2 + JITTER * points[..., 1] ** 2


@cached(
    LRUCache(32), key=lambda likelihood, *args: (likelihood.digest, *args), lock=threading.Lock()
)
def _compute_panel_spectra(
    likelihood: MarginalLikelihood, panel: float, width: float
) -> list[tuple[np.ndarray, np.ndarray]]:
    def compute_spectrum(lengthscale: float) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = likelihood.correlation.eigendecompose(lengthscale)
        return values, vectors.T @ likelihood.rows

    return map_in_threads(compute_spectrum, list(np.exp(width * (panel + (_NODES + 1) / 2))))


def compute_log_likelihood(
    points: np.ndarray, with_gradient: bool, *arrays: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    (
        geometry,
        frequencies,
        rows,
        noise_rows,
        prior_rows,
        r_factor,
        (smoothness, dimension_count, row_count, constant),
    ) = arrays
    correlation = Correlation(Kernel(smoothness), geometry, frequencies, int(dimension_count))
    likelihood = MarginalLikelihood(
        correlation, rows, noise_rows, prior_rows, r_factor, row_count, constant
    )
    with np.errstate(all="ignore"):
        if with_gradient:
            return likelihood.evaluate_with_gradients(points)
        return likelihood.evaluate(points)[0], np.zeros(points.shape)


compute_log_likelihood.needs_python = True  # type: ignore[attr-defined]


def _add_likelihood(scope: Scope) -> None:
    import pymc as pm
    import pytensor.tensor as pt

    from posterity.models.kernels.op import KernelOp

    scales = pt.stack([scope[name] for name in SCALE_LABELS])
    point = pt.concatenate([scales, scope["beta"]]) if "beta" in scope else scales
    pm.Potential(
        "y",
        KernelOp(compute_log_likelihood)(point, *(scope[name] for name in _ARRAY_NAMES), False)[0],
    )
