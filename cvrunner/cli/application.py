"""The Typer application, and what all its commands share."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from cvrunner.cli.flags import (
    require_single_values,
)
from cvrunner.cli.help_pages import CommandsByStage, stage_and_example, without_python_types
from cvrunner.cli.stopping import STOPPED_STATUS, say_stopped
from cvrunner.core import buckets
from cvrunner.core.errors import InputError, RunError
from cvrunner.core.paths import location
from cvrunner.core.phrases import printable
from cvrunner.core.versions import VERSION

if TYPE_CHECKING:
    from cvrunner.report.results import Results
    from cvrunner.report.terminal import ProgressDisplay

app = typer.Typer(
    cls=CommandsByStage,
    epilog="For a command's flags and an example, run: cvrunner COMMAND --help",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]


@contextmanager
def exit_status() -> Iterator[None]:
    """Turns an expected failure into a message and an exit status, without a traceback."""
    try:
        yield
    except (InputError, RunError) as error:
        typer.echo(f"Error: {error}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    except OSError as error:
        typer.echo(printable(f"Error: {error}"), err=True)
        raise typer.Exit(1) from None
    except (KeyboardInterrupt, SystemExit):  # while Ray starts, it turns SIGTERM into SystemExit
        say_stopped()
        raise typer.Exit(STOPPED_STATUS) from None


class _Echo(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(printable(record.getMessage()), err=True)


@contextmanager
def _saying_what_buckets_do() -> Iterator[None]:
    """Prints why a command waits: for a large download, a lease or a server."""
    log, handler = logging.getLogger("cvrunner.buckets"), _Echo()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)


class StrictCommand(TyperCommand):
    """Refuses a repeated flag, where Typer's own command keeps the last value."""

    def get_params(self, ctx: Any) -> list[Any]:
        return without_python_types(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args.copy())  # the parser empties its list
        with exit_status():
            require_single_values(self.params, args)
        return rest


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Registers a command. Its paths arrive as `location` returns them, and its errors become an exit status."""

    def checked(value: object) -> object:
        if isinstance(value, list):
            return [checked(each) for each in value]
        return location(value) if isinstance(value, Path) else value

    @wraps(function)
    def run(**arguments: object) -> None:
        with exit_status(), _saying_what_buckets_do():
            buckets.afresh(function)(**{name: checked(value) for name, value in arguments.items()})

    stage, example = stage_and_example(function.__name__.replace("_", "-"))
    text = f"{function.__doc__}\n\nExample: {example}"
    return app.command(cls=StrictCommand, help=text, rich_help_panel=stage)(run)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"cvrunner {VERSION}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Patient-disjoint evaluation of models for medical images, with paired statistics."""


def progress_display() -> "ProgressDisplay":
    from cvrunner.report.terminal import ProgressDisplay, console

    return ProgressDisplay(console())


def show(results: "Results", folder: Path | None) -> None:
    from cvrunner.report.terminal import console, show_results

    show_results(results, folder, console())
