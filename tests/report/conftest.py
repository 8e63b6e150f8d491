"""Two tiny studies of synthetic images, which between them use all that a report can show."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from cvrunner.report.results import analyse_run
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.stored import read_run
from tests.studies import run_tiny

PROBE = {"backbone": "test_resnet", "learner": "probe"}
GRADES = ["none", "mild", "severe"]


def write_cohort(root, rows, brightness):
    random = np.random.default_rng(0)
    rows = rows.assign(image=[f"{n}.png" for n in range(len(rows))])
    for name, level in zip(rows["image"], brightness, strict=True):
        pixels = random.normal(80 + 40 * level + random.normal(0, 18), 20, (36, 36, 3))
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(root / name)
    rows.to_csv(root / "images.csv", index=False)
    return root / "images.csv"


def results_in(path):
    return analyse_run(read_run(RunFolder(path)))


@pytest.fixture(scope="package")
def hospitals(tmp_path_factory):
    """The folder of a binary study with three kinds of arm, in which each site is held out in turn."""
    root, n = tmp_path_factory.mktemp("hospitals"), np.arange(36)
    patients = pd.DataFrame({"patient": [f"{each:03}" for each in n], "label": n % 2, "site": [*"ABC"] * 12})
    patients = patients.assign(age=40 + (7 * n) % 31 + 6 * (n % 2), sex=np.where(n // 2 % 2, "=F", "<r>M</r>"))
    rows = patients.merge(pd.DataFrame({"view": ["CC", "MLO"]}), how="cross")
    arms = [
        {"name": "frozen", **PROBE, "normalisation": {"mean": 0.25, "std": 0.125}, "image_size": 40},
        {"name": "clinical", "columns": ["age", "sex"]},
        {"name": "both", **PROBE, "columns": ["age"], "search": {"trials": 2, "probe_c": [0.1, 1]}},
    ]
    settings = {
        "backbones": [],
        "arms": arms,
        "framing": "crop",
        "magnification_column": "view",
        "leave_one_out": "site",
        "subgroup": ["sex"],
        "operating_point": {"sensitivity": 0.9},
        "prevalence": 0.1,
        "margin": 0.02,
        "refits": False,
        "learning_curve": [0.5, 1],
        "primary_comparisons": [{"method": "frozen/mean", "reference": "both/mean"}],
        "labels": {"frozen": "Frozen <i>net</i>", "0": "healthy", "1": "ill", "frozn": "a slip"},
    }
    run_tiny(write_cohort(root, rows, rows["label"]), root / "run", report=True, **settings)
    return root / "run"


@pytest.fixture(scope="package")
def knees(tmp_path_factory):
    """The folder of an ordinal study, in which each patient has two units."""
    root, n = tmp_path_factory.mktemp("knees"), np.arange(36)
    rows = pd.DataFrame({"patient": n // 2, "side": ["left", "right"] * 18, "grade": np.array(GRADES)[n % 3]})
    settings = {"outcome": "ordinal", "classes": GRADES, "label_column": "grade", "unit": ["side"], "frozen": True}
    run_tiny(
        write_cohort(root, rows, n % 3), root / "run", methods=["mean", "vote", "recalibrated"], report=True, **settings
    )
    return root / "run"
