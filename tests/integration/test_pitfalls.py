"""Regression tests that span several layers, from the table to the report."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.support import ROOT, load_table

NIG = po.NIG(0, 100, 3, 100)
ROWS = pd.DataFrame(
    {"y": [1.0, 3, 2, 5, 4], "x": [9.0, 1, 2, 3, 5], "unused": np.nan}, index=list("abcde")
)


@pytest.mark.parametrize(
    ("term", "first"), [("scale(x)", np.nan), ("scale(x)", np.inf), ("log(x)", -1)]
)
def test_invalid_row_raises_by_default(term, first):
    with pytest.raises(po.PosterityError, match="row a"):
        po.model(f"y ~ {term}", ROWS.replace({"x": {9: first}}), priors=NIG)


def test_dropped_rows_in_report_and_predictions(tmp_path):
    rows = ROWS.replace({"x": {9: np.nan}})
    fit = po.fit(po.model("y ~ scale(x)", rows, priors=NIG, missing="drop"), seed=1)
    complete_fit = po.fit(po.model("y ~ scale(x)", rows[1:], priors=NIG), seed=1)
    pd.testing.assert_frame_equal(fit.predict(rows), complete_fit.predict().reindex(rows.index))
    text = po.report(fit, tmp_path / "r.html").read_text()
    assert "1 row dropped for missing values (x: 1)" in text
    assert fit.run.description in text


def test_report_lead_names_separation_and_event(tmp_path):
    rows = {"x": [-2, -1, 1, 2], "y": ["no", "no", "yes", "yes"]}
    model = po.model("y ~ x", rows, family="bernoulli", priors={"coefficients": po.Laplace(0, 100)})
    lead = (
        po.report(po.fit(model, seed=1), tmp_path / "r.html").read_text().partition("<section")[0]
    )
    for phrase in ("odds of y = yes", "prior sets its size", "a narrower and a wider prior"):
        assert phrase in lead


def test_fit_size_excludes_rows_by_draws_arrays(tmp_path):
    rows = pd.DataFrame(np.random.default_rng(1).normal(size=(200_000, 2)), columns=["y", "x"])
    fit = po.fit(po.model("y ~ x", rows, priors=NIG), seed=1)
    fit.save(path := tmp_path / "fit.nc")
    assert max(fit.trace.nbytes, path.stat().st_size) < 3 * rows.to_numpy().nbytes


@pytest.mark.filterwarnings("ignore:Verdict")
def test_seed_reproduces_outputs_in_subprocess(tmp_path):
    script = f"""
import posterity as po
fit = po.fit(po.model("flow ~ rw1(1)", {str(ROOT / "data" / "nile.csv")!r}, time="year"), seed=0)
po.export(fit.predict(ahead=3), directory + "/forecast.csv")
po.report(fit, directory + "/report.html")"""
    local_directory, subprocess_directory = tmp_path / "here", tmp_path / "there"
    local_directory.mkdir()
    subprocess_directory.mkdir()
    exec(script, {"directory": str(local_directory)})
    subprocess.run(
        [sys.executable, "-c", f"directory = {str(subprocess_directory)!r}{script}"], check=True
    )
    for name in ("forecast.csv", "report.html"):
        assert (local_directory / name).read_bytes() == (subprocess_directory / name).read_bytes()


def test_walk_priors_are_per_term():
    rng = np.random.default_rng(1)
    rows = load_table("nile").assign(a=rng.normal(1, 0.1, 100), z=rng.normal(size=100))
    rows["b"] = 1e4 * rows["a"].to_numpy()[::-1]
    defaults = po.model("flow ~ z + rw1(0 + a) + rw1(0 + b)", rows).priors
    assert defaults["sigma_rw[a]"].width / defaults["sigma_rw[b]"].width == pytest.approx(1e4, 1e-3)
    given = {"sigma_rw": po.HalfNormal(1), "sigma_rw[b]": po.HalfNormal(1e-4)}
    priors = po.model("flow ~ z + rw1(a) + rw2(b)", rows, priors=given).priors
    assert (priors["sigma_rw[a]"], priors["sigma_rw[b]"]) == tuple(given.values())
    with pytest.raises(po.PosterityError, match=r"(?i)intercept"):
        po.model("flow ~ rw1(1) + rw2(1)", rows)
