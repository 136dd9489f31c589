"""Sequential Monte Carlo, by PyMC."""

from dataclasses import dataclass

from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.samplers.base import Sampler, SamplerResult
from posterity.inference.samplers.pymc_chains import flatten_trace, silence_pymc
from posterity.inference.settings import validate_positive_number
from posterity.inference.target import ModelTarget
from posterity.models.model import Model


@dataclass(frozen=True)
class SMC(Sampler):
    """PyMC's sequential Monte Carlo. Each chain is a population, tempered from the prior.

    Parameters
    ----------
    threshold
        The ESS that each stage keeps, as a fraction of the particles; higher means more stages.
    """

    name = "smc"
    description = "PyMC's sequential Monte Carlo"
    threshold: float = 0.5

    def __post_init__(self) -> None:
        object.__setattr__(
            self, "threshold", validate_positive_number("threshold", self.threshold, below=1)
        )

    def sample(self, context: SamplingContext) -> SamplerResult:
        import pymc as pm

        import posterity.models.kernels.op_numba  # noqa: F401
        from posterity.inference.samplers.smc_kernel import ScaleInvariantIMH

        settings, rng, size = (
            context.settings,
            context.settings.create_rng(self.name),
            context.target.size,
        )
        if settings.init or settings.tune or settings.keep_warmup or settings.thin > 1:
            raise PosterityError(
                "smc starts from the prior, and has no warm-up and no order to thin. Leave out "
                "init, tune, thin and keep_warmup, or use another sampler."
            )
        is_formula_model = isinstance(context.model, Model)
        if is_formula_model and not isinstance(context.target, ModelTarget):
            raise PosterityError("smc cannot draw latent walks from a prior. Use sampler='auto'.")
        if settings.draws < (min_draws := 10 * size):
            raise PosterityError(f"smc needs draws={min_draws} or more particles for this model.")
        model = (
            context.model.build_sampling_spec().graph_spec.build_pymc_model()
            if is_formula_model
            else context.model
        )
        context.progress.update("Sampling with SMC", is_slow=True)
        options = {"cores": 1, "progressbar": False, "compute_convergence_checks": False}
        try:
            with silence_pymc():
                trace = pm.sample_smc(
                    settings.draws,
                    kernel=ScaleInvariantIMH,
                    chains=settings.chains,
                    model=model,
                    random_seed=rng,
                    threshold=self.threshold,
                    idata_kwargs={"include_transformed": True},
                    **options,
                )
        except NotImplementedError:
            raise PosterityError(
                "smc starts with draws from the prior, and a flat or Jeffreys prior has none. "
                "Use proper priors, or sampler='auto'."
            ) from None
        points = flatten_trace(trace, [variable.name for variable in model.value_vars])
        return SamplerResult.from_points(self, context, points)
