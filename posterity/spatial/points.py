"""Parses and validates coordinates and values from arrays or tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, build_unknown_name_error, format_list


def to_labelled_frame(data: Any, description: str) -> Any:
    """Convert labelled `data` to a DataFrame, so that columns match by name. Keep arrays as is."""
    if isinstance(data, pd.Series) and data.index.inferred_type == "string":
        return data.to_frame().T
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, Mapping) or hasattr(data, "columns"):
        names = getattr(data, "column_names", None) or getattr(data, "columns", data)
        try:
            return pd.DataFrame({name: np.atleast_1d(data[name]) for name in names})
        except ValueError:
            raise PosterityError(
                f"The columns of the {description} must be of one length."
            ) from None
    return data


def parse_points(data: Any, description: str, axes: Sequence[str]) -> np.ndarray:
    """Return finite coordinates of shape (points, axes). A table supplies the columns in `axes`."""
    if isinstance(data := to_labelled_frame(data, description), pd.DataFrame):
        data = np.column_stack([parse_values(axis, data, description, len(data)) for axis in axes])
    points = np.atleast_2d(_to_float_array(data, description))
    if points.ndim != 2 or points.shape[1] != len(axes):
        raise PosterityError(
            f"The {description} need a row each, with the {len(axes)} coordinates "
            f"{format_list(axes)}, but have shape {points.shape}."
        )
    _require_finite(np.isfinite(points).all(axis=1), f"The coordinates of the {description}")
    return points


def parse_values(data: Any, table: Any, description: str, point_count: int) -> np.ndarray:
    """Return `point_count` finite floats from an array, or from the name of a column of `table`."""
    if isinstance(data, str):
        if not isinstance(table, pd.DataFrame):
            raise PosterityError(
                f"{data!r} names a column, but the {description} are not in a table."
            )
        if data not in table:
            raise build_unknown_name_error(f"column of the {description}", data, table.columns)
        description, data = f"values of {data!r}", table[data]
    elif isinstance(data, pd.Series) and isinstance(table, pd.DataFrame):
        data = _align_to_index(table.index, data)
    values = _to_float_array(data, description)
    if values.shape != (point_count,):
        raise PosterityError(
            f"The {description} have shape {values.shape}. Give {point_count:,} numbers."
        )
    _require_finite(np.isfinite(values), f"The {description}")
    return values


def _align_to_index(index: pd.Index, values: pd.Series) -> pd.Series:
    """Reorder `values` by `index` if they have the same labels, as column assignment would."""
    is_labelled = index.is_unique and len(values) == len(index) and index.isin(values.index).all()
    return values.reindex(index) if is_labelled else values


def _to_float_array(data: Any, description: str) -> np.ndarray:
    try:
        return np.array(data, dtype=float)
    except TypeError, ValueError:
        raise PosterityError(f"The {description} must be numbers. Convert them first.") from None


def _require_finite(is_finite: np.ndarray, description: str) -> None:
    if not is_finite.all():
        raise PosterityError(
            f"{description} are missing or infinite at position "
            f"{format_list(np.flatnonzero(~is_finite))}. Correct or remove those."
        )
