import csv
import html
import re

import markdown
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import posterity as po
from posterity.reports.table_files import MARKDOWN_MARKER
from tests.support import load_table


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


def cells(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_csv_keeps_precision_and_interval_kind(directory):
    fit = po.fit(po.model("dist ~ speed", load_table("cars"), priors=po.Jeffreys()), seed=1)
    summary = fit.summary(0.9, "eti")
    read = po.read_table(po.export(summary, directory / "t.csv")).set_index("label")
    np.testing.assert_array_equal(read[list(summary)], summary)
    assert (set(read["prob"]), set(read["interval"])) == ({0.9}, {"eti"})
    assert "prob" not in summary
    assert cells(po.export(fit, directory / "t.csv"))[2][0] == "speed"


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "\t1", "-x"])
def test_csv_escapes_spreadsheet_formulas(directory, text):
    frame = pd.DataFrame({text: pd.Categorical([text]), "n": [-1.5], "s": ["-2"]}, [text])
    path = po.export(frame.rename_axis(text), directory / "t.csv", overwrite=True)
    safe = f"'{text}"
    assert cells(path) == [[safe, safe, "n", "s"], [safe, safe, "-1.5", "-2"]]


def test_markdown(directory):
    frame = pd.DataFrame({"r_hat": [1.00049, np.nan], "n": [123456.7, 2], "ok": ["yes", "no"]})
    assert po.export(frame, directory / "t.md").read_text().splitlines() == [
        "| r_hat | n | ok |",
        "| ---: | ---: | :--- |",
        "| 1 | 123457 | yes |",
        "| – | 2 | no |",
        "",
        MARKDOWN_MARKER,
    ]


@settings(derandomize=True, database=None, deadline=None, max_examples=80)
@given(st.lists(st.sampled_from([*"a1é \n\\`*_[]()<>|$&~!#", "<b>", "&amp;"]), max_size=8))
def test_markdown_escapes_markup(directory, pieces):
    text = "".join(pieces)
    path = po.export(pd.DataFrame({"a": [text], "b": ["end"]}), directory / "t.md")
    rendered = markdown.markdown(path.read_text(), extensions=["tables"])
    first, second = re.findall(r"<td[^>]*>(.*?)</td>", rendered)
    assert "<" not in first
    assert (html.unescape(first), second) == (" ".join(text.split()), "end")


def test_export_rejects_unsupported_input(directory):
    with pytest.raises(po.PosterityError, match=r"\.csv, \.md"):
        po.export(load_table("cars"), directory / "t.xlsx")
    with pytest.raises(po.PosterityError, match="not list"):
        po.export([1], directory / "t.csv")
