"""The inputs and results of one task of `po.fit_many`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from posterity.exceptions import PosterityError
from posterity.models.builder import model as build_model
from posterity.workflows.batch.output_directory import load_matching_fit, serialize_fit
from posterity.workflows.fit import fit
from posterity.workflows.result import Fit


@dataclass(frozen=True, eq=False)
class FitTask:
    index: int
    source: Any
    """A model, or the rows from which `FitSpec` builds one."""
    seed: int
    saved_content: bytes | None
    """The content of the file saved by an earlier run with the same settings."""


@dataclass(frozen=True, eq=False)
class FitOutcome:
    """A fit with its summary, or the error message if fitting failed."""

    fit: Fit | None = None
    summary: pd.DataFrame | None = None
    error: str = ""
    is_resumed: bool = False
    save_error: str = ""
    """The error message if saving failed."""


type TaskResult = tuple[int, FitOutcome, bytes | None]
"""A task's index, its outcome, and the file content to save."""


@dataclass(frozen=True, eq=False)
class FitSpec:
    """The formula, sampler settings and model options that all tasks share."""

    formula: str | None
    settings: Mapping[str, Any]
    is_saved: bool
    options: Mapping[str, Any]

    def run_task(self, task: FitTask) -> TaskResult:
        model = task.source
        if self.formula is not None:
            model = build_model(self.formula, task.source, **self.options)
        if task.saved_content and (saved_fit := load_matching_fit(task.saved_content, model)):
            return task.index, _build_outcome(saved_fit, is_resumed=True), None
        new_fit = fit(model, **self.settings, seed=task.seed, progress=False)
        outcome = _build_outcome(new_fit)
        try:
            return task.index, outcome, serialize_fit(new_fit) if self.is_saved else None
        except Exception as error:  # a failed save must not discard the fit
            return task.index, replace(outcome, save_error=_format_error(error)), None


def build_failure_result(task: FitTask, error: Exception) -> TaskResult:
    return task.index, FitOutcome(error=_format_error(error)), None


def _format_error(error: Exception) -> str:
    return str(error) if isinstance(error, PosterityError) else f"{type(error).__name__}: {error}"


def _build_outcome(result: Fit, is_resumed: bool = False) -> FitOutcome:
    _ = result.verdict  # cached on the worker, so that the caller's process is not a bottleneck
    return FitOutcome(result, result.summary(), is_resumed=is_resumed)


def format_fit_name(name: Hashable) -> str:
    """Return a fit's name as text, joining the parts of a tuple with commas."""
    return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)
