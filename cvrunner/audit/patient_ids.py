"""Finds patients whose DICOM files carry one PatientID. The value itself goes no further than this file."""

from pathlib import Path

import pandas as pd

from cvrunner.cohort.cohort import Cohort
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.sources.decoding import map_files, scans_among
from cvrunner.sources.dicom import Dicom
from cvrunner.sources.slice_names import file_of


def shared_patient_ids(cohort: Cohort) -> tuple[bool, str] | None:
    """Returns whether two patients' DICOM files share a PatientID, and the finding's text.

    It returns None for a cohort without DICOM. The PatientID itself never leaves this function.
    """
    paths = cohort.paths
    sources = {file: source for file, source in scans_among(paths).items() if isinstance(source, Dicom)}
    if not sources:
        return None

    def read(file: Path) -> tuple[Path, bytes]:
        with sources[file].naming(file):
            return file, sources[file].patient_id(file)

    stated = dict(map_files(read, list(sources)))
    # Numbers in the order of the rows, so that not even the order of the output follows from the values.
    numbers = {value: number for number, value in enumerate(dict.fromkeys(filter(None, stated.values())))}
    if not numbers:
        return False, "Not checked: no DICOM file states one."
    rows = cohort.images.assign(header=pd.Series([stated.get(file_of(path)) for path in paths]).map(numbers))
    rows = rows.dropna(subset="header").drop_duplicates(["header", "patient"])
    shared = [sharing for _, sharing in rows[rows.duplicated("header", keep=False)].groupby("header")]
    if not shared:
        return False, "No two patients' DICOM files share one."
    who = truncated_list((truncated_list(sharing["patient"], 5) for sharing in shared), 5, "; ")
    advice = (
        "If they are one person, give them one id or one group, or splits will leak. "
        "An anonymiser may also have given everyone the same."
        if any(sharing["group"].nunique() > 1 for sharing in shared)
        else "They share a group already."
    )
    return True, f"The DICOM files of different patients share {counted(len(shared), 'PatientID')}: {who}. {advice}"
