"""Parses values written as a call, such as Normal(0, sd=10). Nothing is evaluated."""

import ast
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from posterity.exceptions import PosterityError, get_choice


def parse_call(description: str, text: str, classes: Mapping[str, type], example: str) -> Any:
    """Return the instance of one of the dataclasses `classes` that `text` describes.

    Parentheses are optional without arguments. `description` and `example` are for errors.
    """
    try:
        node = ast.parse(text.strip(), mode="eval").body
        call = node if isinstance(node, ast.Call) else ast.Call(node, [], [])
        arguments = [ast.literal_eval(argument) for argument in call.args]
        keywords = {str(keyword.arg): ast.literal_eval(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError:
        raise PosterityError(
            f"Cannot read the {description} {text!r}. Write one such as {example}."
        ) from None
    cls = get_choice(description, name := ast.unparse(call.func), classes)
    try:
        return cls(*arguments, **keywords)
    except TypeError:
        signature = ", ".join(field.name for field in fields(cls))
        raise PosterityError(
            f"Cannot read the {description} {text!r}. Write it as {name}({signature})."
        ) from None
