"""A progress bar on standard error, displayed only after a delay."""

import time
from typing import Any, Self

_DISPLAY_DELAY_SECONDS = 2.0


class Progress:
    """If `is_enabled` is None, the bar appears in a terminal or notebook after two seconds."""

    def __init__(self, is_enabled: bool | None = None) -> None:
        self._is_enabled = is_enabled
        self._display_time = time.monotonic() + (0 if is_enabled else _DISPLAY_DELAY_SECONDS)
        self._bar: Any = None
        self._stage = ""

    def update(self, stage: str, fraction: float | None = None, *, is_slow: bool = False) -> None:
        """Set the `stage` and the completed `fraction`, if known. `is_slow` skips the delay."""
        if self._is_enabled is False or not (
            is_slow or self._bar or time.monotonic() >= self._display_time
        ):
            return
        self._bar = self._bar or self._start_bar()
        if stage != self._stage:
            for task in self._bar.task_ids:
                self._bar.remove_task(task)
            self._bar.add_task(stage, total=None if fraction is None else 1)
            self._stage = stage
        self._bar.update(self._bar.task_ids[0], completed=fraction)

    def _start_bar(self) -> Any:
        from rich.console import Console
        from rich.progress import Progress as Bar

        console = Console(stderr=True)
        is_live = console.is_terminal or console.is_jupyter
        bar = Bar(
            console=console,
            transient=is_live,
            disable=not (is_live or self._is_enabled),
            redirect_stdout=False,
        )
        bar.start()
        return bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
