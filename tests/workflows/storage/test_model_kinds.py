import json
from dataclasses import replace

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import posterity as po
from posterity.workflows.advice import _suggest_tighter_priors
from tests.workflows.saved.make import DIRECTORY, KINDS, compute_answers

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")


@pytest.mark.parametrize("path", sorted(DIRECTORY.glob("*.nc")), ids=lambda path: path.stem)
def test_format_1_fit_matches_stored_answers(path):
    expected, actual = (
        json.loads(path.with_suffix(".json").read_text()),
        compute_answers(po.load(path)),
    )
    assert actual.pop("priors") == expected.pop("priors")
    assert actual == {name: pytest.approx(numbers, rel=1e-9) for name, numbers in expected.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip_of_each_model_kind(kind, tmp_path):
    # Stored draws with a newly built model, to avoid sampling.
    fit = replace(po.load(DIRECTORY / f"format1_{kind}.nc"), model=KINDS[kind]())
    fit.save(tmp_path / "fit.nc")
    loaded = po.load(tmp_path / "fit.nc")
    assert type(loaded.model) is type(fit.model)
    assert (repr(loaded.model), loaded.facts()) == (repr(fit.model), fit.facts())
    assert loaded.trace.identical(fit.trace)
    assert_frame_equal(loaded.summary(), fit.summary(), check_exact=True)
    assert_frame_equal(loaded.predict(), fit.predict(), check_exact=True)
    if fit.model.design.time_index:
        assert_frame_equal(loaded.paths(2), fit.paths(2), check_exact=True)
    elif kind != "gp":
        np.testing.assert_array_equal(loaded.deviance(), fit.deviance())


def test_warmup_is_restored():
    fit = po.load(DIRECTORY / "format1_logistic.nc")
    assert (fit.warmup.labels, fit.warmup.values.shape[1]) == (fit.labels, fit.run.tune)


@pytest.mark.parametrize("kind", KINDS)
def test_prior_advice_for_each_model_kind(kind):
    fit = po.load(DIRECTORY / f"format1_{kind}.nc")
    advice = _suggest_tighter_priors(fit, list(fit.labels))
    assert advice is None or "tighter priors" in advice
