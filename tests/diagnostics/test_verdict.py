"""The verdict's detection of faulty chains, and its false positive rate."""

import numpy as np
import pytest
from scipy import stats

import posterity as po
from posterity.diagnostics import shapes
from posterity.diagnostics.chains import Chains, Variable
from posterity.diagnostics.diagnosis import diagnose_chains
from tests.diagnostics.synthetic_chains import as_table, autoregressive

TIME = np.linspace(0, 1, 1000)


def modify_last_chain(change):
    return lambda x: np.vstack([x[:-1], change(x[-1])])


FAULTS = {
    "constant": (np.ones_like, "never move in any chain"),
    "stuck": (modify_last_chain(np.zeros_like), "constant in chain 3"),
    "stuck for a while": (modify_last_chain(lambda x: np.where(TIME < 0.6, x, 1.0)), "p0"),
    "shifted": (modify_last_chain(lambda x: x + 0.75), "p0 is higher in chain 3"),
    "wider": (modify_last_chain(lambda x: 2.5 * x), "p0 is wider in chain 3"),
    "narrower": (modify_last_chain(lambda x: x / 3), "p0 is narrower in chain 3"),
    "drifting": (lambda x: x + 1.5 * TIME, "p0"),
    "one drifting": (modify_last_chain(lambda x: x + 3 * (TIME - 0.5)), "p0"),
    "NaN": (modify_last_chain(lambda x: np.where(TIME == 1, np.nan, x)), "NaN or infinite"),
    "infinite": (modify_last_chain(lambda x: np.where(TIME == 1, np.inf, x)), "NaN or infinite"),
    "far start": (lambda x: x + 1e4 * (TIME < 0.002), "burn_in=100"),
}


def diagnose_values(values):
    labels = tuple(f"p{index}" for index in range(len(values)))
    chains = Chains(np.moveaxis(values, 0, 2), labels, tuple(map(Variable, labels)))
    return diagnose_chains(chains)


@pytest.mark.parametrize("parameters", [1, 100])
@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_parameter_is_detected_and_named(fault, parameters):
    inject_fault, expected_text = FAULTS[fault]
    for seed in range(10 if parameters == 1 else 2):
        values = autoregressive(np.random.default_rng(seed), 0.3, (parameters, 4, 1000))
        values[0] = inject_fault(values[0])
        verdict = diagnose_values(values)
        assert (verdict.status, verdict.faulty[0]) == ("failed", "p0")
        assert expected_text in str(verdict)
        assert verdict.advice


def count_false_positives(runs, parameters, chains, draws, transform=lambda x: x):
    """Return the number of failed verdicts among `runs` sets of converged chains of ESS 1,000."""
    rng, autocorrelation_time = (
        np.random.default_rng([parameters, chains, draws]),
        chains * draws / 1000,
    )
    size, correlation = (
        (parameters, chains, draws),
        (autocorrelation_time - 1) / (autocorrelation_time + 1),
    )
    return sum(
        not diagnose_values(transform(autoregressive(rng, correlation, size))) for _ in range(runs)
    )


def test_false_positive_rate():
    # A rate of 2% gives more than 15 in 350 about once in 500 times.
    assert count_false_positives(300, 2, 4, 500) + count_false_positives(50, 50, 4, 500) <= 15


@pytest.mark.slow
@pytest.mark.parametrize(
    ("runs", "parameters", "chains", "draws"),
    [
        *((2000, count, 4, 1000) for count in (1, 2, 3, 10)),
        *((2000, 2, chains, draws) for chains, draws in ((2, 1000), (8, 500), (4, 250), (4, 5000))),
        (300, 300, 4, 1000),
    ],
)
def test_false_positive_rate_below_two_percent(runs, parameters, chains, draws):
    failures = count_false_positives(runs, parameters, chains, draws)
    print(f"{failures / runs:.2%}")
    assert failures <= 0.02 * runs


def test_heavy_tails_pass_start_check():
    def convert_to_cauchy(values):
        return np.tan(np.pi * (stats.norm.cdf(values) - 0.5))

    values = convert_to_cauchy(np.random.default_rng(0).standard_normal((1000, 4, 250)))
    assert "Starts" not in diagnose_values(values).table.index


def test_uncheckable_chains_do_not_pass():
    values = np.random.default_rng(0).standard_normal((2, 4, 5000))
    for verdict in diagnose_values(values[:, :1]), diagnose_values(values[..., :3]):
        assert (verdict.ok, verdict.status) == (False, "could not check")
        assert verdict.advice


def test_r_hat_threshold_for_antithetic_chains():
    # Their bulk ESS is over 10,000, and that of their spread about 1,000.
    runs = autoregressive(np.random.default_rng(0), -0.8, (1200, 4, 1000)).reshape(4, 300, 4, -1)
    verdicts = [diagnose_values(values) for values in runs]
    assert any(verdict.statistics["r_hat"].max() > 1.01 for verdict in verdicts)
    assert all(verdict.ok for verdict in verdicts)
    values = runs[0].copy()
    values[0, 0] *= 1.6
    assert diagnose_values(values).faulty == ["p0"]


def test_duplicate_chains_fail():
    values = np.random.default_rng(0).standard_normal((2, 3, 1000))[:, [0, 1, 2, 1]]
    assert diagnose_values(values).problems == [
        "Chains 1 and 3 are identical in their second half, so their agreement means nothing."
    ]


@pytest.mark.parametrize("fault", ["transient", "constant"])
def test_advised_call_passes(fault):
    values = autoregressive(np.random.default_rng(0), 0.3, (3, 4, 1000))
    values[1] = values[1] + 8 * np.exp(-TIME * 15) if fault == "transient" else 1.0
    draws = as_table(values)
    *_, advice = po.diagnose(draws).advice
    assert eval(advice.split("Run: ")[1], {"po": po, "draws": draws}).ok


def test_advised_draw_count_passes():
    values = autoregressive(np.random.default_rng(0), 0.95, (3, 4, 50_000))
    short = diagnose_values(values[..., :1000])
    assert f"{short.causes.draws:,} draws" in short.advice[0]
    assert short.causes.draws < 50_000
    assert diagnose_values(values[..., : short.causes.draws]).ok


def test_hdr_of_bimodal_draws():
    rng = np.random.default_rng(0)
    draws = np.append(rng.normal(-10, 0.2, 10_000), rng.normal(5, 2, 30_000))
    grid = np.linspace(-15, 15, 300_001)
    densities = stats.norm.pdf(grid, -10, 0.2) + 3 * stats.norm.pdf(grid, 5, 2)
    ordered = np.sort(densities)
    threshold = ordered[np.searchsorted(ordered.cumsum() / ordered.sum(), 0.1)]
    bounds = grid[np.flatnonzero(np.diff(densities > threshold))].reshape(2, 2)
    pieces = shapes.compute_hdr(draws, 0.9)
    # Within a tenth of each mode's sd.
    np.testing.assert_allclose((pieces[:, :2] - bounds) / [[0.2], [2]], 0, atol=0.1)
    assert pieces[:, 2].sum() == pytest.approx(0.9, abs=0.001)


@pytest.mark.parametrize("distribution", [stats.norm, stats.expon, stats.cauchy, stats.uniform])
def test_unimodal_hdr_equals_hdi(distribution):
    values = distribution.rvs(size=(20, 4, 250), random_state=np.random.default_rng(0))
    verdict = diagnose_values(values)
    assert verdict.regions()[["lower", "upper"]].equals(verdict.summary()[["lower", "upper"]])
