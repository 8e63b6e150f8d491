"""Finds the series in a hospital's export, and the masks that refer to them, from headers alone."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from cvrunner.sources.dicom.dataset import raw_field
from cvrunner.sources.dicom.folder import dicom_files
from cvrunner.sources.interface import UnreadableError
from cvrunner.sources.volumes.headers import DicomFile, read_header
from cvrunner.sources.volumes.series import Series, check_undamaged, series_among
from cvrunner.sources.volumes.series_source import acquired_plane

WORD = re.compile(r"[^\W\d_]{3,}")


@dataclass(frozen=True)
class ListedSeries:
    path: Path  # as a row names it
    uid: bytes = field(repr=False)
    patient: str = field(repr=False)
    study: tuple[bytes, ...] = field(repr=False)  # its date, time and uid, which are only for ordering
    number: int
    modality: str
    description: str
    path_has_name: bool
    slices: int
    spacing: tuple[float, ...] = ()  # in millimetres along a row, a column and the stack, if it is a volume
    plane: str = ""
    notes: tuple[str, ...] = ()
    masks: Sequence[Path] = ()


@dataclass(frozen=True)
class Export:
    series: list[ListedSeries]
    unreadable: list[Path]
    unmatched_masks: list[Path]


def read_export(root: Path) -> Export:
    found: list[ListedSeries] = []
    unreadable: list[Path] = []
    masks: dict[Path, set[bytes]] = {}
    for folder in _folders(root, unreadable):
        try:
            files = [DicomFile.of(path) for path in dicom_files(folder)]
        except OSError as error:
            unreadable.append(Path(error.filename or folder))
            continue
        damaged = [file for file in files if file.is_damaged]
        unreadable += (file.path for file in damaged)
        masks |= {file.path: _referenced_series(file.path) for file in files if file.is_mask}
        for suffix, own in (series := series_among(files)).items():
            path = own[0].path if len(own) == 1 else Path(f"{folder.absolute()}{suffix if len(series) > 1 else ''}")
            found.append(_with_geometry(_listed(path, own), own, damaged))

    masks_of, folders = defaultdict(list), Counter(each.uid for each in found if each.uid)
    for path, uids in masks.items():
        for uid in uids:
            masks_of[uid].append(path)
    listed = []
    for each in found:
        split = [f"its series has files in {folders[each.uid]:,} folders"] if folders[each.uid] > 1 else []
        listed.append(replace(each, masks=masks_of[each.uid], notes=(*each.notes, *split)))
    return Export(listed, unreadable, [path for path, uids in masks.items() if not any(map(folders.get, uids))])


def _folders(root: Path, unreadable: list[Path]) -> Iterator[Path]:
    """Yields each folder that is not hidden once, however many links lead to it."""
    seen = set()
    for name, inner, _ in os.walk(
        root, onerror=lambda error: unreadable.append(Path(error.filename)), followlinks=True
    ):
        is_new = (real := os.path.realpath(name)) not in seen
        seen.add(real)
        inner[:] = sorted(each for each in inner if is_new and not each.startswith("."))
        if is_new:
            yield Path(name)


def _listed(path: Path, files: Sequence[DicomFile]) -> ListedSeries:
    header = read_header(files[0].path)
    patient = _text(header, "PatientID")
    # An anonymiser often makes the name the same as the id.
    name = _words(_text(header, "PatientName")) - _words(patient)
    description = WORD.sub(
        lambda word: "…" if word[0].casefold() in name else word[0], _text(header, "SeriesDescription")
    )
    return ListedSeries(
        path,
        files[0].series,
        patient,
        tuple(raw_field(header, keyword) for keyword in ("StudyDate", "StudyTime", "StudyInstanceUID")),
        files[0].series_number,
        files[0].modality,
        description,
        bool(name & _words(str(path))),
        sum(len(file.planes) or 1 for file in files),
    )


def _with_geometry(listed: ListedSeries, files: Sequence[DicomFile], damaged: Sequence[DicomFile]) -> ListedSeries:
    try:
        check_undamaged(damaged, files)
        series = Series.of(files)
    except UnreadableError as error:
        return replace(listed, notes=(str(error),))
    spacing = tuple(np.linalg.norm(series.stack.steps, axis=0).tolist())
    plane = acquired_plane(series.stack)
    return replace(listed, slices=len(series.frames), spacing=spacing, plane=plane, notes=series.notes)


def _referenced_series(path: Path) -> set[bytes]:
    """Returns the uids of the series that an RTSTRUCT or a SEG file was drawn on."""
    with suppress(Exception):  # pydicom raises many types on damaged files, and then the mask is named as unmatched
        header = read_header(path)
        references = [
            *(header.get("ReferencedSeriesSequence") or ()),
            *(
                series
                for frame in header.get("ReferencedFrameOfReferenceSequence") or ()
                for study in frame.get("RTReferencedStudySequence") or ()
                for series in study.get("RTReferencedSeriesSequence") or ()
            ),
        ]
        return {raw_field(each, "SeriesInstanceUID") for each in references} - {b""}
    return set()


def _text(header: Any, keyword: str) -> str:
    return str(header.get(keyword) or "").strip()


def _words(text: str) -> set[str]:
    return set(WORD.findall(text.casefold()))
