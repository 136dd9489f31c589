"""Named blocks of parameters, and the assignment of priors to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.models.priors import LKJ, Flat, Horseshoe, PositiveFlat, Prior
from posterity.models.priors.multivariate import check_conditional_priors, replace_priors


@dataclass(frozen=True)
class ParameterBlock:
    """Parameters that form one variable of the PyMC model and of the trace."""

    name: str
    group: str
    """The key in `priors=` that covers the whole block."""
    labels: tuple[str, ...]
    build_defaults: Callable[[], Sequence[Prior]]
    """Called only when needed, since defaults need data and explicit priors do not."""
    dimension: str | None = None
    coordinates: tuple[str, ...] = ()
    is_scale: bool = False
    is_correlation: bool = False
    is_effect: bool = False
    """Whether these are group effects, whose prior depends on hyperparameters."""


def assign_priors(
    blocks: Sequence[ParameterBlock], user_priors: object
) -> tuple[dict[str, Prior | float], frozenset[str]]:
    """Return the prior or fixed value of each label, and the labels that took a default."""
    if not isinstance(user_priors, Mapping):
        raise PosterityError(
            f"priors must be NIG(...), Jeffreys() or a dict such as "
            f"{{'coefficients': Normal(0, 10)}}, not {user_priors!r}."
        )
    blocks = [block for block in blocks if not block.is_effect]
    valid_keys = dict.fromkeys(key for block in blocks for key in (*block.labels, block.group))
    for key in user_priors:
        if key not in valid_keys:
            raise build_unknown_name_error("parameter in priors", key, valid_keys)
    priors: dict[str, Prior | float] = {}
    defaulted = set[str]()
    for block in blocks:
        written: dict[str, Prior | float] = {}
        for label in block.labels:
            key = label if label in user_priors else block.group
            # A horseshoe given for all coefficients does not apply to the intercept.
            is_exempt = key != label == "Intercept" and isinstance(user_priors.get(key), Horseshoe)
            if key in user_priors and not is_exempt:
                written[label] = _validate_prior(user_priors[key], label, block)
        if missing := [label for label in block.labels if label not in written]:
            defaults = dict(zip(block.labels, block.build_defaults(), strict=True))
            written = replace_priors(defaults, written, block.labels)
            defaulted.update(missing)
        check_conditional_priors(written, block.labels)
        priors |= written
    if not any(isinstance(prior, Prior) for prior in priors.values()):
        raise PosterityError("Every parameter is fixed. Give at least one of them a prior.")
    return priors, frozenset(defaulted)


def _validate_prior(prior: object, label: str, block: ParameterBlock) -> Prior | float:
    is_scale = block.is_scale
    if isinstance(prior, Real) and not isinstance(prior, bool):
        value = float(prior)
        # The sd of a latent term may be 0, but at zero noise the response has no density.
        is_too_small = value <= 0 if label in ("sigma", "phi", "nu") else is_scale and value < 0
        if is_too_small or not math.isfinite(value):
            requirement = "positive" if is_scale else "finite"
            raise PosterityError(f"{label} cannot be fixed at {value}. Use a {requirement} number.")
        return value
    if not isinstance(prior, Prior):
        raise PosterityError(
            f"The prior for {label} must be one such as Normal(0, 10), or a number, not {prior!r}. "
            "NIG and Jeffreys cover every parameter, and are given alone."
        )
    if block.is_correlation != isinstance(prior, LKJ):
        raise PosterityError(
            f"{label} cannot take {prior}. A group term's correlations take LKJ(eta) or numbers, "
            "and nothing else takes LKJ."
        )
    if isinstance(prior, Flat):
        return PositiveFlat() if is_scale else Flat()
    if is_scale and prior.support == "real":
        raise PosterityError(
            f"{label} is positive, but {prior} allows negative values. "
            "Use HalfNormal, HalfStudentT, HalfCauchy, Exponential, Gamma or InverseGamma."
        )
    return prior
