"""Encodes a formula's terms as a design matrix, identically for fitted and new rows.

The columns and their names match formulaic's. Its evaluation is not used, because it runs terms as
Python, and refits a transform on new rows if a term contains it twice.
"""

import math
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from formulaic.parser.types import Term
from pandas.api.types import infer_dtype

from posterity.exceptions import PosterityError, format_list
from posterity.formula.contrasts import (
    CodedFactor,
    build_coded_factor,
    compute_term_layout,
    get_levels,
)
from posterity.formula.evaluator import CategoricalValues, ExpressionEvaluator
from posterity.formula.expressions import ALIAS, find_called_functions
from posterity.formula.parser import Formula
from posterity.formula.transforms import COUNT_COLUMN, STATEFUL_TRANSFORMS
from posterity.io.category_codes import format_level, require_distinct_codes
from posterity.io.columns import is_numeric_column, require_finite, to_categories

_RESERVED_LABELS = re.compile(
    r"Intercept|sigma2?|sigma_rw|sigma_group|phi|nu|trend|coefficients|chain|draw"
)
MAX_COLUMNS = 5_000
MAX_CELLS = 1_000_000_000
# Near a power of two, the columns of a block would evict each other from the cache.
_BLOCK_ROWS = 3000

type EncoderState = Mapping[str, Any]
"""The names of the "text" columns, each factor's "levels", and the state of the "transforms"."""


@dataclass(frozen=True, eq=False)
class Encoder:
    """A fitted encoding: levels, centres, knots and the order of the columns."""

    formula: Formula
    state: EncoderState
    """Plain data, keyed by the user's text, from which `fit_encoder` restores the encoder."""
    products: tuple[tuple[CodedFactor, ...], ...]
    labels: tuple[str, ...]
    terms: tuple[Term, ...]
    """The term that each column belongs to."""

    @property
    def walk_orders(self) -> tuple[int, ...]:
        """For each column: 0 if its coefficient is fixed, otherwise the order of its walk."""
        return tuple(self.formula.terms[term] for term in self.terms)

    def encode(self, rows: pd.DataFrame) -> np.ndarray:
        """Return the design matrix (rows, labels) of `rows`, which have no missing values."""
        return self._build_matrix(_evaluate_factors(self.formula, rows, self.state), rows.index)

    def _build_matrix(self, factors: Mapping[str, Any], index: pd.Index) -> np.ndarray:
        values = {
            expression: self._get_level_indices(expression, factor.values)
            if isinstance(factor, CategoricalValues)
            else factor
            for expression, factor in factors.items()
        }
        if len(index) * len(self.labels) > MAX_CELLS:
            raise PosterityError(
                f"{len(index):,} rows of {len(self.labels):,} columns are over the limit of "
                f"{MAX_CELLS:,} numbers. Take the rows in batches, as po.update does."
            )
        matrix = np.empty((len(index), len(self.labels)))
        # Whole columns are written to a block that fits in the cache, which is then transposed.
        is_finite = True
        for start in range(0, len(index), _BLOCK_ROWS):
            block_rows = slice(start, start + _BLOCK_ROWS)
            ones = np.ones((1, len(matrix[block_rows])))
            with np.errstate(all="ignore"):
                parts = [
                    reduce(
                        _compute_interaction,
                        [_encode_factor(f, values[f.expression][block_rows]) for f in interaction]
                        or [ones],
                    )
                    for interaction in self.products
                ]
            block = np.concatenate(parts)
            is_finite &= bool(np.isfinite(block).all())
            matrix[block_rows] = block.T
        if not is_finite:
            for label, column in zip(self.labels, matrix.T, strict=True):
                require_finite(column, f"The term {label}", index)
        return matrix

    def _get_level_indices(self, expression: str, values: pd.Series) -> np.ndarray:
        """Return the index of each of `values` among the fitted levels of `expression`."""
        label = self.formula.aliases.show(expression)
        indices = {level: index for index, level in enumerate(self.state["levels"][label])}
        require_distinct_codes(values, indices)
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        names = [format_level(value) for value in distinct]
        if unseen := [name for name in names if name not in indices]:
            raise PosterityError(
                f"{label} has a level that the model does not know: {format_list(unseen)}. "
                f"The known levels are {format_list(indices, 30)}. Recode or remove those rows."
            )
        return np.array([indices[name] for name in names], dtype=int)[codes]


def fit_encoder(
    formula: Formula, rows: pd.DataFrame, state: EncoderState | None = None
) -> tuple[Encoder, np.ndarray]:
    """Return the encoder fitted to the complete `rows`, and their design matrix.

    Entries present in `state` are reused, not refitted.
    """
    state = dict[str, Any](levels={}, transforms={}) | deepcopy(dict(state or {}))
    if is_new := "text" not in state:
        dtypes = dict(zip(rows.columns.tolist(), rows.dtypes, strict=True))
        non_numeric = (
            name for name in formula.predictor_columns if dtypes[name].kind not in "biuf"
        )
        state["text"] = [name for name in non_numeric if _is_text(formula, rows[name])]
    factors = _evaluate_factors(formula, rows, state)
    if STATEFUL_TRANSFORMS.keys() & find_called_functions(formula.response):
        evaluate_column(formula, formula.response, rows, state)
    levels, boolean_columns = {}, _find_boolean_columns(rows) if is_new else set()
    for expression, values in factors.items():
        if isinstance(values, CategoricalValues):
            if (label := formula.aliases.show(expression)) not in state["levels"]:
                state["levels"][label] = get_levels(label, values)
            levels[expression] = state["levels"][label]
        elif is_new and _is_boolean(formula, expression, values, boolean_columns):
            levels[expression] = state["levels"][formula.aliases.show(expression)] = [
                "False",
                "True",
            ]
        elif state["levels"] and (label := formula.aliases.show(expression)) in state["levels"]:
            levels[expression] = state["levels"][label]
    _check_column_count(formula, factors, levels)

    products, labels, terms = [], [], []
    for term, interactions in zip(formula.terms, compute_term_layout(formula, levels), strict=True):
        for pairs in interactions:
            coded_factors = tuple(
                build_coded_factor(
                    formula, expression, factors[expression], levels.get(expression, []), is_reduced
                )
                for expression, is_reduced in pairs
            )
            names = [
                ":".join(parts[::-1])
                for parts in product(*(f.column_names for f in coded_factors[::-1]))
            ]
            products.append(coded_factors)
            labels += [
                formula.aliases.show(name, _is_reserved_label) or "Intercept" for name in names
            ]
            terms += [term] * len(names)
        if not terms or terms[-1] is not term:
            raise PosterityError(
                f"The term {formula.aliases.show(str(term))} gives no column, as a factor in it "
                "has fewer than two levels. Remove it, or declare them: C(g, levels=['a', 'b'])."
            )
    encoder = Encoder(formula, state, tuple(products), tuple(labels), tuple(terms))
    return encoder, encoder._build_matrix(factors, rows.index)


def evaluate_column(
    formula: Formula, expression: str, rows: pd.DataFrame, state: EncoderState | None = None
) -> pd.Series:
    """Evaluate a response, offset or trials. A plain column keeps its dtype, which may be text."""
    name = formula.aliases.show(expression)
    if ALIAS.fullmatch(expression):
        return rows[formula.aliases.find_columns([expression])[0]]
    states = state["transforms"] if state else {}
    values = ExpressionEvaluator(
        formula.aliases, rows, lambda c: not is_numeric_column(rows[c]), states
    )(expression)
    if isinstance(values, CategoricalValues):
        return values.values.set_axis(rows.index).rename(name)
    if values.shape[1] != 1:
        raise PosterityError(f"{name} gives several columns, where one is needed.")
    return pd.Series(values[:, 0], rows.index, name=name)


def _is_reserved_label(name: str) -> bool:
    return _RESERVED_LABELS.fullmatch(name) is not None


def _find_boolean_columns(rows: pd.DataFrame) -> set[str]:
    candidates = (name for name, dtype in rows.dtypes.items() if dtype.kind in "bO")
    return {name for name in candidates if infer_dtype(rows[name]) == "boolean"}


def _is_boolean(formula: Formula, expression: str, values: np.ndarray, columns: set[str]) -> bool:
    """Return whether the factor `expression` is a condition, or one of the Boolean `columns`."""
    is_condition = values.dtype == bool and values.shape[1] == 1
    return is_condition or (
        bool(columns) and formula.aliases.get_column_name(expression) in columns
    )


def _is_text(formula: Formula, column: pd.Series) -> bool:
    if is_numeric_column(column):
        return False
    alias = formula.aliases.get_alias(column.name)
    # Raises for text that is really numbers or names of rows, if it would become a factor.
    to_categories(column, declared=any(f"C({alias}" in factor for factor in formula.factors))
    return True


def _evaluate_factors(formula: Formula, rows: pd.DataFrame, state: EncoderState) -> dict[str, Any]:
    is_text = set(state["text"]).__contains__
    evaluate = ExpressionEvaluator(formula.aliases, rows, is_text, state["transforms"])
    expressions = [expression for expression in dict.fromkeys(formula.factors) if expression != "1"]
    floats = _get_finite_float_columns(rows) if len(expressions) > 2 else {}
    floats.pop(COUNT_COLUMN, None)
    float_columns = {
        formula.aliases.get_alias(name): values
        for name, values in floats.items()
        if not is_text(name)
    }
    return {
        expression: float_columns[expression]
        if expression in float_columns
        else evaluate(expression)
        for expression in expressions
    }


def _get_finite_float_columns(rows: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the float64 columns in one conversion, as pandas is slow to extract them singly."""
    floats = rows.select_dtypes(np.float64)
    values = floats.to_numpy(float).T
    columns = zip(floats.columns.tolist(), values[..., None], strict=True)
    return dict(columns) if np.isfinite(values).all() else {}


def _check_column_count(
    formula: Formula, factors: Mapping[str, Any], levels: Mapping[str, Sequence[str]]
) -> None:
    sizes = {
        expression: len(levels[expression]) if expression in levels else values.shape[1]
        for expression, values in factors.items()
    }
    column_count = sum(
        math.prod(sizes.get(f.expr, 1) for f in term.factors) for term in formula.terms
    )
    if column_count > MAX_COLUMNS:
        raise PosterityError(
            f"The formula expands to about {column_count:,} columns, and the limit is "
            f"{MAX_COLUMNS:,}. Merge rare levels, or drop an interaction."
        )


def _encode_factor(factor: CodedFactor, values: np.ndarray) -> np.ndarray:
    """Return the columns of `factor` for `values`, with shape (columns, rows)."""
    if factor.is_boolean and len(factor.column_names) == 2:
        return np.vstack([1.0 - values.T, values.T])
    return values.T if factor.coding is None else factor.coding.T.take(values, axis=1)


def _compute_interaction(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return all products of a row of `first` and a row of `second`; `first` varies fastest."""
    return (first * second[:, None]).reshape(-1, first.shape[1])
