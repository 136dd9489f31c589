"""Converts files and in-memory tables to DataFrames."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from os import PathLike
from pathlib import Path

import pandas as pd
import pyarrow as pa

from posterity.exceptions import PosterityError, PosterityWarning, format_list, get_choice
from posterity.io.dates import DAY_MONTH_PATTERN, TIME_OF_DAY_PATTERN, parse_local_dates
from posterity.io.delimited import read_delimited
from posterity.io.sheet_layout import (
    HEAD_ROW_COUNT,
    CellGrid,
    build_frame,
    find_header,
    transpose_rows,
)

PARQUET_SIGNATURE = b"PAR1"
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_table(
    source: str | PathLike[str],
    *,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    sheet: str | None = None,
    text: str | Sequence[str] | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file, or standard input if `source` is "-".

    `encoding`, `separator` and `decimal` ("." or ",") are inferred unless given. `dayfirst`
    says how to read dates like 03/04/2021. `sheet` names a workbook's sheet, by default the first
    that holds a table. `text` names columns to keep as written, such as codes 1.1 and 1.10.
    A column whose numbers are ambiguous stays text, and is rejected only if a model uses it.
    """
    if decimal not in (None, ".", ","):
        raise PosterityError(f"decimal= (--decimal) must be '.' or ',', not {decimal!r}.")
    content = _read_bytes(source)
    text_columns = (
        [] if text is None else list(map(str, text if pd.api.types.is_list_like(text) else [text]))
    )
    try:
        if content.startswith(WORKBOOK_SIGNATURES):
            table = build_frame(_read_sheet(content, sheet, decimal), decimal, text_columns)
        elif sheet is not None:
            raise PosterityError("It is not a workbook, so leave out sheet= (--sheet).")
        elif content.startswith(PARQUET_SIGNATURE) and b"\0" in content:
            table = _read_parquet(content, text_columns)
        else:
            grid = read_delimited(content, encoding, separator, decimal, bool(text_columns))
            table = build_frame(grid, decimal, text_columns)
    except PosterityError as error:
        name = "standard input" if source == "-" else source
        raise PosterityError(f"Cannot read {name}. {error}") from None
    # Only a warning, since a command passes the same options to each of its tables.
    if missing_columns := [name for name in text_columns if name not in table]:
        message = (
            f"{source} has no column {format_list(map(repr, missing_columns))} to keep as text."
        )
        warnings.warn(message, PosterityWarning, stacklevel=2)
    if dayfirst is not None:
        _convert_dates(table, dayfirst)
    return table


def to_dataframe(data: object) -> pd.DataFrame:
    """Convert a DataFrame (not copied), a path, a dict of columns, or a Polars or Arrow table."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, str | PathLike):
        return read_table(data)
    try:
        if isinstance(data, Mapping):
            is_one_row = len(data) > 0 and all(map(pd.api.types.is_scalar, data.values()))
            return pd.DataFrame([dict(data)] if is_one_row else dict(data))
        if hasattr(data, "__arrow_c_stream__"):
            return _convert_arrow_table(pa.table(data))
    except (ValueError, TypeError, pa.ArrowException) as error:
        raise PosterityError(
            f"This {type(data).__name__} is not a table ({error}). "
            "Give named columns, each a list of the same length."
        ) from None
    raise PosterityError(
        "The data must be a DataFrame, a file's path, a dict of columns, or a Polars or Arrow "
        f"table, not {type(data).__name__}."
    )


def _read_bytes(source: str | PathLike[str]) -> bytes:
    if not isinstance(source, str | PathLike):
        raise PosterityError(f"Give a file's path or '-', not {type(source).__name__}.")
    if source == "-" and sys.stdin is None:
        raise PosterityError("Standard input is closed. Pipe a table in, or name a file.")
    try:
        return sys.stdin.buffer.read() if source == "-" else Path(source).expanduser().read_bytes()
    except FileNotFoundError:
        problem = f"There is no such file. Check the path; the working directory is {Path.cwd()}."
    except IsADirectoryError:
        problem = "It is a directory. Name a file inside it."
    except (OSError, ValueError, RuntimeError) as error:
        problem = f"{getattr(error, 'strerror', error)}. Check the path and its permissions."
    raise PosterityError(f"Cannot read {source}. {problem}")


def _read_sheet(content: bytes, sheet: str | None, decimal: str | None) -> CellGrid:
    from python_calamine import CalamineError, CalamineWorkbook, CellError, SheetVisibleEnum

    try:
        workbook = CalamineWorkbook.from_filelike(BytesIO(content))
        sheets = {metadata.name: metadata for metadata in workbook.sheets_metadata}
        visible_names = [
            name
            for name, metadata in sheets.items()
            if metadata.visible == SheetVisibleEnum.Visible
        ]
        for name in visible_names if sheet is None and visible_names else [sheet]:
            sheet_metadata = get_choice("sheet", name, sheets)
            worksheet = workbook.get_sheet_by_name(sheet_metadata.name, load_merged_cells=False)
            values = worksheet.to_python(preserve_errors=True)
            # A cover sheet is empty, or one column of words.
            if any(len(row) > 1 or not isinstance(row[0], str) for row in values):
                break
    except CalamineError as error:
        raise PosterityError(
            f"It is damaged, locked, or not an Excel workbook ({error}). "
            "Unpack it if it is a zip file, or save it again as .xlsx or CSV."
        ) from None

    # As text, so that a sheet and the CSV saved from it follow the same rules.
    def format_cell(value: object) -> str:
        if isinstance(value, float):
            return repr(value).removesuffix(".0").replace(".", decimal or ".")
        return value.value if isinstance(value, CellError) else str(value)

    rows = [[format_cell(value) for value in row] for row in values]
    if not rows:
        raise PosterityError(
            f"Sheet {sheet_metadata.name!r} is empty. Name another with sheet= (--sheet)."
        )
    header_index = find_header(rows[:HEAD_ROW_COUNT])
    return CellGrid(
        rows[header_index], transpose_rows(rows[header_index + 1 :], len(rows[header_index]))
    )


def _read_parquet(content: bytes, text_columns: Sequence[str]) -> pd.DataFrame:
    from pyarrow.parquet import ParquetFile

    try:
        table = _convert_arrow_table(arrow_table := ParquetFile(pa.BufferReader(content)).read())
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise PosterityError(f"It is a damaged Parquet file ({error}). Export it again.") from None
    # A named index, often the dates, is data.
    index_names = [name for name in table.index.names if name is not None and name not in table]
    table = (table.reset_index(index_names) if index_names else table).reset_index(drop=True)
    for name in set(text_columns) & set(table):
        # pandas converts integers with nulls to floats, which loses digits.
        is_integer = name in arrow_table.column_names and pa.types.is_integer(
            arrow_table[name].type
        )
        values = arrow_table[name].cast(pa.string()).to_pandas() if is_integer else table[name]
        table[name] = values.astype("str")
    return table


def _convert_arrow_table(table: pa.Table) -> pd.DataFrame:
    for index, field in enumerate(table.schema):
        if pa.types.is_decimal(field.type):
            # Through text, because the direct cast does not give the nearest float.
            numbers = table.column(index).cast(pa.string()).cast(pa.float64())
            table = table.set_column(index, field.name, numbers)
    frame = table.to_pandas(date_as_object=False)
    if table.schema.pandas_metadata is None:
        for index, (_, column) in enumerate(frame.items()):
            # Polars orders categories by appearance, so row 0 would set the reference level.
            if isinstance(column.dtype, pd.CategoricalDtype) and not column.cat.ordered:
                levels = column.cat.categories.sort_values()
                frame.isetitem(index, column.cat.reorder_categories(levels))
    return frame


def _convert_dates(table: pd.DataFrame, dayfirst: bool) -> None:
    for name, column in table.items():
        if column.dtype == "str" and column.dropna().head(1).str.match(DAY_MONTH_PATTERN).any():
            # A column with an invalid cell stays text, and is rejected only if it is used.
            with suppress(PosterityError):
                dates, offsets = parse_local_dates(column, dayfirst)
                if offsets is None or dates.dt.normalize().equals(dates):
                    table[name] = dates
                else:
                    # A datetime column has one zone, so the offsets stay in ISO 8601 text.
                    times_of_day = column.str.extract(f"(?i)({TIME_OF_DAY_PATTERN})")[0].fillna("")
                    table[name] = dates.dt.strftime("%Y-%m-%d") + times_of_day
