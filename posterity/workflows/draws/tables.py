"""Draws from a table: wide, with a column per parameter, or long, with a row per value."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

from posterity.diagnostics.chains import Chains, Variable
from posterity.exceptions import PosterityError, format_count, format_list
from posterity.io.columns import to_numbers
from posterity.workflows.draws.variables import separate_stats

# Column names in ArviZ, coda, ggmcmc, bayesplot, posterior and cmdstanpy, least ambiguous first.
_KEY_COLUMN_NAMES = {
    "chain": (".chain", "chain__", "chain", "chains", "chain_id"),
    "draw": (".iteration", "iter__", ".draw", "draw__", "draw", "iteration", "iter", "iterations"),
    "parameter": ("parameter", "parameters", "variable", ".variable"),
    "value": ("value", ".value"),
}
_ROW_NUMBER_NAMES = ("", "column1", "Unnamed: 0", "...1", "X", "index")


def has_draw_keys(table: pd.DataFrame) -> bool:
    return (
        _find_key_column(table, "chain") is not None or _find_key_column(table, "draw") is not None
    )


def convert_table(table: pd.DataFrame) -> Chains:
    """Return the chains in a wide or long `table`, with sampler statistics separated."""
    index_names = [name for name in table.index.names if name is not None and name not in table]
    # By level, so that a parameter may itself be called chain or draw.
    keys = {
        key: table.index.get_level_values(key)
        for key in _KEY_COLUMN_NAMES
        if key in table.index.names
    }
    table = table.reset_index([name for name in index_names if name not in keys])
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()].unique()
        raise PosterityError(
            f"More than one column is called {format_list(repeated)}. Rename them."
        )
    is_long = "parameter" in keys or _has_parameter_column(table)
    for key in ("chain", "draw", *(("parameter", "value") if is_long else ())):
        if key not in keys and (name := _find_key_column(table, key)) is not None:
            keys[key], table = pd.Index(table[name]), table.drop(columns=[name])
    if not keys.keys() & {"chain", "draw"} or (is_long and "value" not in keys):
        raise PosterityError(
            "A table of draws needs the columns chain and draw and one for each parameter, or the "
            "four columns Iteration, Chain, Parameter and value. This one has "
            f"{format_list(table.columns, 8) or 'none'}."
        )
    if not len(table):
        raise PosterityError("The table has no rows, so there are no draws in it.")
    table = _split_complex_columns(table)
    codes = _encode_keys(keys, len(table))
    if is_long:
        names = list(map(str, keys["parameter"].unique()))
        numbers = _convert_to_float(pd.Series(keys["value"], name="value"))
        values = np.moveaxis(_reshape_draws(codes, numbers, keys, names), 1, 2)
    else:
        value_columns = [name for name in table.columns if not _is_index_column(table[name])]
        names = list(map(str, value_columns))
        numbers = np.array([_convert_to_float(table[name]) for name in value_columns]).T
        values = _reshape_draws(codes, numbers.reshape(len(table), -1), keys, [""])[:, 0]
    return _build_chains(values, names)


def _find_key_column(table: pd.DataFrame, key: str) -> Hashable | None:
    by_folded_name = {str(name).strip().casefold(): name for name in reversed(table.columns)}
    matches = (
        name if name in table else by_folded_name[name]
        for name in _KEY_COLUMN_NAMES[key]
        if name in by_folded_name
    )
    return next(matches, None)


def _has_parameter_column(table: pd.DataFrame) -> bool:
    name = _find_key_column(table, "parameter")
    return name is not None and table[name].dtype.kind not in "biuf"


def _is_index_column(column: pd.Series) -> bool:
    """Return whether `column` holds row numbers, or the second draw counter of some programs."""
    name = str(column.name)
    if name.startswith("Unnamed") and column.isna().all():
        return True
    if name in _ROW_NUMBER_NAMES:
        return column.dtype.kind != "f" and column.is_unique
    return name in (".draw", "draw__")


def _split_complex_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Replace each complex column z by z[real] and z[imag], as in Stan's files."""
    names = [name for name, dtype in table.dtypes.items() if dtype.kind == "c"]
    parts = [
        pd.Series(getattr(table[name].to_numpy(), part), table.index, name=f"{name}[{part}]")
        for name in names
        for part in ("real", "imag")
    ]
    return pd.concat([table.drop(columns=names), *parts], axis=1) if names else table


def _convert_to_float(column: pd.Series) -> np.ndarray:
    if column.dtype.kind == "c":
        raise PosterityError(
            f"The column {column.name} is complex. Give the real and imaginary parts as two "
            "parameters."
        )
    if column.dtype == object:
        # In a melted table, flags such as `diverging` share the value column with numbers.
        column = column.map(lambda cell: float(cell) if isinstance(cell, bool | np.bool_) else cell)
    if column.dtype.kind not in "biuf":
        column = to_numbers(column)
    return column.to_numpy(float, na_value=np.nan)


def _encode_keys(keys: dict[str, pd.Index], row_count: int) -> list[np.ndarray]:
    """Return each row's zero-based chain and parameter codes, and its draw's sort key."""
    for key in keys.keys() - {"value"}:
        if keys[key].hasnans:
            row = int(np.flatnonzero(keys[key].isna())[0]) + 1
            raise PosterityError(f"Row {row:,} has no {key}. Fill it in, or remove the row.")
    chain = keys["chain"].factorize(sort=True)[0] if "chain" in keys else np.zeros(row_count, int)
    parameter = (
        keys["parameter"].factorize()[0] if "parameter" in keys else np.zeros(row_count, int)
    )
    if "draw" not in keys:
        return [chain, parameter, np.arange(row_count)]
    return [chain, parameter, _convert_to_float(pd.Series(keys["draw"]))]


def _reshape_draws(
    codes: list[np.ndarray], numbers: np.ndarray, keys: dict[str, pd.Index], names: list[str]
) -> np.ndarray:
    """Return `numbers`, (rows, ...), reshaped to (chains, parameters, draws, ...)."""
    chain, parameter, draw = codes
    chain_count, series = int(chain.max()) + 1, chain * len(names) + parameter
    order = np.lexsort([draw, series])
    is_duplicate = (np.diff(series[order]) == 0) & (np.diff(draw[order]) == 0)
    if is_duplicate.any():
        row = order[is_duplicate.argmax() + 1]
        hint = "Remove the repeats; a long table needs the columns Parameter and value."
        hint = hint if "chain" in keys else "Add a column called chain."
        raise PosterityError(f"Row {row + 1:,} repeats draw {draw[row]:g} of its chain. {hint}")
    present, lengths = np.unique(series, return_counts=True)
    if len(present) < chain_count * len(names) or np.ptp(lengths):
        gaps = np.flatnonzero(np.append(present, -1) != np.arange(len(present) + 1))
        is_absent = len(present) < chain_count * len(names)
        series_index, length = (
            (gaps[0], 0) if is_absent else (present[lengths.argmin()], lengths.min())
        )
        chain_index, name_index = divmod(int(series_index), len(names))
        subject = (
            f"Chain {keys['chain'][chain == chain_index][0]}" if "chain" in keys else "The chain"
        )
        qualifier = f" of {names[name_index]!r}" if len(names) > 1 else ""
        raise PosterityError(
            f"{subject} has {format_count(int(length), 'draw')}{qualifier}, "
            f"where others have {lengths.max():,}. Cut all to one length, or leave the short out."
        )
    values = numbers[order].reshape(chain_count, len(names), lengths[0], *numbers.shape[1:])
    draws = draw[order].reshape(chain_count, len(names), -1)
    if (draws != draws[:, :1]).any():
        raise PosterityError("The parameters of one chain have different iteration numbers.")
    return values


def _build_chains(values: np.ndarray, names: list[str]) -> Chains:
    # Stan reserves names that end in two underscores for statistics.
    stats = {name: values[:, :, index] for index, name in enumerate(names) if name.endswith("__")}
    indices = [index for index, name in enumerate(names) if name not in stats]
    labels = tuple(names[index] for index in indices)
    chains = Chains(values[:, :, indices], labels, tuple(map(Variable, labels)))
    return separate_stats(chains, stats)
