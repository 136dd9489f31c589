import inspect
import io
import shutil
import sys
from dataclasses import fields
from pathlib import Path

import pandas as pd
import pytest

import posterity as po
from posterity.cli.options import FitOptions, ModelOptions, ReadOptions, SamplingOptions
from tests.support import MAX_Z_SCORE, ROOT, load_table

CARS = ROOT / "data" / "cars.csv"
CONJUGATE_ARGUMENTS = ("--prior", "NIG(0, 100, 3, 100)", "--seed", 1)
SMALL_CSV = "y,x,z,g\n1.5,1,2,a\n2.1,2,4,b\n2.9,3,6,a\n4.4,4,8,c\n5.2,5,10,b\n"


def test_json_summary_matches_closed_form(cli):
    result = cli("fit", CARS, "speed ~ dist", *CONJUGATE_ARGUMENTS, "--json")
    exact = po.model("speed ~ dist", CARS, priors=po.NIG(0, 100, 3, 100)).exact().summary()
    summary = pd.DataFrame(result.json["summary"]).T
    assert (result.status, result.err, result.json["verdict"]["ok"]) == (0, "", True)
    assert " ".join(summary) == "mean sd median lower upper mcse_mean ess_bulk ess_tail r_hat"
    assert list(summary.index) == ["Intercept", "dist", "sigma", "sigma2"]
    assert (abs(summary["mean"] - exact["mean"]) < MAX_Z_SCORE * summary["mcse_mean"]).all()


def test_flags_match_python_api(cli):
    rows = load_table("mtcars").assign(vs=lambda t: t.vs.map({0: "V", 1: "straight"}))
    rows.loc[3, "mpg"] = None
    rows.to_csv("rows.csv", sep=";", decimal=",", index=False)
    result = cli(
        *("fit", "rows.csv", "vs ~ mpg", "--family", "bernoulli", "--event", "V"),
        *("--prior", "coefficients=Laplace(0, 100)", "--prior", "mpg=Normal(0, sd=2)"),
        *("--missing", "drop", "--sampler", "independence", "--chains", 3, "--draws", 900),
        *("--tune", 40, "--thin", 2, "--init", "mpg=-0.5", "--seed", 7, "--no-progress"),
        *("--prob", 0.8, "--interval", "eti", "--json"),
    )
    priors = {"coefficients": po.Laplace(0, 100), "mpg": po.Normal(0, 2)}
    model = po.model("vs ~ mpg", rows, family="bernoulli", event="V", priors=priors, missing="drop")
    settings = {"chains": 3, "draws": 900, "tune": 40, "thin": 2, "init": {"mpg": -0.5}, "seed": 7}
    fit = po.fit(model, sampler="independence", **settings)
    assert result.json["summary"] == fit.summary(0.8, "eti").to_dict("index")
    assert result.json["facts"]["Event"] == "vs = V"
    assert "1 row dropped" in result.json["facts"]["Rows"]


@pytest.mark.parametrize(
    ("function", "groups", "excluded"),
    [
        ("model", [ModelOptions], {"formula", "data", "priors"}),
        ("fit", [SamplingOptions, FitOptions], {"model", "sampler"}),
        ("read_table", [ReadOptions], {"source"}),
    ],
)
def test_flag_defaults_match_python_defaults(function, groups, excluded):
    flags = {field.name: field.default for group in groups for field in fields(group)}
    for name, parameter in inspect.signature(getattr(po, function)).parameters.items():
        assert name in excluded or flags[name] == parameter.default


def test_reported_seed_reproduces_unseeded_run(cli):
    first = cli("fit", CARS, "speed ~ dist", "--prior", "Jeffreys()", "--json").json
    repeated = cli(
        "fit", CARS, "speed ~ dist", "--prior", "Jeffreys", "--seed", first["seed"], "--json"
    )
    assert repeated.json == first


def test_standard_input(cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CARS.read_bytes())))
    assert cli("fit", "-", "speed ~ dist", *CONJUGATE_ARGUMENTS) == cli(
        "fit", CARS, "speed ~ dist", *CONJUGATE_ARGUMENTS
    )


def test_failed_verdict_exits_3_and_writes_outputs(cli):
    files = ("--report", "r.html", "--save", "f.nc", "--table", "t.csv")
    result = cli("fit", CARS, "speed ~ 1", *CONJUGATE_ARGUMENTS, "--draws", 20, *files, "--json")
    assert (result.status, result.json["verdict"]["ok"]) == (3, False)
    assert "Warning: Verdict: failed" in result.err
    assert "Do not rely" in Path("r.html").read_text()
    assert po.load("f.nc").summary().to_dict("index") == result.json["summary"]
    assert list(pd.read_csv("t.csv")["label"]) == list(result.json["summary"])


def test_undefined_diagnostic_is_null_in_json(cli):
    result = cli("fit", CARS, "speed ~ dist", *CONJUGATE_ARGUMENTS, "--chains", 1, "--json")
    assert (result.status, result.json["verdict"]["status"]) == (3, "could not check")
    assert result.json["summary"]["dist"]["r_hat"] is None


def test_fit_independent_of_date_format(cli):
    days = pd.date_range("2021-01-01", periods=100, freq="MS")
    results = []
    for date_format, flags in [("%Y-%m-%d", ()), ("%b %Y", ()), ("%d/%m/%Y", ("--dayfirst",))]:
        load_table("nile").assign(month=days.strftime(date_format))[::-1].to_csv(
            "n.csv", index=False
        )
        result = cli(
            "fit", "n.csv", "flow ~ rw1(1)", "--time", "month", "--seed", 1, "--json", *flags
        )
        results.append(result.json)
    assert results[0] == results[1] == results[2]
    assert "100 steps of 1 month" in results[0]["facts"]["Time"]
    assert "--dayfirst" in cli("fit", "n.csv", "flow ~ rw1(1)", "--time", "month").err


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (SMALL_CSV, ["y ~ xx"], "Unknown column 'xx'. Did you mean 'x'?"),
        (SMALL_CSV, ["y x"], "'y ~ x'"),
        (SMALL_CSV, ["y ~ x +"], "formula"),
        (SMALL_CSV, ["y ~ open(x, 'w')"], "not a listed function"),
        (SMALL_CSV, ["y ~ log(x - 2)"], "rows 0, 1"),
        (SMALL_CSV, ["g ~ x"], "Column 'g'"),
        (SMALL_CSV.replace("2.9", "about 3"), ["x ~ y"], "'about 3' in row 2"),
        (SMALL_CSV.replace("2.9", ""), ["y ~ x"], "--missing drop"),
        (SMALL_CSV.replace("2.9", "inf"), ["y ~ x"], "infinite"),
        (
            SMALL_CSV.replace(",a\n", ",Bern\n", 1).replace(",c", ",BERN"),
            ["y ~ g"],
            "'Bern', 'BERN'",
        ),
        ("", ["y ~ x"], "empty"),
        ("y,x\n", ["y ~ x"], "0 rows"),
        (SMALL_CSV, ["y ~ x + z", "--prior", "Jeffreys()"], "z"),
        (SMALL_CSV, ["y ~ x + z", "--prior", "coefficients=Flat()"], "z"),
        (SMALL_CSV, ["y ~ x", "--prior", "x=Normul(0, 1)"], "Did you mean 'Normal'?"),
        (SMALL_CSV, ["y ~ x", "--prior", "x=Normal(0, -1)"], "sd must be a positive"),
        (SMALL_CSV, ["y ~ x", "--prior", "x=Normal(0)"], "Normal(mean, sd)"),
        (SMALL_CSV, ["y ~ x", "--prior", "xx=Normal(0, 1)"], "Did you mean 'x'?"),
        (SMALL_CSV, ["y ~ x", "--prior", "Normal(0, 1)"], "coefficients=Normal(0, 1)"),
        (SMALL_CSV, ["y ~ x", "--prior", "x=NIG(0, 1, 1, 1)"], "NIG"),
        (SMALL_CSV, ["y ~ x", "--family", "gausian"], "Did you mean 'gaussian'?"),
        (SMALL_CSV, ["g ~ x", "--family", "bernoulli"], "two classes"),
        (SMALL_CSV, ["y ~ x", "--link", "logit"], "link"),
        (SMALL_CSV, ["y ~ x", "--time", "z"], "rw1"),
        (SMALL_CSV, ["y ~ rw1(1)", "--time", "g"], "Column 'g'"),
        (SMALL_CSV, ["y ~ rw1(1)", "--time", "x", "--step", "soon"], "step"),
        (SMALL_CSV, ["y ~ x", "--missing", "skip"], "error, drop"),
        (SMALL_CSV, ["y ~ x", "--sampler", "nut"], "Did you mean 'nuts'?"),
        (SMALL_CSV, ["y ~ x", "--sampler", "nuts(target_accept=2)"], "target_accept"),
        (SMALL_CSV, ["y ~ x", "--sampler", "exact"], "closed"),
        (SMALL_CSV, ["y ~ x", "--draws", "0"], "draws must be"),
        (SMALL_CSV, ["y ~ x", "--draws", "1000000000"], "the limit is"),
        (SMALL_CSV, ["y ~ x", "--seed", "-1"], "seed must be"),
        (SMALL_CSV, ["y ~ x", "--init", "sigma"], "KEY=NUMBER"),
        (SMALL_CSV, ["y ~ x", "--init", "x=1", "--init", "x=2"], "twice"),
        (SMALL_CSV, ["y ~ x", "--prob", "95"], "such as 0.95"),
        (SMALL_CSV, ["y ~ x", "--interval", "hpd"], "hdi, eti"),
        (SMALL_CSV, ["y ~ x", "--title", "Sales"], "--report"),
    ],
)
def test_bad_input_prints_one_error_and_exits_2(cli, content, arguments, message):
    Path("t.csv").write_text(content)
    result = cli("fit", "t.csv", *arguments, "--json")
    assert (result.status, result.out, result.err.count("\n")) == (2, "", 1)
    assert result.err.startswith("Error: ")
    assert message in result.err
    assert [path.name for path in Path().iterdir()] == ["t.csv"]


@pytest.mark.parametrize("arguments", [[], ["y ~ x", "--draws", "many"], ["y ~ x", "--drawz", "5"]])
def test_invalid_command_line_exits_2(cli, arguments):
    result = cli("fit", CARS, *arguments)
    assert (result.status, result.out) == (2, "")
    assert "for help" in result.err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["--report", "cars.csv"], "is an input"),
        (["--table", "./cars.csv"], "is an input"),
        (["--save", "link"], "is an input"),
        (["--report", "older.nc"], "--overwrite"),
        (["--report", "out", "--save", "out"], "Two outputs"),
        (["--save", "absent/fit.nc"], "directory does not exist"),
        (["--report", "."], "is a directory"),
        (["--table", "t.xlsx"], ".csv, .md"),
    ],
)
def test_outputs_checked_before_sampling(cli, monkeypatch, files, message):
    shutil.copy(CARS, "cars.csv")
    Path("link").symlink_to("cars.csv")
    Path("older.nc").write_text("draws")
    monkeypatch.setattr(po, "fit", lambda *_, **__: pytest.fail("sampled"))
    result = cli("fit", "cars.csv", "speed ~ dist", *files)
    assert result.status == 2
    assert message in result.err
    assert Path("cars.csv").read_bytes() == CARS.read_bytes()
