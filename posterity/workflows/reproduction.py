"""Generates the Python code that reproduces a fit."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from posterity.exceptions import PosterityError, format_count, format_list
from posterity.inference.samplers import SAMPLERS
from posterity.models.builder import get_written_priors
from posterity.models.builder import model as build_model
from posterity.models.model import Model
from posterity.models.priors import ConditionalNormal
from posterity.models.priors.conjugate import NIG
from posterity.workflows.fit import fit as run_fit
from posterity.workflows.result import Fit
from posterity.workflows.storage.model_record import (
    compute_design_checksum,
    compute_fingerprint,
    get_formula_table,
    has_design_checksum,
)

_LINE_WIDTH = 88


def describe_data(fit: Fit) -> dict[str, str]:
    if not isinstance(fit.model, Model):
        return {}
    table = fit.model.design.table
    return {
        "Data": f"{format_count(len(table), 'row')} of {format_list(table.columns, 12)}",
        "Fingerprint": f"{compute_fingerprint(table)} (SHA-256 of those columns)",
    }


def format_reproduction_code(fit: Fit) -> str:
    """Return code that gives the same draws, with the table bound to `data`."""
    lengths = [*fit.run.extended_at, fit.settings.draws]
    settings = _get_non_default_options(run_fit, vars(fit.settings) | {"draws": lengths[0]})
    sampler = fit.run.runner if fit.sampler in SAMPLERS else _SourceCode(fit.run.runner)
    lines = [
        "import posterity as po",
        "",
        format_model_call(fit.model),
        _format_call("fit = po.fit", "model", {"sampler": sampler, **settings}),
        *(f"fit = fit.extend({extra_draws})" for extra_draws in np.diff(lengths)),
    ]
    return "\n".join(lines)


def format_model_call(model: Any) -> str:
    if hasattr(model, "call"):
        return f"model = {model.call()}"
    if not isinstance(model, Model):
        return "# model is your PyMC model."
    options = _get_non_default_options(build_model, model.options)
    if options.get("link") == model.family.links[0]:
        del options["link"]
    # A model that was refitted or updated has defaults or encodings from other rows.
    candidates = [_abbreviate_priors(model, get_written_priors(model)), model.priors]
    for priors in filter(_has_source_form, candidates):
        with suppress(PosterityError), warnings.catch_warnings(action="ignore"):
            rebuilt = build_model(model.formula, get_formula_table(model), priors=priors, **options)
            same_rows = rebuilt.facts() == model.facts() and has_design_checksum(
                rebuilt, compute_design_checksum(model)
            )
            if same_rows and _serialize_model_state(rebuilt) == _serialize_model_state(model):
                arguments = options | (
                    {"priors": _SourceCode(_format_priors(priors))} if priors else {}
                )
                return _format_call("model = po.model", f"{model.formula!r}, data", arguments)
    return (
        "# This model learnt from earlier rows as well, which only its saved fit holds.\n"
        "model = po.load(path).model"
    )


def _has_source_form(priors: Any) -> bool:
    """Return False if `priors` holds a `ConditionalNormal`, whose repr omits its loadings."""
    values = priors.values() if isinstance(priors, Mapping) else ()
    return not any(isinstance(prior, ConditionalNormal) for prior in values)


def _serialize_model_state(model: Model) -> str:
    """Return the priors and encoder state as text, ignoring row orders from unused columns."""
    return repr((model.priors, model.encoder_state | {"orders": None}))


def _abbreviate_priors(model: Model, priors: Any) -> Any:
    """Collapse identical priors to their group's key, and a constant diagonal to one number."""
    if isinstance(priors, NIG):
        covariance = (
            np.diag(priors.V) if np.array_equal(np.diag(np.diag(priors.V)), priors.V) else priors.V
        )
        mean, covariance = (
            array.flat[0].item() if np.ptp(array) == 0 else array
            for array in (priors.mean, covariance)
        )
        return NIG(mean, covariance, priors.a, priors.b)
    if not isinstance(priors, Mapping):
        return priors
    for block in model.blocks:
        shared = {priors.get(label) for label in block.labels}
        if len(block.labels) > 1 and len(shared) == 1 and None not in shared:
            other_priors = {key: prior for key, prior in priors.items() if key not in block.labels}
            priors = {block.group: shared.pop(), **other_priors}
    return priors


class _SourceCode(str):
    def __repr__(self) -> str:
        return str(self)


def _format_priors(priors: Any) -> str:
    if not isinstance(priors, Mapping):
        return repr(priors) if isinstance(priors, float) else f"po.{priors!r}"
    pairs = [f"{key!r}: {_format_priors(prior)}" for key, prior in priors.items()]
    line = f"{{{', '.join(pairs)}}}"
    if len(line) < _LINE_WIDTH - 12:
        return line
    return "\n".join(["{", *(f"        {pair}," for pair in pairs), "    }"])


def _get_non_default_options(
    function: Callable[..., Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `options` that differ from the defaults of `function`."""
    parameters = inspect.signature(function).parameters
    return {
        name: value
        for name, value in options.items()
        if name in parameters and value != parameters[name].default
    }


def _format_call(prefix: str, first_argument: str, options: Mapping[str, Any]) -> str:
    arguments = [first_argument, *(f"{name}={value!r}" for name, value in options.items())]
    line = f"{prefix}({', '.join(arguments)})"
    if len(line) <= _LINE_WIDTH:
        return line
    return "\n".join([f"{prefix}(", *(f"    {argument}," for argument in arguments), ")"])
