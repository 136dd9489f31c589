"""Stateful transforms of a column: scalings and bases.

Each takes a `state`, which it fills from the fitted rows and only reads afterwards. A state holds
numbers and lists, so that it can be saved. Inputs and outputs have shape (rows, columns). `counts`
is the positive number of observations in each row, or None for one each; it only affects `state`.
The public functions have the names that formulas call them by.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from formulaic.transforms import TRANSFORMS
from scipy.special import expit

type TransformState = dict[str, Any]
type Counts = np.ndarray | None
COUNT_COLUMN = "<observation count>"
"""The internal column that holds `counts` while encoders are fitted."""
MAX_BASIS_SIZE = 1000
_CYCLE_LENGTHS = (4, 7, 12, 24, 48, 52, 53, 60, 168, 360, 365, 366)


def scale(
    state: TransformState,
    counts: Counts,
    x: np.ndarray,
    center: Any = True,
    scale: Any = True,
    ddof: int = 1,
) -> Any:
    """Return (x - mean) / sd. A number as `center` or `scale` replaces it; False omits it."""
    if not state:
        if center is True or scale is True:
            _require_distinct(x, 2 if scale is True else 1)
        shift = np.average(x, 0, counts) if center is True else np.float64(center)
        if scale is True:
            squares = (x - shift) ** 2 * (1 if counts is None else counts[:, None])
            scale = np.sqrt(squares.sum(axis=0) / (_count_observations(x, counts) - ddof))
        state.update(shift=shift.tolist(), unit=np.asarray(1 if scale is False else scale).tolist())
    return (x - state["shift"]) / state["unit"]


def center(state: TransformState, counts: Counts, x: np.ndarray) -> np.ndarray:
    return scale(state, counts, x, scale=False)


def poly(
    state: TransformState, counts: Counts, x: np.ndarray, degree: int = 1, raw: bool = False
) -> np.ndarray:
    """Return polynomials of `x` up to `degree`, orthonormal over the observations as in R.

    They follow the three-term recurrence b[k] p[k+1] = (x - a[k]) p[k] - b[k-1] p[k-1], where a is
    the state's "shifts" and b its "norms". With `raw`, return the plain powers.
    """
    degree, x = _validate_size("degree", degree), _get_single_column(x)
    if raw:
        return x[:, None] ** np.arange(1, degree + 1)
    is_fitting, weights = not state, 1.0 if counts is None else counts
    if is_fitting:
        _require_distinct(x, degree + 1)
        first = _count_observations(x, counts) ** -0.5
        state.update(centre=float(np.average(x, weights=counts)), first=first, shifts=[], norms=[])
    x, shifts, norms = x - state["centre"], state["shifts"], state["norms"]
    columns = [np.full(len(x), state["first"])]
    for k in range(degree):
        if is_fitting:
            shifts.append(float((weights * x) @ columns[k] ** 2))
        next_column = (x - shifts[k]) * columns[k] - (norms[k - 1] * columns[k - 1] if k else 0)
        if is_fitting:
            norms.append(float(np.linalg.norm(np.sqrt(weights) * next_column)))
        columns.append(next_column / norms[k])
    return np.column_stack(columns[1:])


def powers(state: TransformState, counts: Counts, x: np.ndarray, degree: int) -> np.ndarray:
    """Return the powers of `x` from 1 to `degree`, each standardised by its own mean and sd."""
    return scale(state, counts, poly({}, None, x, degree, raw=True))


def _compute_spaced_basis(
    shape: Callable[[np.ndarray], np.ndarray],
    state: TransformState,
    counts: Counts,
    x: np.ndarray,
    count: int,
    width: float | None = None,
    lower: float | None = None,
    upper: float | None = None,
) -> np.ndarray:
    """Return shape((x - centre) / width) for `count` evenly spaced centres.

    The centres run from `lower` to `upper`, by default the range of `x`. The default `width` is
    half their spacing.
    """
    count, x = _validate_size("count", count), _get_single_column(x)
    if not state:
        if lower is None or upper is None:
            _require_distinct(x, 2, " Or give lower= and upper=.")
        lower, upper = x.min() if lower is None else lower, x.max() if upper is None else upper
        if not lower < upper:
            raise ValueError(f"lower ({lower:g}) must be under upper ({upper:g}).")
        width = (upper - lower) / max(count - 1, 1) / 2 if width is None else width
        if not width > 0:
            raise ValueError("width must be positive.")
        state.update(lower=float(lower), upper=float(upper), width=float(width))
    bounds = state["lower"], state["upper"]
    centres = np.linspace(*bounds, count) if count > 1 else np.mean(bounds)
    return shape((x[:, None] - centres) / state["width"])


def _compute_spline_basis(
    name: str,
    state: TransformState,
    counts: Counts,
    x: np.ndarray,
    df: int | None = None,
    *arguments: Any,
    **options: Any,
) -> np.ndarray:
    """Return formulaic's spline basis `name`, extrapolated beyond the fitted range."""
    x, df = _get_single_column(x), df if df is None else _validate_size("df", df)
    knots, *degree = arguments or [options.get("knots")]
    if len(knots or ()) > MAX_BASIS_SIZE:
        raise ValueError(f"it takes up to {MAX_BASIS_SIZE} knots.")
    if name == "bs":
        bs_degree = _validate_size(
            "degree", degree[0] if degree else options.get("degree", 3), minimum=0
        )
    bounds = [options.get(f"{end}_bound") for end in ("lower", "upper")]
    if not state and (knots is None or None in bounds):
        _require_distinct(x, 2, " Or give knots=, lower_bound= and upper_bound=.")
    if name == "cc" and not state and bounds[1] is None:
        _reject_implicit_period(x, counts)
    spline_state = {
        key: np.array(value) if isinstance(value, list) else value for key, value in state.items()
    }
    options = {"extrapolation": "extend"} | options
    columns = TRANSFORMS[name](x, df, *arguments, **options, _state=spline_state)
    if not state:
        if counts is not None:
            if name == "bs" and df:
                _set_weighted_knots(spline_state, x, counts, bs_degree, options["extrapolation"])
            elif name != "bs" and any(
                isinstance(value, str) and value == "center"
                for value in (*arguments, *options.values())
            ):
                _set_weighted_constraint(spline_state, name, x, counts, options["extrapolation"])
            columns = TRANSFORMS[name](x, df, *arguments, **options, _state=spline_state)
        if (np.diff(spline_state["knots"]) < 0).any():
            raise ValueError("its knots must rise, and lie within the range of the values.")
        state.update({key: np.asarray(value).tolist() for key, value in spline_state.items()})
    return np.column_stack(list(columns.values()))


def _set_weighted_knots(
    state: TransformState, x: np.ndarray, counts: np.ndarray, degree: int, extrapolation: str
) -> None:
    """Move the inner knots of `bs` to the quantiles of `np.repeat(x, counts)`."""
    if extrapolation != "extend":
        is_inside = (state["lower_bound"] <= x) & (x <= state["upper_bound"])
        x, counts = x[is_inside], counts[is_inside]
    inner, order = slice(degree + 1, -degree - 1), np.argsort(x)
    cumulative_counts = np.cumsum(counts[order])
    ranks = np.linspace(0, cumulative_counts[-1] - 1, len(state["knots"][inner]) + 2)[1:-1]
    lower, upper = (
        x[order[np.searchsorted(cumulative_counts, rank, side="right")]]
        for rank in (np.floor(ranks), np.ceil(ranks))
    )
    state["knots"][inner] = (lower + ranks % 1 * (upper - lower)).tolist()


def _set_weighted_constraint(
    state: TransformState, name: str, x: np.ndarray, counts: np.ndarray, extrapolation: str
) -> None:
    """Centre `cr` or `cc` over the observations. Their knots use distinct values, not `counts`."""
    if extrapolation == "clip":
        x = x.clip(state["lower_bound"], state["upper_bound"])
    unconstrained = TRANSFORMS[name](x, _state=state | {"constraints": None})
    basis = np.column_stack(list(unconstrained.values()))
    state["constraints"] = np.average(basis, 0, counts, keepdims=True)


def _count_observations(x: np.ndarray, counts: Counts) -> float:
    return len(x) if counts is None else float(counts.sum())


def _reject_implicit_period(x: np.ndarray, counts: Counts) -> None:
    """Reject calendar units, since a cyclic spline treats the extremes of `x` as one point."""
    values = np.unique(x)
    if len(values) < 2:
        return
    first, last, spacing = values[0], values[-1], np.diff(values).min()
    is_whole_cycle = first in (0, 1) and np.isclose(last - first + spacing, _CYCLE_LENGTHS).any()
    is_repeated_count = _count_observations(x, counts) >= 2 * len(values) and not (values % 1).any()
    if is_whole_cycle or (is_repeated_count and first >= 1 and last <= max(_CYCLE_LENGTHS)):
        lower, upper = (first, last + spacing) if is_whole_cycle else (1, 13)
        raise ValueError(
            f"without bounds it would treat {first:g} and {last:g} as the same point. Give bounds "
            f"that are one period apart, such as lower_bound={lower:g}, upper_bound={upper:g}"
            f"{'' if is_whole_cycle else ' for months'}."
        )


BASES: dict[str, Callable[..., np.ndarray]] = {
    "poly": poly,
    "powers": powers,
    "bumps": partial(_compute_spaced_basis, lambda distance: np.exp(-(distance**2) / 2)),
    "sigmoids": partial(_compute_spaced_basis, expit),
    **{name: partial(_compute_spline_basis, name) for name in ("bs", "cr", "cc")},
}
STATEFUL_TRANSFORMS: dict[str, Callable[..., np.ndarray]] = {
    "center": center,
    "scale": scale,
    **BASES,
}


def _validate_size(name: str, value: Any, minimum: int = 1) -> int:
    if type(value) is not int or not minimum <= value <= MAX_BASIS_SIZE:
        raise ValueError(f"its {name} must be a whole number from {minimum} to {MAX_BASIS_SIZE}.")
    return value


def _get_single_column(x: np.ndarray) -> np.ndarray:
    if x.shape[1] != 1:
        raise ValueError("it takes one column, not a basis.")
    return x[:, 0]


def _require_distinct(x: np.ndarray, min_count: int, hint: str = "") -> None:
    if len(np.unique(x[: 10 * min_count])) < min_count and (count := len(np.unique(x))) < min_count:
        raise ValueError(
            f"it needs {min_count} or more different values, and the rows hold {count}. "
            f"Add rows, or simplify the term.{hint}"
        )
