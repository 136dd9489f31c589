"""Compiles a density for nutpie, once per structure, and runs its chains."""

import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import nutpie
import pymc as pm
import pytensor
from pytensor.graph import graph_replace

import posterity.models.kernels.op_numba  # noqa: F401
from posterity._utils.parallel import get_core_count
from posterity.diagnostics.chains import get_sample_stats
from posterity.diagnostics.sampler_stats import standardize_stats
from posterity.exceptions import PosterityError
from posterity.inference.context import SamplingContext
from posterity.inference.pytensor.density import BUILD_LOCK, Graph

_STATS = (
    *("diverging", "energy", "lp", "acceptance_rate", "step_size", "n_steps", "tree_depth"),
    "reached_max_treedepth",
)


def sample_chains(
    context: SamplingContext,
    starts: np.ndarray,
    options: Mapping[str, Any],
    rng: np.random.Generator,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Run one chain from each row of `starts`, and return points and statistics before thinning.

    The unconstrained points have shape (chains, iterations, size), and begin with the warm-up if
    `keep_warmup` is set.
    """
    density, preconditioner = context.target.density, context.preconditioner
    context.progress.update("Compiling the model for NUTS", is_slow=True)
    with BUILD_LOCK:
        compiled = _compile_for_nutpie(density.graph, preconditioner.shape)
    data = {f"data{index}": values for index, values in enumerate(density.data)} | {
        "preconditioner": preconditioner
    }
    used = {variable.name for variable in compiled.shared_var_keys}
    compiled = compiled.with_data(**{name: data[name] for name in data if name in used})
    draws = context.settings.draws * context.settings.thin
    seeds, finished_counts = rng.integers(2**63, size=len(starts)), np.zeros(len(starts))

    # nutpie takes no starting points, so each chain is its own run, shifted to its start.
    def start_chain(chain: int) -> Any:
        return nutpie.sample(
            compiled.with_data(start=starts[chain]),
            **options,
            draws=draws,
            chains=1,
            seed=int(seeds[chain]),
            save_warmup=context.settings.keep_warmup,
            blocking=False,
            progress_bar=False,
            progress_callback=lambda progress: finished_counts.put(
                chain, progress[0].finished_draws
            ),
        )

    def update_progress() -> None:
        context.progress.update(
            "Sampling with NUTS", finished_counts.mean() / (draws + options["tune"])
        )

    traces = _run_in_parallel(start_chain, len(starts), update_progress)
    groups = ["warmup_posterior"] * context.settings.keep_warmup + ["posterior"]
    standard = np.array(
        [np.concatenate([trace[name]["standard"][0] for name in groups]) for trace in traces]
    )
    stats = [standardize_stats(get_sample_stats(trace)) for trace in traces]
    leading = standard[..., : len(preconditioner)]
    leading[:] = (
        leading @ preconditioner.T if preconditioner.ndim == 2 else leading * preconditioner
    )
    points = starts[:, None] + standard
    return points, {
        name: np.concatenate([chain_stats[name] for chain_stats in stats]) for name in _STATS
    }


def _run_in_parallel(
    start_chain: Callable[[int], Any], count: int, update_progress: Callable[[], None]
) -> list[Any]:
    """Return each chain's trace. Polling here makes Ctrl-C raise, where nutpie would pad the
    draws.
    """
    running: dict[int, Any] = {}
    traces: dict[int, Any] = {}
    try:
        while len(traces) < count:
            update_progress()
            for chain in range(
                len(traces) + len(running), min(len(traces) + get_core_count(), count)
            ):
                running[chain] = start_chain(chain)
            for chain in list(running):
                with suppress(TimeoutError):
                    traces[chain] = running[chain].wait(timeout=0.004)
                    del running[chain]
    except RuntimeError as error:
        raise PosterityError(f"NUTS could not run: {error} Try passing init=.") from None
    finally:
        for sampler in running.values():
            with suppress(RuntimeError, ValueError):
                sampler.cancel()
    return [traces[chain] for chain in range(count)]


@lru_cache(32)
def _compile_for_nutpie(graph: Graph, preconditioner_shape: tuple[int, ...]) -> Any:
    def create_shared(name: str, shape: tuple[int | None, ...], dtype: str = "float64") -> Any:
        values = np.zeros([1 if length is None else length for length in shape], dtype)
        return pytensor.shared(values, name=name, shape=shape)

    with pm.Model(model=None) as model:
        standard = pm.Flat("standard", shape=graph.size)
        preconditioner, leading = (
            create_shared("preconditioner", preconditioner_shape),
            standard[: preconditioner_shape[0]],
        )
        offset = leading.set(
            preconditioner @ leading if preconditioner.ndim == 2 else preconditioner * leading
        )
        replacements = {graph.point: create_shared("start", (graph.size,)) + offset}
        for index, variable in enumerate(graph.inputs):
            replacements[variable] = create_shared(
                f"data{index}", variable.type.shape, variable.dtype
            )
        pm.Potential("logp", graph_replace(graph.logp, replacements, strict=False))
    # numba warns of caching and of memory layouts, neither of which a user can change.
    with warnings.catch_warnings(action="ignore"):
        return nutpie.compile_pymc_model(model, jitter_rvs=set())
