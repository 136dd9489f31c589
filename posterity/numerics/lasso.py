"""Least squares with asymmetric L1 penalties: the lasso, and bounds on coefficients.

Solutions are exact, not iterated to a tolerance, so an inactive coefficient equals its center.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from posterity.numerics.least_squares import (
    solve_least_squares,
    solve_upper_triangular,
    triangularize_rows,
)

_MAX_SIGN_ITERATIONS = 12
_SCALE_BATCH_SIZE = 64


@dataclass(frozen=True, eq=False)
class L1Penalty:
    """The penalty upper_weights @ max(b - center, 0) + lower_weights @ max(center - b, 0).

    Each field has shape (p,). An infinite weight is a bound; two zero weights leave a coefficient
    unpenalised.
    """

    center: np.ndarray
    upper_weights: np.ndarray
    lower_weights: np.ndarray

    def compute_cost(self, beta: np.ndarray) -> float:
        offsets = beta - self.center
        return float(
            np.where(offsets > 0, self.upper_weights, np.where(offsets, self.lower_weights, 0))
            @ np.abs(offsets)
        )


def solve_l1_path(
    data: np.ndarray,
    prior: np.ndarray,
    penalty: L1Penalty,
    initial_beta: np.ndarray,
    scales: Any = (1.0,),
) -> np.ndarray:
    """Return argmin_b |y - X b|^2 / 2 + scale * penalty(b) per scale, with shape (scales, p).

    `data` and `prior` are rows of [X y], with p + 1 columns. `scales` are positive, and fastest if
    sorted. `initial_beta` (p,) is a warm start for the first scale, and affects only the run time.
    """
    is_free = (penalty.upper_weights == 0) & (penalty.lower_weights == 0)
    if is_free.all():
        return np.tile(solve_least_squares(data, prior).mean, (len(scales), 1))
    rows = np.vstack([data, prior])
    free, penalized = np.flatnonzero(is_free), np.flatnonzero(~is_free)
    shifted = rows[:, -1] - rows[:, :-1] @ penalty.center
    r_factor = triangularize_rows(np.column_stack([rows[:, free], rows[:, penalized], shifted]))
    # The remaining rows are the problem with the unpenalised coefficients profiled out.
    free_rows, reduced_rows = r_factor[: len(free)], r_factor[len(free) : -1, len(free) :]
    norms = np.linalg.norm(reduced_rows[:, :-1], axis=0)
    norms[norms == 0] = 1
    costs = penalty.upper_weights[penalized] / norms, penalty.lower_weights[penalized] / norms
    problem = _StandardizedLasso(reduced_rows[:, :-1] / norms, reduced_rows[:, -1], *costs)
    offsets = np.zeros((len(scales), len(is_free)))
    offsets[:, penalized] = (
        problem.solve_path(np.asarray(scales), np.sign(initial_beta - penalty.center)[penalized])
        / norms
    )
    free_targets = free_rows[:, -1:] - free_rows[:, len(free) : -1] @ offsets[:, penalized].T
    offsets[:, free] = solve_upper_triangular(free_targets, free_rows[:, : len(free)]).T
    return penalty.center + offsets


@dataclass(frozen=True, eq=False)
class _StandardizedLasso:
    """A lasso problem with unit-norm columns and a penalty centred at zero."""

    x: np.ndarray
    y: np.ndarray
    upper_weights: np.ndarray
    lower_weights: np.ndarray

    def solve_path(self, scales: np.ndarray, signs: np.ndarray) -> np.ndarray:
        """Return solutions (scales, p) by updating `signs` until the KKT conditions hold.

        This usually takes a few solves, but may cycle on strongly correlated columns, and then
        falls back to the dual problem.
        """
        solutions, failure_count = list[np.ndarray](), 0
        while len(batch := scales[len(solutions) :][:_SCALE_BATCH_SIZE]):
            betas = (
                self._solve_given_signs(signs, batch[:, None])
                if failure_count < _MAX_SIGN_ITERATIONS
                else None
            )
            if betas is None:
                solutions.append(self._solve_dual(batch[0]))
                signs, failure_count = np.sign(solutions[-1]), 0
                continue
            correlations = (self.y - betas @ self.x.T) @ self.x / batch[:, None]
            entering_signs = 1.0 * (correlations > self.upper_weights) - (
                correlations < -self.lower_weights
            )
            updated_signs = np.where(signs, signs * (signs * betas > 0), entering_signs)
            is_violated = (updated_signs != signs).any(axis=1)
            solved_count = is_violated.argmax() if is_violated.any() else len(batch)
            solutions.extend(betas[:solved_count])
            signs, failure_count = (
                updated_signs[min(solved_count, len(batch) - 1)],
                1 if solved_count else failure_count + 1,
            )
        return np.array(solutions)

    def _solve_given_signs(self, signs: np.ndarray, scales: np.ndarray) -> np.ndarray | None:
        """Solve X'X b = X'y - scale * subgradient on the active set. Return None if singular."""
        active, betas = signs.nonzero()[0], np.zeros((len(scales), len(signs)))
        r_factor = triangularize_rows(np.concatenate([self.x[:, active], self.y[:, None]], axis=1))
        upper, subgradient = (
            r_factor[:-1, :-1],
            np.where(signs > 0, self.upper_weights, -self.lower_weights)[active],
        )
        if (np.abs(upper.diagonal()) < 1e-7).any() or not np.isfinite(subgradient).all():
            return None
        shifts = scales * solve_upper_triangular(subgradient, upper, transposed=True)
        betas[:, active] = solve_upper_triangular((r_factor[:-1, -1] - shifts).T, upper).T
        return betas

    def _solve_dual(self, scale: float) -> np.ndarray:
        """Solve the dual: project y onto the residuals r with X'r within the penalty's weights.

        That is least-distance programming, which non-negative least squares solves for any columns
        (Lawson and Hanson, Solving Least Squares Problems, chapter 23). Its multipliers are b.
        """
        from scipy.optimize import nnls

        response_norm = np.linalg.norm(self.y) or 1.0
        signed_columns, costs = (
            np.hstack([self.x, -self.x]),
            scale * np.append(self.upper_weights, self.lower_weights),
        )
        is_finite = np.isfinite(costs)
        system = np.vstack(
            [
                signed_columns[:, is_finite],
                (self.y @ signed_columns - costs)[is_finite] / response_norm,
            ]
        )
        target = np.append(np.zeros(len(self.y)), 1.0)
        weights = np.zeros(len(costs))
        weights[is_finite] = nnls(system, target, maxiter=50 * len(costs))[0]
        weights *= response_norm / (1 - system[-1] @ weights[is_finite])
        return weights[: len(self.upper_weights)] - weights[len(self.upper_weights) :]
