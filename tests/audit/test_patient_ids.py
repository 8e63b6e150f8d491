import numpy as np
import pandas as pd

from cvrunner.audit.checks import patient_id_finding
from cvrunner.cohort.options import ReadOptions
from cvrunner.cohort.reader import read_cohort
from tests.sources.scans import write_dicom


def finding(root, ids, **columns):
    for number, value in enumerate(ids):
        write_dicom(root / f"{number}.dcm", np.full((2, 2), number, np.uint8), PatientID=value)
    table = pd.DataFrame({"image": list("0123"), "patient": list("abcc"), "label": [0, 0, 1, 1], **columns})
    result = patient_id_finding(read_cohort(table, ReadOptions(image_root=root)))
    return result.verdict, result.text


def test_one_id_under_two_patients_is_found_and_not_shown(tmp_path):
    verdict, text = finding(tmp_path, ["MRN-771", " MRN-771", "MRN-5", "MRN-5"])
    assert verdict == "Found" and "share 1 PatientID: a, b. If they are one person" in text and "MRN" not in text
    assert "share a group already" in finding(tmp_path, ["MRN-771"] * 2 + ["MRN-5"] * 2, group=list("gghh"))[1]


def test_blank_ids_and_one_patients_own_files_share_nothing(tmp_path):
    assert finding(tmp_path, ["", "", "MRN-5", "MRN-5"]) == ("Clear", "No two patients' DICOM files share one.")
    assert finding(tmp_path, [""] * 4) == ("Skipped", "Not checked: no DICOM file states one.")


def test_a_cohort_of_pictures_has_no_such_finding(cohort):
    assert patient_id_finding(read_cohort(cohort)) is None
