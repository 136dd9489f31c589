"""Selects the first sampler that applies: exact, independence Metropolis, then NUTS."""

from dataclasses import dataclass

from posterity.inference.context import SamplingContext
from posterity.inference.samplers.base import Sampler, SamplerResult
from posterity.inference.samplers.exact import Exact, explain_no_exact_sampling
from posterity.inference.samplers.independence import Independence


@dataclass(frozen=True)
class Auto(Sampler):
    name = "auto"

    def sample(self, context: SamplingContext) -> SamplerResult:
        if explain_no_exact_sampling(context) is None:
            return Exact().sample(context).with_reason("the posterior has a closed form")
        result = Independence().sample(context)
        if result.info.sampler != Independence.name:
            return result
        cause = "init was given" if context.settings.init else "there is no closed form"
        return result.with_reason(
            f"{cause}, and a proposal fitted to the posterior passed its diagnostics"
        )
