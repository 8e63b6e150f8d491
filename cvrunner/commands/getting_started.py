"""`cvrunner demo`, `example` and `init` give a newcomer a small study, a synthetic cohort and a config."""

import io
import shlex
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
from cvrunner.config.loading import PRESETS, load_config
from cvrunner.core.errors import InputError
from cvrunner.runs.ownership import output_store

EXAMPLE_PATIENTS, NEW_PATIENTS = 80, 20
DEMO: dict[str, Any] = {
    "backbones": ["test_resnet", "test_convnext"],
    "pretrained": False,
    "image_size": 48,
    "epochs": 6,
    "learning_rate": 2e-3,
    "batch_size": 16,
    "schedule": "cosine",
    "repeats": 2,
}


@contextmanager
def demo_config(out: Path) -> Iterator[Config]:
    """Yields the config of `cvrunner demo`, whose cohort exists only inside the block."""
    with TemporaryDirectory() as data:
        write_synthetic_cohort(Path(data))
        yield load_config(data=data, out=out, **DEMO)


def write_example(folder: Path) -> None:
    """Writes the tutorial's synthetic images, with a workbook of its cohort and one of new patients."""
    with TemporaryDirectory() as temporary:
        write_synthetic_cohort(Path(temporary), EXAMPLE_PATIENTS + NEW_PATIENTS, images_each=1)
        cohort = read_cohort(Path(temporary))
        table = _table(cohort.images)
        files = {name: path.read_bytes() for name, path in zip(table["image"], cohort.paths, strict=True)}
        files[MARKER] = (cohort.root / MARKER).read_bytes()
    is_new = table["patient"] > f"P{EXAMPLE_PATIENTS:03}"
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


def write_starter(file: Path) -> None:
    """Writes the commented config of `cvrunner init`, and never replaces a file."""
    starter = (PRESETS / "starter.yaml").read_text().replace("cvrunner.yaml", shlex.quote(str(file)))
    try:
        with file.open("x") as config:
            config.write(starter)
    except FileExistsError:
        raise InputError(f"{file} exists already. Give another name.") from None
