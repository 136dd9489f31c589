"""Per-draw sampler statistics, converted from each program's names to PyMC's."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from posterity.diagnostics.hamiltonian import compute_bfmi

# Normalised names of Stan, PyMC 3 and later, nutpie, NumPyro, BlackJAX, Turing, TensorFlow
# Probability and ArviZ's converters.
_ALIASES = {
    "diverging": "divergent n_divergent is_divergent numerical_error has_divergence",
    "tree_depth": "treedepth depth num_trajectory_expansions",
    "reached_max_treedepth": "reached_max_tree_depth maxdepth_reached reach_max_depth",
    "energy": "hamiltonian_energy",
    "n_steps": "n_leapfrog num_steps tree_size num_integration_steps leapfrogs_taken",
    "step_size": "stepsize adapt_state.step_size",
    "acceptance_rate": "accept_stat accept_prob mean_tree_accept",
    "lp": "logp model_logp logdensity logjoint",
    "in_warmup": "tune tuning is_adapt",
}
STANDARD_NAMES = {
    alias: name for name, aliases in _ALIASES.items() for alias in (name, *aliases.split())
}
FLAG_STATS = ("diverging", "reached_max_treedepth", "in_warmup")
# PyMC numbers the parts of a compound step, and ArviZ's data frames name the group.
_QUALIFIER = re.compile(r"^sampler_\d+__|^\(?'?sample_stats(?:', '|[._/])|'\)$")


def normalize_stat_name(name: str) -> str:
    """Return `name` in lower case, without a qualifier or Stan's trailing underscores."""
    return _QUALIFIER.sub("", name.strip().casefold()).removesuffix("__")


def standardize_stats(stats: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the recognised `stats` under their standard names, with shape (chains, draws).

    Further axes, and several names for one statistic, are the parts of a compound step.
    """
    parts = defaultdict(list)
    for name, values in stats.items():
        if (standard_name := STANDARD_NAMES.get(normalize_stat_name(name))) and values.size:
            parts[standard_name].append(values.reshape(*values.shape[:2], -1))
    return {name: _combine_steps(name, np.dstack(arrays)) for name, arrays in parts.items()}


def _combine_steps(name: str, values: np.ndarray) -> np.ndarray:
    """Reduce the last axis, so that a check fails if it would fail for any one step."""
    if name == "diverging":
        return values.any(axis=2)
    if values.shape[2] == 1 or name == "lp":
        return values[..., -1]
    if name == "energy":
        bfmi = np.nan_to_num(compute_bfmi(np.moveaxis(values, 1, 2)), nan=np.inf)
        return values[np.arange(len(values)), :, bfmi.argmin(axis=1)]
    if name in ("acceptance_rate", "step_size"):
        return values.mean(axis=2)
    return np.fmax.reduce(values, axis=2)


def apply_depth_limit(stats: Mapping[str, np.ndarray], max_treedepth: int) -> dict[str, np.ndarray]:
    """Return `stats` with the draws at `max_treedepth` flagged, besides any already flagged."""
    if "tree_depth" not in stats:
        return dict(stats)
    depths = stats["tree_depth"]
    is_at_limit = np.where(np.isnan(depths), np.nan, depths >= max_treedepth)
    flags = np.fmax(is_at_limit, stats.get("reached_max_treedepth", np.nan))
    return {**stats, "reached_max_treedepth": flags}
