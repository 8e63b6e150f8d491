"""`cvrunner index`: lists the series of a hospital's export as a table that a study reads, once it has labels."""

import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.store import Store
from cvrunner.core.versions import require

if TYPE_CHECKING:
    from cvrunner.sources.volumes.export import Export, ListedSeries


def index(folder: Path, out: Path) -> list[str]:
    """Writes a row for each series under the folder, and returns the lines that tell the user about them."""
    require("pydicom", "volumes", "Listing DICOM series")
    from cvrunner.sources.volumes.export import read_export

    if not folder.is_dir():
        raise InputError(f"There is no folder {folder}.")
    if out.suffix.lower() != ".csv":
        raise InputError(f"--out {out} must end in .csv.")
    store = Store(out.parent)
    store.require_free([out.name])
    export = read_export(folder)
    if not export.series:
        raise InputError(" ".join([f"There is no DICOM image under {folder}.", *_unlisted(export)]))
    series = sorted(export.series, key=lambda each: (each.patient, each.study, each.number, each.path))
    table = _table(series, out.parent)
    store.write(out.name, as_csv(table))
    return list(_summary(export, table, out))


def _table(series: list["ListedSeries"], root: Path) -> pd.DataFrame:
    """Returns the rows of the series, which are in the order of their patients and studies."""
    numbers: dict[str, dict[object, int]] = {}  # of each patient's studies
    rows = []
    for each in series:
        studies = numbers.setdefault(each.patient, {})
        mask, *other_masks = [_cell(path, root) for path in each.masks] or [""]
        notes = [*each.notes, *([f"other masks: {truncated_list(other_masks)}"] if other_masks else [])]
        rows.append(
            {
                "image": _cell(each.path, root),
                "patient": each.patient,
                "label": "",
                "study": studies.setdefault(each.study[-1], len(studies) + 1),
                "modality": each.modality,
                "series_description": each.description,
                "slices": each.slices,
                "spacing": " x ".join(f"{side:.3g}" for side in each.spacing),
                "plane": each.plane,
                "mask": mask,
                "note": "; ".join(notes),
            }
        )
    return pd.DataFrame(rows)


def _cell(path: Path, root: Path) -> str:
    """Returns a path from the table's folder, which a spreadsheet does not take for a formula."""
    try:
        # The table's folder may be a link, from which `..` leads elsewhere.
        start = root if path.absolute().is_relative_to(root.absolute()) else root.resolve()
        cell = Path(os.path.relpath(path, start)).as_posix()
    except ValueError:  # on another drive
        cell = path.absolute().as_posix()
    return f"./{cell}" if re.match(r"[=+\-@\s]", cell) else cell


def _summary(export: "Export", table: pd.DataFrame, out: Path) -> Iterator[str]:
    patients = counted(table["patient"][table["patient"] != ""].nunique(), "patient")
    yield f"Listed {len(table):,} series of {patients} in {out}."
    if others := sum(not each.spacing for each in export.series):
        yield f"{others:,} of them cannot be read as a volume; the column `note` says why."
    if unknown := (table["patient"] == "").sum():
        yield f"The column `patient` is empty for {unknown:,} series without a PatientID; fill it in."
    yield from _unlisted(export)
    yield "The column `patient` is the PatientID. It and the paths appear in a study's results."
    if named := sum(each.path_has_name for each in export.series):
        yield f"The paths of {named:,} series contain the patient's name. Rename them before you share any results."
    yield f"Keep the rows that you want, fill in `label`, and run: cvrunner cv --data {shlex.quote(str(out))}"


def _unlisted(export: "Export") -> Iterator[str]:
    if paths := export.unreadable:
        yield f"{counted(len(paths), 'path')} could not be read: {truncated_list(paths, 3)}."
    if paths := export.unmatched_masks:
        yield f"No series here is the scan of {counted(len(paths), 'mask')}: {truncated_list(paths, 3)}."
