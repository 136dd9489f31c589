"""Parses columns of text cells as numbers, Booleans or categories."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from posterity.io.category_codes import MERGED_CODES_ATTR
from posterity.io.cells import (
    MISSING_TOKENS,
    NUMBER_PATTERNS,
    NUMERIC_MISSING_TOKENS,
    PADDING,
    normalize_text,
)

_THOUSANDS_MARKS = {".": ",", ",": "."}
_REGION_CODE_PATTERN = "[A-Z]{2}|APAC|EMEA|LATAM"
_DIGITS = b"0123456789"
# Codes never have 12 decimals, and are negative only as missing-value sentinels such as -9.
_MEASUREMENT_PATTERN = re.compile(r"-|.*[.,][0-9]{12}")
_MAX_MISSING_SENTINELS = 9


class _ParsedColumn(NamedTuple):
    values: Any
    decimal_mark: str = ""
    """The decimal mark that the numbers were parsed with, or '' if they have none."""
    is_ambiguous: bool = False
    """Whether `decimal_mark` could also be a thousands separator."""
    colliding_spellings: tuple[str, str] | None = None


def is_text(cells: pa.ChunkedArray) -> bool:
    """Whether a column is unparsed text."""
    return pa.types.is_string(cells.type)


def infer_arrow_type(first_cells: Sequence[str], decimal: str) -> pa.DataType:
    """Return a numeric type if `first_cells` are clearly numbers and not codes, else string."""
    values = set(first_cells).difference(MISSING_TOKENS)
    joined_text, measurements = "".join(values), list(filter(_MEASUREMENT_PATTERN.match, values))
    if len(measurements) > _MAX_MISSING_SENTINELS and re.fullmatch(
        f"[-+0-9{decimal}eE]*", joined_text
    ):
        if re.fullmatch("[-0-9]*", joined_text):
            return pa.int64()
        if not all(
            re.fullmatch(NUMBER_PATTERNS[_THOUSANDS_MARKS[decimal]], cell) for cell in values
        ):
            return pa.float64()
    return pa.string()


def parse_columns(
    columns: dict[str, pa.ChunkedArray],
    decimal: str | None,
    text_columns: Collection[str],
    prefers_decimal_comma: bool,
    parsed_mark: str,
) -> pd.DataFrame:
    """Return a typed DataFrame. Ambiguous numbers and the `text_columns` stay text.

    `parsed_mark` is the decimal mark of any columns that are already floats.
    """
    parsed = {}
    for name, cells in columns.items():
        if not is_text(cells):
            decimal_mark = parsed_mark if pa.types.is_floating(cells.type) else ""
            parsed[name] = _ParsedColumn(_to_writable_array(cells), decimal_mark)
        else:
            parsed[name] = (
                _ParsedColumn(_parse_text(cells))
                if name in text_columns
                else _parse_column(cells, decimal)
            )
    # 1.234 and 1,234 are decimals if the file uses that mark. Thousands are never inferred.
    confirmed_marks = {
        column.decimal_mark
        for column in parsed.values()
        if column.decimal_mark and not column.is_ambiguous
    }
    file_marks = confirmed_marks or (set() if prefers_decimal_comma else {"."})
    for name, column in parsed.items():
        if column.is_ambiguous and file_marks != {column.decimal_mark}:
            parsed[name] = _ParsedColumn(_parse_text(columns[name]))
    table = pd.DataFrame({name: column.values for name, column in parsed.items()}, copy=False)
    if merged_codes := {
        name: column.colliding_spellings
        for name, column in parsed.items()
        if column.colliding_spellings
    }:
        table.attrs[MERGED_CODES_ATTR] = merged_codes
    return table


def _parse_column(cells: pa.ChunkedArray, decimal: str | None) -> _ParsedColumn:
    # The first 100 cells usually show that a column is not numeric.
    for sample in (cells[:100], cells) if len(cells) > 1000 else (cells,):
        values = _mask_missing_numbers(sample)
        non_digits = _get_non_digit_bytes(values)
        decimal_marks = decimal or (".," if b"." in non_digits or b"," in non_digits else ".")
        candidates = {
            decimal_mark: _parse_numbers(values, non_digits, decimal_mark)
            for decimal_mark in decimal_marks
        }
        candidates = {
            decimal_mark: candidate
            for decimal_mark, candidate in candidates.items()
            if candidate is not None
        }
        if not candidates:
            return _ParsedColumn(_parse_text(cells))
    is_ambiguous = len(candidates) == 2
    if is_ambiguous and b"," in non_digits and b"." in non_digits:
        return _ParsedColumn(_parse_text(cells))
    decimal_mark = "," if is_ambiguous and b"," in non_digits else next(iter(candidates))
    numbers = _to_writable_array(candidates[decimal_mark])
    colliding_spellings = _find_colliding_spellings(values, numbers)
    # Whole numbers that differ, such as identifiers, may be too long to differ as floats.
    if colliding_spellings and not non_digits and _has_precision_loss(values, numbers):
        return _ParsedColumn(_parse_text(cells))
    return _ParsedColumn(
        numbers,
        decimal_mark if decimal_mark.encode() in non_digits else "",
        is_ambiguous,
        colliding_spellings,
    )


def _mask_missing_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the normalised cells, with null for each of `NUMERIC_MISSING_TOKENS`."""
    if _get_non_digit_bytes(cells).translate(None, b"+-.,"):
        cells = _normalize_cells(cells)
        return _mask_cells(cells, pc.is_in(pc.ascii_lower(cells), pa.array(NUMERIC_MISSING_TOKENS)))
    return _mask_cells(cells, pc.is_in(cells, pa.array(NUMERIC_MISSING_TOKENS)))


def _get_non_digit_bytes(cells: pa.ChunkedArray) -> bytes:
    """Return the column's bytes without digits. One search of them is faster than one per cell."""
    flat = pa.concat_arrays([*cells.drop_null().chunks, pa.array([""])])
    return flat.buffers()[2].to_pybytes().translate(None, _DIGITS)


def _parse_numbers(
    values: pa.ChunkedArray, non_digits: bytes, decimal: str
) -> pa.ChunkedArray | None:
    """Return integers or floats if every cell is a number under `decimal`, else None."""
    # Without thousands marks or words, Arrow's cast accepts just what the pattern does.
    if non_digits.translate(None, f"+-eE{decimal}".encode()):
        if not _is_full_match(values, NUMBER_PATTERNS[decimal]):
            return None
        values = pc.replace_substring_regex(values, f"[{_THOUSANDS_MARKS[decimal]} '’]", "")
        values = pc.replace_substring(values, "−", "-")
        non_digits = _get_non_digit_bytes(values)
    if b"," in non_digits:
        values = pc.replace_substring(values, ",", ".")
    for arrow_type in (pa.float64(),) if non_digits.strip(b"-") else (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return values.cast(arrow_type)
    return None


def _find_colliding_spellings(
    values: pa.ChunkedArray, numbers: np.ndarray
) -> tuple[str, str] | None:
    """Return two spellings of one number, such as 1.1 and 1.10, or None."""
    ordered = np.sort(numbers)
    if not (ordered[1:] == ordered[:-1]).any():
        return None
    # Compares bit patterns, so that -0.0 and 0.0 are distinct.
    codes = pd.factorize(numbers.view(np.int64))[0]
    representatives = np.zeros(len(codes), int)
    representatives[codes] = np.arange(len(codes))
    canonical = values.take(representatives[codes])
    index = pc.index(pc.not_equal(values, canonical), True).as_py()
    return None if index < 0 else (values[index].as_py(), canonical[index].as_py())


def _has_precision_loss(values: pa.ChunkedArray, numbers: np.ndarray) -> bool:
    distinct = pc.utf8_ltrim(values, "0").unique().drop_null()
    return pd.Series(numbers).nunique() < len(distinct)


def _parse_text(cells: pa.ChunkedArray) -> pd.Series:
    """Return Booleans or normalised text, processing each distinct cell once."""
    encoded = cells.dictionary_encode().combine_chunks()
    distinct = _normalize_cells(pa.chunked_array([encoded.dictionary]))
    is_missing = pc.is_in(distinct, pa.array(MISSING_TOKENS))
    words = _mask_cells(distinct, is_missing)
    if _is_full_match(words, "(?i:true|false)"):
        booleans = pc.equal(pc.utf8_lower(words), "true").take(encoded.indices).to_pandas()
        return booleans.astype("boolean" if words.null_count else bool)
    # Among codes, NA is Namibia or North America.
    if _is_full_match(words, _REGION_CODE_PATTERN):
        words = _mask_cells(distinct, pc.and_(is_missing, pc.not_equal(distinct, "NA")))
    return words.take(encoded.indices).to_pandas()


def _normalize_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    if pc.all(pc.string_is_ascii(cells), min_count=0).as_py():
        return pc.utf8_trim(cells, PADDING)
    distinct = cells.unique()
    normalized = pa.chunked_array([list(map(normalize_text, distinct.to_pylist()))])
    return normalized.take(pc.index_in(cells, distinct))


def _mask_cells(cells: pa.ChunkedArray, is_missing: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(is_missing, None, cells) if pc.any(is_missing).as_py() else cells


def _is_full_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    # The first 100 cells usually contain a mismatch, if there is one.
    return all(
        pc.all(pc.match_substring_regex(part, f"^(?:{pattern})$"), min_count=0).as_py()
        for part in (cells[:100], cells[100:])
        if len(part)
    )


def _to_writable_array(numbers: pa.ChunkedArray) -> np.ndarray:
    return np.require(numbers.to_numpy(), requirements="W")
