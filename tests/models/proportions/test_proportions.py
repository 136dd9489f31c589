import math

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import betaln

import posterity as po
from examples import streaks
from posterity.numerics.tail_probabilities import compute_log_tail
from tests.support import MAX_Z_SCORE, load_reference


def test_published_bayes_factors():
    for case in load_reference("binomial_bayes_factors")["cases"]:
        prior = po.Beta(case["prior_a"], case["prior_b"])
        model = po.proportion(case["successes"], case["trials"], prior=prior)
        test = model.test(case["test_value"], alternative=case["alternative"])
        actual = {"BF01": test.bf01, "BF10": test.bf10, "logBF10": test.log_bf10}[case["statistic"]]
        is_rounded = case["value"] == round(case["value"], 3)
        assert actual == pytest.approx(case["value"], rel=3e-4 if is_rounded else 1e-9, abs=0)


def test_bayes_factor_for_90_of_100():
    test = po.proportion(90, 100).test(0.5)
    assert test.bf10 == pytest.approx(2**100 / 101 / math.comb(100, 90))
    assert "7.25e14" in repr(test)


def test_point_estimates_and_interval():
    model = po.proportion(58, 100)
    row = model.summary(interval="eti").loc["theta"]
    assert row[["median", "lower", "upper"]].round(3).tolist() == [0.579, 0.482, 0.672]
    skewed = po.proportion(3, 10, prior=po.Beta(4, 2))
    assert (skewed.mle, skewed.map, skewed.mean) == pytest.approx((0.3, 6 / 14, 7 / 16))
    assert (po.proportion(0, 5).map, po.proportion(5, 5).map) == (0, 1)
    assert np.isnan([po.proportion(0, 0).mle, po.proportion(0, 0).map]).all()


@pytest.mark.parametrize("counts", [(2, 20), (18, 20), (0, 20), (20, 20), (3, 10**9)])
def test_hdi_is_shortest_interval(counts):
    model = po.proportion(*counts)
    lower, upper = model.summary(0.9).loc["theta", ["lower", "upper"]]
    beta, below = stats.beta(model.posterior.a, model.posterior.b), np.linspace(0, 0.1, 2001)
    assert beta.cdf(upper) - beta.cdf(lower) == pytest.approx(0.9)
    assert upper - lower == pytest.approx((beta.ppf(below + 0.9) - beta.ppf(below)).min(), 1e-5, 0)


def test_batch_updates_match_pooled_counts():
    model, pooled = po.proportion([1, 0, True]).update(5, 7).update([0, 1]), po.proportion(8, 12)
    assert model.posterior == pooled.posterior == po.Beta(9, 5)
    assert model.history()["mean"].tolist()[:4] == pytest.approx([1 / 2, 2 / 3, 2 / 4, 3 / 5])
    steps = model.test(0.4, alternative="greater").sequential()
    for successes, trials, log_bf10 in steps.to_numpy():
        single_batch = po.proportion(successes, trials).test(0.4, alternative="greater")
        assert log_bf10 == pytest.approx(single_batch.log_bf10)
    assert steps["trials"].tolist() == [0, 1, 2, 3, 10, 11, 12]


def test_predictive_and_robustness():
    assert po.proportion(0, 0).predictive(4).tolist() == pytest.approx([0.2] * 5)
    assert po.proportion(1, 1).predictive(2).tolist() == pytest.approx([1 / 6, 2 / 6, 3 / 6])
    table = po.proportion(9, 10).test().robustness({"firm": po.Beta(10, 10)})
    assert table.loc["firm", "log_bf10"] == pytest.approx(
        betaln(19, 11) - betaln(10, 10) + 10 * np.log(2)
    )


@pytest.mark.parametrize(("a", "b", "value"), [(3000, 2000, 0.2), (200, 1, 1e-4), (2e5, 7e5, 0.2)])
def test_far_tails_against_high_precision(a, b, value):
    a, b, x = map(mpmath.mpf, (a, b, value))
    series = mpmath.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)
    expected = float(mpmath.log(x**a * (1 - x) ** b / a / mpmath.beta(a, b) * series))
    assert expected < -710
    assert compute_log_tail(stats.beta(float(a), float(b)), value, False) == pytest.approx(
        expected, abs=1e-6
    )
    assert compute_log_tail(stats.beta(float(b), float(a)), 1 - value, True) == pytest.approx(
        expected, abs=1e-6
    )


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([0, 1, 2, 50, 10**4, 10**6, 10**9]),
    st.floats(0, 1),
    st.floats(0.001, 0.999),
    st.tuples(st.floats(0.1, 50), st.floats(0.1, 50)),
)
def test_bayes_factors_finite_and_consistent_at_extreme_counts(trials, proportion, value, shapes):
    successes, (a, b) = round(proportion * trials), shapes
    model = po.proportion(successes, trials, po.Beta(a, b))
    two_sided, greater, less = (
        model.test(value, alternative=side).log_bf10 for side in ("two-sided", "greater", "less")
    )
    assert np.isfinite([two_sided, greater, less, *model.exact().summary().iloc[0]]).all()
    above, below = stats.beta.logsf(value, a, b), stats.beta.logcdf(value, a, b)
    assert np.logaddexp(greater + above, less + below) == pytest.approx(two_sided, abs=1e-4)
    mirrored = po.proportion(trials - successes, trials, po.Beta(b, a))
    assert mirrored.test(1 - value, alternative="less").log_bf10 == pytest.approx(greater, abs=1e-4)


@pytest.mark.parametrize("sampler", ["exact", "independence"])
@pytest.mark.parametrize("counts", [(58, 100), (0, 0), (0, 10**9)])
def test_fit_matches_exact_posterior(sampler, counts):
    model = po.proportion(*counts, prior=po.Beta(0.5, 0.5))
    fit = po.fit(model, sampler=sampler, seed=1)
    assert po.compare_exact(fit).ok
    assert not po.compare_exact(fit, model.update(5, 5 + counts[1]).exact()).ok


def test_evidence_and_hypothesis_match_closed_form():
    model = po.proportion(58, 100)
    fit = po.fit(model, seed=1)
    assert po.evidence(fit).log_evidence == pytest.approx(-np.log(101))
    estimate = po.evidence(fit, method="bridge")
    assert abs(estimate.log_evidence + np.log(101)) < MAX_Z_SCORE * estimate.error
    general = po.hypothesis(fit, "theta", 0.5, alternative="less")
    assert general.log_bf10 == pytest.approx(model.test(0.5, alternative="less").log_bf10)
    priors = {"flat": None, "firm": po.Beta(50, 50), "low": {"theta": po.Beta(1, 99)}}
    means = po.sensitivity(model, priors, seed=1).table["mean"]
    assert means.tolist() == pytest.approx([59 / 102, 108 / 200, 59 / 200], abs=0.004)


def test_fit_save_load_round_trip(tmp_path):
    fit = po.fit(po.proportion([3, 4], [10, 5], prior=po.Beta(2, 3)), seed=1)
    fit.save(tmp_path / "fit.nc")
    loaded = po.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary())
    assert loaded.model.history().equals(fit.model.history())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.proportion(6, 5), "6 successes exceed 5 trials"),
        (lambda: po.proportion(0.58, 100), "whole numbers"),
        (lambda: po.proportion(-1, 5), "whole numbers"),
        (lambda: po.proportion(3, np.inf), "whole numbers"),
        (lambda: po.proportion(58), "successes and trials"),
        (lambda: po.proportion([0, 1, 2]), "0 or 1, not 2"),
        (lambda: po.proportion([0, None, 1]), "none missing"),
        (lambda: po.proportion(["yes", "no"]), "column == 'yes'"),
        (lambda: po.proportion([1, 2], [3, 4, 5]), "2 counts of successes, but 3"),
        (lambda: po.proportion(1, 10**15), "over the limit"),
        (lambda: po.proportion(1, 2, prior=po.Normal(0, 1)), "is a Beta"),
        (lambda: po.proportion(1, 2, prior=po.Beta(0, 0)), "improper.*Use a proper prior"),
        (lambda: po.proportion(1, 2).test(50), "between 0 and 1"),
        (lambda: po.proportion(1, 2).test(alternative="larger"), "Choose from: two-sided"),
        (lambda: po.proportions({"A": (1, 2)}), "from 2 to 100 arms"),
        (lambda: po.proportions({"A": (1, 2), "B": (3, 2)}), "In the arm 'B'"),
        (lambda: po.proportions({"A": (1, 2), "B": (1, 2)}, baseline="C"), "Unknown baseline"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(po.PosterityError, match=message):
        call()


def test_two_arms_match_finite_sum():
    result = po.proportions({"A": (12, 100), "B": (20, 90)})
    i = np.arange(21)
    terms = betaln(13 + i, 89 + 71) - np.log(71 + i) - betaln(1 + i, 71) - betaln(13, 89)
    row = result.table.loc["B"]
    assert (row["p_best"], row["p_better"]) == pytest.approx([np.exp(terms).sum()] * 2, abs=1e-9)
    separate = 1 / (101 * math.comb(100, 12) * 91 * math.comb(90, 20))
    assert result.bf10 == pytest.approx(separate * 191 * math.comb(190, 32))


@pytest.mark.parametrize(
    "arms",
    [
        [(120, 1000), (150, 1000), (1, 4)],
        [(0, 0), (0, 3), (3, 3), (500_000, 10**6)],
        [(3, 10**9), (8, 10**9)],
        [(5 * 10**8, 10**9), (5 * 10**8 + 20_000, 10**9)],
    ],
)
def test_arms_against_simulation(arms):
    table = po.proportions(dict(enumerate(arms)), po.Beta(0.5, 0.5)).summary(0.9, "eti")
    successes, trials = np.array(arms).T
    rates = np.random.default_rng(0).beta(
        successes + 0.5, trials - successes + 0.5, (10**5, len(arms))
    )
    best, lifts = rates.max(axis=1, keepdims=True), rates[:, 1:] / rates[:, :1] - 1
    simulated = [
        (table["p_best"], rates == best),
        (table["expected_loss"], best - rates),
        (0.05, lifts < table["lift_lower"].to_numpy()[1:]),
        (0.5, lifts < table["lift"].to_numpy()[1:]),
    ]
    for actual, values in simulated:
        assert (
            abs(actual - values.mean(axis=0)) < MAX_Z_SCORE * values.std(axis=0) / 10**2.5
        ).all()
    assert table["p_best"].sum() == pytest.approx(1, abs=1e-6)


def test_proportion_after_streak_has_negative_bias():
    proportion, error = streaks.simulated_share(3, 1, 0.5, seed=0)
    assert abs(proportion - 5 / 12) < MAX_Z_SCORE * error < 0.5 - proportion


def test_published_hot_hand_cases():
    for case in load_reference("hot_hand")["cases"]:
        proportion, error = streaks.simulated_share(
            case["n"], case["k"], case["p"], 0, count=40_000
        )
        assert abs(proportion - case["computed"]) < MAX_Z_SCORE * error < case["p"] - proportion


def test_streak_permutation_test_calibration_and_power(capsys):
    def compute_p_values(streak_probability):
        players = (
            streaks.streaky_player(100, 2, 0.5, streak_probability, seed) for seed in range(100)
        )
        return np.array([streaks.against_shuffles(x, 2, 0, count=200)["p_value"] for x in players])

    assert abs(compute_p_values(0.5).mean() - 0.5) < MAX_Z_SCORE * np.sqrt(1 / 12 / 100)
    assert (compute_p_values(0.8) < 0.05).mean() > 0.5
    streaks.main()
    assert "after a streak" in capsys.readouterr().out


def test_lift_interval_coverage_and_baseline_inversion():
    arms = {"A": (0, 50), "B": (5, 50)}
    forward, reverse = (
        po.proportions(arms).table.loc["B"],
        po.proportions(arms, baseline="B").table.loc["A"],
    )
    a, b = np.random.default_rng(0).beta([1, 6], [51, 46], (10**5, 2)).T
    is_inside = (forward["lift_lower"] < b / a - 1) & (b / a - 1 < forward["lift_upper"])
    assert abs(is_inside.mean() - 0.95) < MAX_Z_SCORE * is_inside.std() / 10**2.5
    # The HDI of the untransformed ratio starts at -74%.
    assert forward["p_better"] > 0.98
    assert forward["lift_lower"] > -0.2
    assert 1 + forward["lift_upper"] == pytest.approx(1 / (1 + reverse["lift_lower"]), rel=0.05)


def test_proportions_repr_caveats_and_precision():
    close = repr(po.proportions({"A": (10**8, 10**9), "B": (10**8 + 20_000, 10**9)}))
    assert "No arm is clearly best" in close
    assert "0.10002" in close
    clear = repr(po.proportions({"A": (120, 1000), "B": (150, 1000)}))
    assert "No arm" not in clear
    assert "the prior decides" in clear


def test_predictive_accuracy_at_large_counts():
    probabilities = po.proportion(3 * 10**9, 10**10).predictive(2).tolist()
    assert probabilities == pytest.approx([0.49, 0.42, 0.09], abs=1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.proportion([1, [0, 1]]), "whole numbers"),
        (lambda: po.proportion([1, 0], po.Beta(2, 2)), "prior by name"),
        (lambda: po.proportion(3, 10).predictive(None), "whole number from 0"),
        (lambda: po.proportions({"A": (1, 2), "B": (1, 2)}, baseline=["A"]), "Unknown baseline"),
        (lambda: po.hypothesis(po.fit(po.proportion(3, 9), seed=1), "theta"), "rule out theta = 0"),
    ],
)
def test_misused_arguments_raise(call, message):
    with pytest.raises(po.PosterityError, match=message):
        call()
