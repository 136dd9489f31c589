"""`po.update`: adds rows to a fit or a model."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, overload

import pandas as pd

from posterity.exceptions import PosterityError, format_count
from posterity.formula.design_builder import add_site_column, find_site_column
from posterity.formula.time.index import add_time_column
from posterity.inference.samplers.base import REQUESTED_REASON
from posterity.io.columns import select_columns
from posterity.io.tables import to_dataframe
from posterity.models.builder import restore_model
from posterity.models.model import Model
from posterity.models.observations import has_only_fixed_effects
from posterity.workflows.fit import fit as fit_model
from posterity.workflows.result import Fit
from posterity.workflows.storage.model_record import get_formula_table

# Up to this many rows are kept: re-encoding them is cheap, and LOO and most plots need them.
MAX_KEPT_ROWS = 10_000


@overload
def update(fit: Fit, new_rows: Any, **settings: Any) -> Fit: ...
@overload
def update(fit: Model, new_rows: Any, **settings: Any) -> Model: ...
def update(fit: Fit | Model, new_rows: Any, **settings: Any) -> Fit | Model:
    """Return the fit to the earlier and new rows, with the same written priors and transforms.

    Default priors are computed again from all the rows. A conjugate model with written priors is
    updated exactly, at a cost that does not grow with the rows already seen. Past 10,000 rows it
    keeps only their summary, so a table of any size can stream through it. Any other model is
    refitted to all the rows, with a note in its verdict.

    Parameters
    ----------
    fit
        A fit; or a model, which returns a model without sampling.
    new_rows
        A table, or its path.
    **settings
        For `po.fit`, overriding those of the earlier fit.

    Examples
    --------
    >>> cars = po.read_table("data/cars.csv")
    >>> fit = po.fit(po.model("speed ~ dist", cars[:25], priors=po.NIG(0, 100, 3, 100)), seed=1)
    >>> po.update(fit, cars[25:]).summary()
    """
    if not isinstance(fit, Fit | Model):
        raise PosterityError(f"po.update takes a fit or a model, not {type(fit).__name__}.")
    previous = fit.formula_model("po.update") if isinstance(fit, Fit) else fit
    new_table = _select_model_columns(previous, to_dataframe(new_rows))
    refit_reason = _get_refit_reason(previous)
    model = (
        _refit_with_rows(previous, new_table)
        if refit_reason
        else _update_conjugate(previous, new_table)
    )
    if isinstance(fit, Model):
        if settings:
            raise PosterityError("A model is updated without drawing. Give settings to po.fit.")
        return model
    inherited = {
        name: getattr(fit.settings, name) for name in ("chains", "draws", "tune", "thin", "seed")
    }
    sampler = fit.run.runner if refit_reason and fit.reason == REQUESTED_REASON else "auto"
    result = fit_model(model, **{"sampler": sampler, **inherited, **settings})
    added = format_count(len(new_table), "row")
    note = (
        f"po.update refitted the model to all its rows to add {added}, since {refit_reason}."
        if refit_reason
        else f"po.update added {added} exactly, in closed form."
    )
    if dropped_count := int(new_table[previous.design.table.columns].isna().any(axis=1).sum()):
        note += f" Of those, {dropped_count:,} had missing values and were not used."
    return replace(result, run=replace(result.run, notes=(*result.run.notes, note)))


def _get_refit_reason(model: Model) -> str | None:
    if reason := model.explain_no_closed_form():
        return f"it has no closed form ({reason})"
    if model.design.time_index or not has_only_fixed_effects(model):
        return "its terms tie the new rows to the earlier ones"
    # A summarised model has no rows to recompute default priors from.
    if model.defaulted and not model.summarised:
        return "its default priors are computed from all the rows"
    return None


def _select_model_columns(model: Model, table: pd.DataFrame) -> pd.DataFrame:
    """Return the model's columns of `table`. An absent column raises, instead of becoming NaN."""
    table = add_time_column(table, model.options.get("time"))
    used = select_columns(table, list(model.design.table.columns))
    used = add_site_column(used, find_site_column(table, list(used)))
    return used.reindex(columns=get_formula_table(model).columns)


def _refit_with_rows(model: Model, new_table: pd.DataFrame) -> Model:
    old_table = get_formula_table(model)
    table = pd.concat([part for part in (old_table, new_table) if len(part)] or [old_table])
    if clock := model.design.time_index:
        table = clock.mark_blank_rows(table, new_table)
    if new_table.index.isin(old_table.index).any():
        # Duplicate index labels are renumbered. On error, retry so that it names the user's labels.
        with suppress(PosterityError):
            return model.refit(table.reset_index(drop=True), keep_defaults=False)
    return model.refit(table, keep_defaults=False)


def _update_conjugate(model: Model, new_table: pd.DataFrame) -> Model:
    keeps_rows = not model.summarised and len(model.design.table) + len(new_table) <= MAX_KEPT_ROWS
    if keeps_rows or not model.family.is_gaussian:
        return _refit_with_rows(model, new_table)
    updated = _build_from_summary(model, new_table)
    without_rows = model if model.summarised else _build_from_summary(model, new_table[:0])
    return replace(
        without_rows, r_factor=updated.r_factor, earlier=(updated.r_factor, updated.count)
    )


def _build_from_summary(model: Model, table: pd.DataFrame) -> Model:
    """Return the model of `table`, with the rows of `model` included as sufficient statistics."""
    encoder_state = model.encoder_state | {"earlier": (model.r_factor, model.count)}
    rebuilt = restore_model(model.formula, table, model.priors, model.options, encoder_state)
    return replace(rebuilt, defaulted=model.defaulted)
