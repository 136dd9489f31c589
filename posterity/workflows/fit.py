"""`po.fit` and `fit.extend`."""

import warnings
from typing import Any

from posterity._utils.parallel import limit_blas_threads
from posterity._utils.progress import Progress
from posterity.exceptions import PosterityError, PosterityWarning
from posterity.inference.plan import plan_inference
from posterity.inference.samplers import Sampler, resolve_sampler
from posterity.inference.samplers.base import SamplerResult
from posterity.inference.settings import Settings, is_instance, validate_integer
from posterity.models.checks.repeated_rows import require_noise_in_repeats
from posterity.models.model import Model
from posterity.workflows.extend import extend_by_draws, extend_to_target_ess
from posterity.workflows.result import Fit, build_fit


def fit(
    model: Any,
    *,
    sampler: Any = "auto",
    chains: int = 4,
    draws: int = 1000,
    tune: int | None = None,
    thin: int = 1,
    init: Any = None,
    seed: int | None = None,
    keep_warmup: bool = False,
    target_ess: int | None = None,
    max_draws: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Draw from a model's posterior, and check the draws. Warns if the verdict is not ok.

    Parameters
    ----------
    model
        From `po.model`, or your own `pm.Model`.
    sampler
        A sampler's name; a `po.Sampler`, such as ``po.NUTS(target_accept=0.95)``; or a PyMC step
        method, such as ``pm.Slice``.
        ``"auto"`` takes the first that applies of ``"exact"``, ``"independence"`` and ``"nuts"``.
    chains, draws
        How many chains, and how many draws each one keeps.
    tune, thin
        Warm-up iterations per chain (by default, what the sampler needs), and iterations per
        kept draw.
    init
        Starting values on your own scale: a dict by label, or a list with one for each chain.
    seed
        Fixes every number, those of later predictions included. Without it, one is chosen and
        kept as `fit.seed`.
    keep_warmup
        Whether to keep the warm-up, as `fit.warmup`, for `po.plots.trace` to show.
    target_ess, max_draws
        Continue past `draws` until every bulk and tail ESS reaches the target, or until each chain
        has `max_draws` (by default 50,000, or more for a large target) and the verdict fails.
    progress
        Whether to show a bar. By default, long runs show one on a terminal or in a notebook.

    Examples
    --------
    >>> fit = po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1)
    >>> fit.summary()
    """
    resolved_sampler = resolve_sampler(sampler)
    settings = Settings.from_arguments(chains, draws, tune, thin, init, seed, keep_warmup)
    ess_target = _validate_ess_target(target_ess, max_draws, settings.draws)
    require_model(model, settings, "po.fit")
    if keep_warmup and tune == 0:
        raise PosterityError("With tune=0 there is no warm-up to keep. Leave one of the two out.")
    with limit_blas_threads(), Progress(progress) as progress_bar:
        result = sample_posterior(model, resolved_sampler, settings, progress_bar)
        return _warn_unless_ok(
            extend_to_target_ess(result, *ess_target, progress_bar, resolved_sampler)
            if ess_target
            else result,
            stacklevel=3,
        )


def require_model(model: Any, settings: Settings, caller: str) -> None:
    if isinstance(model, Model):
        settings.check_memory_limit(len(model.labels))
    elif not is_instance(model, "pymc", "Model"):
        raise PosterityError(
            f"{caller} takes a model from po.model(formula, data), or a pm.Model, "
            f"not {type(model).__name__}."
        )


def sample_posterior(model: Any, sampler: Sampler, settings: Settings, progress: Progress) -> Fit:
    """Return a fit without warning about its verdict, which the caller must check."""
    # po.model checks this too, but an updated or loaded model has not passed through it.
    require_noise_in_repeats(model)
    result = sampler.sample(plan_inference(model, settings, progress))
    if not isinstance(result, SamplerResult):
        raise PosterityError(
            f"{type(sampler).__name__}.sample returned {type(result).__name__}, not a "
            "po.SamplerResult. Return po.SamplerResult.from_points(self, context, points)."
        )
    if settings.keep_warmup and result.warmup is None:
        raise PosterityError(
            f"{result.info.sampler} has no warm-up to keep. Leave keep_warmup out."
        )
    return build_fit(model, settings, result)


def extend_fit(fit: Fit, draws: Any, target_ess: Any, max_draws: Any, progress: bool | None) -> Fit:
    ess_target = _validate_ess_target(target_ess, max_draws, fit.settings.draws)
    if ess_target and draws is not None:
        raise PosterityError("Give extend either a number of draws or target_ess, not both.")
    extra_draws = fit.settings.draws if draws is None else validate_integer("draws", draws)
    with limit_blas_threads(), Progress(progress) as progress_bar:
        return _warn_unless_ok(
            extend_to_target_ess(fit, *ess_target, progress_bar)
            if ess_target
            else extend_by_draws(fit, extra_draws, progress_bar),
            stacklevel=4,
        )


def _validate_ess_target(
    target_ess: Any, max_draws: Any, draws: int
) -> tuple[int, int | None] | None:
    if target_ess is None:
        if max_draws is not None:
            raise PosterityError("max_draws caps a run to target_ess. Give that too, or use draws.")
        return None
    draw_limit = (
        None if max_draws is None else validate_integer("max_draws", max_draws, least=draws)
    )
    return validate_integer("target_ess", target_ess), draw_limit


def _warn_unless_ok(result: Fit, stacklevel: int) -> Fit:
    if not result.verdict.ok:
        warnings.warn(str(result.verdict), PosterityWarning, stacklevel=stacklevel)
    return result
