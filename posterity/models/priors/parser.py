"""Parses priors from text, for the command line and saved fits, without `eval`."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from posterity.exceptions import PosterityError
from posterity.formula.calls import parse_call
from posterity.models.priors import PRIORS, ConditionalNormal, Prior
from posterity.models.priors.conjugate import JOINT_PRIORS, JointPrior

_WRITABLE_PRIORS = {
    name: prior_class
    for name, prior_class in (PRIORS | JOINT_PRIORS).items()
    if prior_class is not ConditionalNormal
}
# A key may contain "=", as in I(x >= 2), so the value is matched from the right.
_KEYED_PRIOR_PATTERN = re.compile(r"(.+?)\s*=\s*(\w+\s*\([^()]*\)|[^=()]+)")


def parse_prior(text: str) -> Prior | JointPrior | float:
    """Read one prior, such as 'Laplace(0, scale=100)', or a number that fixes a parameter."""
    with suppress(ValueError):
        return float(text)
    return parse_call("prior", text, _WRITABLE_PRIORS, "'Normal(0, 10)', or a number")


def parse_priors(texts: Iterable[str]) -> JointPrior | dict[str, Any]:
    """Read several 'KEY=Prior(...)' texts, or one joint prior."""
    texts = list(texts)
    priors_by_key: dict[str, Prior | JointPrior | float] = {}
    for text in texts:
        if match := _KEYED_PRIOR_PATTERN.fullmatch(text.strip()):
            if match[1] in priors_by_key:
                raise PosterityError(f"{match[1]!r} is given two priors. Keep one.")
            priors_by_key[match[1]] = parse_prior(match[2])
            continue
        prior = parse_prior(text.partition("=")[2] if re.match(r"[^(]*=", text) else text)
        if isinstance(prior, Prior | float):
            raise PosterityError(
                f"Say what the prior {text!r} is for, as in 'coefficients={text}'."
            )
        if len(texts) > 1:
            raise PosterityError(f"{text} covers every parameter, so it takes no other prior.")
        return prior
    return priors_by_key
