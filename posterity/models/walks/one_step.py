"""One-step-ahead predictive distributions, for each parameter draw.

The walks, and coefficients with a Normal or flat prior, are conditioned on earlier rows only. This
is exact for a Gaussian response. For other families, the filtering distribution is replaced after
each row by a moment-matched Normal (assumed-density filtering; Opper 1998).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from posterity.models.kernels import kalman, row_filter
from posterity.models.model import Values
from posterity.models.walks.regression import FilterUpdate, WalkRegression
from posterity.numerics.jit import compile_kernel

# Below this operation count NumPy takes under a second, less than numba's start-up.
_OPERATIONS_FOR_NUMBA = 300_000


@dataclass(frozen=True, eq=False)
class OneStepPrediction:
    row: int
    """Index among the fitted rows."""
    outcome: FilterUpdate
    diffuse_variance_ratio: float
    """Predictive variance due to the coefficients, divided by that due to walks and noise."""


def predict_one_step_ahead(model: WalkRegression, values: Values) -> Iterator[OneStepPrediction]:
    """Yield the prediction of each fitted row, in time order."""
    marginalized = model.gaussian_coefficients
    space, marginalized_count = model.build_state_space(marginalized), len(marginalized)
    explicit_coefficients = model.stack_coefficients(values)[
        ~np.isin(model.coefficients, marginalized)
    ]
    variances = np.ascontiguousarray(values["sigma_rw"] ** 2)
    state = kalman.initialize_filter(
        marginalized_count + 1, space.slope_indices, space.precisions, variances.shape[1]
    )
    predict, update = row_filter.predict_row, row_filter.update_with_row
    if space.operation_count > _OPERATIONS_FOR_NUMBA:
        predict, update = compile_kernel(predict), compile_kernel(update)
    order = np.argsort(model.steps, kind="stable")
    for row_index, row, loadings, gap in zip(
        order, space.rows, space.loadings, space.gaps, strict=True
    ):
        offset = (
            model.response[row_index] - row[-1] + row[marginalized_count:-1] @ explicit_coefficients
        )
        mean, walk_variance, coefficient_variance = predict(
            *state, row[:marginalized_count], loadings, variances, gap, space.slope_indices
        )
        outcome = model.compute_filter_update(
            row_index, offset + mean, walk_variance + coefficient_variance, values
        )
        update(
            *state,
            row[:marginalized_count],
            loadings,
            outcome.value - offset,
            outcome.noise_variance,
        )
        yield OneStepPrediction(
            row_index,
            outcome,
            float(coefficient_variance[0] / (walk_variance[0] + outcome.noise_variance[0])),
        )
