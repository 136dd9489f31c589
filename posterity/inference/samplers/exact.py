"""Independent draws from a closed-form posterior."""

from dataclasses import dataclass

from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.samplers.base import (
    Sampler,
    SamplerResult,
    build_sampler_info,
)
from posterity.inference.target import build_model_chains
from posterity.models.model import Model


@dataclass(frozen=True)
class Exact(Sampler):
    """Independent draws, whose distribution is unaffected by warm-up and thinning."""

    name = "exact"
    description = "independent draws from the closed form"

    def sample(self, context: SamplingContext) -> SamplerResult:
        if failure_reason := explain_no_exact_sampling(context):
            raise PosterityError(
                f"The exact sampler does not apply: {failure_reason}. Use sampler='auto'."
            )
        settings, tune = context.settings, context.settings.tune or 0
        exact, rng = (
            context.model.exact(),
            settings.create_rng(f"exact after {tune}, every {settings.thin}"),
        )
        order = [exact.labels.index(label) for label in context.model.labels]
        values = exact.sample(settings.chains * settings.draws, rng)[:, order]
        chains = build_model_chains(
            context.model, values.reshape(settings.chains, settings.draws, -1), {}
        )
        return SamplerResult(chains, build_sampler_info(self, tune))


def explain_no_exact_sampling(context: SamplingContext) -> str | None:
    """Return why `Exact` does not apply; None if it does."""
    if not isinstance(context.model, Model):
        return "a PyMC model has no known closed form"
    if reason := context.model.explain_no_closed_form():
        return f"there is no closed-form posterior, as {reason}"
    return "its draws have no starting point for init to set" if context.settings.init else None
