"""Matching of scenario rows to observations, for any row order of either table."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import posterity as po

SITES = {
    "text": [f"s{number}" for number in range(60)],
    "from 1": np.arange(1, 61),
    "row numbers, permuted": np.random.default_rng(0).permutation(60),
}


def fit_model(table, formula="y ~ a + b"):
    return po.fit(po.model(formula, table, priors=po.Jeffreys()), seed=1)


def shuffle_rows(table, seed=0):
    return table.sample(frac=1, random_state=seed).reset_index(drop=True)


def score_scenario(fit, scenario, **options):
    return po.score(fit, {"it": scenario}, method="plug-in", **options)


def compute_expected_score(survey, body):
    training_matrix, scenario_matrix = (
        np.column_stack([np.ones(len(t)), t[["a", "b"]]]) for t in (survey, body)
    )
    beta, (rss,) = np.linalg.lstsq(training_matrix, survey["y"])[:2]
    return stats.norm.logpdf(
        survey["y"], scenario_matrix @ beta, np.sqrt(rss / len(training_matrix))
    ).sum()


@pytest.mark.parametrize("sites", SITES.values(), ids=list(SITES))
def test_matching_by_site_column(survey, bodies, sites, tmp_path):
    training, body = survey.assign(site=sites), bodies["off"].assign(site=sites)
    fit_model(training).save(tmp_path / "fit.nc")
    for fit in (fit_model(training), po.load(tmp_path / "fit.nc")):
        for scenario in (
            body,
            shuffle_rows(body),
            shuffle_rows(body).set_index("site").to_xarray(),
        ):
            for observations in (
                None,
                shuffle_rows(training, 1),
                training["y"][::-1],
                training["y"].to_numpy(),
            ):
                scores = score_scenario(fit, scenario, observations=observations)
                assert_allclose(
                    scores.table["log_likelihood"], compute_expected_score(survey, body)
                )
                assert scores.used_twice
        actual = score_scenario(fit, bodies["off"]).table["log_likelihood"]
        assert_allclose(actual, compute_expected_score(survey, body))
        with pytest.raises(po.PosterityError, match=f"'it'.*lacks the site {sites[3]}"):
            score_scenario(fit, body.drop(3))


def test_kept_covariates_matched_by_site(survey, bodies):
    training, body = (t.assign(site=SITES["text"]) for t in (survey, bodies["off"]))
    scores = score_scenario(
        fit_model(training), body, observations=shuffle_rows(training[["site", "y"]]), keep="b"
    )
    assert_allclose(
        scores.table["log_likelihood"], compute_expected_score(survey, body.assign(b=survey["b"]))
    )


def test_fits_distinguished_by_sites(survey, bodies):
    training, body = (t.assign(site=SITES["text"]) for t in (survey, bodies["off"]))
    halves = [slice(0, 30), slice(30, 60)]
    expected = [[compute_expected_score(survey[rows], body[rows]) for rows in halves]]
    fits = [fit_model(training[rows].reset_index(drop=True)) for rows in halves]
    many = po.fit_many(
        "y ~ a + b", training.assign(g=training.index // 30), "g", priors=po.Jeffreys()
    )
    for fit_collection in (fits, many):
        assert_allclose(score_scenario(fit_collection, shuffle_rows(body)).parts, expected)
    with pytest.raises(po.PosterityError, match="different sites"):
        score_scenario(fits, bodies["off"][:30])


def test_unlabelled_rows_rejected_if_other_table_reordered(survey, bodies):
    training, body = (t.set_axis(SITES["text"]) for t in (survey, bodies["off"]))
    for scenario, observations in [(bodies["off"], training[::-1]), (body[::-1], survey)]:
        with pytest.raises(po.PosterityError, match="not clear which is which"):
            score_scenario(fit_model(training), scenario, observations=observations)


def test_scenario_as_array_or_series_with_any_name(survey, bodies):
    fit, body = fit_model(survey, "y ~ a"), bodies["off"]
    array = xr.DataArray(body, dims=["site", "covariate"])
    forms = [{"it": array}, [array.assign_coords(scenario="it")], {"it": body["a"]}]
    forms += [{"a": body, "scenario": body}, iter([((1, 2), body)])]
    expected = po.score(fit, {"it": body}).table["log_likelihood"].item()
    for form in forms:
        assert_allclose(po.score(fit, form, keep=None).table["log_likelihood"], expected)


def test_unscored_observations_counted(survey, bodies):
    fit = po.fit(po.model("y ~ a", survey, priors=po.Jeffreys(), missing="drop"), seed=1)
    scores = po.score(fit, bodies, observations=survey["y"].mask(survey.index < 4))
    assert "4 rows for 'y'" in str(scores)


def test_updated_and_refitted_models_keep_sites(survey, bodies):
    training, body = (t.assign(site=SITES["text"]) for t in (survey, bodies["off"]))
    updated = po.update(fit_model(training[:40]), training[40:].reset_index(drop=True))
    refitted = po.fit(updated.model.refit(updated.model.design.table), seed=1)
    for fit in (updated, refitted):
        assert_allclose(
            score_scenario(fit, shuffle_rows(body)).table["log_likelihood"],
            compute_expected_score(survey, body),
        )
