"""Detects rows of totals and summary statistics, which must not be fitted as data."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from posterity.exceptions import PosterityError, PosterityWarning, format_list

_TOTAL_PATTERN = r"(?:grand |sub-? ?)?totals?|sum|summe|gesamt|totale|totaal|итого|合计|合計"
_MEAN_PATTERN = r"mean|average|avg\.?|mittelwert|moyenne|media|média"
_STATISTIC_PATTERN = (
    rf"{_TOTAL_PATTERN}|{_MEAN_PATTERN}|median|sd|se|sem|std\.?|st\.? ?dev\.?|min|max|n|count|var"
)
# Only this many leading text columns are searched for a row's label.
_MAX_LABEL_COLUMNS = 3


def find_summary_rows(table: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that are both labelled and computed as totals or means."""
    is_summary = np.zeros(len(table), bool)
    if len(table) < 3:
        return is_summary
    text_columns = table.loc[:, [dtype == "str" for dtype in table.dtypes]]
    numeric_columns = table.loc[:, [dtype.kind in "if" for dtype in table.dtypes]]
    with np.errstate(all="ignore"):
        for _, labels in text_columns.iloc[:, :_MAX_LABEL_COLUMNS].items():
            is_summary |= _find_total_rows(labels, numeric_columns) | _find_trailing_statistic_rows(
                labels, numeric_columns
            )
        if not is_summary[-1]:
            _reject_ambiguous_last_row(table, text_columns, numeric_columns)
    if is_summary.any():
        row_labels = format_list(
            row.dropna().iloc[0] for _, row in text_columns[is_summary].iterrows()
        )
        _emit_warning(
            f"Rows that hold totals or averages of the others were left out: {row_labels}."
        )
    return is_summary


def _find_total_rows(labels: pd.Series, numeric_columns: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that total the preceding section or the whole table."""
    distinct = pa.array(labels.unique())
    pattern = rf"(?i)^(?:(?:{_TOTAL_PATTERN})(?: .*)?|.* (?:{_TOTAL_PATTERN})):?$"
    total_labels = distinct.filter(pc.match_substring_regex(distinct, pattern)).to_pylist()
    is_total = np.zeros(len(labels), bool)
    if not total_labels:
        return is_total
    is_labelled, values = labels.isin(total_labels).to_numpy(), numeric_columns.to_numpy(float)
    data, start = values[~is_labelled], 0
    table_totals = np.nansum(data, axis=0), _count_nonzero_terms(data)
    for index in np.flatnonzero(is_labelled):
        section_totals = (
            np.nansum(values[start:index], axis=0),
            _count_nonzero_terms(values[start:index]),
        )
        # Small counts add up by chance, so a label that could be a name needs every column to.
        reduce_matches = np.any if _is_label(labels.iloc[index], _TOTAL_PATTERN) else np.all
        is_present = ~np.isnan(values[index])
        is_total[index] = is_present.any() and any(
            reduce_matches((_is_close(sums, values[index]) & (term_counts > 1))[is_present])
            for sums, term_counts in (section_totals, table_totals)
        )
        start = int(index) + 1
    # A data label, such as 'Total knee', matches the sums in only a few of its rows.
    is_total &= pd.Series(is_total, labels.index).groupby(labels).transform("mean").to_numpy() > 0.5
    # Official statistics list 'Total' as a level beside 'Male' and 'Female'.
    is_repeated = labels.duplicated(keep=False) & ~labels.str.match("(?i)sub")
    if (is_level := is_total & is_repeated.to_numpy()).any():
        _emit_warning(
            f"Rows whose {labels.name!r} is {labels[is_level].iloc[0]!r} add up other rows. "
            "Fit either those or the others, since both together count everything twice."
        )
    return is_total & ~is_level


def _find_trailing_statistic_rows(labels: pd.Series, numeric_columns: pd.DataFrame) -> np.ndarray:
    """Return a mask of trailing rows such as Mean and SD, if the mean matches the data."""
    is_summary, last_labels = np.zeros(len(labels), bool), labels.iloc[-12:]
    if not _is_label(last_labels.iloc[-1], _STATISTIC_PATTERN):
        return is_summary
    block = last_labels[
        last_labels.str.fullmatch(rf"(?i)(?:{_STATISTIC_PATTERN}):?")[::-1].cummin()[::-1]
    ]
    means = block[block.str.fullmatch(rf"(?i)(?:{_MEAN_PATTERN}):?")]
    block_start = len(labels) - len(block)
    if len(means) != 1 or block_start < 3 or labels.iloc[:block_start].isin(means).any():
        return is_summary
    stated_means, data = (
        numeric_columns.loc[means.index[0]].dropna(),
        numeric_columns.iloc[:block_start],
    )
    # A mean is often shown rounded.
    tolerance = 0.02 * data[stated_means.index].std()
    is_match = (data[stated_means.index].mean() - stated_means).abs() <= tolerance
    is_summary[block_start:] = 2 * is_match.sum() > len(is_match)
    return is_summary


def _reject_ambiguous_last_row(
    table: pd.DataFrame, text_columns: pd.DataFrame, numeric_columns: pd.DataFrame
) -> None:
    """Raise if the last row has a total's label without the sums, or the sums without a label."""
    has_total_label = any(
        _is_label(column.iloc[-1], _TOTAL_PATTERN) and column.eq(column.iloc[-1]).sum() == 1
        for _, column in text_columns.items()
    )
    column_indices = np.flatnonzero(numeric_columns.iloc[-1].notna())
    columns = (numeric_columns.iloc[:, index].to_numpy(float) for index in column_indices)
    # A few terms can match by chance, and so can one term that dominates the sum.
    is_sum = len(column_indices) > 1 and all(
        _is_close(np.nansum(values[:-1]), values[-1])
        and _count_nonzero_terms(values[:-1]) > 4
        and not np.isclose(values[:-1], values[-1], rtol=0.01, atol=0).any()
        for values in columns
    )
    if has_total_label or is_sum:
        raise PosterityError(
            f"The last row ({format_list(table.iloc[-1].dropna())}) looks like totals. Delete it, "
            "or move it up if it is data."
        )


def _is_label(cell: object, pattern: str) -> bool:
    return re.fullmatch(rf"(?i)(?:{pattern}):?", str(cell)) is not None


def _is_close(sums: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.isclose(sums, values, rtol=1e-4, atol=0)


def _count_nonzero_terms(values: np.ndarray) -> np.ndarray:
    return np.count_nonzero(np.nan_to_num(values), axis=0)


def _emit_warning(message: str) -> None:
    warnings.warn(message, PosterityWarning, skip_file_prefixes=(str(Path(__file__).parents[1]),))
