"""Multi-start EM for Student-t regression, to find a mode for each plausible set of outliers."""

import numpy as np

_EM_ITERATIONS = 25


def _build_initial_subsets(
    basis: np.ndarray, residuals: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return masks (subsets, rows): all rows, low-leverage, small-residual and random subsets."""
    row_count, column_count = basis.shape
    leverage = ((basis - np.median(basis, axis=0)) ** 2).sum(axis=1)
    spreads = np.quantile(np.abs(basis - np.median(basis, axis=0)), 0.75, axis=0)
    scaled_leverage = (
        ((basis - np.median(basis, axis=0)) / np.where(spreads > 0, spreads, 1)) ** 2
    ).sum(1)
    criteria = [leverage, scaled_leverage, np.abs(residuals), residuals, -residuals]
    central_masks = [
        criterion <= np.quantile(criterion, quantile)
        for criterion in criteria
        for quantile in (0.35, 0.6, 0.85)
    ]
    ranks = rng.random((48 if column_count < 30 else 8, row_count)).argsort(axis=1)
    return np.vstack([np.ones(row_count), *central_masks, ranks < column_count + 2])


def fit_robust_regressions(
    basis: np.ndarray,
    residuals: np.ndarray,
    frequencies: np.ndarray,
    prior_rows: np.ndarray,
    nu: float,
    sigma: float | None,
    rng: np.random.Generator,
) -> list[tuple[np.ndarray, float, np.ndarray]]:
    """Return (coefficients, scale, precision matrix) for each distinct mode found by EM.

    Fits residuals ~ StudentT(nu, basis @ coefficients, scale). The E step sets each row's weight to
    frequency * (nu + 1) / (nu * scale^2 + error^2); the M step is weighted least squares. `basis`
    is (n, p), `residuals` and `frequencies` are (n,), and `prior_rows` (m, p + 1) are rows of [X y]
    for a Normal prior. `sigma` fixes the scale, unless it is None.
    """
    rows, prior_gram = np.column_stack([basis, residuals]), prior_rows.T @ prior_rows
    min_scale = 1e-6 * (np.median(np.abs(residuals)) or 1.0)
    weights = (
        _build_initial_subsets(basis, residuals, rng)
        * frequencies
        / (sigma or 1e4 * min_scale) ** 2
    )
    for iteration in range(_EM_ITERATIONS):
        grams = (rows.T * weights[:, None]) @ rows + prior_gram
        precisions = grams[:, :-1, :-1]
        ridge = 1e-10 * np.einsum("kii->k", precisions)[:, None, None] * np.eye(basis.shape[1])
        coefficients = np.linalg.solve(precisions + ridge, grams[:, :-1, -1:])[..., 0]
        squares = (residuals - coefficients @ basis.T) ** 2
        if not iteration:
            variances = np.quantile(squares, 0.4, axis=1, keepdims=True) + min_scale**2
        for _ in range(2):
            variances = variances if sigma is None else np.full_like(variances, sigma**2)
            weights = (nu + 1) * frequencies / (nu * variances + squares)
            variance_ratios = (weights * squares).sum(axis=1) / (weights * variances).sum(axis=1)
            variances = variances * variance_ratios[:, None] + min_scale**2
        variances = variances if sigma is None else np.full_like(variances, sigma**2)
        if iteration % 4 == 2 or iteration == _EM_ITERATIONS - 1:
            costs = (
                np.log(variances) + (nu + 1) * np.log1p(squares / (nu * variances))
            ) @ frequencies
            kept_indices = _select_distinct_fits(coefficients @ basis.T, variances[:, 0], costs)
            coefficients, weights, variances = (
                coefficients[kept_indices],
                weights[kept_indices],
                variances[kept_indices],
            )
            precisions = (precisions + ridge)[kept_indices]
    return list(zip(coefficients, np.sqrt(variances[:, 0]), precisions, strict=True))


def _select_distinct_fits(
    predictions: np.ndarray, variances: np.ndarray, costs: np.ndarray
) -> list[int]:
    """Return the index of the lowest-cost fit in each cluster of `predictions` (fits, rows).

    Two fits are in one cluster if they differ by at most half the scale at every row.
    """
    remaining, selected = np.argsort(costs, kind="stable"), []
    while len(remaining):
        selected.append(remaining[0])
        distances = np.abs(predictions[remaining[1:]] - predictions[remaining[0]]).max(axis=1)
        remaining = remaining[1:][distances**2 > variances[remaining[0]] / 4]
    return selected
