"""Fits the encoders of a formula: one for its fixed terms, and one for each special term."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import pandas as pd

from posterity.formula.encoder import Encoder, evaluate_column, fit_encoder
from posterity.formula.grouping import GroupEncoder
from posterity.formula.parser import Formula
from posterity.formula.transforms import COUNT_COLUMN
from posterity.io.columns import to_numbers


class SpecialEncoder(Protocol):
    @property
    def state(self) -> Any: ...

    def encode(self, rows: pd.DataFrame, new_groups: bool) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class _CoordinateEncoder:
    """Encodes a special term that has one column per coordinate."""

    formula: Formula
    expressions: Sequence[str]
    state: Any
    """The state of its transforms, which the first call of `encode` fills."""

    @classmethod
    def from_rows(
        cls, formula: Formula, term: Any, rows: pd.DataFrame, state: Any
    ) -> _CoordinateEncoder:
        return cls(formula, term.coordinates, state or {"transforms": {}})

    def encode(self, rows: pd.DataFrame, new_groups: bool) -> np.ndarray:
        columns = (
            evaluate_column(self.formula, expression, rows, self.state)
            for expression in self.expressions
        )
        return np.column_stack([to_numbers(column).to_numpy() for column in columns])


_SPECIAL_ENCODERS: Mapping[str, Any] = {"group": GroupEncoder, "gp": _CoordinateEncoder}


type _FittedEncoders = tuple[Encoder, np.ndarray, tuple[Any, ...]]


def fit_encoders(formula: Formula, rows: pd.DataFrame, state: Mapping[str, Any]) -> _FittedEncoders:
    """Return the fixed terms' encoder, their design matrix, and the special terms' encoders."""
    special_states = state.get("specials") or [None] * len(formula.specials)
    specials = tuple(
        _SPECIAL_ENCODERS[special.kind].from_rows(formula, special.term, rows, special_state)
        for special, special_state in zip(formula.specials, special_states, strict=True)
    )
    return *fit_encoder(formula, rows, state.get("encoder")), specials


def attach_counts(
    rows: pd.DataFrame, weights: np.ndarray, trials: np.ndarray | None
) -> pd.DataFrame:
    """Return `rows` with each row's observation count, which weights centres, scales and knots."""
    counts = weights if trials is None else weights * trials
    return rows.assign(**{COUNT_COLUMN: counts}) if counts.any() and (counts != 1).any() else rows


def evaluate_numeric(formula: Formula, expression: str, rows: pd.DataFrame) -> np.ndarray:
    return to_numbers(evaluate_column(formula, expression, rows)).to_numpy()
