"""`cvrunner index` lists an export as a table that a study reads."""

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from cvrunner.cli import app
from cvrunner.sources.volumes.masks import read_mask
from cvrunner.sources.volumes.volume import read_volume
from tests.sources.scans import ct
from tests.sources.volumes import SAGITTAL, rectangle, series_uid, write_rtstruct, write_seg, write_series

VALUES = np.array([ct(seed) for seed in range(4)])
ANNA = {"PatientID": "0012", "PatientName": "Miller^Anna", "PatientBirthDate": "19510203"}


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def read(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_every_series_gets_a_row_that_reads_and_no_name_or_date(tmp_path):
    export, out = tmp_path / "export", tmp_path / "tables" / "series.csv"
    write_series(export / "a", VALUES, number=2, StudyDate="20210101", SeriesDescription="=MILLER chest", **ANNA)
    write_series(export / "a", VALUES[:2], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], StudyDate="20210101", **ANNA)
    files = write_series(export / "b", VALUES, (0.5, 0.5, 2), cosines=SAGITTAL, StudyDate="20190101", **ANNA)
    write_seg(export / "seg" / "1", {"a": VALUES > 0}, files)
    write_rtstruct(export / "rs.dcm", {"a": [rectangle(1, 1, 9, 9, 3)]}, series_uid(export / "a", 2))
    write_rtstruct(export / "lost.dcm", {})
    (export / "empty.dcm").touch()
    (export / "loop").symlink_to(export)
    result = invoke("index", export, "--out", out)
    assert result.exit_code == 0, result.output
    assert all(each in result.stdout for each in ("3 series of 1 patient", "empty.dcm", "lost.dcm", "1 of them cannot"))
    assert read(out).drop(columns=["patient", "label", "modality"]).to_numpy().tolist() == [
        ["../export/b", "1", "", "4", "0.5 x 0.5 x 2", "sagittal", "../export/seg/1", ""],
        ["../export/a#series-1", "2", "", "2", "", "", "", "it is a localiser, and no volume"],
        ["../export/a#series-2", "2", "'=… chest", "4", "1 x 1 x 3", "axial", "../export/rs.dcm", ""],
    ]
    assert set(read(out)["patient"]) == {"0012"}
    assert not any(each in (out.read_text() + result.output).lower() for each in ("miller", "anna", "19510203"))
    for row in read(out).query("mask != ''").itertuples():
        assert read_mask(out.parent / row.mask, read_volume(out.parent / row.image)).GetDepth() > 1


def test_a_name_in_a_path_is_pointed_out_and_labels_are_never_overwritten(tmp_path):
    write_series(tmp_path / "MILLER_A", VALUES, **ANNA)
    out = tmp_path / "series.csv"
    assert "The paths of 1 series contain the patient's name" in invoke("index", tmp_path, "--out", out).stdout
    read(out).assign(label=1).to_csv(out, index=False)
    assert invoke("index", tmp_path, "--out", out).exit_code == 2
    assert read(out)["label"].tolist() == ["1"]


def test_a_folder_without_images_is_refused(tmp_path):
    result = invoke("index", tmp_path, "--out", tmp_path / "series.csv")
    assert (result.exit_code, "no DICOM image" in result.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.slow
def test_the_audit_reads_a_labelled_index_and_sees_its_headers(tmp_path):
    for number in range(24):
        values = np.array([ct(3 * number + each) for each in range(3)])
        write_series(
            tmp_path / f"p{number:02d}", values, Manufacturer="AB"[number % 2], PatientID=f"id{min(number, 22):02d}"
        )
    out = tmp_path / "series.csv"
    assert invoke("index", tmp_path, "--out", out).exit_code == 0
    table = read(out)
    table.assign(patient=table["image"], label=np.arange(24) % 2).to_csv(out, index=False)
    small = "--backbone", "test_resnet", "--no-pretrained", "--image-size", 32
    output = " ".join(invoke("audit", "--data", out, "--out", tmp_path / "audit", *small).output.split())
    assert "72 axial slices" in output
    assert "share 1 PatientID: p22, p23" in output
    assert "scanner alone predicts the label" in output
