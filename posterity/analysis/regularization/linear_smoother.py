"""The equivalent kernel and the sequential updates of a conjugate regression."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.inference.settings import MAX_VALUES, validate_integer
from posterity.models.model import Model
from posterity.models.observations import Observations, require_fixed_effects_model
from posterity.workflows.storage.model_record import get_formula_table

_GRID_SIZE = 200
_MAX_STAGES = 8
_SAMPLED_LINE_COUNT = 8


def require_conjugate_model(source: Any, purpose: str) -> Model:
    model = require_fixed_effects_model(source, purpose)
    model.require_rows(purpose)
    if reason := model.explain_no_closed_form():
        raise PosterityError(f"{purpose} needs a closed-form posterior, and {reason}.")
    return model


def equivalent_kernel(model: Any, new: Any = None) -> pd.DataFrame:
    """Return X_new V X' W, the weight of each fitted response (column) in each prediction (row).

    V is the coefficients' posterior covariance over sigma^2, and W holds the frequency weights.
    A posterior mean is these weights times the responses, plus a part from the priors' means that
    is zero if they are. It needs a closed form. By default the new rows are the fitted ones.
    """
    model = require_conjugate_model(model, "equivalent_kernel")
    rows, fitted = model.design.rows(new), Observations.from_model(model)
    if len(rows.index) * len(fitted.matrix) > MAX_VALUES:
        raise PosterityError(
            f"{len(rows.index):,} by {len(fitted.matrix):,} weights are over the limit of "
            f"{MAX_VALUES:,} numbers. Give fewer new rows."
        )
    is_free = ~np.isin(model.design.encoder.labels, list(model.fixed))
    # Under NIG the covariance factor is already in units of sigma.
    covariance_factor = model.exact().solution.covariance_factor / model.fixed.get("sigma", 1)
    weights = (
        (rows.matrix[:, is_free] @ covariance_factor)
        @ (fitted.matrix[:, is_free] @ covariance_factor).T
        * fitted.weights
    )
    return rows.table(weights, model.design.fitted.index)


@dataclass(frozen=True, eq=False)
class UpdateStage:
    """A two-coefficient regression after `rows` rows. Surfaces peak at 1, indexed [y, x]."""

    rows: int
    axis_limits: np.ndarray
    """Shape (2, 2): the lower and upper limit of each coefficient's axis."""
    likelihood: np.ndarray | None
    """The likelihood of the most recent row; None for the prior."""
    posterior: np.ndarray
    draws: np.ndarray


def compute_update_stages(model: Model, counts: Any, seed: int) -> list[UpdateStage]:
    """Return the likelihood and posterior surfaces after each number of rows in `counts`.

    With q = (beta - m)' V^-1 (beta - m) / 2, the posterior surface is exp(-q) if sigma is fixed,
    and (1 + q / b)^-(a + 1) under NIG(m, V, a, b).
    """
    row_count = len(model.response)
    if len(model.design.encoder.labels) != 2 or len(model.exact().coefficients) != 2:
        raise PosterityError("This plot is for a model with two coefficients, such as y ~ x.")
    counts = (
        [0, min(1, row_count), min(2, row_count), row_count]
        if counts is None
        else np.ravel(counts).tolist()
    )
    counts = sorted(
        {validate_integer("Each count of rows", count, 0, row_count) for count in counts}
    )
    if not 0 < len(counts) <= _MAX_STAGES:
        raise PosterityError(f"Give from 1 to {_MAX_STAGES} counts of rows, such as [0, 1, 2, 20].")
    table = get_formula_table(model)[model.design.used]
    posteriors: list[Any] = [model.refit(table[:count]).exact() for count in counts]
    intervals = np.array(
        [
            [exact.marginal(label).distribution.ppf([0.005, 0.995]) for label in exact.coefficients]
            for exact in posteriors
        ]
    )
    axis_limits = np.column_stack([intervals[..., 0].min(axis=0), intervals[..., 1].max(axis=0)])
    rows, sigma, rng = (
        Observations.from_model(model),
        model.fixed.get("sigma"),
        np.random.default_rng(seed),
    )
    stages = []
    for count, exact, interval in zip(counts, posteriors, intervals, strict=True):
        # Stages share axis limits until a posterior is too narrow for them, or outside them.
        is_outside = (interval[:, 0] < axis_limits[:, 0]).any() or (
            interval[:, 1] > axis_limits[:, 1]
        ).any()
        if is_outside or (np.ptp(interval, axis=1) < np.ptp(axis_limits, axis=1) / 15).any():
            axis_limits = interval + np.ptp(interval, axis=1, keepdims=True) * [-1, 1]
        grid = np.stack(
            np.meshgrid(*np.linspace(axis_limits[:, 0], axis_limits[:, 1], _GRID_SIZE).T), axis=-1
        )
        whitened = (grid - exact.solution.mean) @ np.linalg.inv(exact.solution.covariance_factor).T
        half_squared_norm = (whitened**2).sum(axis=-1) / 2
        posterior = (
            np.exp(-half_squared_norm)
            if sigma
            else (1 + half_squared_norm / exact.b) ** -(exact.a + 1)
        )
        likelihood = None
        if count:
            last, noise_sd = count - 1, sigma or np.sqrt(exact.b / exact.a)
            residuals = grid @ rows.matrix[last] + rows.offset[last] - rows.response[last]
            likelihood = np.exp(-rows.weights[last] * (residuals / noise_sd) ** 2 / 2)
        stages.append(
            UpdateStage(
                count,
                axis_limits,
                likelihood,
                posterior,
                exact.sample(_SAMPLED_LINE_COUNT, rng)[:, :2],
            )
        )
    return stages
