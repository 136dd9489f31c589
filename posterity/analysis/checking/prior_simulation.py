"""Joint draws of parameters and data from a model's prior predictive distribution."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_list
from posterity.models.model import Model, Values
from posterity.models.prior_distributions import get_improper_labels, sample_priors


@dataclass(frozen=True, eq=False)
class SimulatedDataset:
    true_values: Mapping[str, Any]
    """By label; for a PyMC model, by free variable."""
    data: Mapping[str, np.ndarray]

    def replace_response(self, model: Any) -> Any:
        """Return `model` with this data set in place of its observed data."""
        if isinstance(model, Model):
            return model.with_response(self.data["y"])
        import pymc as pm

        return pm.observe(model, dict(self.data))


def simulate_datasets(model: Any, count: int, rng: np.random.Generator) -> list[SimulatedDataset]:
    if isinstance(model, Model):
        true_values, data = _simulate_formula_model(model, count, rng)
    else:
        true_values = _sample_pymc_variables(
            model, [*model.free_RVs, *model.observed_RVs], count, rng
        )
        data = {variable.name: true_values.pop(variable.name) for variable in model.observed_RVs}
    return [
        SimulatedDataset(
            *(
                {name: values[index] for name, values in group.items()}
                for group in (true_values, data)
            )
        )
        for index in range(count)
    ]


def _simulate_formula_model(
    model: Model, count: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    model.require_rows("Simulating data")
    if improper := get_improper_labels(model):
        raise PosterityError(
            f"Nothing can be drawn from the improper prior of {format_list(improper)}. Use proper "
            "priors."
        )
    if model.weights is not None:
        raise PosterityError(
            "A simulated row cannot stand for several equal ones. Repeat each row as often as its "
            "weight says, and leave weights out."
        )
    true_values = sample_priors(model, count, rng)
    if true_values.keys() != set(model.labels) or model.design.specials:
        return _simulate_hierarchical_model(model, count, rng)
    values, rows = model.by_block(pd.DataFrame(true_values)), model.design.fitted
    predictor = rows.matrix @ values["beta"] + rows.offset[:, None]
    if model.design.formula.is_dynamic:
        predictor += _simulate_walk_contribution(model, values, rng)
    trials = rows.get_trials_column()
    with np.errstate(over="ignore"):
        mean = model.family.mean(predictor, trials)
    return true_values, {
        "y": model.family.sample_response(rng, mean, values, False, trials).T.astype(float)
    }


def _simulate_walk_contribution(model: Any, values: Values, rng: np.random.Generator) -> np.ndarray:
    """Return the random walks' contribution to the linear predictor, of shape (rows, draws).

    A level follows x[t + 1] = x[t] + sd z[t] from x[0] = 0; a second-order walk sums such a path
    plus its trend. The simulation shares no code with the Kalman filter that it is used to test.
    """
    steps, slopes = model.steps, iter(values.get("trend", ()))
    total = np.zeros((len(steps), values["beta"].shape[1]))
    for column, sd, is_second_order in zip(
        model.walk_columns, values["sigma_rw"], model.slope_indices, strict=True
    ):
        path = _compute_exclusive_cumsum(
            sd * rng.standard_normal((steps.max(initial=0) + 1, len(sd)))
        )
        if is_second_order:
            path = _compute_exclusive_cumsum(path + next(slopes))
        total += model.design.matrix[:, column, None] * path[steps]
    return total


def _compute_exclusive_cumsum(steps: np.ndarray) -> np.ndarray:
    return np.cumsum(steps, axis=0) - steps


def _simulate_hierarchical_model(
    model: Model, count: int, rng: np.random.Generator
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Simulate with PyMC, which orders the draws when a prior depends on another parameter."""
    reference_model = model.to_pymc()
    blocks = [block for block in model.blocks if set(block.labels) & set(model.labels)]
    variables = [*(reference_model[block.name] for block in blocks), *reference_model.observed_RVs]
    draws = _sample_pymc_variables(reference_model, variables, count, rng)
    true_values = {
        label: column
        for block in blocks
        for label, column in zip(block.labels, draws[block.name].reshape(count, -1).T, strict=True)
    }
    return {label: true_values[label] for label in model.labels}, {"y": draws["y"].astype(float)}


def _sample_pymc_variables(
    model: Any, variables: list[Any], count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    import pymc as pm

    if model.potentials or not model.observed_RVs:
        raise PosterityError(
            "Data can be simulated only from observed variables, and not through a pm.Potential. "
            "Write the likelihood as a distribution with observed=."
        )
    try:
        draws = pm.draw(variables, count, random_seed=rng, mode="FAST_COMPILE")
    except (NotImplementedError, ValueError) as error:
        raise PosterityError(
            f"Cannot draw from this model's priors ({str(error).splitlines()[0]}). Use proper "
            "priors that give plausible data."
        ) from None
    return {variable.name: values for variable, values in zip(variables, draws, strict=True)}
