"""The result of `po.fit_many`."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd

from posterity._utils.display import Displayable
from posterity._utils.rounding import format_summary
from posterity.diagnostics.intervals import IntervalSpec
from posterity.exceptions import PosterityError, build_unknown_name_error, format_count, format_list
from posterity.workflows.batch.task import FitOutcome, format_fit_name
from posterity.workflows.result import Fit

_MAX_PRINTED_ROWS = 40
_MAX_PRINTED_REMARKS = 10


@dataclass(frozen=True, eq=False, repr=False)
class Fits(Displayable):
    """The result of `po.fit_many`. `fits[name]` is the fit for a group value or model key."""

    formula: str | None
    by: tuple[str, ...]
    outcomes: Mapping[Hashable, FitOutcome]
    seed: int
    files: Mapping[Hashable, Path]
    """The path of each saved fit, for `po.load`."""
    notes: tuple[str, ...]

    @property
    def fits(self) -> Mapping[Hashable, Fit]:
        """The completed fits by name, whatever their verdicts."""
        return MappingProxyType(
            {name: outcome.fit for name, outcome in self.outcomes.items() if outcome.fit}
        )

    @property
    def errors(self) -> Mapping[Hashable, str]:
        """The error message of each failed fit, by name."""
        return MappingProxyType(
            {name: outcome.error for name, outcome in self.outcomes.items() if not outcome.fit}
        )

    @property
    def labels(self) -> tuple[str, ...]:
        """The parameters that any of the fits has."""
        return tuple(dict.fromkeys(label for fit in self.fits.values() for label in fit.labels))

    @property
    def ok(self) -> bool:
        """Whether every fit completed and passed its verdict."""
        return all(outcome.fit and outcome.fit.verdict.ok for outcome in self.outcomes.values())

    def __getitem__(self, name: Hashable) -> Fit:
        if name not in self.outcomes:
            raise build_unknown_name_error(
                "group" if self.by else "model", name, map(repr, self.outcomes)
            )
        if (outcome := self.outcomes[name]).fit is None:
            raise PosterityError(f"{format_fit_name(name)} could not be fitted. {outcome.error}")
        return outcome.fit

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.outcomes)

    def __len__(self) -> int:
        return len(self.outcomes)

    def summary(self, prob: float = 0.95, interval: str = "hdi") -> pd.DataFrame:
        """A row for each fit and parameter: the name, a fit's summary, `ok` and `verdict`.

        A fit that could not be made has one row, with no numbers and the verdict "error".
        """
        interval_spec = IntervalSpec(prob, interval)
        tables = [
            outcome.fit.summary(prob, interval)
            if outcome.fit and interval_spec != IntervalSpec()
            else outcome.summary
            for outcome in self.outcomes.values()
        ]
        columns = next(summary.columns for summary in tables if summary is not None).rename(None)
        blank = pd.DataFrame(np.nan, [None], columns)
        filled = [blank if summary is None else summary for summary in tables]
        table = pd.DataFrame(
            np.concatenate([summary.to_numpy() for summary in filled]), columns=columns
        )
        table.insert(0, "parameter", [label for summary in filled for label in summary.index])
        fit_indices = np.repeat(np.arange(len(self)), [len(summary) for summary in filled])
        verdicts = self._verdicts.loc[fit_indices, ["ok", "verdict"]].reset_index(drop=True)
        table = self._prepend_name_columns(pd.concat([table, verdicts], axis=1), fit_indices)
        table.attrs = interval_spec.attrs
        return table

    @property
    def table(self) -> pd.DataFrame:
        return self.summary()

    @property
    def verdicts(self) -> pd.DataFrame:
        """A row for each fit: its verdict, what went wrong, what to do, and how it was made."""
        return self._prepend_name_columns(self._verdicts, np.arange(len(self)))

    @cached_property
    def _verdicts(self) -> pd.DataFrame:
        table = pd.DataFrame(map(_build_verdict_row, self.outcomes.values()))
        return table.astype({"seed": "Int64"})

    def _prepend_name_columns(self, table: pd.DataFrame, fit_indices: np.ndarray) -> pd.DataFrame:
        """Return `table` preceded by columns that identify the fit at each of `fit_indices`."""
        names = list(self.outcomes)
        values = list(zip(*names, strict=True)) if len(self.by) > 1 else [names]
        column_names = [f"`{by}`" if by in table else by for by in self.by or ["model"]]
        keys = pd.DataFrame(
            {name: pd.Series(column) for name, column in zip(column_names, values, strict=True)}
        )
        return pd.concat([keys.take(fit_indices).reset_index(drop=True), table], axis=1)

    @property
    def headline(self) -> str:
        if self.ok:
            return f"Every fit passed its verdict ({len(self):,} of {len(self):,})."
        unreliable = [name for name, fit in self.fits.items() if not fit.verdict.ok]
        cases = {"could not be made": list(self.errors), "should not be relied on yet": unreliable}
        phrases = [
            f"{len(names):,} {case} [{_format_names(names)}]"
            for case, names in cases.items()
            if names
        ]
        return f"Of {format_count(len(self), 'fit')}, {' and '.join(phrases)}."

    def facts(self) -> dict[str, str]:
        """What was fitted and how, as headings and short phrases."""
        fits = list(self.fits.values())
        facts = {"Models": f"{len(self):,}"}
        if self.formula:
            model_facts = [fit.model.facts() for fit in fits]
            facts = {
                heading: format_list(dict.fromkeys(entry[heading] for entry in model_facts))
                for heading in ("Formula", "Family", "Event")
                if heading in model_facts[0]
            }
            row_counts = [int(fit.model.design.used.sum()) for fit in fits]
            dropped_count = sum(fit.model.design.dropped_row_count for fit in fits)
            facts["Groups"] = f"{len(self):,}, by {' and '.join(self.by)}"
            facts["Rows"] = (
                f"{sum(row_counts):,} used, from {min(row_counts):,} to {max(row_counts):,} a group"
            )
            facts["Rows"] += (
                f"; {dropped_count:,} dropped for missing values" if dropped_count else ""
            )
        samplers = self._verdicts["sampler"].value_counts()
        facts["Sampler"] = format_list(f"{name} ({count:,})" for name, count in samplers.items())
        chains, draws = fits[0].settings.chains, fits[0].settings.draws
        facts["Draws"] = f"{format_count(chains, 'chain')} of {draws:,} each; seed {self.seed}"
        if self.files:
            directory, resumed_count = (
                next(iter(self.files.values())).parent,
                self._verdicts["resumed"].sum(),
            )
            facts["Saved"] = f"in {directory.name}; {resumed_count:,} resumed from an earlier run"
        return facts

    def for_reading(self, band: IntervalSpec, most: int) -> tuple[pd.DataFrame, str]:
        """The summary's first rows as text, and a caption."""
        table = self.summary(band.prob, band.interval)
        completed = table[table["verdict"] != "error"]
        head, keys = completed.head(most), list(table.columns[: max(len(self.by), 1) + 1])
        numbers = format_summary(head[["mean", "sd", "lower", "upper", "ess_bulk", "r_hat"]])
        caption = f"lower and upper bound the {band}."
        if len(completed) > most:
            caption += f" The first {most:,} of {len(completed):,} rows; the summary table has all."
        parts = [head[keys].astype(str), numbers, head[["verdict"]]]
        return pd.concat(parts, axis=1), caption

    def remarks(self, most: int) -> tuple[list[str], list[str]]:
        """Return up to `most` distinct problems and notes, each prefixed by the fits it affects."""
        problems: dict[str, list[Hashable]] = {}
        notes: dict[str, list[Hashable]] = {}
        for name, error in self.errors.items():
            problems.setdefault(error, []).append(name)
        for name, fit in self.fits.items():
            if not fit.verdict.ok:
                text = " ".join([*fit.verdict.problems[:1], *fit.verdict.advice[:1]])
                problems.setdefault(text, []).append(name)
            for note in fit.verdict.notes:
                notes.setdefault(note, []).append(name)
        return _format_remarks(problems, most), [*self.notes, *_format_remarks(notes, most)]

    def text(self, prob: float = 0.95, interval: str = "hdi") -> str:
        """What printing shows: the facts, the first rows of the summary, and the problems."""
        table, caption = self.for_reading(IntervalSpec(prob, interval), _MAX_PRINTED_ROWS)
        lines = [f"{heading + ':':<9}{fact}" for heading, fact in self.facts().items()]
        lines += ["", table.to_string(index=False), caption, "", self.headline]
        problems, notes = self.remarks(_MAX_PRINTED_REMARKS)
        lines += [
            *(f"  Problem: {problem}" for problem in problems),
            *(f"  Note: {note}" for note in notes),
        ]
        return "\n".join(lines)

    def __repr__(self) -> str:
        return self.text()


def _build_verdict_row(outcome: FitOutcome) -> dict[str, object]:
    fit = outcome.fit
    return {
        "ok": bool(fit and fit.verdict.ok),
        "verdict": fit.verdict.status if fit else "error",
        "problems": " ".join(fit.verdict.problems) if fit else outcome.error,
        "advice": " ".join(fit.verdict.advice) if fit else "",
        "notes": " ".join(fit.verdict.notes) if fit else "",
        "sampler": fit and fit.sampler,
        "seed": fit and fit.seed,
        "resumed": outcome.is_resumed,
    }


def _format_names(names: Iterable[Hashable]) -> str:
    return format_list(
        (f"({format_fit_name(name)})" if isinstance(name, tuple) else name for name in names), 5
    )


def _format_remarks(remarks: Mapping[str, list[Hashable]], max_count: int) -> list[str]:
    lines = [f"{_format_names(names)}: {text}" for text, names in remarks.items()]
    overflow_note = (
        f"{len(lines) - max_count:,} more are in the table of verdicts (.verdicts, --verdicts)."
    )
    return lines if len(lines) <= max_count else [*lines[:max_count], overflow_note]
