import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import posterity as po


def test_targets_match_separate_fits(survey, bodies):
    table = survey.assign(noise=np.random.default_rng(5).normal(size=60))
    table.loc[9, "y"] += 4
    targets = po.fit_targets({"y": "identity", "metal": "log", "noise": "identity"}, "a + b", table)
    X, y = np.column_stack([np.ones(60), table[["a", "b"]]]), np.log(table["metal"])
    beta, (rss,), *_ = np.linalg.lstsq(X, y)
    expected = [rss / 60, y.var(ddof=0), np.corrcoef(X @ beta, y)[0, 1]]
    assert_allclose(targets.table[["mse", "mse_mean_only", "correlation"]].loc["metal"], expected)
    assert list(targets.outliers.index) == [("y", 9)]

    scores = po.score(targets, bodies)
    for name, fit in targets.items():
        assert_allclose(scores.parts[name], po.score(fit, bodies).table["log_likelihood"])
    assert scores.by_fit["spread"].idxmin() == "noise"


def test_outlier_false_positive_rate():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(40, 101))).add_prefix("m")
    targets = po.fit_targets(table.columns[1:], ".", table, seed=1, draws=300)
    assert (targets.table["outliers"] > 0).sum() <= 12


def test_unloggable_values_counted_and_reported(survey, bodies):
    table = survey.assign(metal=survey["metal"].mask(survey.index.isin([2, 5]), 0))
    table["count"] = np.append(-1, np.arange(59))
    scales = {"metal": "log", "count": "log1p"}
    message = "2 values of 'metal', in rows 2, 5.*1 value of 'count', in row 0"
    with pytest.raises(po.PosterityError, match=message):
        po.fit_targets(scales, "a + b", table)
    targets = po.fit_targets(scales, "a + b", table, unloggable="drop")
    assert targets.table[["rows", "unloggable"]].to_numpy().tolist() == [[58, 2], [59, 1]]
    assert "rows 2, 5" in repr(targets)
    assert po.score(targets, bodies).parts.notna().all(axis=None)
    with pytest.raises(po.PosterityError, match=r"'metal'.*missing: 'a'"):
        po.fit_targets(scales, "a", table.assign(a=table["a"].shift()), unloggable="drop")
