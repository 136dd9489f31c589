"""A format 1 fit keeps the default priors, evidence and predictions that it was saved with."""

import json

import numpy as np
import pytest

import posterity as po
from tests.support import MAX_Z_SCORE
from tests.workflows.saved.evidence.make import DIRECTORY, compute_answers

pytestmark = pytest.mark.filterwarnings("ignore:Verdict")


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.json")), ids=lambda path: path.stem)
def test_format_1_fit_keeps_its_answers(path, tmp_path):
    expected = json.loads(path.read_text())
    po.load(path.with_suffix(".nc")).save(tmp_path / "resaved.nc")
    fit = po.load(tmp_path / "resaved.nc")
    actual = compute_answers(fit)
    assert (actual["priors"], actual["method"]) == (expected["priors"], expected["method"])
    error = np.hypot(actual["error"], expected["error"])
    assert abs(actual["log_evidence"] - expected["log_evidence"]) < MAX_Z_SCORE * error < 0.5
    errors = np.array(expected["predicted_sd"]) * np.sqrt(2 / len(fit.draws()))
    differences = np.subtract(actual["predicted_mean"], expected["predicted_mean"])
    assert (np.abs(differences) < MAX_Z_SCORE * errors).all()


def test_update_recomputes_default_priors_of_format_1_fit():
    fit = po.load(DIRECTORY / "format1_logistic.nc")
    table = fit.model.design.table
    updated = po.update(fit.model, table[:10])
    expected = po.model("vs ~ mpg", table.iloc[[*range(32), *range(10)]], family="bernoulli")
    assert updated.priors == expected.priors != fit.model.priors


def test_format_1_summary_without_rows_is_still_updated():
    model = po.load(DIRECTORY / "format1_summary_only.nc").model
    updated = po.update(model, {"x": [0.5], "y": [1.0]})
    assert (updated.count, updated.priors) == (12_121, model.priors)
