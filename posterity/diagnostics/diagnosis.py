"""A verdict together with its draws and convergence statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity.diagnostics import shapes, stationarity
from posterity.diagnostics.causes import MixingCauses, find_mixing_causes
from posterity.diagnostics.chains import Chains, resolve_labels
from posterity.diagnostics.checks import MIXING_CHECKS, check_draws
from posterity.diagnostics.convergence import MIN_DRAWS, compute_convergence_table
from posterity.diagnostics.hamiltonian import describe_missing_stats
from posterity.diagnostics.intervals import SUMMARY_COLUMNS, IntervalSpec
from posterity.diagnostics.verdict import Check, Verdict
from posterity.exceptions import format_count


@dataclass(frozen=True, repr=False, kw_only=True)
class Diagnosis(Verdict, Displayable):
    """A verdict, and the statistics behind it. Plots of chains and `po.report` take one."""

    chains: Chains = field(compare=False)
    statistics: pd.DataFrame = field(compare=False)
    """Monte Carlo error, ESS and R-hat of each monitored parameter."""
    guards: Sequence[Check] = ()
    """The checks from a sampler or model, which cannot be recomputed from the draws."""
    steps: Sequence[str] = ()
    source: str = ""

    @property
    def advice(self) -> list[str]:
        return list(self.steps) or super().advice

    @property
    def faulty(self) -> list[str]:
        """The parameters that failed a check."""
        failed = (check for check in self.checks if not check.passed)
        return list(dict.fromkeys(label for check in failed for label in check.labels))

    @cached_property
    def causes(self) -> MixingCauses | None:
        """The probable causes of poor mixing; None if the mixing checks passed."""
        failed = (
            check for check in self.checks if check.name in MIXING_CHECKS and not check.passed
        )
        labels = list(dict.fromkeys(label for check in failed for label in check.labels))
        return find_mixing_causes(self.chains, self.statistics, labels) if labels else None

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Return a row for every parameter, monitored or not, as in `fit.summary`."""
        interval_spec, labels = IntervalSpec(prob, interval), list(self.chains.labels)
        draws = self.chains.get_parameter_draws(labels).reshape(len(labels), -1)
        with np.errstate(invalid="ignore"):
            columns = np.insert(interval_spec.summarize(draws), 2, np.median(draws, axis=1), axis=1)
        names = [*SUMMARY_COLUMNS[:2], "median", *SUMMARY_COLUMNS[2:], *self.statistics.columns]
        table = pd.DataFrame(np.hstack([columns, self._all_statistics]), labels, names)
        table.attrs = interval_spec.attrs
        return table

    @cached_property
    def _all_statistics(self) -> np.ndarray:
        labels, table = list(self.chains.labels), self.statistics
        if list(table.index) != labels:
            unmonitored = compute_convergence_table(
                self.chains, list(set(labels).difference(table.index))
            )
            table = pd.concat([table, unmonitored]).loc[labels]
        return table.to_numpy()

    def regions(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each parameter's highest-density region, with a row and a mass for each piece."""
        interval_spec = IntervalSpec(prob)
        pieces = {
            label: shapes.compute_hdr(self.chains[label], prob) for label in self.chains.labels
        }
        labels = [label for label, rows in pieces.items() for _ in rows]
        table = pd.DataFrame(np.vstack(list(pieces.values())), labels, ["lower", "upper", "mass"])
        table.attrs = interval_spec.attrs
        return table

    def worst(self, count: int) -> list[str]:
        """Return the monitored labels; beyond `count` of them, the failed and lowest-ESS ones."""
        labels = list(self.statistics.index)
        slowest = self.statistics["ess_bulk"].sort_values(na_position="first").index
        ranked = [x for x in dict.fromkeys([*self.faulty, *slowest]) if x in self.statistics.index]
        return labels if len(labels) <= count else ranked[:count]

    def facts(self) -> dict[str, str]:
        chain_count, draw_count, _ = self.chains.values.shape
        size = f"{format_count(chain_count, 'chain')} of {draw_count:,}"
        facts = {"Draws": f"{size}, for {format_count(len(self.statistics), 'parameter')}"}
        if self.burn_in is not None:
            facts["Burn-in"] = f"{self.burn_in:,} suggested" if self.burn_in else "none needed"
        if (self.thin or 1) > 1:
            facts["Thin"] = f"by {self.thin:,} to save space; it adds no precision"
        return facts

    def stationarity(self, parameters: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Return Geweke's z and Heidelberger and Welch's test, by parameter and chain.

        `start` is the first draw of the stationary part, and `half_width` that of a 95% interval
        for its `mean`. One test in twenty fails by chance, so the verdict does not use them.
        """
        labels = (
            self.statistics.index
            if parameters is None
            else resolve_labels(self.chains.labels, parameters)
        )
        return stationarity.run_stationarity_tests(self.chains, list(labels))

    @cached_property
    def burn_in(self) -> int | None:
        """The number of initial draws to drop; None for short or nonstationary chains."""
        suggested = stationarity.estimate_burn_in(self.chains, list(self.statistics.index))
        return self.causes.burn_in if self.causes and self.causes.burn_in else suggested

    @property
    def thin(self) -> int | None:
        """A thinning interval that loses little precision; None if the bulk ESS is under 100."""
        min_ess = self.statistics["ess_bulk"].min()
        chain_count, draw_count, _ = self.chains.values.shape
        return max(1, round(chain_count * draw_count / min_ess / 2)) if min_ess >= 100 else None


def diagnose_chains(
    chains: Chains,
    source: str = "",
    options: Mapping[str, Any] | None = None,
    earlier: Sequence[Diagnosis] = (),
) -> Diagnosis:
    """Return the verdict on draws whose model is unknown.

    `options` holds the options of `po.diagnose` that selected these draws, which the advised calls
    repeat. The sampler checks and notes of the `earlier` verdicts are carried over.
    """
    table, options = compute_convergence_table(chains), options or {}
    inherited_checks = tuple(check for verdict in earlier for check in verdict.guards)
    earlier_notes = [note for verdict in earlier for note in verdict.notes]
    stat_notes = () if earlier else describe_missing_stats(chains.stats)
    notes = tuple(dict.fromkeys([*earlier_notes, *chains.notes, *stat_notes]))
    checks = (*check_draws(chains, table), *inherited_checks)
    diagnosis = Diagnosis(
        checks, notes, chains=chains, statistics=table, guards=inherited_checks, source=source
    )
    advice = [_build_mixing_advice(diagnosis.causes, options)] if diagnosis.causes else []
    advice += [check.advice for check in diagnosis.checks if not check.passed and check.advice]
    if constants := _find_constant_parameters(chains):
        call = _format_diagnose_call(options, ignore=[*options.get("ignore", ()), *constants])
        advice += [f"Or leave out (--ignore) those that are meant to be constant. Run: {call}"]
    return replace(diagnosis, steps=tuple(dict.fromkeys(advice)))


def _find_constant_parameters(chains: Chains) -> list[str]:
    """Return names that select exactly the constant parameters: whole variables where possible."""
    is_constant = (chains.values == chains.values[:1, :1]).all(axis=(0, 1))
    if is_constant.all() or chains.values.shape[1] < MIN_DRAWS:
        return []
    labels = np.array(chains.labels)
    varying_names = {label.partition("[")[0] for label in labels[~is_constant].tolist()}
    pairs = ((label, label.partition("[")[0]) for label in labels[is_constant].tolist())
    return list(dict.fromkeys(label if name in varying_names else name for label, name in pairs))


def _format_diagnose_call(options: Mapping[str, Any], **changes: Any) -> str:
    arguments = ", ".join(f"{name}={value!r}" for name, value in {**options, **changes}.items())
    return f"po.diagnose(draws, {arguments})"


def _build_mixing_advice(causes: MixingCauses, options: Mapping[str, Any]) -> str:
    dropped_count = options.get("burn_in", 0)
    if causes.burn_in:
        total = int(dropped_count + causes.burn_in)
        return (
            f"The first {total:,} draws still depend on the initial values. Drop those "
            f"(--burn-in {total}). Run: {_format_diagnose_call(options, burn_in=total)}"
        )
    if causes.disagreement:
        return (
            f"{causes.disagreement}, which more draws are unlikely to fix. Check that every "
            "chain had the same model and data, then look for several modes, which tighter priors "
            "rule out."
        )
    run_longer = f"Run each chain for {dropped_count + causes.draws:,} draws"
    if causes.ridge:
        return (
            f"{causes.ridge_description}, along which mixing is slow. {run_longer}, or better, "
            "centre the predictors or use a sampler that follows ridges, such as NUTS."
        )
    if causes.efficiency < 0.005:
        return (
            f"The chains drift or stick, and have not converged for {causes.labels[0]}. Use a "
            "longer warm-up, another sampler or tighter priors. "
            f"Failing that, {run_longer.lower()} or more."
        )
    return f"The chains are too short for how slowly {causes.labels[0]} moves. {run_longer}."
