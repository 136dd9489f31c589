"""Detects complete or quasi-complete separation, under which the MLE is infinite."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import qr

from posterity.exceptions import PosterityError, format_list
from posterity.numerics.least_squares import (
    compute_variance_inflation,
    factorize_regression,
    find_dependent_columns,
    normalize_columns,
    solve_upper_triangular,
)

_SAMPLE_ROWS_PER_COLUMN = 20
# Up to this matrix size, the exact test is as fast as the screening tests.
_MAX_EXACT_TEST_VALUES = 20_000
_MAX_NEWTON_STEPS = 15


def check_separation(
    matrix: np.ndarray, signs: np.ndarray, labels: Sequence[str], is_flat: np.ndarray
) -> list[str]:
    """Raise for separation under flat priors; otherwise return a note on any separation.

    `matrix` has shape (rows, columns), and `labels` and `is_flat` have one entry per column.
    `signs` (rows,) is the result of `Family.get_separation_directions`.
    """
    names, is_bounded = np.array(labels), signs == 0
    if not (is_unbounded := np.abs(signs) == 1).any() or not len(names):
        return []
    if not is_unbounded.all():
        # A row with sign 0 is equivalent to one row of each sign. Their R factor has the same span.
        indices = np.flatnonzero(is_bounded)
        for stride in _get_sampling_strides(len(indices), len(names)):
            bounded_factor = _compute_r_factor(matrix[indices[::stride]])
            if not len(find_dependent_columns(bounded_factor, len(indices))):
                return []
        bounded_factor = _remove_rounding_error(bounded_factor)
        matrix = np.vstack([matrix[is_unbounded], bounded_factor, bounded_factor])
        signs = np.append(signs[is_unbounded], np.repeat([1, -1], len(bounded_factor)))
    separating = _find_separating_columns(matrix, signs)
    if not len(separating):
        return []
    if is_flat.any() and len(unbounded := _find_separating_columns(matrix[:, is_flat], signs)):
        raise PosterityError(
            f"{_describe_separation(names[is_flat][unbounded])}, so under a flat prior there is no "
            "posterior: the likelihood grows without limit. Use a proper prior, such as "
            "Normal(0, 2.5)."
        )
    return [
        f"{_describe_separation(names[separating])}. The data bound that effect on one side only, "
        "and the prior sets its size. Refit under a narrower and a wider prior to see how much."
    ]


def _describe_separation(names: np.ndarray) -> str:
    terms = [name for name in names if name != "Intercept"]
    if not terms:
        return "The response is the same in every row (separation)"
    return (
        f"The response is predicted perfectly, in some rows or all, by {format_list(terms)} "
        "(separation)"
    )


def _get_sampling_strides(row_count: int, column_count: int) -> list[int]:
    """Return decreasing row strides for successively larger subsamples, ending with 1."""
    strides = [max(row_count // (_SAMPLE_ROWS_PER_COLUMN * column_count), 1)]
    while strides[-1] > 1:
        strides.append(max(strides[-1] // 10, 1))
    return strides


def _compute_r_factor(matrix: np.ndarray) -> np.ndarray:
    # The response is arbitrary, provided that it is outside the column space.
    return factorize_regression(matrix, np.cos(np.arange(len(matrix)) ** 2.0), allow_cholesky=True)[
        :-1, :-1
    ]


def _remove_rounding_error(upper: np.ndarray) -> np.ndarray:
    """Return rows with the row space of `upper`, omitting singular values below 1e-12."""
    _, singular_values, directions = np.linalg.svd(normalize_columns(upper))
    return (singular_values[:, None] * directions)[singular_values > 1e-12] * np.linalg.norm(
        upper, axis=0
    )


def _has_overlap_in_sample(matrix: np.ndarray, signs: np.ndarray, stride: int) -> bool:
    """Return whether a subsample has full rank and overlap, which implies overlap overall."""
    sample = matrix[::stride]
    full_rank = not len(find_dependent_columns(_compute_r_factor(sample), len(sample)))
    return full_rank and not _is_separated(sample, signs[::stride])


def _find_separating_columns(matrix: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Return the columns that each separate the outcomes, or a small set that does jointly."""
    if any(
        _has_overlap_in_sample(matrix, signs, stride)
        for stride in _get_sampling_strides(*matrix.shape)[:-1]
    ):
        return np.array([], dtype=int)
    signed = matrix * signs[:, None]
    univariate = np.flatnonzero((signed > 0).any(axis=0) != (signed < 0).any(axis=0))
    if not len(univariate):
        return _prune_columns(matrix, signs)
    # If all outcomes are equal, report only the first column.
    return univariate[:1] if (signs == signs[0]).all() else univariate


def _prune_columns(matrix: np.ndarray, signs: np.ndarray) -> np.ndarray:
    if not _is_separated(matrix, signs):
        return np.array([], dtype=int)
    kept = np.arange(matrix.shape[1])
    # Remove blocks of columns first, so that one separating column needs few tests.
    block_size = len(kept)
    while block_size > max(1, len(kept) // 16):
        block_size = -(-block_size // 2)
        for column_block in np.array_split(kept, -(-len(kept) // block_size))[::-1]:
            remaining = np.setdiff1d(kept, column_block)
            if len(remaining) and _is_separated(matrix[:, remaining], signs):
                kept = remaining
    return kept


def _is_separated(matrix: np.ndarray, signs: np.ndarray) -> bool:
    """Test separation by Stiemke's lemma: overlap iff (signs * w) @ matrix = 0 for a w > 0."""
    if matrix.size > _MAX_EXACT_TEST_VALUES and _prove_overlap_by_newton(matrix, signs):
        return False
    upper = _compute_r_factor(matrix)
    pivoted, order = qr(normalize_columns(upper), mode="r", pivoting=True, check_finite=False)
    if not (rank := int((np.abs(np.diag(pivoted)) > 1e-12).sum())):
        return False
    whitening = np.zeros((len(upper), rank))
    lengths = np.linalg.norm(upper, axis=0)[order[:rank], None]
    whitening[order[:rank]] = solve_upper_triangular(np.eye(rank), pivoted[:rank, :rank]) / lengths
    rounding = min(1e-14 / abs(pivoted[rank - 1, rank - 1]), 1e-8)
    return not _has_balancing_weights(matrix, signs, whitening, rounding)


def _has_balancing_weights(
    matrix: np.ndarray, signs: np.ndarray, whitening: np.ndarray, rounding: float
) -> bool:
    """Test for overlap by non-negative least squares on the columns `matrix @ whitening`.

    Few rows need a weight above 1, so an active set grows by the rows that reduce the imbalance.
    """
    from scipy.optimize import nnls

    total = signs @ matrix @ whitening
    active, previous_count = np.arange(0, len(signs), matrix.size // _MAX_EXACT_TEST_VALUES + 1), 0
    while True:
        basis = (matrix[active] @ whitening).T * signs[active]
        # Rounding can move a boundary row across the hyperplane. This perturbation reverses that.
        basis += np.outer(total, rounding * np.linalg.norm(basis, axis=0))
        extra_weights = nnls(basis, -total, maxiter=100 * len(signs))[0]
        # With nearly antiparallel rows the residual that nnls reports is unreliable, so recompute
        # it.
        imbalance = total + basis @ extra_weights
        # On orthonormal columns, separation leaves an imbalance of at least 1.
        if (imbalance_norm := np.linalg.norm(imbalance)) <= 0.5:
            return True
        gains = -signs * (matrix @ (whitening @ imbalance))
        gains[active] = 0
        candidates = np.flatnonzero(gains > 1e-14 * imbalance_norm)
        if not len(candidates) or (previous_count and not extra_weights[previous_count:].any()):
            return False
        # The rows with the largest gains are often similar, so subsample the whole ranking.
        candidates = candidates[np.argsort(-gains[candidates])][
            :: len(candidates) // (4 * len(total)) + 1
        ]
        active, previous_count = np.append(active, candidates), len(active)


def _prove_overlap_by_newton(matrix: np.ndarray, signs: np.ndarray) -> bool:
    """Return whether Newton's method finds weights of at least 1 that prove overlap.

    It adds weight to the rows that a hyperplane misclassifies, and moves the hyperplane until the
    signed rows balance. The imbalance is whitened by those rows' R factor, which gives an upper
    bound.
    """
    total = imbalance = signs @ matrix
    misclassified = matrix
    for _ in range(_MAX_NEWTON_STEPS):
        upper = _compute_r_factor(misclassified)
        if compute_variance_inflation(upper) > 1e12:
            return False
        if np.linalg.norm(solve_upper_triangular(imbalance, upper, transposed=True)) < 0.5:
            return True
        normal_vector = solve_upper_triangular(
            solve_upper_triangular(total, upper, transposed=True), upper
        )
        extra_weights = -signs * (matrix @ normal_vector)
        indices = np.flatnonzero(extra_weights > 0)
        misclassified = matrix[indices]
        imbalance = total + (signs[indices] * extra_weights[indices]) @ misclassified
    return False
