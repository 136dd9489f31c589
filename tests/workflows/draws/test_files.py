"""Reading other programs' draws from each supported format."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import posterity as po
from posterity.cli import main
from tests.diagnostics.synthetic_chains import as_table
from tests.support import ROOT

LABELS = ["mu", "theta[1]", "theta[2]"]
VALUES = np.random.default_rng(0).normal(size=(3, 4, 300)).round(5) + np.arange(3)[:, None, None]
WIDE = as_table(VALUES, LABELS)
LONG = WIDE.melt(["draw", "chain"]).set_axis(["Iteration", "Chain", "Parameter", "value"], axis=1)


def write_file(directory, name, text):
    (directory / name).write_text(text)
    return directory / name


def format_stan_csv(chain, warmup=0, divergent=0, depth=3, method="sample (Default)"):
    values = VALUES[:, chain].T.tolist()
    rows = [
        f"{-(x[0] ** 2)},0.9,0.5,{depth},7,{int(index < divergent)},{x[1]},{x[0]},{x[1]},{x[2]}"
        for index, x in enumerate(values)
    ]
    lines = [
        "# stan_version_major = 2",
        f"# method = {method}",
        "#   sample",
        "#     num_samples = 300",
        f"#     num_warmup = {warmup or 1000}",
        f"#     save_warmup = {'true' if warmup else 'false (Default)'}",
        "#     thin = 1 (Default)",
        "#             max_depth = 8",
        "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__,"
        "mu,theta.1,theta.2",
        *["-99,0,1,1,1,1,99,50,50,50"] * warmup,
        "# Adaptation terminated",
        "# Step size = 0.5",
        "# 1, 1, 1",
        *rows,
        "# ",
        "#  Elapsed Time: 0.1 seconds (Warm-up)",
    ]
    return "\n".join(lines) + "\n"


def write_stan_files(directory, **options):
    return [write_file(directory, f"out_{c}.csv", format_stan_csv(c, **options)) for c in range(4)]


def build_trace():
    arrays = {
        "mu": (("draw", "chain"), VALUES[0].T),
        "theta": (("chain", "draw", "school"), np.moveaxis(VALUES[1:], 0, 2)),
    }
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays, {"school": [1, 2]})})


def write_netcdf(directory):
    build_trace().to_netcdf(directory / "draws.nc", engine="h5netcdf")
    return directory / "draws.nc"


def make_csv_writer(table, **options):
    return lambda directory: write_file(
        directory, "d.csv", table.to_csv(**{"index": False} | options)
    )


SOURCES = {
    "tree": lambda _: build_trace(),
    "netcdf": write_netcdf,
    "stan": write_stan_files,
    "stan with warm-up": lambda directory: write_stan_files(directory, warmup=40),
    "frame": lambda _: WIDE,
    "indexed frame": lambda _: WIDE.set_index(["draw", "chain"]),
    "long frame": lambda _: LONG,
    "wide": make_csv_writer(WIDE),
    "shuffled": make_csv_writer(WIDE.sample(frac=1, random_state=0)),
    "row names": make_csv_writer(WIDE, index=True),
    "decimal comma": make_csv_writer(WIDE, sep=";", decimal=","),
    "no draw column": make_csv_writer(WIDE.drop(columns="draw")),
    "R's posterior": make_csv_writer(
        WIDE.rename(columns={"chain": ".chain", "draw": ".iteration"}).assign(
            **{".draw": range(1200)}
        )
    ),
    "long": make_csv_writer(LONG),
    "long, named chains": make_csv_writer(
        LONG.assign(Chain="chain:" + LONG["Chain"].astype(str)), index=True
    ),
    "a file per chain": lambda directory: [
        write_file(
            directory, f"{chain}.csv", part[LABELS[:: -1 if chain else 1]].to_csv(index=False)
        )
        for chain, part in WIDE.groupby("chain")
    ],
}


@pytest.mark.parametrize("source", SOURCES)
def test_formats_give_identical_draws(source, tmp_path):
    verdict = po.diagnose(SOURCES[source](tmp_path))
    assert list(verdict.chains.labels) == LABELS
    np.testing.assert_allclose(verdict.chains.get_parameter_draws(LABELS), VALUES, rtol=1e-12)
    assert verdict.ok


@pytest.mark.parametrize(
    ("options", "problem"), [({"divergent": 2}, "8 draws diverged"), ({"depth": 8}, "tree depth")]
)
def test_stan_statistics_are_checked(options, problem, tmp_path):
    (actual,) = po.diagnose(write_stan_files(tmp_path, **options)).problems
    assert problem in actual


@pytest.mark.parametrize("cell", ["nan", "NA", "", "inf", "-Inf"])
def test_non_finite_cell_fails_verdict(cell, tmp_path):
    table = WIDE.astype({"mu": object})
    table.loc[7, "mu"] = cell
    assert "NaN or infinite" in po.diagnose(make_csv_writer(table)(tmp_path)).problems[0]


def make_text_writer(content):
    return lambda directory: write_file(directory, "d.csv", content)


def write_truncated_netcdf(directory):
    path = write_netcdf(directory)
    path.write_bytes(path.read_bytes()[:500])
    return path


INVALID_INPUTS = {
    "needs the columns chain and draw": lambda _: ROOT / "data" / "cars.csv",
    "no such file": lambda directory: directory / "absent.csv",
    "is a directory": lambda directory: directory,
    "empty": make_text_writer(""),
    "no rows": lambda _: WIDE[:0],
    "no column of draws": lambda _: WIDE[["chain", "draw"]],
    "Chain 3 has 299 draws, where others have 300": make_csv_writer(WIDE[:-1]),
    r"Chain 3 has 0 draws of 'theta\[2\]'": make_csv_writer(LONG[:-300]),
    "repeats draw 0": make_csv_writer(pd.concat([WIDE, WIDE])),
    "Add a column called chain": make_csv_writer(WIDE.drop(columns="chain")),
    "Row 3 has no chain": lambda _: WIDE.assign(chain=WIDE["chain"].where(WIDE.index != 2)),
    "must hold numbers": make_csv_writer(WIDE.assign(note="x")),
    "More than one column": lambda _: WIDE[["chain", "draw", "mu", "mu"]],
    "interrupted": make_text_writer(format_stan_csv(0)[:5000]),
    "variational": make_text_writer(format_stan_csv(0, method="variational")),
    "damaged": write_truncated_netcdf,
    "no posterior group": lambda _: xr.DataTree(),
    "not of one model": lambda directory: [
        write_netcdf(directory),
        make_csv_writer(WIDE.drop(columns="mu"))(directory),
    ],
    "equally long": lambda directory: [
        write_netcdf(directory),
        make_csv_writer(WIDE.query("draw < 9"))(directory),
    ],
    "not ndarray": lambda _: VALUES,
}


@pytest.mark.parametrize("message", INVALID_INPUTS)
def test_invalid_input_errors(message, tmp_path):
    with pytest.raises(po.PosterityError, match=message):
        po.diagnose(INVALID_INPUTS[message](tmp_path))


def test_parameter_selection_by_label_or_variable():
    assert po.diagnose(WIDE, ignore="theta").chains.labels == ("mu",)
    assert po.diagnose(WIDE, parameters="theta", ignore=["theta[1]"]).chains.labels == ("theta[2]",)
    np.testing.assert_array_equal(po.diagnose(WIDE, burn_in=50).chains["mu"], VALUES[0, :, 50:])
    with pytest.raises(po.PosterityError, match="Did you mean 'mu'"):
        po.diagnose(WIDE, ignore="mus")


def run_command(capsys, *arguments):
    with pytest.raises(SystemExit) as exit_info:
        main(["diagnose", *map(str, arguments)])
    return exit_info.value.code, capsys.readouterr().out


def test_diagnose_command_output_and_status(tmp_path, capsys):
    status, output = run_command(capsys, *write_stan_files(tmp_path), "--json")
    assert status == 0
    assert json.loads(output)["summary"]["mu"]["mean"] == pytest.approx(VALUES[0].mean())
    shifted = make_csv_writer(
        WIDE[["chain", "draw"]].assign(**{"a<b $x$": WIDE["mu"] + WIDE["chain"] // 3})
    )
    status, output = run_command(capsys, shifted(tmp_path), "--report", tmp_path / "r.html")
    assert status == 3
    assert "a<b $x$ is higher in chain 3" in output
    assert "a&lt;b $x$ is higher" in (tmp_path / "r.html").read_text()
    assert run_command(capsys, ROOT / "data" / "cars.csv")[0] == 2


def test_reading_options_rejected_for_fixed_formats(tmp_path, capsys):
    build_trace().to_netcdf(trace := tmp_path / "trace.nc")
    for files in ([trace], write_stan_files(tmp_path)):
        with pytest.raises(po.PosterityError, match=r"fixed format.*--decimal"):
            po.diagnose(files, decimal=",")
    for arguments in (["diagnose", trace], ["predict", trace], ["proportion", "4/10"]):
        with pytest.raises(SystemExit, match="2"):
            main([*map(str, arguments), "--separator", ";"])
        assert "--separator" in capsys.readouterr().err
