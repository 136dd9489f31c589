"""Probability of direction, and equivalence tests against a region of practical equivalence."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable, escape_table
from posterity.analysis.refitting import get_convergence_warnings, require_fit
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, PosterityWarning, build_unknown_name_error
from posterity.models.model import Model
from posterity.numerics.tail_probabilities import compute_log_masses
from posterity.workflows.paths import (
    average_paths,
    format_period,
    get_initial_times,
    require_walk_model,
)
from posterity.workflows.result import Fit

# A tenth of an sd is half of what Cohen calls a small effect (Kruschke 2018).
_NEGLIGIBLE_EFFECT_SIZE = 0.1
_LATENT_SCALES = {
    "logit": (np.pi / np.sqrt(3), "log odds"),
    "probit": (1.0, "probits"),
    "cloglog": (np.pi / np.sqrt(6), "log hazard"),
}


def compute_interval_probability(fit: Fit, label: str, lower: float, upper: float) -> float:
    """Return P(lower < `label` < upper | y); exact if the model has a closed form."""
    if isinstance(fit.model, Model) and not fit.model.explain_no_closed_form():
        exact = fit.model.exact()
        if label in exact.labels:
            return float(
                np.exp(compute_log_masses(exact.marginal(label).distribution, lower, upper)[0])
            )
    draws = fit.chains[label]
    return float(((lower < draws) & (draws < upper)).mean())


@escape_table
def direction(fit: Fit, *, time: Any = None) -> pd.DataFrame:
    """Tabulate each parameter's P(> 0), and its probability of direction, max(P(> 0), P(< 0)).

    Parameters
    ----------
    time
        For time-varying coefficients: a time, or a pair (first, last) to average over. By default
        the first time. The column `time` names it.
    """
    _warn_unless_converged(require_fit(fit, "po.direction"))
    path_draws, times = _select_time(fit, time)
    p_positive = np.array(
        [_compute_probability(fit, path_draws, label, 0, np.inf) for label in fit.labels]
    )
    columns = {"p_positive": p_positive, "p_direction": np.maximum(p_positive, 1 - p_positive)}
    return _add_time_column(pd.DataFrame(columns, list(fit.labels)), times)


def _select_time(fit: Fit, time: Any) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Return the draws that replace initial values at `time`, and each varying label's time."""
    times = get_initial_times(fit.model)
    if time is None:
        return {}, times
    model = require_walk_model(fit, "time=")
    path_draws = {label: draws[0] for label, draws in average_paths(fit, [time]).items()}
    return path_draws, times | dict.fromkeys(path_draws, format_period(model, time))


def _compute_probability(
    fit: Fit, path_draws: Mapping[str, np.ndarray], label: str, lower: float, upper: float
) -> float:
    if label not in path_draws:
        return compute_interval_probability(fit, label, lower, upper)
    return float(((lower < path_draws[label]) & (path_draws[label] < upper)).mean())


def _add_time_column(table: pd.DataFrame, times: Mapping[str, str]) -> pd.DataFrame:
    column = [times.get(label, "") for label in table.index]
    return table.assign(time=column) if any(column) else table


@dataclass(frozen=True, eq=False, repr=False)
class Equivalence(Displayable):
    fit: Fit
    ranges: Mapping[str, tuple[float, float]]
    band: IntervalSpec
    time: Any = None

    @cached_property
    def table(self) -> pd.DataFrame:
        """`decision` is "negligible" if the interval is inside the range, "matters" if outside."""
        summary, rows = self.fit.summary(**vars(self.band)), {}
        path_draws, times = _select_time(self.fit, self.time)
        for label, (range_lower, range_upper) in self.ranges.items():
            mean, lower, upper = summary.loc[label, ["mean", "lower", "upper"]]
            if label in path_draws:
                mean, _, lower, upper = self.band.summarize(path_draws[label])
            is_inside = range_lower <= lower and upper <= range_upper
            is_outside = upper < range_lower or range_upper < lower
            rows[label] = {"mean": mean, "lower": lower, "upper": upper} | {
                "range_lower": range_lower,
                "range_upper": range_upper,
                "units": _describe_units(self.fit.model, label),
                "p_within": _compute_probability(
                    self.fit, path_draws, label, range_lower, range_upper
                ),
                "decision": "negligible" if is_inside else "matters" if is_outside else "undecided",
            }
        table = _add_time_column(pd.DataFrame.from_dict(rows, "index"), times)
        table.attrs = summary.attrs
        return table

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format)
        lines = [table, f"lower and upper bound the {self.band}."]
        if "time" in self.table and self.time is None:
            lines.append(
                "Time-varying coefficients are judged at the first time. Set time= for another."
            )
        return "\n".join([*lines, *get_convergence_warnings(self.fit)])


def equivalence(
    fit: Fit,
    within: Mapping[str, Any] | None = None,
    *,
    time: Any = None,
    prob: float = 0.95,
    interval: str = "hdi",
) -> Equivalence:
    """Test whether each credible interval is inside or outside a range of negligible effects.

    Parameters
    ----------
    within
        By label, a pair (lower, upper) or a half-width, in the parameter's own units. By default,
        each coefficient but the intercept gets a tenth of the response's sd per sd of its column
        (per unit, for a column of two values).
    time
        For time-varying coefficients, as in `po.direction`.

    Examples
    --------
    >>> fit = po.fit(po.model("dist ~ speed", "data/cars.csv"), seed=1)
    >>> po.equivalence(fit, {"speed": (-0.5, 0.5)})
    """
    fit, interval_spec = require_fit(fit, "po.equivalence"), IntervalSpec(prob, interval)
    if within is None:
        within = _compute_default_ranges(fit.formula_model("A default range"))
    if not isinstance(within, Mapping) or not within:
        raise PosterityError(
            "Say which parameters to judge, each with a range in its own units, as in "
            "within={'x': (-0.5, 0.5)}."
        )
    for label in within:
        if label not in fit.labels:
            raise build_unknown_name_error("parameter", label, fit.labels)
    _warn_unless_converged(fit)
    if time is not None:
        # Raise for an invalid time here, since the table is computed lazily.
        format_period(require_walk_model(fit, "time="), time)
    ranges = {label: _parse_range(label, bounds) for label, bounds in within.items()}
    return Equivalence(fit, ranges, interval_spec, time)


def _warn_unless_converged(fit: Fit) -> None:
    for message in get_convergence_warnings(fit):
        warnings.warn(message, PosterityWarning, stacklevel=3)


def _parse_range(label: str, value: Any) -> tuple[float, float]:
    bounds: Any = (-float(value), value) if isinstance(value, Real) else value
    is_pair = isinstance(bounds, tuple | list) and len(bounds) == 2
    if not (is_pair and all(isinstance(bound, Real) for bound in bounds) and bounds[0] < bounds[1]):
        raise PosterityError(
            f"The range of {label} must be a pair (lower, upper), or a positive half-width, "
            f"not {value!r}."
        )
    return float(bounds[0]), float(bounds[1])


def _get_predictor_scale(model: Model) -> tuple[float, str]:
    """Return the scale that standardises effects on the linear predictor, and its units."""
    name, link = model.design.response_name, model.family.link
    if link == "identity":
        return _compute_weighted_sd(model.response, model), name
    return _LATENT_SCALES.get(link, (1.0, f"{link}({name})"))


def _compute_default_ranges(model: Model) -> dict[str, float]:
    """Return each coefficient's half-width: 0.1 times the predictor's scale over its column's."""
    model.require_rows("A default range")
    scale, _ = _get_predictor_scale(model)
    column_scales = {
        label: np.ptp(column)
        if len(np.unique(column)) == 2
        else _compute_weighted_sd(column, model)
        for label, column in zip(model.design.encoder.labels, model.design.matrix.T, strict=True)
        if label in model.labels and len(column) and np.ptp(column)
    }
    return {
        label: _NEGLIGIBLE_EFFECT_SIZE * scale / column_scale
        for label, column_scale in column_scales.items()
    }


def _compute_weighted_sd(values: np.ndarray, model: Model) -> float:
    return (
        float(np.sqrt(np.cov(values, aweights=model.outcomes.observation_counts, ddof=0)))
        if len(values)
        else 0
    )


def _describe_units(model: Any, label: str) -> str:
    if not isinstance(model, Model) or label not in (*model.design.encoder.labels, "sigma"):
        return "its own"
    if model.family.has_trials and model.family.link == "identity":
        return "probability"
    _, units = _get_predictor_scale(model)
    return units if label in ("Intercept", "sigma") else f"{units} per unit of {label}"
