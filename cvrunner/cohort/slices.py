"""Gives a volume or a multi-frame file one row a slice."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import MAX_IMAGES, Cohort
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import unit_columns
from cvrunner.sources.decoding import map_files, scans_among
from cvrunner.sources.slice_names import FRAME, Slices


def with_slices(cohort: Cohort, orientation: str | None) -> Cohort:
    """Returns the cohort with one row for each slice of a volume or multi-frame file.

    A slice keeps its file's unit, so `--unit image` scores the file. A row that names a slice stays as it is.
    """
    paths = cohort.paths
    if not (scans := scans_among(paths)):
        return cohort

    def slices_of(file: Path) -> tuple[Path, Slices | None]:
        with scans[file].naming(file):
            return file, scans[file].slices(file, orientation)

    whole = [path for path in dict.fromkeys(paths) if path in scans]
    slices = {file: found for file, found in map_files(slices_of, whole) if found}
    if not slices:
        return cohort
    if (count := sum(slices[path].count if path in slices else 1 for path in paths)) > MAX_IMAGES:
        raise InputError(f"With their slices these files are {count:,} images, and the limit is {MAX_IMAGES:,}.")
    names = [
        [f"{name}{slice_id}" for slice_id in slices[path]] if path in slices else [name]
        for name, path in zip(cohort.images["image"], paths, strict=True)
    ]
    images = cohort.images.assign(image=names).explode("image", ignore_index=True).astype({"image": "str"})
    _require_each_once(images)
    return replace(cohort, images=images, notes=[*cohort.notes, _note(list(slices.values()))])


def _require_each_once(images: pd.DataFrame) -> None:
    """Refuses a slice that is listed twice. One image may still show several units of its patient."""
    of_two_patients = images.groupby("image")["patient"].transform("nunique") > 1
    repeated = images["image"][of_two_patients | images.duplicated(["image", *unit_columns(images)])]
    if len(repeated):
        raise InputError(
            f"These slices are listed both alone and with their whole file: {truncated_list(repeated.unique())}."
        )


def _note(files: list[Slices]) -> str:
    planes: Counter[str] = Counter()
    for slices in files:
        planes[slices.plane] += slices.count
    parts = (counted(count, "stored frame" if plane == FRAME else f"{plane} slice") for plane, count in planes.items())
    return f"Read {counted(len(files), 'file')} as {' and '.join(parts)}; each is an image."
