import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.analysis.partitions import split_into_folds


def test_kfold_of_weighted_rows_matches_expanded_rows():
    successes = np.random.default_rng(0).binomial(100, 0.3, 30)
    weighted_rows = pd.DataFrame(
        {
            "g": np.tile([f"g{index}" for index in range(30)], 2),
            "y": np.repeat([1, 0], 30),
            "w": np.append(successes, 100 - successes),
        }
    )
    expanded = weighted_rows.loc[weighted_rows.index.repeat(weighted_rows["w"])].reset_index(
        drop=True
    )

    def compare_models(rows, **options):
        options["priors"] = po.NIG(0, 100, 2, 1)
        fits = {
            formula: po.fit(po.model(formula, rows, **options), seed=1)
            for formula in ("y ~ g", "y ~ 1")
        }
        return po.compare(fits, method="kfold").table

    result, expected = compare_models(weighted_rows, weights="w"), compare_models(expanded)
    assert result.index.tolist() == ["y ~ 1", "y ~ g"]
    # Other folds would move elpd_diff by about 2, and the fits' Monte Carlo error is under 0.1.
    assert result["elpd"].tolist() == pytest.approx(expected["elpd"].tolist(), abs=0.3)
    assert result["se_diff"].tolist() == pytest.approx(expected["se_diff"].tolist(), rel=0.01)


@pytest.mark.parametrize("weight", [50, 10**6, 10**10])
def test_fold_counts_have_variance_of_random_folds(weight):
    weights = np.full(400, float(weight))
    folds = np.array(list(split_into_folds(weights, 5, np.random.default_rng(0))))
    assert (folds.sum(axis=0) == weights).all()
    assert folds.sum(axis=1) == pytest.approx(weights.sum() / 5, rel=1e-5)
    # The variance has 1,600 degrees of freedom, so a relative error of 3.5%.
    assert folds.var() == pytest.approx(weight * 0.2 * 0.8, rel=0.14)


@pytest.mark.parametrize(
    "compute_curve",
    [
        lambda model, _: po.validation_curve(model, [0.1, 10], seed=1),
        lambda model, _: po.learning_curve(model, [10, 60], repeats=2, seed=1),
        lambda model, rows: po.learning_curve(model, [10, 60], validation=rows, seed=1),
    ],
)
def test_curves_of_weighted_rows_match_expanded_rows(compute_curve):
    rows = pd.read_csv("data/cars.csv").head(30).assign(w=[1, 9, 2] * 10)
    expanded = rows.loc[rows.index.repeat(rows["w"])].reset_index(drop=True)
    priors = {"Intercept": po.Normal(0, 50), "speed": po.Normal(0, 5), "sigma": 15}
    result, expected = (
        compute_curve(po.model("dist ~ speed", data, priors=priors, weights=weights), data).table
        for data, weights in ((rows, "w"), (expanded, None))
    )
    pd.testing.assert_frame_equal(result, expected)
