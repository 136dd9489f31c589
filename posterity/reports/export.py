"""`po.export`: a table as CSV or Markdown, in which text stays text."""

import re
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from posterity._utils.atomic_write import (
    check_destination,
    check_output,
    read_head,
    write_atomically,
)
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, escape_controls, get_choice
from posterity.reports.cells import format_cell, is_numeric_column
from posterity.reports.table_files import BYTE_ORDER_MARK, MARKDOWN_MARKER, TABLE

_SPREADSHEET_FORMULA = re.compile(r"\s*(?:[=@]|[-+](?![\d.]+(?:[eE][-+]?\d+)?$))|[\t\r]")
_LONE_RETURN = re.compile(r"\r(?!\n)")
_MARKUP = re.compile(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])")


def export(table: object, path: str | PathLike[str], *, overwrite: bool = False) -> Path:
    """Write a table as CSV or Markdown, by the path's ending, and return the path.

    Parameters
    ----------
    table
        A DataFrame, a fit (for its summary), or a result that has a `.table`.
    path
        Ends in ``.csv``, which keeps every digit, or ``.md``, which is rounded for reading.
    overwrite
        Whether to replace an existing file that is not a table of results.

    Examples
    --------
    >>> po.export(fit.summary(prob=0.9), "summary.csv")
    """
    target = check_destination(path)
    content = get_table_writer(Path(path))(_to_frame(table)).encode()

    def is_earlier_export(file: Path) -> bool:
        return TABLE.matches(file) or _is_same_table(file, content)

    check_output(path, replace(TABLE, matches=is_earlier_export), overwrite)
    with write_atomically(target) as draft:
        draft.write_bytes(content)
    return target


def _is_same_table(file: Path, content: bytes) -> bool:
    """Return whether `file` holds `content`, or draws of the same parameters."""
    if content.startswith(f"{BYTE_ORDER_MARK}chain,draw,".encode()):
        head = read_head(file)
        return content.startswith(head[: head.find(b"\n") + 1] or head)
    return file.stat().st_size == len(content) and file.read_bytes() == content


def get_table_writer(path: Path) -> Callable[[pd.DataFrame], str]:
    return get_choice("ending for a table's file", path.suffix.lower(), _WRITERS)


def _to_frame(result: object) -> pd.DataFrame:
    if isinstance(result, pd.DataFrame | pd.Series):
        return result.to_frame() if isinstance(result, pd.Series) else result
    table = getattr(result, "table", None)
    if table is None and hasattr(result, "summary"):
        table = result.summary()
    if not isinstance(table, pd.DataFrame):
        raise PosterityError(
            "po.export takes a DataFrame, a fit, or a result with a .table, "
            f"not {type(result).__name__}."
        )
    return table


def _flatten_table(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with one header row, and with its index as columns unless it is a range."""
    table = table.set_axis(
        [format_cell(name) if isinstance(name, tuple) else str(name) for name in table.columns],
        axis=1,
    )
    if table.index.name is None and table.index.equals(pd.RangeIndex(len(table))):
        return table
    unnamed = "label" if table.index.dtype.kind == "O" else "row"
    names = [unnamed if name is None else str(name) for name in table.index.names]
    return table.reset_index(names=names, allow_duplicates=True)


def _format_csv(table: pd.DataFrame) -> str:
    def escape_formula(value: object) -> object:
        is_formula = isinstance(value, str) and _SPREADSHEET_FORMULA.match(value)
        return f"'{value}" if is_formula else value

    flat = _flatten_table(table)
    # A CSV file has no caption in which to say what its intervals are.
    for key in ("prob", "interval", "event"):
        if key in table.attrs and key not in flat:
            flat[key] = table.attrs[key]
    for position, dtype in enumerate(flat.dtypes):
        if dtype.kind in "OU":
            flat.isetitem(position, flat.iloc[:, position].astype(object).map(escape_formula))
    # Excel garbles accents in a file without the byte-order mark.
    text = flat.rename(columns=escape_formula).to_csv(index=False, lineterminator="\r\n")
    return BYTE_ORDER_MARK + _LONE_RETURN.sub(r"\\r", escape_controls(text, keep="\r"))


def _format_markdown(table: pd.DataFrame) -> str:
    flat = _flatten_table(table)
    rows = [
        map(_escape_markdown, flat.columns),
        ("---:" if is_numeric_column(column) else ":---" for _, column in flat.items()),
        *(map(_escape_markdown, row) for row in flat.itertuples(index=False, name=None)),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if {"prob", "interval"} <= table.attrs.keys():
        lines += [
            "",
            f"Each interval is a {IntervalSpec(table.attrs['prob'], table.attrs['interval'])}.",
        ]
    if "event" in table.attrs:
        lines += ["", f"The event is {_escape_markdown(table.attrs['event'])}."]
    return "\n".join([*lines, "", MARKDOWN_MARKER, ""])


def _escape_markdown(value: object) -> str:
    if isinstance(value, float | int):
        return format_cell(value)

    # Not every renderer takes a backslash before these, but all take an entity.
    def escape(mark: re.Match[str]) -> str:
        return f"&#{ord(mark[0])};" if mark[0] in "<>&$~" else f"\\{mark[0]}"

    return _MARKUP.sub(escape, " ".join(escape_controls(format_cell(value), keep="\r").split()))


_WRITERS = {".csv": _format_csv, ".md": _format_markdown}
