"""The score command, reports, plots and example."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity.cli import main
from tests.support import ROOT


@pytest.fixture
def run_score(fit, bodies, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fit.save("fit.nc")
    pd.concat(bodies, names=["scenario", "site"]).to_csv("bodies.csv")
    (tmp_path / "directory").mkdir()
    for name, table in bodies.items():
        table.to_csv(f"directory/{name}.csv", index=False)

    def run_command(line):
        with pytest.raises(SystemExit) as exit_info:
            main(["score", *line.split()])
        return exit_info.value.code, *capsys.readouterr()

    return run_command


@pytest.mark.parametrize("source", ["bodies.csv", "directory"])
def test_score_command_matches_api(run_score, fit, bodies, source):
    status, stdout, _ = run_score(f"fit.nc {source} --reference near --json")
    expected = po.score(fit, bodies, reference="near").table
    assert not status
    assert_allclose(
        pd.DataFrame(json.loads(stdout)["table"]).T.loc[expected.index], expected, atol=1e-9
    )


def test_score_command_report_with_attributes_and_progress(run_score, bodies, tmp_path):
    locations = {"scenario": list(bodies), "x": [0, 1, 2, 3], "y": [5, 6, 8, 7], "kind": "<b>$x$"}
    pd.DataFrame(locations).to_csv("locations.csv", index=False)
    options = "--attributes locations.csv --cube x,y --report r.html --table t.csv --progress"
    status, stdout, stderr = run_score(f"fit.nc bodies.csv {options}")
    page = (tmp_path / "r.html").read_text()
    assert not status
    assert "used twice" in stdout
    assert "Scoring" in stderr
    assert page.count("data:image/png") == 3
    assert "kind[&lt;b&gt;$x$]" in page
    assert pd.read_csv("t.csv")["weight"].sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bodies.csv", "saved fit"),
        ("fit.nc fit.nc bodies.csv", "twice"),
        ("fit.nc bodies.csv --table bodies.csv", "overwritten"),
        ("fit.nc bodies.csv --reference nere", "'near'"),
        ("fit.nc absent.nc", "absent.nc"),
    ],
)
def test_score_command_rejects_bad_input(run_score, line, message):
    status, _, stderr = run_score(line)
    assert status == 2
    assert message in stderr


def test_cube_plots_match_cube_values(fit, bodies):
    locations = pd.DataFrame(np.eye(4)[:, :3], list(bodies), ["x", "y", "z"])
    cube = po.score(fit, bodies).cube(locations, 2)
    plotted = po.plots.cube_slices(cube, "z", at=0.1).axes[0].collections[0].get_array()
    assert_allclose(plotted.filled(np.nan), cube[:, :, 0].T, atol=1e-4)
    mask = po.plots.cube_threshold(cube, 1e-3).axes[0].collections[0].get_array()
    assert mask.sum() == (cube > 1e-3).any("z").sum() > 0


def test_targets_report_lists_outliers(survey, tmp_path):
    table = survey.assign(y=survey["y"] + 5 * (survey.index == 9))
    targets = po.fit_targets({"y": "identity", "metal": "log"}, "a + b", table, seed=1)
    assert "Outlying rows" in po.report(targets, tmp_path / "targets.html").read_text()


def test_buried_source_example_recovers_source(tmp_path):
    example = runpy.run_path(str(ROOT / "examples" / "buried_source.py"))
    ranking, summary = example["main"](tmp_path, candidates=1000)
    ratios = ranking.table["log_ratio"]
    assert (ratios[["perturbed", "smoothed"]].abs() < 5).all()
    assert (ratios[["too deep", "far away", "noise"]] < -20).all()
    assert (abs(summary["mean"] - [1300, 700, -300]) < 3 * summary["sd"]).all()
    assert (summary["sd"] < 100).all()
