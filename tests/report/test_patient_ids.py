"""Without `patient_ids`, the files that are passed around name no patient. The terminal still does."""

import re
import shutil
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.core.store import Store
from cvrunner.report.build import write_report
from cvrunner.report.patient_ids import without_ids
from tests.report.conftest import results_in
from tests.studies import run_tiny

HIDDEN = " (the terminal lists them)"
# Every id begins with Zq, and the rest says which message names it.
PLANTED = ["Zq copy", "Zq. near", "Zqblank", "Zqalike", "Zq: excluded", "Zqunlisted", "Zqimageless", "Zqstranger"]
PLANTED += ["Zqtrains", "Zqconverted"]


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("planted"), np.random.default_rng(0)
    ids = [f"Zq{n}" for n in range(18)] + ["Zq copy", "Zq. near", "Zqblank", "Zqblank2", "Zqalike", "ZQALIKE"]
    ids += ["Zq: excluded", "Zqunlisted", "Zqtrains", "Zqconverted"]
    table = pd.DataFrame({"patient": ids, "label": ["ill", "well"] * 14, "image": [f"Zq{n}.png" for n in range(28)]})
    pixels = random.integers(0, 250, (28, 36, 36, 3), dtype=np.uint8)
    pixels[18], pixels[19], pixels[20:22] = pixels[0], pixels[1] + 1, 255
    for name, own in zip(table["image"], pixels, strict=True):
        Image.fromarray(own).save(root / name)
    shutil.move(root / "Zq27.png", root / "Zqconverted.png")
    table.loc[27, "image"], table.loc[24, "label"] = "Zqconverted.dcm", "unsure"
    table.to_csv(root / "images.csv", index=False)
    others = pd.DataFrame({"patient": [*ids[:25], *ids[26:], "Zqimageless"], "sex": "F"})
    others.to_csv(root / "patients.csv", index=False)
    folds = pd.DataFrame({"patient": [*ids, "Zqstranger"], "fold": np.arange(29) % 3})
    folds.assign(fold=folds["fold"].mask(folds["patient"] == "Zqtrains", -1)).to_csv(root / "folds.csv", index=False)
    settings = {"patients": root / "patients.csv", "splits": root / "folds.csv", "positive": "ill", "exclude": "unsure"}
    run_tiny(root / "images.csv", root / "run", frozen=True, methods=["mean", "vote", "platt"], **settings)
    return results_in(root / "run")


def shared_text(results, folder):
    """Returns the text of the page, the Word file and the LaTeX tables."""
    write_report(results, Store(folder))
    with zipfile.ZipFile(folder / "report.docx") as word:
        texts = {"word": "".join(word.read(name).decode() for name in word.namelist() if name.endswith(".xml"))}
    texts["page"] = re.sub(r'base64,[^"]*', "", (folder / "report.html").read_text())
    return texts | {"latex": "".join(path.read_text() for path in folder.glob("latex/*.tex"))}


@pytest.mark.slow
@pytest.mark.usefixtures("blank_figures")
def test_no_planted_id_reaches_a_shared_file_unless_asked_for(planted, tmp_path):
    assert [name for name in PLANTED if name not in " ".join(planted.warnings)] == []
    assert "because the label is" not in " ".join(planted.warnings)  # the user asked for that
    hidden = shared_text(planted, tmp_path / "hidden")
    assert {name: re.findall("(?i).{30}zq.{20}", text) for name, text in hidden.items()} == {n: [] for n in hidden}
    assert "Their groups were joined." in hidden["word"]
    shown = shared_text(replace(planted, patient_ids=True), tmp_path / "shown")
    assert [name for name in PLANTED if name not in shown["word"] or name not in shown["page"]] == []
    assert "That is all of 1 patient: Zq: excluded." in shown["page"]
    assert "Zq" in (tmp_path / "shown/latex/drivers.tex").read_text()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("That is all of 2 patients: 2, 7.", f"That is all of 2 patients{HIDDEN}."),
        ("x.csv lacks 1 patient, whose images stay: Dr. J. Doe", f"x.csv lacks 1 patient, whose images stay{HIDDEN}"),
        (
            "These ids differ: '7' and '07'. If they mean the same, spell them alike. It rounded these ids: 1.2E+11.",
            f"These ids differ{HIDDEN}. If they mean the same, spell them alike. It rounded these ids{HIDDEN}.",
        ),
        (
            "Scaling leaves 1 image nearly flat: 7/a.png. To keep them, set `intensity: {window: [LOW, HIGH]}`.",
            f"Scaling leaves 1 image nearly flat{HIDDEN}. To keep them, set `intensity: {{window: [LOW, HIGH]}}`.",
        ),
        ("Some classes have fewer groups than the 5 parts of the split: 'a' has 1 group.", None),
        ("These sites have patients of one class, and so no AUROC of their own: Leeds.", None),
        ("A column gives the label away: `treated`, AUROC 1.00.", None),
        ("No patient is scored with `frozen: true`.", None),
    ],
)
def test_only_the_lists_of_ids_go(message, expected):
    assert without_ids(message) == (expected or message)
