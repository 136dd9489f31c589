"""A saved fit keeps its basis, and loads without the checks that a new model must pass."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize(
    "case", ["short_mode", "given_m", "surface", "unlike_units", "repeated_gp", "repeated_walk"]
)
def test_format_1_fit_keeps_its_basis_when_loaded_and_saved_again(case, tmp_path):
    expected = json.loads((SAVED / f"format1_{case}.json").read_text())
    po.load(SAVED / f"format1_{case}.nc").save(tmp_path / "again.nc")
    fit = po.load(tmp_path / "again.nc")
    assert fit.draws().mean().to_dict() == pytest.approx(expected["means"])
    assert fit.facts().get("GP") == expected["gp"]
    if expected["gp"]:
        assert po.waic(fit).elpd == pytest.approx(expected["elpd"], abs=1e-6)


def test_update_of_loaded_fit_chooses_new_basis():
    model = po.load(SAVED / "format1_short_mode.nc").model
    updated = po.update(model, pd.DataFrame({"day": [1000.0], "y": [np.sin(5)]}))
    assert updated.field.frequencies[-1] > 2 * np.pi / 30 > model.field.frequencies[-1]
