"""The state of one sampling run: the target, the settings, and cached approximations."""

from functools import cached_property
from typing import Any

import numpy as np

from posterity._utils.progress import Progress
from posterity.exceptions import PosterityError
from posterity.inference.mode_search import MAX_UNGUIDED_PARAMETERS, Modes, find_modes
from posterity.inference.proposals.fitting import MIN_EFFICIENCY, Proposal, fit_proposal
from posterity.inference.settings import Settings
from posterity.inference.target import ModelTarget, Target
from posterity.inference.transforms import Gaussian, ParameterTransform
from posterity.models.model import Model


class SamplingContext:
    """The input of a `Sampler`. A fallback sampler reuses the cached modes and proposal."""

    def __init__(self, model: Any, settings: Settings, progress: Progress) -> None:
        self.model = model
        self.settings = settings
        self.progress = progress

    @cached_property
    def target(self) -> Target:
        if isinstance(self.model, Model):
            return ModelTarget(self.model)
        from posterity.inference.pymc_target import PyMCTarget

        target = PyMCTarget(self.model, self.settings.create_rng("target"))
        self.settings.check_memory_limit(
            sum(int(np.prod(candidate.shape)) for candidate in target.variables)
        )
        return target

    @cached_property
    def modes(self) -> Modes:
        return find_modes(self.target, self.settings.create_rng("modes"), self.progress)

    @cached_property
    def proposal(self) -> Proposal:
        """The most efficient mixture proposal, over the candidate tail transforms."""
        rng, fitted = self.settings.create_rng("proposal"), []
        local_target = self.target.with_surrogate_density(self.modes.gaussians)
        for target in filter(
            None, [local_target.with_tail_transform(self.modes.gaussians), local_target]
        ):
            fitted.append(fit_proposal(target, self.modes, rng, self.progress))
            # Prefer the tail transform, unless it curves a ridge so much that efficiency is low.
            if fitted[-1].efficiency >= 3 * MIN_EFFICIENCY:
                break
        return max(fitted, key=lambda candidate: candidate.efficiency)

    @cached_property
    def gaussian_approximation(self) -> Gaussian | None:
        """A Normal approximation over unconstrained points; None if no reliable one is known."""
        if self.modes.failure_reason:
            return None
        if len(self.modes.gaussians) == 1 and self.proposal.efficiency >= MIN_EFFICIENCY:
            pilot = self.proposal.pilot
            if pilot and self.proposal.efficiency * len(pilot.points) > 20 * self.target.size:
                return self.proposal.estimate_moments()
        elif not self.target.has_initial_approximations:
            return None
        return self.unconstrained_modes[0]

    @property
    def preconditioner(self) -> np.ndarray:
        """The scale of NUTS's coordinates: sds, or a square matrix for the leading coordinates."""
        return (
            np.ones(self.target.size)
            if self.gaussian_approximation is None
            else self.gaussian_approximation.scale_matrix
        )

    @cached_property
    def unconstrained_modes(self) -> list[Gaussian]:
        """The Laplace approximation at each mode, over unconstrained points."""
        identity = ParameterTransform.identity(self.target.size)
        return [
            gaussian.change_coordinates(self.target.search_transform, identity)
            for gaussian in self.modes.gaussians
        ]

    def draw_initial_points(self, rng: np.random.Generator, width: float = 1.5) -> np.ndarray:
        """Return unconstrained points of shape (chains, size), each with a finite log density.

        Chains cycle through the modes, with offsets of `width` posterior sds. Values in
        `settings.init` override the drawn ones.
        """
        target, candidates = self.target, []
        modes = [] if self.modes.failure_reason else self.modes.gaussians
        for chain in range(self.settings.chains):
            if modes:
                # Shrink the offsets geometrically, in case the density is zero far from the mode.
                offsets = rng.standard_normal((12, target.size)) * 0.7 ** np.arange(12)[:, None]
                offsets[-1] = 0
                transformed = modes[chain % len(modes)].unstandardize(width * offsets)
                chain_candidates = target.search_transform.to_unconstrained(transformed)
            else:
                chain_candidates = target.draw_jittered_points(30, rng)
            if self.settings.init:
                chain_candidates = np.array(
                    [
                        target.apply_initial_values(point, self.settings.init[chain])
                        for point in chain_candidates[:3]
                    ]
                )
            candidates.append(chain_candidates)
        points = np.array([chain_candidates[0] for chain_candidates in candidates])
        for chain in np.flatnonzero(~np.isfinite(target.density.logp(points))).tolist():
            alternatives = candidates[chain][1:]
            feasible = (
                point for point in alternatives if np.isfinite(target.density.logp(point[None])[0])
            )
            if (start := next(feasible, None)) is None:
                raise self._build_initialization_error(chain)
            points[chain] = start
        return points

    def _build_initialization_error(self, chain: int) -> PosterityError:
        if self.settings.init:
            return PosterityError(
                f"The posterior density is zero at init={self.settings.init[chain]}. Start inside "
                "the range of each prior, or leave init out."
            )
        return PosterityError(
            "The posterior density is zero or undefined at every initial point. Check that the "
            "data are finite and possible under the model, or pass init=."
        )

    def describe_modes(self) -> tuple[str, ...]:
        """Return notes for the verdict on multimodality, or on a skipped mode search."""
        if (
            not self.target.has_initial_approximations
            and self.target.size > MAX_UNGUIDED_PARAMETERS
        ):
            reason = self.modes.failure_reason
            return (f"The verdict cannot rule out other modes of the posterior: {reason}.",)
        if len(self.modes.gaussians) < 2:
            return ()
        return (
            f"The posterior has {len(self.modes.gaussians)} modes. Look at its plots, since a mean "
            "or an interval may fall between them.",
        )
