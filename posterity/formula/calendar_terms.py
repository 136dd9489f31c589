"""Terms that are functions of time, and so extend to forecasts: season, fourier and lag.

Each expands to one or more derived columns before the rest of the formula is parsed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, build_unknown_name_error
from posterity.formula.syntax import (
    Call,
    Kind,
    Node,
    Token,
    find_function_names,
    iterate_nodes,
    iterate_tokens,
    replace_nodes,
    split_operands,
)
from posterity.formula.terms import is_expression_call
from posterity.formula.time.frequency import Frequency, NumericFrequency
from posterity.formula.time.periods import Period, find_intended_cycle, parse_period

_CALENDAR_FUNCTIONS = frozenset({"season", "fourier", "lag"})
_MAX_SEASONS = 1000
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_DAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
# (step, period) -> (season names, the date field that indexes them, that field's first value)
_NAMED_SEASONS: dict[tuple[str, int], tuple[Sequence[str], str, int]] = {
    ("1 day", 7): (_DAYS, "day_of_week", 0),
    ("1 business day", 5): (_DAYS[:5], "day_of_week", 0),
    ("1 month", 12): (_MONTHS, "month", 1),
    ("1 quarter", 4): (("Q1", "Q2", "Q3", "Q4"), "quarter", 1),
    ("1 hour", 24): (tuple(f"{hour}h" for hour in range(24)), "hour", 0),
}
_CALENDAR_PERIODS = {
    "1 hour": {24: "daily", 168: "weekly"},
    "1 day": {7: "weekly"},
    "1 business day": {5: "weekly"},
    "1 week": {52: "yearly"},
    "1 month": {12: "yearly"},
    "1 quarter": {4: "yearly"},
}


def get_calendar_periods(frequency: Frequency) -> dict[int, str]:
    """Return the name of each calendar cycle of `frequency`, keyed by its period in steps."""
    return _CALENDAR_PERIODS.get(str(frequency), {})


class CalendarTerm(ABC):
    source: str | None = None
    """The column whose earlier values the term requires."""

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @abstractmethod
    def compute_values(
        self, steps: np.ndarray, local_times: pd.DatetimeIndex | None, history: pd.Series | None
    ) -> np.ndarray:
        """Return an array (steps, columns), NaN where unknown. `history` is `source` by step."""


@dataclass(frozen=True)
class Season(CalendarTerm):
    """One effect per step of a cycle, with sum-to-zero coding: the last has no coefficient."""

    period: Period

    @property
    def _season_count(self) -> int:
        return int(self.period.steps)

    @property
    def _named_seasons(self) -> tuple[Sequence[str], str, int] | None:
        return _NAMED_SEASONS.get((str(self.period.frequency), self._season_count))

    @property
    def columns(self) -> list[str]:
        names = self._named_seasons[0] if self._named_seasons else range(1, self._season_count + 1)
        return [f"season({self.period.label})[{name}]" for name in names[:-1]]

    def compute_values(
        self, steps: np.ndarray, local_times: pd.DatetimeIndex | None, history: pd.Series | None
    ) -> np.ndarray:
        if self._named_seasons:
            _, field, first = self._named_seasons
            position = getattr(local_times, field).to_numpy() - first
        else:
            position = self.period.compute_positions(steps, local_times).astype(int)
        return np.vstack([np.eye(self._season_count - 1), -np.ones(self._season_count - 1)])[
            position
        ]


@dataclass(frozen=True)
class Fourier(CalendarTerm):
    """Sines and cosines of the first harmonics of a period."""

    period: Period
    harmonics: int

    @property
    def _basis_functions(self) -> list[tuple[str, int]]:
        functions = [
            (function, k) for k in range(1, self.harmonics + 1) for function in ("sin", "cos")
        ]
        # At two steps a cycle, the sine is zero at every step.
        return [
            (function, k)
            for function, k in functions
            if function == "cos" or 2 * k != self.period.steps
        ]

    @property
    def columns(self) -> list[str]:
        name = f"fourier({self.period.label}, {self.harmonics})"
        return [f"{name}[{function}{k}]" for function, k in self._basis_functions]

    def compute_values(
        self, steps: np.ndarray, local_times: pd.DatetimeIndex | None, history: pd.Series | None
    ) -> np.ndarray:
        angles = 2 * np.pi * self.period.compute_positions(steps, local_times) / self.period.steps
        return np.column_stack(
            [getattr(np, function)(k * angles) for function, k in self._basis_functions]
        )


@dataclass(frozen=True)
class Lag(CalendarTerm):
    """The value of `source` at `steps` time steps earlier, which need not be as many rows."""

    steps: int
    source: str = ""

    @property
    def columns(self) -> list[str]:
        return [f"lag({self.source}, {self.steps})"]

    def compute_values(
        self, steps: np.ndarray, local_times: pd.DatetimeIndex | None, history: pd.Series | None
    ) -> np.ndarray:
        assert history is not None
        return history.reindex(steps - self.steps).to_numpy()[:, None]


def has_calendar_term(text: str) -> bool:
    return not _CALENDAR_FUNCTIONS.isdisjoint(find_function_names(text))


def expand_calendar_terms(
    root: Node, columns: Sequence[str], frequency: Frequency, follows_local_clock: bool
) -> tuple[str, tuple[CalendarTerm, ...]]:
    """Return the text of `root` with derived columns for its calendar calls, and their terms."""
    terms: dict[CalendarTerm, None] = {}
    outside_expressions = set(iterate_nodes(root, is_expression_call))

    def expand_call(node: Node) -> str | None:
        if not isinstance(node, Call) or node.function not in _CALENDAR_FUNCTIONS:
            return None
        if node.function == "lag":
            term: CalendarTerm = _parse_lag(node, columns)
        else:
            parse = _parse_season if node.function == "season" else _parse_fourier
            term = parse(node, frequency, follows_local_clock)
        if len(term.columns) > 1 and node not in outside_expressions:
            raise PosterityError(f"{node} gives several columns, so no function takes it.")
        terms[term] = None
        return f"({' + '.join(f'`{name}`' for name in term.columns)})"

    return replace_nodes(root, expand_call), tuple(terms)


def reject_unlikely_periods(terms: Sequence[CalendarTerm], step_count: int) -> None:
    """Raise an error for a period that was probably written for another step."""
    for term in terms:
        if not isinstance(term, Season | Fourier):
            continue
        if cycle := find_intended_cycle(period := term.period, step_count):
            call = f"fourier({{}}, {term.harmonics})" if isinstance(term, Fourier) else "season({})"
            if isinstance(period.frequency, NumericFrequency):
                intended, steps = None, period.steps / period.frequency.step
            else:
                intended = repr(cycle)
                steps = parse_period(intended, period.frequency, True).steps
            argument = intended or f"{steps:.6g}"
            is_expressible = isinstance(term, Fourier) or (steps % 1 == 0 and steps <= _MAX_SEASONS)
            remedy = call.format(argument) if is_expressible else f"fourier({argument}, 3)"
            raise PosterityError(
                f"{call.format(period.label)} counts in steps, and a step is {period.frequency}, "
                f"so its cycle is not a {cycle}. For a {cycle}, write {remedy}. "
                f"To keep this length, write {call.format(repr(f'{period.label} steps'))}."
            )


def _parse_season(call: Call, frequency: Frequency, follows_local_clock: bool) -> Season:
    period = None
    match _bind_arguments(call, ("period",)):
        case [argument] if _is_period(argument):
            period = parse_period(argument.text, frequency, follows_local_clock)
            if period.steps % 1 == 0 and 2 <= period.steps <= _MAX_SEASONS and not period.months:
                return Season(period)
    raise PosterityError(
        f"season takes a whole number of steps from 2 to {_MAX_SEASONS:,}, as in season(7) or "
        f"season('week').{_describe_length(period)} For other periods use fourier, as in "
        "fourier('year', 3)."
    )


def _parse_fourier(call: Call, frequency: Frequency, follows_local_clock: bool) -> Fourier:
    period = None
    match _bind_arguments(call, ("period", "k")):
        case [argument, harmonics] if _is_period(argument) and _is_count(harmonics):
            period = parse_period(argument.text, frequency, follows_local_clock)
            if 1 <= int(harmonics.text) <= min(period.steps / 2, _MAX_SEASONS):
                return Fourier(period, int(harmonics.text))
    raise PosterityError(
        "fourier takes a period, and a number of harmonics from 1 to half the period's steps, "
        f"as in fourier(12, 2) or fourier('year', 2).{_describe_length(period)}"
    )


def _parse_lag(call: Call, columns: Sequence[str]) -> Lag:
    arguments = _bind_arguments(call, (None, "k"))
    if len(arguments) == 1:
        arguments.append(Token(Kind.NUMBER, "1"))
    match arguments:
        case [Token(Kind.NAME | Kind.QUOTED_NAME | Kind.NUMBER | Kind.DOT, text), steps] if (
            _is_count(steps) and int(steps.text) >= 1
        ):
            if (name := text.strip("`")) not in columns:
                raise build_unknown_name_error("column", name, columns)
            return Lag(int(steps.text), name)
    raise PosterityError(
        "lag takes a column and a number of steps, 1 or more, as in lag(x, 7). "
        "Put other functions outside it: log(lag(x, 7))."
    )


def _bind_arguments(call: Call, keywords: Sequence[str | None]) -> list[Token]:
    """Return the arguments of `call`, each one token after an optional keyword; none if invalid."""
    arguments = [list(iterate_tokens(node)) for _, node in split_operands(call.body, (",",))]
    if len(arguments) > len(keywords):
        return []
    for tokens, keyword in zip(arguments, keywords, strict=False):
        if not tokens or [token.text for token in tokens[:-1]] not in ([], [keyword, "="]):
            return []
    return [tokens[-1] for tokens in arguments]


def _is_period(token: Token) -> bool:
    return token.kind is Kind.STRING or token.text.replace(".", "", 1).isdecimal()


def _is_count(token: Token) -> bool:
    return token.text.isdecimal() and len(token.text) <= 9


def _describe_length(period: Period | None) -> str:
    if period is None or not period.has_unit:
        return ""
    average = " on average" if period.months else ""
    return (
        f" The period {period.label!r} is {period.steps:.6g} steps of {period.frequency}{average}."
    )
