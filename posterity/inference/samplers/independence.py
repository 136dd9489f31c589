"""Independence Metropolis-Hastings, with all proposals evaluated in batches.

See Chopin and Ridgway 2017, Statistical Science 32(1). It is exact MCMC, and is efficient if the
proposal covers the posterior. Diagnostics of the importance weights detect when it does not.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from posterity.diagnostics.verdict import Check
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.proposals.fitting import (
    MIN_EFFICIENCY,
    WeightedPoints,
    compute_efficiency,
    normalize_log_weights,
)
from posterity.inference.sampler_info import SamplerInfo
from posterity.inference.samplers.base import Sampler, SamplerResult
from posterity.inference.samplers.nuts import NUTS

_MAX_STEPS = 20
_MAX_REJECTIONS = 50
_MAX_REPEATED_DRAWS = 25
_CHEAP_EVALUATION_NS = 300
_NANOSECONDS_PER_BLOCK = 5e8
_VALUES_PER_BLOCK = 2**21


@dataclass(frozen=True)
class Independence(Sampler):
    """Independence Metropolis, with a mixture of t distributions fitted to the posterior.

    Parameters
    ----------
    fall_back
        Whether to fall back to NUTS when a diagnostic fails. If False, the verdict fails.
    """

    name = "independence"
    description = "independence Metropolis"
    fall_back: bool = True

    def sample(self, context: SamplingContext) -> SamplerResult:
        if failure_reason := context.modes.failure_reason:
            if not self.fall_back:
                raise PosterityError(
                    f"No proposal fits this model: {failure_reason}. Use sampler='nuts'."
                )
            return _fall_back_to_nuts(context, failure_reason)
        efficiency = context.proposal.efficiency
        if efficiency < MIN_EFFICIENCY and self.fall_back:
            return _fall_back_to_nuts(context, f"its proposal was only {efficiency:.1%} efficient")
        steps = _choose_steps_per_draw(efficiency, context.target.evaluation_cost_ns)
        result = self._sample_with_steps(context, steps)
        if _has_failed_check(result) and steps < _MAX_STEPS:
            result = self._sample_with_steps(context, min(4 * steps, 2 * _MAX_STEPS))
        if _has_failed_check(result) and self.fall_back:
            failed = next(check for check in result.diagnosis.checks if check.passed is False)
            return _fall_back_to_nuts(context, f"it failed a check ({failed.name}: {failed.found})")
        return result

    def resume(self, context: SamplingContext, previous: SamplerInfo) -> SamplerResult:
        """Continue without the fallback to NUTS, since a fit holds the draws of one sampler."""
        return self._sample_with_steps(context, int(previous.details["steps per draw"]))

    def _sample_with_steps(self, context: SamplingContext, steps: int) -> SamplerResult:
        """Take `steps` Metropolis steps per iteration, so that draws are nearly independent."""
        settings, rng = context.settings, context.settings.create_rng(f"independence by {steps}")
        tune = 25 if settings.tune is None else settings.tune
        kept_steps = steps * (tune + settings.thin * np.arange(1, settings.draws + 1)) - 1
        warmup = steps * np.arange(1, tune * settings.keep_warmup + 1) - 1
        chains = _IndependenceChains(
            context,
            context.proposal.weight_points(context.draw_initial_points(rng), rng),
            np.append(warmup, kept_steps),
        )
        chains.run_steps(rng)
        log_weights = np.concatenate(chains.log_weights)
        accepted = np.hstack(chains.accepted)
        rates = np.add.reduceat(accepted, np.append(0, kept_steps[:-1] + 1), axis=1, dtype=float)
        details = {
            "steps per draw": steps,
            "acceptance": float(accepted.mean()),
            "efficiency": compute_efficiency(log_weights),
        }
        check = _check_proposal(log_weights, accepted[:, steps * tune :], steps)
        post_warmup = np.s_[:, len(warmup) :]
        stats = {
            "lp": chains.logp[post_warmup],
            "acceptance_rate": rates / np.diff(kept_steps, prepend=-1),
        }
        return SamplerResult.from_points(
            self,
            context,
            chains.points[post_warmup],
            warmup=chains.points[:, : len(warmup)],
            tune=tune,
            stats=stats,
            details=details,
            checks=(check,),
        )


def _choose_steps_per_draw(efficiency: float, evaluation_cost_ns: float) -> int:
    """With an efficient proposal, extra steps add little ESS, so take them only if they are
    cheap.
    """
    if efficiency < 0.85 or evaluation_cost_ns <= _CHEAP_EVALUATION_NS:
        return math.ceil(2 / max(efficiency, 2 / _MAX_STEPS))
    return 2 if efficiency < 0.97 and evaluation_cost_ns < 2 * _CHEAP_EVALUATION_NS else 1


class _IndependenceChains:
    """Advances all chains in blocks of steps, storing the states at the steps in `kept_steps`."""

    def __init__(
        self, context: SamplingContext, start: WeightedPoints, kept_steps: np.ndarray
    ) -> None:
        self.context, self.state, self.kept_steps = context, start, kept_steps
        chain_count, size = start.points.shape
        self.points = np.empty((chain_count, len(kept_steps), size))
        self.logp = np.empty((chain_count, len(kept_steps)))
        self.log_weights: list[np.ndarray] = []
        self.accepted: list[np.ndarray] = []

    def run_steps(self, rng: np.random.Generator) -> None:
        chain_count, _, size = self.points.shape
        max_block_size = min(
            _NANOSECONDS_PER_BLOCK / self.context.target.evaluation_cost_ns,
            _VALUES_PER_BLOCK / (size + 8),
        )
        block, total = (
            max(int(max_block_size), 256) // chain_count + 1,
            int(self.kept_steps[-1]) + 1,
        )
        for first_step in range(0, total, block):
            self.context.progress.update("Sampling", first_step / total)
            self._advance_block(first_step, min(block, total - first_step), rng)

    def _advance_block(self, first_step: int, steps: int, rng: np.random.Generator) -> None:
        chain_count = len(self.points)
        batch = self.context.proposal.draw_points(chain_count * steps, rng)
        weights = batch.log_weights.reshape(chain_count, steps)
        thresholds = weights + rng.standard_exponential(weights.shape)
        accepted = np.array(
            list(
                map(_compute_acceptances, self.state.log_weights, weights, thresholds, strict=True)
            )
        )
        # Indices into the current states followed by the batch.
        rows = np.where(
            accepted, chain_count + np.arange(chain_count * steps).reshape(chain_count, steps), 0
        )
        rows = np.maximum(np.maximum.accumulate(rows, axis=1), np.arange(chain_count)[:, None])
        points = np.vstack([self.state.points, batch.points])
        logp = np.append(self.state.logp, batch.logp)
        stored = slice(*np.searchsorted(self.kept_steps, [first_step, first_step + steps]))
        stored_rows, last_rows = rows[:, self.kept_steps[stored] - first_step], rows[:, -1]
        self.points[:, stored], self.logp[:, stored] = points[stored_rows], logp[stored_rows]
        log_weights = np.append(self.state.log_weights, batch.log_weights)
        self.state = replace(
            batch,
            points=points[last_rows],
            logp=logp[last_rows],
            log_weights=log_weights[last_rows],
        )
        self.log_weights.append(batch.log_weights)
        self.accepted.append(accepted)


def _compute_acceptances(current: float, weights: np.ndarray, thresholds: np.ndarray) -> list[bool]:
    """Accept where the threshold, log weight + Exponential(1), exceeds the `current` log weight."""
    current, accepted = float(current), []
    for weight, threshold in zip(weights.tolist(), thresholds.tolist(), strict=True):
        accepted.append(is_accepted := threshold > current)
        if is_accepted:
            current = weight
    return accepted


def _check_proposal(log_weights: np.ndarray, accepted: np.ndarray, steps: int) -> Check:
    """Check the importance ESS, the largest weight, and the longest run of rejections."""
    efficiency = compute_efficiency(log_weights)
    max_weight = float(normalize_log_weights(log_weights).max()) if efficiency else 1.0
    accepted_steps = np.flatnonzero(np.pad(accepted, ((0, 0), (1, 1)), constant_values=True))
    rejections = int(np.diff(accepted_steps).max()) - 1
    # Even with a valid proposal, short runs have large weights, and inefficient ones long
    # rejections.
    rejection_limit = np.log(accepted.size + 1) * 5 / max(efficiency, MIN_EFFICIENCY)
    passed = (
        efficiency >= MIN_EFFICIENCY
        and max_weight < max(0.01, 40 / len(log_weights))
        and rejections < max(_MAX_REJECTIONS, _MAX_REPEATED_DRAWS * steps, rejection_limit)
    )
    observed = (
        f"{efficiency:.0%} efficient, largest weight {max_weight:.2%}, "
        f"at most {rejections} consecutive rejections"
    )
    required = f"{MIN_EFFICIENCY:.0%} efficient, no weight of 1%, no long rejection run"
    problem = f"The proposal does not cover the posterior: {observed}."
    return Check(
        "Proposal", observed, required, bool(passed), problem, "Run again with sampler='nuts'."
    )


def _has_failed_check(result: SamplerResult) -> bool:
    """Whether a check failed that another sampler could pass. None passes with too few draws."""
    chain_count, draw_count, _ = result.chains.values.shape
    checks = result.diagnosis.checks if chain_count * draw_count >= 1000 else result.info.checks
    return any(check.passed is False for check in checks)


def _fall_back_to_nuts(context: SamplingContext, cause: str) -> SamplerResult:
    return (
        NUTS()
        .sample(context)
        .with_reason(f"independence Metropolis fell back to it, since {cause}")
    )
