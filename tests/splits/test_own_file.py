import numpy as np
import pandas as pd
import pytest

from cvrunner.core.errors import InputError
from cvrunner.core.formats import as_csv
from cvrunner.core.outcome import Outcome
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.fixed_split import FixedSplit
from cvrunner.splits.own_file import OwnSplits

NAMES = sorted(["007", "7", "1e3", "NA", "=1", *(f"p{n:02}" for n in range(19))])
PATIENTS = pd.DataFrame({"patient": NAMES, "group": [f"g{n // 2}" for n in range(24)], "label": np.arange(24) % 2})
FOLDS = pd.DataFrame({"Patient": NAMES, "Fold": np.repeat(["fold 1", "Fold 2", "fold 10"], 8)})
EARLIER = CrossValidation(3, 2, 3, 0).split(PATIENTS, Outcome())


@pytest.fixture
def read(tmp_path):
    def read(table, design="cv"):
        (tmp_path / "splits.csv").write_bytes(as_csv(table))
        return OwnSplits(tmp_path / "splits.csv", "patient", design, 2, 1).split(PATIENTS, Outcome())

    return read


def test_an_earlier_runs_splits_come_back_as_they_were(read):
    fixed = FixedSplit(0.5, 0.25, 0).split(PATIENTS, Outcome())
    pd.testing.assert_frame_equal(read(EARLIER.sample(frac=1, random_state=0)), EARLIER)
    pd.testing.assert_frame_equal(read(fixed, "fixed-split"), fixed)
    typed = fixed[["patient", "role"]].replace({"role": {"validation": "Val"}})
    pd.testing.assert_frame_equal(read(typed, "fixed-split"), fixed)


def test_own_folds_are_held_out_as_given_even_with_a_row_an_image(read):
    held_out = read(pd.concat([FOLDS, FOLDS])).query("role == 'test' and inner == 0")
    assert (held_out["patient"].tolist(), held_out["fold"].tolist()) == (NAMES, np.repeat([0, 1, 2], 8).tolist())


@pytest.mark.parametrize(
    ("table", "design", "message"),
    [
        (pd.concat([FOLDS, FOLDS[:1].assign(Fold="fold 2")]), "cv", r"patient 007 is cut.*\(rows 2, 26\)"),
        (FOLDS.assign(Fold=np.roll(FOLDS["Fold"], 1)), "cv", "group g0 is cut"),
        (FOLDS[1:], "cv", "are missing, everywhere or in places: 007"),
        (FOLDS.replace("007", "0007"), "cv", "not in the cohort: 0007"),
        (FOLDS.assign(Fold=1), "cv", "at least two"),
        (FOLDS, "fixed-split", "lacks role"),
        (EARLIER, "fixed-split", "holds 18 splits"),
        (EARLIER.assign(role=EARLIER["role"].mask(EARLIER.index == 0, "held")), "cv", "see row 2"),
        (EARLIER.assign(role=EARLIER["role"].replace("train", "validation")), "cv", "These are not: 007"),
        (EARLIER.query("inner == 0"), "cv", "two or more `inner`"),
    ],
)
def test_a_faulty_split_is_refused_by_name(read, table, design, message):
    with pytest.raises(InputError, match=message):
        read(table, design)
