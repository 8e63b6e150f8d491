import numpy as np
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.runs.folder import RunFolder
from tests.studies import TINY, read_table


@pytest.fixture(scope="module")
def table(cohort):
    images = read_cohort(cohort).images
    number = images["group"].str[3:].astype(int)
    return images.assign(hospital=np.select([number.isin([3, 4]), number < 10], ["only cancer", "H2"], "H10"))


def test_each_site_is_held_out_in_turn_under_its_name(table, cohort, tmp_path):
    settings = TINY | {"frozen": True, "report": True}
    run = cvrunner.cross_validate(table, tmp_path, image_root=cohort, leave_one_out="Hospital", **settings)
    names = ["H2", "H10", "only cancer"]
    assert [fold.site for fold in RunFolder(tmp_path).record().folds] == names
    assert ((run.splits["role"] == "test") == (run.splits["site"] == np.array(names)[run.splits["fold"]])).all()
    assert any("one class, and so no AUROC of their own: only cancer" in warning for warning in run.warnings)
    assert run.patients["probability"].notna().all()
    assert set(names) <= set(read_table(tmp_path / "report/sites.csv")["site"])


def test_a_site_that_holds_a_whole_class_is_refused_by_name(table, cohort, tmp_path):
    with pytest.raises(cvrunner.InputError, match=r"Without the site 'H0', 2 inner folds need .* has 0 groups"):
        cvrunner.cross_validate(
            table.assign(hospital="H" + table["label"].astype(str)),
            tmp_path,
            image_root=cohort,
            leave_one_out="hospital",
            **TINY,
        )
