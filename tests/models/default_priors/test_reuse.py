"""Default priors that two models share, or that one model takes from another."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.workflows.reproduction import format_model_call


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"x": rng.normal(50, 5, 60), "z": rng.normal(size=60)})
    return table.assign(y=table["x"] + rng.normal(size=60))


def test_copied_defaults_printing_and_reproduction_code(data):
    copied = po.model("y ~ x + z", data[:30], priors=po.model("y ~ x + z", data).priors)
    assert "at the predictors' centre" in dict(copied.prior_lines())["Intercept"]
    assert "correlated" in dict(copied.prior_lines())["x"]
    assert format_model_call(copied).endswith("model = po.load(path).model")


def test_bayes_factor_sensitivity_varies_only_added_coefficient(data):
    full, reduced = (po.fit(po.model(formula, data), seed=1) for formula in ("y ~ x + z", "y ~ x"))
    result = po.bayes_factor(full, reduced)
    assert result.sensitive_labels == ["z"]
    # Where the likelihood dominates, doubling one prior's sd halves the Bayes factor.
    log_bf10 = result.widths["log_bf10"]
    assert log_bf10[2.0] - log_bf10[4.0] == pytest.approx(np.log(2), abs=0.05)


def test_point_null_notes_conditioning_of_correlated_defaults(data):
    fit = po.fit(po.model("y ~ x + z", data), seed=1)
    assert po.hypothesis(fit, "z").notes[-1].endswith("given that value.")
