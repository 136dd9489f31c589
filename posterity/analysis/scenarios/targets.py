"""Regressions of many responses on the same covariates (`po.fit_targets`)."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity.exceptions import (
    PosterityError,
    PosterityWarning,
    format_count,
    format_list,
    get_choice,
)
from posterity.formula.parser import parse_formula
from posterity.inference.settings import resolve_seed
from posterity.io.cells import format_rows
from posterity.io.columns import select_columns, to_numbers
from posterity.io.tables import to_dataframe
from posterity.models.builder import model as build_model
from posterity.models.draw_statistics import compute_draw_statistics
from posterity.models.priors.conjugate import Jeffreys
from posterity.workflows.fit import fit as fit_model
from posterity.workflows.result import Fit

_LOWER_BOUNDS = {"identity": -np.inf, "log": 0.0, "log1p": -1.0}
"""The exclusive lower bound of a value on each scale."""
_OUTLIER_FALSE_POSITIVE_RATE = 0.05


@dataclass(frozen=True, eq=False, repr=False)
class Targets(Displayable, Mapping[str, Fit]):
    """A fit for each target, by name. Pass it to `po.score` as it is."""

    fits: Mapping[str, Fit]
    scales: Mapping[str, str]
    unloggable: Mapping[str, pd.Index]
    """For each target, the rows that were left out because their value has no logarithm."""

    def __getitem__(self, name: str) -> Fit:
        return self.fits[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    @cached_property
    def _residual_table(self) -> pd.DataFrame:
        tables = {name: _compute_residuals(fit) for name, fit in self.fits.items()}
        rows = pd.concat(tables, names=["target"])
        return rows.rename_axis([name or "row" for name in rows.index.names])

    @property
    def residuals(self) -> pd.DataFrame:
        """By (target, row), on the modelled scale. `z` is in robust sds of the residuals."""
        return self._residual_table.drop(columns="is_outlier")

    @property
    def outliers(self) -> pd.DataFrame:
        """The rows whose |z| exceeds a Bonferroni limit, at a 5% error rate per target."""
        return self.residuals[self._residual_table["is_outlier"].to_numpy()]

    @property
    def table(self) -> pd.DataFrame:
        """Each target's error on its fitted rows, beside that of a model with only a mean."""
        rows = []
        for name, fit in self.fits.items():
            residuals = self._residual_table.loc[name]
            mse, baseline = (residuals["residual"] ** 2).mean(), residuals["observed"].var(ddof=0)
            is_constant = np.ptp(residuals["fitted"]) == 0
            rows.append(
                {
                    "scale": self.scales[name],
                    "rows": len(residuals),
                    "unloggable": len(self.unloggable[name]),
                    "mse": mse,
                    "mse_mean_only": baseline,
                    "mse_ratio": mse / baseline,
                    "correlation": np.nan
                    if is_constant
                    else residuals["observed"].corr(residuals["fitted"]),
                    "outliers": int(residuals["is_outlier"].sum()),
                    "ok": fit.verdict.ok,
                }
            )
        return pd.DataFrame(rows, pd.Index(list(self.fits), name="target"))

    @property
    def notes(self) -> tuple[str, ...]:
        counts = _format_unloggable_counts(self.unloggable)
        return (f"Left out, as they have no logarithm: {counts}.",) if counts else ()

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format)
        return "\n".join([table, *(f"\nNote: {note}" for note in self.notes)])


def fit_targets(
    targets: Sequence[str] | Mapping[str, str],
    terms: str,
    data: Any,
    *,
    scale: str = "identity",
    unloggable: str = "error",
    priors: Any = None,
    missing: str = "error",
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Targets:
    """Fit a Gaussian regression of each target on the same terms.

    Parameters
    ----------
    targets
        Column names, or a dict from each to its own scale.
    terms
        The right side of a formula, such as ``"distance + halo"``.
    scale
        ``"identity"``, ``"log"``, or ``"log1p"`` for log(1 + y).
    unloggable
        ``"error"``, or ``"drop"`` to leave a value that has no logarithm out of its own target.
    priors
        As `po.model` takes them. For fixed terms alone the default is `Jeffreys`, which suits any
        units and gives exact scores.
    settings
        Passed to `po.fit`.

    Examples
    --------
    >>> po.fit_targets(["mpg", "qsec"], "wt + hp", "data/mtcars.csv", scale="log").table
    """
    names = [targets] if isinstance(targets, str) else list(targets)
    scales = dict(targets) if isinstance(targets, Mapping) else dict.fromkeys(names, scale)
    if not names or not isinstance(terms, str) or "~" in (terms := terms.strip().lstrip("~")):
        raise PosterityError("Give a list of targets, and the right side of a formula: 'x + z'.")
    should_drop = get_choice("value of unloggable", unloggable, {"error": False, "drop": True})
    table = to_dataframe(data).rename(columns=str)
    is_unloggable = {}
    for name, column in select_columns(table, list(scales)).items():
        is_present = column.notna().to_numpy()
        is_unloggable[name] = is_present.copy()
        is_unloggable[name][is_present] = to_numbers(column[is_present]) <= get_choice(
            "scale", scales[name], _LOWER_BOUNDS
        )
    rows = {name: table.index[mask] for name, mask in is_unloggable.items()}
    if not should_drop and (counts := _format_unloggable_counts(rows)):
        raise PosterityError(
            f"Some values have no logarithm: {counts}. Use scale='log1p' for zeros, or leave "
            "those values out with unloggable='drop'."
        )
    if priors is None and not parse_formula(f"`{names[0]}` ~ {terms}", list(table)).specials:
        priors = Jeffreys()
    non_covariates = {
        n for n in scales if not re.search(rf"(?<![\w.]){re.escape(n)}(?![\w.])", terms)
    }
    shared_seed = resolve_seed(seed)

    def fit_target(name: str) -> Fit:
        column = name if name.isidentifier() else f"`{name}`"
        response = column if scales[name] == "identity" else f"{scales[name]}({column})"
        formula = f"{response} ~ {terms}"
        # A dot stands for the covariates, and not for the other targets.
        target_table = table.drop(columns=list(non_covariates - {name}))
        try:
            model = build_model(
                formula, target_table[~is_unloggable[name]], priors=priors, missing=missing
            )
            if is_unloggable[name].any():
                # The rows stay in the table, so that every target takes the same scenarios.
                target_table = target_table.assign(
                    **{name: target_table[name].mask(is_unloggable[name])}
                )
                model = build_model(formula, target_table, priors=priors, missing="drop")
            with warnings.catch_warnings(action="ignore", category=PosterityWarning):
                return fit_model(model, seed=shared_seed, progress=False, **settings)
        except PosterityError as error:
            raise PosterityError(f"For the target {name!r}: {error}") from None

    results = map_tasks(fit_target, list(scales), executor, stage="Fitting", progress=progress)
    fits = dict(zip(scales, list(results), strict=True))
    if failed := [name for name, fit in fits.items() if not fit.verdict.ok]:
        message = f"The fit of {format_list(failed)} is not ok. {fits[failed[0]].verdict}"
        warnings.warn(message, PosterityWarning, stacklevel=2)
    return Targets(fits, scales, rows)


def _format_unloggable_counts(rows: Mapping[str, pd.Index]) -> str:
    return "; ".join(
        f"{format_count(len(labels), 'value')} of {name!r}, in {format_rows(labels)}"
        for name, labels in rows.items()
        if len(labels)
    )


def _compute_residuals(fit: Fit) -> pd.DataFrame:
    """Return each fitted row's residual r and z = (r - median(r)) / (MAD(r) / 0.6745)."""
    model = fit.model
    rows = model.design.fitted
    if model.explain_no_closed_form() or model.design.formula.specials:
        fitted = compute_draw_statistics(model, fit.values, fit.seed).mean_predictor
    else:
        beta = dict(model.exact().mean) | model.fixed
        fitted = rows.matrix @ [beta[label] for label in model.design.encoder.labels] + rows.offset
    residuals = model.response - fitted
    # The median absolute deviation, which the outliers themselves cannot inflate.
    deviations = residuals - np.median(residuals)
    z = deviations / (np.median(np.abs(deviations)) / ndtri(0.75) or deviations.std() or 1.0)
    # The MAD is 37% efficient, so z is roughly t with 0.37 n degrees of freedom.
    limit = -stdtrit(max(0.37 * len(z), 2), _OUTLIER_FALSE_POSITIVE_RATE / (2 * len(z)))
    columns = {"observed": model.response, "fitted": fitted, "residual": residuals, "z": z}
    return pd.DataFrame(columns | {"is_outlier": np.abs(z) > limit}, rows.index)
