import pytest
from pandas.testing import assert_frame_equal

import posterity as po
from posterity.exceptions import PosterityWarning
from posterity.io.tables import to_dataframe

HEAD, FIRST, SECOND = "g,x,y\n", "a,1,2\nb,2,3\n", "c,3,7\nd,6,9\n"


@pytest.fixture
def read_text(tmp_path):
    def write_and_read(text):
        (tmp_path / "table.csv").write_text(text)
        return po.read_table(tmp_path / "table.csv")

    return write_and_read


@pytest.mark.parametrize(
    "body",
    [
        f"Total,12,21\n{FIRST}{SECOND}",
        f"{FIRST}{SECOND}Average,3,5.25\n",
        f"{FIRST}{SECOND}Sum,12,21\nMean,3,5.3\nSD,2.16,3.3\n",
        f"{FIRST}East Total,3,5\n{SECOND}West Total,9,16\nGrand Total,12,21\n",
        f"{FIRST}Subtotal,3,5\n{SECOND}Subtotal,9,16\n",
    ],
)
def test_summary_rows_are_dropped(read_text, body):
    with pytest.warns(PosterityWarning, match="left out"):
        table = read_text(HEAD + body)
    assert_frame_equal(table, read_text(HEAD + FIRST + SECOND))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "body",
    [
        f"{FIRST}{SECOND}Average,4,5.25\n",
        f"Average,3,5.25\n{FIRST}{SECOND}Average,3,5.25\n",
        f"{FIRST}Total Energies,4,4\n{SECOND}",
        f"{FIRST}Total knee,3,4\n{SECOND}",
    ],
)
def test_data_rows_with_summary_labels_are_kept(read_text, body):
    assert len(read_text(HEAD + body)) == body.count("\n")


def test_total_level_is_kept_with_warning(read_text):
    with pytest.warns(PosterityWarning, match="twice"):
        assert len(read_text(f"{HEAD}{FIRST}Total,3,5\n{SECOND}Total,9,16\n")) == 6


@pytest.mark.parametrize("stem", ["123456789012345678", "1234567890123456789012"])
def test_long_identifiers_stay_distinct(read_text, stem):
    table = read_text(f"g,y\n{stem}1,2\n{stem}2,3\nNA,4\n")
    assert table["g"].nunique() == 2
    assert table["g"].isna().sum() == 1


def test_multiline_header_is_joined(read_text):
    assert list(read_text('"dose \n(mg)",y\n1,2\n2,3\n')) == ["dose (mg)", "y"]


def test_to_dataframe_converts_scalars_to_one_row():
    assert to_dataframe({"x": 1.5, "g": "a"}).to_dict("list") == {"x": [1.5], "g": ["a"]}
