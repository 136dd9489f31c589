"""Prior and posterior predictive checks (`po.predictive_check`)."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity.analysis.checking.replication import simulate_replicates
from posterity.analysis.refitting import get_convergence_warnings
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, format_list
from posterity.inference.settings import resolve_seed
from posterity.models.model import Model
from posterity.workflows.result import Fit

type Statistic = Callable[[np.ndarray], np.ndarray]
# Over five statistics and two tails, this gives a false positive rate of about 5%.
_MIN_TAIL_PROBABILITY = 0.005


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Displayable):
    fit: Fit | None
    """None for a check of the priors."""
    model: Model
    observed: np.ndarray
    simulated: np.ndarray
    """Shape (replicates, observations)."""
    statistics: pd.DataFrame
    """A column per statistic. Row 0 is of the observed data, and the others of the replicates."""
    band: IntervalSpec

    @property
    def kind(self) -> str:
        return "Posterior" if self.fit else "Prior"

    @cached_property
    def table(self) -> pd.DataFrame:
        """`p` is the fraction of replicates with a higher value, counting ties as half."""
        interval_spec, values = self.band, self.statistics.to_numpy().T
        observed, simulated = values[:, :1], values[:, 1:]
        above, below = (simulated > observed).mean(axis=1), (simulated < observed).mean(axis=1)
        columns = {"observed": observed[:, 0], "simulated": np.median(simulated, axis=1)}
        columns |= dict(
            zip(("lower", "upper"), interval_spec.compute_bounds(simulated), strict=True)
        )
        columns |= {
            "p": (1 + above - below) / 2,
            "ok": np.maximum(above, below) <= 1 - _MIN_TAIL_PROBABILITY,
        }
        table = pd.DataFrame(columns, self.statistics.columns)
        table.attrs = interval_spec.attrs
        return table

    @property
    def ok(self) -> bool:
        return bool(self.table["ok"].all())

    @property
    def headline(self) -> str:
        source, table = "fit" if self.fit else "priors", self.table
        if self.ok:
            message = f"Simulations from the {source} cover the data's {format_list(table.index)}."
            is_inside = table["observed"].between(table["lower"], table["upper"])
            if not is_inside.all():
                message += f" They only just reach the {format_list(table.index[~is_inside])}."
        else:
            failures = table.loc[~table["ok"], "p"].items()
            descriptions = (f"{name} is too {'high' if p < 0.5 else 'low'}" for name, p in failures)
            message = (
                f"The data are unlike simulations from the {source}: the observed "
                f"{format_list(descriptions)}."
            )
        return " ".join([message, *(get_convergence_warnings(self.fit) if self.fit else ())])

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format)
        return (
            f"{table}\nlower and upper bound the simulated values' {self.band}.\n\n{self.headline}"
        )


def predictive_check(
    source: Fit | Model,
    statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
    *,
    prob: float = 0.95,
    interval: str = "hdi",
    seed: int | None = None,
) -> PredictiveCheck:
    """Compare the data with simulations from a fit's posterior or from a model's priors.

    Parameters
    ----------
    statistics
        By name, functions of one data set's responses, in place of the defaults.
    seed
        By default the fit's own.

    Examples
    --------
    >>> model = po.model("dist ~ speed", "data/cars.csv")
    >>> po.predictive_check(model, seed=1)
    >>> po.predictive_check(po.fit(model, seed=1), {"negative": lambda y: (y < 0).mean()})
    """
    if not isinstance(source, Fit | Model):
        raise PosterityError(f"This check takes a fit or a model, not {type(source).__name__}.")
    fit, interval_spec = source if isinstance(source, Fit) else None, IntervalSpec(prob, interval)
    model = source.formula_model("A predictive check") if isinstance(source, Fit) else source
    model.require_rows("A predictive check")
    if not len(model.response):
        raise PosterityError("A predictive check needs at least one row.")
    observed, simulated = simulate_replicates(
        source, resolve_seed(fit.seed if fit and seed is None else seed)
    )
    datasets = np.vstack([observed, simulated])
    with np.errstate(all="ignore"):
        if statistics is None:
            values = {
                name: np.nan_to_num(statistic(datasets))
                for name, statistic in _get_default_statistics(model, observed).items()
            }
        else:
            values = _evaluate_custom_statistics(statistics, datasets)
    return PredictiveCheck(fit, model, observed, simulated, pd.DataFrame(values), interval_spec)


def _get_default_statistics(model: Model, observed: np.ndarray) -> dict[str, Statistic]:
    statistics: dict[str, Statistic] = {"mean": lambda y: y.mean(axis=1)}
    if model.event is None and len(observed) > 2:
        statistics["sd"] = lambda y: y.std(axis=1, ddof=1)
        statistics["skewness"] = lambda y: ((z := _standardize_rows(y)) * z * z).mean(axis=1)
        if model.family.is_discrete and not observed.all():
            statistics["share of zeros"] = lambda y: (y == 0).mean(axis=1)
        else:
            statistics["minimum"] = lambda y: y.min(axis=1)
        statistics["maximum"] = lambda y: y.max(axis=1)
    if model.design.time_index and len(observed) > 2:
        statistics["autocorrelation"] = lambda y: (
            (z := _standardize_rows(y))[:, 1:] * z[:, :-1]
        ).mean(axis=1)
    return statistics


def _standardize_rows(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)


def _evaluate_custom_statistics(statistics: object, datasets: np.ndarray) -> dict[str, np.ndarray]:
    if not (
        isinstance(statistics, Mapping) and statistics and all(map(callable, statistics.values()))
    ):
        raise PosterityError("statistics must be functions by name, as in {'median': np.median}.")
    results = {
        name: np.array([statistic(dataset.copy()) for dataset in datasets])
        for name, statistic in statistics.items()
    }
    for name, values in results.items():
        if values.ndim != 1 or values.dtype.kind not in "biuf" or np.isnan(values).any():
            raise PosterityError(f"The statistic {name!r} must give one number for every data set.")
    return {name: values.astype(float) for name, values in results.items()}
