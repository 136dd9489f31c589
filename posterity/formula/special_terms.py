"""Terms that formulaic cannot parse and that have no fixed coefficient: group terms and gp."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from posterity.exceptions import PosterityError
from posterity.formula.expressions import Aliases, is_column
from posterity.formula.gp_term import parse_gp
from posterity.formula.syntax import (
    Node,
    Operand,
    find_calls,
    get_call_body,
    is_empty,
    split_operands,
    strip_parentheses,
)


@dataclass(frozen=True)
class SpecialTerm:
    kind: str
    """Its key in `_TERM_PARSERS`, and in the table of models that accept it."""
    expressions: tuple[str, ...]
    """The aliased expressions that it evaluates on a row."""
    term: Any
    """A `GroupTerm` or a `GPTerm`."""


@dataclass(frozen=True)
class GroupTerm:
    """`(effects | factors)`, as aliased text."""

    effects: str
    factors: tuple[str, ...]
    is_correlated: bool


def _parse_group_terms(node: Node, aliases: Aliases) -> list[SpecialTerm]:
    """Return one term for each nesting level of `node`: (1 | g/h) is (1 | g) + (1 | g:h)."""
    body = strip_parentheses(node)
    sides = [side for _, side in split_operands(body, ("|",))]
    if body is node or len(sides) < 2:
        return []
    # The bars of || have an empty operand between them.
    effects, *between, grouping = sides
    operands = split_operands(grouping, ("/", ":"))
    columns = [get_call_body(factor, "C") or factor for _, factor in operands]
    factors = tuple(map(str, columns))
    has_valid_factors = all(map(is_column, columns)) and len(set(factors)) == len(factors)
    has_valid_bars = len(between) <= 1 and all(map(is_empty, between))
    if is_empty(effects) or not has_valid_bars or not has_valid_factors:
        raise PosterityError(
            f"Cannot read the group term {aliases.show(str(node))}. Write (1 | g) or "
            "(1 + x | g), where g is a column, g:h for each pair, or g/h for h within g. Add terms "
            "to cross them: (1 | g) + (1 | h)."
        )
    ends = [index for index, (operator, _) in enumerate(operands) if operator == "/"]
    terms = (GroupTerm(str(effects), factors[:end], not between) for end in [*ends, len(factors)])
    return [SpecialTerm("group", (term.effects, *term.factors), term) for term in terms]


def _parse_gp_term(node: Node, aliases: Aliases) -> list[SpecialTerm]:
    if (arguments := get_call_body(node, "gp")) is None:
        return []
    term = parse_gp(str(arguments), aliases)
    return [SpecialTerm("gp", term.coordinates, term)]


_TERM_PARSERS: dict[str, Callable[[Node, Aliases], list[SpecialTerm]]] = {
    "group": _parse_group_terms,
    "gp": _parse_gp_term,
}
"""Each returns the terms of one summand, or none if the summand is not of its kind."""


def extract_special_terms(
    summands: Sequence[Operand], aliases: Aliases
) -> tuple[list[Operand], tuple[SpecialTerm, ...]]:
    """Return the `summands` that are not special terms, and the special terms."""
    remaining, specials = [], []
    for sign, node in summands:
        terms = [term for parse in _TERM_PARSERS.values() for term in parse(node, aliases)]
        if terms and sign == "-":
            raise PosterityError(
                f"The term {aliases.show(str(node))} can only be added. Leave it out."
            )
        specials += terms
        if not terms:
            remaining.append(Operand(sign, node))
    for call in (call for _, node in remaining for call in find_calls(node)):
        if call.function in _TERM_PARSERS:
            raise PosterityError(f"{call.function}(...) must be added as a term of its own.")
    return remaining, tuple(specials)
