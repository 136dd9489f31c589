"""Scoring of scenarios under fitted models (`po.score`)."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.parallel import CORE_COUNT, map_tasks
from posterity._utils.progress import Progress
from posterity.analysis.refitting import require_fit
from posterity.analysis.scenarios.batches import BlockAligner, ScenarioBatch
from posterity.analysis.scenarios.contents import SCENARIO, SIMULATION
from posterity.analysis.scenarios.observed import ScoredObservations, build_scored_observations
from posterity.analysis.scenarios.result import Scores
from posterity.analysis.scenarios.scorers import FitGroup, group_fits
from posterity.analysis.scenarios.sources import ScenarioReader
from posterity.exceptions import PosterityError, build_unknown_name_error, format_list, get_choice
from posterity.workflows.batch.result import Fits
from posterity.workflows.result import Fit

type ScoringTask = tuple[int, Any, ScenarioBatch]
"""The group index, the name of the fit that the batch is for (None for all), and the batch."""
_IS_PLUG_IN = {"predictive": False, "plug-in": True, "plugin": True}


def score(
    fits: Fit | Mapping[Any, Fit] | Sequence[Fit] | Fits,
    scenarios: Any,
    *,
    observations: Any = None,
    method: str = "predictive",
    reference: Any = None,
    keep: str | Sequence[str] = (),
    executor: Executor | None = None,
    progress: bool | None = None,
) -> Scores:
    """Score how well each scenario's covariates explain the observations, under fitted models.

    Parameters
    ----------
    fits
        One fit, a list, or a mapping of them by name. Their log likelihoods add.
    scenarios
        A dict of covariate tables by name, a long table with a ``scenario`` column, an xarray with
        a ``scenario`` dimension, the path of either, or an iterable of batches in those forms.
    observations
        A table that holds the responses, their values alone, or a dict of those by fit. By default
        each fit's own, which are then used twice.
    method
        ``"predictive"``, the joint posterior predictive density; or ``"plug-in"``, the likelihood
        at the maximum-likelihood estimate.
    reference
        The scenario that ``log_ratio`` is measured from; by default the best.
    keep
        Covariates that no scenario changes. They keep their observed values.
    executor
        A pool or a Dask client to spread the batches over. The scores are the same.

    Examples
    --------
    >>> scores = po.score(fit, {"deep": deep, "shallow": shallow})
    >>> scores.table
    """
    plug_in = get_choice("method", method, _IS_PLUG_IN)
    kept_columns = [keep] if isinstance(keep, str) else [] if keep is None else keep
    observed_by_fit = _build_observations_by_fit(
        _resolve_named_fits(fits), observations, kept_columns
    )
    groups = group_fits(observed_by_fit, plug_in)
    log_jacobians = {
        name: observed.log_jacobian or 0.0 for name, observed in observed_by_fit.items()
    }
    required_names = dict.fromkeys(
        column for observed in observed_by_fit.values() for column in observed.scenario_columns
    )
    if not required_names:
        raise PosterityError("No covariate is left for scenarios to change. Fit one, as in y ~ x.")
    reader = ScenarioReader(
        required_names,
        observed_by_fit,
        [name for observed in observed_by_fit.values() for name in observed.label_names],
    )

    def run_task(task: ScoringTask) -> tuple[Any, ...]:
        group_index, fit_name, batch = task
        return (
            group_index,
            fit_name,
            batch.names,
            batch.simulations,
            groups[group_index].score(batch),
        )

    task_results = defaultdict(list)
    tasks = _iterate_tasks(groups, reader, scenarios)
    with Progress(progress) as progress_bar:
        for group_index, fit_name, *result in map_tasks(run_task, tasks, executor, progress=False):
            task_results[group_index, fit_name].append(result)
            progress_bar.update("Scoring", reader.fraction_read)
    results_by_fit = _collect_results_by_fit(groups, task_results, list(observed_by_fit))
    log_likelihoods, squares, errors = (
        pd.DataFrame({name: table[index] for name, table in results_by_fit.items()})
        for index in range(3)
    )
    methods = {
        n: m for g in groups for n, m in zip(g.observed_by_fit, g.scorer.methods, strict=True)
    }
    log_likelihoods += pd.Series(log_jacobians)
    return Scores.of(observed_by_fit, methods, log_likelihoods, squares, errors, reference).warned()


def _resolve_named_fits(fits: Any) -> dict[Any, Fit]:
    if isinstance(fits, Fits):
        fits = {name: fits[name] for name in fits}  # raises for a group that has no fit
    elif isinstance(fits, list | tuple):
        fits = dict(enumerate(fits))
    if not isinstance(fits, Mapping):
        model = require_fit(fits, "po.score").formula_model("po.score")
        return {model.design.response_name: fits}
    if not fits or None in fits:
        raise PosterityError("po.score needs at least one fit, and a name for each.")
    return {name: require_fit(fit, "po.score") for name, fit in fits.items()}


def _build_observations_by_fit(
    fits: Mapping[Any, Fit], observations: Any, keep: Sequence[str]
) -> dict[Any, ScoredObservations]:
    formulas = [fit.formula_model("po.score").design.formula for fit in fits.values()]
    covariates = dict.fromkeys(name for formula in formulas for name in formula.current_columns)
    for name in set(keep) - set(covariates):
        raise build_unknown_name_error("covariate in keep", name, covariates)
    responses = {name for formula in formulas for name in formula.response_columns}
    is_by_fit = isinstance(observations, Mapping) and set(observations) == set(fits)
    if (
        not is_by_fit
        and len(responses) > 1
        and isinstance(observations, pd.Series | np.ndarray | list)
    ):
        raise PosterityError(
            f"Give the observations as a table that holds {format_list(responses)}."
        )
    return {
        name: build_scored_observations(
            fit, observations[name] if is_by_fit else observations, keep
        )
        for name, fit in fits.items()
    }


def _iterate_tasks(
    groups: Sequence[FitGroup], reader: ScenarioReader, scenarios: Any
) -> Iterator[ScoringTask]:
    """Yield tasks sized to occupy every core, splitting large blocks and merging small ones."""
    all_observed = [group.observed for group in groups]
    aligners = [BlockAligner(observed, all_observed) for observed in all_observed]
    pending: dict[tuple[int, Any], list[ScenarioBatch]] = defaultdict(list)
    for block in reader.iterate_blocks(scenarios):
        for group_index, group in enumerate(groups):
            if block.fit is not None and block.fit not in group.observed_by_fit:
                continue
            batch, task_size = (
                aligners[group_index](block),
                CORE_COUNT * group.scorer.max_batch_size,
            )
            buffered = pending[group_index, block.fit]
            is_small = 16 * len(batch) < task_size
            if is_small:
                # Copied, since a stream may write its next batch over this one.
                buffered.append(ScenarioBatch.from_batches([batch]))
            if buffered and (not is_small or len(buffered) * len(batch) >= task_size):
                yield (
                    group_index,
                    block.fit,
                    ScenarioBatch.from_batches(pending.pop((group_index, block.fit))),
                )
            if not is_small:
                yield from ((group_index, block.fit, part) for part in batch.split(task_size))
    yield from (
        (*key, ScenarioBatch.from_batches(buffered))
        for key, buffered in pending.items()
        if buffered
    )


def _collect_results_by_fit(
    groups: Sequence[FitGroup], task_results: Mapping[tuple[int, Any], list[Any]], names: list[Any]
) -> dict[Any, pd.DataFrame]:
    """Return each fit's log likelihood, RSS and error, on one (scenario, simulation) index."""
    frames_by_fit = defaultdict(list)
    for (group_index, fit_name), batches in task_results.items():
        scenarios, simulations, results = zip(*batches, strict=True)
        levels = [
            pd.Index([key for part in keys for key in part], tupleize_cols=False)
            for keys in (scenarios, simulations)
        ]
        index = pd.MultiIndex.from_arrays(levels, names=[SCENARIO, SIMULATION])
        for fit_index, name in enumerate(groups[group_index].observed_by_fit):
            if fit_name in (None, name):
                values = np.hstack([result[:, fit_index] for result in results])
                frames_by_fit[name].append(pd.DataFrame(values.T, index))
    if not frames_by_fit:
        raise PosterityError("There are no scenarios. A generator can be read only once.")
    tables = {
        name: pd.concat(frames) if frames[1:] else frames[0]
        for name, frames in frames_by_fit.items()
    }
    for table in tables.values():
        if table.index.has_duplicates:
            repeated = table.index[table.index.duplicated()].unique(SCENARIO)
            raise PosterityError(
                f"The scenario {format_list(map(repr, repeated))} is given twice. Rename one, or "
                "distinguish simulations of one scenario by a 'simulation' column or dimension."
            )
    full_index = max((table.index for table in tables.values()), key=len)
    for name in names:
        index = tables[name].index if name in tables else full_index[:0]
        if not index.equals(full_index):
            if len(mismatched := full_index.symmetric_difference(index, sort=False)):
                raise PosterityError(
                    f"The scenario {format_list(map(repr, mismatched.unique(SCENARIO)))} differs "
                    f"between {name!r} and the other fits. Give every fit the same scenarios and "
                    "simulations."
                )
            tables[name] = tables[name].reindex(full_index)
    return {name: tables[name] for name in names}
