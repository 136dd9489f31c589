"""Simulation-based calibration (Talts et al. 2018, arXiv:1804.06788).

If data come from the model, a true parameter is just one more draw from its posterior, so its rank
among correct draws is uniform. The log posterior is ranked too, since it depends on the data: ranks
of parameters alone would pass a sampler that returns the prior (Modrak et al. 2025).
"""

import math
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import binom

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity._utils.progress import Progress
from posterity.analysis.checking.prior_simulation import SimulatedDataset, simulate_datasets
from posterity.exceptions import PosterityError, format_count, format_list
from posterity.inference.plan import plan_inference
from posterity.inference.samplers import Sampler, resolve_sampler
from posterity.inference.settings import Settings, validate_integer
from posterity.models.model import Model
from posterity.workflows.extend import extend_to_target_ess
from posterity.workflows.fit import require_model, sample_posterior
from posterity.workflows.result import Fit

RANK_COUNT = 100
"""A rank counts how many of 99 draws lie below the truth."""
LOG_POSTERIOR = "log posterior"
FALSE_POSITIVE_RATE = 0.01
ECDF_PROBABILITIES = np.arange(1, 20) / 20
_MIN_SIMULATIONS = 20
_MAX_EXTENSION_FACTOR = 16


@dataclass(frozen=True, eq=False, repr=False)
class RankCheck(Displayable):
    """`ranks` has a row for each simulation, and `table` one for each quantity.

    A correct sampler fails less often than once in a hundred, however many quantities there are.
    """

    ranks: pd.DataFrame
    title: str
    runner: str
    seed: int
    short: int
    """Simulations whose chains stayed under an ESS of 100, which pushes ranks to the ends."""
    errors: Sequence[str]
    """Why each simulation that is left out could not be fitted."""

    @cached_property
    def counts(self) -> np.ndarray:
        """Shape (quantities, ECDF_PROBABILITIES): the number of ranks below each quantile."""
        return (
            self.ranks.to_numpy().T[:, None] < np.round(ECDF_PROBABILITIES * RANK_COUNT)[:, None]
        ).sum(axis=2)

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds on `counts` that pass."""
        return binom.interval(
            1 - FALSE_POSITIVE_RATE / self.counts.size, len(self.ranks), ECDF_PROBABILITIES
        )

    @cached_property
    def table(self) -> pd.DataFrame:
        size, counts, (lower, upper) = len(self.ranks), self.counts, self.limits
        tails = np.minimum(
            binom.cdf(counts, size, ECDF_PROBABILITIES),
            binom.sf(counts - 1, size, ECDF_PROBABILITIES),
        )
        rank_fractions = (self.ranks + 0.5) / RANK_COUNT
        columns = {
            "mean_rank": rank_fractions.mean(),
            "in_90": rank_fractions.sub(0.5).abs().lt(0.45).mean(),
            "p_value": np.minimum(2 * len(ECDF_PROBABILITIES) * tails.min(axis=1), 1),
            "ok": ((counts >= lower) & (counts <= upper)).all(axis=1),
        }
        return pd.DataFrame(columns, self.ranks.columns)

    @property
    def problems(self) -> list[str]:
        problems = [
            f"The draws of {label} are {_describe_rank_deviation(self.ranks[label].to_numpy())}."
            for label in self.table.index[~self.table["ok"]]
        ]
        if len(self.ranks) < max(_MIN_SIMULATIONS, len(self.errors)):
            problems.append("Could not check: too few of the simulations could be fitted.")
        return problems

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.short:
            notes.append(
                f"In {format_count(self.short, 'simulation')} the ESS stayed under {RANK_COUNT}, "
                "which makes draws look too narrow. Raise draws or thin."
            )
        if self.errors:
            excluded = format_count(len(self.errors), "simulation")
            notes.append(f"{excluded} could not be fitted. The first: {self.errors[0]}")
        return notes

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def headline(self) -> str:
        over = f"over {format_count(len(self.ranks), 'simulation')}"
        if self.ok:
            return f"{self.runner} is calibrated on this model: ranks are uniform {over}."
        return f"{self.runner} is not shown to be calibrated on this model, {over}."

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        lines = [f"  {line}" for line in (*self.problems, *self.notes)]
        return "\n".join([self.table.round(3).to_string(), "", self.headline, *lines])


def sbc(
    model: Any,
    *,
    sampler: Any = "auto",
    simulations: int = 200,
    chains: int = 2,
    draws: int = 250,
    tune: int | None = None,
    thin: int = 1,
    simulate_from: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> RankCheck:
    """Test a model and a sampler together, on data simulated from the model's priors.

    The model's own response is not used. Chains are extended, up to 16 times, to an ESS of 100.

    Parameters
    ----------
    model
        From `po.model`, or your own `pm.Model`, with proper priors.
    simulations
        200 find a bias of half a posterior sd. Half of that bias takes four times as many.
    simulate_from
        Another model of the same rows and parameters to draw from, to see what a wrong prior or
        family does to this one.

    Examples
    --------
    >>> result = po.sbc(model, sampler="afss", seed=1)
    >>> result.ok, po.plots.sbc(result)
    """
    resolved_sampler, settings = (
        resolve_sampler(sampler),
        Settings.from_arguments(chains, draws, tune, thin, None, seed),
    )
    source = model if simulate_from is None else simulate_from
    for item in (model, source):
        require_model(item, settings, "po.sbc")
    if _get_model_signature(source) != _get_model_signature(model):
        raise PosterityError("simulate_from must have the rows and the parameters of the model.")
    validate_integer("draws", draws, least=max(4, math.ceil(RANK_COUNT / settings.chains)))
    count = validate_integer("simulations", simulations, least=_MIN_SIMULATIONS, most=100_000)
    seeds = settings.create_rng("fits").integers(2**62, size=count).tolist()
    tasks = list(
        zip(simulate_datasets(source, count, settings.create_rng("worlds")), seeds, strict=True)
    )
    run_simulation = partial(_run_simulation, model, resolved_sampler, settings)
    outcomes = []
    for outcome in map_tasks(
        run_simulation, tasks, executor, stage="Calibrating", progress=progress
    ):
        outcomes.append(outcome)
        if len(outcomes) == _MIN_SIMULATIONS and all(isinstance(item, str) for item in outcomes):
            raise PosterityError(f"No simulation could be fitted. {outcomes[0]}")
    fitted = [item for item in outcomes if not isinstance(item, str)]
    return RankCheck(
        pd.DataFrame([ranks for ranks, *_ in fitted]),
        model.formula if isinstance(model, Model) else "A PyMC model",
        format_list(dict.fromkeys(name for *_, name in fitted)),
        settings.seed,
        sum(is_short for _, is_short, _ in fitted),
        tuple(item for item in outcomes if isinstance(item, str)),
    )


def _get_model_signature(model: Any) -> tuple[Any, ...]:
    if isinstance(model, Model):
        return model.labels, len(model.response)
    return tuple(
        sorted(variable.name for variable in variables)
        for variables in (model.free_RVs, model.observed_RVs)
    )


def _run_simulation(
    model: Any, sampler: Sampler, settings: Settings, task: tuple[SimulatedDataset, int]
) -> tuple[dict[str, int], bool, str] | str:
    """Return the ranks, whether the ESS is too low, and the sampler's name; or an error message."""
    (dataset, seed), progress = task, Progress(False)
    try:
        fit = sample_posterior(
            dataset.replace_response(model), sampler, replace(settings, seed=seed), progress
        )
        if not _get_min_ess(fit) >= RANK_COUNT:
            fit = extend_to_target_ess(
                fit, RANK_COUNT, _MAX_EXTENSION_FACTOR * settings.draws, progress, sampler
            )
        quantities = _get_test_quantities(fit, dataset.true_values)
    except PosterityError as error:
        return str(error)
    rng, ranks = fit.settings.create_rng("ties"), {}
    for label, (truth, draws) in quantities.items():
        kept = draws.ravel()[np.linspace(0, draws.size - 1, RANK_COUNT - 1).astype(int)]
        ranks[label] = int((kept < truth).sum() + rng.integers((kept == truth).sum() + 1))
    return ranks, not _get_min_ess(fit) >= RANK_COUNT, fit.sampler


def _get_min_ess(fit: Fit) -> float:
    return float(fit.sampling_verdict.statistics[["ess_bulk", "ess_tail"]].to_numpy().min())


def _get_test_quantities(fit: Fit, truth: Mapping[str, Any]) -> dict[str, tuple[float, np.ndarray]]:
    """Return the true value and the draws of each ranked quantity."""
    if isinstance(fit.model, Model):
        true_values, sampled = truth, {} if fit.latent else fit.model.build_sampling_spec().supports
    else:
        free = [item for item in fit.chains.variables if item.name in truth]
        pairs = (zip(item.labels, np.ravel(truth[item.name]), strict=True) for item in free)
        true_values, sampled = {label: value for item in pairs for label, value in item}, truth
    quantities = {
        label: (true_values[label], fit.chains[label])
        for label in fit.labels
        if label in true_values
    }
    # The density needs the true value of every coordinate, and latent ones have no label.
    if sampled and sampled.keys() <= truth.keys():
        target = plan_inference(fit.model, fit.settings, Progress(False)).target
        point = target.apply_initial_values(
            np.zeros(target.size), {name: truth[name] for name in sampled}
        )
        quantities[LOG_POSTERIOR] = target.density.logp(point[None])[0], fit.log_posterior()
    return quantities


def _describe_rank_deviation(ranks: np.ndarray) -> str:
    """Describe the larger of the ranks' shift and their change of spread, each standardised."""
    centered = (ranks + 0.5) / RANK_COUNT - 0.5
    shift, spread_change = (
        centered.mean() * math.sqrt(12),
        (np.abs(centered).mean() - 0.25) * math.sqrt(48),
    )
    if abs(shift) > abs(spread_change):
        return "too low" if shift > 0 else "too high"
    return "too narrow" if spread_change > 0 else "too wide"
