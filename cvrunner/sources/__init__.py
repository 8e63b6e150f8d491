"""Turns a row's file into pixels. To read another kind of file, add its Source to SOURCES."""

from pathlib import Path

from cvrunner.sources.interface import Source
from cvrunner.sources.pictures import Pictures

SOURCES: list[Source] = [
    Pictures(),
]


def source_of(path: Path) -> Source | None:
    return next((source for source in SOURCES if path.name.lower().endswith(source.suffixes)), None)
