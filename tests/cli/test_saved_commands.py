from pathlib import Path

import pandas as pd
import pytest

import posterity as po
from tests.support import load_table


@pytest.fixture(scope="module")
def saved_fits(tmp_path_factory):
    def fit_and_save(name, model, **settings):
        fit = po.fit(model, seed=1, **settings)
        fit.save(path := tmp_path_factory.mktemp("fits") / f"{name}.nc")
        return fit, path

    cars = po.model("dist ~ speed", load_table("cars"), priors=po.Jeffreys())
    with pytest.warns(po.PosterityWarning):
        short = fit_and_save("short", cars, draws=10)
    nile = po.model("flow ~ rw1(1)", load_table("nile"), time="year")
    return {"cars": fit_and_save("cars", cars), "short": short, "nile": fit_and_save("nile", nile)}


def test_summary_matches_api(cli, saved_fits):
    fit, path = saved_fits["cars"]
    assert cli("summary", path).out == f"{fit}\n"
    result = cli("summary", path, "--prob", 0.5, "--json", "--table", "s.md")
    assert result.json["summary"] == fit.summary(0.5).to_dict("index")
    assert "50% highest-density" in Path("s.md").read_text()


def test_predict_keeps_row_order_and_columns(cli, saved_fits):
    fit, path = saved_fits["cars"]
    Path("new.csv").write_text("car;speed;mean\n=A;20,5;1\nB;4;2\n")
    result = cli("predict", path, "new.csv", "--kind", "mean", "--table", "p.csv", "--json")
    expected = fit.predict({"speed": [20.5, 4]}, kind="mean")
    assert result.json["predictions"] == expected.to_dict("records")
    written = pd.read_csv("p.csv")
    pd.testing.assert_frame_equal(written[list(expected)], expected, check_exact=True)
    assert written[["car", "mean_given", "prob"]].to_numpy().tolist() == [
        ["'=A", 1, 0.95],
        ["B", 2, 0.95],
    ]
    assert len(cli("predict", path, "--json").json["predictions"]) == 50


def test_forecast_and_paths_match_api(cli, saved_fits):
    fit, path = saved_fits["nile"]
    forecast = cli("predict", path, "--ahead", 2, "--json").json["predictions"]
    assert forecast == fit.predict(ahead=2).to_dict("records")
    assert [row["time"] for row in forecast] == [1971, 1972]
    assert cli("paths", path, "--ahead", 1, "--json").json["paths"] == fit.paths(1).to_dict(
        "records"
    )


def test_report_default_path(cli, saved_fits):
    _, path = saved_fits["cars"]
    result = cli("report", path, "--title", "Braking", "--json")
    assert result.json["report"] == str(path.with_suffix(".html"))
    assert "<h1>Braking</h1>" in path.with_suffix(".html").read_text()


@pytest.mark.parametrize("command", ["summary", "predict"])
def test_saved_failed_verdict_exits_3(cli, saved_fits, command):
    result = cli(command, saved_fits["short"][1], "--json")
    assert (result.status, result.json["verdict"]["ok"]) == (3, False)
    assert "do not rely" in result.err.lower()


def test_bad_input_exits_2(cli, saved_fits):
    _, path = saved_fits["cars"]
    Path("new.csv").write_text("sped\n4\n")
    for arguments, message in [
        (["summary", "absent.nc"], "no file"),
        (["summary", "new.csv"], "not a saved fit"),
        (["report", path, path], "is an input"),
        (["predict", path, "new.csv"], "Unknown column 'speed'"),
        (["predict", path, "new.csv", "--table", "new.csv"], "is an input"),
        (["predict", path, "--ahead", 3], "over time"),
        (["predict", path, "--kind", "median"], "observation, mean"),
        (["paths", path], "time-varying coefficient"),
    ]:
        result = cli(*arguments)
        assert (result.status, result.out) == (2, "")
        assert message in result.err
