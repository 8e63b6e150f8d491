"""A small clean table, and ways to read its variants."""

import pandas as pd

from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.config.read_options import read_options_of

CLEAN = pd.DataFrame(
    {
        "image": [f"scans/é{n}.png" for n in range(6)],
        "patient": ["007", "007", "1e3", "7", "NA", "NA"],
        "label": [1, 1, 0, 1, 0, 0],
        "magnification": ["100X", "40X", "40X", "40X", "100X", "40X"],
    }
)
EXPECTED = CLEAN.assign(group=CLEAN["patient"]).to_dict("list")
TEXT = CLEAN.to_csv(index=False)


def labelled(*words):
    return CLEAN.assign(label=[words[label] for label in CLEAN["label"]])


def read_with(data, **settings):
    """Under these config keys."""
    config = load_config(data=None if isinstance(data, pd.DataFrame) else data, **settings)
    return read_cohort(data, read_options_of(config))


def touch(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
