"""The stored form of settings, sampler information, checks and priors.

The string keys in this module are the file format. They do not follow the names of classes and
attributes, and changing one needs a new format version and a migration.
"""

from collections.abc import Mapping
from typing import Any

from posterity.diagnostics.verdict import Check
from posterity.exceptions import PosterityError, get_choice
from posterity.inference.sampler_info import SamplerInfo
from posterity.inference.settings import Settings
from posterity.models import priors
from posterity.models.priors.conjugate import NIG, Jeffreys
from posterity.workflows.storage.serialization import Packer

type Record = dict[str, Any]
"""A JSON object."""

# By stored distribution name: the class, and the attribute that each stored key holds.
_PRIOR_SCHEMAS: dict[str, tuple[type, dict[str, str]]] = {
    "Normal": (priors.Normal, {"mean": "mean", "sd": "sd"}),
    "Laplace": (priors.Laplace, {"loc": "loc", "scale": "scale"}),
    "StudentT": (priors.StudentT, {"df": "df", "loc": "loc", "scale": "scale"}),
    "Cauchy": (priors.Cauchy, {"loc": "loc", "scale": "scale"}),
    "Flat": (priors.Flat, {}),
    "HalfFlat": (priors.PositiveFlat, {}),
    "HalfNormal": (priors.HalfNormal, {"sd": "sd"}),
    "HalfCauchy": (priors.HalfCauchy, {"scale": "scale"}),
    "HalfStudentT": (priors.HalfStudentT, {"df": "df", "scale": "scale"}),
    "Exponential": (priors.Exponential, {"rate": "rate"}),
    "Gamma": (priors.Gamma, {"shape": "shape", "rate": "rate"}),
    "InverseGamma": (priors.InverseGamma, {"shape": "shape", "scale": "scale"}),
    "Beta": (priors.Beta, {"a": "a", "b": "b"}),
    "LKJ": (priors.LKJ, {"eta": "eta"}),
    "Horseshoe": (
        priors.Horseshoe,
        {"scale": "scale", "slab_scale": "slab_scale", "slab_df": "slab_df"},
    ),
    "ConditionalNormal": (
        priors.ConditionalNormal,
        {"mean": "mean", "sd": "sd", "loadings": "loadings", "label_checksum": "label_checksum"},
    ),
    "NIG": (NIG, {"mean": "mean", "V": "V", "a": "a", "b": "b"}),
    "Jeffreys": (Jeffreys, {}),
}


def encode_settings(settings: Settings, packer: Packer) -> Record:
    return packer.pack_fields(
        {
            "chain_count": settings.chains,
            "draw_count": settings.draws,
            "warmup_count": settings.tune,
            "thin": settings.thin,
            "initial_values": settings.init,
            "seed": settings.seed,
            "keep_warmup": settings.keep_warmup,
        }
    )


def decode_settings(record: Record, packer: Packer) -> Settings:
    return Settings(
        chains=record["chain_count"],
        draws=record["draw_count"],
        tune=record["warmup_count"],
        thin=record["thin"],
        init=packer.unpack(record["initial_values"]),
        seed=record["seed"],
        keep_warmup=record["keep_warmup"],
    )


def encode_sampler_info(info: SamplerInfo, packer: Packer) -> Record:
    """Return the record of `info`, without its versions, which the file stores at the top level."""
    record = packer.pack_fields(
        {
            "name": info.sampler,
            "description": info.description,
            "reason": info.reason,
            "expression": info.runner,
            "warmup_count": info.tune,
            "statistics": info.details,
            "notes": list(info.notes),
            "monitored_labels": None if info.judged is None else list(info.judged),
            "state": info.state,
            "extended_at": list(info.extended_at),
        }
    )
    return record | {"checks": [_encode_check(check, packer) for check in info.checks]}


def decode_sampler_info(record: Record, packer: Packer, versions: Mapping[str, str]) -> SamplerInfo:
    monitored_labels = record["monitored_labels"]
    return SamplerInfo(
        sampler=record["name"],
        description=record["description"],
        reason=record["reason"],
        runner=record["expression"],
        tune=record["warmup_count"],
        details=packer.unpack(record["statistics"]),
        checks=tuple(map(_decode_check, record["checks"])),
        notes=tuple(record["notes"]),
        judged=None if monitored_labels is None else tuple(monitored_labels),
        state=packer.unpack(record["state"]),
        extended_at=tuple(record["extended_at"]),
        versions=versions,
    )


def _encode_check(check: Check, packer: Packer) -> Record:
    return packer.pack_fields(
        {
            "name": check.name,
            "observed": check.found,
            "criterion": check.needed,
            "passed": check.passed,
            "problem": check.problem,
            "advice": check.advice,
            "labels": list(check.labels),
        }
    )


def _decode_check(record: Record) -> Check:
    return Check(
        name=record["name"],
        found=record["observed"],
        needed=record["criterion"],
        passed=record["passed"],
        problem=record["problem"],
        advice=record["advice"],
        labels=tuple(record["labels"]),
    )


def encode_priors(model_priors: Any, packer: Packer) -> Record | list[Record]:
    """Return one record for a joint prior, or a list of records with labels for a mapping."""
    if not isinstance(model_priors, Mapping):
        return encode_prior(model_priors, packer)
    return [{"label": label} | encode_prior(prior, packer) for label, prior in model_priors.items()]


def decode_priors(stored: Record | list[Record], packer: Packer) -> Any:
    if not isinstance(stored, list):
        return decode_prior(stored, packer)
    return {record["label"]: decode_prior(record, packer) for record in stored}


def encode_prior(prior: Any, packer: Packer) -> Record:
    """Return the record of a prior, or of the number at which a parameter is fixed."""
    if isinstance(prior, int | float):
        return {"distribution": "Fixed", "value": float(prior)}
    for name, (prior_type, attributes) in _PRIOR_SCHEMAS.items():
        if type(prior) is prior_type:
            parameters = {key: getattr(prior, attribute) for key, attribute in attributes.items()}
            return {"distribution": name} | packer.pack_fields(parameters)
    raise PosterityError(f"A prior of type {type(prior).__name__} cannot be saved: {prior!r}.")


def decode_prior(record: Record, packer: Packer) -> Any:
    """Return the prior of `record`. Only listed classes are built, and each validates its input."""
    if record["distribution"] == "Fixed":
        return record["value"]
    prior_type, attributes = get_choice("stored prior", record["distribution"], _PRIOR_SCHEMAS)
    return prior_type(**{name: packer.unpack(record[key]) for key, name in attributes.items()})
