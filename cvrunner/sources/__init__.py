"""Turns a row's file into pixels. To read another kind of file, add its Source to SOURCES."""

import re
from contextlib import suppress
from pathlib import Path

from cvrunner.sources.interface import Source
from cvrunner.sources.pictures import Pictures

SOURCES: list[Source] = [
    Pictures(),
]


def source_of(path: Path) -> Source | None:
    return next((source for source in SOURCES if path.name.lower().endswith(source.suffixes)), None)


def is_image(path: Path) -> bool:
    """By its extension or, where it has none, by its first bytes."""
    if path.suffix[1:2].isalpha() or source_of(path):
        return bool(source_of(path))
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(16)
            return any(source.signature and re.match(source.signature, start, re.DOTALL) for source in SOURCES)
    return False
