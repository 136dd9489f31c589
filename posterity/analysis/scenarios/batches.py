"""Batches of scenarios, aligned with a fit's rows and encoded with its design."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from posterity.analysis.scenarios.contents import is_same_index
from posterity.analysis.scenarios.matching import RowMatcher
from posterity.analysis.scenarios.observed import ScoredObservations
from posterity.analysis.scenarios.order import add_unknown_digests, find_reordered, find_unchecked
from posterity.analysis.scenarios.sources import ScenarioBlock
from posterity.exceptions import PosterityError, format_list
from posterity.formula.design import DesignRows
from posterity.io.columns import build_missing_values_error, select_columns
from posterity.io.row_order import INCOMPLETE, CellHashes, OrderDigests


@dataclass(frozen=True, eq=False)
class ScenarioBatch:
    names: list[Any]
    simulations: list[Any]
    columns: Mapping[str, np.ndarray]
    """Each of shape (scenarios, observed rows)."""

    def __len__(self) -> int:
        return len(self.names)

    def split(self, batch_size: int) -> list[ScenarioBatch]:
        slices = [slice(start, start + batch_size) for start in range(0, len(self), batch_size)]
        return [
            ScenarioBatch(
                self.names[selection],
                self.simulations[selection],
                {n: v[selection] for n, v in self.columns.items()},
            )
            for selection in slices
        ]

    @classmethod
    def from_batches(cls, batches: Sequence[Self]) -> Self:
        return cls(
            [name for batch in batches for name in batch.names],
            [simulation for batch in batches for simulation in batch.simulations],
            {
                n: np.concatenate([batch.columns[n] for batch in batches])
                for n in batches[0].columns
            },
        )

    def build_table(self, observed: ScoredObservations) -> pd.DataFrame:
        """Return the covariates joined to the observations, stacked by scenario."""
        tiled = observed.table.iloc[np.tile(np.arange(len(observed.table)), len(self))]
        return tiled.assign(**{name: values.ravel() for name, values in self.columns.items()})

    def encode_rows(self, observed: ScoredObservations) -> DesignRows:
        table, design = self.build_table(observed), observed.model.design
        is_missing = select_columns(table, list(self.columns)).isna()
        if is_missing.to_numpy().any():
            raise build_missing_values_error(
                is_missing, "Give every covariate a value at every row."
            )
        return design.rows(table)

    def get_design_columns(
        self, observed: ScoredObservations
    ) -> tuple[list[np.ndarray], np.ndarray | None]:
        """Return the design matrix columns and the offset, each of shape (scenarios, rows).

        The offset is None if the formula has none. Untransformed numeric columns are neither copied
        nor validated, so the caller must check that its results are finite.
        """
        design, shape = observed.model.design, (len(self), len(observed.table))
        raw_columns = {
            "Intercept": np.ones(1),
            **{n: c.to_numpy() for n, c in observed.table.items()},
        }
        raw_columns |= self.columns
        labels = design.encoder.labels
        is_untransformed = set(labels) - {"Intercept"} == set(
            design.formula.predictor_columns
        ) and all(
            label in raw_columns and raw_columns[label].dtype.kind in "fiub" for label in labels
        )
        if is_untransformed and not design.formula.offsets:
            return [np.broadcast_to(raw_columns[label], shape) for label in labels], None
        rows = self.encode_rows(observed)
        offset = rows.offset.reshape(shape) if design.formula.offsets else None
        return list(np.moveaxis(rows.matrix.reshape(*shape, -1), 2, 0)), offset


class BlockAligner:
    """Selects a fit's rows and columns from each block, caching the row match by labels."""

    def __init__(
        self, observed: ScoredObservations, all_observed: Sequence[ScoredObservations]
    ) -> None:
        self.observed, self.matcher = observed, RowMatcher(observed, all_observed)
        self._labels: pd.Index | None = None
        self._row_indices: Any = None
        self._is_by_name = False
        self._order_digests: OrderDigests | None = None

    def __call__(self, block: ScenarioBlock) -> ScenarioBatch:
        required_names = self.observed.scenario_columns
        try:
            if missing := [name for name in required_names if name not in block.columns]:
                raise PosterityError(
                    f"It lacks the column {format_list(map(repr, missing))}. Add it, or if it is "
                    f"the same in every scenario, pass keep={missing!r} (--keep)."
                )
            if self._labels is None or not is_same_index(block.labels, self._labels):
                row_indices = self.matcher.match_rows(block, is_first=self._labels is None)
                is_identity = np.array_equal(row_indices, np.arange(len(block.labels)))
                self._labels, self._row_indices = (
                    block.labels,
                    slice(None) if is_identity else row_indices,
                )
                self._is_by_name = self.matcher.is_matched_by_name(block.labels)
        except PosterityError as error:
            raise build_scenario_error(block.names[0], error) from None
        if not self._is_by_name and (block.cell_hashes or self.observed.reordered_column):
            self._require_order(block)
        columns = {name: block.columns[name][:, self._row_indices] for name in required_names}
        return ScenarioBatch(block.names, block.simulations, columns)

    def _require_order(self, block: ScenarioBlock) -> None:
        observed, row_indices = self.observed, self._row_indices
        available_columns = (None, *block.cell_hashes, *observed.scenario_columns)
        if observed.reordered_column not in available_columns and block.labels.equals(
            observed.row_labels
        ):
            raise build_scenario_error(
                block.names[0],
                "The observations are the fitted rows in another order of "
                f"{observed.reordered_column!r}, and it does not say which order it follows. Add "
                "that column, or sort the observations as the fitted table.",
            )
        views: list[CellHashes] = [
            {name: hashes[:, row_indices] for name, hashes in block.cell_hashes.items()}
        ]
        if self._order_digests is None:
            self._order_digests = add_unknown_digests(observed.orders, views[0])
        if isinstance(row_indices, np.ndarray) and np.array_equal(
            row_indices, np.flatnonzero(observed.used)
        ):
            views.append(block.cell_hashes)  # with the rows that the fit dropped
        for scenario_index, name in (
            match for view in views for match in find_reordered(self._order_digests, view)
        ):
            raise build_scenario_error(
                block.names[scenario_index],
                f"Its {name!r} has the same values as in the observations or the first scenario, "
                "in another order. If they name sites, sort its rows as the observations are, or "
                "call that column 'site' in the fitted table and in every scenario. If they do "
                "not, leave the column out.",
            )
        # Digests cover the fitted rows alone, so they miss a shuffle within a longer table.
        is_subset = bool(observed.orders) and len(block.labels) > len(observed.row_labels)
        may_miss_shuffle = is_subset or INCOMPLETE in observed.orders
        if (
            may_miss_shuffle
            and self.matcher.is_positional(block.labels)
            and (unchecked := find_unchecked(observed.orders, views[0]))
        ):
            scenario_index, name = unchecked
            raise build_scenario_error(
                block.names[scenario_index],
                f"Its rows have no labels, and the fit cannot check the order of {name!r}: a "
                "loaded, updated or per-group fit lacks the values to compare. Label the rows by "
                "a 'site' column in the fitted table and in every scenario, or pass a table with "
                f"that column as observations= (--observations). If {name!r} does not name rows, "
                "leave it out.",
            )


def build_scenario_error(name: Any, error: Exception | str) -> PosterityError:
    return PosterityError(f"Cannot score the scenario {name!r}. {error}")
