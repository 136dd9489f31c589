"""Report sections on the response scale: effects, and the calibration of outcomes."""

import warnings
from collections.abc import Callable

from posterity.analysis.checking.frequencies import MAX_OBSERVATIONS, has_counts, has_probabilities
from posterity.analysis.effects.conditional import build_prediction_grid, get_curve_predictors
from posterity.analysis.effects.derived import get_ratio_labels, get_ratio_name, ratios
from posterity.analysis.effects.marginal import describe_effect_target, marginal_effects
from posterity.analysis.effects.predictors import get_predictors
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, PosterityWarning
from posterity.models.model import Model
from posterity.models.observations import has_only_fixed_effects
from posterity.reports import plots
from posterity.reports.page import Part, Picture, Section, Table, Text
from posterity.reports.pages.fit import register_fit_section
from posterity.workflows.result import Fit

_MAX_COLUMNS = 12
_MAX_RATIOS = 60
# Predictions of one row under one draw: about a second's worth.
_MAX_COST = 100_000_000


def _get_model_with_rows(fit: Fit) -> Model | None:
    return fit.model if isinstance(fit.model, Model) and len(fit.model.response) else None


@register_fit_section(15)
def _build_effects_section(fit: Fit, band: IntervalSpec) -> Section | None:
    # A drifting effect has no one size, and its path is shown instead.
    if (model := _get_model_with_rows(fit)) is None or model.design.formula.is_dynamic:
        return None
    names = get_curve_predictors(model)
    parts: list[Part] = []
    for make in (_build_effect_curves, _build_marginal_effects_table) if names else ():
        parts += _build_defined_parts(make, fit, names[:_MAX_COLUMNS], band)
    if len(names) > _MAX_COLUMNS:
        parts.append(Text(f"Shown are the first {_MAX_COLUMNS} of {len(names):,} predictors."))
    if (kind := get_ratio_name(model)) and 0 < len(get_ratio_labels(model)) <= _MAX_RATIOS:
        table = ratios(fit, prob=band.prob, interval=band.interval).rename_axis(columns=None)
        caption = f"The {kind} for one more unit of each term, with its {band}. 1 is no effect."
        parts.append(Table(table, caption))
    return Section("Effects", parts) if parts else None


def _build_defined_parts(
    build: Callable[[Fit, list[str], IntervalSpec], list[Part]],
    fit: Fit,
    names: list[str],
    band: IntervalSpec,
) -> list[Part]:
    """Call `build` on all columns or, if that fails, on each column that has a defined effect."""
    try:
        return build(fit, names, band)
    except PosterityError:
        if len(names) == 1:
            return []
        return [part for name in names for part in _build_defined_parts(build, fit, [name], band)]


def _build_effect_curves(fit: Fit, names: list[str], band: IntervalSpec) -> list[Part]:
    caption = f"The {describe_effect_target(fit.model)} along each predictor, with its {band}."
    if len(get_predictors(fit.model)) > 1:
        caption += " Other numbers are held at their means, and factors at their commonest level."
    if build_prediction_grid(fit.model, names[0]).zeroed_terms:
        caption += " The curves have group effects at zero."
    return [Picture(plots.effects(fit, names, prob=band.prob, interval=band.interval), caption)]


def _build_marginal_effects_table(fit: Fit, names: list[str], band: IntervalSpec) -> list[Part]:
    model, known = fit.model, get_predictors(fit.model)
    passes = sum(len(known[name].levels or "up") for name in names)
    is_linear = model.family.link == "identity" and has_only_fixed_effects(model)
    each_row = model.design.matrix.shape[1] if is_linear else len(fit.chains.index)
    if passes * len(model.response) * each_row > _MAX_COST or passes > _MAX_RATIOS:
        return [Text("Average effects would be slow here. po.marginal_effects(fit) gives them.")]
    with warnings.catch_warnings(action="ignore", category=PosterityWarning):
        table = marginal_effects(fit, names, prob=band.prob, interval=band.interval)
    notes: list[Part] = [Text(reason) for reason in table.attrs.get("undefined", {}).values()]
    if (table := table.dropna(subset="mean")).empty:
        return notes
    caption = (
        f"The change in the {describe_effect_target(model)}, averaged over the fitted rows, with "
        f"its {band}. A slope is per unit of its column."
    )
    return [Table(table.set_axis([": ".join(key) for key in table.index]), caption), *notes]


@register_fit_section(42)
def _build_frequencies_section(fit: Fit, band: IntervalSpec) -> Section | None:
    if (model := _get_model_with_rows(fit)) is None:
        return None
    parts, options = [], vars(band)
    if has_probabilities(model):
        formula = model.design.formula
        # With one probability for every row, there is nothing to calibrate.
        if not (formula.predictor_columns or formula.specials or formula.is_dynamic):
            return None
        caption = (
            "Rows are grouped by their fitted probability. A point outside its bar is a share of "
            "events that the model would seldom produce."
        )
        parts.append(Picture(plots.calibration(fit, **options), caption))
    elif has_counts(model) and model.count <= MAX_OBSERVATIONS:
        caption = (
            "How many rows have each count. Points above the bars at both ends and below them in "
            "the middle mean that the counts vary more than the model allows."
        )
        parts.append(Picture(plots.rootogram(fit, **options), caption))
    return Section("How often outcomes occur", parts) if parts else None
