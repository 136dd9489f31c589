"""The registry of samplers. To add one, write a module here and list it in `SAMPLERS`."""

import sys
from functools import partial

from posterity.exceptions import PosterityError, format_list
from posterity.formula.calls import parse_call
from posterity.inference.samplers.auto import Auto
from posterity.inference.samplers.base import Sampler
from posterity.inference.samplers.exact import Exact
from posterity.inference.samplers.factor_slice import AFSS
from posterity.inference.samplers.gibbs import Gibbs
from posterity.inference.samplers.independence import Independence
from posterity.inference.samplers.nuts import NUTS
from posterity.inference.samplers.pymc_steps import (
    HMC,
    BuiltSteps,
    DEMetropolisZ,
    Metropolis,
    Slice,
    StepClass,
)
from posterity.inference.samplers.smc import SMC
from posterity.inference.samplers.within_gibbs import AMWG, MWG

SAMPLERS: dict[str, type[Sampler]] = {
    sampler_class.name: sampler_class
    for sampler_class in (
        *(Auto, Exact, Independence, NUTS, Gibbs, MWG, AMWG, AFSS),
        *(HMC, Metropolis, Slice, DEMetropolisZ, SMC),
    )
}


def resolve_sampler(sampler: object) -> Sampler:
    """Return the `Sampler` for an instance, text such as 'nuts(max_treedepth=12)', or a PyMC
    step.
    """
    if isinstance(sampler, Sampler):
        if not hasattr(sampler, "name"):
            raise PosterityError(
                f"sampler={sampler!r} has no name. Set the class attribute name = 'my_sampler'."
            )
        return sampler
    if isinstance(sampler, str):
        name, bracket, options = sampler.partition("(")
        text = f"{name.strip().lower()}{bracket}{options}"
        return parse_call("sampler", text, SAMPLERS, "'nuts' or 'nuts(target_accept=0.95)'")
    if isinstance(sampler, type) and sampler in SAMPLERS.values():
        return sampler()
    # If PyMC has not been imported, `sampler` cannot be one of its step methods.
    if compound := sys.modules.get("pymc.step_methods.compound"):
        step_class = sampler.func if isinstance(sampler, partial) else sampler
        if isinstance(step_class, type) and issubclass(step_class, compound.BlockedStep):
            return StepClass(sampler)
        step_methods = list(sampler) if isinstance(sampler, list | tuple) else [sampler]
        if step_methods and all(
            isinstance(step, compound.BlockedStep | compound.CompoundStep) for step in step_methods
        ):
            return BuiltSteps(step_methods)
    raise PosterityError(
        f"sampler must be a name ({format_list(SAMPLERS, 20)}), a sampler such as po.NUTS(), "
        f"or a PyMC step method, not {sampler!r}. For several, use po.compare_samplers."
    )
