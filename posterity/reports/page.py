"""The components of a report. A result type gets one by registering with `build_page`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import ClassVar

import pandas as pd
from matplotlib.figure import Figure

from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError


class Part:
    macro: ClassVar[str]
    """The template's macro that shows it."""


@dataclass(frozen=True)
class Text(Part):
    macro = "text"
    text: str


@dataclass(frozen=True)
class Code(Part):
    macro = "code"
    text: str


@dataclass(frozen=True)
class Facts(Part):
    macro = "facts"
    facts: Mapping[str, str]


@dataclass(frozen=True)
class Callout(Part):
    """A finding that must not be missed. `tone` is 'answer', 'good', 'bad' or 'note'."""

    macro = "callout"
    tone: str
    heading: str
    lines: Sequence[str] = ()


@dataclass(frozen=True, eq=False)
class Table(Part):
    """Floats are shown to four digits; give text for anything else."""

    macro = "table"
    table: pd.DataFrame
    caption: str = ""


@dataclass(frozen=True, eq=False)
class Picture(Part):
    """The caption says how to read the figure, and is its alternative text as well."""

    macro = "picture"
    figure: Figure
    caption: str


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[Part]


@dataclass(frozen=True)
class Page:
    kind: str
    title: str
    lead: Sequence[Part]
    """The answer, and whether to trust it."""
    sections: Sequence[Section]
    call: str = ""
    """How the result was made from its fits, for the closing section."""


@singledispatch
def build_page(result: object, band: IntervalSpec) -> Page:
    raise PosterityError(
        f"po.report takes a fit or a result of one of posterity's analyses, not "
        f"{type(result).__name__}. For a model, call po.fit first."
    )


@singledispatch
def build_preview(result: object, band: IntervalSpec) -> Page:
    """Return the page that a notebook shows. Register a cheaper one if `build_page` is slow."""
    page = build_page(result, band)
    return replace(page, sections=page.sections[:1])
