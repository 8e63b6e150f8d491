"""The guides' own commands, on synthetic files of the names that they give."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.slides.synthetic_slides import section, write_slide
from tests.sources.volumes import rectangle, series_uid, write_rtstruct, write_series
from tests.studies import invoke, read_table
from tests.test_manual import ROOT, blocks

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_figures")]

# A small network with random weights stands in for the guides' own, which would have to be downloaded.
SMALL_NETWORK = {
    "--backbone phikon-v2": "--backbone test_resnet --no-pretrained --image-size 32 --executor inline",
    "backbone: resnet18.a1_in1k": "backbone: test_resnet, pretrained: false, image_size: 64",
}
QUICK = "executor: inline\nrepeats: 1\ninner_folds: 2\nrefits: false\n"


def follow(page):
    """Runs the guide's commands, and requires every file that its prose names below a folder."""
    for language, text in blocks(page):
        for theirs, ours in SMALL_NETWORK.items():
            text = text.replace(theirs, ours)
        if language == "yaml":
            Path("study.yaml").write_text(text + QUICK)
        for line in text.splitlines() if language == "bash" else ():
            result = invoke(*shlex.split(line)[1:])
            assert result.exit_code == 0, result.output
    named = re.findall(r"`([\w-]+/[\w/.-]+)`", (ROOT / "docs" / page).read_text())
    assert named and [path for path in named if not Path(path).exists()] == []


def write_slides(table, names, seed):
    """A mutated patient's tissue is bluer."""
    random, rows = np.random.default_rng(seed), []
    for number, name in enumerate(names):
        pixels, is_mutated = section(256, 256, (32, 32, 224, 224), seed + number), number % 2
        pixels[32:224, 32:224, 0] -= np.uint8(50 * is_mutated)
        write_slide(Path(f"slides/{name}.svs"), pixels, mpp=0.5)
        rows.append({"image": f"slides/{name}.svs", "patient": name, "site": f"site {number // 2 % 5}"})
        rows[-1] |= {"BAP1": ("wild type", "mutated")[is_mutated], "os_days": int(random.integers(100, 3000))}
        rows[-1] |= {"os_event": ("Alive", "Dead")[number % 7 > 1], "age": int(random.integers(40, 80))}
        rows[-1] |= {"stage": random.choice(["I", "II", "III"])}
    pd.DataFrame(rows).to_csv(table, index=False)


def test_the_pathology_guide_leads_to_an_external_validation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_slides("slides.csv", ["A", *(f"P{number}" for number in range(59))], 0)
    write_slides("external.csv", [f"E{number}" for number in range(24)], 100)
    follow("guide-pathology.md")
    assert set(read_table("study/report/metrics.csv")["target"]) == {"BAP1", "survival"}
    declared = read_table("validation/comparisons.csv").query("family == 'primary' and metric == 'brier'")
    assert declared["verdict"].tolist() == ["better"]


def test_the_radiology_guide_leads_to_a_comparison_with_readers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random, names, recurs = np.random.default_rng(0), [f"R{number:03}" for number in range(1, 41)], np.arange(40) % 2
    for name, label in zip(names, recurs, strict=True):
        values, folder = random.normal(0, 20, (8, 32, 32)), Path("export", name, "ct")
        values[2:6, 10:22, 10:22] += 60 + 100 * label
        write_series(folder, values.astype(np.int16), PatientID=name)
        outlines = [rectangle(9.5, 9.5, 21.5, 21.5, 3 * z) for z in range(2, 6)]
        write_rtstruct(folder.parent / "contours.dcm", {"GTV": outlines}, series_uid(folder))
    features = {f"original_{name}": random.normal(size=40) for name in ("shape_MeshVolume", "firstorder_Mean")}
    table = pd.DataFrame({"patient": names, "recurrence": np.array(["no", "yes"])[recurs]} | features)
    table.to_csv("patients.csv", index=False)
    ratings = pd.DataFrame({reader: random.integers(1, 5, 40) + recurs for reader in "abc"}).assign(patient=names)
    ratings.melt("patient", var_name="reader", value_name="rating").to_csv("ratings.csv", index=False)
    follow("guide-radiology.md")
    declared = read_table("study/report/comparisons.csv").query("family == 'primary' and metric == 'brier'")
    assert declared["verdict"].tolist() == ["better"]
    assert read_table("readers/reader_tests.csv").query("metric == 'auroc'")["difference"].abs().item() > 0.1
