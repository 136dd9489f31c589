"""Modes, paths, curves and updates, against scikit-learn.

Our times include building the model, with its checks and its factor, unless a row says not.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd
from sklearn import linear_model, model_selection
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import posterity as po
from benchmarks.harness import Row, measure_seconds

STRENGTHS = np.geomspace(0.01, 1000, 40)


def simulate_table(rows: int, width: int, seed: int = 0) -> pd.DataFrame:
    """Correlated columns, of which five matter."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 1)) + rng.normal(size=(rows, width))
    y = x[:, :5] @ [2, -1, 1, 0.5, -0.5] + rng.normal(size=rows)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def compare_with_peer(work: str, ours, peer: str, theirs, tolerance: float | None = None) -> Row:
    if tolerance:
        np.testing.assert_allclose(ours(), theirs(), atol=tolerance)
    return Row(work, measure_seconds(ours), peer, measure_seconds(theirs), target=2)


def measure_modes(rows: int, width: int) -> Iterator[Row]:
    data, strength = simulate_table(rows, width), rows / 20
    x, size = data.drop(columns="y"), f"{rows:,} x {width}"

    def ours(prior, table=data, **options):
        priors = {"Intercept": po.Flat(), "coefficients": prior} | ({} if options else {"sigma": 1})
        return po.mode(po.model("y ~ .", table, priors=priors, **options))[1:]

    def theirs(estimator, y=data.y):
        return estimator.fit(x, y).coef_.ravel()

    normal, laplace = po.Normal(0, strength**-0.5), po.Laplace(0, 1 / strength)
    ridge, lasso = linear_model.Ridge(strength), linear_model.Lasso(0.05, tol=1e-8, max_iter=10**5)
    logistic = linear_model.LogisticRegression(alpha=strength, tol=1e-8, max_iter=10**5)
    yield compare_with_peer(
        f"Ridge, {size}", partial(ours, normal), "Ridge", partial(theirs, ridge), 1e-8
    )
    yield compare_with_peer(
        f"Lasso, {size}", partial(ours, laplace), "Lasso", partial(theirs, lasso), 1e-4
    )
    yield compare_with_peer(
        f"Logistic mode, {size}",
        partial(ours, normal, data.assign(y=data.y > 0), family="bernoulli"),
        "LogisticRegression",
        partial(theirs, logistic, data.y > 0),
        1e-4,
    )
    priors = {"Intercept": po.Flat(), "coefficients": laplace, "sigma": 1}
    built = partial(po.mode, po.model("y ~ .", data, priors=priors))
    yield compare_with_peer(
        f"Lasso, model already built, {size}", built, "Lasso", partial(theirs, lasso)
    )
    alphas, centred = np.geomspace(3, 0.001, 40), data - data.mean()
    yield compare_with_peer(
        f"Lasso path, {size}",
        lambda: po.coefficient_path(
            po.model("y ~ .", data), alphas * rows, prior="laplace"
        ).table.iloc[::-1, 1:],
        "lasso_path",
        lambda: (
            linear_model.lasso_path(
                centred[x.columns], centred.y, alphas=alphas, tol=1e-8, max_iter=10**5
            )[1].T
        ),
        1e-3,
    )


def measure_curves(rows: int, width: int) -> Iterator[Row]:
    data = simulate_table(rows, width)
    x, size = data.drop(columns="y"), f"{rows:,} x {width}"
    formula = "y ~ " + " + ".join(f"scale({name})" for name in x)
    scaled = make_pipeline(StandardScaler(), linear_model.Ridge())
    yield compare_with_peer(
        f"Validation curve, 40 strengths x 5 folds, {size}",
        lambda: po.validation_curve(po.model(formula, data), STRENGTHS, seed=1),
        "validation_curve",
        lambda: model_selection.validation_curve(
            scaled, x, data.y, param_name="ridge__alpha", param_range=STRENGTHS
        ),
    )
    sizes = np.linspace(rows // 10, rows * 3 // 4, 12).astype(int)
    yield compare_with_peer(
        f"Learning curve, 12 sizes x 5 folds, {size}",
        lambda: po.learning_curve(po.model(formula, data), sizes, strength=1, seed=1),
        "learning_curve",
        lambda: model_selection.learning_curve(scaled, x, data.y, train_sizes=sizes),
    )


def measure_updates() -> Iterator[Row]:
    """scikit-learn has no exact update, so it fits all the rows again."""
    batch, times = simulate_table(1000, 20, seed=1), {}
    for seen in (20_000, 1_000_000):
        data = simulate_table(seen, 20)
        model = po.model("y ~ .", data, priors=po.NIG(0, 100, 1, 1))
        times[seen] = measure_seconds(partial(po.update, model, batch), repeats=7)
        both = pd.concat([data, batch])
        refit = measure_seconds(
            partial(linear_model.BayesianRidge().fit, both.iloc[:, :-1], both.y)
        )
        yield Row(f"Add 1,000 rows to {seen:,} x 20", times[seen], "BayesianRidge", refit, target=2)
    yield Row(
        "Add 1,000 rows to 1,000,000", times[1_000_000], "to 20,000", times[20_000], target=0.7
    )


def run() -> Iterator[Row]:
    for rows, width in ((200, 10), (100_000, 20), (5_000, 200)):
        yield from measure_modes(rows, width)
    for rows, width in ((200, 10), (20_000, 20)):
        yield from measure_curves(rows, width)
    yield from measure_updates()
