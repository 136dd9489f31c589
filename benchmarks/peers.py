"""Other samplers at their best: every core, float64, four chains.

Each gives draws as (chain, draw, parameter), with the named variables flattened in order.
"""

import logging
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from posterity._utils.parallel import CORE_COUNT

CHAINS = 4
# With these fusions JAX 0.12 keeps a few arrays from every gradient: 24 GB at 100,000 rows.
_LEAK_FREE_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}
_MAX_ROWS_WITH_FUSION = 20_000


def stack_draws(variables: Any, names: Sequence[str]) -> np.ndarray:
    arrays = [np.asarray(variables[name]) for name in names]
    return np.concatenate([array.reshape(*array.shape[:2], -1) for array in arrays], axis=2)


def sample_with_nutpie(
    model: Any, names: Sequence[str], draws: int = 1000, **nuts: Any
) -> np.ndarray:
    """`pm.sample` on a model. Pass data through `pm.Data`, or it compiles from nothing."""
    import pymc as pm

    logging.getLogger("pymc").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        return stack_draws(
            pm.sample(model=model, nuts=nuts, **_get_compiler_options(draws))["posterior"], names
        )


def sample_with_bambi(
    formula: str, data: Any, names: Sequence[str], **model_options: Any
) -> np.ndarray:
    import bambi as bmb

    for name in ("pymc", "bambi"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        model = bmb.Model(formula, data, **model_options)
        options = _get_compiler_options(1000)
        trace = model.fit(inference_method=options.pop("nuts_sampler"), **options)
    return stack_draws(trace["posterior"], names)


def _get_compiler_options(draws: int) -> dict[str, Any]:
    return {
        "draws": draws,
        "chains": CHAINS,
        "cores": CORE_COUNT,
        "nuts_sampler": "nutpie",
        "progressbar": False,
        "random_seed": 1,
    }


def build_numpyro_sampler(
    model: Callable[..., None],
    names: Sequence[str],
    draws: int = 1000,
    tune: int = 500,
    **nuts_options: Any,
) -> Callable[..., np.ndarray]:
    """A function of the model's arrays that compiles once for each shape of data.

    `MCMC.run` would compile on every call with parallel chains, so one chain is mapped instead.
    Call this before anything else imports JAX.
    """
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()
    import jax
    from numpyro.infer import MCMC, NUTS

    def chain(key: Any, arrays: Any) -> Any:
        kernel = NUTS(model, **nuts_options)
        mcmc = MCMC(kernel, num_warmup=tune, num_samples=draws, progress_bar=False)
        mcmc.run(key, *arrays)
        return mcmc.get_samples()

    chains = jax.pmap(chain, in_axes=(0, None))
    keys = jax.random.split(jax.random.PRNGKey(1), CHAINS)
    compiled: dict[Any, Any] = {}

    def run(*arrays: Any, compile_only: bool = False) -> Any:
        shapes = tuple(map(np.shape, arrays))
        if shapes not in compiled:
            options = _LEAK_FREE_OPTIONS if len(arrays[0]) > _MAX_ROWS_WITH_FUSION else None
            compiled[shapes] = chains.lower(keys, arrays).compile(options)
        return None if compile_only else stack_draws(compiled[shapes](keys, arrays), names)

    return run
