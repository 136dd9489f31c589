"""Metadata of a sampling run, and the diagnostics of its draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from posterity.diagnostics.chains import Chains
from posterity.diagnostics.checks import check_draws
from posterity.diagnostics.convergence import compute_convergence_table
from posterity.diagnostics.diagnosis import Diagnosis
from posterity.diagnostics.verdict import Check


@dataclass(frozen=True)
class SamplerInfo:
    """The sampler that produced the draws, why it was chosen, and its statistics.

    Saved fits store the field names.
    """

    sampler: str
    description: str
    reason: str
    runner: str
    """The `repr` of the sampler, with its options."""
    tune: int
    details: Mapping[str, float] = field(default_factory=dict)
    checks: Sequence[Check] = ()
    """The sampler's own diagnostics, which cannot be recomputed from the draws."""
    notes: Sequence[str] = ()
    judged: Sequence[str] | None = None
    """The labels that the verdict covers; None for all."""
    state: Mapping[str, Any] = field(default_factory=dict)
    """The final points and tuning parameters, as lists, for `Sampler.resume`."""
    extended_at: Sequence[int] = ()
    """The number of draws per chain before each extension."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """The library versions that produced a loaded fit."""

    def covering(self, labels: Sequence[str] | None) -> SamplerInfo:
        return replace(self, judged=labels)


def diagnose_sampling(chains: Chains, info: SamplerInfo) -> Diagnosis:
    """Return the convergence diagnostics of `chains`, followed by the sampler's own checks."""
    table = compute_convergence_table(chains, None if info.judged is None else list(info.judged))
    guards, notes = tuple(info.checks), tuple(info.notes)
    checks = (*check_draws(chains, table), *guards)
    return Diagnosis(checks, notes, chains=chains, statistics=table, guards=guards)
