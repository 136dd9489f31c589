"""Checks of Hamiltonian samplers: divergences, tree depth and energy.

In the tree depth and energy statistics, NaN means that the value was not recorded.
"""

import warnings
from collections.abc import Iterator, Mapping

import numpy as np

from posterity.diagnostics.verdict import Check
from posterity.exceptions import format_count, format_list

type Stats = Mapping[str, np.ndarray]

_MIN_BFMI = 0.3
_MIN_BFMI_DRAWS = 4
_MAX_SATURATED_FRACTION = 0.01
# The default of Stan, PyMC, nutpie, NumPyro, BlackJAX and Turing.
_DEFAULT_MAX_TREEDEPTH = 10
# Trees that are all equally deep are common below this depth, with no limit involved.
_MIN_PLAUSIBLE_LIMIT = 6
_DEPTH_OPTION = "max_treedepth= (--max-treedepth)"


def check_hamiltonian(stats: Stats) -> Iterator[Check]:
    """Yield a check for each Hamiltonian statistic in `stats`."""
    if "diverging" in stats:
        yield _check_divergences(stats["diverging"])
    if depth_checks := list(_check_tree_depth(stats)):
        yield min(depth_checks, key=lambda check: (False, None, True).index(check.passed))
    if "energy" in stats and stats["energy"].shape[1] >= _MIN_BFMI_DRAWS:
        yield from _check_energy(stats["energy"])


def describe_missing_stats(stats: Stats) -> Iterator[str]:
    """Yield notes on what a Hamiltonian sampler's output lacks for a complete verdict."""
    has_depth = _find_recorded_chains(stats, "tree_depth", "reached_max_treedepth")
    recorded = {
        "divergences": _find_recorded_chains(stats, "diverging"),
        "tree depth": has_depth,
        "energy": _find_recorded_chains(stats, "energy"),
    }
    missing = [name for name, is_recorded in recorded.items() if not is_recorded.all()]
    if missing and any(is_recorded.any() for is_recorded in recorded.values()):
        yield f"Could not check {format_list(missing)}: not recorded for every chain."
    if _get_unflagged_depths(stats).size:
        yield (
            "The input does not record the limit on tree depth, which is usually "
            f"{_DEFAULT_MAX_TREEDEPTH}. If the run had another, pass it as {_DEPTH_OPTION}."
        )


def compute_bfmi(energy: np.ndarray) -> np.ndarray:
    """Return the E-BFMI of the finite values along the last axis; NaN where it is undefined."""
    energy = np.where(np.isfinite(energy), energy, np.nan)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(np.diff(energy) ** 2, axis=-1) / np.nanvar(energy, axis=-1, ddof=1)


def _find_recorded_chains(stats: Stats, *names: str) -> np.ndarray:
    masks = [np.isfinite(stats[name]).any(axis=1) for name in names if name in stats]
    return np.any(masks, axis=0)


def _get_unflagged_depths(stats: Stats) -> np.ndarray:
    """Return the tree depths of the draws whose limit is unknown."""
    if "tree_depth" not in stats:
        return np.empty(0)
    depths = stats["tree_depth"]
    return depths[np.isfinite(depths) & np.isnan(stats.get("reached_max_treedepth", np.nan))]


def _check_divergences(is_divergent: np.ndarray) -> Check:
    count = int(np.count_nonzero(is_divergent))
    problem = (
        f"{format_count(count, 'draw')} diverged, so part of the posterior may have been missed."
    )
    advice = (
        "Take smaller steps: set target_accept (Stan's adapt_delta) to 0.99. If divergences "
        "remain, tighten the priors on scales, or write the model in non-centred form."
    )
    return Check("Divergences", f"{count:,}", "none", count == 0, problem, advice)


def _check_tree_depth(stats: Stats) -> Iterator[Check]:
    """Yield a check of the draws whose limit is known, and one of the rest."""
    criterion = f"under {_MAX_SATURATED_FRACTION:.0%}"
    advice = (
        "Allow longer trajectories by raising max_treedepth, or centre and scale the predictors."
    )

    def check_fraction(fraction: float, limit: str) -> Check:
        problem = f"{fraction:.0%} of draws hit {limit} on tree depth, so sampling is inefficient."
        passed = fraction < _MAX_SATURATED_FRACTION
        return Check("Tree depth", f"{fraction:.1%} at {limit}", criterion, passed, problem, advice)

    flags = stats.get("reached_max_treedepth", np.empty(0))
    if (flags := flags[~np.isnan(flags)]).size:
        yield check_fraction(float(flags.mean()), "the limit")
    if not (depths := _get_unflagged_depths(stats)).size:
        return
    # The limit is at least the largest depth, so only the draws at that depth can have hit it.
    max_depth = int(depths.max())
    fraction = float(np.mean(depths == max_depth))
    if max_depth > _DEFAULT_MAX_TREEDEPTH:
        is_ambiguous = fraction >= _MAX_SATURATED_FRACTION
    else:
        is_plausible_limit = _MIN_PLAUSIBLE_LIMIT <= max_depth < _DEFAULT_MAX_TREEDEPTH
        is_ambiguous = is_plausible_limit and fraction > 0.9
    if is_ambiguous:
        problem = (
            f"Could not check tree depth: {fraction:.0%} of draws have depth {max_depth} and none "
            "is deeper, which may be the sampler's limit."
        )
        remedy = f"Pass the limit that the sampler used as {_DEPTH_OPTION}."
        observed = f"{fraction:.1%} at depth {max_depth}"
        yield Check("Tree depth", observed, f"{criterion} at the limit", None, problem, remedy)
    elif max_depth > _DEFAULT_MAX_TREEDEPTH:
        yield check_fraction(fraction, f"a possible limit of {max_depth}")
    else:
        saturated_fraction = float(np.mean(depths == _DEFAULT_MAX_TREEDEPTH))
        yield check_fraction(saturated_fraction, f"the usual limit of {_DEFAULT_MAX_TREEDEPTH}")


def _check_energy(energy: np.ndarray) -> Iterator[Check]:
    if not (is_recorded := np.isfinite(energy).any(axis=1)).any():
        return
    # A constant energy gives 0 / 0.
    min_bfmi = float(np.nan_to_num(compute_bfmi(energy[is_recorded])).min())
    problem = (
        f"The sampler moves slowly between energy levels (BFMI {min_bfmi:.2f}), so the tails may "
        "have been missed."
    )
    advice = "Use lighter-tailed priors, or write the model in non-centred form."
    observed, criterion = f"{min_bfmi:.2f} at least", f"{_MIN_BFMI} or more"
    yield Check("Energy (BFMI)", observed, criterion, min_bfmi >= _MIN_BFMI, problem, advice)
