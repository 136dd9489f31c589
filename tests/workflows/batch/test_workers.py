"""Fits are identical in threads, a process pool and a Dask cluster, and survive worker loss."""

import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import posterity as po
from posterity._utils.parallel import CORE_COUNT, map_tasks
from posterity.cli import main
from posterity.cli.workers import ExecutorOptions

PRIOR = po.NIG(0, 100, 3, 2)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x = rng.normal(size=240)
    return pd.DataFrame({"g": np.arange(240) % 8, "x": x, "y": x + rng.normal(size=240)})


@pytest.fixture(scope="module")
def expected(table):
    """The serial summary, by MCMC, so that fits in one process share compiled densities."""
    return po.fit_many("y ~ x", table, by="g", seed=1).summary()


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_dashboard_address="127.0.0.1:0",
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def build_crashing_models(table, marker):
    """Return models by group, and a copy whose fourth kills the first worker that unpickles it."""
    models = [po.model("y ~ x", rows, priors=PRIOR) for _, rows in table.groupby("g")]

    def exit_once(model):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return model

    class CrashOnUnpickle:
        def __reduce__(self):
            return exit_once, (models[3],)

    return models, [*models[:3], CrashOnUnpickle(), *models[4:]]


def test_fit_many_thread_pool_matches_serial(table, expected):
    with ThreadPoolExecutor(4) as threads:
        assert po.fit_many("y ~ x", table, by="g", seed=1, executor=threads).table.equals(expected)


def test_fit_many_process_pool_matches_serial_and_resumes(table, expected, tmp_path):
    models, crashing_models = build_crashing_models(table, tmp_path / "killed")
    with ExecutorOptions(workers=2).open_executor() as pool:
        assert po.fit_many("y ~ x", table, by="g", seed=1, executor=pool).table.equals(expected)
        with pytest.warns(po.PosterityWarning, match="from a worker"):
            list(
                map_tasks(
                    lambda text: warnings.warn(text, po.PosterityWarning, 1),
                    ["from a worker"],
                    pool,
                )
            )
        with pytest.warns(po.PosterityWarning, match="could not be made"):
            broken = po.fit_many(crashing_models, seed=1, executor=pool, save=tmp_path)
    assert "worker process died" in broken.errors[3]
    resumed = po.fit_many(models, seed=1, save=tmp_path)
    assert resumed.verdicts["resumed"].sum() == len(broken.fits) > 0
    assert resumed.table.equals(po.fit_many(models, seed=1).table)


def test_fit_many_command_on_cluster_matches_serial(table, expected, client, tmp_path, capsys):
    table.to_parquet(path := tmp_path / "table.parquet")
    options = f"--by g --seed 1 --json --scheduler {client.scheduler.address}"
    with pytest.raises(SystemExit) as exit_info:
        main(["fit-many", str(path), "y ~ x", *options.split()])
    assert exit_info.value.code == 0
    assert json.loads(capsys.readouterr().out)["summary"] == expected.to_dict("records")
    assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) >= 8


def test_fit_many_cluster_retries_after_worker_death(table, client, tmp_path):
    models, crashing_models = build_crashing_models(table, tmp_path / "killed")
    before = set(client.run(os.getpid).values())
    fits = po.fit_many(crashing_models, seed=1, executor=client)
    assert before - set(client.run(os.getpid, on_error="ignore").values())
    assert fits.table.equals(po.fit_many(models, seed=1).table)


def test_map_tasks_lost_scheduler_fails_only_remaining_tasks(client):
    with Client(client.scheduler.address, set_as_default=False) as second_client:

        def iterate_tasks():
            yield from [-1] * (2 * CORE_COUNT + 4)
            second_client.close()
            yield from (-2, -3)

        results = list(
            map_tasks(abs, iterate_tasks(), second_client, rescue=lambda task, error: str(error))
        )
    assert results[0] == 1
    assert len(results) == 2 * CORE_COUNT + 6
    assert "lost its scheduler" in results[-1]
