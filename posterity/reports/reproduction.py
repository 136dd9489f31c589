"""The section that closes every report: the calls, the data's fingerprint, seeds and versions."""

import platform
from collections.abc import Mapping
from typing import Any

from posterity.reports.page import Code, Facts, Part, Section, Text
from posterity.workflows.reproduction import describe_data, format_reproduction_code
from posterity.workflows.result import Fit
from posterity.workflows.storage.netcdf import get_library_versions

_MAX_FITS = 8


def build_reproduction_section(result: object, call: str) -> Section:
    fits = _get_fits(result)
    parts: list[Part] = []
    for name, fit in list(fits.items())[:_MAX_FITS]:
        facts = {"Fit": str(name)} if len(fits) > 1 else {}
        facts |= describe_data(fit) | {key: fit.facts()[key] for key in ("Sampler", "Draws")}
        parts += [Facts(facts), Code(format_reproduction_code(fit))]
    if len(fits) > _MAX_FITS:
        parts.append(Text(f"Shown are {_MAX_FITS} of {len(fits):,} fits."))
    if call:
        parts.append(Code(call))
    now = {"Python": platform.python_version(), **get_library_versions()}
    libraries = {"Versions": _format_versions(now)}
    for fit in fits.values():
        if changed := {n: v for n, v in fit.run.versions.items() if now.get(n) != v}:
            libraries["Drawn with"] = _format_versions(changed)
    return Section("To reproduce", [*parts, Facts(libraries)])


def _get_fits(result: Any) -> Mapping[Any, Fit]:
    held = getattr(result, "fits", None) or [getattr(result, "fit", result)]
    named = held if isinstance(held, Mapping) else dict(enumerate(held, 1))
    return {name: fit for name, fit in named.items() if isinstance(fit, Fit)}


def _format_versions(numbers: Mapping[str, str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in numbers.items())
