import re

import numpy as np
import pandas as pd
import pytest

import posterity as po
from posterity.analysis.effects.findings import describe_findings
from posterity.diagnostics.intervals import IntervalSpec


@pytest.fixture(scope="module")
def fit():
    """The slope of x rises from 0 in 1900 to 3 in 1999."""
    x, z, noise = np.random.default_rng(0).normal(size=(3, 100))
    y = np.linspace(0, 3, 100) * x + z + 0.3 * noise
    rows = pd.DataFrame({"year": range(1900, 2000), "x": x, "z": z, "y": y})
    return po.fit(po.model("y ~ z + rw1(x)", rows, time="year"), seed=1)


def test_results_name_the_time_of_a_varying_coefficient(fit):
    assert po.hypothesis(fit, "x").null == "x at year 1900 = 0"
    assert po.e_value(fit, "x").null == "x at year 1900 = 0"
    assert po.hypothesis(fit, "z", 1).null == "z = 1"
    for table in (po.direction(fit), po.equivalence(fit).table):
        assert table.loc[["x", "z"], "time"].tolist() == ["year 1900", ""]
    for output in (str(fit), fit._repr_html_()):
        assert "first time only, year 1900" in output


def test_direction_and_equivalence_take_a_time_or_a_period(fit):
    assert po.direction(fit).loc["x", "p_positive"] < 0.99
    assert po.direction(fit, time=1999).loc["x"].tolist() == [1, 1, "year 1999"]
    result = po.equivalence(fit, {"x": 0.5}, time=(1950, None)).table.loc["x"]
    assert result["mean"] == pytest.approx(2.25, abs=0.15)
    assert result["decision"] == "matters"
    assert result["time"] == "year 1950 to 1999 (mean)"


def test_invalid_time_raises(fit):
    with pytest.raises(po.PosterityError, match="1900 to 1999"):
        po.equivalence(fit, time=2050)
    with pytest.raises(po.PosterityError, match="time= needs"):
        po.direction(po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1), time=1)


@pytest.mark.parametrize(
    ("terms", "family"),
    [("price", "gaussian"), ("rw1(price)", "gaussian"), ("price + offset(log(n))", "poisson")],
)
def test_level_finding_holds_other_terms_at_their_averages(terms, family):
    rng = np.random.default_rng(0)
    price, level = 40 + np.tile([-1.0, 1.0], 30), np.linspace(1000, 1200, 60)
    rows = pd.DataFrame({"price": price, "n": 500, "y": rng.poisson(level - 100 * (price - 40))})
    fit = po.fit(po.model(f"y ~ rw1(1) + {terms}", rows, family=family), seed=1)
    sentence = describe_findings(fit, IntervalSpec())[0].replace(",", "")
    first, last = map(float, re.search(r"goes from (\S+) .* to (\S+) \(", sentence).groups())
    assert (first, last) == pytest.approx((1000, 1200), abs=60)
