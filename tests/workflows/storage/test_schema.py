"""The stored keys are the file format: a change here needs a new format version."""

import json
from dataclasses import dataclass, fields, replace

import h5py
import numpy as np
import pytest

import posterity as po
from posterity.diagnostics.verdict import Check
from posterity.inference.sampler_info import SamplerInfo
from posterity.inference.settings import Settings
from posterity.models.priors import PRIORS, ConditionalNormal, PositiveFlat
from posterity.models.priors.conjugate import JOINT_PRIORS
from posterity.workflows.storage import schema
from posterity.workflows.storage.serialization import Packer
from tests.support import load_table
from tests.workflows.saved.make import DIRECTORY

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")

STORED_PRIORS = [
    (po.Normal(1, 2), "Normal", {"mean": 1, "sd": 2}),
    (po.Laplace(1, 2), "Laplace", {"loc": 1, "scale": 2}),
    (po.StudentT(3, 1, 2), "StudentT", {"df": 3, "loc": 1, "scale": 2}),
    (po.Cauchy(1, 2), "Cauchy", {"loc": 1, "scale": 2}),
    (po.Flat(), "Flat", {}),
    (PositiveFlat(), "HalfFlat", {}),
    (po.HalfNormal(2), "HalfNormal", {"sd": 2}),
    (po.HalfCauchy(2), "HalfCauchy", {"scale": 2}),
    (po.HalfStudentT(3, 2), "HalfStudentT", {"df": 3, "scale": 2}),
    (po.Exponential(2), "Exponential", {"rate": 2}),
    (po.Gamma(3, 2), "Gamma", {"shape": 3, "rate": 2}),
    (po.InverseGamma(3, 2), "InverseGamma", {"shape": 3, "scale": 2}),
    (po.Beta(3, 2), "Beta", {"a": 3, "b": 2}),
    (po.LKJ(3), "LKJ", {"eta": 3}),
    (po.Horseshoe(1, 2, 3), "Horseshoe", {"scale": 1, "slab_scale": 2, "slab_df": 3}),
    (
        ConditionalNormal(1.0, 2.0, np.array([0, 0.5]), 7),
        "ConditionalNormal",
        {"mean": 1, "sd": 2, "label_checksum": 7}
        | {"loadings": {"array": [0, 16], "dtype": "<f8", "shape": [2]}},
    ),
    (po.NIG(1, 2, 3, 4), "NIG", {"mean": 1, "V": 2, "a": 3, "b": 4}),
    (po.Jeffreys(), "Jeffreys", {}),
    (0.5, "Fixed", {"value": 0.5}),
]


def copy_through_json(record):
    return json.loads(json.dumps(record))


def read_record(path):
    with h5py.File(path) as file:
        return json.loads(file.attrs["posterity"])


def assert_no_defaults(instance):
    """A new field fails here until the test sets it, and then until the schema stores it."""
    assert all(getattr(instance, field.name) != field.default for field in fields(instance))


@pytest.mark.parametrize(("prior", "name", "parameters"), STORED_PRIORS, ids=str)
def test_prior_record(prior, name, parameters):
    packer, expected = Packer(), {"distribution": name, **parameters}
    record = copy_through_json(schema.encode_prior(prior, packer))
    assert record == expected
    decoded = schema.decode_prior(record, packer)
    assert (type(decoded), repr(decoded)) == (type(prior), repr(prior))


def test_every_prior_has_a_schema():
    assert {type(prior) for prior, *_ in STORED_PRIORS} >= {*(PRIORS | JOINT_PRIORS).values()}


def test_unlisted_prior_is_rejected():
    @dataclass(frozen=True, repr=False)
    class CustomNormal(po.Normal):
        pass

    with pytest.raises(po.PosterityError, match="CustomNormal cannot be saved"):
        schema.encode_prior(CustomNormal(0, 1), Packer())
    with pytest.raises(po.PosterityError, match="stored prior"):
        schema.decode_prior({"distribution": "pathlib.Path"}, Packer())


def test_settings_record():
    settings = Settings(1, 20, 30, 4, [{"x": 0.5}], 6, True)
    expected = {
        "chain_count": 1,
        "draw_count": 20,
        "warmup_count": 30,
        "thin": 4,
        "initial_values": [{"dict": [["x", 0.5]]}],
        "seed": 6,
        "keep_warmup": True,
    }
    assert_no_defaults(settings)
    assert copy_through_json(schema.encode_settings(settings, Packer())) == expected
    assert schema.decode_settings(expected, Packer()) == settings


def test_sampler_info_record():
    check = Check("Modes", "2", "1", np.False_, "Two modes.", "Fit again.", ("x",))
    info = SamplerInfo(
        *("mwg", "Metropolis within Gibbs", "it was requested", "MWG()", 30),
        *({"acceptance": np.float64(0.4)}, (check,), ("A note.",), ("x", "z")),
        *({"points": [[0.5]]}, (20,), {"posterity": "0.1.0"}),
    )
    expected = {
        "name": "mwg",
        "description": "Metropolis within Gibbs",
        "reason": "it was requested",
        "expression": "MWG()",
        "warmup_count": 30,
        "statistics": {"dict": [["acceptance", 0.4]]},
        "notes": ["A note."],
        "monitored_labels": ["x", "z"],
        "state": {"dict": [["points", [[0.5]]]]},
        "extended_at": [20],
        "checks": [
            {"name": "Modes", "observed": "2", "criterion": "1", "passed": False}
            | {"problem": "Two modes.", "advice": "Fit again.", "labels": ["x"]}
        ],
    }
    assert_no_defaults(check)
    assert_no_defaults(info)
    assert copy_through_json(schema.encode_sampler_info(info, Packer())) == expected
    assert schema.decode_sampler_info(expected, Packer(), info.versions) == info


def test_file_keys(tmp_path):
    po.load(DIRECTORY / "format1_walk.nc").save(path := tmp_path / "fit.nc")
    record = read_record(path)
    assert set(record) == {
        *("format", "versions", "settings", "sampler", "chains", "warmup", "model", "checksum")
    }
    assert set(record["model"]) == {
        *("kind", "formula", "table", "options", "time_step", "priors", "default_prior_labels"),
        *("encoder_state", "design_checksum", "gp_basis"),
    }
    encoder_state = Packer().unpack(record["model"]["encoder_state"])
    assert set(encoder_state["time"]) == {
        *("notation", "follows_local_clock", "could_be_codes", "accepted_range"),
        *("blank_rows", "counts_blank_rows"),
    }


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.nc")), ids=lambda path: path.stem)
def test_migration_preserves_settings_and_sampler_info(path, tmp_path):
    def list_values(value):
        """Return the leaves of a format 1 record or of a dataclass, in field order."""
        if isinstance(value, Settings | SamplerInfo | Check):
            return list_values([getattr(value, field.name) for field in fields(value)])
        if isinstance(value, list | tuple):
            return [leaf for item in value for leaf in list_values(item)]
        if not isinstance(value, dict):
            return [value]
        if "record" in value:
            return list_values(list(value["fields"].values()))
        return list_values(value.get("tuple", value.get("dict", list(value.items()))))

    stored, fit = read_record(path), po.load(path)
    assert list_values(fit.settings) == list_values(stored["settings"])
    assert list_values(replace(fit.run, versions={})) == list_values(stored["run"])
    fit.save(tmp_path / "fit.nc")
    resaved = po.load(tmp_path / "fit.nc")
    assert (resaved.settings, resaved.run) == (fit.settings, fit.run)


def test_flat_prior_on_scale_round_trip(tmp_path):
    model = po.model("dist ~ speed", load_table("cars"), priors={"sigma": po.Flat()})
    po.fit(model, draws=20, seed=1).save(tmp_path / "fit.nc")
    assert po.load(tmp_path / "fit.nc").model.priors == model.priors
