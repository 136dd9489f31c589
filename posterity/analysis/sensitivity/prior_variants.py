"""`po.sensitivity`: one model under several priors."""

import warnings
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.parallel import map_tasks
from posterity.analysis.hypotheses.equivalence import compute_interval_probability
from posterity.analysis.refitting import (
    fit_without_warnings,
    get_convergence_warnings,
    get_refit_settings,
)
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import (
    PosterityError,
    PosterityWarning,
    build_unknown_name_error,
    format_list,
)
from posterity.inference.settings import resolve_seed
from posterity.models.model import Model
from posterity.workflows.fit import fit as fit_model
from posterity.workflows.paths import describe_initial_values
from posterity.workflows.result import Fit

_SHIFT_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity(Displayable):
    fits: Mapping[str, Fit]
    parameters: tuple[str, ...]
    band: IntervalSpec

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each (prior, parameter).

        `sign` says which side of zero the interval is on; `verdict`, whether the chains passed.
        """
        parts = {}
        for name, fit in self.fits.items():
            labels = [label for label in self.parameters if label in fit.labels]
            part = fit.summary(**vars(self.band)).loc[labels, ["mean", "sd", "lower", "upper"]]
            conditions = [part["lower"] > 0, part["upper"] < 0]
            parts[name] = part.assign(
                p_positive=[
                    compute_interval_probability(fit, label, 0, np.inf) for label in labels
                ],
                sign=np.select(conditions, ["positive", "negative"], "unclear"),
                verdict=fit.verdict.status,
            )
        table = pd.concat(parts, names=["prior", "parameter"])
        table.attrs = self.band.attrs
        return table

    @property
    def problems(self) -> list[str]:
        return [
            f"{name}: {message}"
            for name, fit in self.fits.items()
            for message in get_convergence_warnings(fit)
        ]

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def findings(self) -> list[str]:
        """One sentence on changes of sign and one on shifts of the mean, where there are any."""
        by_label = self.table.groupby("parameter", sort=False)
        sign_counts = by_label["sign"].nunique()
        shifts = by_label["mean"].agg(np.ptp) / by_label["sd"].min()
        sign_changes = sign_counts.index[sign_counts > 1]
        large_shifts = shifts[shifts > _SHIFT_THRESHOLD]
        shift_descriptions = (f"{label} ({shift:.1f} sds)" for label, shift in large_shifts.items())
        return [
            *[f"The prior decides what can be said of the sign of {format_list(sign_changes)}."]
            * bool(len(sign_changes)),
            *[f"The prior moves the estimate of {format_list(shift_descriptions)}."]
            * bool(len(large_shifts)),
        ]

    @property
    def headline(self) -> str:
        if not self.ok:
            return "Not every fit passed its checks, so this table cannot be relied on yet."
        if len(self.fits) < 2:
            return "There is only one prior here. Name another to see what it changes."
        return " ".join(self.findings) or (
            "The priors agree: no conclusion about a sign changes, and no estimate moves by half "
            "a posterior sd."
        )

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.4g}".format)
        lines = [table, f"lower and upper bound the {self.band}.", "", self.headline]
        lines += describe_initial_values(next(iter(self.fits.values())).model, self.parameters)
        return "\n".join([*lines, *(f"Problem: {problem}" for problem in self.problems)])


def sensitivity(
    model: Model | Fit,
    priors: Mapping[str, Any],
    *,
    parameters: str | Sequence[str] | None = None,
    prob: float = 0.95,
    interval: str = "hdi",
    seed: int | None = None,
    executor: Executor | None = None,
    progress: bool | None = None,
    **settings: Any,
) -> Sensitivity:
    """Fit one model under each of several named priors, and tabulate the differences.

    Parameters
    ----------
    model
        A model; or a fit, whose run length and seed are then kept unless others are given.
    priors
        By name, anything that `po.model` takes as `priors=`; or None, for the model's own. What a
        dict leaves out keeps the model's prior.
    parameters
        The labels to tabulate; by default all but the groups' effects.
    settings
        For `po.fit`: `sampler`, `chains`, `draws` and so on.

    Examples
    --------
    >>> model = po.model("vs ~ mpg", "data/mtcars.csv", family="bernoulli")
    >>> po.sensitivity(model, {"default": None, "sceptical": {"mpg": po.Normal(0, 0.1)}}, seed=1)
    """
    interval_spec, allowed = IntervalSpec(prob, interval), list(signature(fit_model).parameters)[1:]
    if unknown_settings := sorted(settings.keys() - allowed):
        raise build_unknown_name_error("setting", unknown_settings[0], allowed)
    if isinstance(model, Fit):
        settings, seed = get_refit_settings(model) | settings, model.seed if seed is None else seed
        model = model.formula_model("po.sensitivity")
    if not isinstance(model, Model) or not isinstance(priors, Mapping) or not priors:
        raise PosterityError(
            "po.sensitivity takes a model from po.model, and priors by name, as in "
            "{'wide': {'coefficients': Normal(0, 100)}, 'narrow': {'coefficients': Normal(0, 1)}}."
        )
    variants = [_build_variant(model, name, prior) for name, prior in priors.items()]
    all_labels = list(dict.fromkeys(label for variant in variants for label in variant.labels))
    default_labels = list(
        dict.fromkeys(label for variant in variants for label in variant.headline)
    )
    requested_labels = (
        () if parameters is None else np.atleast_1d(np.array(parameters, dtype=object))
    )
    labels = list(requested_labels) or default_labels
    for label in labels:
        if label not in all_labels:
            raise build_unknown_name_error("parameter", label, all_labels)
    fit_one_variant = partial(fit_without_warnings, seed=resolve_seed(seed), **settings)
    fits = list(map_tasks(fit_one_variant, variants, executor, stage="Priors", progress=progress))
    result = Sensitivity(
        dict(zip(priors, fits, strict=True)), tuple(dict.fromkeys(labels)), interval_spec
    )
    if not result.ok:
        warnings.warn(" ".join(result.problems), PosterityWarning, stacklevel=2)
    return result


def _build_variant(model: Model, name: str, priors: Any) -> Model:
    try:
        return model if priors is None else model.refit(model.design.table, priors=priors)
    except PosterityError as error:
        raise PosterityError(f"In the priors named {name!r}: {error}") from None
