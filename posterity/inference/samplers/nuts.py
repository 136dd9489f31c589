"""The No-U-Turn Sampler, by nutpie, preconditioned with the Gaussian approximation."""

from dataclasses import dataclass, replace
from numbers import Real

import numpy as np

from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.mode_weights import check_modes
from posterity.inference.sampler_info import SamplerInfo
from posterity.inference.samplers.base import Sampler, SamplerResult
from posterity.inference.settings import validate_integer


@dataclass(frozen=True)
class NUTS(Sampler):
    """Hoffman and Gelman's sampler (2014, JMLR 15), compiled once for each model structure.

    Parameters
    ----------
    target_accept
        The target acceptance rate of warm-up; higher means smaller steps. By default 0.8, then
        0.95 and 0.99 if a model from `po.model` has divergences.
    max_treedepth
        A draw takes at most 2 ** max_treedepth gradients.
    """

    name = "nuts"
    description = "NUTS, by nutpie"
    target_accept: float | None = None
    max_treedepth: int = 10

    def __post_init__(self) -> None:
        validate_integer("max_treedepth", self.max_treedepth, most=20)
        target_accept = self.target_accept
        if target_accept is not None and not (
            isinstance(target_accept, Real) and 0 < target_accept < 1
        ):
            raise PosterityError(f"target_accept must be between 0 and 1, not {target_accept!r}.")

    def sample(self, context: SamplingContext) -> SamplerResult:
        from posterity.inference.samplers.nutpie_chains import sample_chains

        settings, rng = context.settings, context.settings.create_rng("nuts")
        tune = 500 if settings.tune is None else validate_integer("tune under NUTS", settings.tune)
        starts = context.draw_initial_points(rng)
        # In a user's model, smaller steps could remove a funnel's divergences without exploring it.
        retries = (
            [0.95, 0.99]
            if self.target_accept is None and context.target.has_initial_approximations
            else []
        )
        for target_accept in [self.target_accept or 0.8, *retries]:
            options = {
                "tune": tune,
                "target_accept": float(target_accept),
                "maxdepth": self.max_treedepth,
            }
            points, stats = sample_chains(context, starts, options, rng)
            if not stats["diverging"].any():
                break
        warmup, points = np.split(points, [tune * settings.keep_warmup], axis=1)
        details = {
            "target acceptance": target_accept,
            "acceptance": float(stats["acceptance_rate"].mean()),
        }
        checks = check_modes(context, points)
        kept = np.s_[:, settings.thin - 1 :: settings.thin]
        thinned = {name: values[kept] for name, values in stats.items()}
        # Thinning must not hide a divergence.
        thinned["diverging"] = (
            stats["diverging"].reshape(len(points), -1, settings.thin).any(axis=2)
        )
        return SamplerResult.from_points(
            self,
            context,
            points[kept],
            warmup=warmup,
            tune=tune,
            stats=thinned,
            details=details,
            checks=checks,
        )

    def resume(self, context: SamplingContext, previous: SamplerInfo) -> SamplerResult:
        tuned_sampler = replace(self, target_accept=previous.details["target acceptance"])
        return tuned_sampler.sample(context)
