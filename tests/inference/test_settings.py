"""Every setting takes effect in every sampler, and an interrupted run returns nothing."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import posterity as po
from posterity._utils.parallel import limit_to_one_core
from tests.support import ROOT, load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
ALL_SAMPLERS = pytest.mark.parametrize("sampler", ["exact", "independence", "nuts"])
MCMC_SAMPLERS = pytest.mark.parametrize("sampler", ["independence", "nuts"])


def build_cars_model(rows=50):
    return po.model("speed ~ dist", load_table("cars")[:rows], priors=po.NIG(0, 100, 3, 100))


def sample_values(sampler, **settings):
    return po.fit(
        build_cars_model(), sampler=sampler, **{"draws": 37, "seed": 1} | settings
    ).chains.values


@ALL_SAMPLERS
def test_chains_and_draws_set_shape(sampler):
    fit = po.fit(build_cars_model(), sampler=sampler, chains=3, draws=37, tune=60, thin=2, seed=1)
    assert (fit.sampler, fit.run.tune, fit.chains.values.shape) == (sampler, 60, (3, 37, 4))
    assert all(item.shape == (3, 37) for item in fit.chains.stats.values())
    assert not np.isin(fit.chains.values[0], fit.chains.values[1:]).any()
    assert not fit.verdict.ok


@ALL_SAMPLERS
def test_single_draw_fails_verdict(sampler):
    fit = po.fit(build_cars_model(), sampler=sampler, chains=1, draws=1, seed=1)
    assert len(fit.draws()) == 1
    assert not fit.verdict.ok


@ALL_SAMPLERS
@pytest.mark.parametrize("change", [{"seed": 2}, {"tune": 77}, {"thin": 2}], ids=str)
def test_changed_setting_changes_draws(sampler, change):
    assert not np.array_equal(sample_values(sampler), sample_values(sampler, **change))


@MCMC_SAMPLERS
def test_keep_warmup_leaves_draws_unchanged(sampler):
    fit = po.fit(build_cars_model(), sampler=sampler, draws=37, tune=50, keep_warmup=True, seed=1)
    assert fit.warmup.values.shape == (4, 50, 4)
    assert np.array_equal(fit.chains.values, sample_values(sampler, tune=50))


def test_nuts_thinning_keeps_every_nth_draw():
    assert np.array_equal(
        sample_values("nuts", draws=20, thin=3), sample_values("nuts", draws=60)[:, 2::3]
    )


def test_independence_thinning_reduces_repeats():
    def measure_repeat_rate(thin):
        return (np.diff(sample_values("independence", draws=2000, thin=thin), axis=1) == 0).mean()

    assert measure_repeat_rate(4) < measure_repeat_rate(1) / 2


def test_init_applies_per_chain():
    starts = [{"Intercept": -300, "dist": 0.1, "sigma": 100}, {"Intercept": 300, "sigma": 100}]
    first = sample_values(po.NUTS(max_treedepth=1), chains=2, tune=1, init=starts)[:, 0, 0]
    assert first[0] < -100
    assert first[1] > 100


@MCMC_SAMPLERS
def test_distant_init_converges(sampler):
    fit = po.fit(build_cars_model(), sampler=sampler, init={"dist": 30.0, "sigma2": 0.01}, seed=1)
    assert po.compare_exact(fit).ok


@MCMC_SAMPLERS
@pytest.mark.parametrize(
    ("init", "message"),
    [({"dost": 1}, "dist"), ({"sigma": -1}, "zero at init"), ({"dist": [1, 2]}, "one number")],
)
def test_invalid_init_raises(sampler, init, message):
    with pytest.raises(po.PosterityError, match=message):
        sample_values(sampler, init=init)


def test_init_is_rejected_by_exact_and_applied_by_auto():
    with pytest.raises(po.PosterityError, match="init"):
        sample_values("exact", init={"dist": 1})
    assert po.fit(build_cars_model(), init={"dist": 1}, seed=1).sampler == "independence"


def test_nuts_options_take_effect():
    def sample_stats(sampler):
        return po.fit(build_cars_model(), sampler=sampler, draws=200, seed=1).chains.stats

    shallow = po.fit(build_cars_model(), sampler="nuts(max_treedepth=1)", seed=1)
    assert shallow.chains.stats["tree_depth"].max() == 1
    assert "tree depth" in " ".join(shallow.verdict.problems)
    small_steps, large_steps = (sample_stats(po.NUTS(target_accept=item)) for item in (0.99, 0.6))
    assert (
        small_steps["acceptance_rate"].mean() > 0.97 > 0.8 > large_steps["acceptance_rate"].mean()
    )


_SEEDED_SCRIPT = """
import posterity as po
model = po.model("speed ~ dist", "data/cars.csv", priors=po.NIG(0, 100, 3, 100))
for sampler in {samplers}:
    fit = po.fit(model, sampler=sampler, seed=7)
    print(fit.chains.values.sum().hex(), fit.predict().to_numpy().sum().hex())
"""


@pytest.mark.parametrize(
    "samplers", [["exact", "independence"], pytest.param(["nuts"], marks=pytest.mark.slow)]
)
def test_seed_reproduces_across_processes(samplers, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    code, environment = (
        _SEEDED_SCRIPT.format(samplers=samplers),
        os.environ | {"PYTHONHASHSEED": "123"},
    )
    subprocess_output = subprocess.check_output(
        [sys.executable, "-c", code], env=environment, text=True
    )
    exec(code, {})
    assert subprocess_output == capsys.readouterr().out


@ALL_SAMPLERS
def test_unseeded_fit_records_seed_and_keeps_global_state(sampler):
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    fit = po.fit(build_cars_model(), sampler=sampler, draws=37)
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    with limit_to_one_core():
        assert np.array_equal(fit.chains.values, sample_values(sampler, seed=fit.seed))


@MCMC_SAMPLERS
def test_threaded_fits_match_serial_fits(sampler):
    def fit_rows(rows):
        return po.fit(build_cars_model(rows), sampler=sampler, draws=200, seed=1).chains.values

    with threadpool_limits(2, user_api="blas"), ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(fit_rows, range(10, 50, 10)))
        limits = {item["num_threads"] for item in threadpool_info() if item["user_api"] == "blas"}
    assert limits == {2}
    assert all(map(np.array_equal, threaded, map(fit_rows, range(10, 50, 10)), strict=True))


@MCMC_SAMPLERS
def test_sigint_raises_and_stops_chains(sampler):
    sample_values(sampler)  # so that the signal finds it sampling, not compiling
    timer = threading.Timer(0.4, signal.raise_signal, [signal.SIGINT])
    # A shell makes its background jobs ignore the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            sample_values(sampler, draws=1000, tune=5_000_000)
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, inherited)
    cpu_time = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - cpu_time < 0.1


@MCMC_SAMPLERS
def test_progress_writes_to_stderr_when_enabled(sampler, capsys):
    sample_values(sampler)
    assert capsys.readouterr() == ("", "")
    sample_values(sampler, progress=True)
    out, error = capsys.readouterr()
    assert not out
    assert "Checking the draws" in error
