"""PyMC's step methods, applied to the target's density."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from posterity.diagnostics.chains import Chains
from posterity.diagnostics.sampler_stats import standardize_stats
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.samplers.base import (
    Sampler,
    SamplerResult,
    build_sampler_info,
    summarize_acceptance,
)
from posterity.inference.samplers.pymc_chains import (
    add_density_potential,
    convert_trace,
    draw_jittered_initial_values,
    flatten_trace,
    get_step_stats,
    sample_steps,
)
from posterity.inference.samplers.stepping import get_initial_gaussian
from posterity.inference.settings import validate_positive_number
from posterity.models.model import Model


@dataclass(frozen=True)
class _StepMethod(Sampler):
    """Passes the density to PyMC as one vector, with each coordinate scaled by its sd at the mode.

    A subclass names PyMC's class, and its fields are that class's arguments.
    """

    method: ClassVar[Any]

    def __post_init__(self) -> None:
        for option in fields(self):
            value = validate_positive_number(
                option.name, getattr(self, option.name), option.metadata.get("below")
            )
            object.__setattr__(self, option.name, value)

    def build_step(self, rng: np.random.Generator) -> Any:
        import pymc as pm

        return getattr(pm, self.method)(**vars(self), rng=rng)

    def sample(self, context: SamplingContext) -> SamplerResult:
        import pymc as pm

        gaussian, rng = get_initial_gaussian(context), context.settings.create_rng(self.name)
        sds = np.linalg.norm(gaussian.scale_matrix, axis=1)
        starts = (context.draw_initial_points(rng, width=2.5) - gaussian.mean) / sds
        context.progress.update("Compiling the model for PyMC", is_slow=True)
        with pm.Model(model=None) as model:
            add_density_potential(context, gaussian.mean, sds)
            step = self.build_step(rng)
        trace, tune = sample_steps(context, model, step, [{"standard": start} for start in starts])

        def get_points(group: str) -> np.ndarray:
            return gaussian.mean + sds * flatten_trace(trace, ["standard"], group)

        return convert_trace(self, context, trace, get_points, tune)


@dataclass(frozen=True)
class HMC(_StepMethod):
    """PyMC's HamiltonianMC: paths of a fixed length, in posterior sds, with tuned steps."""

    name = "hmc"
    description = "PyMC's Hamiltonian Monte Carlo"
    method = "HamiltonianMC"
    path_length: float = 2.0
    target_accept: float = field(default=0.9, metadata={"below": 1})


@dataclass(frozen=True)
class Metropolis(_StepMethod):
    """PyMC's Metropolis, a coordinate at a time. `scaling` is the first step, in posterior sds."""

    name = "metropolis"
    description = "PyMC's Metropolis"
    method = "Metropolis"
    scaling: float = 1.0


@dataclass(frozen=True)
class Slice(_StepMethod):
    """PyMC's Slice, a coordinate at a time. `w` is the first width, in posterior sds."""

    name = "slice"
    description = "PyMC's slice sampler"
    method = "Slice"
    w: float = 1.0


@dataclass(frozen=True)
class DEMetropolisZ(_StepMethod):
    """PyMC's DEMetropolisZ, which steps by differences of past draws, plus `scaling` of noise."""

    name = "demetropolisz"
    description = "PyMC's differential-evolution Metropolis"
    method = "DEMetropolisZ"
    scaling: float = 0.1


@dataclass(frozen=True, repr=False)
class StepClass(_StepMethod):
    """Any class of step method, or a `functools.partial` of one."""

    name = "step"
    description = "a PyMC step method"
    factory: Any

    def __post_init__(self) -> None:
        return

    def build_step(self, rng: np.random.Generator) -> Any:
        try:
            return self.factory(rng=rng)
        except (TypeError, ValueError) as error:
            raise PosterityError(
                f"{self!r} cannot step through this model's continuous parameters: {error} "
                "Choose another method, or give it its options with functools.partial."
            ) from None

    def __repr__(self) -> str:
        step_class = getattr(self.factory, "func", self.factory)
        options = "".join(f", {k}={v!r}" for k, v in getattr(self.factory, "keywords", {}).items())
        return (
            f"partial(pm.{step_class.__name__}{options})"
            if options
            else f"pm.{step_class.__name__}"
        )


@dataclass(frozen=True, repr=False)
class BuiltSteps(Sampler):
    """Step methods made for a user's own model, which may then have discrete variables."""

    name = "step"
    description = "PyMC step methods"
    steps: Sequence[Any]

    def sample(self, context: SamplingContext) -> SamplerResult:
        model, settings = context.model, context.settings
        value_variables = set() if isinstance(model, Model) else set(model.value_vars)
        if not all(value_variables.issuperset(step.vars) for step in self.steps):
            raise PosterityError(
                f"The step method {self!r} was made for another model. Pass its class, such as "
                "sampler=pm.Slice, or make it inside the pm.Model that you fit."
            )
        if model.discrete_value_vars:
            return self._sample_discrete_model(context)
        starts = context.target.density.compute_variables(
            context.draw_initial_points(settings.create_rng("starts"), width=2.5)
        )
        names = [variable.name for variable in model.free_RVs]
        initial = [dict(zip(names, values, strict=False)) for values in zip(*starts, strict=True)]
        trace, tune = sample_steps(context, model, list(self.steps), initial)
        get_points = partial(flatten_trace, trace, [variable.name for variable in model.value_vars])
        return convert_trace(self, context, trace, get_points, tune)

    def _sample_discrete_model(self, context: SamplingContext) -> SamplerResult:
        """Take the draws from PyMC's trace, since a model with discrete variables has no target."""
        model, settings = context.model, context.settings
        trace, tune = sample_steps(
            context, model, list(self.steps), settings.init or draw_jittered_initial_values(context)
        )
        free = [variable.name for variable in model.free_RVs]
        names = [*free, *(variable.name for variable in model.deterministics)]
        for group in {"posterior", "warmup_posterior"}.intersection(trace.children):
            trace[group] = trace[group].to_dataset()[names]
        unthinned, stats = Chains.from_trace(trace), get_step_stats(trace, settings.thin)
        kept = unthinned.values[:, settings.thin - 1 :: settings.thin]
        monitored_labels = [
            label for group in unthinned.group_labels()[: len(free)] for label in group
        ]
        note = "The verdict cannot rule out other modes of a posterior with discrete variables."
        info = build_sampler_info(
            self, tune, details=summarize_acceptance(stats), notes=(note,), judged=monitored_labels
        )
        warmup = Chains.from_trace(trace, "warmup_") if settings.keep_warmup else None
        warmup = warmup and replace(warmup, stats=standardize_stats(warmup.stats))
        return SamplerResult(replace(unthinned, values=kept, stats=stats), info, warmup=warmup)

    def __repr__(self) -> str:
        return f"[{', '.join(f'pm.{type(step).__name__}(...)' for step in self.steps)}]"
