"""Reads a row's file, as pixels or as a bag of features. To read another kind of image, add its Source to SOURCES."""

import re
from contextlib import suppress
from pathlib import Path

from cvrunner.sources.dicom import Dicom
from cvrunner.sources.interface import Source
from cvrunner.sources.nifti import Nifti
from cvrunner.sources.pictures import Pictures
from cvrunner.sources.volumes.series_source import DicomSeries

SOURCES: list[Source] = [
    Pictures(),
    Dicom(),
    Nifti(),
]
SERIES = DicomSeries()  # reads a folder, and only where a table names one
FIRST_BYTES = 132  # DICOM's signature follows a preamble


def source_of(path: Path) -> Source | None:
    """Returns the source that reads files with this extension."""
    return next((source for source in SOURCES if path.name.lower().endswith(source.suffixes)), None)


def source_by_content(path: Path) -> Source | None:
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                start = file.read(FIRST_BYTES)
            signed = (source for source in SOURCES if source.signature)
            return next((source for source in signed if re.match(source.signature, start, re.DOTALL)), None)
    return None


def detect_source(path: Path) -> Source | None:
    """Returns a file's source by its extension or, where it has none, by its first bytes."""
    return source_of(path) or (None if path.suffix[1:2].isalpha() else source_by_content(path))
