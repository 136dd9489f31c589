"""Selection of a scorer for each fit, and grouping of fits that can share a pass."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from posterity._utils.parallel import map_in_threads
from posterity.analysis.scenarios.batches import ScenarioBatch, build_scenario_error
from posterity.analysis.scenarios.coefficients import has_normal_coefficients
from posterity.analysis.scenarios.general import PlugInScorer, StackedScorer
from posterity.analysis.scenarios.gp import GPScorer
from posterity.analysis.scenarios.linear import LinearScorer
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.exceptions import PosterityError
from posterity.models.gaussian_process.regression import GPRegression


class Scorer(Protocol):
    max_batch_size: int
    """The maximum number of scenarios per call."""
    methods: list[str]

    def __call__(self, batch: ScenarioBatch) -> np.ndarray:
        """Return log likelihoods, RSS and standard errors, of shape (3, fits, scenarios)."""


@dataclass(frozen=True, eq=False)
class FitGroup:
    """Fits that have the same rows and covariates."""

    observed_by_fit: Mapping[Any, ScoredObservations]
    scorer: Scorer

    @property
    def observed(self) -> ScoredObservations:
        return next(iter(self.observed_by_fit.values()))

    def score(self, batch: ScenarioBatch) -> np.ndarray:
        return np.concatenate(
            map_in_threads(self._score_and_validate, batch.split(self.scorer.max_batch_size)),
            axis=2,
        )

    def _score_and_validate(self, batch: ScenarioBatch) -> np.ndarray:
        try:
            results = self.scorer(batch)
            if not np.isfinite(results[0]).all():
                raise PosterityError(
                    "Its log likelihood is not finite. Check that its covariates are in the units "
                    "of the fitted ones."
                )
        except PosterityError as error:
            if len(batch) == 1:
                raise build_scenario_error(batch.names[0], error) from None
            # Bisect to find the first scenario that fails.
            halves = batch.split((len(batch) + 1) // 2)
            return np.concatenate(list(map(self._score_and_validate, halves)), axis=2)
        return results


def group_fits(observed_by_fit: Mapping[Any, ScoredObservations], plug_in: bool) -> list[FitGroup]:
    groups, linear_groups = [], list[dict[Any, ScoredObservations]]()
    for name, observed in observed_by_fit.items():
        if not _is_linear(observed, plug_in):
            groups.append(FitGroup({name: observed}, _build_single_fit_scorer(observed, plug_in)))
        elif compatible := [
            group for group in linear_groups if _has_same_rows(observed, next(iter(group.values())))
        ]:
            compatible[0][name] = observed
        else:
            linear_groups.append({name: observed})
    return [
        FitGroup(group, LinearScorer(list(group.values()), plug_in)) for group in linear_groups
    ] + groups


def _build_single_fit_scorer(observed: ScoredObservations, plug_in: bool) -> Scorer:
    model = observed.model
    has_gp = isinstance(model, GPRegression)
    if has_gp and (plug_in or has_normal_coefficients(model)):
        return GPScorer(observed, plug_in)
    if plug_in:
        return PlugInScorer(observed)
    if (
        observed.is_training_data
        and "sigma" in model.labels
        and (has_gp or model.design.formula.is_dynamic)
    ):
        raise PosterityError(
            "This model can interpolate the fitted rows, so scoring the same rows again would "
            "favour sigma = 0, without bound. Pass other observations=, or fix sigma."
        )
    return StackedScorer(observed)


def _is_linear(observed: ScoredObservations, plug_in: bool) -> bool:
    model = observed.model
    names = {block.name for block in model.blocks}
    if not model.family.is_gaussian or model.family.link != "identity":
        return False
    if not isinstance(model.priors, Mapping):
        return True
    return names == {"beta", "sigma"} and (plug_in or has_normal_coefficients(model))


def _has_same_rows(first: ScoredObservations, second: ScoredObservations) -> bool:
    def get_signature(observed: ScoredObservations) -> tuple[Any, ...]:
        design, fixed = observed.model.design, observed.model.fixed
        offsets = [design.formula.aliases.show(code) for code in design.formula.offsets]
        labels = [(label, fixed.get(label)) for label in design.encoder.labels]
        return labels, offsets, observed.scenario_columns, repr(design.encoder.state)

    kept_columns = [
        name for name in first.model.design.formula.current_columns if name in first.table
    ]
    return (
        get_signature(first) == get_signature(second)
        and first.model.design.time_index is second.model.design.time_index
        and first.row_labels.equals(second.row_labels)
        and np.array_equal(np.asarray(first.sites), np.asarray(second.sites))
        and np.array_equal(first.used, second.used)
        and np.array_equal(first.weights, second.weights)
        and first.table[kept_columns].equals(second.table[kept_columns])
    )
