"""An output replaces only an earlier output of its kind."""

import shutil
from itertools import permutations
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import posterity as po
from tests.cli.conftest import cli  # noqa: F401
from tests.support import load_table

EARLIER_RELEASE = Path(__file__).parents[1] / "workflows" / "saved" / "outputs"
WRITERS = {
    ".nc": lambda fit, path, **options: fit.save(path, **options),
    ".html": lambda _, path, **options: po.report(po.proportion(3, 10), path, **options),
    ".csv": po.export,
    ".md": po.export,
    ".png": lambda fit, path, **options: po.plots.posterior(fit, "speed").savefig(path, **options),
}
USER_FILES = {
    "data": b"x,y\n1,2\n",
    "excel_statistics": b"\xef\xbb\xbflabel,mean,sd,lower,upper\r\na,1,2,0,3\r\n",
    "excel_intervals": b"\xef\xbb\xbfdose,prob,interval\r\n1,0.5,30\r\n",
    "excel_concrete": b"\xef\xbb\xbfstrength,cement\r\n1,2\r\n",
    "excel_draws": b"\xef\xbb\xbfchain,draw,mu\r\n0,0,2\r\n",
    "markdown_table": b"| mean | sd |\n| ---: | ---: |\n| 1 | 2 |\n",
    "web_page": b"<!doctype html>\n<body>\n<p>posterity</p>",
    "binary": b"PK\x03\x04\xff\xfe",
}


@pytest.fixture(scope="module")
def fit():
    return po.fit(po.model("dist ~ speed", load_table("cars"), priors=po.Jeffreys()), seed=1)


def assert_refused(write, path):
    before = path.read_bytes()
    with pytest.raises(po.PosterityError, match=r"overwrite=True \(--overwrite\)"):
        write(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("suffix", WRITERS)
def test_overwrite_required_only_for_user_files(fit, suffix, tmp_path):
    path = tmp_path / f"output{suffix}"
    for content in USER_FILES.values():
        path.write_bytes(content)
        assert_refused(lambda path: WRITERS[suffix](fit, path), path)
    WRITERS[suffix](fit, path, overwrite=True)
    assert path.read_bytes() not in USER_FILES.values()
    WRITERS[suffix](fit.extend(10), path)


def test_output_does_not_replace_other_kind(fit, tmp_path):
    for suffix, write in WRITERS.items():
        write(fit, tmp_path / f"first{suffix}")
    for first, second in permutations(WRITERS, 2):
        if {first, second} != {".csv", ".md"}:
            path = Path(shutil.copy(tmp_path / f"first{first}", tmp_path / f"second{second}"))
            assert_refused(lambda path: WRITERS[path.suffix](fit, path), path)


@pytest.mark.parametrize("source", sorted(EARLIER_RELEASE.iterdir()), ids=lambda path: path.name)
def test_outputs_of_the_earlier_release_are_replaced(fit, source, tmp_path):
    path = Path(shutil.copy(source, tmp_path))
    WRITERS[source.suffix](fit, path)
    assert path.read_bytes() != source.read_bytes()


def test_other_netcdf_files_and_links_to_data_are_kept(fit, tmp_path):
    fit.trace.to_netcdf(path := tmp_path / "trace.nc", engine="h5netcdf")
    assert_refused(fit.save, path)
    (link := tmp_path / "link.nc").symlink_to(path)
    assert_refused(fit.save, link)


def test_markdown_with_added_notes_is_kept(fit, tmp_path):
    text = po.export(fit, path := tmp_path / "summary.md").read_text()
    for edited in (f"# Notes\n{text}", f"{text}\nNotes\n"):
        path.write_text(edited)
        assert_refused(lambda path: po.export(fit, path), path)


def test_tables_without_result_columns(fit, tmp_path):
    data = pd.DataFrame({"x": [1, 2]})
    for _ in range(2):
        path = po.export(data, tmp_path / "data.csv")
    assert_refused(lambda path: po.export(data[:1], path), path)
    assert_refused(lambda path: po.export(fit.draws(), path), path)
    for count in (2, 1):
        po.export(data[:count], tmp_path / "data.md")
        assert len(pd.read_csv(po.export(fit.draws()[:count], tmp_path / "draws.csv"))) == count


@pytest.mark.parametrize("suffix", ["", ".svg", ".svgz", ".pdf", ".eps", ".jpg", ".tif", ".webp"])
def test_figures_replace_figures_but_not_photographs(fit, suffix, tmp_path):
    figure = po.plots.posterior(fit, "speed")
    for _ in range(2):
        figure.savefig(tmp_path / f"figure{suffix}", dpi=20)
    (path,) = tmp_path.iterdir()
    Image.new("RGB", (2, 2)).save(path, Image.registered_extensions().get(path.suffix, "png"))
    assert_refused(lambda _: figure.savefig(tmp_path / f"figure{suffix}"), path)


@pytest.mark.parametrize("suffix", [".png", ".svg", ".svgz", ".pdf", ".eps", ".jpg"])
def test_user_matplotlib_figure_is_kept(fit, suffix, tmp_path):
    Figure(figsize=(1, 1)).savefig(path := tmp_path / f"own{suffix}")
    assert_refused(po.plots.posterior(fit, "speed").savefig, path)


def test_fit_many_keeps_a_foreign_seed_file(fit, tmp_path):
    (path := tmp_path / "posterity-seed.txt").write_text("notes")
    assert_refused(lambda _: po.fit_many([fit.model], save=tmp_path), path)
    po.fit_many([fit.model], save=tmp_path, seed=7, overwrite=True)
    assert path.read_text() == "7\n"


def test_overwrite_must_be_boolean(fit, tmp_path):
    with pytest.raises(po.PosterityError, match="True or False"):
        fit.save(tmp_path / "fit.nc", overwrite="no")


@pytest.mark.parametrize(
    "command",
    [
        *(f"fit absent.csv y~x --{name} mine.csv" for name in ("save", "report", "table")),
        *(f"fit-many absent.csv y~x --by g --{name} mine.csv" for name in ("verdicts", "table")),
        *(f"{name} absent.nc --table mine.csv" for name in ("summary", "predict", "paths")),
        *(f"{name} absent.nc --table mine.csv" for name in ("effects", "diagnose")),
        *(f"{name} absent.csv y~x --table mine.csv" for name in ("mode", "samplers")),
        *(f"{name}-curve absent.csv y~x --report mine.csv" for name in ("validation", "learning")),
        *(f"{name} a.nc b.nc --table mine.csv" for name in ("compare", "score")),
        "update absent.nc absent.csv --save mine.csv",
        "proportion absent.csv --column y --table mine.csv",
    ],
)
def test_commands_refuse_before_reading_their_input(cli, command):  # noqa: F811
    Path("mine.csv").write_text("mean,sd\n1,2\n")
    outcome = cli(*command.split())
    assert (outcome.status, "--overwrite" in outcome.err) == (2, True)
    assert "overwrite" not in cli(*command.split(), "--overwrite").err


def test_command_overwrite_excludes_inputs(cli):  # noqa: F811
    load_table("cars").to_csv("cars.csv", index=False)
    command = ["fit", "cars.csv", "dist ~ speed", "--prior", "Jeffreys()", "--seed", "1"]
    outputs = ["--save", "a.nc", "--table", "a.csv", "--report", "a.html"]
    for name in outputs[1::2]:
        Path(name).write_text("mine")
    assert cli(*command, *outputs, "--overwrite").status == 0
    assert cli(*command, *outputs[:4]).status == 0
    assert cli("predict", "a.nc", "--table", "cars.csv").status == 2
    assert "is an input" in cli(*command, "--table", "cars.csv", "--overwrite").err
    many = ["fit-many", "cars.csv", "dist ~ 1", "--by", "speed", "--report", "out"]
    assert "Two outputs" in cli(*many, "--save", "out/fits", "--overwrite").err
