"""Under default priors, the mode on skewed predictors is close to the MLE."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import posterity as po


def simulate_binary_table(x, slope):
    probability = expit(-2 + slope * x)
    return pd.DataFrame({"x": x, "y": 1 * (np.random.default_rng(1).random(len(x)) < probability)})


INCOMES = simulate_binary_table(np.random.default_rng(0).lognormal(1, 1.5, 400), 1.0)
DOSES = simulate_binary_table(np.repeat([1, 2, 4, 8, 16, 1000.0], 20), 0.4)


@pytest.mark.parametrize("table", [INCOMES, DOSES], ids=["incomes", "doses"])
def test_logistic_mode_matches_mle_with_skewed_predictor(table):
    mle = LogisticRegression(alpha=0, solver="newton-cg", tol=1e-10).fit(table[["x"]], table["y"])
    probability, matrix = (
        mle.predict_proba(table[["x"]])[:, 1],
        np.c_[np.ones(len(table)), table["x"]],
    )
    standard_errors = np.sqrt(
        np.diag(np.linalg.inv(matrix.T * probability * (1 - probability) @ matrix))
    )
    mode = po.mode(po.model("y ~ x", table, family="bernoulli"))
    assert (np.abs(mode - [mle.intercept_[0], mle.coef_[0, 0]]) < 0.5 * standard_errors).all()


def test_poisson_mode_matches_mle_with_skewed_predictor():
    table = INCOMES.assign(y=np.random.default_rng(2).poisson(3 * np.exp(-0.7 * INCOMES["x"])))
    mle = PoissonRegressor(alpha=0, tol=1e-10).fit(table[["x"]], table["y"])
    matrix = np.c_[np.ones(len(table)), table["x"]]
    standard_errors = np.sqrt(np.diag(np.linalg.inv(matrix.T * mle.predict(table[["x"]]) @ matrix)))
    mode = po.mode(po.model("y ~ x", table, family="poisson"))
    assert (np.abs(mode - [mle.intercept_, mle.coef_[0]]) < 0.5 * standard_errors).all()


def test_binomial_mode_matches_rare_event_rate():
    model = po.model("k | trials(n) ~ 1", {"k": [2, 3], "n": 10**6}, family="binomial")
    assert expit(po.mode(model)["Intercept"]) == pytest.approx(2.5e-6, rel=0.05)


def test_weighted_priors_match_expanded_rows():
    table = INCOMES.assign(w=np.arange(400) % 4)
    weighted = po.model("y ~ x", table, family="bernoulli", weights="w")
    expanded = po.model("y ~ x", table.loc[table.index.repeat(table["w"])], family="bernoulli")
    assert weighted.priors == expanded.priors
