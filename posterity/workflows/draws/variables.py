"""Separates another program's draws into parameters and sampler statistics."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from posterity.diagnostics.chains import Chains, get_sample_stats
from posterity.diagnostics.sampler_stats import (
    FLAG_STATS,
    STANDARD_NAMES,
    apply_depth_limit,
    normalize_stat_name,
    standardize_stats,
)
from posterity.exceptions import PosterityError, format_count, format_list

if TYPE_CHECKING:
    import xarray as xr

type Stats = Mapping[str, np.ndarray]

# Statistics that no check reads. Several are constant, and would fail as parameters.
_UNUSED_STATS = {
    *("is_accept", "is_accepted", "is_turning", "accepted", "mean_accept_prob", "divergences"),
    *("log_density", "logprior", "loglikelihood", "potential_energy", "index_in_trajectory"),
    *("energy_error", "max_energy_error", "hamiltonian_energy_error"),
    *("max_hamiltonian_energy_error", "nom_step_size", "step_size_nom", "step_size_bar"),
    *("perf_counter_diff", "perf_counter_start", "process_time_diff", "mean_tree_accept_sym"),
    *("largest_eigval", "smallest_eigval", "fisher_distance", "transformation_index"),
    *("transformation_update_id", "divergence_draw", "divergence_energy_error"),
}
_CHECKED_STATS = ("diverging", "tree_depth", "reached_max_treedepth", "energy")
# A model may well have a parameter with one of these names.
_AMBIGUOUS_NAMES = ("depth", "energy")
_WEIGHT_NAMES = ("weight", "log_weight", "importance_weight", "log_importance_weight")
# Written by Stan's variational, Laplace and Pathfinder methods, and by pymc-extras.
_APPROXIMATION_STATS = ("log_g", "log_q", "lp_approx")
_APPROXIMATION_GROUPS = ("fit", "optimizer_result", "pathfinder")
_DEPTH_LIMIT_ATTRIBUTES = ("max_depth", "max_treedepth", "max_tree_depth", "maxdepth")


def build_non_mcmc_error(origin: str) -> PosterityError:
    return PosterityError(
        f"It comes from {origin}, and holds no Markov chain, so R-hat and ESS cannot show whether "
        "its draws follow the posterior. Sample the model with MCMC, and diagnose that output."
    )


def convert_trace(trace: xr.DataTree) -> Chains:
    """Return the chains of a DataTree that any program wrote."""
    if groups := [name for name in _APPROXIMATION_GROUPS if name in trace.children]:
        raise build_non_mcmc_error(f"an approximation (it has the group {format_list(groups)})")
    chains = separate_stats(Chains.from_trace(trace), get_sample_stats(trace))
    if "reached_max_treedepth" not in chains.stats and (limit := _find_depth_limit(trace)):
        return replace(chains, stats=apply_depth_limit(chains.stats, limit))
    return chains


def separate_stats(chains: Chains, declared_stats: Stats) -> Chains:
    """Move sampler statistics from the columns of `chains` to its `stats`, under standard names.

    `declared_stats` holds what the source itself marks as statistics, under the source's names.
    """
    stat_columns = _find_stat_columns(chains, declared_stats)
    raw_stats = {**stat_columns, **declared_stats}
    _require_unweighted_mcmc(raw_stats)
    stats = standardize_stats(raw_stats)
    if "tree_depth" not in stats and "n_steps" in stats:
        stats |= _infer_tree_depth(stats["n_steps"])
    if not (labels := [label for label in chains.labels if label not in stat_columns]):
        raise PosterityError("It has no column of draws, besides chain, draw and statistics.")
    notes = list(chains.notes)
    if unmarked := [label for label in stat_columns if not label.endswith("__")]:
        notes += [f"Read as sampler statistics, not as parameters: {format_list(unmarked, 20)}."]
    if warmup_count := _count_warmup_draws(stats.pop("in_warmup", None)):
        notes += [f"Dropped {format_count(warmup_count, 'draw')} of each chain, marked as warm-up."]
    chains = replace(chains, stats=stats, notes=tuple(notes))
    return chains.select(labels, warmup_count) if stat_columns or warmup_count else chains


def _find_stat_columns(chains: Chains, declared_stats: Stats) -> dict[str, np.ndarray]:
    """Return the columns that are statistics, judged by their names and values."""
    marked, candidates = {}, {}
    for index, label in enumerate(chains.labels):
        name, values = normalize_stat_name(label), chains.values[:, :, index]
        is_known = name in STANDARD_NAMES or name in _UNUSED_STATS
        is_qualified = name != label.strip().casefold()
        is_weight = _is_weight_name(name) and (
            label.startswith(".") or _is_normalized(name, values)
        )
        if is_weight or (is_qualified and (is_known or name in _APPROXIMATION_STATS)):
            marked[label] = values
        elif is_known and _has_valid_values(STANDARD_NAMES.get(name), values):
            candidates[label] = values
    # Stan marks every statistic, and a trace has a group for them, so the rest are parameters.
    supplied = {_get_standard_name(name) for name in (*marked, *declared_stats)}
    identifying = {
        standard_name
        for label in candidates
        if (standard_name := _get_standard_name(label)) in _CHECKED_STATS
        and normalize_stat_name(label) not in _AMBIGUOUS_NAMES
    } - supplied
    if not identifying:
        return marked
    return marked | {
        label: values
        for label, values in candidates.items()
        if (standard_name := _get_standard_name(label)) not in supplied - {None}
        and not (normalize_stat_name(label) in _AMBIGUOUS_NAMES and standard_name in identifying)
    }


def _get_standard_name(name: str) -> str | None:
    return STANDARD_NAMES.get(normalize_stat_name(name))


def _has_valid_values(standard_name: str | None, values: np.ndarray) -> bool:
    values = values[~np.isnan(values)]
    if standard_name in FLAG_STATS:
        return bool(np.isin(values, (0, 1)).all())
    if standard_name in ("tree_depth", "n_steps"):
        return bool(((values >= 0) & (values == values.round())).all())
    return True


def _is_weight_name(name: str) -> bool:
    return name.lstrip(".").removesuffix("s") in _WEIGHT_NAMES


@np.errstate(all="ignore")
def _is_normalized(name: str, values: np.ndarray) -> bool:
    """Return whether the weights sum to 1, in each chain or over all, unlike a parameter."""
    weights = np.exp(values) if name.startswith("log") else values
    totals = weights.sum(axis=1)
    has_unit_sum = np.allclose(totals, 1, rtol=1e-3) or np.isclose(totals.sum(), 1, rtol=1e-3)
    return bool(has_unit_sum and (weights >= 0).all())


def _require_unweighted_mcmc(stats: Stats) -> None:
    for label, values in stats.items():
        name = normalize_stat_name(label)
        if name in _APPROXIMATION_STATS:
            raise build_non_mcmc_error(f"an approximation (it has the statistic {label})")
        if _is_weight_name(name) and len(np.unique(values)) > 1:
            raise PosterityError(
                f"The draws have unequal weights ({label}), and R-hat, ESS and the summary are for "
                f"unweighted chains. To check the chains before weighting, remove {label}. For "
                "weighted estimates, use a program that takes weights, such as R's posterior."
            )


def _infer_tree_depth(step_counts: np.ndarray) -> dict[str, np.ndarray]:
    """Return the depths of NUTS, whose full tree has 2 ** depth - 1 steps; none for static HMC."""
    depths = np.ceil(np.log2(np.maximum(step_counts, 0) + 1.0))
    has_full_tree = (step_counts == 2 ** np.fmax.reduce(depths, axis=None) - 1).any()
    return {"tree_depth": depths} if has_full_tree else {}


def _count_warmup_draws(in_warmup: np.ndarray | None) -> int:
    """Return the number of leading draws that any chain flags; 0 if it flags every draw."""
    return 0 if in_warmup is None else int((in_warmup == 1).any(axis=0).argmin())


def _find_depth_limit(trace: xr.DataTree) -> int | None:
    """Return the limit that a converter copied from the sampler's settings into attributes."""
    for group in trace.subtree:
        for name in _DEPTH_LIMIT_ATTRIBUTES:
            with suppress(KeyError, TypeError, ValueError):
                return int(np.asarray(group.attrs[name], dtype=float).min())
    return None
