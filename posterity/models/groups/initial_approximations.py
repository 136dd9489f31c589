"""Initial approximations for the mode search of a multilevel posterior, in whitened coordinates."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from posterity.models.fisher_scoring import estimate_posterior_sd
from posterity.models.groups.algebra import compute_partial_correlations, iterate_pairs
from posterity.models.groups.factors import GroupingFactor
from posterity.models.groups.whitened import WhitenedEffects
from posterity.models.model import compute_r_factor
from posterity.models.sampling import InitialApproximation

_MAX_PRECONDITIONED_PARAMETERS = 300
_FINITE_DIFFERENCE_STEP = 1e-4


def build_initial_approximations(
    whitened: WhitenedEffects, count: int, rng: np.random.Generator
) -> list[InitialApproximation]:
    """Return the EM approximation, then alternatives with other means if `count` > 1.

    In a high-dimensional model, the Cholesky factors have no columns for most effects.
    """
    main = _build_main_approximation(whitened)
    main_means = dict(zip(main.labels, main.mean, strict=True))
    alternatives = _iterate_alternative_means(whitened, main_means, rng) if count > 1 else ()
    means = [
        np.array([alternative.get(k, value) for k, value in main_means.items()])
        for alternative in alternatives
    ]
    return [main, *(replace(main, mean=mean) for mean in means)]


def _iterate_alternative_means(
    whitened: WhitenedEffects, main_means: dict[str, float], rng: np.random.Generator
) -> Iterator[dict[str, float]]:
    model, factors = whitened.model, whitened.factors.values()
    if not whitened.is_high_dimensional:
        sds = [
            label
            for grouping_factor in factors
            for label in grouping_factor.sd_labels
            if label in main_means
        ]
        zero_correlations = {
            label: 0.0
            for grouping_factor in factors
            for label in whitened.get_partial_labels(grouping_factor)
        }
        # Other modes: a small between-group sd, or uncorrelated effects on the noise scale.
        noise_sd = whitened.approximation.parameters.get("sigma", 1.0)
        column_norms = {
            k: np.linalg.norm(column)
            for f in factors
            for k, column in zip(f.sd_labels, f.columns, strict=True)
        }
        marginal_sds = {
            k: noise_sd * np.sqrt(len(model.response)) / column_norms[k]
            for k in sds
            if column_norms[k]
        }
        yield (
            zero_correlations | marginal_sds
            if zero_correlations
            else {label: main_means[label] / 10 for label in sds}
        )
        # Under prior-data conflict, a mode may lie at the prior mean with large group effects.
        means = dict(
            zip(model.initializer.coefficients, model.normal_priors.marginal_means, strict=True)
        )
        free = model._get_free_priors(means)
        prior_means = {label: means[label] for label in free if free[label].support == "real"}
        yield prior_means | {label: main_means[label] * 10 for label in sds}
    if model.family.has_heavy_tails:
        outcomes = replace(
            model.outcomes, offset=model.outcomes.offset + whitened.approximation.effects
        )
        factor = compute_r_factor(model.design.matrix, model.family, outcomes)
        for initial in replace(
            model.initializer, outcomes=outcomes, factor=factor
        ).get_initial_approximations(8, rng)[1:]:
            yield dict(zip(initial.labels, initial.mean, strict=True))


def _build_main_approximation(whitened: WhitenedEffects) -> InitialApproximation:
    model, approximation = whitened.model, whitened.approximation
    means = {k: value for k, value in approximation.parameters.items() if k not in model.fixed}
    cholesky_factors = [
        np.diag(
            [estimate_posterior_sd(label, value, model.count) for label, value in means.items()]
        )
    ]
    for index, factor in enumerate(whitened.factors.values()):
        labels = [*factor.sd_labels, *(f"partial {label}" for label in factor.correlation_labels)]
        free = {*factor.sd_labels, *whitened.get_partial_labels(factor)} - model.fixed.keys()
        is_free = np.isin(labels, list(free))
        mean, cholesky_factor = _linearize_covariance_parameters(
            factor, approximation.covariances[index]
        )
        means |= {k: value for k, value in zip(labels, mean, strict=True) if k in free}
        relative_sd = (
            0.7 * (factor.group_count * approximation.reliabilities[index] ** 2 + 2) ** -0.5
        )
        cholesky_factors.append(relative_sd * np.linalg.qr(cholesky_factor[is_free].T, mode="r").T)
    coefficients = zip(model.design.encoder.labels, approximation.coefficients, strict=True)
    means |= {label: value for label, value in coefficients if label not in model.fixed}
    means |= {label: 0.0 for label in whitened.labels if label not in means}
    cholesky_factor = block_diag(*cholesky_factors, _compute_outer_cholesky(whitened))
    remaining_count = len(means) - len(cholesky_factor)
    cholesky_factor = (
        np.pad(cholesky_factor, ((0, remaining_count), (0, 0)))
        if whitened.is_high_dimensional
        else block_diag(cholesky_factor, np.eye(remaining_count))
    )
    return InitialApproximation(list(means), np.array(list(means.values())), cholesky_factor)


def _linearize_covariance_parameters(
    factor: GroupingFactor, covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sds and logit-scale partial correlations of `covariance`, and their Jacobian.

    The Jacobian is with respect to the free entries of E in L (I + E), with L the Cholesky factor.
    """
    lower, size = np.linalg.cholesky(covariance), len(covariance)
    rows, columns = np.nonzero(np.tril(factor.correlation_mask))
    perturbed = np.tile(np.eye(size), (len(rows) + 1, 1, 1))
    perturbed[np.arange(len(rows)) + 1, rows, columns] += _FINITE_DIFFERENCE_STEP
    matrices = lower @ perturbed @ perturbed.mT @ lower.T
    sds, partials = np.sqrt(np.einsum("kii->ik", matrices)), []
    for block in np.split(np.arange(size), np.cumsum(factor.block_sizes)[:-1]):
        pairs = [(block[i], block[j]) for i, j in iterate_pairs(len(block))]
        values = [matrices[:, i, j] / (sds[i] * sds[j]) for i, j in pairs]
        partials += compute_partial_correlations(len(block), values)
    parameters = np.vstack([sds, *(2 * np.arctanh(partial) for partial in partials)])
    return parameters[:, 0], (parameters[:, 1:] - parameters[:, :1]) / _FINITE_DIFFERENCE_STEP


def _compute_outer_cholesky(whitened: WhitenedEffects) -> np.ndarray:
    """Return a covariance factor of the free coefficients and the outer factors' normals.

    The normals are omitted if the total exceeds `_MAX_PRECONDITIONED_PARAMETERS`.
    """
    approximation = whitened.approximation
    is_free, free_count = (
        approximation.preconditioner.any(axis=1),
        approximation.preconditioner.shape[1],
    )
    size = (
        len(approximation.outer)
        if len(approximation.outer) <= _MAX_PRECONDITIONED_PARAMETERS
        else free_count
    )
    cholesky_factor = np.linalg.cholesky(approximation.outer_covariance[:size, :size])
    if size > free_count:
        # The effects are affine in the coefficients and normals, so unit vectors give the map.
        basis_vectors = np.eye(size, size + 1)
        normals = np.split(
            basis_vectors[free_count:], np.cumsum([factor.size for factor in whitened.others])[:-1]
        )
        dense_factors = map(np.linalg.cholesky, approximation.covariances)
        cholesky_factors = [
            [dict(enumerate(row[: i + 1])) for i, row in enumerate(factor)]
            for factor in dense_factors
        ]
        beta = (
            approximation.origin[:, None]
            + approximation.preconditioner @ basis_vectors[:free_count]
        )
        effects = np.vstack(whitened.compute_effects(beta, cholesky_factors, None, normals))
        jacobian = np.vstack([basis_vectors[:free_count, :-1], effects[:, :-1] - effects[:, -1:]])
        cholesky_factor = np.linalg.solve(jacobian, cholesky_factor)
    return np.vstack(
        [
            approximation.preconditioner[is_free] @ cholesky_factor[:free_count],
            cholesky_factor[free_count:],
        ]
    )
