"""Formats table cells for HTML and Markdown."""

import re

import numpy as np
import pandas as pd

_NUMBER_PATTERN = re.compile(
    r"(?:[<>≤≥] ?)?[-+−]?(?:[\d.,]+(?:e[-+]?\d+)?|inf)(?: ?[%s×x])?|[–-]|nan|"
)


def format_cell(value: object) -> str:
    """Return `value` as text; a float keeps four significant digits, or its whole integer part."""
    if isinstance(value, float | np.floating):
        if 9999 < abs(float(value)) < 1e12:
            return f"{value:.0f}"
        return "–" if value != value else f"{value:.4g}"
    if isinstance(value, tuple):
        return ", ".join(map(format_cell, value))
    if value is None or value is pd.NA or value is pd.NaT:
        return "–"
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return str(value)


def is_numeric_column(column: pd.Series) -> bool:
    """Return whether `column` is formatted as numbers, which are right-aligned."""
    return all(_NUMBER_PATTERN.fullmatch(format_cell(value)) for value in column.head(50))
