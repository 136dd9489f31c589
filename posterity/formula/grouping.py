"""Encodes a group term as each row's group index and the columns whose coefficients vary."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from hashlib import blake2b
from typing import Any

import numpy as np
import pandas as pd

from posterity.exceptions import PosterityError, format_list
from posterity.formula.encoder import Encoder, fit_encoder
from posterity.formula.parser import Formula
from posterity.formula.special_terms import GroupTerm
from posterity.formula.terms import build_group_terms
from posterity.io.category_codes import format_level, require_distinct_codes
from posterity.io.columns import is_numeric_column

MAX_EFFECTS_PER_GROUP = 8


@dataclass(frozen=True, eq=False)
class GroupEncoder:
    """The levels and the column encoder of one group term."""

    factors: tuple[str, ...]
    levels: tuple[tuple[str, ...], ...]
    """For each group, its value of each factor."""
    encoder: Encoder
    is_correlated: bool

    @classmethod
    def from_rows(
        cls, formula: Formula, term: GroupTerm, rows: pd.DataFrame, state: Mapping[str, Any] | None
    ) -> GroupEncoder:
        """Fit the encoder to `rows`. Levels in `state` keep their indices, even if absent."""
        effects_formula = replace(formula, terms=build_group_terms(term.effects, formula.aliases))
        if formula.response in effects_formula.factors:
            raise PosterityError("The response is also in a group term. Remove it from there.")
        encoder, _ = fit_encoder(effects_formula, rows, state and state["encoder"])
        factors = tuple(formula.aliases.find_columns(term.factors))
        known_levels = [tuple(level) for level in state["levels"]] if state else []
        levels = tuple(dict.fromkeys([*known_levels, *_factorize_groups(rows, factors)[1]]))
        group_encoder = cls(factors, levels, encoder, term.is_correlated)
        if len(encoder.labels) > MAX_EFFECTS_PER_GROUP:
            raise PosterityError(
                f"{len(encoder.labels)} coefficients vary by {group_encoder.name} in one term, and "
                f"the limit is {MAX_EFFECTS_PER_GROUP}. For a factor f with many levels, write "
                f"(1 | {group_encoder.name}) + (1 | {group_encoder.name}:f)."
            )
        if not levels:
            raise PosterityError(
                f"There are no rows, so {group_encoder.name} has no groups. Add rows."
            )
        return group_encoder

    @property
    def name(self) -> str:
        return ":".join(f"`{name}`" if ":" in name else name for name in self.factors)

    @cached_property
    def level_names(self) -> list[str]:
        """The name of each group. A value that contains a colon is quoted, to keep names unique."""
        quote = '"{}"'.format if len(self.factors) > 1 else str
        return [
            ":".join(quote(value) if ":" in value else value for value in level)
            for level in self.levels
        ]

    @property
    def state(self) -> dict[str, Any]:
        return {"encoder": self.encoder.state, "levels": [list(level) for level in self.levels]}

    def encode(self, rows: pd.DataFrame, new_groups: bool) -> np.ndarray:
        """Return an array (rows, 1 + effects): the group index, then the effects' columns.

        With `new_groups`, an unknown group gets a negative index, which is a hash of its level.
        """
        for index, name in enumerate(self.factors):
            require_distinct_codes(rows[name], {level[index] for level in self.levels})
        row_groups, present = _factorize_groups(rows, self.factors)
        indices = {level: index for index, level in enumerate(self.levels)}
        if not new_groups and (
            unseen := [":".join(level) for level in present if level not in indices]
        ):
            raise PosterityError(
                f"{self.name} has a group that the model does not know: {format_list(unseen)}. The "
                f"known groups are {format_list(self.level_names, 12)}. Correct it, or predict "
                "for new groups with new_groups=True (--new-groups)."
            )
        codes = np.array(
            [indices[level] if level in indices else -_hash_level(level) for level in present]
        )
        return np.column_stack([codes[row_groups], self.encoder.encode(rows)])


def _factorize_groups(
    rows: pd.DataFrame, factors: tuple[str, ...]
) -> tuple[np.ndarray, list[tuple[str, ...]]]:
    """Return each row's index among the groups present, and those groups in sorted order."""
    codes, names = [], []
    for name in factors:
        column = rows[name]
        require_distinct_codes(column)
        if not is_numeric_column(column) and column.dtype == object:
            column = column.map(format_level)
        column_codes, distinct = pd.factorize(column, sort=True)
        codes.append(column_codes)
        names.append([format_level(value) for value in distinct])
    row_groups = np.zeros(len(rows), dtype=np.int64)
    for column_codes, level_names in zip(codes, names, strict=True):
        _, first_rows, row_groups = np.unique(
            row_groups * len(level_names) + column_codes, True, True
        )
    return row_groups, [
        tuple(n[c[row]] for n, c in zip(names, codes, strict=True)) for row in first_rows
    ]


def _hash_level(level: tuple[str, ...]) -> int:
    return 1 + int.from_bytes(blake2b(repr(level).encode(), digest_size=6).digest())
