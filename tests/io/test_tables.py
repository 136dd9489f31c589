import datetime as dt
import io
import sys
from contextlib import suppress
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from posterity.exceptions import PosterityError, PosterityWarning
from posterity.io.cells import format_rows, require_categorical_text
from posterity.io.tables import read_table, to_dataframe

CLEAN_CSV = "città,x,n\nSão Paulo,1.5,10\nKöln,2.125,20\nBern,-3,30\n"
EXPECTED = pd.DataFrame(
    {"città": ["São Paulo", "Köln", "Bern"], "x": [1.5, 2.125, -3], "n": [10, 20, 30]}
)
LONG_CSV = "a,b\n" + "1,x\n" * 300
deterministic = settings(derandomize=True, database=None, deadline=None, max_examples=120)


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "table"

    def read_content(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read_content


def to_list(column):
    return [None if pd.isna(value) else value for value in column]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN_CSV,
        *(CLEAN_CSV.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN_CSV.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN_CSV.replace(",", separator).replace(".", ",") for separator in ";\t"),
        *(
            CLEAN_CSV.replace("\n", end)
            for end in ("\r\n", "\r", ",\n", "\n\n", "\n  \n", "\n,,\n")
        ),
        *(
            above + CLEAN_CSV
            for above in ("Title\n", "Title,,\n,,\n", "Cities, 2020\n\n", "sep=,\n")
        ),
        CLEAN_CSV.replace("ö", "o\u0308").replace("o P", "o\xa0P").replace("-", "−"),
        CLEAN_CSV.replace(",1.5", ', "1.5"'),
    ],
)
def test_read_table_dialects(read_content, content):
    assert_frame_equal(read_content(content), EXPECTED)


def test_header_skips_full_width_preamble(read_content):
    assert read_content("By,Ann\nYear,2020\n\na,b\n1,2\n").to_dict("list") == {"a": [1], "b": [2]}


def test_header_ignores_blank_row_in_text(read_content):
    assert read_content("id,g\nA,u\n\nB,v\n17,u\nC,v\n")["id"].tolist() == ["A", "B", "17", "C"]


def test_separator_prefers_semicolon_to_embedded_commas(read_content):
    table = read_content("Mass, kg;Height, m\n70,5;1,8\n")
    assert table.to_dict("list") == {"Mass, kg": [70.5], "Height, m": [1.8]}


def test_separator_detection_ignores_nul_padding(read_content):
    table = read_content("Title\nx;y;g\n1;2\0;a,b\n3;4;c\n")
    assert table.to_dict("list") == {"x": [1, 3], "y": [2, 4], "g": ["a,b", "c"]}


def test_read_table_explicit_options(read_content):
    table = read_content("город:x\nил:1.234\n".encode("cp1251"), encoding="cp1251", separator=":")
    assert table.to_dict("list") == {"город": ["ил"], "x": [1.234]}
    assert read_content(" a   b\n 1  22 \n", separator=" ").to_dict("list") == {"a": [1], "b": [22]}
    dated = read_content("t,u\n03/04/2021,03/04/2021\n04/04/2021,soon\n", dayfirst=True)
    assert dated["t"][0] == pd.Timestamp("2021-04-03")
    assert dated["u"].tolist() == ["03/04/2021", "soon"]


@pytest.mark.parametrize(
    ("content", "decimal", "expected"),
    [
        ('x,y\n"1,234",1\n987,2', None, ["1,234", "987"]),
        ('x,y\n"1,234",1\n987,2', ".", [1234, 987]),
        ('x,y\n"1,234",1\n987,2', ",", [1.234, 987]),
        ('x,y\n"1,234.5",1\n"2,000",2', None, [1234.5, 2000]),
        ("x,y\n1.234,1\n987,2", None, [1.234, 987]),
        ("x;y\n1.234;1\n987;2", None, ["1.234", "987"]),
        ("x;y\n1.234;0.5\n987;2", None, [1.234, 987]),
        ("x;y\n1,234;0,5\n987;2", None, [1.234, 987]),
        ("x;y\n1.234,5;1\n2\xa0000;2", None, [1234.5, 2000]),
        ("x\n1,5\n2,25\n3", None, [1.5, 2.25, 3]),
        ("x\n9007199254740993\n1", None, [9007199254740993, 1]),
        ("x\n+1\n1e3\n-Inf\n.5", None, [1, 1000, -np.inf, 0.5]),
        ("x\n0x1F\n2", None, ["0x1F", "2"]),
        ("x\n1\nNA\nn/a\nNone\n-\n#N/A", None, [1, None, None, None, None, None]),
        ("x\nNone\nMild\nNA", None, ["None", "Mild", None]),
        ("x\nZA\nNA\n#N/A", None, ["ZA", "NA", None]),
        ("x\nTRUE\nfalse\nNA", None, [True, False, None]),
        ('x\n1\n\n3\n""\n\n', None, [1, None, 3, None]),
        ('x,y\n"a\nb",1\n"c, ""d""",2', None, ["a\nb", 'c, "d"']),
    ],
)
def test_read_table_cell_values(read_content, content, decimal, expected):
    assert to_list(read_content(content, decimal=decimal)["x"]) == expected


def test_blank_rows_are_counted(read_content):
    assert read_content("a,b\n\n1,2\n,\n3,4\n,\n").attrs == {"blank_rows": 1}
    assert len(read_content("a,b\n1,2\nNA,NA\n3,4\n")) == 3


def test_blank_and_duplicate_names_get_column_number(read_content):
    assert list(read_content(",x,x,y\n0,1,2,3\n")) == ["column1", "x_column2", "x_column3", "y"]


@pytest.mark.parametrize("tail", ["2,y", "\n2,y", '2, "y"', '2,"y"', " \n2,y"])
def test_long_file_matches_short_file(read_content, tail):
    table = read_content("Title\n\n" + LONG_CSV + tail)
    assert table.to_dict("list") == {"a": [1] * 300 + [2], "b": ["x"] * 300 + ["y"]}


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("0.1,NA", [[0.1, None]]),
        ("NA,NA\n\n2,3", [[None, None], [2, 3]]),
        ("n/a,2.5", [[None, 2.5]]),
        ("oops,2", [["oops", 2]]),
    ],
)
def test_long_file_type_changes_in_last_rows(read_content, tail, expected):
    table = read_content("a,b\n" + "0.5,1\n" * 300 + tail)
    assert [to_list(row) for row in table[300:].to_numpy()] == expected


@pytest.mark.parametrize(
    ("tail", "expected"),
    [
        ("2,25;1,234", [2.25, 1.234]),
        ("1.234,5;1,234", [1234.5, 1.234]),
        ("2.5;1,234", ["2.5", "1,234"]),
        ("2,25;1.234", [2.25, "1.234"]),
    ],
)
def test_long_file_decimal_commas(read_content, tail, expected):
    for rows in (3, 300):
        table = read_content("a;b\n" + f"0,5;{tail.partition(';')[2]}\n" * rows + tail)
        assert table.iloc[-1].tolist() == expected


def test_totals_are_dropped_with_warning(read_content):
    with pytest.warns(PosterityWarning, match="totals"):
        assert_frame_equal(read_content(CLEAN_CSV + "Total,0.625,60\n"), EXPECTED)


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("", {}, "empty"),
        (bytes(range(256)), {}, "not plain text"),
        (b"PK\x03\x04junk", {}, "not an Excel workbook"),
        (b"PAR1\0junk", {}, "damaged Parquet"),
        ("1,2\n3,4\n", {}, "column names"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n", {}, "Line 3.* 3 cells"),
        ("a,b\nr1,1,2\nr2,3,4\n", {}, "Line 2.* 3 cells"),
        (CLEAN_CSV + "Source: census\n", {}, "Line 5, starting 'Source"),
        (CLEAN_CSV + "Total,1,1\n", {}, "looks like totals"),
        ("a,b\n" + "1,2\n" * 5 + "5,10", {}, "looks like totals"),
        ('a,b\n1,"x\n2,y\n3,"z\n', {}, "Line 2.*quotation"),
        pytest.param(LONG_CSV + '2,"y\n3,z\n', {}, "Line 302.*quotation", id="long-quote"),
        pytest.param(LONG_CSV + "2\n3,z\n", {}, "Line 302.* 1 cell", id="long-ragged"),
        (CLEAN_CSV, {"encoding": "ascii"}, "encoding="),
        (CLEAN_CSV, {"encoding": "klingon"}, "encoding="),
        (CLEAN_CSV, {"separator": ";;"}, "separator="),
        (CLEAN_CSV, {"decimal": ";"}, "decimal="),
        (CLEAN_CSV, {"sheet": "a"}, "sheet="),
    ],
)
def test_read_table_errors_name_cause(read_content, content, options, message):
    with pytest.raises(PosterityError, match=message):
        read_content(content, **options)


def test_read_table_rejects_missing_path_and_directory(tmp_path):
    with pytest.raises(PosterityError, match="no such file"):
        read_table(tmp_path / "absent.csv")
    with pytest.raises(PosterityError, match="directory"):
        read_table(tmp_path)


def test_read_table_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(CLEAN_CSV.encode())))
    assert_frame_equal(read_table("-"), EXPECTED)
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(PosterityError, match="closed"):
        read_table("-")


def test_read_table_excel(read_content):
    workbook = openpyxl.Workbook()
    for row in (["Title"], [], list(EXPECTED), *EXPECTED.to_numpy().tolist()):
        workbook.active.append(row)
    workbook.create_sheet("Cover", 0).append(["Exported by the registry"])
    second = workbook.create_sheet("Days")
    for row in (["t", "x"], [dt.date(2021, 4, 3), 1.234], [dt.date(2021, 4, 4), "2,5"]):
        second.append(row)
    workbook.save(saved := io.BytesIO())
    assert_frame_equal(read_content(saved.getvalue()), EXPECTED)
    days = read_content(saved.getvalue(), sheet="Days", decimal=",")
    assert days.to_dict("list") == {"t": ["2021-04-03", "2021-04-04"], "x": [1.234, 2.5]}
    with pytest.raises(PosterityError, match="Did you mean 'Days'"):
        read_content(saved.getvalue(), sheet="day")


def test_excel_error_cells_stay_text(read_content):
    workbook = openpyxl.Workbook()
    for row in (["x", "y"], [1, 2], ["#DIV/0!", "#N/A"], [3, 4]):
        workbook.active.append(row)
    workbook.save(saved := io.BytesIO())
    table = read_content(saved.getvalue())
    assert (to_list(table.x), to_list(table.y)) == (["1", "#DIV/0!", "3"], [2, None, 4])


def test_parquet_named_index_becomes_column(read_content):
    assert_frame_equal(read_content(EXPECTED.set_index("città").to_parquet()), EXPECTED)
    assert_frame_equal(read_content(EXPECTED.set_axis([7, 3, 5]).to_parquet()), EXPECTED)


def test_to_dataframe_accepted_types():
    assert to_dataframe(EXPECTED) is EXPECTED
    assert_frame_equal(to_dataframe(EXPECTED.to_dict("list")), EXPECTED)
    assert_frame_equal(to_dataframe(pa.table(EXPECTED.to_dict("list"))), EXPECTED)
    assert to_dataframe(pa.table({"x": [Decimal("0.3")]}))["x"].tolist() == [0.3]


@pytest.mark.parametrize("data", [None, [1], np.eye(2), {"a": [1], "b": [1, 2]}, pd.Series([1])])
def test_to_dataframe_rejects_other_types(data):
    with pytest.raises(PosterityError):
        to_dataframe(data)


@pytest.mark.parametrize(
    "cells",
    [["a", "b", None], ["A1", "B2"], ["5 mg", "10 mg"], ["18-24", "65+"], ["1", "x"], [None], []],
)
def test_categorical_text_accepts_levels(cells):
    require_categorical_text(pd.Series(cells, name="g", dtype="str"))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5", "2", "abuot 3", "-"], "but for 'abuot 3' in row 12 "),
        ([1.5, 2, "oops"], "but for 'oops' in row 12 "),
        (["0", "1"] * 9 + ["x", "y", "z"], "rows 28, 29, 30 "),
        (["absent"] * 9 + ["1", "2"], "but for 'absent'"),
        (["1,234", "987"], "'1,234' in row 10 .*decimal=.*--decimal"),
        (["1.234", "987"], "'1.234' in row 10 .*decimal="),
        (["12%", "5%"], "signs or units: '12%'"),
        (["$5", "$1,200"], "signs or units"),
        ([f"{weight} kg" for weight in range(20)], "signs or units"),
        (["1", "2.5"], "stored as text"),
    ],
)
def test_categorical_text_rejects_numbers(cells, message):
    column = pd.Series(cells, index=range(10, 10 + len(cells)), name="dose mg")
    with pytest.raises(PosterityError, match=rf"{message}.*C\(`dose mg`\)"):
        require_categorical_text(column)


@pytest.mark.parametrize("other", ["BERN", "bern", "Bern.", " Bern", "Ｂｅｒｎ"])  # noqa: RUF001
def test_categorical_text_rejects_colliding_spellings(other):
    with pytest.raises(PosterityError, match=f"several ways: 'Bern', '{other}'.*C\\(g\\)"):
        require_categorical_text(pd.Series(["Bern", "Köln", other], name="g"))


@pytest.mark.parametrize("codes", [["AA", "Aa", "aa"], ["AaBb", "AAbb", "aabb"], ["x1", "X1"]])
def test_categorical_text_accepts_case_sensitive_codes(codes):
    require_categorical_text(pd.Series(codes, name="g"))


def test_format_rows():
    assert format_rows(pd.Index(["a", "b"])) == "rows a, b"
    assert format_rows(pd.Index([3])) == "row 3 (by index: a file's first data row is 0)"


FRAGMENTS = [*'a1 ,;\t|"\n\r.-\0é', "NA", "1,234", "Total", "true", "1e999", "01/02/03"]


def test_read_table_arbitrary_bytes(read_content):
    accepted_contents = []

    @deterministic
    @given(st.binary() | st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join))
    def check_example(content):
        with suppress(PosterityError):
            table = read_content(content, dayfirst=True)
            assert isinstance(table.index, pd.RangeIndex)
            for _, column in table.select_dtypes("str").items():
                require_categorical_text(column)
            accepted_contents.append(content)

    check_example()
    assert len(accepted_contents) >= 30


@deterministic
@given(
    st.lists(
        st.tuples(
            st.floats(),
            st.integers(-(2**63), 2**63 - 1),
            st.text('bé語 ,;|\t"\n', max_size=5).map("x{}x".format),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([",.", "\t.", ";,"]),
)
def test_read_table_csv_round_trip(read_content, rows, separators):
    table = pd.DataFrame([(0.5, 1, "x"), *rows], columns=["real", "whole", "text"])
    content = table.to_csv(index=False, sep=separators[0], decimal=separators[1])
    assert_frame_equal(read_content(content), table, check_exact=True)


def test_similar_dominant_rows_are_not_totals(read_content):
    rows = "a,b\n1,1\n1,15\n2,1\n24971,17087739\n1,1\n24975,17087700\n"
    assert len(read_content(rows)) == 6


def test_polars_categories_are_sorted():
    polars = pytest.importorskip("polars")
    met = polars.Series(["c", "a", "b"], dtype=polars.Categorical)
    table = to_dataframe(
        polars.DataFrame({"met": met, "set": met.cast(polars.Enum(["b", "c", "a"]))})
    )
    assert list(table["met"]) == list(table["set"]) == ["c", "a", "b"]
    assert list(table["met"].cat.categories) == ["a", "b", "c"]
    assert list(table["set"].cat.categories) == ["b", "c", "a"]


@pytest.mark.parametrize(
    "title", ["Cars, 1920", "Source:,a lab", "# cars,stopping", "By,Ann\nExported,2021-03-04"]
)
def test_header_skips_two_cell_title(read_content, title):
    assert read_content(f"{title}\nx,y\n1,2\n3,4\n").to_dict("list") == {"x": [1, 3], "y": [2, 4]}
    padded = title.replace("\n", ",\n")
    assert list(read_content(f"{padded},\nx,y,g\n1,2,a\n3,4,b\n")) == ["x", "y", "g"]


@pytest.mark.parametrize(
    "content", ["Trial,Lab\nx,y\n1,2", "mass,height\nkg,m\n1,2", "land,2021\nPeru,absent\nChad,2"]
)
def test_header_rejects_ambiguous_title(read_content, content):
    with pytest.raises(PosterityError, match="Two rows could hold the column names"):
        read_content(content)


@pytest.mark.parametrize(
    "rows",
    ["Ann,1\nBob,absent\nCy,2", "2021-01-01,1\n2021-01-02,absent\n2021-01-03,2", "a,ill\na,1\nb,2"],
)
def test_header_ignores_text_cell_in_numeric_column(read_content, rows):
    assert read_content(f"who,y\n{rows}").shape == (3, 2)


@pytest.mark.parametrize("late", ["1e", "1-2", "+-1", "e", "-.", "1.2.3", "0x1F"])
def test_malformed_last_number_keeps_column_text(read_content, late):
    assert read_content("x\n" + "12\n" * 1100 + late)["x"].iloc[-1] == late


@pytest.mark.parametrize("tail", ["NA;NA\n\n;\n2;3", "-;2,5", "oops;2", "1.234,5;n/a"])
def test_long_file_measurements_match_short_file(read_content, tail):
    def read_last_rows(row_count):
        lines = "".join(f"-{index},5;-{index}\n" for index in range(row_count))
        return read_content(f"a;b\n{lines}{tail}")[row_count:].reset_index(drop=True)

    assert_frame_equal(read_last_rows(300), read_last_rows(3))
