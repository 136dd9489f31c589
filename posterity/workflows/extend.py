"""Extends the chains of a fit, by a number of draws or until its ESS reaches a target."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from posterity._utils.progress import Progress
from posterity.diagnostics.chains import Chains
from posterity.diagnostics.checks import MIN_ESS
from posterity.diagnostics.verdict import Check
from posterity.exceptions import PosterityError, format_list
from posterity.inference.plan import plan_inference
from posterity.inference.samplers import SAMPLERS, SMC, Exact, Sampler, resolve_sampler
from posterity.inference.settings import MAX_VALUES
from posterity.models.model import Model
from posterity.workflows.result import Fit, build_fit

_TARGET_ESS_CHECK = "Target ESS"
_SAMPLERS_WITHOUT_INIT = (Exact.name, SMC.name)
# A short run's ESS is noisy, so re-estimate it after growing by at most this factor.
_MAX_GROWTH_FACTOR = 5.0
_ESS_MARGIN = 1.15


def extend_by_draws(
    fit: Fit, draws: int, progress: Progress, sampler: Sampler | None = None
) -> Fit:
    """Return `fit` with `draws` more in each chain. Pass `sampler` if it is not in `SAMPLERS`."""
    if sampler is None or repr(sampler) != fit.run.runner:
        sampler = resolve_sampler(fit.run.runner) if fit.sampler in SAMPLERS else None
    if fit.model is None or sampler is None:
        raise PosterityError(
            "This fit does not hold the PyMC model, step method or custom sampler that made it, so "
            "it cannot be extended. Call po.fit again, with more draws or with target_ess."
        )
    previous_draws = fit.settings.draws
    combined_settings = replace(fit.settings, draws=previous_draws + draws)
    combined_settings.check_memory_limit(len(fit.labels))
    settings = replace(
        fit.settings,
        draws=draws,
        init=None if fit.sampler in _SAMPLERS_WITHOUT_INIT else _get_last_draws(fit),
        seed=int(fit.settings.create_rng(f"extend from {previous_draws}").integers(2**63)),
        keep_warmup=False,
    )
    result = sampler.resume(plan_inference(fit.model, settings, progress), fit.run)
    extension = build_fit(fit.model, settings, result)
    details = dict(fit.run.details)
    if "acceptance" in details:
        rates = [part.run.details["acceptance"] for part in (fit, extension)]
        details["acceptance"] = float(np.average(rates, weights=[previous_draws, draws]))
    info = replace(
        fit.run,
        details=details,
        checks=_merge_checks(extension, fit),
        notes=tuple(dict.fromkeys([*fit.run.notes, *extension.run.notes])),
        state=extension.run.state,
        extended_at=(*fit.run.extended_at, previous_draws),
    )
    latent = _concatenate_draws(fit.latent, extension.latent)
    return replace(
        fit,
        chains=_concatenate_chains(fit, extension),
        settings=combined_settings,
        run=info,
        latent=latent,
    )


def extend_to_target_ess(
    fit: Fit,
    target_ess: int,
    max_draws: int | None,
    progress: Progress,
    sampler: Sampler | None = None,
) -> Fit:
    """Extend until every bulk and tail ESS is `target_ess` and R-hat passes, or to `max_draws`."""
    chains = fit.settings.chains
    max_draws = max_draws or max(50_000, 20 * target_ess // chains, fit.settings.draws)
    max_draws = min(max_draws, MAX_VALUES // (chains * len(fit.labels)))
    while True:
        ess = fit.verdict.statistics[["ess_bulk", "ess_tail"]].min(axis=1, skipna=False)
        min_ess, draws = float(ess.fillna(0).min()), fit.settings.draws
        failed = {check.name for check in fit.verdict.checks if check.passed is False}
        is_done = min_ess >= target_ess and (target_ess < MIN_ESS or "R-hat" not in failed)
        if is_done or draws >= max_draws or failed & {"Finite draws", "Moving chains"}:
            break
        growth = np.clip(_ESS_MARGIN * target_ess / max(min_ess, 1), 1.25, _MAX_GROWTH_FACTOR)
        fit = extend_by_draws(
            fit, min(math.ceil(growth * draws), max_draws) - draws, progress, sampler
        )
    low_labels = list(ess.index[~(ess >= target_ess)])
    problem = (
        f"After {draws:,} draws in each chain, the ESS of {format_list(low_labels)} is as low as "
        f"{math.floor(min_ess):,}, short of the target of {target_ess:,}."
    )
    suggested_draws = 2 * draws * math.ceil(target_ess / max(min_ess, 1))
    advice = (
        f"Allow more draws (--max-draws {suggested_draws}). "
        f"Run: fit = fit.extend(target_ess={target_ess}, max_draws={suggested_draws})"
    )
    observed = f"{math.floor(min_ess):,} at least"
    check = Check(
        _TARGET_ESS_CHECK,
        observed,
        f"{target_ess:,} or more",
        not low_labels,
        problem,
        advice,
        low_labels,
    )
    other_checks = tuple(other for other in fit.run.checks if other.name != _TARGET_ESS_CHECK)
    return replace(fit, run=replace(fit.run, checks=(*other_checks, check)))


def _merge_checks(*parts: Fit) -> tuple[Check, ...]:
    """Merge the checks of consecutive runs: a failure in any run fails the whole.

    The longest run decides the "Modes" check, since a short one may have too few mode switches.
    """
    checks: dict[str, Check] = {}
    for part in sorted(parts, key=lambda part: -part.settings.draws):
        for check in part.run.checks:
            if check.name not in checks or not (check.passed or check.name == "Modes"):
                checks[check.name] = check
    return tuple(check for check in checks.values() if check.name != _TARGET_ESS_CHECK)


def _get_last_draws(fit: Fit) -> list[dict[str, Any]]:
    if isinstance(fit.model, Model):
        # With latent walks, coefficients are drawn along with the paths.
        model: Any = fit.model
        sampled = model.scale_labels if fit.latent else model.build_sampling_spec().supports
        labels = [label for label in sampled if label in fit.labels]
        columns = {label: fit.chains[label][:, -1] for label in labels}
    else:
        free = {variable.name for variable in fit.model.free_RVs}
        last = replace(fit.chains, values=fit.chains.values[:, -1:], stats={})
        columns = {
            variable.name: array[:, 0]
            for variable, array in last.split_by_variable().items()
            if variable.name in free
        }
    chains = range(fit.settings.chains)
    return [{name: values[chain].tolist() for name, values in columns.items()} for chain in chains]


def _concatenate_chains(fit: Fit, extension: Fit) -> Chains:
    values = np.concatenate([fit.chains.values, extension.chains.values], axis=1)
    return replace(
        fit.chains,
        values=values,
        stats=_concatenate_draws(fit.chains.stats, extension.chains.stats),
    )


def _concatenate_draws(
    first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    return {name: np.concatenate([first[name], second[name]], axis=1) for name in first}
