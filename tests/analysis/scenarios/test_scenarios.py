"""Equivalence of the scenario source formats, and errors for invalid scenarios."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy.special import logsumexp

import posterity as po


def to_long_table(bodies):
    return pd.concat(bodies, names=["scenario", "site"]).reset_index()


def to_data_array(bodies):
    coordinates = {"scenario": list(bodies), "covariate": ["a", "b"]}
    return xr.DataArray(list(bodies.values()), coordinates, ["scenario", "location", "covariate"])


def iterate_reused_buffer(bodies):
    buffer = to_data_array(bodies)[:1].copy()
    for name, table in bodies.items():
        buffer.values[0] = table
        yield buffer.assign_coords(scenario=[name])


SOURCE_FORMATS = {
    "shuffled rows": lambda b: {n: t.sample(frac=1, random_state=0) for n, t in b.items()},
    "dicts of columns": lambda b: {n: {**t.to_dict("list"), "spare": None} for n, t in b.items()},
    "long": to_long_table,
    "long, shuffled": lambda b: to_long_table(b).sample(frac=1, random_state=0),
    "long, by index": lambda b: pd.concat(b, names=["scenario"]),
    "long, unlabelled": lambda b: to_long_table(b).drop(columns="site"),
    "long, sites from 1": lambda b: to_long_table(b).assign(site=lambda t: t["site"] + 1),
    "array": to_data_array,
    "array, transposed": lambda b: to_data_array(b).T[::-1],
    "dataset": lambda b: to_data_array(b).to_dataset("covariate"),
    "pairs": lambda b: iter(b.items()),
    "batches": lambda b: [to_data_array(b)[:1], to_long_table(b)[60:180], {"poor": b["poor"]}],
    "a reused buffer": iterate_reused_buffer,
}


@pytest.mark.parametrize("form", SOURCE_FORMATS.values(), ids=list(SOURCE_FORMATS))
def test_source_formats_agree(fit, bodies, form):
    actual = po.score(fit, form(bodies)).table.loc[list(bodies)]
    assert_frame_equal(actual, po.score(fit, bodies).table, check_index_type=False)


def test_files_loaded_fits_and_executors_agree(fit, bodies, tmp_path):
    fit.save(tmp_path / "fit.nc")
    to_long_table(bodies).to_csv(tmp_path / "long.csv", index=False)
    to_data_array(bodies).to_netcdf(tmp_path / "array.nc", engine="h5netcdf")
    for name in ("long.csv", "array.nc"):
        with ThreadPoolExecutor(2) as pool:
            scores = po.score(po.load(tmp_path / "fit.nc"), tmp_path / name, executor=pool)
        assert_allclose(scores.table, po.score(fit, bodies).table)


def test_streamed_scenarios_numbered_in_order(fit, survey):
    values = survey[["a", "b"]].to_numpy() + np.linspace(0, 1, 20_000)[:, None, None]
    complete = xr.DataArray(values, {"c": ["a", "b"]}, ["scenario", "site", "c"])
    table = po.score(fit, (complete[a:b] for a, b in [(0, 3), (3, 19_990), (19_990, None)])).table
    assert table.index.equals(pd.RangeIndex(20_000))
    for index in (2, 12_345, 19_999):
        separate = po.score(fit, {index: survey + np.linspace(0, 1, 20_000)[index]}).table
        assert table["log_likelihood"][index] == pytest.approx(separate["log_likelihood"][index])


def test_scores_sum_over_fits_with_different_sites(survey, bodies):
    row_slices = {"north": slice(0, 25), "south": slice(25, 60)}
    fits = {
        name: po.fit(po.model("y ~ a + b", survey[rows], priors=po.Jeffreys()), seed=1)
        for name, rows in row_slices.items()
    }
    by_fit = {
        name: {body: t[rows] for body, t in bodies.items()} for name, rows in row_slices.items()
    }
    by_body = {
        body: {name: t[rows] for name, rows in row_slices.items()} for body, t in bodies.items()
    }
    separate = {name: po.score(fits[name], by_fit[name]).table["log_likelihood"] for name in fits}
    for scenarios in (bodies, by_fit, by_body):
        scores = po.score(fits, scenarios)
        assert_frame_equal(scores.parts, pd.DataFrame(separate))
        assert_allclose(scores.table["log_likelihood"], sum(separate.values()))
    del by_fit["south"]["off"]
    with pytest.raises(po.PosterityError, match="'off' differs between"):
        po.score(fits, by_fit)


def test_simulations_averaged_in_likelihood(fit, bodies):
    log_likelihoods = po.score(fit, bodies).table["log_likelihood"]
    as_lists = {"mixed": [bodies["true"], bodies["poor"]]}
    pair = {name: bodies[name] for name in ("true", "poor")}
    as_rows = (
        to_long_table(pair).rename(columns={"scenario": "simulation"}).assign(scenario="mixed")
    )
    as_axis = to_data_array(pair).rename(scenario="simulation").expand_dims(scenario=["mixed"])
    for scenarios in (as_lists, as_rows, as_axis):
        (actual,) = po.score(fit, scenarios).table["log_likelihood"]
        assert actual == pytest.approx(logsumexp(log_likelihoods[list(pair)]) - np.log(2))


def test_kept_covariates_and_dropped_rows(survey, bodies):
    incomplete = survey.assign(y=survey["y"].mask(survey.index == 7))
    fit = po.fit(po.model("y ~ a + b", incomplete, priors=po.Jeffreys(), missing="drop"), seed=1)
    complete = {name: t.assign(b=survey["b"]) for name, t in bodies.items()}
    expected = po.score(fit, {name: t.drop(7) for name, t in complete.items()}).table
    partial = {name: t[["a"]].drop(7).reindex(range(60)) for name, t in bodies.items()}
    assert_frame_equal(po.score(fit, partial, keep="b").table, expected)


INVALID_EDITS = {
    "lacks the column 'b'": lambda t: t.drop(columns="b"),
    "lacks row 13": lambda t: t.drop(13),
    "lacks row 59": lambda t: t[:-1],
    "61 rows": lambda t: pd.concat([t, t[:1]], ignore_index=True),
    "repeats row 0": lambda t: t.iloc[[0, *range(59)]],
    "missing: 'a' in row 4": lambda t: t.assign(a=t["a"].mask(t.index == 4)),
    "infinite or undefined in row 4": lambda t: t.assign(a=t["a"].mask(t.index == 4, np.inf)),
    "holds text": lambda t: t.assign(a="deep"),
    "too large": lambda t: t * 1e200,
}


@pytest.mark.parametrize("message", INVALID_EDITS)
def test_invalid_scenario_named_in_error(fit, bodies, message):
    with pytest.raises(po.PosterityError, match=f"scenario 'off'.*{message}"):
        po.score(fit, bodies | {"off": INVALID_EDITS[message](bodies["off"])})


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda b: to_long_table(b).drop(130), "'off'.*lacks row 10"),
        (lambda b: to_long_table(b).drop(columns="site").drop(130), "'off'.*59 rows"),
        (
            lambda b: to_long_table(b).drop(columns="site").sample(frac=1, random_state=0),
            "reordered",
        ),
        (lambda b: [b, b], "given twice"),
        (lambda b: {}, "no scenarios"),
        (lambda b: b["true"], "no 'scenario' column"),
        (lambda b: to_data_array(b).values, "ndarray"),
        (lambda b: to_data_array(b).rename(scenario="body"), "Name one of them"),
    ],
)
def test_invalid_source_rejected(fit, bodies, form, message):
    with pytest.raises(po.PosterityError, match=message):
        po.score(fit, form(bodies))


def test_ambiguous_row_match_rejected(survey, bodies):
    shuffled = survey.sample(frac=1, random_state=0)
    fit = po.fit(po.model("y ~ a + b", shuffled, priors=po.Jeffreys()), seed=1)
    with pytest.raises(po.PosterityError, match="not clear which is which"):
        po.score(fit, {"it": shuffled.reset_index(drop=True)})
