"""Training and held-out splits, with encoders fitted to the training rows only."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.analysis.partitions import split_into_folds
from posterity.exceptions import PosterityError, format_count
from posterity.inference.settings import validate_integer
from posterity.models.builder import get_written_priors, restore_model
from posterity.models.model import Model
from posterity.models.observations import Observations
from posterity.workflows.storage.model_record import get_formula_table


@dataclass(frozen=True, eq=False)
class Split:
    model: Model
    """The model of the training rows."""
    held_out: Observations


def assign_folds(model: Model, folds: Any, rng: np.random.Generator) -> list[np.ndarray]:
    """Return, for each random fold, each fitted row's number of held-out observations."""
    if model.design.time_index:
        raise PosterityError(
            "Random folds would break up a series. Fit the earlier rows, and give the later ones "
            "as validation=."
        )
    if validate_integer("folds", folds, least=2) > model.count:
        raise PosterityError(
            f"{format_count(model.count, 'row')} cannot make {folds} folds. Use fewer."
        )
    return list(split_into_folds(model.outcomes.frequencies, folds, rng))


def select_observations(model: Model, counts: np.ndarray) -> pd.DataFrame:
    """Return the table that holds `counts` observations of each fitted row."""
    table = get_formula_table(model)[model.design.used]
    if model.weights is not None:
        table = table.assign(**{model.options["weights"]: counts})
    return table[counts > 0]


def build_fold_split(model: Model, held_out_counts: np.ndarray) -> Split:
    training = select_observations(model, model.outcomes.frequencies - held_out_counts)
    try:
        trained = build_training_model(model, training)
    except PosterityError as error:
        raise PosterityError(f"With a fold left out: {error}") from None
    return Split(
        trained, encode_observations(trained, select_observations(model, held_out_counts), "a fold")
    )


def build_training_model(model: Model, table: Any) -> Model:
    """Return the model of `table`, with transforms and default priors fitted to it alone.

    Categorical levels are kept, so that a level absent from `table` still has a coefficient.
    """
    priors = get_written_priors(model)
    levels = {name: model.design.encoder.state[name] for name in ("text", "levels")}
    state = {"encoder": levels, "time": model.encoder_state.get("time")}
    return restore_model(model.formula, table, priors, model.options, state)


def encode_observations(model: Model, table: Any, name: str) -> Observations:
    """Encode `table` with the design of `model`. `name` identifies it in error messages."""
    try:
        rows = Observations.from_table(model, table)
    except PosterityError as error:
        raise PosterityError(f"In {name}: {error}") from None
    if not rows.weights.sum():
        raise PosterityError(f"There is no complete row in {name}.")
    return rows
