"""Locates the table in a sheet: skips title rows, blank rows and rows of totals."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import batched, pairwise, zip_longest
from statistics import median_high
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from posterity.exceptions import PosterityError, format_list
from posterity.io.cell_types import is_text, parse_columns
from posterity.io.cells import PADDING, is_number, is_number_or_missing, normalize_text
from posterity.io.summary_rows import find_summary_rows

HEAD_ROW_COUNT = 200
ROWS_AFTER_BLANKS = "rows_after_blanks"
"""The key in `attrs` for the label of the row after each blank row. The value is one string,
because pandas deep-copies `attrs` in every operation."""
YEAR_PATTERN = re.compile(r"(19|20)\d\d")
_NAME_PATTERN = re.compile(r"[^\W\d]")
_NOTE_PATTERN = re.compile(r"#|[^:]*:(?: |$)")
_NUMERIC_PREFIX_PATTERN = re.compile(r"[-+−]?[.,]?\d")


class CellGrid(NamedTuple):
    """A header and its columns. Columns are text, or may be numeric if no row is blank."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    prefers_decimal_comma: bool = False
    decimal_mark: str = "."
    """The decimal mark of the columns that are numbers."""


def transpose_rows(rows: Iterable[list[str]], column_count: int) -> list[pa.ChunkedArray]:
    """Convert rows of text to Arrow columns, in batches: Python strings need 10x the memory."""
    batches = [
        [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]
        for batch in batched(rows, 10_000, strict=False)
    ]
    return [
        pa.chunked_array([arrays[i] for arrays in batches], pa.string())
        for i in range(column_count)
    ]


def find_header(head: list[list[str]]) -> int:
    """Return the index of the header row in `head`, the first rows of a sheet."""
    rows = [[cell for cell in map(normalize_text, row) if cell] for row in head]
    nonblank_indices = [index for index, row in enumerate(rows) if row]
    if not nonblank_indices:
        raise PosterityError("It is empty. It needs a row of column names, then the data.")
    median_width = median_high(len(rows[index]) for index in nonblank_indices)
    has_first_column = any(normalize_text(head[index][0]) for index in nonblank_indices)

    def is_wide(index: int) -> bool:
        # A table saved with row labels has a blank top-left cell.
        has_blank_corner = has_first_column and not normalize_text(head[index][0])
        return len(rows[index]) + has_blank_corner > median_width / 2

    start = _find_preamble_end(rows, nonblank_indices)
    header_index = next(
        (index for index in nonblank_indices if index >= start and is_wide(index)),
        nonblank_indices[0],
    )
    header_index = _skip_title_rows(
        head, rows, [index for index in nonblank_indices if index >= header_index]
    )
    # Skipping a narrow header would make the first data row the header.
    numbers = [
        cell for cell in rows[header_index] if is_number(cell) and not YEAR_PATTERN.fullmatch(cell)
    ]
    is_column_numbering = numbers == [str(index) for index in range(len(numbers))]
    if numbers and (
        header_index > nonblank_indices[0]
        or (numbers == rows[header_index] and not is_column_numbering)
    ):
        raise PosterityError(
            f"The table starts with data ({format_list(rows[header_index])}), not with column "
            "names. Put a name above each column, in the first row."
        )
    return header_index


def _find_preamble_end(rows: list[list[str]], nonblank_indices: list[int]) -> int:
    """Return the header's index after metadata rows like 'Exported,2021', or else 0."""
    for previous_index, header_index, next_index in zip(
        nonblank_indices, nonblank_indices[1:], nonblank_indices[2:], strict=False
    ):
        if len(rows[previous_index]) > 2 or is_number_or_missing(rows[previous_index][0]):
            break
        if header_index > previous_index + 1 and not any(
            map(is_number_or_missing, rows[header_index])
        ):
            # The first column's later values distinguish this from a blank row in the data.
            is_first_column_numeric = all(
                is_number_or_missing(row[0]) for row in rows[next_index:] if row
            )
            is_wider = len(rows[header_index]) > 2
            if (is_wider or is_first_column_numeric) and any(map(is_number, rows[next_index])):
                return header_index
    return 0


def _skip_title_rows(
    head: list[list[str]], rows: list[list[str]], nonblank_indices: list[int]
) -> int:
    """Return the first of `nonblank_indices`, or a later one if two-cell titles precede it."""
    for count, (previous_index, header_index) in enumerate(pairwise(nonblank_indices[:-1]), 1):
        if len(rows[previous_index]) > 2 or is_number_or_missing(rows[previous_index][0]):
            break
        body_columns = zip_longest(
            *(map(normalize_text, head[index]) for index in nonblank_indices[count + 1 :]),
            fillvalue="",
        )
        named_columns = zip(map(normalize_text, head[header_index]), body_columns, strict=False)
        columns = [(name, cells) for name, cells in named_columns if name]
        if len(columns) < 2 or not _is_plausible_header(columns):
            continue
        notes = [" ".join(rows[index]) for index in nonblank_indices[:count]]
        is_numeric = all(
            _NUMERIC_PREFIX_PATTERN.match(cell) or is_number_or_missing(cell)
            for _, cells in columns
            for cell in cells
        )
        is_wider = min(len(rows[header_index]), len(rows[nonblank_indices[count + 1]])) > 2 + (
            not normalize_text(head[previous_index][0])
        )
        # Above a column of words, a year may be a column's name.
        if (
            is_wider
            or all(map(_NOTE_PATTERN.match, notes))
            or (is_numeric and any(map(YEAR_PATTERN.search, notes)))
        ):
            return header_index
        if is_numeric or count == 1:
            raise PosterityError(
                f"Two rows could hold the column names: ({format_list(rows[nonblank_indices[0]])}) "
                f"and ({format_list(rows[header_index])}). Delete the first if it is a title, or "
                "the second if it holds units. If the second is data, move it down."
            )
    return nonblank_indices[0]


def _is_plausible_header(columns: list[tuple[str, tuple[str, ...]]]) -> bool:
    """Whether every name is a word absent from its column, and some column is numeric."""
    return all(
        _NAME_PATTERN.match(name) and not is_number_or_missing(name) and name not in cells
        for name, cells in columns
    ) and any(
        all(map(is_number_or_missing, cells)) and any(map(is_number, cells)) for _, cells in columns
    )


def build_frame(grid: CellGrid, decimal: str | None, text_columns: Collection[str]) -> pd.DataFrame:
    """Return `grid` as a typed DataFrame with unique names, without blank and summary rows."""
    columns = {}
    # A heading wrapped within its cell is one line in a formula.
    headings = [re.sub(r"\s*[\r\n]\s*", " ", normalize_text(name)) for name in grid.names]
    name_counts = Counter(headings)
    for number, (name, cells) in enumerate(zip(headings, grid.columns, strict=True), 1):
        if not name and _is_blank(cells).all():
            continue
        # Every duplicate is renamed, so that a formula cannot select the wrong column.
        while not name or name_counts[name] > 1 or name in columns:
            name = f"{name}_column{number}".lstrip("_")
        columns[name] = cells
    blank_count, is_blank = 0, np.zeros(0, bool)
    # In a single column, an empty row is how a missing value is written.
    if len(columns) > 1 and (is_blank := find_blank_rows(list(columns.values()))).any():
        blank_count = int(np.sum(~np.trim_zeros(~is_blank)))
        columns = {name: cells.filter(~is_blank) for name, cells in columns.items()}
    parse_options = decimal, text_columns, grid.prefers_decimal_comma, grid.decimal_mark
    table = parse_columns(columns, *parse_options)
    if (is_summary := find_summary_rows(table)).any():
        columns = {name: cells.filter(~is_summary) for name, cells in columns.items()}
        table = parse_columns(columns, *parse_options)
    if blank_count:
        table.attrs["blank_rows"] = blank_count
        blanks_between = np.diff(np.cumsum(is_blank)[~is_blank][~is_summary])
        # The same number between all rows is line spacing, and marks no missing row.
        if len(np.unique(blanks_between)) > 1:
            labels = np.repeat(np.arange(1, len(table)), blanks_between)
            table.attrs[ROWS_AFTER_BLANKS] = " ".join(map(str, labels))
    return table


def find_blank_rows(columns: list[pa.ChunkedArray]) -> np.ndarray:
    """Return a mask of the blank rows. Numeric columns are scanned first, as they are fastest."""
    is_blank = np.ones(len(columns[0]), bool)
    for cells in sorted(columns, key=is_text):
        if not is_blank.any():
            break
        is_blank &= _is_blank(cells)
    return is_blank


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    mask = pc.equal(pc.utf8_trim(cells, PADDING), "") if is_text(cells) else cells.is_null()
    return mask.to_numpy()
