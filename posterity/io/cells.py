"""Classifies the text of cells, and rejects text that is invalid as categories."""

import re
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_list

PADDING = " \t\r\n\0\xa0\u2009\u202f\u200b\u3000\ufeff"
MISSING_TOKENS = [
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NaT",
    "NULL",
    "null",
    ".",
    "?",
]
# "None", "-" and "Na" are missing among numbers, but among words they may be categories.
NUMERIC_MISSING_TOKENS = [
    *map(str.lower, MISSING_TOKENS),
    "none",
    "missing",
    "n.a.",
    "-",
    "--",
    "–",
    "—",
]


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:[{mark}][0-9]{{3}})+" for mark in thousands + " '’")
    digits = rf"(?:[0-9]+|{grouped})(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+"
    return rf"[-+−]?(?:(?:{digits})(?:[eE][-+]?[0-9]+)?|(?i:inf|infinity))"


NUMBER_PATTERNS = {".": _build_number_pattern(".", ","), ",": _build_number_pattern(",", ".")}
NUMBER_PATTERN = "|".join(NUMBER_PATTERNS.values())
AMOUNT_PATTERN = rf"[-+−(<>~≤≥]? ?(?:R?[$€£¥₹] ?)?(?:{NUMBER_PATTERN}) ?[%‰$€£¥₹)]?"
MEASUREMENT_PATTERN = rf"(?:{NUMBER_PATTERN}) ?[A-Za-zµμ°][A-Za-z/²³]{{0,7}}"
# Up to this many distinct values like "5 mg" are treated as levels of a factor.
MAX_LEVELS_WITH_UNITS = 12
_CODE_PATTERN = re.compile(r"^..?$|\d|[a-z][A-Z]|[A-Z]{2}[a-z]")


def normalize_text(text: str) -> str:
    """Strip padding, replace non-breaking and thin spaces, and apply Unicode NFC."""
    if (text := text.strip(PADDING)).isascii():
        return text
    return unicodedata.normalize("NFC", re.sub("[\xa0\u2009\u202f]", " ", text))


def is_number(text: str) -> bool:
    """Whether a cell is a number under either decimal mark."""
    return re.fullmatch(NUMBER_PATTERN, normalize_text(text)) is not None


def is_number_or_missing(text: str) -> bool:
    """Whether a cell is a number or a missing-value token."""
    return is_number(text) or normalize_text(text).lower() in NUMERIC_MISSING_TOKENS


def format_rows(labels: pd.Index) -> str:
    """Format index labels for a message, as in 'rows a, b'."""
    hint = " (by index: a file's first data row is 0)" if labels.dtype.kind in "iu" else ""
    return f"{'row' if len(labels) == 1 else 'rows'} {format_list(labels)}{hint}"


def format_cells(cells: pd.Series) -> str:
    """Format the distinct values of `cells` and their rows for a message."""
    quoted_values = (repr(str(value)[:40]) for value in cells.unique())
    return f"{format_list(quoted_values, 3)} in {format_rows(cells.index)}"


def require_categorical_text(column: pd.Series) -> None:
    """Raise if a text column holds numbers, or several spellings of one level."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return
    try:
        codes, distinct = pd.factorize(column)
    except TypeError:
        raise PosterityError(f"Column {column.name!r} must hold one value per cell.") from None
    stripped = [str(value).strip(PADDING) for value in distinct.tolist()]
    present_indices = np.flatnonzero(
        [value.lower() not in NUMERIC_MISSING_TOKENS for value in stripped]
    )
    counts, text = (
        np.bincount(codes + 1)[present_indices + 1],
        [stripped[index] for index in present_indices],
    )

    def match_values(pattern: str) -> np.ndarray:
        return np.array(list(map(bool, map(re.compile(pattern).fullmatch, text))), bool)

    is_amount = match_values(AMOUNT_PATTERN)
    if len(text) > MAX_LEVELS_WITH_UNITS:
        is_amount |= match_values(MEASUREMENT_PATTERN)
    # Row counts detect a 0/1 column with typos; value counts, one word that fills most rows.
    is_categorical = 2 * counts[is_amount].sum() <= counts.sum() and 2 * is_amount.sum() <= len(
        text
    )

    def format_selected(mask: np.ndarray) -> str:
        return format_cells(column[np.isin(codes, present_indices[mask])])

    if is_categorical:
        if not (collisions := _find_colliding_spellings(text)):
            return
        problem = (
            "spells one value in several ways: "
            f"{format_list(map(repr, distinct[present_indices[collisions]]))}. Spell each one way, "
            "or they would be levels of their own."
        )
    elif not is_amount.all():
        problem = f"is numbers but for {format_selected(~is_amount)}. Correct or empty those cells."
    elif not (is_numeric := match_values(NUMBER_PATTERN)).all():
        problem = (
            f"has numbers with signs or units: {format_selected(~is_numeric)}. Leave only the "
            "numbers."
        )
    elif (is_ambiguous := match_values(".*,.*")).any() or (
        (is_ambiguous := match_values(r".*\..*")).any() and match_values(NUMBER_PATTERNS[","]).all()
    ):
        problem = (
            f"has numbers whose decimal mark is ambiguous: {format_selected(is_ambiguous)}. Say "
            "which it is with decimal='.' or decimal=',' in po.read_table (--decimal), and use "
            "only that one. In a DataFrame, convert the text to numbers."
        )
    else:
        problem = (
            "holds numbers stored as text. Convert it with pd.to_numeric, or if it comes from a "
            "file, check decimal= (--decimal)."
        )
    name = column.name if str(column.name).isidentifier() else f"`{column.name}`"
    raise PosterityError(
        f"Column {column.name!r} {problem} If they are "
        f"{'distinct ' * bool(is_categorical)}categories, write C({name})."
    )


def _find_colliding_spellings(values: list[str]) -> list[int]:
    """Return the indices of values that differ from another only in case, spaces or a period."""
    words = [unicodedata.normalize("NFKC", value).strip(PADDING + ".") for value in values]
    # Genotypes (AA, Aa, aa) and generated codes do differ in case alone.
    if 2 * sum(map(bool, map(_CODE_PATTERN.search, words))) <= len(words):
        words = [" ".join(word.casefold().split()) for word in words]
    counts = Counter(words)
    return [index for index, word in enumerate(words) if counts[word] > 1]
