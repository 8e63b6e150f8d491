"""`cvrunner init` writes a commented config to start from."""

import shlex
from pathlib import Path

from cvrunner.config.loading import PRESETS
from cvrunner.core.errors import InputError


def write_starter(file: Path) -> None:
    """Writes the commented config of `cvrunner init`, and never replaces a file."""
    starter = (PRESETS / "starter.yaml").read_text().replace("cvrunner.yaml", shlex.quote(str(file)))
    try:
        with file.open("x") as config:
            config.write(starter)
    except FileExistsError:
        raise InputError(f"{file} exists already. Give another name.") from None
