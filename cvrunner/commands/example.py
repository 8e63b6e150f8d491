"""`cvrunner example` writes a synthetic cohort in spreadsheets, for the tutorial."""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from cvrunner.cohort.reader import read_cohort
from cvrunner.cohort.synthetic import MARKER, write_synthetic_cohort
from cvrunner.runs.ownership import output_store

PATIENTS, NEW_PATIENTS = 80, 20


def write_example(folder: Path) -> None:
    """Writes the tutorial's synthetic images, with a workbook of its cohort and one of new patients."""
    with TemporaryDirectory() as temporary:
        write_synthetic_cohort(Path(temporary), PATIENTS + NEW_PATIENTS, images_each=1)
        cohort = read_cohort(Path(temporary))
        table = _table(cohort.images)
        files = {name: path.read_bytes() for name, path in zip(table["image"], cohort.paths, strict=True)}
        files[MARKER] = (cohort.root / MARKER).read_bytes()
    is_new = table["patient"] > f"P{PATIENTS:03}"
    files |= {"cohort.xlsx": _workbook(table[~is_new]), "new.xlsx": _workbook(table[is_new])}
    store = output_store(folder)
    store.require_free(files)
    store.write_all(files)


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
