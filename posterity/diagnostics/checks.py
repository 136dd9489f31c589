"""The convergence checks that apply to the draws of every sampler."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import chdtri

from posterity.diagnostics import stationarity
from posterity.diagnostics.causes import detect_outlying_starts
from posterity.diagnostics.chains import Chains
from posterity.diagnostics.convergence import MIN_DRAWS, compute_folded_ess
from posterity.diagnostics.hamiltonian import check_hamiltonian
from posterity.diagnostics.verdict import Check
from posterity.exceptions import format_count, format_list

R_HAT_LIMIT = 1.01
MIN_ESS = 400
MIXING_CHECKS = ("R-hat", "Bulk ESS", "Tail ESS", "Starts")
"""The checks whose advice depends on the cause of poor mixing."""
_FALSE_POSITIVE_RATE = 0.01


def check_draws(chains: Chains, statistics: pd.DataFrame) -> tuple[Check, ...]:
    """Return the checks of the parameters in `statistics`, a `compute_convergence_table`."""
    draw_count = chains.values.shape[1]
    if draw_count < MIN_DRAWS:
        problem = f"Could not check: each chain has only {format_count(draw_count, 'draw')}."
        advice = "Run each chain for 1,000 draws."
        length_check = Check("Draws per chain", str(draw_count), "4 or more", None, problem, advice)
        return (length_check, *check_hamiltonian(chains.stats))
    values = chains.get_parameter_draws(list(statistics.index))
    checks = [*_check_movement(values, statistics.index)]
    is_valid = ~statistics.index.isin([label for check in checks for label in check.labels])
    if is_valid.any():
        valid, values = (statistics[is_valid], values[is_valid]) if checks else (statistics, values)
        checks += [_check_r_hat(valid, values)]
        checks += [_check_ess(valid[f"ess_{part}"], part) for part in ("bulk", "tail")]
        checks += [*_check_duplicate_chains(values), *_check_starts(values, valid.index)]
    return (*checks, *check_hamiltonian(chains.stats))


def compute_r_hat_limits(ess: np.ndarray, chain_count: int, draw_count: int) -> np.ndarray:
    """Return each parameter's R-hat threshold: 1.01, raised to allow for multiple comparisons.

    Over m half-chains of n draws, R-hat squared is about 1 - 1/n + (m / ESS) chi2(m - 1) / (m - 1).
    `ess`, (parameters,), is bounded below, since a low ESS itself indicates that chains disagree.
    """
    half_chain_count = 2 * chain_count
    quantile = chdtri(half_chain_count - 1, _FALSE_POSITIVE_RATE / len(ess)) / (
        half_chain_count - 1
    )
    ess_floor = max(1000 if len(ess) <= 2 else 700, 100 * chain_count)
    squared = 1 - 1 / (draw_count // 2) + half_chain_count * quantile / np.fmax(ess, ess_floor)
    return np.maximum(R_HAT_LIMIT, np.sqrt(squared))


def _check_movement(values: np.ndarray, labels: pd.Index) -> Iterator[Check]:
    is_finite = np.isfinite(values).all(axis=(1, 2))
    if len(failed := list(labels[~is_finite])):
        problem = f"Some draws of {format_list(failed)} are NaN or infinite, so nothing is defined."
        advice = "Find what made those draws, such as an interrupted run, and run again."
        yield Check(
            "Finite draws", f"not for {format_list(failed)}", "all", False, problem, advice, failed
        )
    is_constant = (values == values[:, :, :1]).all(axis=2) & is_finite[:, None]
    if len(failed := list(labels[is_constant.any(axis=1)])):
        stuck_chains = np.flatnonzero(is_constant.any(axis=0))
        problem = (
            f"The draws of {format_list(failed)} are stuck: "
            f"constant in chain {format_list(stuck_chains)}."
        )
        advice = "Run again with another sampler or other starting points."
        if is_constant[is_constant.any(axis=1)].all():
            problem = (
                f"The draws of {format_list(failed)} are constant: they never move in any chain."
            )
        yield Check(
            "Moving chains", f"not for {format_list(failed)}", "all", False, problem, advice, failed
        )


def _check_duplicate_chains(values: np.ndarray) -> Iterator[Check]:
    """Yield a failed check if two chains are identical, which makes R-hat uninformative.

    Chains with the same seed can coalesce from different initial values, so only their second
    halves are compared.
    """
    first_chain_by_draws: dict[bytes, int] = {}
    values = values[..., values.shape[2] // 2 :]
    for chain in range(values.shape[1]):
        first = first_chain_by_draws.setdefault(values[:4, chain].tobytes(), chain)
        is_duplicate = first != chain and np.array_equal(values[:, first], values[:, chain])
        if is_duplicate and np.ptp(values[:, chain], axis=1).any():
            problem = (
                f"Chains {first} and {chain} are identical in their second half, so their "
                "agreement means nothing."
            )
            advice = "Give each chain its own seed, and name each file once."
            yield Check("Distinct chains", f"{first} = {chain}", "all", False, problem, advice)
            return


def _check_starts(values: np.ndarray, labels: pd.Index) -> Iterator[Check]:
    has_enough_draws = values.shape[2] >= stationarity.MIN_DRAWS
    if has_enough_draws and len(failed := list(labels[detect_outlying_starts(values)])):
        problem = (
            f"The first draws of {format_list(failed)} lie far outside all later ones, which "
            "distorts means and sds."
        )
        yield Check(
            "Starts", f"far for {format_list(failed)}", "forgotten", False, problem, labels=failed
        )


def _check_r_hat(statistics: pd.DataFrame, series: np.ndarray) -> Check:
    _, chain_count, draw_count = series.shape
    name, r_hat = "R-hat", statistics["r_hat"]
    criterion = f"under {R_HAT_LIMIT}"
    if chain_count < 2:
        problem = "Could not check that chains agree: there is only one chain."
        advice = "Run 4 chains, from different starting points."
        return Check(name, "undefined", criterion, None, problem, advice)
    if r_hat.hasnans:
        undefined = list(r_hat.index[r_hat.isna()])
        problem = f"Could not check {format_list(undefined)}: R-hat is undefined on so few values."
        return Check(name, "undefined", criterion, None, problem, labels=undefined)
    values = r_hat.to_numpy()
    ess = statistics["ess_bulk"].to_numpy(copy=True)
    # R-hat also compares spreads, of which antithetic chains have far fewer effective draws.
    exceeds_limit = values >= compute_r_hat_limits(ess, chain_count, draw_count)
    ess[exceeds_limit] = np.fmin(ess[exceeds_limit], compute_folded_ess(series[exceeds_limit]))
    limits = compute_r_hat_limits(ess, chain_count, draw_count)
    failed, max_r_hat = _sort_failed_labels(r_hat, values >= limits, -values), values.max()
    if not failed and max_r_hat >= R_HAT_LIMIT:
        scope = f"{format_count(len(values), 'parameter')} in {chain_count} chains"
        criterion = f"under {limits[values.argmax()]:.3f}, allowing for chance among {scope}"
    problem = (
        f"The chains disagree about {format_list(failed)}: R-hat is up to {max_r_hat:.3f}, "
        f"and should be {criterion}."
    )
    return Check(name, f"{max_r_hat:.3f} at most", criterion, not failed, problem, labels=failed)


def _check_ess(ess: pd.Series, kind: str) -> Check:
    values = np.nan_to_num(ess.to_numpy())
    failed, min_ess = _sort_failed_labels(ess, values < MIN_ESS, values), math.floor(values.min())
    problem = (
        f"Too few effective draws of {format_list(failed)}: the {kind} ESS is as low as "
        f"{min_ess:,}, and should be {MIN_ESS} or more."
    )
    observed, criterion = f"{min_ess:,} at least", f"{MIN_ESS} or more"
    return Check(
        f"{kind.capitalize()} ESS", observed, criterion, not failed, problem, labels=failed
    )


def _sort_failed_labels(
    column: pd.Series, is_failed: np.ndarray, sort_keys: np.ndarray
) -> list[str]:
    return [
        column.index[index] for index in np.argsort(sort_keys, kind="stable") if is_failed[index]
    ]
