"""Expands the summands of a formula into terms, each fixed or a random walk."""

import re
from collections.abc import Sequence

from formulaic import SimpleFormula
from formulaic.parser.types import Factor, Term

from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.formula.expressions import ALIAS, Aliases, check_expression, is_column
from posterity.formula.syntax import (
    Brackets,
    Branch,
    Call,
    Kind,
    Node,
    Operand,
    Token,
    find_calls,
    find_function_names,
    format_operands,
    is_empty,
    iterate_nodes,
    parse_syntax,
    replace_nodes,
    split_operands,
    split_summands,
    strip_parentheses,
)

WALK_ORDERS = {"rw1": 1, "rw2": 2}
_TERM_FUNCTIONS = (*WALK_ORDERS, "gp", "offset")
_MISSPELLED_TERM_FUNCTION = re.compile(r"rw\d*|gp|offset", re.IGNORECASE)
INTERCEPT = Term([Factor("1", eval_method=Factor.EvalMethod.LITERAL)])


def has_walk_term(text: str) -> bool:
    return not WALK_ORDERS.keys().isdisjoint(find_function_names(text))


def is_expression_call(node: Node) -> bool:
    """Return whether `node` is a call whose body is an expression. A walk's body holds terms."""
    return isinstance(node, Call) and node.function not in WALK_ORDERS


def has_walk_without_intercept(text: str) -> bool:
    """Return whether a walk in `text` starts or ends by removing the intercept: rw1(0 + g)."""
    for call in find_calls(parse_syntax(text)):
        if call.function in WALK_ORDERS:
            summands = [f"{sign}{node}" for sign, node in split_summands(call.body)]
            is_removed_first = "".join(summands).startswith("0+") or summands[:2] == ["", "-1"]
            if is_removed_first or (summands[-1] in ("+0", "-1") and "(" not in str(call.body)):
                return True
    return False


def build_terms(root: Node, aliases: Aliases) -> dict[Term, int]:
    """Return each term's walk order (0 if fixed): the intercept first, then in source order."""
    walk_terms: list[tuple[Term, int]] = []
    fixed_summands = []
    for sign, node in split_summands(root):
        if isinstance(node, Call) and node.function in WALK_ORDERS and sign != "-":
            order = WALK_ORDERS[node.function]
            walk_terms += [(term, order) for term in _expand_walk(node, aliases)]
        elif sign or not is_empty(node):
            fixed_summands.append(Operand(sign, node))
    fixed_terms = expand_terms(fixed_summands, aliases, has_intercept=True)
    is_intercept_explicit = any(str(node) == "1" for _, node in fixed_summands)
    if not is_intercept_explicit and any(term == INTERCEPT for term, _ in walk_terms):
        fixed_terms = [term for term in fixed_terms if term != INTERCEPT]

    terms = dict.fromkeys(fixed_terms, 0)
    for term, order in walk_terms:
        if term in terms:
            name = "The intercept" if term == INTERCEPT else aliases.show(str(term))
            raise PosterityError(
                f"{name} appears twice in the formula. A walk includes its own initial value, so "
                "write the term once: fixed, or in one walk."
            )
        terms[term] = order
    if not terms:
        raise PosterityError("The formula has no terms. 'y ~ 1' has an intercept alone.")
    ranks = (_rank_terms(root, aliases) if walk_terms else {}) | {INTERCEPT: -1}
    return dict(sorted(terms.items(), key=lambda item: ranks.get(item[0], len(ranks))))


def build_group_terms(effects: str, aliases: Aliases) -> dict[Term, int]:
    """Return the terms of `effects`, the aliased text to the left of a group term's bar."""
    if has_walk_term(effects):
        raise PosterityError("A walk cannot vary by group. Fit the groups apart, with po.fit_many.")
    return build_terms(parse_syntax(effects), aliases)


def _expand_walk(call: Call, aliases: Aliases) -> list[Term]:
    summands = [] if is_empty(call.body) else split_summands(call.body)
    if not (terms := expand_terms(summands, aliases, has_intercept=False)):
        raise PosterityError(f"{aliases.show(str(call))} holds no term. Write rw1(1) or rw1(x).")
    return terms


def _rank_terms(root: Node, aliases: Aliases) -> dict[Term, int]:
    """Return the index of each term of `root`, with its walks read as plain parentheses."""

    def remove_walk_name(node: Node) -> str | None:
        is_function = isinstance(node, Token) and node.kind is Kind.FUNCTION
        return "" if is_function and str(node) in WALK_ORDERS else None

    terms = _expand_with_formulaic(replace_nodes(root, remove_walk_name), aliases)
    return {term: index for index, term in enumerate(terms)}


def expand_terms(summands: Sequence[Operand], aliases: Aliases, has_intercept: bool) -> list[Term]:
    """Return the terms of `1 + summands`, or of `0 + summands` without `has_intercept`."""
    summands = [Operand(sign or "+", node) for sign, node in summands]
    # Most formulas only add columns, and formulaic takes 0.3 ms for each.
    if (columns := _find_added_columns(summands)) is not None:
        terms = [Term([Factor(alias, eval_method=Factor.EvalMethod.LOOKUP)]) for alias in columns]
        return [INTERCEPT] * has_intercept + terms
    for _, node in summands:
        _reject_misplaced_terms(node)
    return _expand_with_formulaic(f"{has_intercept:d} {format_operands(summands)}", aliases)


def _find_added_columns(summands: Sequence[Operand]) -> list[str] | None:
    """Return the distinct aliases of `summands`, or None unless they only add columns."""
    nodes = [n for _, node in summands for _, n in split_operands(strip_parentheses(node), ("+",))]
    if all(sign == "+" for sign, _ in summands) and all(map(is_column, nodes)):
        return list(dict.fromkeys(map(str, nodes)))
    return None


def _reject_misplaced_terms(root: Node) -> None:
    """Raise an error for a walk or group term that is not a summand, or a misspelled term."""
    for call in find_calls(root):
        name = call.function
        if name in WALK_ORDERS:
            raise PosterityError(
                "A walk must be added as a term of its own, as in y ~ z + rw1(1 + x). "
                "Put interactions inside it: rw1(x:z)."
            )
        if name not in _TERM_FUNCTIONS and _MISSPELLED_TERM_FUNCTION.fullmatch(name):
            raise build_unknown_name_error("term", name, _TERM_FUNCTIONS)
    nodes = iterate_nodes(root, _is_expression)
    if any(isinstance(node, Token) and node.text == "|" for node in nodes):
        raise PosterityError(
            "A group term stands in brackets of its own, and is added to the others, as in "
            "y ~ x + (1 + x | g).",
        )


def _is_expression(node: Branch) -> bool:
    # formulaic reads {x + 1} as I(x + 1).
    return isinstance(node, Call) or (isinstance(node, Brackets) and node.opening == "{")


def _expand_with_formulaic(text: str, aliases: Aliases) -> list[Term]:
    """Return the terms of the aliased `text`, with every factor's expression validated."""
    try:
        parsed = SimpleFormula.from_spec(text, ordering="none")
    except Exception as error:  # formulaic's parser raises errors of many types
        reason = aliases.show(str(error).partition("\n")[0])
        raise PosterityError(f"The formula is not valid: {reason}") from None
    if not isinstance(parsed, SimpleFormula):
        raise PosterityError("The formula is not valid: it may hold only one ~.")
    for term in parsed:
        for factor in term.factors if term != INTERCEPT else ():
            if not ALIAS.search(factor.expr):
                raise PosterityError(
                    f"The term {aliases.show(str(term))} has a part that uses no column. "
                    "Wrap arithmetic in I(), as in I(2 * x)."
                )
            check_expression(factor.expr, aliases)
    return list(parsed)
