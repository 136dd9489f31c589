"""Parses formula text into a response, terms, offsets and trials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from formulaic.parser.types import Term

from posterity.exceptions import PosterityError
from posterity.formula.arithmetic import reject_term_arithmetic
from posterity.formula.calendar_terms import CalendarTerm, expand_calendar_terms
from posterity.formula.expressions import Aliases, check_row_wise, is_column
from posterity.formula.special_terms import SpecialTerm, extract_special_terms
from posterity.formula.syntax import (
    Call,
    Kind,
    Node,
    Operand,
    Operation,
    find_calls,
    format_operands,
    get_call_body,
    is_empty,
    is_token,
    iterate_tokens,
    parse_syntax,
    replace_nodes,
    split_operands,
    split_summands,
)
from posterity.formula.terms import build_terms, expand_terms
from posterity.formula.time.index import TimeIndex

# How other packages write a binomial response.
_BINOMIAL_RESPONSE_FUNCTIONS = ("cbind", "c", "p", "prop", "proportion")


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Its expressions hold aliases instead of column names."""

    text: str
    aliases: Aliases
    response: str
    terms: Mapping[Term, int]
    """Each term's walk order (0 if fixed), in source order, with the intercept first."""
    offsets: tuple[str, ...]
    trials: str | None
    calendar: tuple[CalendarTerm, ...]
    specials: tuple[SpecialTerm, ...] = ()

    @property
    def is_dynamic(self) -> bool:
        return any(self.terms.values())

    @property
    def response_columns(self) -> list[str]:
        return self.aliases.find_columns([self.response])

    @property
    def factors(self) -> list[str]:
        return [factor.expr for term in self.terms for factor in term.factors]

    @property
    def special_expressions(self) -> list[str]:
        return [expression for special in self.specials for expression in special.expressions]

    @property
    def predictor_columns(self) -> list[str]:
        """The columns that the design matrix is computed from, derived columns included."""
        return self.aliases.find_columns(self.factors)

    @property
    def current_columns(self) -> list[str]:
        """The table's columns that are required to predict a row."""
        expressions = [*self.factors, *self.offsets, self.trials or "", *self.special_expressions]
        names = self.aliases.find_columns(expressions)
        return [name for name in names if name not in self.aliases.derived]

    @property
    def lagged_columns(self) -> list[str]:
        return [term.source for term in self.calendar if term.source is not None]


def parse_formula(
    text: object,
    columns: Sequence[str],
    time: str | None = None,
    time_index: TimeIndex | None = None,
    weights: str | None = None,
) -> Formula:
    """Parse `text` and validate it against the table's `columns`. Nothing is evaluated."""
    if not isinstance(text, str) or "~" not in text:
        raise PosterityError(f"A formula is text such as 'y ~ x', but got {text!r}.")
    root = parse_syntax(text)
    expanded, calendar = text, tuple[CalendarTerm, ...]()
    if time_index:
        is_local = time_index.encoding.follows_local_clock
        expanded, calendar = expand_calendar_terms(root, columns, time_index.frequency, is_local)
    derived = tuple(name for term in calendar for name in term.columns)
    formula = _parse_expanded(text, expanded, (*columns, *derived), derived, time, weights)
    if not calendar:
        return formula
    formula = replace(formula, calendar=calendar)
    if formula.lagged_columns and time is None:
        raise PosterityError("lag needs time= (--time), the column that puts the rows in order.")
    if {*formula.lagged_columns, *derived} & set(formula.response_columns):
        raise PosterityError(
            "A lag or a calendar term may not involve the response, since forecasts could not be "
            "made from it. To carry the level from one step to the next, add rw1(1)."
        )
    return formula


@lru_cache(maxsize=64)  # folds, groups and updates parse one formula many times
def _parse_expanded(
    text: str,
    expanded: str,
    names: tuple[str, ...],
    derived: tuple[str, ...],
    time: str | None,
    weights: str | None,
) -> Formula:
    """Parse `expanded`, which is `text` with `derived` columns in place of its calendar terms."""
    aliases = Aliases(names, frozenset(derived))
    root = parse_syntax(aliases.replace_names(expanded))
    sides = [side for _, side in split_operands(root, ("~",))]
    if len(sides) != 2 or any(map(is_empty, sides)):
        raise PosterityError(
            f"The formula {text!r} needs one ~, with the response on its left and terms on its "
            "right, and matching brackets. 'y ~ 1' has an intercept alone."
        )
    left, trials = _extract_trials(sides[0], aliases)
    reject_term_arithmetic(sides[1], aliases)
    summands, offsets = _extract_offsets(split_summands(sides[1]), aliases)
    summands, specials = extract_special_terms(summands, aliases)
    response = _parse_response(left, aliases)
    expressions = [expression for special in specials for expression in special.expressions]
    if response in expressions:
        raise PosterityError(
            f"The response {aliases.show(response)} is also on the right. Remove it."
        )
    used_columns = aliases.find_columns([response, trials or "", *offsets, *expressions])
    right = _expand_dot(summands, aliases, {*used_columns, time, weights, *derived})
    terms = build_terms(right, aliases)
    if any(factor.expr == response for term in terms for factor in term.factors):
        raise PosterityError(
            f"The response {aliases.show(response)} is also a predictor. Remove it from the right."
        )
    return Formula(text, aliases, response, terms, offsets, trials, (), specials)


def _extract_trials(left: Node, aliases: Aliases) -> tuple[Node, str | None]:
    """Return the response of `response | trials(n)`, and the expression `n` if there is one."""
    response, *rest = (node for _, node in split_operands(left, ("|",)))
    if not rest:
        return response, None
    if len(rest) > 1 or (trials := _parse_argument(rest[0], "trials", aliases)) is None:
        raise PosterityError("After the response, | takes only trials, as in wins | trials(n) ~ x.")
    return response, trials


def _extract_offsets(
    summands: Sequence[Operand], aliases: Aliases
) -> tuple[list[Operand], tuple[str, ...]]:
    """Return the `summands` that are not offsets, and the signed expression of each offset."""
    remaining, offsets = [], []
    for sign, node in summands:
        if (expression := _parse_argument(node, "offset", aliases)) is None:
            remaining.append(Operand(sign, node))
        else:
            offsets.append(f"-({expression})" if sign == "-" else expression)
    if any(call.function == "offset" for _, node in remaining for call in find_calls(node)):
        raise PosterityError("An offset is added as a term of its own: y ~ x + offset(log(t)).")
    return remaining, tuple(offsets)


def _parse_argument(node: Node, function: str, aliases: Aliases) -> str | None:
    """Return the validated row-wise expression if `node` is `function(expression)`."""
    body = get_call_body(node, function)
    if body is None or is_empty(body):
        return None
    check_row_wise(str(body), aliases)
    return str(body)


def _expand_dot(summands: Sequence[Operand], aliases: Aliases, excluded: set[str | None]) -> Node:
    """Return the sum of `summands`, with each dot replaced by all columns but the `excluded`."""

    def replace_dot(node: Node) -> str | None:
        if not is_token(node, Kind.DOT):
            return None
        columns = [aliases.get_alias(name) for name in aliases.names if name not in excluded]
        if not columns:
            raise PosterityError("The . in the formula stands for no column. Write 'y ~ 1'.")
        return f"({' + '.join(columns)})"

    return parse_syntax(replace_nodes(parse_syntax(format_operands(summands)), replace_dot))


def _parse_response(node: Node, aliases: Aliases) -> str:
    if isinstance(node, Call) and node.function in _BINOMIAL_RESPONSE_FUNCTIONS:
        raise PosterityError("Write successes out of trials as successes | trials(n) ~ x.")
    terms = expand_terms([Operand("+", node)], aliases, has_intercept=False)
    is_single_value = not isinstance(node, Operation) and len(terms) == 1
    if not is_single_value or not any(map(is_column, iterate_tokens(node))):
        raise PosterityError(
            f"The response must be one column or one function of columns, but got "
            f"{aliases.show(str(node))}. Wrap arithmetic in I(), as in I(y / 100)."
        )
    return terms[0].factors[0].expr
