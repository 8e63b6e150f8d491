"""`cvrunner demo` and `example` give a newcomer a small study and a synthetic cohort."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.synthetic import MARKER, write_synthetic_cohort
from cvrunner.config.config import Config
from cvrunner.config.loading import load_config
from cvrunner.runs.ownership import output_store

EXAMPLE_PATIENTS, NEW_PATIENTS = 80, 20
DEMO_PATIENTS = 100
DEMO_QUESTION = "Does a small network on the images tell tumour from normal better than age and sex do?"
DEMO: dict[str, Any] = {
    "label_column": "diagnosis",
    "positive": "tumour",
    "arms": [{"name": "images", "backbone": "test_resnet"}, {"name": "clinical", "columns": ["age", "sex"]}],
    "primary_comparisons": {"method": "images/recalibrated", "reference": "clinical/mean"},
    "labels": {"images": "Images", "clinical": "Age and sex"},
    "methods": "recalibrated",
    "pretrained": False,
    "image_size": 32,
    "epochs": 6,
    "batch_size": 16,  # batch normalisation's running statistics need some fifty steps
    "learning_rate": 2e-3,
    "schedule": "cosine",
    "repeats": 1,
    "inner_folds": 2,
    "executor": "inline",  # Ray would take longer to start than these fits take
}


@contextmanager
def demo_config(out: Path) -> Iterator[Config]:
    """Yields the config of `cvrunner demo`, whose cohort exists only inside the block."""
    table, files = _synthetic_cohort(DEMO_PATIENTS)
    with TemporaryDirectory() as data:
        output_store(Path(data)).write_all(files | {"cohort.csv": table.to_csv(index=False).encode()})
        yield load_config(data=Path(data, "cohort.csv"), out=out, **DEMO)


def write_example(folder: Path) -> None:
    """Writes the tutorial's synthetic images, with a workbook of its cohort and one of new patients."""
    table, files = _synthetic_cohort(EXAMPLE_PATIENTS + NEW_PATIENTS)
    is_new = table["patient"] > f"P{EXAMPLE_PATIENTS:03}"
    files |= {"cohort.xlsx": _workbook(table[~is_new]), "new.xlsx": _workbook(table[is_new])}
    store = output_store(folder)
    store.require_free(files)
    store.write_all(files)


def _synthetic_cohort(patients: int) -> tuple[pd.DataFrame, dict[str, bytes]]:
    """Returns the table of a synthetic cohort, and its files by name."""
    with TemporaryDirectory() as temporary:
        write_synthetic_cohort(Path(temporary), patients, images_each=1)
        cohort = read_cohort(Path(temporary))
        table = _table(cohort.images)
        files = {name: path.read_bytes() for name, path in zip(table["image"], cohort.paths, strict=True)}
        return table, files | {MARKER: (cohort.root / MARKER).read_bytes()}


def _table(images: pd.DataFrame) -> pd.DataFrame:
    """Returns the cohort's table. Patients with a tumour are a little older, so that age is a fair baseline."""
    number, random = images["group"].str.partition("-")[2].astype(int), np.random.default_rng(0)
    age, sex = random.normal(55, 10, number.max() + 1), random.choice(["F", "M"], number.max() + 1)
    patient = number.map("P{:03}".format)
    columns = {
        "image": "images/" + patient + "-" + images["magnification"] + ".png",
        "patient": patient,
        "diagnosis": np.where(images["label"], "tumour", "normal"),
        "magnification": images["magnification"],
        "age": (age[number] + 6 * images["label"]).round().astype(int),
        "sex": sex[number],
    }
    return pd.DataFrame(columns)


def _workbook(table: pd.DataFrame) -> bytes:
    table.sort_values("image").to_excel(buffer := io.BytesIO(), index=False, engine="xlsxwriter")
    return buffer.getvalue()
