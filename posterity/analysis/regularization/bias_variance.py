"""Decomposition of a model's error over repeated data sets into squared bias and variance."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity.analysis.regularization.coefficient_path import Shrinkage
from posterity.analysis.regularization.splits import build_training_model
from posterity.exceptions import PosterityError
from posterity.io.columns import select_columns, to_numbers
from posterity.io.tables import to_dataframe
from posterity.models.model import Model
from posterity.models.observations import require_fixed_effects_model


@dataclass(frozen=True, eq=False, repr=False)
class BiasVariance(Displayable):
    """`table` has a row for each strength: `squared_bias`, `variance` and their `total`.

    The total is the mean squared distance from the truth. New responses add their own noise to it.
    """

    model: Model
    table: pd.DataFrame
    repeats: int

    @property
    def best(self) -> float:
        return float(self.table["total"].idxmin())

    @property
    def headline(self) -> str:
        row = self.table.loc[self.best]
        return (
            f"Over {self.repeats:,} data sets the error is least at strength {self.best:.4g}: "
            f"{row['squared_bias']:.4g} of squared bias and {row['variance']:.4g} of variance."
        )

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4g}'.format)}\n\n{self.headline}"


def bias_variance(
    model: Any,
    datasets: Iterable[Any],
    test: Any,
    truth: str,
    strengths: Any = None,
    *,
    prior: str | None = None,
    shrink_intercept: bool = False,
    executor: Executor | None = None,
) -> BiasVariance:
    """Find the mode on each of several data sets, and compare its predictions with the truth.

    Parameters
    ----------
    model
        Gives the formula and family. The transforms are fitted to each data set.
    datasets
        Two or more tables from the same source.
    test, truth
        The rows to predict, and the name of their column of true expected responses.
    strengths, prior, shrink_intercept
        As for `po.coefficient_path`.
    """
    shrinkage = Shrinkage.from_model(
        require_fixed_effects_model(model, "bias_variance"), prior, shrink_intercept
    )
    model, grid, test = shrinkage.model, shrinkage.resolve_strengths(strengths), to_dataframe(test)
    expected = to_numbers(select_columns(test, [truth])[truth]).to_numpy()[:, None]
    if not len(test) or not model.design.rows(test).complete.all():
        raise PosterityError("test needs one or more rows, with no value missing.")
    if (
        hasattr(datasets, "columns")
        or isinstance(datasets, str)
        or not isinstance(datasets, Iterable)
    ):
        raise PosterityError("datasets must be a list of tables, or a generator of them.")

    def compute_errors(table: Any) -> np.ndarray:
        trained = build_training_model(model, table)
        betas = np.array(
            [point.beta for point in shrinkage.replace_model(trained).find_modes(grid)]
        )
        rows = trained.design.rows(test)
        return model.family.mean(rows.matrix @ betas.T + rows.offset[:, None]) - expected

    # Welford's algorithm avoids storing the predictions of every data set.
    count, (bias, squared_deviations) = 0, np.zeros((2, len(test), len(grid)))
    for count, errors in enumerate(
        map_tasks(compute_errors, datasets, executor, stage="Fitting"), 1
    ):
        delta = errors - bias
        bias += delta / count
        squared_deviations += delta * (errors - bias)
    if count < 2:
        raise PosterityError("A variance takes two or more data sets. Give more.")
    components = {
        "squared_bias": (bias**2).mean(axis=0),
        "variance": squared_deviations.mean(axis=0) / count,
    }
    table = pd.DataFrame(
        components | {"total": sum(components.values())}, pd.Index(grid, name="strength")
    )
    return BiasVariance(model, table, count)
