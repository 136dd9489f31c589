"""Codes such as 1.1 and 1.10, or 01 and 1, which are two categories but one number."""

import re
from collections.abc import Iterable
from decimal import Decimal

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError

MERGED_CODES_ATTR = "merged_codes"
"""The key in a table's `attrs` for two spellings of one number, in each column that has them."""
_CODE_PATTERN = re.compile(r"[0-9]+(?:[.,][0-9]*)?")


def format_level(value: object) -> str:
    """Return a level's canonical text: '6' for 6, 6.0 and '6'."""
    return str(int(value) if isinstance(value, float | np.floating) and value % 1 == 0 else value)


def require_distinct_codes(column: pd.Series, known_levels: Iterable[str] = ()) -> None:
    """Raise if a categorical `column` was parsed as numbers that merged distinct spellings.

    `known_levels` are the fitted levels that the values will be matched to.
    """
    if column.dtype.kind not in "iuf":
        return
    problem = f"Column {column.name!r} is used as categories, but was read as numbers"
    hint = f"read it with text=[{column.name!r}] in po.read_table (--text)"
    spellings = column.attrs.get(MERGED_CODES_ATTR, {}).get(column.name, ())
    # The table may have been changed since it was read.
    if spellings and all(column.eq(float(number)).any() for _, number in _parse_codes(spellings)):
        raise PosterityError(
            f"{problem}, among which {spellings[0]!r} and {spellings[1]!r} are the same. If they "
            f"are distinct codes, {hint}. If not, spell them one way, or call table.attrs.clear()."
        )
    for level, number in _parse_codes(known_levels):
        canonical = format_level(int(number) if number == int(number) else float(number))
        if canonical != level and column.eq(float(number)).any():
            raise PosterityError(
                f"{problem}, so its {canonical} may be the model's {level!r}. To keep the "
                f"spelling, {hint}."
            )


def _parse_codes(spellings: Iterable[str]) -> list[tuple[str, Decimal]]:
    codes = filter(_CODE_PATTERN.fullmatch, sorted(spellings))
    return [(code, Decimal(code.replace(",", "."))) for code in codes]
