"""Row matching between models, and Jacobian adjustments to a common response scale."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_list
from posterity.formula.encoder import evaluate_column
from posterity.io.columns import is_numeric_column
from posterity.models.model import Model


@dataclass(frozen=True, eq=False)
class Alignment:
    """The mapping of one model's fitted rows and response scale to the first model's."""

    order: np.ndarray
    """For each of the first model's rows, its index in this model."""
    log_jacobian: np.ndarray
    """For each of this model's rows, what to add to its log density for the common scale."""
    total: float
    """The frequency-weighted sum of `log_jacobian`."""
    scale: str
    """Describes the change to the common scale; empty if the response is untransformed."""


def align_models(models: Mapping[str, Model]) -> dict[str, Alignment]:
    """Return each model's `Alignment`, or raise if their observations differ."""
    (reference_name, reference), *_ = models.items()
    for name, model in models.items():
        model.require_rows("A comparison")
        if model.family.is_discrete != reference.family.is_discrete:
            raise PosterityError(
                f"{reference_name!r} ({reference.family.name}) and {name!r} ({model.family.name}) "
                "cannot be compared: one gives probabilities, and the other densities, which "
                "depend on the units. Use families that are both discrete, or both continuous."
            )
    has_different_responses = len({model.design.response_name for model in models.values()}) > 1
    columns = {tuple(model.design.formula.response_columns) for model in models.values()}
    is_transformed = (
        has_different_responses and len(columns) == 1 and not reference.family.is_discrete
    )
    alignments = {}
    for name, model in models.items():
        order = _match_rows((reference_name, reference), (name, model), is_transformed)
        log_jacobian, scale = (
            _compute_scale_adjustment(model) if is_transformed else (np.zeros(len(order)), "")
        )
        alignments[name] = Alignment(
            order, log_jacobian, float(log_jacobian @ model.outcomes.frequencies), scale
        )
    return alignments


def _match_rows(
    first: tuple[str, Model], second: tuple[str, Model], use_raw_response: bool
) -> np.ndarray:
    """Return the index in `second` of each fitted row of `first`; both are (name, model) pairs."""
    (name, model), (other_name, other_model) = first, second
    index, other_index = model.design.fitted.index, other_model.design.fitted.index

    remedy = "after dropping the rows that either cannot use."
    if model.design.missing_lag_row_count != other_model.design.missing_lag_row_count:
        remedy = (
            "with missing='drop' and the response left blank in the rows that a lag leaves out. "
            "Or rank them with po.compare(fits, method='future'), which does so itself."
        )

    def build_mismatch_error(difference: str) -> PosterityError:
        return PosterityError(
            f"{name!r} and {other_name!r} were fitted to different rows: {difference}. Fit both to "
            f"one table and one response, {remedy}"
        )

    if len(index) != len(other_index):
        raise build_mismatch_error(f"{len(index):,} against {len(other_index):,}")
    order = np.arange(len(index))
    if not index.equals(other_index):
        if index.is_unique and other_index.is_unique and index.isin(other_index).all():
            order = other_index.get_indexer(index)
        elif model.design.table.index.equals(other_model.design.table.index):
            raise build_mismatch_error(
                f"only the first has {format_list(index.difference(other_index))}"
            )
    observations = _get_observations(model, use_raw_response)
    other_observations = _get_observations(other_model, use_raw_response)
    # The choice of event class does not change the likelihood of the observations.
    if (
        model.event
        and other_model.event
        and np.array_equal(1 - model.response, other_model.response[order])
    ):
        del observations["responses"]
    for quantity, values in observations.items():
        if not np.array_equal(values, other_observations[quantity][order]):
            names = (model.design.response_name, other_model.design.response_name)
            has_different_names = quantity == "responses" and names[0] != names[1]
            raise build_mismatch_error(
                f"their {quantity} differ" + f" ({' and '.join(names)})" * has_different_names
            )
    return order


def _get_observations(model: Model, use_raw_response: bool) -> dict[str, np.ndarray]:
    design = model.design
    response = (
        design.table[design.formula.response_columns][design.used]
        if use_raw_response
        else model.response
    )
    trials = np.ones(len(model.response)) if design.fitted.trials is None else design.fitted.trials
    return {
        "responses": np.asarray(response),
        "weights": model.outcomes.frequencies,
        "trials": trials,
    }


def _compute_scale_adjustment(model: Model) -> tuple[np.ndarray, str]:
    design = model.design
    columns = design.formula.response_columns
    log_jacobian = compute_log_jacobian(model, design.table[columns][design.used])
    return log_jacobian, "" if _is_untransformed(
        model
    ) else f"{columns[0]}, from {design.response_name}"


def _is_untransformed(model: Model) -> bool:
    formula = model.design.formula
    return formula.response == formula.aliases.get_alias(formula.response_columns[0])


def compute_log_jacobian(model: Model, raw_response: pd.DataFrame) -> np.ndarray:
    """Return log |g'(y)|, of shape (rows,), for the response transform g, by central differences.

    `raw_response` holds the untransformed column y. Raises unless g is smooth and monotonic there.
    """
    if _is_untransformed(model):
        return np.zeros(len(raw_response))
    formula, encoder_state = model.design.formula, model.design.encoder.state
    column, *other_columns = formula.response_columns
    transform_error = PosterityError(
        f"{model.design.response_name} cannot be put on the scale of {column}, since it is not a "
        "smooth, one-to-one function of that column alone at every row. Give all the models the "
        "same response."
    )
    if other_columns or not is_numeric_column(raw_response[column]):
        raise transform_error

    def apply_transform(inputs: np.ndarray) -> np.ndarray:
        return evaluate_column(
            formula, formula.response, pd.DataFrame({column: inputs}), encoder_state
        ).to_numpy(float)

    values = raw_response[column].to_numpy(float)
    magnitudes, transformed = np.abs(values), apply_transform(values)
    derivatives = np.full(len(values), np.nan)
    # The largest step over which the transform is locally linear has the least rounding error.
    for step_scale in (
        np.maximum(magnitudes, 1),
        magnitudes + magnitudes.mean(),
        magnitudes,
        1e-3 * magnitudes,
        1e-6 * magnitudes,
    ):
        step = 1e-5 * step_scale
        backward, forward = apply_transform(values - step), apply_transform(values + step)
        with np.errstate(all="ignore"):
            is_locally_linear = np.abs(forward - 2 * transformed + backward) < 1e-3 * np.abs(
                forward - backward
            )
            derivatives = np.where(
                np.isnan(derivatives) & is_locally_linear,
                (forward - backward) / (2 * step),
                derivatives,
            )
    signs = np.sign(derivatives[:1])
    if not (
        (derivatives * signs > 0).all()
        and (np.diff(transformed[np.argsort(values)]) * signs >= 0).all()
    ):
        raise transform_error
    return np.log(np.abs(derivatives))
