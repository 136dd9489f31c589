"""The tokenizer and the syntax tree of formula text.

The tree is lossless: `str(node)` is the node's source text. It records structure only. `parser`
gives it meaning, formulaic expands the term operators, and `expressions` validates what a call
computes. No function here recurses on brackets, so deep nesting cannot exhaust the stack.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import lru_cache
from typing import NamedTuple

from posterity.exceptions import PosterityError

STRING_PATTERN = r"""'(?:[^'\\]|\\[\s\S])*'|"(?:[^"\\]|\\[\s\S])*\""""


class Kind(StrEnum):
    STRING = auto()
    QUOTED_NAME = auto()
    NUMBER = auto()
    DOT = auto()
    FUNCTION = auto()
    KEYWORD = auto()
    NAME = auto()
    OPENING = auto()
    CLOSING = auto()
    OPERATOR = auto()


# The first pattern that matches decides the kind.
_TOKEN_PATTERNS = {
    Kind.STRING: STRING_PATTERN,
    Kind.QUOTED_NAME: r"`[^`]+`",
    Kind.NUMBER: r"(?:\d++\.?\d*+|\.\d+)(?:[eE](?:[-+]\d+|\d*))?(?![\w.])",
    Kind.DOT: r"\.(?![\w.])",
    Kind.FUNCTION: r"[\w.]++(?=\s*\()",
    Kind.KEYWORD: r"[\w.]++(?=\s*=(?!=))",
    Kind.NAME: r"[\w.]+",
    Kind.OPENING: r"[(\[{]",
    Kind.CLOSING: r"[)\]}]",
    Kind.OPERATOR: r"\*\*|\S",
}
_TOKEN = re.compile(rf"(\s*)(?:{'|'.join(f'({p})' for p in _TOKEN_PATTERNS.values())})")
_KIND_BY_GROUP = dict(enumerate(_TOKEN_PATTERNS, start=2))
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
# Lowest first. Other operators, such as > and %, occur only inside expressions and rank last.
_PRECEDENCE_LEVELS = (("~",), (",",), ("|",), ("+", "-"), ("*", "/"), (":",), ("**", "^"))
_PRECEDENCE = {symbol: i for i, symbols in enumerate(_PRECEDENCE_LEVELS) for symbol in symbols}


class Token(NamedTuple):
    kind: Kind
    text: str
    whitespace: str = ""
    """The whitespace that precedes `text` in the source."""

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class Branch:
    """A node with children, which are in source order and include its own punctuation."""

    children: tuple[Node, ...]

    def __str__(self) -> str:
        return format_tokens(iterate_tokens(self))


class Operation(Branch):
    """Operands separated by operators of equal precedence: `a + b - c`."""


class Juxtaposition(Branch):
    """Nodes with no operator between them. It is empty for a missing operand, as in `-1`."""


class Brackets(Branch):
    """`(body)`, `[body]` or `{body}`."""

    @property
    def opening(self) -> str:
        return str(self.children[0])

    @property
    def body(self) -> Node:
        return self.children[1]


class Call(Branch):
    """`function(body)`."""

    @property
    def function(self) -> str:
        return str(self.children[0])

    @property
    def body(self) -> Node:
        return self.children[2]


type Node = Token | Branch


class Operand(NamedTuple):
    operator: str
    """The operator that precedes `node`; empty for the first operand."""
    node: Node


@lru_cache(maxsize=256)
def tokenize(text: str) -> tuple[Token, ...]:
    """Return the tokens of `text`. Every character is accepted; an unknown one is an operator."""
    return tuple(
        Token(_KIND_BY_GROUP[group], match[group], match[1])
        for match in _TOKEN.finditer(text.rstrip())
        if (group := match.lastindex)
    )


def format_tokens(tokens: Iterable[Token]) -> str:
    return "".join(token.whitespace + token.text for token in tokens).lstrip()


def find_function_names(text: str) -> list[str]:
    """Return the name of each function that `text` calls, in source order."""
    return [token.text for token in tokenize(text) if token.kind is Kind.FUNCTION]


@lru_cache(maxsize=256)
def parse_syntax(text: str) -> Node:
    """Return the syntax tree of `text`. Unmatched brackets are the only error."""
    stack: list[list[Node]] = [[]]
    for token in tokenize(text):
        if token.kind is Kind.OPENING:
            stack.append([token])
        elif token.kind is not Kind.CLOSING:
            stack[-1].append(token)
        elif len(stack) > 1 and _CLOSING_BRACKETS[str(stack[-1][0])] == token.text:
            opening, *nodes = stack.pop()
            children, siblings = (opening, _parse_operators(nodes), token), stack[-1]
            if siblings and is_token(siblings[-1], Kind.FUNCTION):
                siblings[-1] = Call((siblings[-1], *children))
            else:
                siblings.append(Brackets(children))
        else:
            raise _build_bracket_error(text, token)
    if len(stack) > 1:
        raise _build_bracket_error(text, stack[-1][0])
    return _parse_operators(stack[0])


def _build_bracket_error(text: str, bracket: Node) -> PosterityError:
    return PosterityError(
        f"The formula {text!r} is not valid: it has an unmatched {str(bracket)!r}. It needs "
        "matching brackets, and backticks around a column name that contains one."
    )


def _parse_operators(nodes: Sequence[Node]) -> Node:
    """Return the tree of `nodes`, in which brackets and calls are already single nodes."""
    if len(nodes) == 1 and not is_token(nodes[0], Kind.OPERATOR):
        return nodes[0]
    precedences = {
        index: _PRECEDENCE.get(str(node), len(_PRECEDENCE_LEVELS))
        for index, node in enumerate(nodes)
        if is_token(node, Kind.OPERATOR)
    }
    if not precedences:
        return Juxtaposition(tuple(nodes))
    lowest, start = min(precedences.values()), 0
    children: list[Node] = []
    for index, precedence in precedences.items():
        if precedence == lowest:
            children += [_parse_operators(nodes[start:index]), nodes[index]]
            start = index + 1
    return Operation((*children, _parse_operators(nodes[start:])))


def is_token(node: Node, *kinds: Kind) -> bool:
    return isinstance(node, Token) and node.kind in kinds


def is_empty(node: Node) -> bool:
    return isinstance(node, Juxtaposition) and not node.children


def get_call_body(node: Node, function: str) -> Node | None:
    """Return the body of `node` if it is a call of `function`."""
    return node.body if isinstance(node, Call) and node.function == function else None


def strip_parentheses(node: Node) -> Node:
    """Return `node` without one pair of enclosing parentheses, if it has them."""
    return node.body if isinstance(node, Brackets) and node.opening == "(" else node


def split_operands(node: Node, operators: Collection[str] | None = None) -> list[Operand]:
    """Return the operands that `operators` separate, outside brackets. None means any operator.

    A node that is not an operation of these operators alone is its own single operand.
    """
    if not isinstance(node, Operation):
        return [Operand("", node)]
    symbols = [str(operator) for operator in node.children[1::2]]
    if operators is not None and any(symbol not in operators for symbol in symbols):
        return [Operand("", node)]
    operands = []
    for symbol, child in zip(["", *symbols], node.children[::2], strict=True):
        first, *rest = split_operands(child, operators)
        operands += [Operand(symbol, first.node), *rest]
    return operands


def split_summands(node: Node) -> list[Operand]:
    return split_operands(node, ("+", "-"))


def format_operands(operands: Iterable[Operand]) -> str:
    return " ".join(f"{operator} {node}" for operator, node in operands).strip()


def iterate_nodes(root: Node, is_leaf: Callable[[Branch], bool] | None = None) -> Iterator[Node]:
    """Yield `root` and its descendants in pre-order, without the children of an `is_leaf` node."""
    stack = [root]
    while stack:
        yield (node := stack.pop())
        if isinstance(node, Branch) and not (is_leaf and is_leaf(node)):
            stack += reversed(node.children)


def iterate_tokens(root: Node) -> Iterator[Token]:
    return (node for node in iterate_nodes(root) if isinstance(node, Token))


def find_calls(root: Node) -> list[Call]:
    return [node for node in iterate_nodes(root) if isinstance(node, Call)]


def replace_nodes(root: Node, get_replacement: Callable[[Node], str | None]) -> str:
    """Return the text of `root` with each node's replacement, if any, substituted for it."""
    parts, stack = [], [root]
    while stack:
        if (replacement := get_replacement(node := stack.pop())) is not None:
            first = node if isinstance(node, Token) else next(iterate_tokens(node))
            parts += [first.whitespace, replacement]
        elif isinstance(node, Token):
            parts += [node.whitespace, node.text]
        else:
            stack += reversed(node.children)
    return "".join(parts).lstrip()
