"""Rejects arithmetic among a formula's terms, which the formula language would silently ignore."""

from collections import Counter
from collections.abc import Iterator
from itertools import pairwise

from posterity.exceptions import PosterityError
from posterity.formula.expressions import Aliases, is_column
from posterity.formula.syntax import (
    Call,
    Kind,
    Node,
    Operand,
    Operation,
    Token,
    is_token,
    iterate_nodes,
    iterate_tokens,
    split_operands,
    strip_parentheses,
)
from posterity.formula.terms import is_expression_call


def reject_term_arithmetic(terms: Node, aliases: Aliases) -> None:
    """Raise an error for x^2, x:x, x - 5 or x - z in the aliased `terms`: each equals x."""
    nodes = list(iterate_nodes(terms, is_expression_call))
    # Subtraction may remove a column from the dot, or from other terms that name it.
    has_dot = any(is_token(node, Kind.DOT) for node in nodes)
    counts = Counter(str(node) for node in nodes if is_column(node))
    unremovable = set() if has_dot else {alias for alias, count in counts.items() if count == 1}
    subtrahend = None
    for left, operator, right in _iterate_operators(nodes):
        if right.operator == "-" and _is_single_factor(left.node) and is_column(right.node):
            # In x - z - w, z - w is not a difference.
            if left.node is subtrahend:
                continue
            subtrahend = right.node
        if problem := _find_problem(left, right, unremovable):
            spacing = next(iterate_tokens(right.node)).whitespace
            source = f"{left.node}{operator.whitespace}{operator}{spacing}{right.node}"
            expression = aliases.show(source)
            raise PosterityError(
                f"Among a formula's terms, {expression} {problem}. "
                f"For arithmetic, write I({expression})."
            )


def _iterate_operators(nodes: list[Node]) -> Iterator[tuple[Operand, Token, Operand]]:
    """Yield each operator in the pre-ordered `nodes`, with the operands adjacent to it."""
    nested: set[Node] = set()
    for node in nodes:
        if not isinstance(node, Operation):
            continue
        nested.update(child for child in node.children if isinstance(child, Operation))
        if node not in nested:
            leaves = iterate_nodes(node, lambda branch: not isinstance(branch, Operation))
            operators = (n for n in leaves if isinstance(n, Token) and n.kind is Kind.OPERATOR)
            for operator, pair in zip(operators, pairwise(split_operands(node)), strict=True):
                yield pair[0], operator, pair[1]


def _find_problem(left: Operand, right: Operand, unremovable: set[str]) -> str | None:
    """Return why the operator between `left` and `right` would have no effect, if so."""
    is_number = is_token(right.node, Kind.NUMBER, Kind.DOT)
    match right.operator:
        case "**" if is_number and _is_single_factor(strip_parentheses(left.node)):
            return "is not a power"
        case ":" | "*" if _is_first_factor(left) and str(left.node) == str(right.node):
            return "is not a square"
        case "-" if _is_single_factor(left.node):
            text = str(right.node)
            if (is_number and text not in ("0", "1")) or text in unremovable:
                return "subtracts nothing"
    return None


def _is_single_factor(node: Node) -> bool:
    return is_column(node) or (isinstance(node, Call) and is_expression_call(node))


def _is_first_factor(operand: Operand) -> bool:
    """Return whether `operand` is a column not attached to an earlier factor, as x is in z:x."""
    node = operand.node
    if not isinstance(node, Token) or not is_column(node):
        return False
    return operand.operator not in (":", "*", "/", "**") or bool(node.whitespace)
