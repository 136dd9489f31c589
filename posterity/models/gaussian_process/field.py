"""The interface shared by the exact Gaussian process and its Hilbert-space approximation."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from posterity.models.gaussian_process.kernels import Kernel
from posterity.models.graph_spec import GraphComponent

type Spectrum = Callable[[float], tuple[np.ndarray, np.ndarray]]
"""Maps a lengthscale to the correlation's eigenvalues and the features-to-eigenvectors matrix."""
_ROWS_PER_BAND = 48


@dataclass(frozen=True, eq=False)
class Correlation:
    """The correlation matrix of a field's reduced rows, built from plain arrays for `KernelOp`."""

    kernel: Kernel
    geometry: np.ndarray
    """The distance matrix of the sites, or the R factor of the basis functions at the sites."""
    frequencies: np.ndarray
    """The basis frequencies; empty for an exact field."""
    dimension_count: int

    def __call__(self, lengthscale: float) -> np.ndarray:
        """Return the correlation matrix at `lengthscale`. Only its upper triangle is valid."""
        if len(self.frequencies):
            sds = self.kernel.compute_spectral_sds(
                self.frequencies, lengthscale, self.dimension_count
            )
            return lapack.dlauum(np.multiply(self.geometry, sds, order="F"), overwrite_c=True)[0]
        matrix = np.zeros(self.geometry.shape)
        for start in range(0, len(matrix), _ROWS_PER_BAND):
            band = np.s_[start : start + _ROWS_PER_BAND, start:]
            matrix[band] = self.kernel.compute_correlation(self.geometry[band], lengthscale)
        return matrix

    def eigendecompose(self, lengthscale: float) -> tuple[np.ndarray, np.ndarray]:
        values, vectors = np.linalg.eigh(self(lengthscale), "U")
        return np.maximum(values, 0), vectors


@dataclass(frozen=True, eq=False)
class Field(ABC):
    """A unit-variance Gaussian process at the fitted `sites`, of shape (rows, dimensions).

    Its *reduced rows* are orthonormal combinations of the fitted rows that span the field.
    """

    kernel: Kernel
    sites: np.ndarray

    @property
    def dimension_count(self) -> int:
        return self.sites.shape[1]

    @abstractmethod
    def reduce_rows(self, columns: np.ndarray) -> tuple[Correlation, np.ndarray, np.ndarray]:
        """Rotate `columns`, of shape (rows, k), into reduced rows and noise-only rows.

        Returns the reduced rows' correlation, the reduced rows, and the noise-only rows.
        """

    @abstractmethod
    def compute_covariances(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the covariance of `sites` with the reduced rows, and the variance at `sites`.

        The shapes are (sites, reduced rows) and (sites,).
        """

    @abstractmethod
    def sample_prior(
        self, correlation: Correlation, lengthscale: float, sites: np.ndarray, count: int, rng: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `count` joint prior draws, of shape (sites, count) and (reduced rows, count)."""

    @abstractmethod
    def build_projection(self, sites: np.ndarray) -> tuple[Any, Spectrum]:
        """Return a feature matrix for `sites`, and the `Spectrum` of their correlation."""

    @abstractmethod
    def build_observed_component(self, data: dict[str, np.ndarray]) -> GraphComponent:
        """Return the `pm.gp` likelihood. `data` holds `X`, and `response` minus any offset."""

    @abstractmethod
    def __str__(self) -> str: ...
