"""Reparameterisations and Gaussian approximations. They affect efficiency, not the posterior."""

from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True, eq=False)
class ParameterTransform:
    """An elementwise bijection from coordinates u to PyMC's unconstrained coordinates x.

    Each x is one of power * log(u), logit(u), center + width * sinh(u), or u.
    """

    powers: np.ndarray
    """Shape (size,); 0 where no log or logit applies."""
    is_unit: np.ndarray
    sinh_parameters: dict[int, tuple[float, float]] = field(default_factory=dict)
    """The (center, width) of each sinh transform, which shortens heavy tails, by index."""

    @classmethod
    def identity(cls, size: int) -> ParameterTransform:
        return cls(np.zeros(size), np.zeros(size, dtype=bool))

    @property
    def is_identity(self) -> bool:
        return not (self.powers.any() or self.sinh_parameters)

    def to_unconstrained(self, points: np.ndarray) -> np.ndarray:
        """Map u to x, on the last axis. The result is NaN outside the domain of u."""
        result, is_log = points.copy(), self.powers > 0
        with np.errstate(all="ignore"):
            result[..., is_log] = self.powers[is_log] * np.log(points[..., is_log])
            result[..., self.is_unit] -= np.log1p(-points[..., self.is_unit])
            for index, (center, width) in self.sinh_parameters.items():
                result[..., index] = center + width * np.sinh(points[..., index])
        return result

    def to_transformed(self, unconstrained: np.ndarray) -> np.ndarray:
        """Map x to u, on the last axis."""
        result, is_log = unconstrained.copy(), self.powers > 0
        with np.errstate(all="ignore"):
            result[..., is_log] = np.exp(unconstrained[..., is_log] / self.powers[is_log])
            result[..., self.is_unit] = 1 / (1 + 1 / result[..., self.is_unit])
            for index, (center, width) in self.sinh_parameters.items():
                result[..., index] = np.arcsinh((unconstrained[..., index] - center) / width)
        return result

    def compute_jacobian_diagonal(self, points: np.ndarray) -> np.ndarray:
        """Return dx/du at `points`, with the same shape."""
        result, is_log = np.ones(points.shape), self.powers > 0
        with np.errstate(all="ignore"):
            result[..., is_log] = self.powers[is_log] / points[..., is_log]
            result[..., self.is_unit] /= 1 - points[..., self.is_unit]
            for index, (_, width) in self.sinh_parameters.items():
                result[..., index] = width * np.cosh(points[..., index])
        return result

    def compute_log_jacobian(self, points: np.ndarray) -> np.ndarray:
        """Return log |det dx/du| at `points` of shape (..., size)."""
        transformed_indices = [*np.flatnonzero(self.powers), *self.sinh_parameters]
        with np.errstate(all="ignore"):
            return np.log(self.compute_jacobian_diagonal(points)[..., transformed_indices]).sum(
                axis=-1
            )


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Normal(mean, S S'), where S is `scale_matrix`, as the affine map z -> mean + S z."""

    mean: np.ndarray
    scale_matrix: np.ndarray

    @classmethod
    def from_weighted_points(cls, points: np.ndarray, weights: np.ndarray) -> Gaussian:
        """Match the mean and covariance of `points` (count, size) under `weights` that sum to 1."""
        mean = weights @ points
        return cls(mean, np.linalg.qr(np.sqrt(weights)[:, None] * (points - mean), "r").T)

    def unstandardize(self, standard: np.ndarray) -> np.ndarray:
        return self.mean + standard @ self.scale_matrix.T

    def standardize(self, points: np.ndarray) -> np.ndarray:
        return self.solve((points - self.mean).T).T

    def solve(self, columns: np.ndarray) -> np.ndarray:
        """Return S^-1 `columns`, for `columns` of shape (size, ...)."""
        # Equilibrate the rows, or parameters on very different scales would mislead the pivoting.
        sds = np.linalg.norm(self.scale_matrix, axis=1)
        return np.linalg.solve(self.scale_matrix / sds[:, None], (columns.T / sds).T)

    def change_coordinates(
        self, source: ParameterTransform, target: ParameterTransform
    ) -> Gaussian:
        """Return the first-order image of this Gaussian from `source` to `target` coordinates."""
        mean = target.to_transformed(source.to_unconstrained(self.mean))
        jacobian = source.compute_jacobian_diagonal(self.mean) / target.compute_jacobian_diagonal(
            mean
        )
        return Gaussian(mean, jacobian[:, None] * self.scale_matrix)
