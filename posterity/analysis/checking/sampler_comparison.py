"""Compares the speed and accuracy of several samplers on one model."""

import time
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity._utils.progress import Progress
from posterity.analysis.checking.exactness import compare_exact
from posterity.diagnostics.convergence import MIN_DRAWS
from posterity.exceptions import PosterityError, format_list
from posterity.inference.samplers import Sampler, resolve_sampler
from posterity.inference.samplers.gibbs import explain_no_gibbs_sampling
from posterity.inference.settings import Settings
from posterity.models.model import Model
from posterity.workflows.fit import require_model, sample_posterior
from posterity.workflows.result import Fit

_DEFAULT_SAMPLERS = ("independence", "nuts", "mwg", "amwg", "afss")
_TRIAL_DRAWS = 50


@dataclass(frozen=True, eq=False, repr=False)
class SamplerComparison(Displayable):
    """`table` has a row for each sampler, and `fits` has its fit.

    `seconds` is a whole fit with its warm-up and checks, once a short trial has loaded and
    compiled what it needs; that took `setup_seconds`. ESS and R-hat are the worst parameter's.
    `exact_z` is the largest distance from the closed form, in Monte Carlo standard errors, and
    `exact_error` the largest error of a median, in posterior sds.
    """

    fits: Mapping[str, Fit]
    times: Mapping[str, tuple[float, float]]

    @cached_property
    def table(self) -> pd.DataFrame:
        rows = {
            name: _build_comparison_row(fit, *self.times[name]) for name, fit in self.fits.items()
        }
        return pd.DataFrame.from_dict(rows, "index").rename_axis("sampler")

    @property
    def trusted(self) -> list[str]:
        """The samplers that passed the verdict, and match any closed form; fastest first."""
        table = self.table.sort_values("ess_per_second", ascending=False)
        return list(table.index[(table["verdict"] == "passed") & table.get("exact_ok", True)])

    @property
    def ok(self) -> bool:
        return len(self.trusted) == len(self.fits)

    @property
    def headline(self) -> str:
        if not (trusted := self.trusted):
            return "No sampler passed its checks. Read each fit's verdict for what to do next."
        rate = self.table.loc[trusted[0], "ess_per_second"]
        text = f"Of those that passed, {trusted[0]} is the fastest: {rate:,.0f} ESS a second."
        failed = [name for name in self.fits if name not in trusted]
        return f"{text} Do not rely on {format_list(failed, 20)}." if failed else text

    @property
    def remarks(self) -> list[str]:
        """Why a sampler is not trusted, or fell back to another."""
        remarks = []
        for name, fit in self.fits.items():
            if "fell back" in fit.reason:
                remarks.append(f"{name}: {fit.sampler} ran, because {fit.reason}.")
            if not fit.verdict.ok:
                remarks.append(f"{name}: {fit.verdict.problems[0]}")
            elif name not in self.trusted:
                remarks.append(f"{name}: {compare_exact(fit).problems[0]}")
        return remarks

    def for_reading(self) -> pd.DataFrame:
        digits = {"ess_bulk": 0, "ess_tail": 0, "ess_per_second": 0, "exact_z": 1}
        digits |= {"seconds": 3, "setup_seconds": 1, "acceptance": 2, "r_hat": 3, "exact_error": 3}
        table = self.table.astype(object)
        for name in digits.keys() & set(table):
            table[name] = [f"{x:,.{digits[name]}f}".replace("nan", "-") for x in table[name]]
        return table.drop(columns="ran") if list(table["ran"]) == list(table.index) else table

    def __repr__(self) -> str:
        table = self.for_reading().rename_axis(None).to_string()
        return "\n".join([table, "", self.headline, *(f"  {remark}" for remark in self.remarks)])


def compare_samplers(
    model: Any,
    samplers: Iterable[Any] | Mapping[str, Any] | None = None,
    *,
    chains: int = 4,
    draws: int = 1000,
    tune: int | None = None,
    thin: int = 1,
    init: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
) -> SamplerComparison:
    """Fit one model with several samplers, under the same `po.fit` settings.

    Parameters
    ----------
    samplers
        A list of what `po.fit` takes as `sampler`, or a dict of them by name. By default,
        independence, nuts, mwg, amwg and afss, and exact and gibbs where they apply.
    executor
        Runs the fits side by side. Draws stay the same, but times rise if cores are shared.

    Examples
    --------
    >>> result = po.compare_samplers(model, ["mwg", "afss", "nuts"], seed=1)
    >>> result.table
    """
    settings = Settings.from_arguments(chains, draws, tune, thin, init, seed)
    require_model(model, settings, "po.compare_samplers")
    if samplers is None:
        conjugate = (
            () if explain_no_gibbs_sampling(model) else ("gibbs",) if init else ("exact", "gibbs")
        )
        samplers = (*conjugate, *_DEFAULT_SAMPLERS)
    named_samplers = _resolve_named_samplers(samplers)
    time_sampler = partial(_time_fit, model, settings)
    results = map_tasks(
        time_sampler, list(named_samplers.values()), executor, stage="Fitting", progress=progress
    )
    fits, times = zip(*results, strict=True)
    return SamplerComparison(
        *(dict(zip(named_samplers, values, strict=True)) for values in (fits, times))
    )


def _resolve_named_samplers(samplers: Any) -> dict[str, Sampler]:
    if isinstance(samplers, str) or not isinstance(samplers, Iterable):
        samplers = [samplers]
    if isinstance(samplers, Mapping):
        named_samplers = {
            str(name): resolve_sampler(specification) for name, specification in samplers.items()
        }
    else:
        resolved = [resolve_sampler(specification) for specification in samplers]
        names = [specification.name for specification in resolved]
        named_samplers = {
            sampler.name
            if names.count(sampler.name) == 1 and sampler.name != "step"
            else repr(sampler): sampler
            for sampler in resolved
        }
        if len(named_samplers) < len(resolved):
            raise PosterityError("A sampler is listed twice. Keep one, or name them in a dict.")
    if not named_samplers:
        raise PosterityError("Name at least one sampler, as in ['mwg', 'afss'].")
    return named_samplers


def _time_fit(model: Any, settings: Settings, sampler: Sampler) -> tuple[Fit, tuple[float, float]]:
    trial = replace(settings, chains=1, draws=_TRIAL_DRAWS, tune=_TRIAL_DRAWS, thin=1)
    timestamps = [time.perf_counter()]
    try:
        sample_posterior(model, sampler, trial, Progress(False))
    except PosterityError:
        # A sampler may reject `tune`. If it rejects the model, the timed run raises the error.
        with suppress(PosterityError):
            sample_posterior(model, sampler, replace(trial, tune=None), Progress(False))
    timestamps.append(time.perf_counter())
    fit = sample_posterior(model, sampler, settings, Progress(False))
    _ = fit.sampling_verdict
    return fit, (time.perf_counter() - timestamps[1], timestamps[1] - timestamps[0])


def _build_comparison_row(fit: Fit, seconds: float, setup_seconds: float) -> dict[str, Any]:
    table = fit.verdict.statistics
    min_ess = table[["ess_bulk", "ess_tail"]].min(skipna=False)
    row = {
        "ran": fit.sampler,
        "seconds": seconds,
        "setup_seconds": setup_seconds,
        "acceptance": fit.run.details.get("acceptance", np.nan),
        **min_ess,
        "ess_per_second": min_ess["ess_bulk"] / seconds,
        "r_hat": table["r_hat"].max(skipna=False),
        "verdict": fit.verdict.status,
    }
    has_closed_form = isinstance(fit.model, Model) and not fit.model.explain_no_closed_form()
    if has_closed_form and fit.settings.draws >= MIN_DRAWS:
        result = compare_exact(fit)
        exactness_table = result.table
        # The central 90% of a Normal spans 3.29 sds; an sd itself may be infinite.
        sds = (exactness_table["exact_q95"] - exactness_table["exact_q05"]) / 3.29
        row["exact_z"] = max(
            exactness_table.filter(regex="^z_").abs().max(axis=None), abs(result.joint_z)
        )
        row["exact_error"] = (
            (exactness_table["q50"] - exactness_table["exact_q50"]).abs() / sds
        ).max()
        row["exact_ok"] = result.ok
    return row
