"""Evaluates a validated expression by walking its Python syntax tree.

Numbers are scalars or floats of shape (rows, columns), so that a power cannot overflow an integer
and a basis broadcasts against a column. Text stays a pandas Series.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd
from formulaic.transforms import TRANSFORMS

from posterity.exceptions import PosterityError
from posterity.formula.expressions import (
    CONTRASTS,
    ELEMENTWISE,
    OPERATORS,
    Aliases,
    get_function_name,
)
from posterity.formula.transforms import BASES, COUNT_COLUMN, STATEFUL_TRANSFORMS, TransformState
from posterity.io.category_codes import format_level, require_distinct_codes
from posterity.io.columns import require_finite, to_numbers

_LOGICAL_OPERATORS = (ast.BitAnd, ast.BitOr, ast.Invert)


@dataclass(frozen=True, eq=False)
class CategoricalValues:
    """A factor's value in each row, with the contrasts and levels that `C()` declared."""

    values: pd.Series
    contrasts: Any = None
    levels: list[Any] | None = None


@dataclass(frozen=True, eq=False)
class ExpressionEvaluator:
    """Evaluates aliased expressions on `rows`."""

    aliases: Aliases
    rows: pd.DataFrame
    is_text: Callable[[str], bool]
    states: dict[str, TransformState]
    """Keyed by the call's text with column names. A call without a state is fitted to `rows`."""

    def __call__(self, expression: str) -> np.ndarray | CategoricalValues:
        try:
            with np.errstate(all="ignore"):
                value = self._evaluate_node(_parse_expression(expression))
                if isinstance(value, pd.Series):
                    return CategoricalValues(value)
                if isinstance(value, CategoricalValues):
                    return value
                is_logical = np.asarray(value).dtype == bool
                return self._broadcast_to_rows(value if is_logical else _to_numeric(value))
        except PosterityError:
            raise
        except (TypeError, ValueError, ArithmeticError, LookupError) as error:
            raise PosterityError(
                f"The formula cannot compute {self.aliases.show(expression)}: {error}"
            ) from None

    def _broadcast_to_rows(self, value: Any) -> np.ndarray:
        return value if np.ndim(value) else np.full((len(self.rows), 1), value)

    def _evaluate_node(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.Attribute():
                return np.pi
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return [self._evaluate_node(item) for item in items]
            case ast.Name(id=name) if name in CONTRASTS:
                return _build_contrasts(name)
            case ast.Name(id=alias):
                column = self.rows[name := self.aliases.get_column_name(alias)]
                return column if self.is_text(name) else _to_float_array(column)[:, None]
            case ast.UnaryOp(op=operator, operand=operand):
                return _apply_operator(operator, self._evaluate_node(operand))
            case ast.BinOp(left=left, op=operator, right=right):
                return _apply_operator(
                    operator, self._evaluate_node(left), self._evaluate_node(right)
                )
            case ast.Compare(left=left, ops=[operator], comparators=[right]):
                return self._evaluate_comparison(operator, left, right)
        assert isinstance(node, ast.Call)
        return self._evaluate_call(node)

    def _evaluate_comparison(self, operator: ast.cmpop, *nodes: ast.expr) -> Any:
        sides = [self._evaluate_node(node) for node in nodes]
        if not any(isinstance(side, pd.Series) for side in sides):
            return OPERATORS[type(operator)](*map(self._require_not_nan, sides, nodes, strict=True))
        if not isinstance(operator, ast.Eq | ast.NotEq):
            raise TypeError("text has no order. Compare it with == or !=.")
        return OPERATORS[type(operator)](*map(_to_level_names, sides))

    def _require_not_nan(self, value: Any, node: ast.expr) -> Any:
        """Return `value` as numbers, rejecting a NaN that a comparison or `where` would hide."""
        numbers = _to_numeric(value)
        return self._require_finite(numbers, node) if np.isnan(numbers).any() else numbers

    def _require_finite(self, numbers: Any, node: ast.expr) -> np.ndarray:
        numbers = self._broadcast_to_rows(numbers)
        require_finite(numbers.sum(axis=1), self.aliases.show(ast.unparse(node)), self.rows.index)
        return numbers

    def _evaluate_call(self, call: ast.Call) -> Any:
        name = get_function_name(call)
        arguments = [self._evaluate_node(argument) for argument in call.args[1:]]
        options = {
            str(keyword.arg): self._evaluate_node(keyword.value) for keyword in call.keywords
        }
        if name == "C":
            return CategoricalValues(
                self._evaluate_categorical(call.args[0]), *arguments, **options
            )
        if name in CONTRASTS:
            return _build_contrasts(name, *map(self._evaluate_node, call.args), **options)
        first = self._evaluate_node(call.args[0])
        if name in ELEMENTWISE:
            return ELEMENTWISE[name](*map(_to_numeric, (first, *arguments)))
        if name == "I":
            return first
        if name == "where":
            return self._evaluate_where(
                self._broadcast_to_rows(self._require_not_nan(first, call.args[0])), *arguments
            )
        state = self.states.setdefault(self.aliases.show(ast.unparse(call)), {})
        values = self._require_finite(_to_numeric(first), call.args[0])
        if not state and COUNT_COLUMN in self.rows:
            counts = self.rows[COUNT_COLUMN].to_numpy(float)
            STATEFUL_TRANSFORMS[name](
                state, counts[counts > 0], values[counts > 0], *arguments, **options
            )
        return STATEFUL_TRANSFORMS[name](state, None, values, *arguments, **options)

    def _evaluate_where(self, condition: np.ndarray, *choices: Any) -> Any:
        if not any(isinstance(choice, str | pd.Series) for choice in choices):
            return np.where(condition, *map(_to_numeric, choices))
        return pd.Series(np.where(condition, *map(_to_level_names, choices)).squeeze(axis=1))

    def _evaluate_categorical(self, node: ast.expr) -> pd.Series:
        if isinstance(node, ast.Name):
            # Large integers would collide as floats.
            require_distinct_codes(column := self.rows[self.aliases.get_column_name(node.id)])
            return column
        values = self._evaluate_node(node)
        if isinstance(values, pd.Series):
            return values
        return pd.Series(self._require_finite(values, node).squeeze(axis=1))


def is_basis(expression: str) -> bool:
    node = _parse_expression(expression)
    return isinstance(node, ast.Call) and get_function_name(node) in BASES


@lru_cache(maxsize=8192)
def _parse_expression(expression: str) -> ast.expr:
    return ast.parse(expression, mode="eval").body


def _to_float_array(column: pd.Series) -> np.ndarray:
    """`as_numbers` as an array, without building a Series if `column` is finite."""
    values = column.to_numpy()
    if values.dtype.kind in "biuf" and np.isfinite(values).all():
        return values.astype(float, copy=False)
    return to_numbers(column).to_numpy()


def _to_numeric(value: Any) -> Any:
    if isinstance(value, pd.Series):
        to_numbers(value)  # names the cell that is not a number, if there is one
    if isinstance(value, pd.Series | str) or value is None:
        raise TypeError("text and numbers do not mix. Compare text with text, as in g == 'a'.")
    return np.asarray(value, dtype=float)


def _to_level_names(value: Any) -> np.ndarray:
    codes, distinct = pd.factorize(value if isinstance(value, pd.Series) else np.ravel(value))
    return np.array([format_level(value) for value in distinct], dtype=object)[codes, None]


def _apply_operator(operator: ast.AST, *operands: Any) -> Any:
    if not isinstance(operator, _LOGICAL_OPERATORS):
        operands = tuple(map(_to_numeric, operands))
    elif any(np.asarray(operand).dtype != bool for operand in operands):
        raise TypeError("&, | and ~ take comparisons, each in brackets, as in (x > 1) & (z == 1).")
    return OPERATORS[type(operator)](*operands)


def _build_contrasts(name: str, *reference: Any, **keywords: Any) -> Any:
    return TRANSFORMS[name](
        *map(format_level, reference),
        **{key: format_level(value) for key, value in keywords.items()},
    )
