"""Detection of reordered rows from an identifier column of any name."""

from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import posterity as po
from posterity.cli import main
from posterity.workflows.batch.groups import split_into_groups
from tests.analysis.scenarios.test_matching import (
    SITES,
    compute_expected_score,
    fit_model,
    score_scenario,
    shuffle_rows,
)

STATIONS = SITES | {
    "dates": pd.date_range("2020-01-01", periods=60),
    "eastings": np.random.default_rng(0).uniform(0, 1e6, 60),
    "repeated": pd.Categorical([f"s{number % 20}" for number in range(60)]),
}
ORDER_ERROR_PATTERN = "'it'.*'station' has the same values.*another order.*'site'"


def assert_expected_score(scores, survey, body):
    assert_allclose(scores.table["log_likelihood"], compute_expected_score(survey, body))


@pytest.fixture(scope="module")
def station_case(survey, bodies):
    training, body = (t.assign(station=SITES["text"]) for t in (survey, bodies["off"]))
    return fit_model(training), training, body


@pytest.mark.parametrize("stations", STATIONS.values(), ids=list(STATIONS))
def test_reordered_rows_rejected_and_ordered_rows_scored(survey, bodies, stations):
    training, body = (t.assign(station=stations) for t in (survey, bodies["off"]))
    fit, swapped = fit_model(training), body.iloc[[1, 0, *range(2, 60)]]
    for observations in (None, training, training["y"].to_numpy()):
        for scenario in (body, swapped):
            assert_expected_score(
                score_scenario(fit, scenario, observations=observations), survey, body
            )
        with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
            score_scenario(fit, swapped.reset_index(drop=True), observations=observations)


def test_order_checked_for_every_source_format(station_case):
    fit, _, body = station_case
    shuffled = shuffle_rows(body)
    long_table = pd.concat(
        [body.assign(scenario="fine"), shuffled.assign(scenario="it")], ignore_index=True
    )
    forms = [
        shuffled.set_index("station"),
        shuffled.set_index("station").to_xarray(),
        shuffled.to_xarray(),
    ]
    for scenarios in (long_table, *({"it": form} for form in forms)):
        with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
            po.score(fit, scenarios)
    unnamed = shuffled.set_index("station").rename_axis(None)
    for scenario in (unnamed, shuffled.rename(columns={"station": "Well"})):
        with pytest.raises(po.PosterityError, match="another order"):
            score_scenario(fit, scenario)


def test_order_checked_between_scenarios(fit, station_case):
    body, shuffled = station_case[2], shuffle_rows(station_case[2])
    long_table = pd.concat(
        [body.assign(scenario="fine"), shuffled.assign(scenario="it")], ignore_index=True
    )
    for scenarios in (long_table, {"fine": body, "it": shuffled}):
        with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
            po.score(fit, scenarios)


def test_order_checked_with_or_without_dropped_rows(station_case):
    _, training, body = station_case
    training = training.assign(y=training["y"].mask(training.index % 7 == 0))
    fit = po.fit(po.model("y ~ a + b", training, priors=po.Jeffreys(), missing="drop"), seed=1)
    kept = body[training["y"].notna()].reset_index(drop=True)
    for scenario in (body, kept):
        assert_expected_score(score_scenario(fit, scenario), training.dropna(), kept)
        with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
            score_scenario(fit, shuffle_rows(scenario))


def test_reordered_observations(survey, station_case):
    fit, training, body = station_case
    assert_expected_score(
        score_scenario(fit, shuffle_rows(body), observations=shuffle_rows(training)), survey, body
    )
    with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
        score_scenario(fit, body, observations=shuffle_rows(training))
    observations = shuffle_rows(training[["station", "y"]])
    with pytest.raises(po.PosterityError, match="does not say which order"):
        score_scenario(fit, body[["a", "b"]], observations=observations)
    with pytest.raises(po.PosterityError, match="cannot take b from the fit"):
        score_scenario(fit, shuffle_rows(body), observations=observations, keep="b")


def test_order_check_ignores_flags_and_permuted_covariates(survey, station_case):
    fit, _, body = station_case
    rng = np.random.default_rng(0)
    scenarios = [
        body.assign(a=rng.permutation(survey["a"]), inside=rng.permutation(60) < 20)
        for _ in range(3)
    ]
    scores = po.score(fit, dict(enumerate(scenarios)), method="plug-in").table["log_likelihood"]
    assert_allclose(scores, [compute_expected_score(survey, scenario) for scenario in scenarios])


def test_nonuniform_table_matched_by_its_labels(survey, bodies, fit):
    body = bodies["off"]
    for irregular in (body, body[["b", "a"]], body[::-1], body.astype("Float64")):
        scores = po.score(fit, {1: bodies["near"], 2: irregular}, method="plug-in").table
        assert_allclose(
            scores["log_likelihood"],
            [compute_expected_score(survey, t) for t in (bodies["near"], body)],
        )


def test_saved_fit_checks_order_against_observations(station_case, tmp_path, capsys):
    fit, training, body = station_case
    training.to_csv(observations_path := tmp_path / "own.csv", index=False)
    fit.save(path := tmp_path / "fit.nc")
    assert "station" not in po.load(path).model.design.table
    assert b"s59" not in path.read_bytes()
    for scenario, status in ((body, 0), (shuffle_rows(body), 2)):
        scenario.assign(scenario="it").to_csv(table := tmp_path / "bodies.csv", index=False)
        with pytest.raises(SystemExit) as exit_info:
            main(["score", str(path), str(table), "--observations", str(observations_path)])
        assert (exit_info.value.code or 0) == status
    assert "'station' has the same values" in capsys.readouterr().err


@pytest.fixture(params=["loaded", "updated"])
def rebuilt_fit(request, station_case, tmp_path):
    fit, training, _ = station_case
    if request.param == "updated":
        return po.update(fit_model(training[:30]), training[30:])
    fit.save(tmp_path / "fit.nc")
    return po.load(tmp_path / "fit.nc")


def test_rebuilt_fit_rejects_uncheckable_order(survey, station_case, rebuilt_fit):
    _, training, body = station_case
    for observations in (None, training["y"].to_numpy(), training[["y"]]):
        for scenario in (shuffle_rows(body), shuffle_rows(body).set_index("station")):
            with pytest.raises(po.PosterityError, match=r"'site' column.*observations="):
                score_scenario(rebuilt_fit, scenario, observations=observations)
    with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
        score_scenario(rebuilt_fit, shuffle_rows(body), observations=training)
    observations = shuffle_rows(training[["station", "y"]])
    with pytest.raises(po.PosterityError, match="does not say which order"):
        score_scenario(rebuilt_fit, body[["a", "b"]], observations=observations)
    with pytest.raises(po.PosterityError, match="cannot take b from the fit"):
        score_scenario(
            rebuilt_fit,
            shuffle_rows(body),
            observations=observations.assign(y=observations["y"] + 1),
            keep="b",
        )
    assert_expected_score(score_scenario(rebuilt_fit, body, observations=training), survey, body)
    assert_expected_score(
        score_scenario(rebuilt_fit, shuffle_rows(body), observations=shuffle_rows(training)),
        survey,
        body,
    )
    for scenario in (body[["a", "b"]], body[::-1], body.assign(y=training["y"])):
        assert_expected_score(score_scenario(rebuilt_fit, scenario), survey, body)


@pytest.mark.parametrize("row_count", [6, 30])
def test_shuffle_across_groups_rejected(station_case, row_count):
    _, training, body = station_case
    fit = po.fit_many("y ~ a + b", training.assign(g=training.index < row_count), by="g", seed=1)
    assert score_scenario(fit, body).best == "it"
    with pytest.raises(po.PosterityError, match="cannot check the order of 'station'"):
        score_scenario(fit, shuffle_rows(body))


def test_order_checked_for_single_fit_many_group(station_case):
    _, training, body = station_case
    fit = po.fit_many("y ~ a + b", training.assign(survey=1), by="survey", seed=1)[1]
    assert score_scenario(fit, body).best == "it"
    with pytest.raises(po.PosterityError, match=ORDER_ERROR_PATTERN):
        score_scenario(fit, shuffle_rows(body))


def test_group_rows_exclude_unused_columns(station_case):
    groups = split_into_groups("y ~ a + b", station_case[1].assign(survey=1), "survey", {})
    assert list(groups.get_rows(1)) == [name for name in station_case[1] if name in ("y", "a", "b")]


def test_low_cardinality_column_has_no_digest(survey):
    used = survey[["y", "a", "b"]]
    flag, rare = (np.arange(60) == 17) * 1, np.arange(60) * (np.arange(60) < 10)
    assert not po.model("y ~ a + b", used.assign(flag=flag, rare=rare)).design.row_orders
    assert po.model("y ~ a + b", used.assign(station=SITES["text"])).design.row_orders


def test_unused_columns_of_any_dtype(survey):
    days = pa.array([None, date(2020, 1, 1)] * 30)
    irregular = {"day": days, "tags": pa.array([["a"]] * 60), "parts": pa.array([{"a": 1}] * 60)}
    table = survey.assign(
        **{name: pd.arrays.ArrowExtensionArray(irregular[name]) for name in irregular}
    )
    assert po.model("y ~ a + b", table).count == 60


def test_text_index_match_skips_order_check(survey, bodies):
    training, body = (
        t.set_axis(pd.Index(SITES["text"], name="well")) for t in (survey, bodies["off"])
    )
    fit, runs = fit_model(training.assign(run=range(60))), np.random.default_rng(1).permutation(60)
    scores = score_scenario(
        fit, body.assign(run=runs[::-1]), observations=training.assign(run=runs)
    )
    assert_expected_score(scores, survey, bodies["off"])
