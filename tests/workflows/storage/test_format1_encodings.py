"""Format 1 fits keep their time steps and encodings where new models read the input differently."""

import json

import pytest

import posterity as po
from tests.workflows.saved.encodings.make import DIRECTORY, compute_answers, make_cases

CASES = make_cases()
pytestmark = pytest.mark.filterwarnings("ignore:Verdict")


@pytest.mark.parametrize("name", CASES)
def test_answers_after_loading_and_resaving(name, tmp_path):
    path = DIRECTORY / f"format1_{name}.nc"
    expected = json.loads(path.with_suffix(".json").read_text())
    loaded = po.load(path)
    loaded.save(tmp_path / "format2.nc")
    for fit in (loaded, po.load(tmp_path / "format2.nc")):
        answers = compute_answers(fit, CASES[name][1])
        assert answers.keys() == expected.keys()
        for key, value in expected.items():
            assert answers[key] == (pytest.approx(value) if key.endswith("means") else value), key


@pytest.mark.parametrize("name", ["quarter_codes", "offsets", "sentinel_year", "boolean"])
def test_refit_keeps_the_stored_encoding(name):
    model = po.load(DIRECTORY / f"format1_{name}.nc").model
    refitted = model.refit(model.design.table)
    assert refitted.facts() == model.facts()
    assert (refitted.design.matrix == model.design.matrix).all()
