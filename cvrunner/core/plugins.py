"""Finds what other packages install for cvrunner, under its groups of entry points."""

from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any

from cvrunner.core.errors import InputError


def installed(kind: str) -> list[str]:
    """Returns the installed names of a kind, which is rule or model."""
    return sorted(entry_points(group=f"cvrunner.{kind}s").names)


def load_installed(kind: str, name: str, checked: Callable[[Any], Any]) -> Any:
    """Returns what `checked` makes of the entry point, which must bear that object's own name."""
    try:
        found = checked(entry_points(group=f"cvrunner.{kind}s")[name].load())
    except Exception as error:  # importing it runs its author's code
        raise InputError(f"Cannot load the installed {kind} '{name}': {type(error).__name__}: {error}") from error
    if found.name != name:
        raise InputError(f"The {kind} '{found.name}' is installed as '{name}'. Give its entry point its own name.")
    return found
