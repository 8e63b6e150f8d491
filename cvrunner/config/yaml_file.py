"""Reads YAML within limits: a few lines of aliases can stand for more than any memory holds."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.constructor import SafeConstructor

from cvrunner.core.errors import InputError

MAX_BYTES, MAX_VALUES, MAX_DEPTH = 200_000, 10_000, 20
CHARACTERS_A_VALUE = 100


class DatesAsText(SafeConstructor):
    """No setting is a date, so one that looks like it gets its own key's message."""


DatesAsText.add_constructor("tag:yaml.org,2002:timestamp", SafeConstructor.construct_yaml_str)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is larger than a config may be ({MAX_BYTES:,} bytes).")
        return parse_yaml(path.read_bytes())
    except Exception as error:  # a value's constructor raises whatever Python does
        problem = str(error).replace("<byte string>", str(path))
        raise InputError(f"Cannot read the config {path}: {problem}") from None


def parse_yaml(text: bytes) -> Any:
    _require_small(YAML(typ="safe", pure=True).parse(text))
    reader = YAML(typ="safe", pure=True)
    reader.Constructor = DatesAsText
    return reader.load(text)


def _require_small(stream: Iterable[Any]) -> None:
    """Counts each alias as all that it stands for, before any is expanded."""
    total, size_of, unclosed = 0.0, {}, []
    for event in stream:
        if isinstance(event, events.CollectionStartEvent):
            size_of[event.anchor] = float("inf")  # until it ends, an alias of it would be endless
            unclosed.append((event.anchor, total))
            total += 1
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = unclosed.pop()
            size_of[anchor] = total - before
        elif isinstance(event, events.AliasEvent):
            total += size_of.get(event.anchor, 1)
        elif isinstance(event, events.ScalarEvent):
            size_of[event.anchor] = 1 + len(event.value) // CHARACTERS_A_VALUE
            total += size_of[event.anchor]
        line = event.start_mark.line + 1
        if len(unclosed) > MAX_DEPTH:
            raise ValueError(f"line {line} is nested more than {MAX_DEPTH} deep, which is the limit.")
        if total > MAX_VALUES:
            raise ValueError(f"by line {line} it holds more than {MAX_VALUES:,} values, counting its aliases' copies.")
