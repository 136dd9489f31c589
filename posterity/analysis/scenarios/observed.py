"""Validation and encoding of the observations that a fit is scored on."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from posterity.analysis.comparison.alignment import compute_log_jacobian
from posterity.analysis.scenarios.order import find_reordered, find_unchecked
from posterity.exceptions import PosterityError, format_list
from posterity.formula.design_builder import SITE_COLUMNS, find_site_column
from posterity.formula.encoder import evaluate_column
from posterity.io.columns import build_missing_values_error, select_columns
from posterity.io.row_order import (
    INCOMPLETE,
    CellHashes,
    OrderDigests,
    compute_digests,
    compute_order_digests,
    hash_unused_columns,
)
from posterity.io.tables import to_dataframe
from posterity.models.model import Model
from posterity.workflows.result import Fit


@dataclass(frozen=True, eq=False)
class ScoredObservations:
    fit: Fit
    row_labels: pd.Index
    """The label of every row, including dropped rows."""
    used: np.ndarray
    table: pd.DataFrame
    """The used rows, in the columns that no scenario supplies."""
    response: np.ndarray
    weights: np.ndarray
    is_training_data: bool
    sites: pd.Index | None
    """Every row's label in the table's site column, if it had one."""
    orders: OrderDigests
    """Digests of the row order, from the columns that scenarios do not supply."""
    reordered_column: str | None = None
    """A column showing that these are the fitted rows reordered under an unchanged index."""

    @property
    def label_names(self) -> list[Any]:
        return [labels.name for labels in (self.row_labels, self.sites) if labels is not None]

    @property
    def model(self) -> Model:
        return self.fit.model

    @property
    def count(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def scenario_columns(self) -> list[str]:
        """The columns that each scenario must supply."""
        return [n for n in self.model.design.formula.current_columns if n not in self.table]

    @cached_property
    def log_jacobian(self) -> float | None:
        """The log Jacobian that converts a density of the modelled response to the measured scale.

        None unless the response is a one-to-one function of one column.
        """
        if self.model.family.is_discrete:
            return 0.0
        try:
            measured = self.table[self.model.design.formula.response_columns]
            return float(self.weights @ compute_log_jacobian(self.model, measured))
        except PosterityError:
            return None


def build_scored_observations(
    fit: Fit, observations: Any, keep: Collection[str]
) -> ScoredObservations:
    """Encode `observations`: None for the fit's own, a table, or the response values."""
    model = fit.formula_model("po.score")
    design, formula = model.design, model.design.formula
    if formula.lagged_columns or (design.time_index and design.time_index.column is None):
        raise PosterityError(
            "A model over time is scored only if it has time= and no lag. Add the times, or the "
            "lagged values, as columns."
        )
    for name in set(formula.response_columns) & set(formula.current_columns) - set(keep):
        raise PosterityError(
            f"{name!r} is part of the response, so no scenario may change it. Pass keep={name!r}."
        )
    weights = model.options.get("weights")
    times = [str(design.time_index.column)] if design.time_index else []
    trials = formula.aliases.find_columns([formula.trials or ""])
    kept_columns = [name for name in formula.current_columns if name in keep]
    names = list(dict.fromkeys([*formula.response_columns, *trials, *times, *kept_columns]))
    if observations is None:
        model.require_rows("Scoring without observations=")
        table = design.table[[*names, *filter(None, [weights])]][design.used]
        counts = np.ones(len(table)) if model.weights is None else model.weights
        index, sites = design.table.index, _to_site_index(design.sites)
        cell_hashes = hash_unused_columns(
            design.table, set(formula.current_columns) - set(kept_columns)
        )
        orders = design.row_orders | compute_order_digests(cell_hashes, design.used)
        return ScoredObservations(
            fit, index, design.used, table, model.response, counts, True, sites, orders
        )
    try:
        observed_table = _to_observation_table(model, observations)
        sites = _to_site_index(find_site_column(observed_table, list(design.table.columns)))
        cell_hashes = hash_unused_columns(observed_table, formula.response_columns)
        fitted_orders, reordered_column = _check_fitted_order(
            model, observed_table, sites, cell_hashes
        )
        observed_table = _fill_from_fitted_rows(
            model, observed_table, sites, names, reordered_column
        )
        is_missing = (table := select_columns(observed_table, names)).isna()
        used = ~is_missing.to_numpy().any(axis=1)
        if not used.any() or not (used.all() or design.drops_missing):
            raise build_missing_values_error(
                is_missing, "Fill them in, or fit with missing='drop'."
            )
        table = table[used]
        column = evaluate_column(formula, formula.response, table, design.encoder.state)
        trials_code = formula.trials
        trial_counts = (
            None
            if trials_code is None
            else evaluate_column(formula, trials_code, table).to_numpy(float)
        )
        response = model.family.parse_response(column, model.event, trial_counts)[0]
    except PosterityError as error:
        raise PosterityError(f"In the observations: {error}") from None
    if weights and weights in observed_table:
        raise PosterityError(
            f"The observations hold the weights {weights!r}, and each given row counts once. "
            "Repeat the rows, or leave that column out."
        )
    table = table.assign(**{weights: 1}) if weights else table
    fitted_labels, observed_labels = _get_comparable_labels(model, observed_table, sites)
    fitted = pd.MultiIndex.from_arrays([fitted_labels[design.used].to_flat_index(), model.response])
    scored = pd.MultiIndex.from_arrays([observed_labels[used].to_flat_index(), response])
    is_training_data = np.array_equal(response, model.response) or bool(scored.isin(fitted).all())
    orders, counts = fitted_orders | compute_order_digests(cell_hashes, used), np.ones(len(table))
    return ScoredObservations(
        fit,
        observed_table.index,
        used,
        table,
        response,
        counts,
        is_training_data,
        sites,
        orders,
        reordered_column,
    )


def _check_fitted_order(
    model: Model, observed_table: pd.DataFrame, sites: pd.Index | None, cell_hashes: CellHashes
) -> tuple[OrderDigests, str | None]:
    """Return the fit's order digests for these rows, and any column that shows reordering."""
    design, (fitted_labels, observed_labels) = (
        model.design,
        _get_comparable_labels(model, observed_table, sites),
    )
    if not (
        observed_labels.equals(fitted_labels) or observed_labels.equals(fitted_labels[design.used])
    ):
        return {}, None
    if is_text_index(observed_labels):
        return design.row_orders, None
    known = design.row_orders | compute_order_digests(
        hash_unused_columns(design.table, ()), design.used
    )
    for _, name in find_reordered(
        known, {name: column_hashes[None] for name, column_hashes in cell_hashes.items()}
    ):
        return {}, name
    if (column := _find_unchecked_column(model, observed_table, sites)) is not None:
        # Without that column's digest, only the response can show that the rows were moved.
        responses = hash_unused_columns(
            observed_table[observed_table.columns.intersection(design.formula.response_columns)], ()
        )
        if any(find_reordered(known, {key: hashes[None] for key, hashes in responses.items()})):
            return design.row_orders, column
    return design.row_orders, None


def _find_unchecked_column(
    model: Model, observed_table: pd.DataFrame, sites: pd.Index | None
) -> str | None:
    """Return a column of unlabelled observations whose order a rebuilt `model` cannot check."""
    design, (fitted_labels, labels) = (
        model.design,
        _get_comparable_labels(model, observed_table, sites),
    )
    if INCOMPLETE not in design.row_orders or not is_row_counter(labels, fitted_labels.name):
        return None
    known = compute_order_digests(hash_unused_columns(design.table, ()), design.used)
    cell_hashes = hash_unused_columns(observed_table, ())
    # New values in a column that the model uses are measurements, not labels.
    exempt = {
        name
        for name, hashes in cell_hashes.items()
        if name in design.table and compute_digests(hashes[None])[0][0] not in known
    }
    unchecked = find_unchecked(
        known, {name: hashes[None] for name, hashes in cell_hashes.items() if name not in exempt}
    )
    return None if unchecked is None else unchecked[1]


def is_row_counter(labels: pd.Index, fitted_name: Any) -> bool:
    """Whether `labels` are ascending integers under no name that marks them as identifiers."""
    is_named = labels.name is not None and labels.name in (fitted_name, *SITE_COLUMNS)
    return labels.dtype.kind in "iu" and labels.is_monotonic_increasing and not is_named


def is_text_index(labels: pd.Index) -> bool:
    """Whether `labels` are unique strings, which cannot come from renumbering sorted rows."""
    return labels.inferred_type == "string" and labels.is_unique


def _to_site_index(sites: pd.Series | None) -> pd.Index | None:
    return None if sites is None else pd.Index(sites)


def _get_comparable_labels(
    model: Model, observed_table: pd.DataFrame, sites: pd.Index | None
) -> tuple[pd.Index, pd.Index]:
    """Return the fitted and the observed labels: sites if both have them, else indexes."""
    if sites is None or model.design.sites is None:
        return model.design.table.index, observed_table.index
    return pd.Index(model.design.sites), sites


def _to_observation_table(model: Model, observations: Any) -> pd.DataFrame:
    if not isinstance(observations, pd.Series | np.ndarray | list | tuple):
        return to_dataframe(observations).rename(columns=str)
    design = model.design
    column, *other_columns = design.formula.response_columns
    if other_columns or np.ndim(observations) != 1:
        raise PosterityError(f"Give a table, with the columns of {design.response_name}.")
    fitted_rows = design.table[[]] if design.sites is None else design.sites.to_frame()
    rows = {len(candidate): candidate for candidate in (fitted_rows[design.used], fitted_rows)}.get(
        len(observations)
    )
    if not isinstance(observations, pd.Series):
        observations = pd.Series(observations, None if rows is None else rows.index)
    # A value for each fitted row is taken to be at the fitted sites.
    if rows is not None and observations.index.equals(rows.index):
        return rows.assign(**{column: observations.array})
    if rows is not None and rows.index.is_unique and observations.index.isin(rows.index).all():
        return rows.loc[observations.index].assign(**{column: observations.array})
    return observations.to_frame(column)


def _fill_from_fitted_rows(
    model: Model,
    observed_table: pd.DataFrame,
    sites: pd.Index | None,
    names: list[str],
    reordered_column: str | None,
) -> pd.DataFrame:
    """Add the missing `names` from the fitted table, if the observations have its rows."""
    design = model.design
    missing = [
        n for n in names if n not in observed_table and n not in design.formula.response_columns
    ]
    if missing and reordered_column:
        raise PosterityError(
            f"They are the fitted rows in another order of {reordered_column!r}, so they cannot "
            f"take {format_list(missing)} from the fit. Add the missing columns, or sort the rows "
            "as the fitted table."
        )
    if missing and (column := _find_unchecked_column(model, observed_table, sites)) is not None:
        raise PosterityError(
            f"A loaded or updated fit cannot check their order by {column!r}, so they cannot take "
            f"{format_list(missing)} from the fit. Add the missing columns, or label both tables "
            "by a 'site' column."
        )
    fitted_labels, observed_labels = _get_comparable_labels(model, observed_table, sites)
    for rows in (np.arange(len(fitted_labels)), np.flatnonzero(design.used)) if missing else ():
        labels = fitted_labels[rows]
        if not labels.equals(observed_labels):
            if not (
                labels.is_unique
                and len(labels) == len(observed_labels)
                and observed_labels.isin(labels).all()
            ):
                continue
            rows = rows[labels.get_indexer(observed_labels)]
        return observed_table.assign(**{name: design.table[name].array[rows] for name in missing})
    return observed_table
