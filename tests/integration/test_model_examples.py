import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("name", ["exposure", "grouped"])
def test_seatbelt_example_law_effect_is_negative(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["fit"]
    assert fit.verdict.ok
    assert fit.summary().loc["law", "upper"] < 0
    assert (tmp_path / f"{name}.html").exists()
