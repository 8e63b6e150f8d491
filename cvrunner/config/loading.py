"""Gathers the settings of a command: from a YAML file, its flags and the environment."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cvrunner.config.config import Config, explain
from cvrunner.config.fields import keyed
from cvrunner.core import buckets
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import bullets

PRESETS = Path(__file__).parent / "presets"
SCHEMA = Path(__file__).resolve().parent / "schema.json"  # `make config-reference` writes it


def load_config(path: Path | None = None, assignments: Sequence[str] | None = None, **overrides: Any) -> Config:
    """Returns the settings of the YAML file, under those of `--set` and the overrides that are not None.

    `data` may be $CVRUNNER_DATA.
    """
    values = _read_yaml(path) if path else {}
    flags = {key: value for key, value in overrides.items() if value is not None}
    if assignments:
        from cvrunner.config.assignments import with_assignments  # which needs the YAML library

        values = with_assignments(values, assignments, flags)
    values |= flags
    if values.get("data") is None:
        values["data"] = os.environ.get("CVRUNNER_DATA") or None
    return checked_config(values)


def checked_config(values: dict[str, Any], heading: str = "The settings are not valid:") -> Config:
    try:
        return Config(**values)
    except ValidationError as error:
        raise InputError(bullets(heading, dict.fromkeys(map(explain, error.errors())))) from None


def _read_yaml(path: Path) -> dict[str, Any]:
    # Imported here, so that a study whose settings are all flags runs without its library.
    from cvrunner.config.yaml_file import read_yaml

    bundled = {each.stem: each for each in PRESETS.iterdir()}
    buckets.fetch(path)
    if not path.is_file():
        if str(path) not in bundled:
            raise InputError(f"Cannot read the config {path}. It is no file, nor one of {', '.join(sorted(bundled))}.")
        path = bundled[str(path)]
    if not isinstance(document := read_yaml(path), dict):
        raise InputError(f"The config {path} must hold lines of the form 'key: value'.")
    return keyed(document, f"The config {path}")
