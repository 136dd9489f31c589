"""The sampler interface: a `Sampler` takes a `SamplingContext` and returns a `SamplerResult`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from posterity.diagnostics.chains import Chains
from posterity.diagnostics.diagnosis import Diagnosis
from posterity.diagnostics.verdict import Check
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.mode_weights import check_modes
from posterity.inference.sampler_info import SamplerInfo, diagnose_sampling

REQUESTED_REASON = "it was asked for"
"""The `reason` of a sampler that the user named. Saved fits hold this text."""


@dataclass(frozen=True)
class Sampler(ABC):
    """Base class of samplers: frozen dataclasses whose fields are their options.

    A subclass sets `name` and `description`, and implements `sample`. Pass an instance to
    `po.fit` as `sampler`.
    """

    name: ClassVar[str]
    description: ClassVar[str] = "a custom sampler"

    @abstractmethod
    def sample(self, context: SamplingContext) -> SamplerResult:
        """Return draws from `context.target`. Apply every one of `context.settings`, or raise."""

    def resume(self, context: SamplingContext, previous: SamplerInfo) -> SamplerResult:
        """Return draws that continue the run described by `previous`.

        By default this calls `sample`, with the last draws in `context.settings.init`.
        """
        return self.sample(context)


@dataclass(frozen=True, eq=False, repr=False)
class SamplerResult:
    """The labelled draws that a `Sampler` returns. Build one with `from_points`."""

    chains: Chains
    info: SamplerInfo
    latent: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Draws of shape (chains, draws, ...) that cannot be recomputed from `chains`."""
    warmup: Chains | None = None

    @classmethod
    def from_points(
        cls,
        sampler: Sampler,
        context: SamplingContext,
        points: np.ndarray,
        *,
        warmup: np.ndarray | None = None,
        tune: int | None = None,
        stats: Mapping[str, np.ndarray] | None = None,
        details: Mapping[str, float] | None = None,
        checks: Sequence[Check] | None = None,
        state: Mapping[str, Any] | None = None,
    ) -> Self:
        """Transform unconstrained points to the user's scale, and label them.

        Parameters
        ----------
        points
            The draws after warm-up and thinning, of shape (chains, draws, size).
        warmup
            The warm-up iterations, of shape (chains, tune, size). Kept if `keep_warmup` is set.
        tune
            The number of warm-up iterations; by default the length of `warmup`, or 0.
        stats
            Statistics of shape (chains, draws), under ArviZ's names. `lp` is added if absent.
        details
            Scalars for `fit.run.details`; by default the mean of `stats["acceptance_rate"]`.
        checks
            The sampler's own diagnostics; by default, that the chains mix between known modes.
        state
            Lists and numbers that `Sampler.resume` receives as `previous.state`.
        """
        settings, target = context.settings, context.target
        shape = (settings.chains, settings.draws, target.size)
        points = _validate_shape(sampler, "points", points, shape)
        stats = {
            name: _validate_shape(sampler, f"stats[{name!r}]", values, shape[:2])
            for name, values in (stats or {}).items()
        }
        if warmup is not None:
            warmup = _validate_shape(sampler, "warmup", warmup, (shape[0], None, shape[2]))
        if tune is None:
            tune = 0 if warmup is None else warmup.shape[1]
        if "lp" not in stats:
            stats["lp"] = _compute_log_densities(context, points)
        checks = check_modes(context, points) if checks is None else tuple(checks)

        context.progress.update("Checking the draws")
        chains, latent = target.constrain_draws(points, stats, settings.create_rng("complete"))
        info = build_sampler_info(
            sampler,
            tune,
            details=summarize_acceptance(stats) if details is None else details,
            checks=checks,
            notes=context.describe_modes(),
            judged=target.get_monitored_labels(chains),
            state=state or {},
        )
        if warmup is None or not (settings.keep_warmup and warmup.size):
            return cls(chains, info, latent)
        warmup_stats = {"lp": _compute_log_densities(context, warmup)}
        rng = settings.create_rng("warm-up")
        return cls(chains, info, latent, target.constrain_draws(warmup, warmup_stats, rng)[0])

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """Convergence diagnostics and `info.checks`. Once computed, the `Fit` reuses them."""
        return diagnose_sampling(self.chains, self.info)

    def with_reason(self, reason: str) -> Self:
        """Return a copy with `info.reason` replaced, keeping any cached `diagnosis`."""
        result = copy(self)
        object.__setattr__(result, "info", replace(self.info, reason=reason))
        return result


def build_sampler_info(sampler: Sampler, tune: int, **fields: Any) -> SamplerInfo:
    """Return the record of a run of `sampler`; `fields` are optional fields of `SamplerInfo`."""
    return SamplerInfo(
        sampler.name, sampler.description, REQUESTED_REASON, repr(sampler), tune, **fields
    )


def summarize_acceptance(stats: Mapping[str, np.ndarray]) -> dict[str, float]:
    """Return the mean acceptance rate as `SamplerInfo.details`; empty if `stats` has none."""
    rates = stats.get("acceptance_rate")
    return {} if rates is None else {"acceptance": float(rates.mean())}


def _compute_log_densities(context: SamplingContext, points: np.ndarray) -> np.ndarray:
    """Map points of shape (chains, draws, size) to log densities of shape (chains, draws)."""
    flat_points = points.reshape(-1, points.shape[2])
    return context.target.density.logp(flat_points).reshape(points.shape[:2])


def _validate_shape(
    sampler: Sampler, name: str, values: Any, expected: tuple[int | None, ...]
) -> np.ndarray:
    """Return `values` as an array. None in `expected` allows any length on that axis."""
    array = np.asarray(values)
    if array.ndim != len(expected) or any(
        length not in (None, actual) for length, actual in zip(expected, array.shape, strict=True)
    ):
        lengths = ", ".join("any" if length is None else str(length) for length in expected)
        raise PosterityError(
            f"{sampler!r} returned {name} of shape {array.shape}, but its settings and target "
            f"require ({lengths}). Put chains on the first axis, and apply draws, tune and thin."
        )
    return array
