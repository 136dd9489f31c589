"""Codes that parse to one number stay distinct categories, or are rejected."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow.parquet import write_table

import posterity as po

PAIRS = [("1.1", "1.10"), ("01", "1"), ("250", "250.0")]


def write_table_csv(directory, codes, row_count=30, name="table.csv"):
    values = np.random.default_rng(0).normal(size=row_count)
    lines = [f"{codes[index % len(codes)]},{y},{index % 2}" for index, y in enumerate(values)]
    (directory / name).write_text("\n".join(["code,y,won", *lines]))
    return directory / name


@pytest.mark.parametrize("rows", [30, 1500])
@pytest.mark.parametrize("pair", PAIRS)
def test_merged_codes_require_text_option(tmp_path, pair, rows):
    path = write_table_csv(tmp_path, [*pair, "-9"], rows)
    for formula in ("y ~ C(code)", "y ~ (1 | code)"):
        with pytest.raises(po.PosterityError, match=rf"'{pair[0]}' and '{pair[1]}'.*--text"):
            po.model(formula, path)
    assert po.model("y ~ code", path).design.matrix[1, 1] == float(pair[1])
    model = po.model("y ~ 0 + C(code)", po.read_table(path, text="code"))
    assert set(model.labels) == {"sigma", *(f"C(code)[{code}]" for code in (*pair, "-9"))}


def test_collision_check_finds_last_row(tmp_path):
    path = write_table_csv(tmp_path, ["1.1"] * 1499 + ["1.10"], 1500)
    assert po.read_table(path).attrs == {"merged_codes": {"code": ("1.1", "1.10")}}


@pytest.mark.parametrize("codes", [["01", "02"], ["1.10", "1.20"], ["0.0", "-0.0", " 0.0", "NA"]])
def test_collision_check_accepts_consistent_spelling(tmp_path, codes):
    assert po.read_table(write_table_csv(tmp_path, codes)).attrs == {}


@pytest.mark.parametrize("formula", ["y ~ C(code)", "y ~ (1 | code)"])
def test_new_rows_reject_merged_code(tmp_path, formula):
    table = po.read_table(write_table_csv(tmp_path, ["1.1", "1.10", "2"]), text=["code"])
    design, new = po.model(formula, table).design, write_table_csv(tmp_path, ["1.10"], 1, "new.csv")
    with pytest.raises(po.PosterityError, match="--text"):
        design.rows(new)
    rows = design.rows(po.read_table(new, text=["code"]))
    expected = np.hstack([design.matrix, *design.fitted.specials])[1]
    assert np.array_equal(np.hstack([rows.matrix, *rows.specials])[0], expected)


def test_fit_many_rejects_merged_codes(tmp_path):
    with pytest.raises(po.PosterityError, match="--text"):
        po.fit_many("y ~ 1", write_table_csv(tmp_path, ["01", "1"]), by="code")


def test_text_option_warns_on_unknown_column(tmp_path):
    with pytest.warns(po.PosterityWarning, match="no column 'cod'"):
        po.read_table(write_table_csv(tmp_path, ["1"]), text="cod")


def test_new_groups_reject_code_without_leading_zeros(tmp_path):
    table = po.read_table(write_table_csv(tmp_path, ["007", "010", "11"]), text="code")
    design = po.model("y ~ (1 | code)", table).design
    with pytest.raises(po.PosterityError, match=r"its 7 may be the model's '007'.*--text"):
        design.rows(write_table_csv(tmp_path, ["007"], 1, "new.csv"), new_groups=True)
    assert design.rows({"code": [11]}).specials[0][0, 0] == 2


def test_collision_check_accepts_corrected_column(tmp_path):
    table = po.read_table(write_table_csv(tmp_path, ["1", "1.0", "2", "3"]))
    words = table.assign(code=table["code"].map({1: "low", 2: "mid", 3: "high"}))
    assert len(po.model("y ~ C(code)", words).labels) == 4
    assert len(po.model("y ~ C(code)", table[table["code"] > 1]).labels) == 3
    events = write_table_csv(tmp_path, ["0", "1", "1.0"])
    assert po.model("code ~ y", events, family="bernoulli").response.sum() == 20


def test_text_option_keeps_nullable_parquet_integers(tmp_path):
    write_table(pa.table({"code": [2**53 + 1, None, 3]}), path := tmp_path / "codes.parquet")
    assert po.read_table(path, text="code")["code"].dropna().tolist() == [str(2**53 + 1), "3"]
