"""Every result's table is recognised in CSV, so a script that exports it can run twice."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.reports.table_files import is_exported_table
from tests.support import load_table

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
CARS = load_table("cars")
PRIOR = po.NIG(0, 100, 3, 100)
SCENARIOS = {"same": CARS[["speed"]], "slow": CARS[["speed"]] - 1}
SERIES = CARS.assign(time=range(50))


def fit_formula(formula, data=CARS, **options):
    return po.fit(po.model(formula, data, **options), seed=1, draws=200)


def fit_series():
    return fit_formula("dist ~ rw1(1) + speed", SERIES, time="time")


def fit_pair(fit):
    return {"line": fit, "flat": fit_formula("dist ~ 1", priors=PRIOR)}


RESULTS = {
    "summary": lambda fit: fit,
    "prediction": lambda fit: fit.predict(),
    "regions": lambda fit: fit.regions(),
    "verdict": lambda fit: fit.verdict,
    "mode": lambda fit: po.mode(fit.model),
    "loo": po.loo,
    "r_squared": po.r_squared,
    "effects": po.marginal_effects,
    "direction": po.direction,
    "equivalence": po.equivalence,
    "hypothesis": lambda fit: po.hypothesis(fit, "speed", 0),
    "comparison": lambda fit: po.compare(fit_pair(fit)),
    "bayes_factor": lambda fit: po.bayes_factor(*fit_pair(fit).values()),
    "exactness": po.compare_exact,
    "power_scaling": po.power_scaling,
    "predictive_check": po.predictive_check,
    "samplers": lambda fit: po.compare_samplers(fit.model, ["exact", "gibbs"], seed=1, draws=100),
    "sbc": lambda fit: po.sbc(fit.model, simulations=20, seed=1),
    "scores": lambda fit: po.score(fit, SCENARIOS),
    "simulated_scores": lambda fit: po.score(fit, {"both": list(SCENARIOS.values())}),
    "targets": lambda _: po.fit_targets({"dist": "log"}, "speed", CARS, seed=1),
    "validation_curve": lambda _: po.validation_curve(po.model("dist ~ speed", CARS), seed=1),
    "evidence_curve": lambda _: po.validation_curve(po.model("dist ~ speed", CARS), by="evidence"),
    "learning_curve": lambda fit: po.learning_curve(fit.model, seed=1),
    "coefficient_path": lambda _: po.coefficient_path(po.model("dist ~ speed", CARS)),
    "many": lambda fit: po.fit_many([fit.model], seed=1),
    "verdicts": lambda fit: po.fit_many([fit.model], seed=1).verdicts,
    "proportion": lambda _: po.proportion(3, 10),
    "proportion_test": lambda _: po.proportion(3, 10).test(0.5),
    "arms": lambda _: po.proportions({"a": (3, 10), "b": (5, 10)}),
    "residuals": lambda _: po.check_residuals(fit_series()),
    "future": lambda _: po.leave_future_out(fit_series(), start=48),
    "counterfactual": lambda _: fit_series().counterfactual({"speed": 0}),
}


@pytest.fixture(scope="module")
def fit():
    return fit_formula("dist ~ speed", priors=PRIOR)


@pytest.mark.parametrize("compute_result", RESULTS.values(), ids=list(RESULTS))
def test_exported_result_is_recognised(fit, compute_result, tmp_path):
    path = po.export(compute_result(fit), tmp_path / "result.csv")
    assert is_exported_table(path), path.read_text().partition("\n")[0]
    # A column that the user added makes it the user's file.
    edited = pd.read_csv(path).assign(comment=np.nan)
    edited.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert not is_exported_table(path) or edited.columns[1] == "Intercept"
