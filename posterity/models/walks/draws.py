"""Joint posterior draws of random-walk paths at given time steps, computed in segments."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from posterity._utils.parallel import map_in_threads
from posterity.models.kernels import smoother
from posterity.models.walks.state_space import POINTS_PER_CHUNK, StateSpace
from posterity.numerics.jit import compile_kernel

type PathSegment = tuple[np.ndarray, np.ndarray]
"""Steps, and the walks' deviations from their initial values, shape (steps, walks, draws)."""

_VALUES_PER_SEGMENT = 2**22


@dataclass(frozen=True, eq=False)
class PathSampler:
    """Samples the walks conditional on a state space's rows, for each parameter draw.

    Each segment has its own random stream, so appending steps changes no earlier draw. Memory holds
    one segment, and a filter checkpoint for each of the others.
    """

    state_space: StateSpace
    sds: np.ndarray
    """(1 + walks, draws), sigma first."""
    coefficients: np.ndarray
    """(columns of the state space, draws)."""
    seed: int
    initial_state: np.ndarray | None = None
    """(states, draws): the known state at step 0, if it is not zero."""

    def iterate_segments(self, steps: np.ndarray) -> Iterator[PathSegment]:
        """Yield draws at the distinct `steps`, last segment first."""
        space, draw_count = self.state_space, self.sds.shape[1]
        times, rows = self._merge_steps(steps)
        gaps = np.diff(times, prepend=0).astype(float)
        is_requested = np.isin(times, steps) & np.append(gaps[1:] > 0, True)
        # An unobserved step gets a zero row, which carries no information.
        table = np.vstack([space.rows, np.zeros(space.rows.shape[1])])
        loadings = np.vstack([space.loadings, np.zeros(space.loadings.shape[1])])
        state_count = space.state_count
        segment_length = max(
            16,
            _VALUES_PER_SEGMENT
            // (state_count * max(draw_count, 2 * state_count * POINTS_PER_CHUNK)),
        )
        segment_starts = range(0, len(times), segment_length)
        chunks = [_ChunkSmoother(self, chunk) for chunk in space.split_into_chunks(draw_count)]

        def smooth_segment(start: int, run_backward: bool) -> list[np.ndarray]:
            segment = slice(start, start + segment_length)
            arrays = (
                table[rows[segment]],
                loadings[rows[segment]],
                gaps[segment],
                is_requested[segment],
            )
            return map_in_threads(
                lambda chunk: chunk.process_segment(start, *arrays, run_backward), chunks
            )

        for start in segment_starts[:-1]:
            smooth_segment(start, run_backward=False)
        for start in reversed(segment_starts):
            if not is_requested[: start + segment_length].any():
                return
            segment = slice(start, start + segment_length)
            yield (
                times[segment][is_requested[segment]],
                np.concatenate(smooth_segment(start, run_backward=True), axis=2),
            )

    def _merge_steps(self, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted observed and requested steps, and each one's row index (or -1)."""
        observed = np.cumsum(self.state_space.gaps).astype(int)
        times = np.append(observed, np.setdiff1d(steps, observed))
        order = np.argsort(times, kind="stable")
        return times[order], np.where(order < len(observed), order, -1)


class _ChunkSmoother:
    """Filter and smoother state for one chunk of draws."""

    def __init__(self, sampler: PathSampler, draw_slice: slice) -> None:
        self.space, self.seed_key = sampler.state_space, [sampler.seed, draw_slice.start]
        self.sds = np.ascontiguousarray(sampler.sds[:, draw_slice])
        state_count, draw_count = self.space.state_count, self.sds.shape[1]
        self.residual_weights = np.vstack(
            [-sampler.coefficients[:, draw_slice], np.ones(draw_count)]
        )
        means = (
            np.zeros((state_count, draw_count))
            if sampler.initial_state is None
            else sampler.initial_state[:, draw_slice]
        )
        self.checkpoints = {
            0: (means[:, None].astype(float), np.zeros((state_count, state_count, draw_count)))
        }
        self.adjoint = np.zeros((state_count, draw_count))

    def process_segment(
        self,
        start: int,
        table: np.ndarray,
        loadings: np.ndarray,
        gaps: np.ndarray,
        is_requested: np.ndarray,
        run_backward: bool,
    ) -> np.ndarray:
        space, (state_count, draw_count) = self.space, self.adjoint.shape
        rng = np.random.Generator(np.random.SFC64([*self.seed_key, start]))
        normals = rng.standard_normal((len(gaps), state_count + 1, draw_count))
        means, covariance = (array.copy() for array in self.checkpoints[start])
        smooth = (
            compile_kernel(smoother.smooth_states) if space.is_large else smoother.smooth_states
        )
        series = (
            table @ self.residual_weights,
            normals,
            loadings,
            gaps,
            np.zeros(len(gaps)),
            space.slope_indices,
        )
        states = smooth(means, covariance, self.adjoint, self.sds, *series, run_backward)
        self.checkpoints[start + len(gaps)] = means, covariance
        return states[is_requested, : len(space.slope_indices)] if run_backward else states
