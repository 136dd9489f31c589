"""Sampler comparison and simulation-based calibration."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import posterity as po
from posterity.cli import main
from posterity.inference.samplers import Exact
from posterity.models.prior_distributions import sample_priors
from tests.support import ROOT, load_table

CARS = po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100))
ROWS = pd.DataFrame({"x": np.linspace(-1, 2, 20), "y": np.arange(20) % 2, "g": sorted("abcd" * 5)})
PRIORS = {"coefficients": po.Normal(0, 1), "sigma": po.HalfNormal(1)}
WALK_PRIORS = PRIORS | {"sigma_rw": po.HalfNormal(0.3)}


@dataclass(frozen=True)
class Biased(Exact):
    """The exact sampler, with an injected bug."""

    name = "biased"
    bug: str

    def sample(self, context):
        result = super().sample(context)
        values = result.chains.values.copy()
        slope = values[..., 1]
        if self.bug == "narrow":
            slope -= (slope - slope.mean()) / 2
        elif self.bug == "high":
            slope += slope.std() * 0.7
        else:
            prior_values = sample_priors(
                context.model, slope.size, context.settings.create_rng("prior")
            )
            values = np.column_stack(
                [prior_values[label] for label in result.chains.labels]
            ).reshape(values.shape)
        return replace(result, chains=replace(result.chains, values=values))


def test_compare_samplers_flags_slow_and_biased_samplers():
    result = po.compare_samplers(CARS, ["gibbs", "mwg", "afss", Biased("high")], seed=1)
    rows = result.table
    assert list(rows["verdict"]) == ["passed", "failed", "passed", "passed"]
    assert list(rows["exact_ok"].drop("mwg")) == [True, True, False]
    assert rows.loc["afss", "ess_bulk"] > 10 * rows.loc["mwg", "ess_bulk"]
    assert rows.loc["mwg", "acceptance"] == pytest.approx(0.44, abs=0.05)
    assert rows.loc["biased", "exact_error"] == pytest.approx(0.7, abs=0.1)
    assert "Do not rely on mwg, biased." in str(result)
    assert result.fits["mwg"].summary()["r_hat"].max() == rows.loc["mwg", "r_hat"]


def test_executor_leaves_results_unchanged():
    def run_comparison(executor):
        options = {"draws": 60, "tune": 50, "seed": 1, "executor": executor}
        fits = po.compare_samplers(CARS, ["amwg", po.MWG(0.1), po.MWG(1)], **options).fits
        ranks = po.sbc(CARS, simulations=20, seed=1, executor=executor).ranks
        return {name: fit.draws() for name, fit in fits.items()} | {"ranks": ranks}

    with ThreadPoolExecutor(2) as pool:
        serial, parallel = run_comparison(None), run_comparison(pool)
    assert list(serial) == ["amwg", "MWG(scale=0.1)", "MWG(scale=1.0)", "ranks"]
    assert all(serial[name].equals(parallel[name]) for name in serial)


def test_samplers_command_compares_and_reports(tmp_path, capsys):
    arguments = ["samplers", str(ROOT / "data" / "cars.csv"), "speed ~ dist", "--seed", "1"]
    arguments += ["--prior", "NIG(0, 100, 3, 100)", "--sampler", "gibbs, mwg(scale=0.1)", "--json"]
    with pytest.raises(SystemExit) as exit_info:
        main([*arguments, "--report", str(tmp_path / "r.html")])
    rows = json.loads(capsys.readouterr().out)["table"]
    assert exit_info.value.code == 3
    assert {name: row["verdict"] for name, row in rows.items()} == {
        "gibbs": "passed",
        "mwg": "failed",
    }
    assert "Do not rely on mwg" in (tmp_path / "r.html").read_text()


def test_sbc_passes_linear_model(tmp_path):
    result = po.sbc(CARS, simulations=100, seed=1)
    assert result.problems == []
    assert list(result.table.index) == [*CARS.labels, "log posterior"]
    assert "exact is calibrated" in po.report(result, tmp_path / "r.html").read_text()


@pytest.mark.parametrize(
    ("bug", "problem"),
    [("narrow", "dist are too narrow"), ("high", "dist are too high"), ("prior", "log posterior")],
)
def test_sbc_detects_injected_bug(bug, problem):
    result = po.sbc(CARS, sampler=Biased(bug), simulations=100, seed=1)
    assert not result.ok
    assert problem in result.problems[0]


def test_sbc_false_positive_rate():
    result, rng = po.sbc(CARS, simulations=20, seed=1), np.random.default_rng(0)
    results = (
        replace(result, ranks=pd.DataFrame(rng.integers(100, size=(200, 5)))) for _ in range(200)
    )
    assert sum(not candidate.ok for candidate in results) <= 6


def test_sbc_walk_simulation_matches_likelihood():
    priors = {"coefficients": po.Normal(0, 1), "trend": po.Normal(0, 0.2), "sigma": 0.5}
    gaps = ROWS.assign(t=np.cumsum(1 + np.arange(20) % 3))

    def build_walk_model(sd):
        return po.model("y ~ rw2(1) + rw1(x)", gaps, time="t", priors=priors | {"sigma_rw": sd})

    assert po.sbc(build_walk_model(0.2), simulations=60, seed=1).problems == []
    assert not po.sbc(
        build_walk_model(0.2), simulate_from=build_walk_model(2.0), simulations=60, seed=1
    ).ok


def build_pymc_model():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 3, 1, shape=2)
        pm.Poisson("count", rate, observed=np.ones((3, 2), int))
    return model


STUDIES = {
    "linear, gibbs": (lambda: CARS, "gibbs"),
    "linear, amwg": (lambda: po.model("y ~ x", ROWS, priors=PRIORS), "amwg"),
    "linear, nuts": (lambda: CARS, "nuts"),
    "logistic": (
        lambda: po.model(
            "y ~ x", ROWS, family="bernoulli", priors={"coefficients": po.Laplace(0, 2)}
        ),
        "auto",
    ),
    "walk": (lambda: po.model("y ~ rw1(1 + x)", ROWS, priors=WALK_PRIORS), "auto"),
    "count walk": (
        lambda: po.model(
            "y ~ rw1(1)",
            ROWS,
            family="poisson",
            priors={"Intercept": po.Normal(1, 0.5), "sigma_rw": po.HalfNormal(0.2)},
        ),
        "auto",
    ),
    "groups": (lambda: po.model("y ~ x + (1 | g)", ROWS), "auto"),
    "PyMC": (build_pymc_model, "auto"),
}


@pytest.mark.slow
@pytest.mark.parametrize("study", STUDIES)
def test_sbc_passes_each_model_kind(study):
    build_model, sampler = STUDIES[study]
    # A PyMC model is compiled again for each simulation.
    simulation_count = 40 if study == "PyMC" else 200
    result = po.sbc(build_model(), sampler=sampler, simulations=simulation_count, seed=1)
    print(result)
    assert (result.problems, result.errors) == ([], ())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: po.sbc(po.model("y ~ x", ROWS, priors=po.Jeffreys())), "improper prior"),
        (lambda: po.sbc(CARS, simulations=5), "from 20"),
        (lambda: po.sbc(CARS, simulate_from=po.model("y ~ x", ROWS)), "rows and the parameters"),
        (lambda: po.sbc(po.model("y ~ x", ROWS), sampler="gibbs"), "No simulation could be fitted"),
        (lambda: po.compare_samplers(CARS, ["mwg", "mwg"]), "listed twice"),
        (lambda: po.compare_samplers(CARS, []), "at least one"),
        (lambda: po.compare_samplers("speed ~ dist"), "takes a model"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(po.PosterityError, match=message):
        call()
