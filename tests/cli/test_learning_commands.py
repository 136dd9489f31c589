"""The mode, update, effects and curve commands, compared with the Python API."""

import pytest

import posterity as po
from tests.support import ROOT

CARS = ROOT / "data" / "cars.csv"
MODEL_ARGUMENTS = (CARS, "dist ~ speed", "--prior", "NIG(0, 9, 1, 1)")


@pytest.fixture(scope="module")
def model():
    return po.model("dist ~ speed", CARS, priors=po.NIG(0, 9, 1, 1))


def test_mode_matches_api(cli, model):
    assert cli("mode", *MODEL_ARGUMENTS, "--json").json["mode"] == po.mode(model).to_dict()


def test_curves_match_api(cli, model, tmp_path):
    result = cli(
        "validation-curve", *MODEL_ARGUMENTS, "--seed", 1, "--json", "--report", "curve.html"
    )
    expected = po.validation_curve(model, seed=1)
    assert result.json["best"] == expected.best
    assert expected.headline in (tmp_path / "curve.html").read_text()
    errors = cli("learning-curve", *MODEL_ARGUMENTS, "--size", 9, "--seed", 1, "--json").json[
        "table"
    ]
    assert errors["9"] == po.learning_curve(model, [9], seed=1).table.loc[9].to_dict()


def test_update_and_effects(cli, model):
    po.fit(model, seed=1).save("first.nc")
    assert cli("update", "first.nc", CARS, "--save", "first.nc").status == 2
    updated = cli("update", "first.nc", CARS, "--save", "second.nc", "--json").json
    assert updated["facts"]["Rows"] == "100 used"
    (effect,) = cli("effects", "second.nc", "--json").json["effects"]
    assert effect["mean"] == pytest.approx(updated["summary"]["speed"]["mean"])
    assert cli("effects", "second.nc", "--ratios").status == 2
