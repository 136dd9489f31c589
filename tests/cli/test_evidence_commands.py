import pandas as pd
import pytest

import posterity as po
from tests.support import ROOT, load_table

CARS, NIG = ROOT / "data" / "cars.csv", ("--prior", "NIG(0, 100, 3, 100)")


def test_compare_ranks_formulas(cli):
    result = cli(
        "compare", CARS, "speed ~ 1", "line=speed ~ dist", *NIG, "--json", "--table", "t.csv"
    )
    assert result.status == 0
    assert list(result.json["table"]) == ["line", "speed ~ 1"]
    assert result.json["bayes_factor"]["bf10"] == pytest.approx(9.12e6, rel=1e-3)
    assert pd.read_csv("t.csv")["log_evidence"][0] == pytest.approx(-143.181, abs=1e-3)


def test_compare_applies_prior_to_matching_models(cli):
    models = ("compare", CARS, "speed ~ 1", "speed ~ dist", "--prior", "sigma=3", "--seed", 1)
    table = cli(*models, "--prior", "dist=0", "--json").json["table"]
    assert abs(table["speed ~ 1"]["elpd"] - table["speed ~ dist"]["elpd"]) < 1
    misspelt = cli(*models, "--prior", "dits=0")
    assert (misspelt.status, "Did you mean 'dist'" in misspelt.err) == (2, True)


def test_compare_reads_saved_fits_and_exits_3_on_failed_chains(cli):
    for name, draws in (("long", 1000), ("short", 20)):
        cli("fit", CARS, "speed ~ dist", *NIG, "--draws", draws, "--save", f"{name}.nc")
    result = cli("compare", "long.nc", "short.nc")
    assert (result.status, "cannot be relied on" in result.out) == (3, True)
    assert (
        "would be overwritten" in cli("compare", "long.nc", "short.nc", "--report", "long.nc").err
    )


def test_compare_random_walk_with_static_model(cli):
    load_table("nile").head(30).iloc[::-1].to_csv("nile.csv", index=False)
    result = cli(
        "compare",
        "nile.csv",
        "flow ~ 1",
        "flow ~ rw1(1)",
        "--time",
        "year",
        "--start",
        1891,
        "--seed",
        1,
        "--json",
    )
    assert (result.status, result.json["method"]) == (0, "future")
    assert "last 10 rows" in result.json["notes"][0]


def test_proportion_tests_counts(cli):
    result = cli("proportion", "40/50", "50/50", "--test", 0.5, "--prob", 0.9, "--json").json
    assert result["bayes_factor"]["bf10"] == pytest.approx(7.25e14, rel=1e-3)
    assert (
        result["summary"]["theta"]["lower"] == po.proportion(90, 100).summary(0.9)["lower"].item()
    )


def test_proportion_arms_from_counts_or_table(cli, tmp_path):
    from_counts = cli("proportion", "0=7/19", "1=7/13", "--json", "--report", "ab.html").json
    from_table = cli(
        "proportion", ROOT / "data" / "mtcars.csv", "--column", "vs", "--by", "am", "--json"
    ).json
    assert (from_table["summary"], from_table["event"]) == (from_counts["summary"], "vs = 1")
    assert "likeliest to have the highest rate" in (tmp_path / "ab.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("compare", CARS, "speed ~ dist"), "two or more formulas"),
        (("compare", CARS, "a=speed ~ dist", "a=speed ~ 1"), "Two models are called 'a'"),
        (("compare", "a.nc", "b.nc", "--draws", 10), "Saved fits keep"),
        (("proportion", "7/5"), "exceed"),
        (("proportion", "A=1/5", "A=2/5"), "its own name"),
        (("proportion", "A=1/5", "B=2/5", "--test", 0.5), "one proportion"),
        (("proportion", "1/5", "--alternative", "less"), "--test 0.5"),
        (("proportion", "1/5", "--prior", "Beta(0, 0)"), "improper"),
    ],
)
def test_bad_input_exits_2(cli, arguments, message):
    result = cli(*arguments)
    assert (result.status, message in result.err) == (2, True)
