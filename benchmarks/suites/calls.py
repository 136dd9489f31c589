"""Every public call, against Bambi, ArviZ or pandas where they do the job."""

import logging
from collections.abc import Iterator
from functools import cache
from typing import Any

import arviz as az
import bambi as bmb
import pandas as pd

from benchmarks.harness import ScalingRow
from benchmarks.usage import CALLS, INPUT_BUILDERS, Inputs, Peer, measure_call

LINEAR, SMALLER, LOGISTIC = "y ~ a + b + c + d", "y ~ a", "event ~ a + b + c + d"


@cache
def build_bambi_fit(inputs: Inputs, formula: str) -> tuple[Any, Any]:
    for name in ("pymc", "bambi"):
        logging.getLogger(name).setLevel(logging.ERROR)
    family = "bernoulli" if formula == LOGISTIC else "gaussian"
    model = bmb.Model(formula, inputs.table, family=family)
    return model, model.fit(inference_method="nutpie", chains=4, progressbar=False)


def add_log_likelihood(inputs: Inputs, formula: str) -> Any:
    model, trace = build_bambi_fit(inputs, formula)
    return model.compute_log_likelihood(trace, inplace=False)


def predict_with_bambi(inputs: Inputs) -> Any:
    model, trace = build_bambi_fit(inputs, LINEAR)
    draws = model.predict(trace, kind="response", inplace=False)["posterior_predictive"]["y"]
    return draws.mean(["chain", "draw"]), az.hdi(draws, prob=0.95)


def interpret_with_bambi(name: str, inputs: Inputs, *arguments: Any, **options: Any) -> Any:
    return getattr(bmb.interpret, name)(*build_bambi_fit(inputs, LOGISTIC), *arguments, **options)


PEERS: dict[str, Peer] = {
    "read_table": ("pandas", lambda i: pd.read_csv(i.csv)),
    "model": ("Bambi", lambda i: bmb.Model(LINEAR, i.table).build_pymc_model()),
    "summary": ("ArviZ", lambda i: az.summary(i.fit.trace)),
    "diagnose": ("ArviZ", lambda i: az.summary(i.fit.trace)),
    "predict": ("Bambi", predict_with_bambi),
    "loo": ("Bambi and ArviZ", lambda i: az.loo(add_log_likelihood(i, LINEAR))),
    "compare": (
        "Bambi and ArviZ",
        lambda i: az.compare({each: add_log_likelihood(i, each) for each in (LINEAR, SMALLER)}),
    ),
    "r_squared": ("Bambi", lambda i: bmb.Model.r2_score(*build_bambi_fit(i, LINEAR))),
    "marginal_effects": (
        "Bambi",
        lambda i: [interpret_with_bambi("slopes", i, wrt, average_by="all") for wrt in "abcd"],
    ),
    "conditional_effect": ("Bambi", lambda i: interpret_with_bambi("predictions", i, "a")),
    "contrast": (
        "Bambi",
        lambda i: interpret_with_bambi("comparisons", i, {"a": [0, 1]}, average_by="all"),
    ),
}


def prepare(inputs: Inputs) -> None:
    for name in INPUT_BUILDERS:
        getattr(inputs, name)
    for formula in (LINEAR, SMALLER, LOGISTIC):
        build_bambi_fit(inputs, formula)


def run() -> Iterator[ScalingRow]:
    return measure_call(CALLS, PEERS, prepare)
