"""`po.fit_many`."""

import hashlib
import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from posterity._utils.parallel import resolve_executor
from posterity._utils.progress import Progress
from posterity.exceptions import (
    PosterityError,
    PosterityWarning,
    build_unknown_name_error,
    format_count,
    format_list,
)
from posterity.inference.samplers import Sampler, resolve_sampler
from posterity.inference.settings import MAX_VALUES, Settings
from posterity.models.builder import model as build_model
from posterity.workflows.batch import output_directory
from posterity.workflows.batch.batches import run_tasks
from posterity.workflows.batch.groups import split_into_groups
from posterity.workflows.batch.label_consistency import describe_inconsistent_terms
from posterity.workflows.batch.result import Fits
from posterity.workflows.batch.task import FitOutcome, FitSpec, FitTask, format_fit_name


def fit_many(
    models: str | Iterable[Any] | Mapping[Any, Any],
    data: Any = None,
    by: Any = None,
    *,
    sampler: str | Sampler = "auto",
    chains: int = 4,
    draws: int = 1000,
    tune: int | None = None,
    thin: int = 1,
    init: Any = None,
    seed: int | None = None,
    executor: Executor | None = None,
    save: str | PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> Fits:
    """Fit a formula to each group of a table, or fit each of several models.

    A failed fit does not affect the others. Warns once if any fit is missing or not ok.

    Parameters
    ----------
    models
        A formula; or a list of models, or a dict of them by name.
    data, by
        With a formula: the table, and the column or columns whose values name its groups.
    sampler, chains, draws, tune, thin, init, progress
        As for `po.fit`.
    seed
        Fixes every number. Each fit's own seed comes from this one and the fit's name, so it
        depends neither on the executor nor on which other groups there are.
    executor
        Any `concurrent.futures.Executor`, or a Dask client. By default, this process.
    save
        A directory to which each completed fit is written. A later run reuses every saved fit
        whose data, model and settings are unchanged, and the saved seed if `seed` is None.
    overwrite
        Whether to replace a `posterity-seed.txt` in `save` that holds something other than a seed.
    options
        With a formula: the options of `po.model`, such as `family` and `priors`.

    Examples
    --------
    >>> fits = po.fit_many("mpg ~ wt", "data/mtcars.csv", by="cyl", seed=1)
    >>> fits.summary()
    >>> fits[6].predict({"wt": [3.0]})
    """
    executor, resolved_sampler = resolve_executor(executor), resolve_sampler(sampler)
    settings = Settings.from_arguments(chains, draws, tune, thin, init, seed)
    if isinstance(models, str):
        formula, sources = models, _build_group_sources(models, data, by, options)
    else:
        formula, sources = None, _build_model_sources(models, data, by, options)
    _check_draw_limit(len(sources.names), settings)

    directory = None if save is None else output_directory.prepare_directory(save)
    if directory:
        if seed is None and (saved_seed := output_directory.read_seed(directory)) is not None:
            settings = replace(settings, seed=saved_seed)
        output_directory.write_seed(directory, settings.seed, overwrite)
    shared_settings = {
        "chains": chains,
        "draws": draws,
        "tune": tune,
        "thin": thin,
        "init": settings.init,
    }
    spec = FitSpec(
        formula, shared_settings | {"sampler": resolved_sampler}, directory is not None, options
    )
    cache_key = (formula, resolved_sampler, settings, version("posterity"))
    files = (
        [directory / _build_fit_file_name(name, cache_key) for name in sources.names]
        if directory
        else []
    )

    outcomes = _run_fits(spec, sources, settings.seed, files, executor, progress)
    _require_one_fit(sources.names, outcomes)
    outcomes_by_name = dict(zip(sources.names, outcomes, strict=True))
    fits = {name: outcome.fit for name, outcome in outcomes_by_name.items() if outcome.fit}
    warning_messages = describe_inconsistent_terms(fits) if formula else []
    if save_errors := {
        name: outcome.save_error for name, outcome in outcomes_by_name.items() if outcome.save_error
    }:
        warning_messages.append(
            f"Not saved: {format_list(map(format_fit_name, save_errors))}. "
            f"{next(iter(save_errors.values()))}"
        )
    paths = {
        name: file
        for name, file in zip(outcomes_by_name, files, strict=False)
        if name in fits and name not in save_errors
    }
    result = Fits(
        formula,
        sources.by,
        outcomes_by_name,
        settings.seed,
        paths,
        (*sources.notes, *warning_messages),
    )
    for message in ([] if result.ok else [result.headline]) + warning_messages:
        warnings.warn(message, PosterityWarning, stacklevel=2)
    return result


@dataclass(frozen=True, eq=False)
class _ModelSources:
    names: list[Hashable]
    get_source: Callable[[Hashable], Any]
    by: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def _build_group_sources(
    formula: str, data: Any, by: Any, options: dict[str, Any]
) -> _ModelSources:
    if data is None:
        raise PosterityError(
            "A formula needs a table and its groups: po.fit_many('y ~ x', table, by='store')."
        )
    valid_options = [*inspect.signature(build_model).parameters][2:]
    for name in options.keys() - valid_options:
        raise build_unknown_name_error(
            "option", name, [*valid_options, *inspect.signature(fit_many).parameters][:-1]
        )
    groups = split_into_groups(formula, data, by, options)
    dropped_note = f"Dropped for having no group: {format_count(groups.dropped_row_count, 'row')}."
    return _ModelSources(
        list(groups.row_indices),
        groups.get_rows,
        groups.by,
        (dropped_note,) if groups.dropped_row_count else (),
    )


def _build_model_sources(models: Any, data: Any, by: Any, options: dict[str, Any]) -> _ModelSources:
    if not isinstance(models, Iterable) or hasattr(models, "columns"):
        raise PosterityError(
            "po.fit_many takes a formula, as in po.fit_many('y ~ x', table, by='store'), or a "
            f"list or dict of models, not {type(models).__name__}."
        )
    if unexpected := [
        *options,
        *(name for name, value in {"data": data, "by": by}.items() if value is not None),
    ]:
        raise PosterityError(
            f"{unexpected[0]}= does not apply to a list or dict of models, which hold their own "
            "data and options. Leave it out, or give a formula."
        )
    models_by_name = dict(models if isinstance(models, Mapping) else enumerate(models))
    if not models_by_name:
        raise PosterityError("There is no model to fit. Give at least one.")
    return _ModelSources(list(models_by_name), models_by_name.__getitem__)


def _run_fits(
    spec: FitSpec,
    sources: _ModelSources,
    seed: int,
    files: list[Path],
    executor: Executor | None,
    progress: bool | None,
) -> list[FitOutcome]:
    def build_task(index: int) -> FitTask:
        name = sources.names[index]
        digest = hashlib.sha256(f"{seed} {_format_canonical_name(name)}".encode()).digest()
        saved_content = output_directory.read_file(files[index]) if files else None
        return FitTask(index, sources.get_source(name), int.from_bytes(digest[:6]), saved_content)

    task_count = len(sources.names)
    outcomes, results = (
        [FitOutcome()] * task_count,
        run_tasks(spec, build_task, task_count, executor),
    )
    with warnings.catch_warnings(), closing(results), Progress(progress) as bar:
        # `fit_many` emits one combined warning.
        warnings.filterwarnings("ignore", "Verdict: ", PosterityWarning)
        for completed_count, (index, outcome, content) in enumerate(results, 1):
            outcomes[index] = outcome
            if content:
                output_directory.write_file(files[index], content)
            bar.update(f"Fitting {format_count(task_count, 'model')}", completed_count / task_count)
    return outcomes


def _format_canonical_name(name: Hashable) -> str:
    """Return text that distinguishes 1 from '1', and is equal for NumPy and Python numbers."""
    if isinstance(name, tuple):
        return repr([*map(_format_canonical_name, name)])
    value = name.item() if isinstance(name, np.generic) else name
    # A column of whole numbers turns to floats once one of them is missing.
    return repr(int(value) if isinstance(value, float) and value.is_integer() else value)


def _build_fit_file_name(name: Hashable, cache_key: object) -> str:
    return output_directory.build_file_name(
        format_fit_name(name), f"{_format_canonical_name(name)} {cache_key!r}"
    )


def _check_draw_limit(fit_count: int, settings: Settings) -> None:
    if (draw_count := fit_count * settings.chains * settings.draws) > MAX_VALUES:
        raise PosterityError(
            f"{fit_count:,} fits would hold {draw_count:,} draws, and the limit is {MAX_VALUES:,}. "
            "Check that by= names the right column, keep fewer draws, or fit them in batches."
        )


def _require_one_fit(names: list[Hashable], outcomes: list[FitOutcome]) -> None:
    if not any(outcome.fit for outcome in outcomes):
        errors = [outcome.error for outcome in outcomes]
        most_common_error = Counter(errors).most_common(1)[0][0]
        name = format_fit_name(names[errors.index(most_common_error)])
        raise PosterityError(f"No model could be fitted. For {name}: {most_common_error}")
