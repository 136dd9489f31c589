"""Repeated or restricted diagnoses keep failed checks, and advised calls keep earlier options."""

from dataclasses import replace

import numpy as np
import pytest

import posterity as po
from posterity.diagnostics.verdict import Check
from tests.diagnostics.synthetic_chains import as_table
from tests.support import load_table

VALUES = np.random.default_rng(0).normal(size=(10, 4, 1000))
FAILED_CHECK = Check("Sampler", "bad", "good", False, "The check failed.", "Fit again.")


def fit_cars(seed=1):
    model = po.model("speed ~ dist", load_table("cars"), priors=po.NIG(0, 100, 3, 100))
    return po.fit(model, seed=seed)


def run_advice(step, draws):
    return eval(step.partition("Run: ")[2], {"po": po, "draws": draws})


def test_sampler_check_persists_for_every_input(tmp_path):
    fit = fit_cars()
    fit = replace(fit, run=replace(fit.run, checks=(FAILED_CHECK,)))
    fit.save(tmp_path / "a.nc")
    fit_cars(2).save(tmp_path / "b.nc")
    for draws in (fit, fit.verdict, tmp_path / "a.nc", [tmp_path / "b.nc", tmp_path / "a.nc"]):
        assert po.diagnose(draws, ignore="sigma2").problems == [FAILED_CHECK.problem]


def test_model_check_persists_with_parameter_selection(monkeypatch):
    fit = fit_cars()
    monkeypatch.setattr(type(fit.model), "checks", lambda *_: (FAILED_CHECK,))
    assert po.diagnose(replace(fit), parameters="dist").problems == [FAILED_CHECK.problem]


@pytest.mark.parametrize("advice_index", [0, -1])
def test_advised_options_accumulate(advice_index):
    values = VALUES[:3].copy()
    values[0, :, :2], values[1], values[2, 0, 5] = 1e4, 1, np.nan
    draws = as_table(values, ["far", "fixed", "broken"])
    verdict = po.diagnose(draws, ignore="broken")
    for _ in range(2):
        verdict = run_advice(
            [step for step in verdict.advice if "Run: " in step][advice_index], draws
        )
    assert verdict.ok
    assert verdict.chains.labels == ("far",)


def test_ignore_advice_keeps_varying_elements():
    values = VALUES.copy()
    values[:8] = 1
    values[8, 0] += 3
    draws = as_table(values, [*(f"L[{index}]" for index in range(9)), "mu"])
    assert run_advice(po.diagnose(draws).advice[-1], draws).faulty == ["L[8]"]


def test_divergences_recorded_in_one_file(tmp_path):
    as_table(VALUES[:1, :2]).to_csv(tmp_path / "a.csv", index=False)
    as_table(VALUES[:1, 2:]).assign(divergent__=1).to_csv(tmp_path / "b.csv", index=False)
    assert "2,000 draws diverged" in po.diagnose(sorted(tmp_path.iterdir())).problems[0]


def test_coalesced_chains_are_duplicates():
    values = VALUES[:2].copy()
    values[:, 1, 20:] = values[:, 0, 20:]
    assert "Chains 0 and 1 are identical" in po.diagnose(as_table(values)).problems[0]
