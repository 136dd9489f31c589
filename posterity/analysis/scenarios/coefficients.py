"""Batched Gaussian likelihoods with the coefficients marginalised.

A `lower` factor is the transposed R factor of [X y], of shape (p + 1, p + 1, ...) for p
coefficients. The batch axes come last, so that each step of a factorisation is one vector
operation.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from posterity.models.model import Model
from posterity.models.priors import NormalPriors, Prior, is_gaussian
from posterity.numerics.quadrature import compute_log_integrals

HALF_LOG_TAU = math.log(2 * math.pi) / 2


def compute_batched_cholesky(grams: np.ndarray) -> np.ndarray:
    """Return the lower Cholesky factors of `grams` = [X y]'[X y], of shape (p + 1, p + 1, ...).

    The factor of a matrix that is not positive definite contains NaN.
    """
    lower = np.zeros(grams.shape)
    with np.errstate(all="ignore"):
        for j in range(len(grams)):
            column = grams[j:, j] - np.einsum("ik...,k...->i...", lower[j:, :j], lower[j, :j])
            lower[j:, j] = column / np.sqrt(column[0])
    return lower


def get_diagonals(matrices: np.ndarray) -> np.ndarray:
    return np.einsum("ii...->i...", matrices)


def compute_half_log_determinant(lower: np.ndarray) -> np.ndarray:
    """Return log det(X'X) / 2 for each factor in `lower`, of shape (p + 1, p + 1, ...)."""
    return np.log(np.abs(get_diagonals(lower)[:-1])).sum(axis=0)


def has_normal_coefficients(model: Model) -> bool:
    priors = [model.priors[label] for label in model.design.encoder.labels]
    return all(is_gaussian(prior) or not isinstance(prior, Prior) for prior in priors)


def build_prior_rows(priors: NormalPriors, sigma: float) -> np.ndarray:
    """Return the free coefficients' Normal priors as pseudo-observations of [X y].

    Coefficient j with prior Normal(m, s) gives the row (sigma / s) [e_j, m]. Flat priors give no
    row. The shape is (proper priors, p + 1).
    """
    return sigma * priors.build_rows()[np.isfinite(priors.sds[priors.is_free])]


def compute_log_scale_prior(prior: Prior, log_scales: np.ndarray) -> np.ndarray:
    """Return log p(s) + log s, the log density of log s, at each of `log_scales`."""
    return prior.log_density(np.exp(log_scales)) + log_scales


@dataclass(frozen=True, eq=False)
class NoiseLikelihood:
    """The marginal likelihood as a function of sigma, up to the priors' normalising constant.

    The factors include the prior rows scaled for `reference_sigma`. Let h be the eigenvalues of
    those rows' leverage matrix, c their squared residuals along its eigenvectors, r = (sigma /
    reference_sigma)^2 and d = 1 - h + r h. For n rows and p coefficients,

        log L = -n log(2 pi) / 2 - (n - p) log sigma - half_log_determinant - sum(log d) / 2
                - (residual_squares + sum(c (r - 1) / d)) / (2 sigma^2).

    `leverages` (h) and `prior_residual_squares` (c) have shape (prior rows, problems), and the
    other arrays (problems,).
    """

    row_count: float
    degrees_of_freedom: float
    reference_sigma: float
    half_log_determinants: np.ndarray
    residual_squares: np.ndarray
    leverages: np.ndarray
    prior_residual_squares: np.ndarray
    """Squared residuals of the prior rows, along the leverage eigenvectors."""

    @classmethod
    def from_factors(
        cls, lower: np.ndarray, prior_rows: np.ndarray, reference_sigma: float, row_count: float
    ) -> Self:
        """Decompose `lower` (p + 1, p + 1, problems), which includes `prior_rows` (k, p + 1)."""
        coefficient_count = len(lower) - 1
        solved = np.empty((len(prior_rows), coefficient_count + 1, lower.shape[-1]))
        for j in range(coefficient_count + 1):
            remainder = prior_rows[:, j, None] - np.einsum(
                "rks,ks->rs", solved[:, :j], lower[j, :j]
            )
            solved[:, j] = remainder / lower[j, j] if j < coefficient_count else remainder
        leverage = np.einsum("rks,qks->srq", solved[:, :-1], solved[:, :-1])
        leverages, eigenvectors = np.linalg.eigh(np.nan_to_num(leverage))
        prior_residual_squares = np.einsum("srq,rs->qs", eigenvectors, solved[:, -1]) ** 2
        leading_fields = (
            row_count,
            row_count - coefficient_count,
            reference_sigma,
            compute_half_log_determinant(lower),
            lower[-1, -1] ** 2,
        )
        return cls(*leading_fields, np.clip(leverages.T, 0, 1).copy(), prior_residual_squares)

    def compute_log_likelihood(self, indices: np.ndarray, log_sigma: np.ndarray) -> np.ndarray:
        """Return log L of the problems `indices` at `log_sigma`; both have shape (nodes,)."""
        ratio = np.exp(2 * log_sigma) / self.reference_sigma**2
        squares, half_log_determinants = (
            self.residual_squares[indices],
            self.half_log_determinants[indices],
        )
        for leverages, prior_squares in zip(
            self.leverages, self.prior_residual_squares, strict=True
        ):
            leverage = leverages[indices]
            scaling = (1 - leverage) + ratio * leverage
            squares += prior_squares[indices] * (ratio - 1) / scaling
            half_log_determinants += np.log(scaling) / 2
        quadratic_term = np.maximum(squares, 0) / (2 * ratio * self.reference_sigma**2)
        return (
            -self.row_count * HALF_LOG_TAU
            - self.degrees_of_freedom * log_sigma
            - half_log_determinants
            - quadratic_term
        )

    def integrate_over_sigma(
        self, log_prior: Callable[[np.ndarray, np.ndarray], np.ndarray], tolerance: float
    ) -> np.ndarray:
        """Return the log integral of L exp(log_prior) over log sigma, of shape (problems,).

        `log_prior` takes problem indices and values of log sigma. The initial range spans the
        estimates of sigma as r tends to 0 (the data dominate) and to infinity (the priors do).
        """
        row_count = max(self.row_count, 1)
        with np.errstate(all="ignore"):
            max_decrease = (
                self.prior_residual_squares / np.maximum(1 - self.leverages, 1e-12)
            ).sum(axis=0)
            max_increase = (self.prior_residual_squares / np.maximum(self.leverages, 1e-12)).sum(
                axis=0
            )
            min_squares = np.maximum(
                self.residual_squares - max_decrease, 1e-12 * self.residual_squares
            )
            max_squares = self.residual_squares + max_increase
            low, high = (
                np.log(np.where(squares == 0, self.reference_sigma**2, squares / row_count)) / 2
                for squares in (min_squares, max_squares)
            )
        margin = min(5 / math.sqrt(row_count), 2)
        return compute_log_integrals(
            lambda indices, log_sigma: (
                self.compute_log_likelihood(indices, log_sigma) + log_prior(indices, log_sigma)
            ),
            low - margin,
            high + margin,
            min(2.0 ** math.floor(math.log2(3 * margin)), 1.0),
            tolerance,
        )
