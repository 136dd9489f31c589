"""Control characters in a user's text are shown as escapes."""

import warnings

import numpy as np
import pandas as pd
import pytest

import posterity as po
from tests.cli.conftest import cli  # noqa: F401

CONTROLS = "\x1b\x07\x9b\u202e\u2066"
NAME = f"z{CONTROLS}[31m"
DATA = pd.DataFrame({"y": np.random.default_rng(0).normal(size=20), "g": ["a", NAME] * 10})


def assert_escaped(text):
    assert not set(CONTROLS) & set(text)
    assert r"\x1b" in text


def test_printed_objects_and_files(tmp_path):
    fit = po.fit(po.model("y ~ g", DATA, priors=po.Jeffreys()), seed=1)
    failed = po.diagnose(pd.DataFrame({"chain": [0] * 50 + [1] * 50, NAME: np.arange(100.0)}))
    arms = po.proportions({"a": (1, 5), NAME: (2, 5)})
    for result in (fit, fit.model, fit.model.exact(), failed, arms):
        assert_escaped(str(result))
    assert_escaped(fit.text())
    assert_escaped(fit._repr_html_())
    assert_escaped(po.report(arms, tmp_path / "report.html").read_text())
    for name in ("summary.md", "summary.csv"):
        assert_escaped(po.export(fit, tmp_path / name).read_text())
    assert f"g[T.{NAME}]" in fit.labels


def test_returned_tables_print_escapes_and_keep_their_labels():
    fit = po.fit(po.model("y ~ g", DATA, priors=po.Jeffreys()), seed=1)
    summary = fit.summary()
    tables = [summary, summary.round(2), summary["mean"], fit.draws(), fit.regions()]
    tables += [fit.verdict.statistics, po.proportions({"a": (1, 5), NAME: (2, 5)}).table]
    tables += [po.direction(fit), po.marginal_effects(fit), po.conditional_effect(fit, "g")]
    for table in tables:
        assert_escaped(str(table))
    assert f"g[T.{NAME}]" in summary.index
    assert summary.attrs["prob"] == 0.95
    assert type(fit.predict()) is pd.DataFrame


def test_errors_and_warnings():
    with pytest.raises(po.PosterityError) as error:
        po.model("y ~ absent", DATA.rename(columns={"g": f"{NAME}\nError: forged"}))
    assert_escaped(str(error.value))
    assert "\n" not in str(error.value)
    with pytest.warns(po.PosterityWarning) as caught:
        warnings.warn(NAME, po.PosterityWarning, stacklevel=1)
    assert_escaped(str(caught[0].message))


def test_command_line(cli):  # noqa: F811
    DATA.to_csv("data.csv", index=False)
    outcome = cli("mode", "data.csv", "y ~ g", "--table", f"{NAME}.csv")
    for text in (outcome.out, outcome.err, cli("summary", NAME).err):
        assert_escaped(text)
