"""The time-ordered arrays of a Gaussian dynamic regression, as inputs to the Kalman kernels."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity._utils.parallel import map_in_threads
from posterity.models.graph_spec import GraphComponent, Scope
from posterity.models.kernels import kalman
from posterity.numerics.jit import compile_kernel

# NumPy costs microseconds per operation; above this count, numba is faster.
_OPERATIONS_FOR_NUMBA = 6_000
POINTS_PER_CHUNK = 128


@dataclass(frozen=True, eq=False)
class StateSpace:
    """The data arguments of the kernels. See `kernels.kalman` for their shapes."""

    rows: np.ndarray
    """[X y], marginalised columns first, with their prior means' contribution subtracted from y."""
    loadings: np.ndarray
    gaps: np.ndarray
    fixed_variance_fraction: np.ndarray
    """The fraction of each row's noise variance that is independent of sigma."""
    slope_indices: np.ndarray
    precisions: np.ndarray

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return (
            self.rows,
            self.loadings,
            self.gaps,
            self.fixed_variance_fraction,
            self.slope_indices,
            self.precisions,
        )

    @property
    def state_count(self) -> int:
        return len(self.slope_indices) + int(np.count_nonzero(self.slope_indices))

    @property
    def operation_count(self) -> int:
        return len(self.rows) * 2 * (self.state_count + self.rows.shape[1]) ** 2

    @property
    def is_large(self) -> bool:
        return self.operation_count > _OPERATIONS_FOR_NUMBA

    @property
    def data(self) -> dict[str, np.ndarray]:
        return dict(zip(_ARRAY_NAMES, self.arrays, strict=True))

    def build_likelihood_component(self) -> GraphComponent:
        return GraphComponent(_add_likelihood, self.data, (self.is_large,))

    def compute_r_factor(self, sds: np.ndarray) -> np.ndarray:
        """Return the R factor of the whitened [X y], for `sds` of shape (1 + walks,)."""
        diagonal, unit_upper = self._whiten(sds[:, None])
        return np.sqrt(diagonal) * unit_upper[..., 0]

    def sample_marginalized(
        self, sds: np.ndarray, explicit_coefficients: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the marginalised coefficients minus their prior means, shape (marginalised, draws).

        `sds` has shape (1 + walks, draws), and `explicit_coefficients` (explicit, draws).
        """
        normals = rng.standard_normal((len(self.precisions), sds.shape[1]))

        def sample_chunk(chunk: slice) -> np.ndarray:
            return kalman.back_substitute(
                *self._whiten(sds[:, chunk]), normals[:, chunk], explicit_coefficients[:, chunk]
            )

        return np.hstack(map_in_threads(sample_chunk, self.split_into_chunks(sds.shape[1])))[
            : len(normals)
        ]

    def split_into_chunks(self, count: int) -> list[slice]:
        chunk_size = POINTS_PER_CHUNK if self.is_large else count
        return [slice(start, start + chunk_size) for start in range(0, count, chunk_size)]

    def _whiten(self, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        whiten = compile_kernel(kalman.whiten_rows) if self.is_large else kalman.whiten_rows
        return whiten(np.ascontiguousarray(sds), *self.arrays)[1:]


_ARRAY_NAMES = ("rows", "loadings", "gaps", "steady", "sloped", "precisions")


def get_kernel_inputs(scope: Scope, noise_sd: Any) -> tuple[Any, list[Any]]:
    """Return the Kalman kernel's parameter vector and data arrays."""
    import pytensor.tensor as pt

    blocks = [scope[name] for name in ("sigma_rw", "beta", "trend") if name in scope]
    return pt.concatenate([noise_sd[None], *blocks]), [scope[name] for name in _ARRAY_NAMES]


def add_kalman_likelihood(scope: Scope, name: str, noise_sd: Any, is_large: bool) -> None:
    import pymc as pm

    from posterity.models.kernels.op import KernelOp

    point, arrays = get_kernel_inputs(scope, noise_sd)
    pm.Potential(name, KernelOp(kalman.compute_log_likelihood)(point, *arrays, is_large)[0])


def _add_likelihood(scope: Scope, is_large: bool) -> None:
    add_kalman_likelihood(scope, "y", scope["sigma"], is_large)
