"""Validated settings that every sampler takes."""

import math
import secrets
import sys
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from posterity.exceptions import PosterityError

MAX_VALUES = 250_000_000


@dataclass(frozen=True)
class Settings:
    chains: int
    draws: int
    """Draws kept per chain, after warm-up and thinning."""
    tune: int | None
    """Warm-up iterations per chain; None selects the sampler's default."""
    thin: int
    init: Sequence[Mapping[str, Any]] | None
    """Starting values, one mapping per chain."""
    seed: int
    keep_warmup: bool = False

    @classmethod
    def from_arguments(
        cls,
        chains: Any,
        draws: Any,
        tune: Any,
        thin: Any,
        init: Any,
        seed: Any,
        keep_warmup: Any = False,
    ) -> Settings:
        chains = validate_integer("chains", chains, most=1000)
        if not isinstance(keep_warmup, bool | np.bool_):
            raise PosterityError(f"keep_warmup must be True or False, not {keep_warmup!r}.")
        return cls(
            chains,
            validate_integer("draws", draws),
            None if tune is None else validate_integer("tune", tune, least=0, most=10_000_000),
            validate_integer("thin", thin, most=10_000),
            None if init is None else _normalize_init(init, chains),
            resolve_seed(seed),
            bool(keep_warmup),
        )

    def create_rng(self, purpose: str) -> np.random.Generator:
        """Return a generator that depends only on `seed` and `purpose`, not on earlier calls."""
        return np.random.default_rng([self.seed, zlib.crc32(purpose.encode())])

    def check_memory_limit(self, parameter_count: int) -> None:
        """Raise if the draws of `parameter_count` parameters exceed `MAX_VALUES` numbers."""
        draws = self.draws + self.keep_warmup * (self.tune or 0)
        if (value_count := self.chains * draws * parameter_count) > MAX_VALUES:
            raise PosterityError(
                f"{self.chains} chains of {draws:,} draws of {parameter_count:,} parameters are "
                f"{value_count:,} numbers, and the limit is {MAX_VALUES:,}. Keep fewer draws, and "
                "use thin= for a longer run."
            )


def validate_integer(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or raise unless it is an integer within the inclusive bounds."""
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_integer or value < least or (most is not None and value > most):
        allowed = f"{least} or more" if most is None else f"from {least} to {most:,}"
        raise PosterityError(f"{name} must be a whole number, {allowed}, not {value!r}.")
    return int(value)


def validate_positive_number(name: str, value: Any, below: float | None = None) -> float:
    """Return `value` as a float, or raise unless 0 < value < `below`."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not is_real or not 0 < value < (below or math.inf):
        allowed = f"between 0 and {below}" if below else "a positive number"
        raise PosterityError(f"{name} must be {allowed}, not {value!r}.")
    return float(value)


def resolve_seed(seed: Any) -> int:
    """Return the validated `seed`, or a random one if it is None."""
    return secrets.randbelow(2**31) if seed is None else validate_integer("seed", seed, least=0)


def is_instance(value: object, module: str, class_name: str) -> bool:
    """Like `isinstance`, without importing `module`: if it is not loaded, it has no instances."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], class_name))


def _normalize_init(init: Any, chains: int) -> list[dict[str, Any]]:
    chain_inits = [init] * chains if isinstance(init, Mapping) else init
    try:
        if len(chain_inits) == chains:
            return [
                {str(name): np.asarray(value, float).tolist() for name, value in chain_init.items()}
                for chain_init in chain_inits
            ]
    except TypeError, ValueError, AttributeError:
        pass
    raise PosterityError(
        f"init must be a dict of numbers, such as {{'sigma': 1.0}}, or a list of {chains} such "
        f"dicts, one per chain, not {init!r}."
    )
