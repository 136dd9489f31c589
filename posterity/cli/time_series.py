"""Options for the report on a model over time."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from posterity.cli.options import ReadOptions
from posterity.exceptions import PosterityError


@dataclass(frozen=True)
class TimeSeriesOptions:
    mark: Annotated[
        list[str] | None, Option(help="'NAME=TIME': an event to mark in the report's plots.")
    ] = None
    forecast: Annotated[
        list[str] | None,
        Option(help="For the report: a number of steps, or a file of future rows per scenario."),
    ] = None

    @property
    def files(self) -> list[Path]:
        return [Path(value) for value in self.forecast or [] if not value.isdecimal()]

    def build_report_options(
        self, report: Path | None, read_options: ReadOptions
    ) -> dict[str, Any]:
        """Return keyword arguments for `po.report`. Call it before sampling, to fail early."""
        if report is None and (self.mark or self.forecast):
            raise PosterityError("--mark and --forecast apply to a report. Add --report out.html.")
        pairs = [text.rpartition("=") for text in self.mark or []]
        events = {name or time: time for name, _, time in pairs}
        future: Any = None
        if len(self.files) < len(self.forecast or []):
            if len(self.forecast or []) > 1:
                raise PosterityError("Give --forecast one number of steps, or else only files.")
            future = int((self.forecast or [])[0])
        elif self.files:
            is_distinct = len({path.stem for path in self.files}) == len(self.files)
            future = {
                p.stem if is_distinct else str(p): read_options.read_table(str(p))
                for p in self.files
            }
        return {"events": events or None, "forecast": future}
