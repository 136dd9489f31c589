"""Detects repeated rows that make the posterior of sigma improper.

A walk, a Gaussian process or a group term can take any value at each time, site or group, so only
rows that share one bound sigma from below. If k of those are redundant and all are fitted exactly,
the likelihood grows as sigma^-k towards 0, which few priors make integrable.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from posterity.exceptions import PosterityError
from posterity.io.cells import format_rows
from posterity.models.gaussian_process.regression import GPRegression
from posterity.models.groups.regression import GroupedRegression
from posterity.models.priors import Gamma, Prior
from posterity.models.regression import Regression
from posterity.models.walks.regression import WalkRegression

_ROUNDING = 1e-11
_SCREENED_ROW_COUNT = 1_000


def require_noise_in_repeats(model: Any) -> None:
    """Raise if the rows that share a time, site or group of `model` are fitted exactly."""
    if not isinstance(model, GPRegression | WalkRegression | GroupedRegression):
        return
    prior = model.priors["sigma"] if "sigma" in model.family.parameters else None
    if not isinstance(prior, Prior) or prior.vanishes_at_zero:
        return
    for noun, locations, loadings in _iterate_latent_terms(model):
        groups = np.unique(locations, axis=0, return_inverse=True)[1]
        is_repeated = np.bincount(groups, model.outcomes.frequencies)[groups] > 1
        # The term does not affect a row whose loadings are all 0, so that row also informs sigma.
        rows = np.flatnonzero(is_repeated | ~loadings.any(axis=1))
        if not len(rows) or not loadings.shape[1]:
            continue
        # A nonzero residual in a subset of the rows is conclusive, and much cheaper to find.
        screened = rows[np.argsort(groups[rows], kind="stable")[:_SCREENED_ROW_COUNT]]
        exponent = _count_redundant_rows(model, screened, groups, loadings)
        if exponent is not None and len(screened) < len(rows):
            exponent = _count_redundant_rows(model, rows, groups, loadings)
        if exponent is None and model.family.has_heavy_tails and model.weights is None:
            exponent, rows = _discount_outliers(model, rows, groups)
        if exponent is None or exponent < (prior.shape if isinstance(prior, Gamma) else 1):
            continue
        row_names, response = (
            format_rows(model.design.fitted.index[rows]),
            model.design.response_name,
        )
        if not is_repeated[rows].any():
            raise PosterityError(
                f"The term's predictors are 0 in {row_names}, where {response} is fitted exactly, "
                "so sigma has no posterior. Drop those rows, or fix sigma at a number in priors."
            )
        raise PosterityError(
            f"The {row_names} repeat a {noun}, and the model fits their {response} exactly. That "
            "implies no noise at all, so sigma has no posterior. If they are duplicates, as from a "
            "batch that was added twice, remove them. Otherwise fix sigma at a number in priors."
        )


def _iterate_latent_terms(model: Any) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    """Yield (location noun, each row's location, loadings of shape (rows, varying columns))."""
    if isinstance(model, GPRegression):
        yield "site", model.design.fitted.specials[0], np.ones((len(model.response), 1))
    elif isinstance(model, WalkRegression):
        is_moving = [model.priors[label] != 0 for label in model.walk_sd_labels]
        yield "time", model.steps, model.design.matrix[:, model.walk_columns[is_moving]]
    elif model.family.is_gaussian:
        for factor in model.factors.values():
            is_varying = [model.priors[label] != 0 for label in factor.sd_labels]
            yield "group", factor.codes, factor.columns[is_varying].T


def _count_redundant_rows(
    model: Regression, rows: np.ndarray, groups: np.ndarray, loadings: np.ndarray
) -> float | None:
    """Return the residual degrees of freedom of an exact fit to `rows`; None if there is none."""
    matrix, fixed = model.columns[rows], model.fixed
    fixed_values = np.array([fixed.get(name, 0.0) for name in model.coefficients])
    is_free = np.array([name not in fixed for name in model.coefficients], dtype=bool)
    columns = np.column_stack([matrix[:, is_free], model.working[rows] - matrix @ fixed_values])
    residuals, rank = _project_within_groups(columns, loadings[rows], groups[rows])
    left, singular_values, _ = np.linalg.svd(residuals[:, :-1], full_matrices=False)
    span = left[:, singular_values > _ROUNDING]
    if np.linalg.norm(residuals[:, -1] - span @ (span.T @ residuals[:, -1])) > _ROUNDING:
        return None
    return float(model.outcomes.frequencies[rows].sum() - rank - span.shape[1])


def _discount_outliers(
    model: Regression, rows: np.ndarray, groups: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return k and its rows under Student's t, where each outlier adds a factor sigma^nu."""
    keys = np.column_stack([groups[rows], model.columns[rows], model.working[rows]])
    _, first_indices, counts = np.unique(keys, axis=0, return_index=True, return_counts=True)
    max_counts = np.zeros(groups.max() + 1)
    np.maximum.at(max_counts, groups[rows][first_indices], counts)
    agreeing, disagreeing = (
        max_counts.sum() - np.count_nonzero(max_counts),
        len(rows) - max_counts.sum(),
    )
    return agreeing - model.fixed.get("nu", 1.0) * disagreeing, rows[max_counts[groups[rows]] > 1]


def _project_within_groups(
    columns: np.ndarray, loadings: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, int]:
    """Return unit-norm `columns` less each group's regression on `loadings`, and their rank."""
    matrix = np.hstack([loadings, columns])
    matrix /= np.where((norms := np.linalg.norm(matrix, axis=0)) > 0, norms, 1)
    groups, rank = np.unique(groups, return_inverse=True)[1], 0
    for index in range(loadings.shape[1]):
        loading = matrix[:, index].copy()
        squares = np.bincount(groups, loading**2)
        is_present = squares > (_ROUNDING / 100) ** 2
        rank += int(is_present.sum())
        products = np.zeros((len(squares), matrix.shape[1]))
        np.add.at(products, groups, loading[:, None] * matrix)
        slopes = products / np.where(is_present, squares, np.inf)[:, None]
        matrix -= loading[:, None] * slopes[groups]
    return matrix[:, loadings.shape[1] :], rank
