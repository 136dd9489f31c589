"""The result of `po.score`: scenario log likelihoods and the weights derived from them."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from posterity._utils.display import Displayable
from posterity.analysis.scenarios.attributes import (
    align_attributes,
    build_likelihood_cube,
    summarize_attributes,
)
from posterity.analysis.scenarios.contents import SCENARIO
from posterity.analysis.scenarios.gp import FIXED_SCALES_METHOD
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import (
    PosterityError,
    PosterityWarning,
    format_count,
    format_list,
    get_choice,
)
from posterity.inference.settings import MAX_VALUES, resolve_seed, validate_integer
from posterity.workflows.result import Fit

_DOMINANT_WEIGHT = 0.95
_MAX_PRINTED_ROWS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Scores(Displayable):
    """The result of `po.score`: `.table` has the totals, and `.parts` each fit's own scores."""

    fits: Mapping[Any, Fit]
    methods: Mapping[Any, str]
    parts: pd.DataFrame
    used_twice: bool
    """Whether the observations that were scored are also those that were fitted."""
    reference: Any
    _totals: pd.DataFrame
    attributes: Any = None
    grid: xr.DataArray | None = None
    """With `attributes`, what `described` attached for the report."""
    _log_weight_offsets: np.ndarray | float = 0.0
    """The term that a first stage adds to each log weight."""
    _stage_note: str = ""
    _responses_without_jacobian: Sequence[str] = ()
    """Responses whose transform has no Jacobian."""
    _unscored_counts: Sequence[str] = ()
    """A description of the unscored row count, for each fit that has such rows."""

    @classmethod
    def of(
        cls,
        observed: Mapping[Any, ScoredObservations],
        methods: Mapping[Any, str],
        log_likelihoods: pd.DataFrame,
        squares: pd.DataFrame,
        errors: pd.DataFrame,
        reference: Any,
    ) -> Self:
        """Aggregate tables with a column per fit and a row per (scenario, simulation).

        Log likelihoods are summed over fits, and then likelihoods are averaged over simulations.
        """
        codes, names = log_likelihoods.index.get_level_values(SCENARIO).factorize()
        if reference is not None and not (isinstance(reference, Hashable) and reference in names):
            # The command line has only text, whatever the names are.
            reference = get_choice("reference scenario", str(reference), {str(n): n for n in names})
        simulation_counts = np.bincount(codes)

        def compute_log_mean(log_values: np.ndarray) -> np.ndarray:
            maxima = np.full(len(names), -np.inf)
            np.maximum.at(maxima, codes, log_values)
            return maxima + np.log(
                np.bincount(codes, np.exp(log_values - maxima[codes])) / simulation_counts
            )

        joint = log_likelihoods.to_numpy().sum(axis=1)
        totals = pd.DataFrame({"log_likelihood": compute_log_mean(joint)}, names.rename(SCENARIO))
        rss = np.bincount(codes, squares.to_numpy().sum(axis=1)) / simulation_counts
        totals["mse"], totals["rss"] = (
            rss / sum(fit_observed.count for fit_observed in observed.values()),
            rss,
        )
        if errors.to_numpy().any():
            simulation_weights = (
                np.exp(joint - totals["log_likelihood"].to_numpy()[codes])
                / simulation_counts[codes]
            )
            totals["error"] = np.bincount(
                codes, simulation_weights * np.linalg.norm(errors, axis=1)
            )
        parts = {
            name: compute_log_mean(column.to_numpy()) for name, column in log_likelihoods.items()
        }
        return cls(
            {name: fit_observed.fit for name, fit_observed in observed.items()},
            {name: methods[name] for name in observed},
            pd.DataFrame(parts, totals.index),
            any(fit_observed.is_training_data for fit_observed in observed.values()),
            reference,
            totals,
            _responses_without_jacobian=[
                fit_observed.model.design.response_name
                for fit_observed in observed.values()
                if fit_observed.log_jacobian is None
            ],
            _unscored_counts=[
                f"{format_count(int((~fit_observed.used).sum()), 'row')} for {name!r}"
                for name, fit_observed in observed.items()
                if not fit_observed.used.all()
            ],
        )

    @cached_property
    def _weights(self) -> pd.Series:
        log_values = self._totals["log_likelihood"]
        return pd.Series(
            softmax((log_values - log_values.max()).to_numpy() + self._log_weight_offsets),
            log_values.index,
        )

    @property
    def table(self) -> pd.DataFrame:
        """A row per scenario, in the order given. Scores by Monte Carlo add their `error`."""
        table = self._totals.copy()
        log_values, weights = table["log_likelihood"], self._weights
        reference_value = (
            log_values.max() if self.reference is None else log_values.at[self.reference]
        )
        table.insert(1, "log_ratio", log_values - reference_value)
        table.insert(2, "weight", weights)
        table.insert(3, "relative", 1000 * (weights / weights.max()))
        return table

    @property
    def ranked(self) -> pd.DataFrame:
        """The table, the best scenario first."""
        log_values = self._totals["log_likelihood"].to_numpy() + self._log_weight_offsets
        return self.table.iloc[np.argsort(-log_values, kind="stable")]

    @property
    def best(self) -> Any:
        return self._weights.index[[self._weights.argmax()]].tolist()[0]

    @property
    def effective(self) -> float:
        """The effective number of scenarios, 1 / sum(weight ** 2)."""
        return float(1 / (self._weights**2).sum())

    @property
    def by_fit(self) -> pd.DataFrame:
        """Which fits tell the scenarios apart, taking each alone.

        `spread` is its best log likelihood less its median, `effective` the number of scenarios
        that it leaves, and `dissent` how far it puts the overall best below its own.
        """
        parts = self.parts
        columns = {
            "best": parts.idxmax(),
            "spread": parts.max() - parts.median(),
            "effective": 1 / (softmax(parts.to_numpy(), axis=0) ** 2).sum(axis=0),
            "dissent": parts.max() - parts.iloc[self._weights.argmax()],
            "method": pd.Series(self.methods),
        }
        return pd.DataFrame(columns, parts.columns).rename_axis("fit")

    @property
    def warning(self) -> str | None:
        if len(self._weights) == 1 or self._weights.max() < _DOMINANT_WEIGHT:
            return None
        return (
            f"The scenario {self.best!r} takes {self._weights.max():.1%} of the weight, so the "
            f"effective number of scenarios is {self.effective:.2f}. The ranking stands, but "
            "summaries and resamples understate the uncertainty. Add scenarios near it."
        )

    def warned(self) -> Self:
        if self.warning:
            warnings.warn(self.warning, PosterityWarning, stacklevel=3)
        return self

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [self._stage_note] if self._stage_note else []
        if self.used_twice:
            notes.append(
                "The observations were used twice, to fit and to score, which favours scenarios "
                "like the fitted covariates. To avoid that, pass others as observations=."
            )
        if self._unscored_counts:
            notes.append(
                f"Not scored, having no usable observation: {format_list(self._unscored_counts)}."
            )
        if self._responses_without_jacobian:
            notes.append(
                f"The densities are of {format_list(self._responses_without_jacobian)} itself, "
                "with no Jacobian, as it is not a one-to-one function of one column. The weights "
                "do not depend on that."
            )
        if FIXED_SCALES_METHOD in self.methods.values():
            notes.append(
                "Under a gp, rows that repeat exactly would favour no noise at all, so sigma, "
                "sigma_gp and the lengthscale were held at their posterior medians."
            )
        return tuple(notes)

    def resample(self, count: int, *, seed: int | None = None) -> pd.Index:
        """Draw `count` names by weight, with replacement. Score `.unique()` in a second stage."""
        rng = np.random.default_rng(resolve_seed(seed))
        count = validate_integer("count", count, most=MAX_VALUES)
        return self._weights.index[rng.choice(len(self._weights), count, p=self._weights)]

    def after(
        self, first: Scores | pd.Series, *, same_data: bool, drawn: Sequence[Any] | None = None
    ) -> Self:
        """Weights for scenarios that were resampled by a first likelihood, L1, and scored by L2.

        Parameters
        ----------
        first
            The first scores, or log L1 by scenario.
        same_data
            True if L2 replaces L1 on the same data, for weights in proportion to L2 / L1. False
            if L2 is of new data, for weights in proportion to L2.
        drawn
            The resampled names, with their repeats. By default each scenario was drawn once.
        """
        if not isinstance(same_data, bool):
            raise PosterityError(f"same_data must be True or False, not {same_data!r}.")
        names = self._totals.index
        log_values = (
            first._totals["log_likelihood"] if isinstance(first, Scores) else pd.Series(first)
        )
        log_values = pd.to_numeric(
            log_values[~log_values.index.duplicated()], errors="coerce"
        ).reindex(names)
        if len(missing := names[~np.isfinite(log_values)]):
            raise PosterityError(f"The first stage has no finite score for {format_list(missing)}.")
        draw_counts = (
            pd.Series(1, names) if drawn is None else pd.Series(list(drawn)).value_counts()
        )
        if len(mismatched := names.symmetric_difference(draw_counts.index, sort=False)):
            raise PosterityError(
                f"The scenario {format_list(mismatched)} is scored but not drawn, or drawn but not "
                "scored. Score the drawn scenarios, and no others."
            )
        offsets = np.log(draw_counts.reindex(names).to_numpy(float))
        offsets -= same_data * (log_values - log_values.max()).to_numpy()
        note = f"Second stage: weights follow {'L2 / L1' if same_data else 'L2'}, per draw."
        return replace(self, grid=None, _log_weight_offsets=offsets, _stage_note=note).warned()

    def summary(self, attributes: Any, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """Weighted summaries of a table with a row per scenario. Text gives each level's weight."""
        return summarize_attributes(self._weights, attributes, IntervalSpec(prob, interval))

    def cube(self, locations: Any, bins: Any = None) -> xr.DataArray:
        """The summed weight of the scenarios in each cell of a grid; NaN where there is none.

        `locations` has a row per scenario and two or three columns. `bins` is a number of cells
        or their edges, for all columns or in a dict by column; by default a cell for every two
        scenarios or so.
        """
        return build_likelihood_cube(self._weights, locations, bins)

    def described(self, attributes: Any, *, cube: Sequence[str] | None = None) -> Self:
        """Return a copy whose report summarises `attributes` and maps the columns in `cube`."""
        table = align_attributes(attributes, self._totals.index)
        grid = self.cube(table, dict.fromkeys(cube)) if cube else None
        return replace(self, attributes=table, grid=grid)

    @property
    def call(self) -> str:
        method = ", method='plug-in'" * ("plug-in" in self.methods.values())
        return f"po.score(fits, scenarios{', observations=...' * (not self.used_twice)}{method})"

    def facts(self) -> dict[str, str]:
        methods = format_list(dict.fromkeys(self.methods.values()))
        is_plug_in = methods == "plug-in"
        return {
            "Scenarios": f"{len(self._weights):,}, worth {self.effective:,.1f} of equal weight",
            "Best": f"{self.best}, with {self._weights.max():.1%} of the weight",
            "Fits": format_list(self.fits, 12),
            "Score": "plug-in likelihood"
            if is_plug_in
            else f"joint predictive density ({methods})",
        }

    def __repr__(self) -> str:
        lines = [f"{heading + ':':<11}{fact}" for heading, fact in self.facts().items()]
        lines += ["", format_score_table(self.ranked.head(_MAX_PRINTED_ROWS)).to_string()]
        if (hidden_count := len(self._weights) - _MAX_PRINTED_ROWS) > 0:
            lines.append(f"and {format_count(hidden_count, 'scenario')} more")
        lines += [f"\nWarning: {self.warning}"] if self.warning else []
        return "\n".join([*lines, *(f"\nNote: {note}" for note in self.notes)])


def format_score_table(table: pd.DataFrame) -> pd.DataFrame:
    """Format `table` as text. Log likelihoods keep two decimals, since differences matter."""
    formats = {"log_likelihood": "{:,.2f}", "log_ratio": "{:,.2f}", "relative": "{:.4g}"}
    return table.apply(lambda column: column.map(formats.get(column.name, "{:.4g}").format))
