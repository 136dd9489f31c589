"""Geweke's and Heidelberger and Welch's tests, against coda 0.19-4 on the same draws."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.diagnostics.coda_recipe import LENGTHS, VALUES_PATH, simulate_series
from tests.diagnostics.synthetic_chains import as_table, autoregressive


@pytest.mark.parametrize("length", LENGTHS)
def test_results_match_coda(length):
    coda = pd.read_csv(VALUES_PATH).query("length == @length")
    actual = po.diagnose(simulate_series(length).assign(chain=0)).stationarity()
    np.testing.assert_allclose(actual["geweke_z"], coda["z"], rtol=1e-8)
    # The 5% point of the distance is 0.461. coda's truncated series wrongly passes large ones.
    is_coda_error = ((coda["distance"] > 0.461) & (coda["start"] == 1)).to_numpy()
    assert (coda["distance"][is_coda_error] > 30).all()
    assert (actual["start"][is_coda_error] != 0).all()
    actual, coda = actual[~is_coda_error], coda[~is_coda_error]
    assert list(actual["stationary"]) == list(coda["stest"] == 1)
    np.testing.assert_allclose(actual["start"] + 1, coda["start"])
    np.testing.assert_allclose(actual["p_value"], coda["pvalue"], atol=1e-6)
    np.testing.assert_allclose(
        actual[["mean", "half_width"]], coda[["mean", "halfwidth"]], rtol=1e-8
    )


def test_reference_covers_every_outcome():
    starts = pd.read_csv(VALUES_PATH)["start"]
    assert starts.isna().any()
    assert (starts == 1).any()
    assert (starts > 1).any()


def test_large_transient_is_detected():
    values = np.random.default_rng(0).standard_normal((1, 1, 1000))
    values[..., :150] += 50
    assert po.diagnose(as_table(values)).stationarity()["start"].item() == 200


def test_false_positive_rate_and_verdict():
    values = autoregressive(np.random.default_rng(1), 0.3, (250, 4, 1000))
    verdict = po.diagnose(as_table(values))
    tests = verdict.stationarity()
    assert (tests["geweke_z"].abs() > 1.96).mean() == pytest.approx(0.05, abs=0.03)
    assert (tests["start"] != 0).mean() == pytest.approx(0.05, abs=0.03)
    assert verdict.ok
    assert verdict.burn_in == 0


def test_thinning_is_half_autocorrelation_time():
    values = autoregressive(np.random.default_rng(2), 0.9, (1, 4, 50_000))
    assert po.diagnose(as_table(values)).thin in (9, 10)


def test_invalid_or_short_chains():
    values = np.random.default_rng(3).standard_normal((3, 1, 200))
    values[0], values[1, 0, 5] = 1.0, np.nan
    tests = po.diagnose(as_table(values)).stationarity()
    assert tests["geweke_z"].isna().tolist() == [True, True, False]
    assert not tests["stationary"].iloc[:2].any()
    with pytest.raises(po.PosterityError, match="need 100 draws"):
        po.diagnose(as_table(values[..., :50])).stationarity()
