"""Runs PyMC's samplers on a target, and converts their traces."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from posterity.diagnostics.chains import get_sample_stats
from posterity.diagnostics.sampler_stats import standardize_stats
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.samplers.base import Sampler, SamplerResult

_DEFAULT_TUNE = 1000
_KEPT_STATS = ("acceptance_rate", "diverging", "energy", "reached_max_treedepth")


def add_density_potential(context: SamplingContext, center: np.ndarray, sds: np.ndarray) -> None:
    """Add the target's density at center + sds * standard to the enclosing `pm.Model`."""
    import pymc as pm
    from pytensor import shared
    from pytensor.graph import graph_replace

    import posterity.models.kernels.op_numba  # noqa: F401

    density = context.target.density
    graph, shape = density.graph, (density.graph.size,)
    standard = pm.Flat("standard", shape=shape)
    replacements = {graph.point: shared(center, shape=shape) + shared(sds, shape=shape) * standard}
    for variable, values in zip(graph.inputs, density.data, strict=True):
        replacements[variable] = shared(values, shape=variable.type.shape)
    pm.Potential("logp", graph_replace(graph.logp, replacements, strict=False))


def draw_jittered_initial_values(context: SamplingContext) -> list[dict[str, np.ndarray]]:
    from pymc.initial_point import make_initial_point_fn

    continuous = {
        context.model.values_to_rvs[variable] for variable in context.model.continuous_value_vars
    }
    draw = make_initial_point_fn(
        model=context.model, jitter_rvs=continuous, return_transformed=True
    )
    return [
        draw(seed)
        for seed in context.settings.create_rng("starts").integers(
            2**31, size=context.settings.chains
        )
    ]


def sample_steps(
    context: SamplingContext, model: Any, step: Any, starts: Sequence[Mapping[str, Any]]
) -> tuple[Any, int]:
    """Return PyMC's unthinned trace, and the number of warm-up iterations."""
    import pymc as pm

    settings = context.settings
    tune, draws = (
        _DEFAULT_TUNE if settings.tune is None else settings.tune,
        settings.draws * settings.thin,
    )
    counter, total = count(1), settings.chains * (tune + draws)
    try:
        with silence_pymc(), np.errstate(all="ignore"):
            trace = pm.sample(
                draws,
                tune=tune,
                chains=settings.chains,
                cores=1,
                model=model,
                step=step,
                initvals=list(starts),
                random_seed=settings.create_rng("steps"),
                callback=lambda **_: context.progress.update("Sampling", next(counter) / total),
                discard_tuned_samples=not settings.keep_warmup,
                compute_convergence_checks=False,
                idata_kwargs={"include_transformed": True},
                progressbar=False,
            )
    except (pm.exceptions.SamplingError, ValueError, KeyError) as error:
        if "Not enough samples" in str(error):
            raise KeyboardInterrupt from None
        raise PosterityError(f"PyMC could not sample: {error}") from None
    # On Ctrl-C, PyMC returns a partial trace.
    sizes = trace["posterior"].sizes if "posterior" in trace else {}
    if (sizes.get("chain"), sizes.get("draw")) != (settings.chains, draws):
        raise KeyboardInterrupt
    return trace, tune


def flatten_trace(trace: Any, names: Sequence[str], group: str = "posterior") -> np.ndarray:
    """Concatenate the variables `names` of `group` to shape (chains, draws, size)."""
    arrays = [trace[group][name].to_numpy() for name in names]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def get_step_stats(trace: Any, thin: int) -> dict[str, np.ndarray]:
    """Return the trace's statistics, aggregated over each run of `thin` iterations."""
    raw_stats = get_sample_stats(trace)
    if "accepted" in raw_stats:
        raw_stats["acceptance_rate"] = raw_stats["accepted"].astype(float)
    stats = {}
    for name, values in standardize_stats(raw_stats).items():
        if name in _KEPT_STATS:
            by_draw = values.reshape(len(values), -1, thin)
            stats[name] = by_draw[..., -1] if name == "energy" else by_draw.mean(axis=2)
    if "diverging" in stats:
        stats["diverging"] = stats["diverging"] > 0
    return stats


def convert_trace(
    sampler: Sampler,
    context: SamplingContext,
    trace: Any,
    get_points: Callable[[str], np.ndarray],
    tune: int,
) -> SamplerResult:
    """Thin PyMC's `trace`. `get_points` returns the unconstrained points of one of its groups."""
    thin = context.settings.thin
    return SamplerResult.from_points(
        sampler,
        context,
        get_points("posterior")[:, thin - 1 :: thin],
        warmup=get_points("warmup_posterior") if context.settings.keep_warmup else None,
        tune=tune,
        stats=get_step_stats(trace, thin),
    )


@contextmanager
def silence_pymc() -> Iterator[None]:
    """Suppress PyMC's logging and short-run warnings, which the progress bar and verdict
    replace.
    """
    logger = logging.getLogger("pymc")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            yield
    finally:
        logger.setLevel(level)
