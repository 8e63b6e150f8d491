"""The command that lists the series of a DICOM export."""

from pathlib import Path
from typing import Annotated

import typer

from cvrunner.cli.application import command
from cvrunner.core.paths import local_path
from cvrunner.core.phrases import printable


@command
def index(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A folder of DICOM files, at any depth.")],
    out: Annotated[Path, typer.Option(help="The table to write.")] = Path("series.csv"),
) -> None:
    """List the series of a DICOM export, as a table to add labels to."""
    from cvrunner.commands.index import index

    for line in index(local_path(folder), local_path(out)):
        typer.echo(printable(line))
