"""A saved fit holds nothing derived from an unused column."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

import posterity as po

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
RNG = np.random.default_rng(0)
USED = pd.DataFrame(
    {"salary": [np.nan, *RNG.normal(size=23)], "x": RNG.normal(size=24), "g": [*"uvw"] * 8}
).assign(day=pd.date_range("2020-01-01", periods=24))
MODELS = {
    "salary ~ scale(x) * g": {},
    "salary ~ x + (1 | g)": {},
    "salary ~ rw1(1) + lag(x, 1)": {"time": "day"},
}


def add_unused_columns(seed):
    rng, table = np.random.default_rng(seed), USED.copy()
    for name in rng.permutation(["sal", "a", "scale", "secret"])[:3]:
        values = rng.normal(size=24)
        table.insert(int(rng.integers(4)), str(name), values if seed % 2 else values.astype(str))
    table.attrs["note"] = table.columns.name = f"private {seed}"
    return table


def read_stored(path):
    with xr.open_datatree(path, engine="h5netcdf") as tree:
        return tree.attrs["posterity"], tree["posterity_data/bytes"].to_numpy().tobytes()


@pytest.mark.parametrize("formula", MODELS)
def test_unused_columns_do_not_change_the_file(formula, tmp_path):
    options, path = MODELS[formula] | {"missing": "drop"}, tmp_path / "fit.nc"
    fit = po.fit(po.model(formula, USED, **options), seed=1, draws=20)

    def store_table(table):
        # One run serves every table, since a run records its duration.
        replace(fit, model=po.model(formula, table, **options)).save(path)
        return read_stored(path)

    expected = store_table(USED)
    assert all(store_table(add_unused_columns(seed)) == expected for seed in range(4))
    assert store_table(USED.assign(x=USED["x"] + 1e-9)) != expected


@pytest.mark.parametrize(
    "dtype", ["category", pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))]
)
def test_group_file_holds_no_label_of_another_group(dtype, tmp_path):
    labels = pd.Series([f"person{index}" for index in range(24)]).astype(dtype)
    table = add_unused_columns(1).assign(site=labels).set_axis(pd.CategoricalIndex(labels.tolist()))
    fits = po.fit_many("salary ~ x", table, by="g", missing="drop", seed=1, save=tmp_path)
    record, content = read_stored(fits.files["u"])
    model = po.load(fits.files["u"]).model
    for stored in (model.design.sites, model.design.table.index):
        assert set(pd.Categorical(stored).categories) == set(labels[::3])
    assert not any(word in record.encode() + content for word in (b"secret", b"private", b"orders"))


def test_saving_a_format_1_fit_again_removes_its_digests(tmp_path):
    source = Path(__file__).parents[1] / "saved" / "outputs" / "fit_with_digests.nc"
    assert '"orders"' in read_stored(source)[0]
    po.load(path := shutil.copy(source, tmp_path)).save(path)
    assert '"orders"' not in read_stored(path)[0]
