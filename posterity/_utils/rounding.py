"""Rounds summary tables for display."""

import numpy as np
import pandas as pd


def format_summary(summary: pd.DataFrame) -> pd.DataFrame:
    """Return `summary` as text, with each row rounded to three significant digits of its sd."""

    def format_row(row: pd.Series) -> list[str]:
        sd = row["sd"] if 0 < row["sd"] < np.inf else 1.0
        decimals = 2 - int(np.floor(np.log10(sd)))
        return [_format_statistic(value, str(column), decimals) for column, value in row.items()]

    rows = [format_row(row) for _, row in summary.iterrows()]
    return pd.DataFrame(rows, summary.index, summary.columns)


def _format_statistic(value: float, column: str, decimals: int) -> str:
    if column == "r_hat" or not np.isfinite(value):
        return f"{value:.3f}"
    if column.startswith("ess"):
        return f"{value:.0f}"
    if -6 < decimals < 7:
        return f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}"
    if value == 0:
        return "0"
    magnitude = int(np.floor(np.log10(abs(value))))
    return f"{value:.{min(max(magnitude + decimals, 0), 15)}e}"
