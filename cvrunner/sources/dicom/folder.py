"""Tells which files in a folder are DICOM, from their names and first bytes. It needs no library."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from cvrunner.sources.dicom import Dicom

# An old file has no preamble, and begins with an element of group 0002 or 0008.
START = re.compile(Dicom.signature + rb"|[\x02\x08]\x00[\x00-\x16]\x00", re.DOTALL)
FIRST_BYTES = 132


def dicom_files(folder: Path) -> Iterator[Path]:
    """Yields the DICOM files that lie directly in a folder, without hidden ones and the DICOMDIR."""
    return filter(_is_dicom, sorted(folder.iterdir()))


def holds_dicom(folder: Path) -> bool:
    with suppress(OSError, ValueError):
        return any(dicom_files(folder))
    return False


def _is_dicom(path: Path) -> bool:
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR":
        return False
    if path.name.lower().endswith(Dicom.suffixes):
        return not path.is_dir()  # so that an empty file or a broken link is named, and not passed over
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(START.match(file.read(FIRST_BYTES)))
