"""Gaussian approximation of a multilevel posterior, fitted by Fisher scoring and EM.

It determines only the sampling coordinates, not the posterior. The likelihood is expanded to second
order around the fit, which is exact for the Gaussian family.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from posterity.models.fisher_scoring import (
    compute_step_fraction,
    invert_positive_definite,
    linearize_likelihood,
    maximize_on_log_grid,
    optimize_auxiliary_parameters,
)
from posterity.models.groups.factors import GroupingFactor
from posterity.models.priors import Prior
from posterity.models.regression import Regression

_EM_ITERATIONS = 12


@dataclass(frozen=True, eq=False)
class InformationForm:
    """The quadratic approximation of a factor's log likelihood, for each group's effects u.

        u'(information_vector - coupling x) - u' information u / 2

    x holds the coefficients, then the effects of earlier factors. Later factors are marginalised.
    """

    information: np.ndarray
    """Shape (varying coefficients, varying coefficients, groups)."""
    information_vector: np.ndarray
    """Shape (varying coefficients, groups)."""
    coupling: sparse.csr_array
    """Shape (effects, len(x))."""


class GaussianApproximation:
    """Approximate posterior means and covariances of the coefficients and group effects.

    `inner` holds the effects of the last factor, which are eliminated group by group. `outer` holds
    the preconditioned free coefficients, then the effects of the other factors.
    """

    def __init__(self, model: Regression, factors: Sequence[GroupingFactor]) -> None:
        self.model, self.factors, self.last = model, factors, factors[-1]
        labels = model.design.encoder.labels
        priors = model.normal_priors
        sds, prior_rows = priors.sds, priors.build_rows()
        initial = model.initializer.fit_approximation(priors, np.zeros(len(sds), dtype=bool))
        start = dict(zip(initial.labels, initial.mean, strict=True)) | model.fixed
        self.parameters = {label: start[label] for label in model.family.parameters}
        # The preconditioned columns are nearly orthonormal, so normal equations are stable.
        free_count = int((sds > 0).sum())
        self.origin = np.array([start[label] for label in labels])
        self.preconditioner = np.zeros((len(labels), free_count))
        self.preconditioner[sds > 0] = initial.cholesky_factor[:free_count, :free_count]
        self._prior_design = prior_rows[:, :-1] @ self.preconditioner[sds > 0]
        self._prior_residuals = prior_rows @ np.append(-self.origin[sds > 0], 1)
        self._base_predictor = model.design.matrix @ self.origin + model.outcomes.offset
        self._dense_design = model.design.matrix @ self.preconditioner
        empty = sparse.csr_array((len(self._base_predictor), 0))
        self._other_design = sparse.hstack(
            [empty, *(factor.matrix for factor in factors[:-1])], format="csr"
        )
        self._block_ends = free_count + np.cumsum([0, *(factor.size for factor in factors[:-1])])
        self.outer: np.ndarray = np.zeros(self._block_ends[-1])
        self.inner: np.ndarray = np.zeros(self.last.size)
        self.covariances = [self._get_initial_covariance(factor) for factor in factors]
        self.reliabilities = [1.0] * len(factors)
        """For each factor, 1 - posterior variance / prior variance, averaged over its effects."""
        rng = np.random.default_rng(0)
        for _ in range(_EM_ITERATIONS):
            self._take_scoring_step()
            self._update_scales(rng)
        self._take_scoring_step()

    @property
    def coefficients(self) -> np.ndarray:
        return self.origin + self.preconditioner @ self.outer[: self._block_ends[0]]

    @property
    def effects(self) -> np.ndarray:
        """The group effects' contribution Z u to the predictor, shape (rows,)."""
        return (
            self._other_design @ self.outer[self._block_ends[0] :] + self.last.matrix @ self.inner
        )

    def _compute_predictor(self, outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
        """Return the linear predictor minus `_base_predictor`."""
        fixed, other_effects = np.split(outer, self._block_ends[:1])
        return (
            self._dense_design @ fixed
            + self._other_design @ other_effects
            + self.last.matrix @ inner
        )

    def _get_initial_covariance(self, factor: GroupingFactor) -> np.ndarray:
        """Return a covariance that is isotropic in the orthonormalised columns.

        For an uncentred column, this makes the slopes pivot about the column's mean.
        """
        second_moments = factor.columns @ factor.columns.T / max(factor.columns.shape[1], 1)
        second_moments += np.diag(
            np.where(np.diag(second_moments) > 0, 1e-9 * np.diag(second_moments), 1)
        )
        covariance = (
            invert_positive_definite(second_moments * factor.correlation_mask)
            * self.parameters.get("sigma", 1.0) ** 2
        )
        sds = np.sqrt(np.diag(covariance))
        fixed = [
            self.model.fixed.get(label, sd) for label, sd in zip(factor.sd_labels, sds, strict=True)
        ]
        scale_factors = np.maximum(fixed / sds, 1e-6)
        return covariance * np.outer(scale_factors, scale_factors)

    def _take_scoring_step(self) -> None:
        predictor = self._compute_predictor(self.outer, self.inner)
        weights, scores = linearize_likelihood(
            self.model, self._base_predictor, predictor, self.parameters
        )
        self._weights, self._scores = weights, scores
        last, dense, other_design = self.last, self._dense_design, self._other_design
        products = last.columns[:, None] * last.columns * weights
        sums = [
            [np.bincount(last.codes, array, last.group_count) for array in row] for row in products
        ]
        self._information = np.array(sums, dtype=float)
        self._inner_covariances = invert_positive_definite(
            self._information.T + invert_positive_definite(self.covariances[-1])
        )
        inner_covariance = _assemble_block_matrix(self._inner_covariances)

        # Normal equations for `outer`, with the right-hand side as the last column.
        weighted, sparse_weighted = dense * weights[:, None], other_design * weights[:, None]
        cross_products = other_design.T @ weighted
        normal_matrix = np.block(
            [
                [dense.T @ weighted, cross_products.T],
                [cross_products, (other_design.T @ sparse_weighted).toarray()],
            ]
        )
        system = np.column_stack(
            [normal_matrix, np.append(scores @ dense, other_design.T @ scores)]
        )
        parts = [last.matrix.T @ array for array in (weighted, sparse_weighted, scores[:, None])]
        coupling = sparse.hstack(list(map(sparse.csr_array, parts)), format="csr")
        self._system = system - (coupling.T @ inner_covariance @ coupling).toarray()[:-1]

        priors = [
            self._prior_design.T @ self._prior_design,
            *map(self._build_prior_precision, range(len(self.factors) - 1)),
        ]
        self.outer_covariance = invert_positive_definite(self._system[:, :-1] + block_diag(*priors))
        prior_information = np.pad(
            self._prior_residuals @ self._prior_design, (0, other_design.shape[1])
        )
        outer = self.outer_covariance @ (self._system[:, -1] + prior_information)
        inner = inner_covariance @ (coupling @ np.append(-outer, 1))
        step_fraction = compute_step_fraction(
            self.model, self._compute_predictor(outer, inner) - predictor
        )
        self.outer = self.outer + step_fraction * (outer - self.outer)
        self.inner = self.inner + step_fraction * (inner - self.inner)

    def _build_prior_precision(self, index: int) -> np.ndarray:
        return np.kron(
            invert_positive_definite(self.covariances[index]),
            np.eye(self.factors[index].group_count),
        )

    def _update_scales(self, rng: np.random.Generator) -> None:
        model, last = self.model, self.last
        for index, factor in enumerate(self.factors):
            if factor is last:
                effects, posterior_covariance = self.inner, self._inner_covariances.mean(axis=0)
            else:
                factor_slice = slice(*self._block_ends[index : index + 2])
                effects = self.outer[factor_slice]
                posterior_covariance = _extract_group_blocks(
                    self.outer_covariance[factor_slice, factor_slice], factor
                ).mean(axis=2)
            second_moments = (
                effect_matrix := effects.reshape(-1, factor.group_count)
            ) @ effect_matrix.T
            self.reliabilities[index] = 1 - float(
                np.mean(
                    np.diag(
                        invert_positive_definite(self.covariances[index]) @ posterior_covariance
                    )
                )
            )
            self.covariances[index] = self._estimate_covariance(
                index, second_moments / factor.group_count + posterior_covariance
            )
        normals = rng.standard_normal((last.group_count, len(last.columns), 1))
        noise = (np.linalg.cholesky(self._inner_covariances) @ normals)[..., 0].T.ravel()
        predictor = self._base_predictor + self._compute_predictor(self.outer, self.inner + noise)
        self.parameters = optimize_auxiliary_parameters(model, predictor, self.parameters)

    def _estimate_covariance(self, index: int, moments: np.ndarray) -> np.ndarray:
        """Return the second `moments`, each block rescaled to the MAP scale under its sd priors."""
        factor, empirical_sds = self.factors[index], np.sqrt(np.diag(moments))
        scale_factors = np.sqrt(np.diag(self.covariances[index])) / empirical_sds
        for block in np.split(np.arange(len(empirical_sds)), np.cumsum(factor.block_sizes)[:-1]):
            priors = {
                k: p
                for k in block
                if isinstance(p := self.model.priors[factor.sd_labels[k]], Prior)
            }

            def compute_log_posterior(
                scale: np.ndarray, priors: Mapping[Any, Prior] = priors
            ) -> Any:
                likelihood = -factor.group_count * (np.log(scale) + scale**-2 / 2)
                return sum(
                    likelihood + p.log_density(empirical_sds[k] * scale) for k, p in priors.items()
                )

            if priors:
                scale_factors[list(priors)] = maximize_on_log_grid(1.0, compute_log_posterior)
        return moments * factor.correlation_mask * np.outer(scale_factors, scale_factors)

    def compute_information_forms(self) -> list[InformationForm]:
        """Return each factor's information form, with coefficients measured from `origin`."""
        matrix, last, free_count = self.model.design.matrix, self.last, self._block_ends[0]
        weighted = (
            sparse.hstack([sparse.csr_array(matrix), self._other_design]) * self._weights[:, None]
        )
        information_vector = (last.matrix.T @ self._scores).reshape(-1, last.group_count)
        forms = [
            InformationForm(
                self._information, information_vector, sparse.csr_array(last.matrix.T @ weighted)
            )
        ]
        system, inverse_preconditioner = self._system, np.zeros((free_count, len(self.origin)))
        is_free = self.preconditioner.any(axis=1)
        inverse_preconditioner[:, is_free] = np.linalg.inv(self.preconditioner[is_free])
        for index in reversed(range(len(self.factors) - 1)):
            factor, (first, end) = self.factors[index], self._block_ends[index : index + 2]
            diagonal_block, effects = system[first:end, first:end], self.outer[first:end]
            information = _extract_group_blocks(diagonal_block, factor)
            # The other groups' effects are fixed at their estimates.
            information_vector = (
                system[first:end, -1]
                - diagonal_block @ effects
                + _assemble_block_matrix(information.T) @ effects
            )
            coupling = np.hstack(
                [
                    system[first:end, :free_count] @ inverse_preconditioner,
                    system[first:end, free_count:first],
                ]
            )
            forms.append(
                InformationForm(
                    information,
                    information_vector.reshape(-1, factor.group_count),
                    sparse.csr_array(coupling),
                )
            )
            reduced_system = np.delete(system, np.s_[first:end], axis=1)
            gain = system[:first, first:end] @ invert_positive_definite(
                diagonal_block + self._build_prior_precision(index)
            )
            system = reduced_system[:first] - gain @ reduced_system[first:end]
        return forms[::-1]


def _assemble_block_matrix(blocks: np.ndarray) -> sparse.csr_array:
    """Convert `blocks` (groups, k, k) to a sparse matrix over the factor's effects."""
    group_count, coefficient_count, _ = blocks.shape
    group, row, column = np.indices(blocks.shape).reshape(3, -1)
    coordinates = (row * group_count + group, column * group_count + group)
    return sparse.csr_array(
        (blocks.ravel(), coordinates), shape=(group_count * coefficient_count,) * 2
    )


def _extract_group_blocks(matrix: np.ndarray, factor: GroupingFactor) -> np.ndarray:
    """Return each group's diagonal block of `matrix`, shape (k, k, groups)."""
    return np.einsum("igjg->ijg", matrix.reshape((len(factor.columns), factor.group_count) * 2))
