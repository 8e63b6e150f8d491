"""Applies `--set KEY=VALUE`. The value is YAML, and a dotted key reaches into a block of the config."""

from collections.abc import Collection, Sequence
from typing import Any

from cvrunner.config.fields import key_spelling
from cvrunner.config.yaml_file import MAX_DEPTH, parse_yaml
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import did_you_mean


def with_assignments(values: dict[str, Any], assignments: Sequence[str], flags: Collection[str]) -> dict[str, Any]:
    """Returns the values with each assignment made in turn. `flags` are the keys that a flag of their own has set."""
    given: dict[tuple[str, ...], Any] = {}
    for assignment in assignments:
        (first, *rest), value = _parsed(assignment)
        key, name = key_spelling(first), ".".join([first, *rest])
        if key in flags:
            raise InputError(f"`{key}` is given both by its flag and by --set. Give it once.")
        if given.setdefault(tuple(map(key_spelling, [key, *rest])), value) != value:
            raise InputError(f"--set gives `{name}` two values. Give it once, with a list as in [a, b].")
        values = _assigned(values, [key, *rest], value, name)
    return values


def _parsed(assignment: str) -> tuple[list[str], Any]:
    key, _, text = assignment.partition("=")
    path = [part.strip() for part in key.split(".")]
    if not (all(path) and text.strip()) or len(path) > MAX_DEPTH:
        raise InputError(f"--set takes KEY=VALUE, as in epochs=10 or search.trials=12 (got {assignment[:80]!r}).")
    try:
        return path, parse_yaml(text.encode())
    except Exception as error:  # a value's constructor raises whatever Python does
        problem = getattr(error, "problem", None) or error
        raise InputError(
            f"--set {key}: the value is not YAML: {problem}. Put text in quotes of its own, as in --set \"{key}='…'\"."
        ) from None


def _assigned(block: Any, path: Sequence[str], value: Any, name: str) -> Any:
    """Returns a copy of the block with the value at that path, because an alias may share the block with others."""
    if not path:
        return value
    part, *rest = path
    if isinstance(block, list):
        at = _position(block, part, name)
        return [*block[:at], _assigned(block[at], rest, value, name), *block[at + 1 :]]
    if not isinstance(block, dict | None):
        raise InputError(f"--set {name}: the config has a single value there, with no key `{part}`. Set it whole.")
    block = block or {}
    key = next((each for each in block if key_spelling(each) == key_spelling(part)), part)
    return block | {key: _assigned(block.get(key), rest, value, name)}


def _position(entries: list[Any], part: str, name: str) -> int:
    """Finds an entry of a list by its `name`, or else by its number from 0."""
    names = [str(each.get("name", at) if isinstance(each, dict) else at) for at, each in enumerate(entries)]
    for known in (names, list(map(str, range(len(entries))))):
        if part in known:
            return known.index(part)
    raise InputError(f"--set {name}: that list has no entry '{part}'. {did_you_mean(part, names)}")
