"""No report holds an error message, or two intervals for one quantity."""

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.diagnostics.intervals import IntervalSpec
from posterity.reports.html import _get_template_environment
from posterity.reports.page import Table, build_page

pytestmark = pytest.mark.filterwarnings("ignore::posterity.PosterityWarning")
MODELS = {
    "k | trials(n) ~ t + x": {"family": "binomial"},
    "k | trials(n) ~ t + n": {"family": "binomial"},
    "k ~ t + sqrt(x) + offset(log(n))": {"family": "poisson"},
    "y ~ t + x + season(4)": {},
    "y ~ t + (1 | x)": {},
    "y ~ t + gp(x)": {},
    "y ~ t + year + season(4)": {"time": "year"},
    "log(y) ~ rw1(1)": {"time": "year"},
    "log(y) ~ season(4)": {"family": "student_t", "time": "year"},
}


@pytest.mark.parametrize("formula", MODELS)
def test_report_has_no_error_or_conflicting_interval(formula, monkeypatch):
    rng, index = np.random.default_rng(0), np.arange(40)
    table = pd.DataFrame({"t": index // 3 % 2, "x": index % 7, "n": 10 + index % 3})
    table = table.assign(
        year=1980 + index, y=rng.lognormal(3, 0.3, 40), k=rng.binomial(10, 0.3, 40)
    )
    fit = po.fit(po.model(formula, table, **MODELS[formula]), draws=250, seed=1)
    _get_template_environment()  # registers every section
    messages = []
    monkeypatch.setattr(po.PosterityError, "__init__", lambda _, message: messages.append(message))
    page = build_page(fit, IntervalSpec())
    text = " ".join(
        str(value)
        for part in [*page.lead, *(part for section in page.sections for part in section.parts)]
        for value in vars(part).values()
    )
    assert not [message for message in messages if message in text]
    if "~ t" in formula:
        assert text.count("along each predictor") == 1
        assert "t: 1 - 0" in text
    bounds = fit.summary()[["lower", "upper"]]
    tables = [part for section in page.sections for part in section.parts if type(part) is Table]
    for part in tables:
        if "ratio for one more unit" in part.caption:
            np.testing.assert_allclose(part.table[[*bounds]], np.exp(bounds.loc[part.table.index]))
        elif "t: 1 - 0" in part.table.index and fit.model.family.link == "identity":
            np.testing.assert_allclose(part.table.loc["t: 1 - 0", [*bounds]], bounds.loc["t"])
    totals = [part.table["mean"].item() for part in tables if "The sum of y" in part.caption]
    # Five forecast steps. Under Student-t noise on the log scale, E[y] does not exist.
    assert totals == ([pytest.approx(5 * table.y.mean(), rel=0.3)] if "rw1" in formula else [])
