"""Contrast coding of factors: their levels, coding matrices and full-rank layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic import SimpleFormula
from formulaic.parser.types import Factor, Term
from formulaic.transforms.contrasts import Contrasts, TreatmentContrasts

from posterity.exceptions import PosterityError, format_list
from posterity.formula.evaluator import CategoricalValues, is_basis
from posterity.formula.parser import Formula
from posterity.formula.terms import INTERCEPT
from posterity.io.category_codes import format_level
from posterity.io.columns import is_numeric_column


@dataclass(frozen=True, eq=False)
class CodedFactor:
    """One factor of an interaction, and the names of its columns."""

    expression: str
    column_names: Sequence[str]
    coding: np.ndarray | None = None
    """The coding matrix (levels, columns); None for a numeric factor."""
    is_boolean: bool = False
    """Whether its values are 0 and 1. It has a column for each, or for 1 alone if reduced."""


def get_levels(label: str, factor: CategoricalValues) -> list[str]:
    """Return the levels of `factor`: as declared, in a Categorical's own order, or sorted."""
    if factor.levels is not None:
        names = list(map(format_level, factor.levels)) if isinstance(factor.levels, list) else []
        if not names or len(set(names)) < len(names):
            raise PosterityError(f"{label} needs a list of different levels, such as ['a', 'b'].")
        return names
    values = factor.values.unique()
    if isinstance(values, pd.Categorical):
        ordered = list(values.sort_values())
    else:
        ordered = sorted(values if is_numeric_column(values) else map(format_level, values))
    return list(dict.fromkeys(map(format_level, ordered)))


def compute_term_layout(
    formula: Formula, levels: Mapping[str, Any]
) -> list[list[list[tuple[str, bool]]]]:
    """Return each term's interactions, as (expression, whether it drops a level) pairs."""
    terms = tuple(tuple(f.expr for f in t.factors) if t != INTERCEPT else () for t in formula.terms)
    if not levels:
        return [[[(expression, False) for expression in term]] for term in terms]
    return _compute_full_rank_layout(terms, frozenset(levels))


@lru_cache(maxsize=64)
def _compute_full_rank_layout(
    terms: tuple[tuple[str, ...], ...], categorical: frozenset[str]
) -> list[list[list[tuple[str, bool]]]]:
    """Return formulaic's full-rank layout, computed on placeholder data, main effects first."""
    lookup_terms = [
        Term([Factor(expression, eval_method="lookup") for expression in term])
        if term
        else INTERCEPT
        for term in terms
    ]
    placeholders = {c: ["a", "b"] if c in categorical else [0.0, 1.0] for t in terms for c in t}
    matrix = SimpleFormula(lookup_terms).get_model_matrix(
        pd.DataFrame(placeholders), output="numpy"
    )
    scoped_terms = {item.term: item.scoped_terms for item in matrix.model_spec.structure}
    return [
        [[(f.factor.expr, f.reduced) for f in item.factors] for item in scoped_terms[term]]
        for term in lookup_terms
    ]


def build_coded_factor(
    formula: Formula, expression: str, values: Any, levels: list[str], is_reduced: bool
) -> CodedFactor:
    if not isinstance(values, CategoricalValues) and levels:
        names = [expression] if is_reduced else [f"{expression}[{level}]" for level in levels]
        return CodedFactor(expression, names, is_boolean=True)
    if not isinstance(values, CategoricalValues):
        numbered = [f"{expression}[{k + 1}]" for k in range(values.shape[1])]
        return CodedFactor(
            expression, numbered if len(numbered) > 1 or is_basis(expression) else [expression]
        )
    if len(levels) <= is_reduced:
        return CodedFactor(expression, [], np.empty((len(levels), 0)))
    contrasts, label = values.contrasts or TreatmentContrasts(), formula.aliases.show(expression)
    if not isinstance(contrasts, Contrasts):
        raise PosterityError(f"In {label}, the coding must be Treatment('level') or Sum.")
    try:
        coding = contrasts.get_coding_matrix(levels, is_reduced)
    except ValueError:
        raise PosterityError(
            f"The reference of {label} is not among its levels: {format_list(levels, 30)}."
        ) from None
    pattern = contrasts.get_factor_format(levels, is_reduced)
    names = [pattern.format(name=expression, field=field) for field in coding.columns]
    return CodedFactor(expression, names, coding.to_numpy(dtype=float))
