"""The commands under Recipes in docs/your-data.md, on the published tables with synthetic images behind them."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.plan.study import prepare, split_cohort
from tests.studies import invoke

MANUAL = (Path(__file__).parents[2] / "docs/your-data.md").read_text()
COMMANDS = re.findall(
    r"(?m)^cvrunner (.*)", MANUAL.partition("\n## Recipes")[2].partition("\n## ")[0].replace("\\\n", "")
)
# The table, the column of its images and their extension, and the number of patients, units and positive units
FACTS = {
    "ham10000.csv": ("image_id", ".jpg", 1213, 1213, None),
    "isic2020.csv": ("image_name", ".jpg", 1043, 2000, 30),
    "nih_cxr14.csv": ("Image Index", "", 508, 2000, 254),
    "cbis_mass_train.csv": ("cropped image file path", ".png", 691, 1318, 637),
    "slideflow_tcga_lung.csv": ("slide", ".png", 941, 941, 474),
    "clam_tcga_kidney.csv": ("slide_id", ".png", 866, 866, None),
    "images.csv": ("image", "", 500, 1000, 430),
}


@pytest.fixture
def planned(real_data, tmp_path, monkeypatch):
    """Runs a command as far as its splits. Returns what it printed, and the study if it got that far."""

    def planned(command):
        arguments, studies = shlex.split(command), []
        name = arguments[arguments.index("--data") + 1]
        for table in (*real_data.glob("tables/*.csv"), real_data / "knee-kl/images.csv"):
            shutil.copy(table, tmp_path)
        column, extension, *_ = FACTS[name]
        Image.fromarray(np.zeros((2, 2), np.uint8)).save(tmp_path / "picture", "PNG")
        for cell in pd.read_csv(tmp_path / name)[column].str.strip():
            path = tmp_path / (re.sub(r"\.(dcm|svs)$", "", cell) + extension)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.hardlink_to(tmp_path / "picture")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(
            "cvrunner.cli.studies._study", lambda design, config, dry: studies.append(prepare(design, config))
        )
        return invoke(*arguments), studies, FACTS[name][2:]

    return planned


def test_every_table_has_a_recipe():
    assert {re.search(r"--data (\S+)", command)[1] for command in COMMANDS} == set(FACTS)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: re.search(r"--data (\S+)", command)[1])
def test_a_recipe_reads_its_table_as_published(planned, command):
    result, studies, (patients, units, positives) = planned(command)
    assert result.exit_code == 0, result.output
    cohort = studies[0].cohort
    assert (cohort.units["patient"].nunique(), len(cohort.units)) == (patients, units)
    assert positives in (None, cohort.units["label"].sum())
    splits = split_cohort(studies[0], cohort)
    assert (splits.groupby(["repeat", "fold", "inner", "patient"])["role"].nunique() == 1).all()


@pytest.mark.parametrize("design", ["cv", "fixed-split"])
def test_the_kidney_split_is_refused_for_its_patients_in_both_train_and_test(planned, design):
    command = next(each for each in COMMANDS if "kidney" in each).removeprefix("cv")
    result, _, _ = planned(f"{design} {command} --splits clam_tcga_kidney_splits_0.csv")
    assert result.exit_code == 2
    for phrase in ("4 patients are in both train and test", "6 patients are in both train and validation", "26 ids"):
        assert phrase in result.stderr
