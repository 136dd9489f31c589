"""The `gp(x, y)` term of a formula."""

import ast
import math
from dataclasses import dataclass
from typing import Any

from posterity.exceptions import PosterityError, build_unknown_name_error, get_choice
from posterity.formula.expressions import ALIAS, Aliases, check_row_wise

KERNELS = {"matern52": 2.5, "matern32": 1.5, "matern12": 0.5, "squared_exponential": math.inf}
"""The Matérn smoothness of each kernel."""
MAX_COORDINATES = 10


@dataclass(frozen=True)
class GPTerm:
    coordinates: tuple[str, ...]
    """The aliased expression of each coordinate."""
    kernel: str = "matern52"
    exact: bool | None = None
    """None chooses by the number of rows."""
    m: int | None = None
    """The total number of basis functions in the Hilbert-space approximation."""
    c: float | None = None
    """The boundary factor: the domain's width over the sites' range, along their longest axis."""


def parse_gp(arguments: str, aliases: Aliases) -> GPTerm:
    """Return the term for `arguments`, the aliased text between the brackets of `gp(...)`."""
    try:
        call: Any = ast.parse(f"gp({arguments})", mode="eval").body
        options = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        coordinates = tuple(map(ast.unparse, call.args))
    except SyntaxError, ValueError, TypeError, AttributeError, RecursionError:
        options, coordinates = {}, ()
    distinct = {expression for expression in coordinates if ALIAS.search(expression)}
    if not 0 < len(distinct) == len(coordinates) <= MAX_COORDINATES:
        raise PosterityError(
            f"gp({aliases.show(arguments)}) needs from 1 to {MAX_COORDINATES} different columns, "
            "and then any options, as in gp(x, y, kernel='matern32')."
        )
    for expression in coordinates:
        check_row_wise(expression, aliases, allowed=("scale", "center"))
    for name in options.keys() - (option_names := ("kernel", "exact", "m", "c")):
        raise build_unknown_name_error("option of gp", name, option_names)
    return _validate_options(GPTerm(coordinates, **options))


def _validate_options(term: GPTerm) -> GPTerm:
    get_choice("kernel", term.kernel, KERNELS)
    if term.exact is not None and not isinstance(term.exact, bool):
        raise PosterityError(f"gp's exact must be True or False, not {term.exact!r}.")
    if term.m is not None and not (isinstance(term.m, int) and term.m > 1):
        raise PosterityError(f"gp's m must be a whole number, 2 or more, not {term.m!r}.")
    if term.c is not None and not (isinstance(term.c, int | float) and 1 < term.c <= 100):
        raise PosterityError(f"gp's c must be a number above 1 and up to 100, not {term.c!r}.")
    if term.exact and (term.m or term.c):
        raise PosterityError("gp's m and c shape the approximation. Leave them out, or exact.")
    return term
