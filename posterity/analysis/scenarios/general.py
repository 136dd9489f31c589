"""Scorers for models whose coefficients cannot be marginalised in closed form."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from posterity.analysis.evidence.marginal_likelihood import estimate_variant_evidence
from posterity.analysis.scenarios.batches import ScenarioBatch
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.exceptions import PosterityError
from posterity.formula.design import DesignRows
from posterity.inference.map_estimate import (
    build_map_objective,
    get_auxiliary_priors,
    get_initial_values,
)
from posterity.models.model import Values
from posterity.models.observations import require_fixed_effects_model
from posterity.models.priors import Flat
from posterity.numerics.tiles import gather_rows, map_tiles

_VALUES_PER_BATCH = 2**18
_MEAN_DRAW_COUNT = 500


class StackedScorer:
    """Scores by log p(y_new | y) = log p(y, y_new) - log p(y), with Monte Carlo evidences.

    A poor scenario moves the posterior far from the fit's draws, so each gets its own proposal.
    """

    max_batch_size = 1

    def __init__(self, observed: ScoredObservations) -> None:
        observed.model.require_rows("A score under this model")
        self.observed = observed
        self.training_evidence = estimate_variant_evidence(observed.model, observed.fit)
        self.methods = ["Monte Carlo"]
        stride = max(len(observed.fit.chains.index) // _MEAN_DRAW_COUNT, 1)
        self.values = {name: draws[..., ::stride] for name, draws in observed.fit.values.items()}

    def __call__(self, batch: ScenarioBatch) -> np.ndarray:
        fit, model = self.observed.fit, self.observed.model
        squares = compute_residual_squares(
            self.observed, self.values, batch.encode_rows(self.observed)
        )
        table = pd.concat([model.design.table, batch.build_table(self.observed)], ignore_index=True)
        joint = estimate_variant_evidence(model.refit(table), fit)
        error = math.hypot(joint.error, self.training_evidence.error)
        return np.reshape([joint.log - self.training_evidence.log, squares[0], error], (3, 1, 1))


class PlugInScorer:
    """Scores by the log likelihood at the maximum-likelihood estimate, for any family."""

    def __init__(self, observed: ScoredObservations) -> None:
        model = require_fixed_effects_model(observed.model, "method='plug-in'")
        model.require_rows("method='plug-in'")
        coefficients = [label for label in model.design.encoder.labels if label in model.labels]
        try:
            flat_prior_model = model.refit(model.design.table, dict.fromkeys(coefficients, Flat()))
            objective = replace(
                build_map_objective(flat_prior_model),
                auxiliary_priors=dict.fromkeys(get_auxiliary_priors(flat_prior_model), Flat()),
            )
            estimate = objective.maximize_log_posterior(
                *get_initial_values(flat_prior_model, objective)
            )
        except PosterityError as error:
            raise PosterityError(
                f"There is no maximum-likelihood estimate, so use method='predictive'. {error}"
            ) from None
        self.observed = observed
        self.values = {n: np.array([v]) for n, v in estimate.auxiliary.items()} | {
            "beta": estimate.beta[:, None]
        }
        self.max_batch_size = max(1, _VALUES_PER_BATCH // len(observed.response))
        self.methods = ["plug-in"]

    def __call__(self, batch: ScenarioBatch) -> np.ndarray:
        observed, rows = self.observed, batch.encode_rows(self.observed)
        predictor = rows.matrix @ self.values["beta"][:, 0] + rows.offset
        response = np.tile(observed.response, len(batch))
        log_densities = observed.model.family.log_density(
            response, predictor, self.values, rows.trials
        )
        scores = log_densities.reshape(len(batch), -1) @ observed.weights
        squares = compute_residual_squares(observed, self.values, rows)
        return np.array([scores, squares, np.zeros(len(batch))])[:, None]


def compute_residual_squares(
    observed: ScoredObservations, values: Values, rows: DesignRows
) -> np.ndarray:
    """Return sum(w (y - E[y])^2) for each scenario, of shape (scenarios,).

    `rows` stacks the scenarios, and E[y] averages the response mean over the draws in `values`.
    """
    model, row_count = observed.model, len(rows.matrix)

    def compute_mean(row_indices: np.ndarray, predictor: np.ndarray) -> np.ndarray:
        return model.family.mean(predictor, rows.get_trials_column(row_indices)).mean(axis=1)

    blocks = model.marginal_predictors(values, rows, observed.fit.seed)
    expected = gather_rows(map_tiles(compute_mean, blocks, row_count), row_count)
    residuals = observed.response - expected.reshape(-1, len(observed.response))
    return residuals**2 @ observed.weights
