"""How models and results appear in a terminal and in a notebook."""

from annotationlib import Format, get_annotations
from collections.abc import Callable
from functools import cached_property, wraps
from importlib import import_module
from inspect import isfunction
from typing import Any

import pandas as pd

from posterity.exceptions import escape_controls


def escape_result[**P](method: Callable[P, str]) -> Callable[P, str]:
    """Decorate a method whose text may quote a user's levels or column names."""

    @wraps(method)
    def call_and_escape(*args: P.args, **kwargs: P.kwargs) -> str:
        return escape_controls(method(*args, **kwargs))

    return call_and_escape


class _EscapedPrinting:
    """Keeps a table's labels and values as they are, and escapes them only in its text."""

    def to_string(self, *args: Any, **options: Any) -> Any:
        text = super().to_string(*args, **options)  # type: ignore[misc]
        return text and escape_controls(text)


class EscapedSeries(_EscapedPrinting, pd.Series):
    _constructor = property(lambda _: EscapedSeries)
    _constructor_expanddim = property(lambda _: EscapedFrame)


class EscapedFrame(_EscapedPrinting, pd.DataFrame):
    _constructor = property(lambda _: EscapedFrame)
    _constructor_sliced = EscapedSeries


def _has_control_characters(table: pd.DataFrame | pd.Series) -> bool:
    frame = table.to_frame() if isinstance(table, pd.Series) else table
    arrays: list[Any] = [
        frame.iloc[:, i] for i, dtype in enumerate(frame.dtypes) if dtype.kind in "OU"
    ]
    for axis in frame.axes:
        arrays += [pd.Index(axis.names, dtype=object), *getattr(axis, "levels", [axis])]
    text = "".join(
        str(cell) for array in arrays if array.dtype.kind in "OU" for cell in array.tolist()
    )
    return escape_controls(text) != text


def _escape_if_table(value: Any) -> Any:
    if not isinstance(value, pd.DataFrame | pd.Series) or not _has_control_characters(value):
        return value
    escaped = EscapedSeries(value) if isinstance(value, pd.Series) else EscapedFrame(value)
    escaped.attrs = value.attrs
    return escaped


def escape_table[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Decorate a function whose table may hold a user's levels, which pandas prints unescaped."""

    @wraps(function)
    def call_and_escape(*args: P.args, **kwargs: P.kwargs) -> T:
        return _escape_if_table(function(*args, **kwargs))

    return call_and_escape


def _is_table_function(function: object) -> bool:
    if not isfunction(function):
        return False
    annotation = get_annotations(function, format=Format.STRING).get("return", "")
    return "DataFrame" in annotation or "Series" in annotation


class Displayable:
    """Base class of results: HTML in a notebook, and control characters escaped in all text."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        for name in ("__repr__", "__str__", "text"):
            method = getattr(cls, name, None)
            if isfunction(method) and not hasattr(method, "__wrapped__"):
                setattr(cls, name, escape_result(method))
        for name, member in list(vars(cls).items()):
            if name.startswith("_"):
                continue
            if isinstance(member, cached_property) and _is_table_function(member.func):
                member.func = escape_table(member.func)
            elif isinstance(member, property) and member.fget and _is_table_function(member.fget):
                setattr(cls, name, member.getter(escape_table(member.fget)))
            elif _is_table_function(member):
                setattr(cls, name, escape_table(member))

    def __post_init__(self) -> None:
        fields = vars(self)
        fields.update({name: _escape_if_table(value) for name, value in fields.items()})

    def _repr_html_(self) -> str | None:
        # The only import from a higher layer, deferred until a notebook requests HTML.
        return import_module("posterity.reports.html").render_notebook_html(self)
