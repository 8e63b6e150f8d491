"""A user's own table, and a run on it from Python."""

import pandas as pd
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from tests.studies import TINY

IDS = {"DC-00-3": "007", "DC-00-4": "7", "F-00-1": "1e3", "F-00-2": "NA"}


METHODS = ["mean", "hierarchical", "platt", "stack", "attention", "attention_anchored"]


@pytest.fixture(scope="session")
def table(cohort):
    """Some patients lack a magnification, and one has a single image."""
    images = read_cohort(cohort).images[3:].drop(index=[9, 22])
    return pd.DataFrame(
        {
            "image": [str(cohort / name) for name in images["image"]],
            "case": images["patient"].replace(IDS),
            "label": images["label"].map({0: "Normal", 1: "tumour"}),
            "magnification": images["magnification"],
        }
    )


@pytest.fixture(scope="session")
def fixed(table, tmp_path_factory):
    settings = {
        "backbones": ["test_resnet", "test_convnext"],
        "methods": METHODS,
        "select": "validation",
        "report": True,
    }
    settings |= {"train_fraction": 0.5, "validation_fraction": 0.2, "track": ["tensorboard", "mlflow"]}
    out = tmp_path_factory.mktemp("fixed")
    return cvrunner.fixed_split(table, out, patient_column="case", positive="tumour", **TINY | settings)


@pytest.fixture(scope="session")
def held_out(table, fixed):
    return table[table["case"].isin(fixed.patients["patient"])]
