import datetime as dt
import json
import pickle
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import arviz as az
import h5py
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import posterity as po
from posterity.formula import expressions
from posterity.workflows.storage import model_record, netcdf
from posterity.workflows.storage.serialization import Packer
from tests.support import load_table

PRIOR = po.NIG(0, 100, 3, 100)
pytestmark = pytest.mark.filterwarnings("ignore:Verdict")
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


@pytest.fixture(scope="module")
def fit():
    return po.fit(po.model("speed ~ scale(dist)", load_table("cars"), priors=PRIOR), seed=1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("fits") / "fit.nc"


def fit_conjugate(formula, rows, **options):
    return po.fit(po.model(formula, rows, priors=PRIOR, **options), draws=10, seed=1)


def assert_round_trip(fit, path):
    fit.save(path)
    loaded = po.load(path)
    assert (repr(loaded.model), repr(loaded)) == (repr(fit.model), repr(fit))
    np.testing.assert_array_equal(loaded.predict(), fit.predict())
    assert list(map(str, loaded.predict().index)) == list(map(str, fit.predict().index))
    rows = fit.model.design.table[:2]
    assert_frame_equal(loaded.predict(rows), fit.predict(rows), check_exact=True)


def test_arviz_opens_file(fit, path):
    fit.save(path)
    with az.from_netcdf(path) as trace:
        assert az.summary(trace).loc["sigma", "mean"] == pytest.approx(fit.draws().sigma.mean())
        record = json.loads(trace.attrs["posterity"])
    assert (record["format"], record["versions"]["numpy"]) == (2, np.__version__)


def test_loaded_fit_comparison_and_scores(fit, path):
    fit.save(path)
    flat = po.fit(po.model("speed ~ 1", load_table("cars"), priors=PRIOR), seed=1)
    scenarios = {"same": load_table("cars")[["dist"]], "longer": load_table("cars")[["dist"]] + 5}
    for analysis in (
        lambda item: po.compare({"slope": item, "flat": flat}),
        lambda item: po.score(item, scenarios),
    ):
        assert_frame_equal(analysis(po.load(path)).table, analysis(fit).table, check_exact=True)


def test_subprocess_reproduces_predictions(fit, path):
    fit.save(path)
    script = f"""
import posterity as po
loaded = po.load({str(path)!r})
for fit in loaded, po.fit(loaded.model, seed=1):
    print(fit.predict({{"dist": [3, 200]}}).to_numpy().tolist())"""
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert process.stdout == f"{fit.predict({'dist': [3, 200]}).to_numpy().tolist()}\n" * 2


@pytest.mark.parametrize(
    "formula",
    [
        "mpg ~ . - wt",
        "mpg ~ poly(hp, 2) + bs(wt, df=4)",
        "log(mpg) ~ 0 + C(cyl):center(wt)",
        "mpg ~ C(cyl, Treatment(6)) + C(am, Sum)",
    ],
)
def test_formulas(formula, path):
    assert_round_trip(
        fit_conjugate(formula, load_table("mtcars")[["hp", "wt", "mpg", "cyl", "am"]]), path
    )


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(["b", "a", "b", "c"], categories=["c", "unused", "b", "a"], ordered=True),
        pd.Categorical([30, 4, 30, 100], categories=[100, 4, 30]),
        pd.Categorical([True, False, True, True]),
        pd.Categorical([1, "a", 1, 2.5]),
        pd.cut([1, 5, 9, 2], [0, 3, 6, 10]),
        pd.array(["b", "a", None, "c"], dtype="string"),
        pd.array([1, None, 3, 4], dtype="Int64"),
        pd.array([True, None, False, True], dtype="boolean"),
        pd.array([1.5, None, 3, 4], dtype="double[pyarrow]"),
        pd.arrays.SparseArray([0.0, 0, 3, 4]),
        np.array([0.1, 0.2, 0.3, 0.7], dtype="float32"),
        np.array([1, 2.5, 3, 10**30], dtype=object),
        np.array(["a", "b", 3, "a"], dtype=object),
        [Decimal("0.1"), Decimal(2), Decimal(3), Decimal(5)],
    ],
    ids=lambda column: str(getattr(column, "dtype", "decimal")),
)
def test_column_types(column, path):
    rows = pd.DataFrame({"y": [1.0, 3, 2, 5], "x": column})
    assert_round_trip(fit_conjugate("y ~ x", rows, missing="drop"), path)


@pytest.mark.parametrize(
    "index",
    [
        [7, 7, 2],
        ["a", 1, None],
        pd.Index([4, 5, 6], name="x"),
        pd.MultiIndex.from_tuples([("a", 1), ("a", 2), ("b", 1)]),
        pd.date_range("2021", periods=3, tz="Europe/Rome"),
        pd.period_range("2021", periods=3, freq="Q"),
        [dt.date(2021, 1, day) for day in (1, 2, 3)],
    ],
)
def test_indexes(index, path):
    rows = pd.DataFrame({"y": [1.0, 3, 2], "x": [0, 1, 3]}, index)
    assert_round_trip(fit_conjugate("y ~ x", rows), path)


def test_polars_table(path):
    assert_round_trip(
        fit_conjugate("y ~ g", pl.DataFrame({"y": [1.0, 3, 2], "g": ["a", "b", "a"]})), path
    )


def test_unused_columns_are_not_stored(path):
    fit_conjugate("speed ~ dist", load_table("cars").assign(patient="Ann Example")).save(path)
    assert b"patient" not in path.read_bytes()
    assert list(po.load(path).model.design.table) == ["speed", "dist"]


def test_round_trip_of_arbitrary_tables(path):
    accepted_names = []

    @seeded
    @given(
        st.lists(st.text(max_size=6), min_size=3, max_size=3, unique=True),
        st.lists(st.text(max_size=4), min_size=5, max_size=5),
        st.lists(st.floats(-1e9, 1e9) | st.none(), min_size=5, max_size=5),
    )
    @example(["y", "a b", "é/"], list("ababa"), [1.0, None, 2.0, 7.0, 3.0])
    def check_example(names, levels, numbers):
        rows = pd.DataFrame(dict(zip(names, ([1.0, 4, 2, 8, 5], levels, numbers), strict=True)))
        try:
            fit = fit_conjugate("`{}` ~ `{}` + `{}`".format(*names), rows, missing="drop")
        except po.PosterityError:
            return
        assert_round_trip(fit, path)
        accepted_names.append(names)

    check_example()
    assert len(accepted_names) >= 2


KEYS = st.integers() | st.text()
NESTED = st.recursive(
    KEYS | st.none() | st.booleans() | st.floats(allow_nan=False) | st.frozensets(KEYS),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@seeded
@given(NESTED)
def test_packer_preserves_values_and_types(value):
    packer = Packer()
    assert packer.unpack(json.loads(json.dumps(packer.pack(value)))) == value


@seeded
@given(st.floats(0, 0.999), st.booleans())
def test_corrupted_file_loads_identically_or_raises(fit, path, fraction, is_truncated):
    path = path.with_name("damaged.nc")
    fit.save(path, overwrite=True)
    assert po.load(path).labels == fit.labels
    content = bytearray(path.read_bytes())
    content[offset := int(fraction * len(content))] ^= 0x10
    path.write_bytes(content[:offset] if is_truncated else content)
    try:
        loaded = po.load(path)
    except po.PosterityError:
        return
    assert not is_truncated
    assert_frame_equal(loaded.draws(), fit.draws(), check_exact=True)
    assert_frame_equal(loaded.predict(), fit.predict(), check_exact=True)


def test_foreign_and_newer_files(fit, tmp_path):
    path = tmp_path / "foreign.nc"
    path.write_bytes(pickle.dumps([1]))
    with pytest.raises(po.PosterityError, match="not a saved fit"):
        po.load(path)
    fit.trace.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(po.PosterityError, match=r"po\.diagnose"):
        po.load(path)
    with h5py.File(path, "a") as file:
        file.attrs["posterity"] = json.dumps({"format": netcdf.FORMAT_VERSION + 1})
    with pytest.raises(po.PosterityError, match=r"newer format 3.*Upgrade"):
        po.load(path)


@pytest.mark.parametrize(
    "formula", ["speed ~ I(dist + open('made', 'w'))", "speed ~ I(np.save('made', dist))"]
)
def test_stored_formula_rejects_unlisted_functions(fit, tmp_path, monkeypatch, formula):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        netcdf,
        "build_model_record",
        lambda *arguments: model_record.build_model_record(*arguments) | {"formula": formula},
    )
    fit.save("sent.nc")
    with pytest.raises(po.PosterityError, match="not a listed function"):
        po.load("sent.nc")
    assert [item.name for item in Path().iterdir()] == ["sent.nc"]


def test_packer_rejects_unknown_tags():
    with pytest.raises(ValueError, match="Unknown packed value"):
        Packer().unpack({"record": "pathlib.Path", "fields": {}})


def test_design_checksum_mismatch_raises(path, monkeypatch):
    fit_conjugate("speed ~ log(dist)", load_table("cars")).save(path)
    monkeypatch.setitem(expressions.ELEMENTWISE, "log", np.log10)
    with pytest.raises(po.PosterityError, match=r"differently.*Open it with posterity"):
        po.load(path)


def test_encodings_and_defaults_are_restored(path):
    cars = load_table("mtcars")
    model = po.model("mpg ~ scale(wt) + C(cyl)", cars).refit(cars[cars.cyl < 8])
    assert_round_trip(po.fit(model, draws=50, seed=1), path)
    assert po.load(path).model.priors == model.priors
    assert np.isfinite(po.load(path).predict(cars)).all(axis=None)


def test_resaving_preserves_library_versions(fit, path):
    replace(fit, run=replace(fit.run, versions={"posterity": "0.0.1"})).save(path)
    po.load(path).save(path)
    assert po.load(path).run.versions == {"posterity": "0.0.1"}


def test_interrupted_save_preserves_old_file(fit, tmp_path, monkeypatch):
    fit.save(path := tmp_path / "fit.nc")
    before = path.read_bytes()

    def interrupt_write(_, draft, **__):
        draft.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupt_write)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_resaving_preserves_permissions(fit, tmp_path):
    (path := tmp_path / "fit.nc").touch(0o600)
    fit.save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_save_and_report_do_not_overwrite_table(fit, tmp_path):
    (path := tmp_path / "cars.csv").write_text("x\n1\n")
    for write in (fit.save, lambda path: po.report(fit, path)):
        with pytest.raises(po.PosterityError, match="overwrite=True"):
            write(path)
    assert path.read_text() == "x\n1\n"
