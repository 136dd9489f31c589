"""The Typer application and its handling of errors and warnings."""

import atexit
import gc
import pkgutil
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from io import TextIOWrapper
from typing import Annotated, Any

import typer

from posterity.cli import commands
from posterity.exceptions import PosterityError, PosterityWarning, escape_controls

EXIT_BAD_INPUT = 2
EXIT_NOT_OK = 3

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 100},
)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print(f"posterity {version('posterity')}")
        raise typer.Exit


@app.callback()
def _handle_global_options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """From a table to a checked posterior and a report.

    Exit status: 0 if all is well, 2 for bad input, 3 if the verdict is not ok (results are still
    written).
    """


def main(arguments: Sequence[str] | None = None) -> None:
    # Imports create about a million long-lived objects, which the GC would scan repeatedly.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        import_module(module.name)
    # Typer would truncate each summary, and list the commands in import order.
    for command in app.registered_commands:
        command.short_help = (command.callback.__doc__ or "").partition("\n\n")[0]
    app.registered_commands.sort(
        key=lambda command: (_get_command_name(command) != "fit", _get_command_name(command))
    )
    # A character that the console cannot encode must not abort a finished fit.
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("always", PosterityWarning)
        warnings.showwarning = _show_warning
        try:
            app(arguments, prog_name="posterity")
        except PosterityError as error:
            print(f"Error: {error}", file=sys.stderr)
            sys.exit(EXIT_BAD_INPUT)
        except MemoryError:
            print("Error: Memory ran out. Use fewer rows, terms or draws.", file=sys.stderr)
            sys.exit(1)


def _get_command_name(command: Any) -> str:
    return str(command.name or command.callback.__name__)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(escape_controls(f"Warning: {message}"), file=sys.stderr)
