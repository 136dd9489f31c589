"""A penalised point estimate of the fixed effects, from which default priors take their scales.

Everything here depends on the design matrix only through its column space, and on the rows only
through their likelihood. So it is the same under any recoding of the columns, and for observations
written as single rows, as frequency weights or as successes of trials.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from posterity.models.families import Family, Outcomes
from posterity.numerics.least_squares import (
    compute_null_space,
    factorize_regression,
    solve_upper_triangular,
)

PRIOR_WIDTH = 2.5
"""A default prior's sd for one row's linear predictor, in units of the family's spread."""
_PENALTY_DF = 2.0
_MAX_ITERATIONS = 100
_MAX_STEP_HALVINGS = 30
_RELATIVE_TOLERANCE = 0.01
# Keeps the information matrix invertible where a link is saturated in all of a level's rows.
_MIN_RELATIVE_INFORMATION = 1e-10


@dataclass(frozen=True, eq=False)
class ColumnSpace:
    """matrix @ beta = basis @ (coordinates @ beta), and the basis columns have unit mean square."""

    basis: np.ndarray
    """(rows, rank), orthogonal when each row is counted by its observations."""
    coordinates: np.ndarray
    """(rank, columns); upper triangular at full rank."""
    null_space: np.ndarray
    """(columns, columns - rank)."""

    @classmethod
    def from_factor(cls, matrix: np.ndarray, r_factor: np.ndarray, count: float) -> Self:
        """`r_factor` is the square R of `matrix`, weighted to `count` observations in all."""
        upper = r_factor / np.sqrt(count)
        coordinates, inverse, null_space = compute_null_space(upper, int(count))
        if not null_space.size:
            coordinates, inverse = upper, solve_upper_triangular(np.eye(len(upper)), upper)
        return cls(matrix @ inverse, coordinates, null_space)


@dataclass(frozen=True, eq=False)
class PilotFit:
    """Least squares on the link scale; for a discrete family, penalised maximum likelihood."""

    matrix: np.ndarray
    family: Family
    outcomes: Outcomes
    factor: np.ndarray
    """R of the QR factorisation of [`matrix`, working response]."""

    @cached_property
    def counts(self) -> np.ndarray:
        return self.outcomes.observation_counts

    @cached_property
    def count(self) -> float:
        return max(float(self.counts.sum()), 1.0)

    @cached_property
    def r_factor(self) -> np.ndarray:
        """The square R of `matrix`, with each row counted by its observations."""
        if self.outcomes.trials is None:
            return self.factor[:-1, :-1]
        return factorize_regression(self.matrix, self.outcomes.response, self.counts)[:-1, :-1]

    @cached_property
    def space(self) -> ColumnSpace:
        return ColumnSpace.from_factor(self.matrix, self.r_factor, self.count)

    @cached_property
    def constant(self) -> np.ndarray | None:
        """The coordinates of a column of ones; None if it is outside the column space."""
        basis = self.space.basis
        coordinates = self.counts @ basis / self.count
        is_spanned = self.counts @ (basis @ coordinates - 1) ** 2 < 1e-12 * self.count
        is_spanned |= (self.matrix[:, 0] == 1).all()
        return coordinates if is_spanned and basis.size else None

    @cached_property
    def center_and_spread(self) -> tuple[float, float]:
        return self.family.compute_center_and_spread(self.outcomes, self.constant is not None)

    @cached_property
    def prior_mean(self) -> np.ndarray:
        """The coordinates at which every row's predictor is the family's centre."""
        if self.constant is None:
            return np.zeros(self.space.basis.shape[1])
        return self.center_and_spread[0] * self.constant

    @cached_property
    def working_response(self) -> np.ndarray:
        outcomes = self.outcomes
        return (
            self.family.compute_working_response(outcomes.response, outcomes.trials)
            - outcomes.offset
        )

    @cached_property
    def predictor(self) -> np.ndarray:
        """The fitted linear predictor of each row, less its offset."""
        basis = self.space.basis
        if self.family.is_discrete:
            return self._maximize_penalized_likelihood()
        center = basis @ self.prior_mean
        return center + basis @ (
            (self.counts * (self.working_response - center)) @ basis / self.count
        )

    @cached_property
    def residual_sd(self) -> float | None:
        """The residual sd of a continuous response on the link scale; None at 2 df or fewer."""
        residual_df = self.count - self.space.basis.shape[1]
        squares = self.counts @ (self.working_response - self.predictor) ** 2
        return float(np.sqrt(squares / residual_df)) if residual_df > 2 and squares else None

    @cached_property
    def information(self) -> np.ndarray:
        """The Fisher information about each row's predictor, from all of the row's observations."""
        if self.family.is_discrete:
            return self._compute_information(self.predictor)
        return self.counts / (self.residual_sd or self.center_and_spread[1]) ** 2

    @cached_property
    def predictor_variances(self) -> np.ndarray:
        """The sampling variance of each row's fitted predictor."""
        basis = self.space.basis
        if self.family.is_discrete:
            upper = np.linalg.cholesky((basis.T * self.information) @ basis, upper=True)
            whitened = basis @ solve_upper_triangular(np.eye(len(upper)), upper)
            return np.einsum("ij,ij->i", whitened, whitened)
        return np.einsum("ij,ij->i", basis, basis) / self.information.sum()

    @cached_property
    def noise_sd(self) -> float:
        """The noise of a typical observation on the link scale, at most the family's spread."""
        typical = np.sqrt(self.count / self.information.sum()) if self.counts.any() else np.inf
        return float(min(typical, self.center_and_spread[1]))

    @property
    def unexplained_sd(self) -> float:
        """An upper estimate of the sd unexplained by fixed effects, at most the family's spread."""
        return min(self.center_and_spread[1], PRIOR_WIDTH * self.noise_sd)

    def estimate_latent_sd(self, codes: np.ndarray) -> float:
        """Estimate the sd of an effect shared by rows with equal `codes`, net of sampling noise."""
        codes = np.unique(codes, return_inverse=True)[1]
        family, outcomes, counts = self.family, self.outcomes, np.bincount(codes, self.counts)
        if not (is_observed := counts > 0).any():
            return 0.0
        if family.is_discrete:
            expected = family.mean(self.predictor + outcomes.offset, outcomes.trials)
            observed, fitted = (
                family.compute_working_response(
                    np.bincount(codes, outcomes.frequencies * values), counts
                )
                for values in (outcomes.response, expected)
            )
            effects = (observed - fitted)[is_observed]
            precisions = family.compute_information(fitted, {"phi": np.inf}, counts)[is_observed]
        else:
            totals = np.bincount(codes, self.counts * (self.working_response - self.predictor))
            effects = totals[is_observed] / counts[is_observed]
            precisions = np.bincount(codes, self.information)[is_observed]
        return float(np.sqrt(max(effects.var() - np.median(1 / precisions), 0)))

    @property
    def _parameters(self) -> dict[str, float]:
        # At phi = 1 a few large counts cannot dominate a negative binomial's fit.
        return dict.fromkeys(self.family.parameters, 1.0)

    def _compute_information(self, predictor: np.ndarray) -> np.ndarray:
        values = self.family.compute_information(predictor + self.outcomes.offset, self._parameters)
        floor = _MIN_RELATIVE_INFORMATION * (self.counts @ values) / self.count
        return self.counts * np.maximum(values, floor)

    @np.errstate(all="ignore")
    def _maximize_penalized_likelihood(self) -> np.ndarray:
        """Return the predictor at the mode under a multivariate t penalty, by Fisher scoring.

        The penalty grows only as the log of the effect size. It keeps the estimate finite under
        separation, and hardly shrinks an effect that the data determine, however large.
        """
        basis, family, outcomes = self.space.basis, self.family, self.outcomes
        scale = PRIOR_WIDTH * self.center_and_spread[1]
        center, parameters = basis @ self.prior_mean, self._parameters

        def compute_log_likelihood(predictor: np.ndarray) -> np.ndarray:
            return outcomes.frequencies * family.log_density(
                outcomes.response, predictor + outcomes.offset, parameters, outcomes.trials
            )

        def compute_objective(estimate: np.ndarray, predictor: np.ndarray) -> float:
            penalty = _PENALTY_DF / 2 * np.log1p(estimate @ estimate / (_PENALTY_DF * scale**2))
            return float(compute_log_likelihood(predictor).sum() - penalty)

        estimate, predictor = np.zeros(basis.shape[1]), center
        objective = compute_objective(estimate, predictor)
        for _ in range(_MAX_ITERATIONS):
            scores = outcomes.frequencies * family.compute_score(
                outcomes.response, predictor + outcomes.offset, parameters, outcomes.trials
            )
            ridge = 1 / (scale**2 + estimate @ estimate / _PENALTY_DF)
            hessian = (basis.T * self._compute_information(predictor)) @ basis
            hessian.flat[:: len(hessian) + 1] += ridge
            step = np.linalg.solve(hessian, scores @ basis - ridge * estimate)
            change = basis @ step
            is_converged = np.linalg.norm(step) < _RELATIVE_TOLERANCE * max(
                np.linalg.norm(estimate), scale
            )
            for _ in range(_MAX_STEP_HALVINGS):
                if (
                    candidate := compute_objective(estimate + step, predictor + change)
                ) > objective:
                    break
                step, change = step / 2, change / 2
            else:
                break
            estimate, predictor, objective = estimate + step, predictor + change, candidate
            if is_converged:
                break
        return predictor
