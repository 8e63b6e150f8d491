"""A slide in DICOM is a series of files in one folder, with a file for each level of its pyramid."""

from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from cvrunner.core.versions import require
from cvrunner.sources import detect_source
from cvrunner.sources.dicom import Dicom


def is_dicom(path: Path) -> bool:
    return isinstance(detect_source(path), Dicom)


def dicom_slides(files: Iterable[Path]) -> list[list[Path]]:
    """Returns the files of each slide among these, the largest first. Other DICOM, such as annotations, is no slide."""
    series = defaultdict(list)
    for path in filter(is_dicom, files):
        if uid := _series_uid(path):
            series[path.parent, uid].append(path)
    return [sorted(paths, key=lambda path: (-path.stat().st_size, path)) for paths in series.values()]


def dicom_slides_in(folder: Path) -> list[list[Path]]:
    return dicom_slides(path for path in sorted(folder.iterdir()) if path.name[0] != "." and path.is_file())


def series_of(path: Path) -> list[Path]:
    """Returns all the files of the slide to which this one belongs."""
    return next((paths for paths in dicom_slides_in(path.parent) if path in paths), [path])


def _series_uid(path: Path) -> str | None:
    require("pydicom", "slides", "Reading slides in DICOM")
    from cvrunner.sources.dicom.library import pydicom

    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SOPClassUID", "SeriesInstanceUID"])
        is_slide = header.file_meta.MediaStorageSOPClassUID == pydicom.uid.VLWholeSlideMicroscopyImageStorage
        return str(header.SeriesInstanceUID) if is_slide else None
    except Exception:  # a damaged file becomes a slide of its own, so that it is refused by name
        return path.name if path.is_file() else None
