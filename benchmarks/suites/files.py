"""Reading, saving, loading and reporting, each beside the plain library call that does less."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import pyplot

import posterity as po
from benchmarks.harness import Row, measure_seconds


def simulate_table(rows: int, columns: int) -> pd.DataFrame:
    rng = np.random.default_rng()
    table = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x").round(6)
    return table.assign(y=table["x0"] + rng.normal(size=rows), g=rng.choice(list("abc"), rows))


def measure_reading(directory: Path, rows: int) -> Iterator[Row]:
    table, path = simulate_table(rows, 20), directory / "table.csv"
    for name, marks in (("CSV", {}), ("CSV with decimal commas", {"sep": ";", "decimal": ","})):
        table.to_csv(path, index=False, **marks)
        pd.testing.assert_frame_equal(po.read_table(path), table)
        yield Row(
            f"Read {name}, {rows:,} x 22",
            measure_seconds(lambda: po.read_table(path)),
            "pandas, told the marks",
            measure_seconds(lambda marks=marks: pd.read_csv(path, **marks)),
        )


def measure_record_reading(directory: Path, rows: int) -> Iterator[Row]:
    """Counts, prices, words and gaps, which need more checks than measurements do."""
    rng, path = np.random.default_rng(), directory / "records.csv"
    columns = {
        "id": np.arange(rows),
        "age": rng.integers(18, 90, rows),
        "city": rng.choice(["Köln", "Bern", "São Paulo"], rows),
        "price": rng.gamma(2, 20, rows).round(2),
        "change": np.where(rng.random(rows) < 0.1, np.nan, rng.normal(size=rows)),
    }
    pd.DataFrame(columns).to_csv(path, index=False)
    ours, theirs = (
        measure_seconds(lambda: po.read_table(path)),
        measure_seconds(lambda: pd.read_csv(path)),
    )
    yield Row(f"Read CSV of mixed columns, {rows:,} x 5", ours, "pandas", theirs)


def draw_arviz_plots(trace: xr.DataTree, directory: Path) -> None:
    for plot in (az.plot_dist, az.plot_trace, az.plot_autocorr):
        plot(trace, backend="matplotlib").savefig(directory / "plot.png", dpi=160)
        pyplot.close("all")


def measure_storage(directory: Path, rows: int, columns: int) -> Iterator[Row]:
    table = simulate_table(rows, columns)
    fit = po.fit(po.model("y ~ .", table))
    ours, theirs, size = directory / "fit.nc", directory / "trace.nc", f"{rows:,} x {columns}"
    trace = fit.trace.copy()
    trace["constant_data"] = xr.Dataset({"X": (("row", "column"), fit.model.design.matrix)})
    saved = (
        measure_seconds(lambda: fit.save(ours)),
        measure_seconds(lambda: trace.to_netcdf(theirs)),
    )
    yield Row(f"Save, {size}", saved[0], "xarray, draws and data alone", saved[1])
    loaded = (
        measure_seconds(lambda: po.load(ours)),
        measure_seconds(lambda: xr.load_datatree(theirs)),
    )
    yield Row(f"Load, {size}", loaded[0], "xarray, with no model", loaded[1])
    yield Row(
        f"Report, {size}",
        measure_seconds(lambda: po.report(fit, directory / "report.html"), repeats=1),
        "ArviZ, three of its plots",
        measure_seconds(lambda: draw_arviz_plots(fit.trace, directory), repeats=1),
    )


def run() -> Iterator[Row]:
    with TemporaryDirectory() as name:
        for rows in (1_000, 200_000):
            yield from measure_reading(Path(name), rows)
            yield from measure_record_reading(Path(name), rows)
        yield from measure_storage(Path(name), 100, 2)
        yield from measure_storage(Path(name), 100_000, 20)
