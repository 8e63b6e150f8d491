"""A radiologist's study, from the table to new patients."""

import numpy as np
import pandas as pd
import pytest

import cvrunner
from tests.sources.scans import write_dicom, write_nifti
from tests.studies import TINY, run_tiny

HEADER = {"PatientName": "Quixote^Alonso", "InstitutionName": "La Mancha Infirmary", "PatientBirthDate": "15470929"}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Even patients have a radiograph, and odd ones a volume. Patients 0 and 2 share a PatientID."""
    root, random, rows = tmp_path_factory.mktemp("scans"), np.random.default_rng(0), []
    for number in range(12):
        values = random.integers(0, 1000, (24, 2, 24), np.int16)
        if number % 2:
            path = write_nifti(root / f"{number}.nii.gz", values, descrip=HEADER["PatientName"])
        else:
            path = write_dicom(root / f"{number}.dcm", values[:, 0].copy(), PatientID=f"MRN-{number or 2}", **HEADER)
        rows.append({"image": path.name, "patient": f"p{number}", "label": number // 6})
    pd.DataFrame(rows).to_csv(root / "scans.csv", index=False)
    settings = {"frozen": True, "methods": ["mean"], "orientation": "coronal", "report": True, "patient_ids": True}
    said = run_tiny(root / "scans.csv", root / "run", **settings).lines
    return root, said


def test_the_audit_names_the_patients_and_no_output_holds_a_header_value(study):
    root, said = study
    assert "share 1 PatientID: p0, p2." in (root / "run/report/report.html").read_text()
    files = [path for path in (root / "run").rglob("*") if path.is_file()]
    tables = [pd.read_parquet(path).to_csv().encode() for path in files if path.suffix == ".parquet"]
    everything = b"".join([*(path.read_bytes() for path in files), *tables, "".join(said).encode()])
    assert [value for value in ("MRN-", "Quixote", "Mancha", "15470929") if value.encode() in everything] == []


def test_new_volumes_are_sliced_as_the_runs_were(study):
    root, _ = study
    images = cvrunner.predict(root / "run", root / "scans.csv", allow_seen=True).images
    assert images.query("patient == 'p1'")["image"].tolist() == ["1.nii.gz#coronal-0001", "1.nii.gz#coronal-0002"]


def test_a_split_file_may_name_the_volumes(study, tmp_path):
    root, _ = study
    names = [f"{number}.{'nii.gz' if number % 2 else 'dcm'}" for number in range(12)]
    pd.DataFrame({"image": names, "fold": [0, 1, 2] * 4}).to_csv(tmp_path / "folds.csv", index=False)
    settings = {key: value for key, value in TINY.items() if key not in ("folds", "repeats")}
    settings |= {"frozen": True, "methods": ["mean"], "splits": tmp_path / "folds.csv"}
    patients = cvrunner.cross_validate(root / "scans.csv", tmp_path / "run", **settings).patients
    assert set(patients.query("fold == 1")["patient"]) == {"p1", "p4", "p7", "p10"}
