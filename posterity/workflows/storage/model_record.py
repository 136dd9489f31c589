"""The stored record of a model, and its restoration.

A model is rebuilt with its stored priors and encodings, and validated like any other. Loading
fails if this release computes a design that differs from the stored checksum.
"""

import hashlib
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.design_builder import add_site_column
from posterity.io.columns import is_numeric_column
from posterity.models.builder import restore_model
from posterity.models.gaussian_process.regression import GPRegression
from posterity.models.model import Model
from posterity.workflows.storage.schema import (
    Record,
    decode_prior,
    decode_priors,
    encode_prior,
    encode_priors,
)
from posterity.workflows.storage.serialization import Packer


def build_model_record(model: Any, packer: Packer) -> Record | None:
    """Return the record of `model`; None for a user's PyMC model, which is code."""
    if not isinstance(model, Model):
        return None
    if hasattr(model, "batches") and hasattr(model, "prior"):
        successes, trials = model.batches
        record = packer.pack_fields({"successes": successes, "trials": trials})
        return {"kind": "proportion", **record, "prior": encode_prior(model.prior, packer)}
    # The row orders are derived from unused columns, which a saved fit must not reveal.
    encoder_state = {key: value for key, value in model.encoder_state.items() if key != "orders"}
    record = packer.pack_fields(
        {
            "formula": model.formula,
            "table": get_formula_table(model),
            "options": model.options,
            "time_step": model.design.time_index and model.design.time_index.step,
            "default_prior_labels": sorted(model.defaulted),
            "encoder_state": encoder_state,
            "design_checksum": compute_design_checksum(model),
            "gp_basis": model.basis if isinstance(model, GPRegression) else None,
        }
    )
    return {"kind": "formula", **record, "priors": encode_priors(model.priors, packer)}


def restore_from_record(record: Record, packer: Packer, written_by: str) -> Model:
    """Return the model of `record`. `written_by` is the version of posterity that saved it."""
    if record["kind"] == "proportion":
        from posterity.models.proportions.model import proportion

        successes, trials = packer.unpack([record["successes"], record["trials"]])
        return proportion(successes, trials, prior=decode_prior(record["prior"], packer))
    options = packer.unpack(record["options"])
    model = restore_model(
        record["formula"],
        packer.unpack(record["table"]),
        decode_priors(record["priors"], packer),
        options | {"step": packer.unpack(record["time_step"])},
        packer.unpack(record["encoder_state"]),
    )
    if not has_design_checksum(model, packer.unpack(record["design_checksum"])):
        raise PosterityError(
            "This version would encode its rows differently from the one that saved it. Open it "
            f"with posterity {written_by}, or fit the model again."
        )
    if isinstance(model, GPRegression):
        model = replace(model, stored_basis=packer.unpack(record["gp_basis"]))
    return replace(model, defaulted=frozenset(record["default_prior_labels"]), options=options)


def get_formula_table(model: Model) -> pd.DataFrame:
    """Return the model's table and sites, with empty columns for those the formula removes."""
    design = model.design
    table = add_site_column(design.table, design.sites)
    aliases = design.formula.aliases
    formula_columns = sorted(aliases.find_columns([aliases.replace_names(model.formula)]))
    absent = [name for name in formula_columns if name not in table and name not in aliases.derived]
    return table.reindex(columns=[*table.columns, *absent])


def compute_design_checksum(model: Model) -> np.ndarray:
    """Return a weighted sum and an L1 norm of each likelihood input column, as (2, columns)."""
    rows = model.design.fitted
    weights = np.cos(np.arange(len(rows.matrix)))
    arrays = (rows.matrix, model.response, rows.offset, rows.trials, rows.steps, model.weights)
    columns = [array.T for array in arrays if array is not None]
    return np.hstack(
        [np.vstack([array @ weights, np.abs(array).sum(axis=-1)]) for array in columns]
    )


def has_design_checksum(model: Model, expected: np.ndarray) -> bool:
    actual = compute_design_checksum(model)
    return actual.shape == expected.shape and bool(
        (np.abs(actual - expected) <= 1e-10 * expected[1]).all()
    )


def compute_fingerprint(table: pd.DataFrame) -> str:
    """Return a digest of the column names and values of `table`, independent of their dtypes."""
    digest = hashlib.sha256()
    for name in sorted(table.columns):
        column = table[name]
        digest.update(f"\0{name}\0".encode())
        if is_numeric_column(column):
            numbers = column.astype("float64").to_numpy()
            digest.update(np.where(np.isnan(numbers), np.nan, numbers + 0.0))
        else:
            digest.update("\0".join(column.astype("str").fillna("").tolist()).encode())
    return digest.hexdigest()[:16]
