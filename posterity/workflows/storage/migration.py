"""Converts the record of a format 1 file to the current format.

Format 1 stored settings, sampler information, checks and priors as
`{"record": class name, "fields": {field name: packed value}}`, and the model as one packed dict.
The names below are those of the release that wrote it.
"""

from dataclasses import asdict, replace

import pandas as pd

from posterity.formula.time.encoding import TimeEncoding
from posterity.formula.time.frequency import read_times
from posterity.formula.time.outliers import to_axis_values
from posterity.io.columns import select_columns
from posterity.models.gaussian_process.regression import GPRegression
from posterity.workflows.storage.format1_basis import recover_format_1_basis
from posterity.workflows.storage.model_record import restore_from_record
from posterity.workflows.storage.schema import Record
from posterity.workflows.storage.serialization import Packer


def migrate_format_1(record: Record, packer: Packer) -> Record:
    """Return the current form of `record`, whose arrays and tables are in `packer`."""
    written_by = record["versions"]["posterity"]
    return {
        "versions": record["versions"],
        "settings": _migrate_settings(record["settings"]["fields"]),
        "sampler": _migrate_sampler_info(record["run"]["fields"], packer),
        **migrate_format_1_layouts(record, packer),
        "model": record["model"]
        and _migrate_model(dict(record["model"]["dict"]), packer, written_by),
    }


def migrate_format_1_layouts(record: Record, packer: Packer) -> Record:
    """Return the layouts of the draws alone, which are read before the checksum is verified."""
    return {name: packer.unpack(record[name]) for name in ("chains", "warmup")}


def _migrate_settings(fields: Record) -> Record:
    return {
        "chain_count": fields["chains"],
        "draw_count": fields["draws"],
        "warmup_count": fields["tune"],
        "thin": fields["thin"],
        "initial_values": fields["init"],
        "seed": fields["seed"],
        "keep_warmup": fields["keep_warmup"],
    }


def _migrate_sampler_info(fields: Record, packer: Packer) -> Record:
    checks = fields["checks"] if isinstance(fields["checks"], list) else fields["checks"]["tuple"]
    return {
        "name": fields["sampler"],
        "description": fields["description"],
        "reason": fields["reason"],
        "expression": fields["runner"],
        "warmup_count": fields["tune"],
        "statistics": fields["details"],
        "notes": packer.unpack(fields["notes"]),
        "monitored_labels": packer.unpack(fields["judged"]),
        "state": fields["state"],
        "extended_at": packer.unpack(fields["extended_at"]),
        "checks": [_migrate_check(check["fields"], packer) for check in checks],
    }


def _migrate_check(fields: Record, packer: Packer) -> Record:
    return {
        "name": fields["name"],
        "observed": fields["found"],
        "criterion": fields["needed"],
        "passed": fields["passed"],
        "problem": fields["problem"],
        "advice": fields["advice"],
        "labels": packer.unpack(fields["labels"]),
    }


def _migrate_priors(packed: Record) -> Record | list[Record]:
    if "dict" not in packed:
        return _migrate_prior(packed)
    return [{"label": label} | _migrate_prior(prior) for label, prior in packed["dict"]]


def _migrate_prior(packed: Record | float) -> Record:
    if not isinstance(packed, dict):
        return {"distribution": "Fixed", "value": packed}
    # Format 2 kept the names of the distributions and of their parameters.
    return {"distribution": packed["record"], **packed["fields"]}


def _migrate_model(fields: Record, packer: Packer, written_by: str) -> Record:
    if "batches" in fields:
        successes, trials = fields["batches"]["tuple"]
        prior = _migrate_prior(fields["prior"])
        return {"kind": "proportion", "successes": successes, "trials": trials, "prior": prior}
    # Booleans have no entry under "levels", and so are still encoded as numbers.
    encoder_state = packer.unpack(fields["learnt"])
    # These are digests of unused columns, from which a cell could be computed.
    encoder_state.pop("orders", None)
    encoder_state["time"] = asdict(_derive_time_encoding(fields, packer))
    record = {
        "kind": "formula",
        "formula": fields["formula"],
        "table": fields["table"],
        "options": fields["options"],
        "time_step": fields["step"],
        "priors": _migrate_priors(fields["priors"]),
        "default_prior_labels": fields["defaulted"]["set"],
        "encoder_state": packer.pack(encoder_state),
        "design_checksum": fields["outline"],
        "gp_basis": None,
    }
    # Format 1 did not store the basis of a gp term, and recovering it takes the model.
    if "gp" in fields["formula"]:
        model = restore_from_record(record, packer, written_by)
        if isinstance(model, GPRegression):
            record["gp_basis"] = packer.pack(recover_format_1_basis(model))
    return record


def _derive_time_encoding(fields: Record, packer: Packer) -> TimeEncoding:
    """Return the encoding under which the times of the model have their format 1 steps.

    Format 1 ignored the index and blank rows, read no date codes, took written offsets in UTC,
    and counted cycles in elapsed steps.
    """
    if (time := packer.unpack(fields["options"]).get("time")) is None:
        return TimeEncoding("row", counts_blank_rows=False)
    column = select_columns(packer.unpack(fields["table"]), [str(time)])[str(time)].dropna()
    if column.empty:
        return TimeEncoding("number")
    times, offsets = read_times(column)
    if times.dtype.kind == "M":
        has_zone = offsets is not None or isinstance(times.dtype, pd.DatetimeTZDtype)
        encoding = TimeEncoding("date", follows_local_clock=not has_zone)
    else:
        encoding = TimeEncoding("serial" if isinstance(fields["step"], str) else "number")
    values = to_axis_values(encoding.decode(times))
    return replace(encoding, accepted_range=[float(values.min()), float(values.max())])
