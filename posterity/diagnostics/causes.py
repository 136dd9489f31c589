"""The probable causes of failed mixing checks, inferred from the draws alone."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.diagnostics import stationarity
from posterity.diagnostics.chains import Chains
from posterity.diagnostics.convergence import STATISTIC_COLUMNS, compute_convergence_statistics
from posterity.exceptions import format_list

_MAX_EXAMINED_PARAMETERS = 20
# At this ESS, R-hat rarely exceeds its threshold by chance.
_TARGET_ESS = 1000
_MAX_GROWTH_FACTOR = 100
_MIN_RIDGE_CORRELATION = 0.8
_LOW_EFFICIENCY = 0.1


@dataclass(frozen=True)
class MixingCauses:
    labels: list[str]
    """The parameters that failed, lowest ESS first."""
    efficiency: float
    """Their minimum ESS per draw."""
    draws: int
    """The draws per chain that reach the target ESS at that efficiency."""
    burn_in: int
    """The number of initial draws to drop; 0 if the initial values are not the cause."""
    disagreement: str
    """How individually stationary chains differ from one another; empty if they agree."""
    ridge: tuple[str, str, float] | None
    """A slow parameter, the one most correlated with it, and that correlation."""

    @property
    def is_slow(self) -> bool:
        return self.efficiency < _LOW_EFFICIENCY

    @property
    def ridge_description(self) -> str:
        assert self.ridge
        first, second, correlation = self.ridge
        digits = min(max(2, 1 - math.floor(math.log10(1 - abs(correlation) + 1e-9))), 6)
        return f"{first} and {second} form a ridge (correlation {correlation:.{digits}f})"


def find_mixing_causes(
    chains: Chains, table: pd.DataFrame, failed_labels: list[str]
) -> MixingCauses:
    """Return the causes for `failed_labels`, which are rows of the convergence `table`."""
    chain_count, draw_count, _ = chains.values.shape
    ess = table.loc[failed_labels, ["ess_bulk", "ess_tail"]].min(axis=1).fillna(1.0).sort_values()
    examined = list(ess.index[:_MAX_EXAMINED_PARAMETERS])
    values, min_ess = chains.get_parameter_draws(examined), float(ess.iloc[0])
    growth = min(max(2.0, max(_TARGET_ESS, 250 * chain_count) / min_ess), _MAX_GROWTH_FACTOR)
    efficiency = min_ess / (chain_count * draw_count)
    return MixingCauses(
        list(ess.index),
        efficiency,
        max(1000, round_up(growth * draw_count)),
        _suggest_burn_in(chains, examined, values, min_ess),
        _describe_disagreement(examined, values, table),
        _find_ridge(chains, examined, table) if efficiency < _LOW_EFFICIENCY else None,
    )


def round_up(count: float) -> int:
    """Return `count` rounded up to one significant digit."""
    unit = 10 ** math.floor(math.log10(count))
    return math.ceil(count / unit) * unit


def detect_outlying_starts(values: np.ndarray) -> np.ndarray:
    """Return, for each parameter, whether a chain's first draw is an extreme outlier.

    `values` has shape (parameters, chains, draws). A few such draws do not affect rank-based R-hat
    and ESS, but bias the mean. The threshold increases with tail weight, so that the outliers of a
    Cauchy distribution stay below it.
    """
    later = values[:, :, values.shape[2] // 10 :].reshape(len(values), -1)
    first, is_outlier = values[:, :, 0], np.zeros(len(values), dtype=bool)
    is_outside = (first.max(axis=1) > later.max(axis=1)) | (first.min(axis=1) < later.min(axis=1))
    for index in np.flatnonzero(is_outside):
        center = np.median(later[index])
        typical_deviation, max_deviation = np.quantile(np.abs(later[index] - center), [0.9, 1])
        if typical_deviation > 0:
            threshold = max_deviation * max(max_deviation / typical_deviation, 1.5) ** 1.5
            is_outlier[index] = np.abs(first[index] - center).max() > threshold
    return is_outlier


def _suggest_burn_in(chains: Chains, labels: list[str], values: np.ndarray, min_ess: float) -> int:
    draw_count = values.shape[2]
    if draw_count < stationarity.MIN_DRAWS:
        return 0
    dropped_count = stationarity.estimate_burn_in(chains, labels) or 0
    if detect_outlying_starts(values).any():
        return max(dropped_count, draw_count // 10)
    # The test also rejects slowly mixing chains, whose ESS a burn-in does not improve.
    remaining_ess = compute_convergence_statistics(values[:, :, dropped_count:])[:, 1:3].min()
    return dropped_count if remaining_ess > max(2 * min_ess, 100) else 0


def _describe_disagreement(labels: list[str], values: np.ndarray, table: pd.DataFrame) -> str:
    r_hats = table.loc[labels, "r_hat"].fillna(0).to_numpy()
    label, draws = labels[r_hats.argmax()], values[r_hats.argmax()]
    chain_ess = compute_convergence_statistics(draws[:, None])[
        :, STATISTIC_COLUMNS.index("ess_bulk")
    ]
    # Slow mixing alone cannot explain an R-hat this high among stationary chains.
    if not chain_ess.min() >= 20 or (r_hats.max() ** 2 - 1) * np.median(chain_ess) < 12:
        return ""
    centers = np.median(draws, axis=1)
    widths = np.abs(draws - centers[:, None]).mean(axis=1)
    shifts = (centers - np.median(centers)) / np.median(widths)
    ratios = np.log(widths / np.median(widths))
    is_shift = np.abs(shifts).max() > np.abs(ratios).max()
    deviations = shifts if is_shift else ratios
    outlying_chains = np.flatnonzero(
        deviations * deviations[np.abs(deviations).argmax()] > np.abs(deviations).max() ** 2 / 2
    )
    adjectives = ("lower", "higher") if is_shift else ("narrower", "wider")
    adjective = adjectives[bool(deviations[outlying_chains[0]] > 0)]
    return f"{label} is {adjective} in chain {format_list(outlying_chains)} than in the rest"


def _find_ridge(
    chains: Chains, labels: list[str], table: pd.DataFrame
) -> tuple[str, str, float] | None:
    candidates = list(table["ess_bulk"].dropna().nsmallest(10 * _MAX_EXAMINED_PARAMETERS).index)
    candidates = list(dict.fromkeys([*labels, *candidates]))
    values = chains.get_parameter_draws(candidates)
    values = (values - values.mean(axis=2, keepdims=True)).reshape(len(candidates), -1)
    with np.errstate(all="ignore"):
        values /= np.linalg.norm(values, axis=1, keepdims=True)
    correlations = np.nan_to_num(values[: len(labels)] @ values.T)
    np.fill_diagonal(correlations, 0)
    for first in range(len(labels)):
        for second in np.argsort(-np.abs(correlations[first]))[:3]:
            if abs(correlations[first, second]) < _MIN_RIDGE_CORRELATION:
                break
            # A monotonic transform of a parameter, such as a variance and its sd, is not a ridge.
            step_signs = np.sign(np.diff(values[[first, second]], axis=1))
            if abs(step_signs[0] @ step_signs[1]) < 0.995 * np.count_nonzero(
                step_signs.any(axis=0)
            ):
                pair = sorted([candidates[first], candidates[second]], key=chains.labels.index)
                return pair[0], pair[1], float(correlations[first, second])
    return None
