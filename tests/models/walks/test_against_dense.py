import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.models.kernels import kalman
from posterity.models.walks import draws
from posterity.models.walks.one_step import predict_one_step_ahead
from posterity.numerics.jit import compile_kernel
from tests.reference.dense_walks import (
    FORMULA,
    PRIORS,
    SDS,
    DenseWalkModel,
    build_irregular_table,
    compute_max_z_score,
)
from tests.support import MAX_Z_SCORE

AHEAD, DRAWS = 6, 8000


@pytest.fixture(scope="module", params=[(0, 30), (1, 150)], ids=["numpy", "numba"])
def case(request):
    table = build_irregular_table(*request.param)
    model = po.model(FORMULA, table, time="t", priors=PRIORS | SDS)
    fit = po.fit(model, draws=DRAWS // 4, seed=1)
    return table, fit, DenseWalkModel(table, table["t"].max() + 1 + AHEAD)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("is_compiled", [False, True])
def test_kalman_likelihood_matches_dense(seed, is_compiled):
    table, rng = build_irregular_table(seed), np.random.default_rng(seed)
    sds = dict(zip(SDS, 10 ** rng.uniform(-3, 0.5, 3), strict=True))
    model = po.model(FORMULA, table, time="t", priors=PRIORS)
    kernel = (
        compile_kernel(kalman.compute_log_likelihood)
        if is_compiled
        else kalman.compute_log_likelihood
    )
    space = model.build_state_space(model.coefficients)
    (value,), _ = kernel(np.array([list(sds.values())]), False, *space.arrays)
    assert value == pytest.approx(
        DenseWalkModel(table, table["t"].max() + 1, sds).compute_log_evidence(), rel=1e-7
    )


def test_paths_match_dense_in_gaps_and_forecasts(case):
    _, fit, dense = case
    paths = fit.paths(ahead=AHEAD)
    for term, weights in dense.paths.items():
        path = paths[paths["term"] == term]
        assert path["time"].tolist() == list(range(dense.length))
        assert compute_max_z_score(path, *dense.compute_posterior(weights), DRAWS) < MAX_Z_SCORE


def test_dense_comparison_rejects_wrong_walk_sd(case):
    table, fit, dense = case
    misspecified = DenseWalkModel(table, dense.length, SDS | {"sigma_rw[Intercept]": 0.36})
    path = fit.paths(ahead=AHEAD).query("term == 'Intercept'")
    assert (
        compute_max_z_score(
            path, *misspecified.compute_posterior(misspecified.paths["Intercept"]), DRAWS
        )
        > MAX_Z_SCORE
    )


def test_paths_match_dense_with_short_segments(case, monkeypatch):
    monkeypatch.setattr(draws, "_VALUES_PER_SEGMENT", 1)
    _, fit, dense = case
    path = fit.paths(ahead=AHEAD).query("term == 'x'")
    assert (
        compute_max_z_score(path, *dense.compute_posterior(dense.paths["x"]), DRAWS) < MAX_Z_SCORE
    )


def test_predictions_and_total_match_dense(case):
    table, fit, dense = case
    times = np.arange(dense.length - AHEAD - 3, dense.length)
    new_rows = pd.DataFrame({"t": times, "x": np.linspace(1, 2, len(times)), "z": 1.0})
    for rows in (table, new_rows):
        mean, sd = dense.compute_posterior(dense.build_predictor_weights(rows))
        assert compute_max_z_score(fit.predict(rows, kind="mean"), mean, sd, DRAWS) < MAX_Z_SCORE
        assert (
            compute_max_z_score(fit.predict(rows), mean, np.hypot(sd, dense.sigma), DRAWS)
            < MAX_Z_SCORE
        )
    mean, sd = dense.compute_posterior(
        dense.build_predictor_weights(new_rows).sum(axis=0, keepdims=True)
    )
    total = fit.simulate(new_rows).sum(axis=1).agg(["mean", "std"]).set_axis(["mean", "sd"])
    assert (
        compute_max_z_score(total, mean, np.sqrt(sd**2 + len(new_rows) * dense.sigma**2), DRAWS)
        < MAX_Z_SCORE
    )


def test_contrast_matches_dense(case):
    _, fit, dense = case
    weights = dense.paths["x"][20:-AHEAD].mean(axis=0) - dense.paths["x"][3:11].mean(axis=0)
    actual = fit.contrast("x", before=(3, 10), after=(20, None)).loc["difference"]
    assert compute_max_z_score(actual, *dense.compute_posterior(weights[None]), DRAWS) < MAX_Z_SCORE


def test_counterfactual_matches_dense(case):
    table, fit, dense = case
    result = fit.counterfactual({"x": 0.5})
    rows = table.loc[result.difference.index]
    weights = dense.build_predictor_weights(rows) - dense.build_predictor_weights(
        rows.assign(x=0.5)
    )
    assert result.difference["time"].is_monotonic_increasing
    assert (
        compute_max_z_score(result.difference, *dense.compute_posterior(weights), DRAWS)
        < MAX_Z_SCORE
    )
    assert (
        compute_max_z_score(
            result.cumulative, *dense.compute_posterior(weights.cumsum(axis=0)), DRAWS
        )
        < MAX_Z_SCORE
    )


def test_one_step_log_densities_sum_to_log_evidence(case):
    _, fit, dense = case
    values = {name: array[..., :2] for name, array in fit.values.items()}
    totals = np.cumsum(
        [step.outcome.log_density[0] for step in predict_one_step_ahead(fit.model, values)]
    )
    for rows in (2, 10, len(totals)):
        assert totals[rows - 1] == pytest.approx(dense.compute_log_evidence(rows))


def test_leave_future_out_marginalizes_sigma():
    table = build_irregular_table(3, 50)
    priors = PRIORS | SDS | {"sigma": po.Exponential(1)}
    result = po.leave_future_out(po.fit(po.model(FORMULA, table, time="t", priors=priors), seed=1))
    grid = np.linspace(0.01, 4, 200)
    cases = [DenseWalkModel(table, table["t"].max() + 1, SDS | {"sigma": sigma}) for sigma in grid]

    def integrate_log_evidence(rows):
        return np.logaddexp.reduce([case.compute_log_evidence(rows) for case in cases] - grid)

    training_count = len(cases[0].observed) - len(result.pointwise)
    assert list(result.pointwise.index) == list(cases[0].observed.index[training_count:])
    # Each refit's estimate rests on 200 effective draws or more.
    error = np.sqrt(result.refits / 200)
    assert (
        abs(result.elpd - (integrate_log_evidence(None) - integrate_log_evidence(training_count)))
        < MAX_Z_SCORE * error
    )
