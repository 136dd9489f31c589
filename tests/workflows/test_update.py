"""Known-variance regression against dense algebra, and updates against one fit to all rows."""

import pickle
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import posterity as po
from posterity.workflows.update import MAX_KEPT_ROWS
from tests.support import MAX_Z_SCORE, compute_z_score, load_table

KNOWN = {"coefficients": po.Normal(0.1, 2), "sigma": 0.3}
CONJUGATE = {"known": KNOWN, "nig": po.NIG(0.1, 4, 2, 1), "jeffreys": po.Jeffreys()}


def simulate_table(row_count, seed=0):
    rng = np.random.default_rng(seed)
    x, g = rng.uniform(0, 1, row_count), rng.choice(list("abc"), row_count)
    y = np.sin(6 * x) + (g == "b") + rng.normal(0, 0.3, row_count)
    return pd.DataFrame({"x": x, "g": g, "y": y, "w": rng.integers(1, 4, row_count)})


def test_known_variance_posterior_is_exact():
    data, new = simulate_table(12), pd.DataFrame({"x": [0.5, 3.0]})
    model = po.model("y ~ x", data, priors=KNOWN)
    matrix, new_matrix = np.vander(data.x, 2, increasing=True), np.vander(new.x, 2, increasing=True)
    covariance = np.linalg.inv(np.eye(2) / 4 + matrix.T @ matrix / 0.09)
    mean = covariance @ (0.1 / 4 + matrix.T @ data.y / 0.09)
    exact, fit = model.exact(), po.fit(model, seed=1)
    np.testing.assert_allclose(exact.summary()["mean"], mean)
    np.testing.assert_allclose(
        exact.predict(new)["sd"] ** 2, np.diag(new_matrix @ covariance @ new_matrix.T) + 0.09
    )
    marginal = stats.multivariate_normal(
        matrix @ [0.1, 0.1], 4 * matrix @ matrix.T + 0.09 * np.eye(12)
    )
    assert po.evidence(fit).log_evidence == pytest.approx(marginal.logpdf(data.y))
    assert (fit.sampler, fit.labels) == ("exact", ("Intercept", "x"))
    assert compute_z_score(fit.chains["x"], covariance[1, 1] ** 0.5, "sd") < MAX_Z_SCORE
    assert compute_z_score(fit.chains["x"], 1.15 * covariance[1, 1] ** 0.5, "sd") > MAX_Z_SCORE


@pytest.mark.parametrize("priors", CONJUGATE.values(), ids=CONJUGATE)
@pytest.mark.parametrize(
    "stops", [(30, 31, 31, 60), (30, MAX_KEPT_ROWS + 5, MAX_KEPT_ROWS + 6, 12_000)]
)
def test_update_matches_full_fit(priors, stops, tmp_path):
    data = simulate_table(stops[-1])
    fit = po.fit(po.model("y ~ scale(x) + g", data[:30], priors=priors, weights="w"), seed=1)
    for start, stop in pairwise(stops):
        fit = po.update(fit, data[start:stop])
        fit.save(tmp_path / "fit.nc")
        fit = po.load(tmp_path / "fit.nc")
    first = data.x[:30].repeat(data.w[:30])
    frozen = data.assign(z=(data.x - first.mean()) / first.std())
    full = po.fit(po.model("y ~ z + g", frozen, priors=priors, weights="w"), seed=1)
    actual, expected = fit.model.exact(), full.model.exact()
    np.testing.assert_allclose(actual.summary(), expected.summary(), rtol=1e-8)
    np.testing.assert_allclose(actual.predict(data[:3]), expected.predict(frozen[:3]), rtol=1e-8)
    np.testing.assert_allclose(fit.predict(data[:3]), full.predict(frozen[:3]), atol=0.1)
    np.testing.assert_allclose(po.mode(fit.model), po.mode(full.model), rtol=1e-8)
    assert po.compare_exact(fit).ok
    assert "exactly" in str(fit)
    if priors != po.Jeffreys():
        assert po.evidence(fit).log_evidence == pytest.approx(po.evidence(full).log_evidence)


def test_update_row_by_row_from_prior():
    data = simulate_table(8)
    formula = "y ~ bumps(x, 5, lower=0, upper=1)"
    model = po.model(formula, data[:0], priors=KNOWN)
    for row in range(8):
        model = po.update(model, data[row : row + 1])
    full = po.model(formula, data, priors=KNOWN)
    pd.testing.assert_frame_equal(model.exact().predict(), full.exact().predict())


def test_update_keeps_response_transform():
    data = simulate_table(60)
    first = po.model("scale(y) ~ x", data[:20], priors={"sigma": 1})
    updated = po.update(first, data[20:].assign(y=data.y + 5))
    np.testing.assert_allclose(updated.response[:20], first.response)


@pytest.fixture(scope="module")
def streamed():
    model = po.model("y ~ x + g", simulate_table(50), priors=CONJUGATE["nig"])
    return po.update(po.fit(model, seed=1), simulate_table(2 * MAX_KEPT_ROWS, seed=1))


def test_streaming_update_has_constant_size(streamed):
    later = po.update(streamed.model, simulate_table(5 * MAX_KEPT_ROWS, seed=2))
    assert later.count == 50 + 7 * MAX_KEPT_ROWS
    assert len(pickle.dumps(later)) < 20_000


def test_summarized_fit_rejects_row_operations(streamed, tmp_path):
    for call in (
        *(po.loo, po.waic, po.kfold, po.marginal_effects, po.learning_curve, po.equivalent_kernel),
        lambda fit: fit.predict(),
        lambda fit: fit.model.to_pymc(),
    ):
        with pytest.raises(po.PosterityError, match="summary"):
            call(streamed)
    po.report(streamed, tmp_path / "report.html")
    assert "20,050" in (tmp_path / "report.html").read_text()


def test_non_conjugate_update_refits_with_note():
    mtcars, options = (
        load_table("mtcars"),
        {"family": "bernoulli", "priors": {"coefficients": po.Normal(0, 5)}},
    )
    first = po.fit(po.model("vs ~ mpg", mtcars[:20], **options), draws=500, seed=3)
    updated = po.update(first, mtcars[20:])
    full = po.fit(po.model("vs ~ mpg", mtcars, **options), draws=500, seed=3)
    pd.testing.assert_frame_equal(updated.draws(), full.draws())
    assert "refitted" in str(updated)
    assert len(first.model.response) == 20


def test_update_extends_time_series():
    nile = load_table("nile").set_axis(["year", "flow"], axis=1)
    priors = {"Intercept": po.Normal(1000, 500), "sigma": 120, "sigma_rw": 40}
    first, full = (
        po.model("flow ~ rw1(1)", t, time="year", priors=priors) for t in (nile[:60], nile)
    )
    updated = po.update(first, nile[60:])
    pd.testing.assert_frame_equal(updated.exact().summary(), full.exact().summary())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="x"), "Unknown column 'x'"),
        (lambda rows: rows.assign(g="zzz"), "zzz"),
        (lambda rows: rows.assign(y=np.nan), "missing"),
        (lambda rows: rows.assign(x="a"), "Column 'x'.*rows 0, 1, 2"),
    ],
)
def test_update_rejects_invalid_rows(change, message, streamed):
    for model in (po.model("y ~ x + g", simulate_table(30), priors=KNOWN), streamed.model):
        with pytest.raises(po.PosterityError, match=message):
            po.update(model, change(simulate_table(3)))
