import runpy

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("name", "expected"), [("cars", "-143.181"), ("mtcars", "odds fall at 20.")]
)
def test_example_output_and_report(name, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    output = capsys.readouterr().out
    assert expected in output
    assert "Verdict: passed" in output
    assert (tmp_path / f"{name}.html").stat().st_size > 10_000
