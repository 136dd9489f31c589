"""The public error and warning classes, and helpers that format their messages."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from itertools import islice

# C0 and C1 controls but tab and newline, Unicode's Bidi_Control, line separators, and surrogates.
_CONTROL_PATTERN = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def escape_controls(text: str, keep: str = "") -> str:
    """Write control and bidirectional characters, but those in `keep`, as Python escapes."""
    return _CONTROL_PATTERN.sub(
        lambda match: match[0] if match[0] in keep else ascii(match[0])[1:-1], text
    )


class _EscapedError(Exception):
    """Escapes its message, which may quote a user's text, before a terminal can interpret it."""

    def __init__(self, *args: object) -> None:
        super().__init__(*(escape_controls(arg) if isinstance(arg, str) else arg for arg in args))


class PosterityError(_EscapedError, ValueError):
    """Invalid input. The message names the cause and the remedy."""


class PosterityWarning(_EscapedError, UserWarning):
    """A result was returned, but may be unreliable. The message gives the reason."""


def format_list(items: Iterable[object], max_count: int = 6) -> str:
    """Join the first `max_count` items with commas, and append the number of omitted items."""
    remaining = iter(items)
    shown = ", ".join(str(item).replace("\n", r"\n") for item in islice(remaining, max_count))
    hidden = sum(1 for _ in remaining)
    return f"{shown} and {hidden:,} more" if hidden else shown


def format_count(count: int, noun: str) -> str:
    """Format a count with its noun: '1 row', '2,000 rows'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def build_unknown_name_error(
    kind: str, name: object, valid_names: Iterable[object]
) -> PosterityError:
    """Return the error for a `name` that is not in `valid_names`, suggesting the closest match."""
    names = [str(valid_name) for valid_name in valid_names]
    names_by_casefold = {valid_name.casefold(): valid_name for valid_name in names}
    matches = get_close_matches(str(name).casefold(), names_by_casefold, n=1)
    hint = f" Did you mean {names_by_casefold[matches[0]]!r}?" if matches else ""
    return PosterityError(f"Unknown {kind} {name!r}.{hint} Choose from: {format_list(names, 40)}.")


def get_choice[T](kind: str, name: object, choices: Mapping[str, T]) -> T:
    """Return `choices[name]`, or raise a `PosterityError` that lists the valid names."""
    if not isinstance(name, str) or name not in choices:
        raise build_unknown_name_error(kind, name, choices)
    return choices[name]
