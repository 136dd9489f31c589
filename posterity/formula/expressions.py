"""Column aliases, and validation of the expressions in a formula.

Column names are replaced by aliases. An expression is accepted only if its Python syntax tree holds
nothing but aliases, literals, arithmetic and the functions listed here. It is never run as Python:
`evaluator` walks the tree.
"""

import ast
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from posterity.exceptions import PosterityError, build_unknown_name_error, format_list
from posterity.formula.syntax import STRING_PATTERN, Kind, Node, Token, format_tokens, tokenize
from posterity.formula.transforms import STATEFUL_TRANSFORMS

ALIAS = re.compile(r"__column(\d+)__")
_ALIAS_OR_STRING = re.compile(rf"{ALIAS.pattern}|{STRING_PATTERN}")
_MAX_DEPTH = 100

ELEMENTWISE: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "square", "abs", "sign"),
        *("sin", "cos", "tan", "tanh", "floor", "ceil", "minimum", "maximum"),
    )
}
_ROW_WISE_ARITY = {**{name: ufunc.nin for name, ufunc in ELEMENTWISE.items()}, "where": 3, "I": 1}
"""The argument count of each function whose result depends on one row alone."""
CONTRASTS = ("Treatment", "Sum")
FUNCTIONS = (*_ROW_WISE_ARITY, *STATEFUL_TRANSFORMS, "C", *CONTRASTS)
_RESERVED_WORDS = ("True", "False", "None", "np.pi", *CONTRASTS)
OPERATORS: dict[type, Any] = {
    **{ast.Add: np.add, ast.Sub: np.subtract, ast.Mult: np.multiply, ast.Div: np.divide},
    **{ast.Pow: np.power, ast.Mod: np.mod, ast.FloorDiv: np.floor_divide},
    **{ast.USub: np.negative, ast.UAdd: np.positive},
    **{ast.BitAnd: np.logical_and, ast.BitOr: np.logical_or, ast.Invert: np.logical_not},
    **{ast.Eq: np.equal, ast.NotEq: np.not_equal, ast.Lt: np.less, ast.LtE: np.less_equal},
    **{ast.Gt: np.greater, ast.GtE: np.greater_equal},
}


@dataclass(frozen=True)
class Aliases:
    """Maps a table's column names, which may be any text, to Python identifiers and back."""

    names: tuple[str, ...]
    derived: frozenset[str] = frozenset()
    """The names of derived columns, such as lag(x, 1), which are not in the table."""

    @cached_property
    def _column_indices(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(name, []).append(index)
        return indices

    def get_alias(self, name: str) -> str:
        if name not in self._column_indices:
            raise build_unknown_name_error(
                "column", name, (n for n in self.names if n not in self.derived)
            )
        if len(self._column_indices[name]) > 1:
            raise PosterityError(f"Several columns are called {name!r}. Rename all but one.")
        return f"__column{self._column_indices[name][0]}__"

    def get_column_name(self, alias: str) -> str:
        return ALIAS.sub(self._get_matched_name, alias)

    def replace_names(self, text: str) -> str:
        """Return `text` with an alias in place of each column name, and `**` in place of `^`."""
        return format_tokens(
            Token(token.kind, self._replace_token(token, text), token.whitespace)
            for token in tokenize(text)
        )

    def _replace_token(self, token: Token, formula: str) -> str:
        text = token.text
        match token.kind:
            case Kind.QUOTED_NAME:
                return self.get_alias(text[1:-1])
            case Kind.NAME if text in self._column_indices:
                return self.get_alias(text)
            case Kind.NAME if text not in _RESERVED_WORDS:
                self._reject_unquoted_name(text, formula)
                return self.get_alias(text)
            case Kind.FUNCTION | Kind.KEYWORD if ALIAS.search(text):
                raise build_unknown_name_error("function", text, FUNCTIONS)
            case Kind.STRING if re.search(r"\\\w", text.replace("\\\\", "")):
                raise PosterityError(
                    f"The string {text} in the formula has an escape sequence. "
                    "Write each backslash twice."
                )
            case Kind.OPERATOR if text == "^":
                return "**"
        return text

    def _reject_unquoted_name(self, word: str, formula: str) -> None:
        """Raise an error if `word` is part of a column name that lacks backticks in `formula`."""
        for name in self.names:
            is_unquoted = name in formula and f"`{name}`" not in formula
            if is_unquoted and name not in self.derived and word in re.findall(r"[\w.]+", name):
                raise PosterityError(f"Put the column name {name!r} in backticks: `{name}`.")

    def show(self, text: str, is_reserved: Callable[[str], bool] = lambda name: False) -> str:
        """Return `text` with column names for aliases, in backticks where they are ambiguous."""

        def restore_name(match: re.Match[str]) -> str:
            name = self._get_matched_name(match)
            if name in self.derived:
                return name
            before, after = text[: match.start()][-1:], text[match.end() :][:1]
            is_whole_factor = before in ("", ":") and after in ("", ":", "[")
            is_bare = name.isidentifier() or (is_whole_factor and not re.search(r"[:\[]", name))
            return name if is_bare and not (is_whole_factor and is_reserved(name)) else f"`{name}`"

        return ALIAS.sub(restore_name, text)

    def find_columns(self, texts: Iterable[str]) -> list[str]:
        """Return the columns that the aliased `texts` use, in order of appearance."""
        matches = _ALIAS_OR_STRING.finditer(" ".join(texts))
        return list(dict.fromkeys(self._get_matched_name(match) for match in matches if match[1]))

    def _get_matched_name(self, match: re.Match[str]) -> str:
        index = int(match.group(1))
        return self.names[index] if index < len(self.names) else match.group()


def is_column(node: Node) -> bool:
    """Return whether `node` is the alias of a column."""
    return isinstance(node, Token) and ALIAS.fullmatch(node.text) is not None


def get_function_name(call: ast.Call) -> str:
    """Return the name of the called function, without the `np.` of a listed NumPy function."""
    name = ast.unparse(call.func)
    return name[3:] if name.startswith("np.") and name[3:] in (*ELEMENTWISE, "where") else name


def check_expression(expression: str, aliases: Aliases) -> None:
    """Raise an error unless the aliased `expression` only applies listed functions to columns."""

    def build_error(reason: str) -> PosterityError:
        return PosterityError(f"The formula cannot compute {aliases.show(expression)}: {reason}")

    def check_node(node: ast.AST, depth: int) -> None:
        if depth > _MAX_DEPTH:
            raise build_error(f"it is nested over {_MAX_DEPTH} deep. Compute it as a column first.")
        for child in get_children(node, is_root=not depth):
            check_node(child, depth + 1)

    def get_children(node: ast.AST, is_root: bool) -> list[ast.expr]:
        match node:
            case ast.Constant(value=int() | float() | str() | None):
                return []
            case ast.Name(id=name) if ALIAS.fullmatch(name):
                return []
            case ast.Attribute(value=ast.Name(id="np"), attr="pi"):
                return []
            case ast.UnaryOp(op=operator, operand=operand) if type(operator) in OPERATORS:
                return [operand]
            case (
                ast.BinOp(left=left, op=operator, right=right)
                | ast.Compare(left=left, ops=[operator], comparators=[right])
            ) if type(operator) in OPERATORS:
                return [left, right]
            case ast.Call():
                return get_arguments(node, is_root)
        raise build_error(
            "a term may hold only columns, numbers, arithmetic, single comparisons and listed "
            "functions. Compute it as a column of the table first."
        )

    def get_arguments(call: ast.Call, is_root: bool) -> list[ast.expr]:
        name = get_function_name(call)
        if name not in FUNCTIONS:
            raise build_error(
                f"{aliases.show(name)}() is not a listed function. Use "
                f"{format_list(FUNCTIONS, 99)}, or compute it as a column of the table first."
            )
        if name in _ROW_WISE_ARITY:
            if len(call.args) != _ROW_WISE_ARITY[name] or call.keywords:
                raise build_error(
                    f"{name}() takes {_ROW_WISE_ARITY[name]} argument(s), without names."
                )
            return call.args
        if name in CONTRASTS or (name == "C" and not is_root):
            raise build_error("a factor is a whole term, such as C(g) or C(g, Treatment('b')).")
        if not call.args or not ALIAS.search(ast.unparse(call.args[0])):
            raise build_error(f"{name}() takes a column first, without a name.")
        if any((keyword.arg or "_").startswith("_") for keyword in call.keywords):
            raise build_error(f"{name}() has no such argument.")
        options = [*call.args[1:], *(keyword.value for keyword in call.keywords)]
        # Options are fixed at fit time, so they cannot depend on a column of new rows.
        if any(ALIAS.search(ast.unparse(option)) for option in options):
            raise build_error(f"only the first argument of {name}() may use a column.")
        return [
            call.args[0],
            *(item for option in options for item in get_option_items(option, name == "C")),
        ]

    def get_option_items(option: ast.expr, takes_contrasts: bool) -> list[ast.expr]:
        match option:
            case ast.List(elts=elements) | ast.Tuple(elts=elements):
                return elements
            case ast.Name(id=name) if takes_contrasts and name in CONTRASTS:
                return []
            case ast.Call(func=ast.Name(id=name)) if takes_contrasts and name in CONTRASTS:
                return [*option.args, *(keyword.value for keyword in option.keywords)]
        return [option]

    try:
        check_node(ast.parse(expression, mode="eval").body, 0)
    except SyntaxError, RecursionError, MemoryError:
        raise build_error("it is not a valid expression.") from None


def find_called_functions(expression: str) -> list[str]:
    """Return the names of the functions that the validated `expression` calls."""
    nodes = ast.walk(ast.parse(expression, mode="eval")) if "(" in expression else ()
    return [get_function_name(node) for node in nodes if isinstance(node, ast.Call)]


def check_row_wise(expression: str, aliases: Aliases, allowed: tuple[str, ...] = ()) -> None:
    """As `check_expression`, but also reject stateful transforms that are not `allowed`."""
    check_expression(expression, aliases)
    for name in find_called_functions(expression):
        if name not in _ROW_WISE_ARITY and name not in allowed:
            raise PosterityError(
                f"{aliases.show(expression)} depends on the other rows, through {name}(). "
                "Compute it as a column of the table first."
            )
