"""The data columns that a model predicts from, and the terms through which each one enters."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError
from posterity.formula.grouping import GroupEncoder
from posterity.io.columns import is_numeric_column
from posterity.models.model import Model

_STEP_FUNCTION = re.compile(r"[<>%]|[=!]=|//|\b(C|floor|ceil|sign|where)\(")
_SINGULAR_AT_ZERO = re.compile(r"\b(log\d*|sqrt)\(|/|\*\* ?\(?(-|\d*\.)")


@dataclass(frozen=True, eq=False)
class Predictor:
    name: str
    values: pd.Series
    """The column's values in the fitted rows."""
    weights: np.ndarray
    """The observation count of each fitted row."""
    code: str
    """The source of the formula factors that use the column, with aliased names."""
    is_factor: bool
    is_explanatory: bool
    """False for a column that only counts trials, gives an exposure or names groups."""
    column_index: int | None
    """Its design matrix column, if its only use is untransformed with a fixed coefficient."""

    @cached_property
    def unique_values(self) -> list[Any]:
        return pd.factorize(self.values, sort=True)[1].tolist()

    @cached_property
    def is_discrete(self) -> bool:
        # The first rows rule out most continuous columns without a full scan.
        return self.is_factor or (
            self.values.iloc[:20].nunique() <= 2 and len(self.unique_values) == 2
        )

    @property
    def levels(self) -> list[Any] | None:
        """The values to contrast; None if the effect is described by a derivative."""
        if self.is_discrete:
            return self.unique_values
        if not _STEP_FUNCTION.search(self.code):
            return None
        quartiles = np.quantile(
            self.values.astype(float), [0.25, 0.75], weights=self.weights, method="inverted_cdf"
        )
        return (
            quartiles.tolist()
            if np.ptp(quartiles)
            else [self.unique_values[0], self.unique_values[-1]]
        )

    @property
    def reference_value(self) -> Any:
        """The weighted mean, or the most frequent level."""
        if not self.is_discrete:
            return float(np.average(self.values.astype(float), weights=self.weights))
        codes = pd.factorize(self.values, sort=True)[0]
        return self.unique_values[np.bincount(codes, self.weights).argmax()]

    def compute_quantiles(self, probabilities: np.ndarray) -> np.ndarray:
        """Return `np.quantile` of the values, each repeated by its observation count."""
        values = self.values.to_numpy(float)
        order = np.argsort(values)
        counts = np.cumsum(self.weights[order])
        ranks, fractions = np.divmod(probabilities * (counts[-1] - 1), 1)
        lower, upper = (
            values[order[np.searchsorted(counts, np.minimum(ranks + offset, counts[-1]))]]
            for offset in (1, 2)
        )
        return lower + fractions * (upper - lower)

    def compute_difference_steps(self, values: np.ndarray) -> np.ndarray | float:
        """Return the central-difference step: a scalar, or one for each of `values` (rows,)."""
        magnitudes = np.abs(values)
        step = max(1e-5 * (np.nanstd(values) or 1.0), 1e-12 * np.nanmax(magnitudes))
        if _SINGULAR_AT_ZERO.search(self.code):
            return np.where(magnitudes > 0, np.minimum(step, 1e-5 * magnitudes), step)
        return step


def explain_undefined_term(error: PosterityError, name: str) -> PosterityError:
    """Attribute a non-finite term to the values set for column `name`, and not to the data."""
    term, separator, _ = str(error).partition(" is infinite or undefined in ")
    if not separator:
        return error
    return PosterityError(
        f"{term} is infinite or undefined at the values chosen for {name!r}. Choose values "
        "within its domain."
    )


def get_predictors(model: Model) -> dict[str, Predictor]:
    """Return a `Predictor` for each column that the formula reads, by name."""
    design, formula = model.design, model.design.formula
    aliases = formula.aliases
    fitted_table = design.table if design.used.all() else design.table[design.used]
    groupings = [special for special in design.specials if isinstance(special, GroupEncoder)]
    codes = [
        *formula.factors,
        *(code for special in groupings for code in special.encoder.formula.factors),
    ]
    codes += [
        code
        for special in formula.specials
        if special.kind != "group"
        for code in special.expressions
    ]
    uses: dict[str, list[str]] = {name: [] for name in formula.lagged_columns}
    for code in codes:
        for name in aliases.find_columns([code]):
            uses.setdefault(name, []).append(code)
    group_columns = {name for special in groupings for name in special.factors} - set(uses)
    main_effect_indices = {
        term.factors[0].expr: index
        for index, term in enumerate(design.encoder.terms)
        if len(term.factors) == 1 and not formula.terms[term]
    }
    lag_or_offset_columns = {*formula.lagged_columns, *aliases.find_columns(formula.offsets)}
    predictors, weights = {}, model.outcomes.observation_counts
    for name in dict.fromkeys([*formula.current_columns, *formula.lagged_columns]):
        code = " ".join(uses.get(name, []))
        is_declared = re.search(rf"\bC\({aliases.get_alias(name)}[,)]", code) is not None
        is_factor = (
            is_declared or name in group_columns or not is_numeric_column(fitted_table[name])
        )
        column_index = (
            main_effect_indices.get(code)
            if code == aliases.get_alias(name) and name not in lag_or_offset_columns
            else None
        )
        predictors[name] = Predictor(
            name, fitted_table[name], weights, code, is_factor, name in uses, column_index
        )
    return predictors
