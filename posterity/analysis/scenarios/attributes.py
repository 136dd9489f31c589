"""Weighted summaries of scenario attributes, and weight grids over scenario locations."""

import warnings
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from posterity.analysis.scenarios.contents import SCENARIO
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, PosterityWarning, format_list
from posterity.io.columns import build_missing_values_error, is_numeric_column, to_numbers
from posterity.io.tables import to_dataframe

_MAX_CELLS = 50_000_000
_MAX_LEVELS = 50


def summarize_attributes(
    weights: pd.Series, attributes: Any, interval_spec: IntervalSpec
) -> pd.DataFrame:
    weight_values, rows = weights.to_numpy(), {}
    for name, column in align_attributes(attributes, weights.index).items():
        if is_numeric_column(column):
            rows[name] = _compute_weighted_statistics(
                to_numbers(column).to_numpy(), weight_values, interval_spec
            )
        else:
            levels = weights.groupby(column.to_numpy(), sort=False).sum().nlargest(_MAX_LEVELS)
            rows |= {f"{name}[{level}]": {"mean": weight} for level, weight in levels.items()}
    columns = ["mean", "sd", "median", "lower", "upper", "best"]
    table = pd.DataFrame(list(rows.values()), list(rows), columns)
    table.attrs = interval_spec.attrs
    return table


def _compute_weighted_statistics(
    values: np.ndarray, weights: np.ndarray, interval_spec: IntervalSpec
) -> dict[str, float]:
    """Return the moments, quantiles and interval of a discrete distribution.

    `values` and `weights` have shape (scenarios,), and `weights` sums to 1. Quantiles invert the
    weighted empirical CDF, without interpolation.
    """
    mean, order = weights @ values, np.argsort(values)
    sorted_values, cumulative = values[order], np.append(0, np.cumsum(weights[order]))

    def compute_quantile(probability: Any) -> np.ndarray:
        # The tolerance keeps rounding error from adding a scenario to an interval.
        return sorted_values[
            np.minimum(np.searchsorted(cumulative[1:], probability - 1e-12), len(sorted_values) - 1)
        ]

    if interval_spec.interval == "hdi":
        starts = np.flatnonzero(cumulative[:-1] + interval_spec.prob <= cumulative[-1] + 1e-12)
        ends = compute_quantile(cumulative[starts] + interval_spec.prob)
        shortest = np.argmin(ends - sorted_values[starts])
        lower, upper = sorted_values[starts[shortest]], ends[shortest]
    else:
        lower, upper = compute_quantile(
            np.array([1 - interval_spec.prob, 1 + interval_spec.prob]) / 2
        )
    return {
        "mean": mean,
        "sd": np.sqrt(weights @ (values - mean) ** 2),
        "median": float(compute_quantile(0.5)),
        "lower": lower,
        "upper": upper,
        "best": values[weights.argmax()],
    }


def align_attributes(attributes: Any, names: pd.Index) -> pd.DataFrame:
    """Return the rows of `attributes` for `names`, matched by index or by a 'scenario' column."""
    table = attributes.to_frame() if isinstance(attributes, pd.Series) else to_dataframe(attributes)
    if SCENARIO in table.columns:
        table = table.set_index(SCENARIO)
    if table.index.has_duplicates:
        repeated = table.index[table.index.duplicated()].unique()
        raise PosterityError(f"The attributes repeat {format_list(repeated)}. Give each one row.")
    if table.index.dtype.kind in "iu" and names.inferred_type == "string":
        table = table.set_axis(table.index.astype(str))  # names read from a directory are strings
    if len(missing := names[~names.isin(table.index)]):
        raise PosterityError(
            f"The attributes have no row for the scenario {format_list(map(repr, missing))}. Index "
            "them by name, or give them a 'scenario' column."
        )
    table = table.reindex(names)
    if table.isna().to_numpy().any():
        raise build_missing_values_error(table.isna(), "Fill them in, or leave that attribute out.")
    return table


def build_likelihood_cube(weights: pd.Series, locations: Any, bins: Any) -> xr.DataArray:
    table = align_attributes(locations, weights.index)
    if isinstance(bins, Mapping):
        if missing := [name for name in bins if name not in table.columns]:
            raise PosterityError(f"The locations lack {format_list(missing)}, which bins names.")
        table = table[list(bins)]
    if table.shape[1] not in (2, 3):
        raise PosterityError(
            f"A cube has two or three axes, and the locations have {format_list(table.columns)}. "
            "Choose the columns, as in locations[['x', 'y', 'z']]."
        )
    points = {name: to_numbers(column).to_numpy() for name, column in table.items()}
    bin_specs = [bins[name] if isinstance(bins, Mapping) else bins for name in points]
    default_bin_count = int(np.clip(round((len(table) / 2) ** (1 / len(bin_specs))), 2, 40))
    bin_specs = [default_bin_count if spec is None else spec for spec in bin_specs]
    if (
        np.prod([float(spec if isinstance(spec, Real) else np.size(spec)) for spec in bin_specs])
        > _MAX_CELLS
    ):
        raise PosterityError(f"A cube holds at most {_MAX_CELLS:,} cells. Use fewer bins.")
    edges = [
        _resolve_bin_edges(name, points[name], spec)
        for name, spec in zip(points, bin_specs, strict=True)
    ]
    counts, sums = (
        np.histogramdd(list(points.values()), edges, weights=w)[0] for w in (None, weights)
    )
    if outside_count := len(weights) - int(counts.sum()):
        warnings.warn(
            f"{outside_count:,} of the scenarios, with {max(1 - sums.sum(), 0):.1%} of the "
            "weight, lie outside the edges and are in no cell.",
            PosterityWarning,
            stacklevel=3,
        )
    coordinates = {
        name: (name, (axis_edges[1:] + axis_edges[:-1]) / 2, {"edges": axis_edges})
        for name, axis_edges in zip(points, edges, strict=True)
    }
    return xr.DataArray(
        np.where(counts > 0, sums, np.nan), coordinates, list(points), name="weight"
    )


def _resolve_bin_edges(name: Any, values: np.ndarray, bins: Any) -> np.ndarray:
    if isinstance(bins, Integral) and int(bins) > 0:
        return np.histogram_bin_edges(values, int(bins))
    edges = np.asarray(bins)
    is_numeric_vector = edges.ndim == 1 and len(edges) > 1 and edges.dtype.kind in "iuf"
    if not (is_numeric_vector and np.isfinite(edges).all() and (edges[1:] > edges[:-1]).all()):
        raise PosterityError(
            f"The bins of {name!r} must be a number of cells, or increasing edges, not {bins!r}."
        )
    return edges.astype(float)


def share_above(cube: xr.DataArray, level: float) -> float:
    """Return the fraction of the non-empty cells of `cube` whose weight exceeds `level`."""
    if not require_cube(cube).count():
        raise PosterityError("No cell of this cube holds a scenario.")
    if not isinstance(level, Real) or not np.isfinite(level):
        raise PosterityError(f"level must be a weight, such as 0.01, not {level!r}.")
    return float((cube > level).sum() / cube.count())


def require_cube(cube: Any) -> xr.DataArray:
    if not isinstance(cube, xr.DataArray) or cube.ndim not in (2, 3):
        raise PosterityError("Give a cube of two or three axes, from scores.cube(locations).")
    return cube
