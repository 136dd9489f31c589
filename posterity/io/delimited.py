"""Splits delimited text into cells."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice

import chardet
import pyarrow as pa
import pyarrow.csv

from posterity.exceptions import PosterityError, format_count
from posterity.io.cell_types import infer_arrow_type
from posterity.io.cells import MISSING_TOKENS, is_number_or_missing
from posterity.io.sheet_layout import (
    HEAD_ROW_COUNT,
    CellGrid,
    find_blank_rows,
    find_header,
    transpose_rows,
)

# With more candidates, detectors mistake Western accents for Chinese or Baltic text.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
SEPARATORS = ",;\t|"
LINE_PATTERN = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


def read_delimited(
    content: bytes, encoding: str | None, separator: str | None, decimal: str | None, as_text: bool
) -> CellGrid:
    """Split a text file into a header and columns. Numbers may be parsed unless `as_text`."""
    text = _decode_text(content, encoding).removeprefix("\ufeff").rstrip("\r\n ")
    if separator is None:
        separator = _find_separator(text)
    elif separator in ("tab", r"\t"):
        separator = "\t"
    elif not isinstance(separator, str) or not re.fullmatch(r"[\t !#-~]", separator):
        raise PosterityError("separator= (--separator) must be one character, like ';', or 'tab'.")
    head = list(islice(_iterate_records(text, separator), HEAD_ROW_COUNT))
    header_index = find_header([cells for _, cells in head])
    header_line, names = head[header_index]
    columns, decimal_mark = None, "."
    if len(head) == HEAD_ROW_COUNT:
        rows = [cells for _, cells in head[header_index + 1 :] if len(cells) == len(names)]
        types = [pa.string()] * len(names)
        if rows and not as_text:
            decimal_mark, types = _infer_column_types(list(zip(*rows, strict=True)), decimal)
        columns = _read_with_arrow(text, separator, header_line, types, decimal_mark)
    if columns is None:
        body = islice(_iterate_records(text, separator), header_index + 1, None)
        columns = transpose_rows(_validate_record_widths(body, len(names), header_line), len(names))
    return CellGrid(
        names, columns, prefers_decimal_comma=separator == ";", decimal_mark=decimal_mark
    )


def _infer_column_types(
    head_columns: list[Sequence[str]], decimal: str | None
) -> tuple[str, list[pa.DataType]]:
    """Return the first decimal mark that yields a float column, and the types under that mark."""
    for decimal_mark in decimal or ".,":
        if pa.float64() in (
            types := [infer_arrow_type(cells, decimal_mark) for cells in head_columns]
        ):
            return decimal_mark, types
    return decimal or ".", types


def _decode_text(content: bytes, encoding: str | None) -> str:
    # A single accent on the last line can determine the encoding.
    sample_size = 2**16 if content.isascii() else len(content) + 1
    try:
        encoding = encoding or chardet.detect(
            content, include_encodings=ENCODINGS, max_bytes=sample_size
        ).get("encoding")
        if encoding is not None:
            return content.decode(encoding)
    except UnicodeError, LookupError:
        pass
    raise PosterityError(
        f"It is not {encoding or 'plain'} text. Save it as CSV (UTF-8), Excel or Parquet, or name "
        "its encoding with encoding= (--encoding), such as 'cp1251' or 'shift_jis'."
    )


def _find_separator(text: str) -> str:
    if declared := re.match(r'"?sep=([,;\t|])', text):
        return declared[1]
    lines = [
        line[0] for line in islice(LINE_PATTERN.finditer(text), HEAD_ROW_COUNT) if line[0].strip()
    ]
    sample = re.sub(r'"[^"]*"', "quoted", "".join(lines))
    candidates = [candidate for candidate in SEPARATORS if candidate in sample]
    # One column, whose cells may hold decimal commas or other marks.
    if len(lines) > 1 and all(map(is_number_or_missing, lines[1:])) and "," not in lines[0]:
        candidates = [candidate for candidate in candidates if candidate != ","] or [
            ";" if candidates else ","
        ]
    if len(candidates) < 2:
        return candidates[0] if candidates else ","
    # Commas come last, as names and numbers hold them too.
    for candidate in "\t;,":
        if (
            candidate in candidates
            and len({line.count(candidate) for line in sample.splitlines()}) == 1
        ):
            return candidate
    # Slow to import, so used only when the separator is ambiguous.
    from clevercsv import Detector

    # The detector raises on NUL characters.
    dialect = Detector().detect(sample.replace("\0", ""), delimiters=candidates)
    return dialect.delimiter if dialect and dialect.delimiter else candidates[0]


def _iterate_records(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield (last line number, cells) for each record."""
    record_lines: list[str] = []

    def iterate_lines() -> Iterator[str]:
        for line in LINE_PATTERN.finditer(text):
            record_lines.append(line[0])
            yield line[0].strip(" \r\n") if separator == " " else line[0]

    reader = csv.reader(iterate_lines(), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            # An unmatched quote absorbs the following rows, so multi-line records are
            # parsed again in strict mode.
            if len(record_lines) > 1:
                list(
                    csv.reader(
                        record_lines, delimiter=separator, skipinitialspace=True, strict=True
                    )
                )
            record_lines.clear()
            yield reader.line_num, cells
    except csv.Error as error:
        raise PosterityError(
            f"Line {reader.line_num - len(record_lines) + 1} has an unterminated cell ({error}). "
            'Close or remove its quotation mark (").'
        ) from None


def _validate_record_widths(
    records: Iterable[tuple[int, list[str]]], column_count: int, header_line: int
) -> Iterator[list[str]]:
    for line, cells in records:
        if not any(cell.strip() for cell in cells):
            yield [""] * column_count
        elif len(cells) == column_count:
            yield cells
        else:
            raise PosterityError(
                f"Line {line}, starting {cells[0][:40]!r}, has {format_count(len(cells), 'cell')}, "
                f"but the header on line {header_line} has {column_count}. Delete it if it is a "
                "note, quote cells that contain the separator, or name the separator with "
                "separator= (--separator)."
            )


def _read_with_arrow(
    text: str, separator: str, header_line: int, types: list[pa.DataType], decimal_mark: str
) -> list[pa.ChunkedArray] | None:
    """Return the columns as parsed by Arrow, or None unless each line is exactly one row."""
    # Arrow ignores a quote that follows a space.
    if separator == " " or ('"' in text and ' "' in text):
        return None
    schema = {str(index): arrow_type for index, arrow_type in enumerate(types)}
    with suppress(pa.ArrowInvalid):
        table = pa.csv.read_csv(
            pa.BufferReader(text.encode()),
            pa.csv.ReadOptions(column_names=list(schema), skip_rows=header_line),
            pa.csv.ParseOptions(delimiter=separator, ignore_empty_lines=False),
            pa.csv.ConvertOptions(
                column_types=schema, null_values=MISSING_TOKENS, decimal_point=decimal_mark
            ),
        )
        # An unmatched quote joins lines. In numeric columns, blank cells and NA are both null.
        if '"' in text and header_line + len(table) != text.count("\n") + 1:
            return None
        if set(types) == {pa.string()} or not find_blank_rows(table.columns).any():
            return table.columns
    text_types = [pa.string()] * len(types)
    return (
        None
        if types == text_types
        else _read_with_arrow(text, separator, header_line, text_types, decimal_mark)
    )
