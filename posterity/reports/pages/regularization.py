"""Reports on coefficient paths, validation and learning curves, and bias against variance."""

import pandas as pd

from posterity.analysis.regularization.bias_variance import BiasVariance
from posterity.analysis.regularization.coefficient_path import CoefficientPath
from posterity.analysis.regularization.learning_curve import LearningCurve
from posterity.analysis.regularization.validation_curve import ValidationCurve
from posterity.diagnostics.intervals import IntervalSpec
from posterity.models.model import Model
from posterity.reports import plots
from posterity.reports.page import Callout, Facts, Page, Picture, Section, Table, build_page

_STRENGTH_CAPTION = "Strength is the lambda of ridge and lasso: the larger, the narrower the prior."
_MAX_COLUMNS = 10


@build_page.register
def _build_path_page(path: CoefficientPath, band: IntervalSpec) -> Page:
    heading = f"The mode of each coefficient under {path.prior.title()} priors of each strength."
    picture = Picture(plots.coefficient_path(path), f"Each slope's mode. {_STRENGTH_CAPTION}")
    table = path.table.iloc[:, :_MAX_COLUMNS]
    return _build_curve_page(
        "Coefficient path", path.model, Callout("answer", heading), picture, table
    )


@build_page.register
def _build_validation_page(curve: ValidationCurve, band: IntervalSpec) -> Page:
    how = "The highest evidence" if curve.by == "evidence" else "The lowest validation error"
    picture = Picture(plots.validation_curve(curve), f"{how} marks the best. {_STRENGTH_CAPTION}")
    lead = Callout("answer", curve.headline, curve.notes)
    model = curve.shrinkage.model
    return _build_curve_page(
        "Validation curve", model, lead, picture, curve.table, Seed=str(curve.seed)
    )


@build_page.register
def _build_learning_page(curve: LearningCurve, band: IntervalSpec) -> Page:
    caption = (
        "If both errors level off high, the model is too simple. If a wide gap remains, it needs "
        "more rows or a stronger prior."
    )
    lead, picture = Callout("answer", curve.headline), Picture(plots.learning_curve(curve), caption)
    return _build_curve_page(
        "Learning curve", curve.model, lead, picture, curve.table, Seed=str(curve.seed)
    )


@build_page.register
def _build_bias_variance_page(result: BiasVariance, band: IntervalSpec) -> Page:
    caption = f"A stronger prior trades variance for bias. {_STRENGTH_CAPTION}"
    lead, picture = (
        Callout("answer", result.headline),
        Picture(plots.bias_variance(result), caption),
    )
    return _build_curve_page("Bias and variance", result.model, lead, picture, result.table)


def _build_curve_page(
    kind: str, model: Model, lead: Callout, picture: Picture, table: pd.DataFrame, **facts: str
) -> Page:
    numbers = table.rename(index=lambda value: f"{value:.6g}")
    sections = [
        Section("Curves", [picture]),
        Section("Numbers", [Table(numbers)]),
        Section("Model", [Facts(model.facts() | facts)]),
    ]
    return Page(kind, model.formula, [lead], sections)
