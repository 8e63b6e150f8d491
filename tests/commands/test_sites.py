"""A site is kept whole by the splits. A group stays the unit of the statistics, and of who counts as seen."""

import json
import shutil

import pandas as pd
import pytest
from PIL import Image
from statsmodels.stats.proportion import proportion_confint

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.core.errors import InputError
from tests.studies import TINY


@pytest.fixture(scope="module")
def by_site(cohort, tmp_path_factory):
    """15 patients in 14 families, at 3 hospitals that each have both classes."""
    images = read_cohort(cohort).images
    number = images["group"].str[3:].astype(int) - 1
    table = images.assign(group=[f"family {n or 1}" for n in number], hospital=[f"hospital {n // 5}" for n in number])
    settings = TINY | {"frozen": True, "group_by": "hospital", "image_root": cohort}
    return table, cvrunner.cross_validate(table, tmp_path_factory.mktemp("sites"), **settings)


def test_each_fold_holds_out_a_site_and_the_statistics_count_groups(by_site):
    table, run = by_site
    held_out = run.splits.query("role == 'test'")
    assert held_out.groupby("fold")["site"].nunique().tolist() == [1, 1, 1]
    assert set(run.patients["group"]) == set(table["group"])
    assert "15 held-out patients in 14 groups" in repr(run)
    accuracy = run.metrics.query("method == 'mean' and metric == 'accuracy'").iloc[0]
    wilson = proportion_confint(14 * accuracy["estimate"], 14, method="wilson")
    assert (accuracy["low"], accuracy["high"]) == pytest.approx(wilson)


def test_a_relative_of_a_training_patient_is_seen_and_a_stranger_from_that_site_is_not(by_site, tmp_path):
    _, run = by_site
    Image.effect_noise((60, 40), 50).save(tmp_path / "new.png")
    new = pd.DataFrame(
        [{"image": tmp_path / "new.png", "patient": "new", "magnification": "40X", "hospital": "hospital 0"}]
    )
    with pytest.raises(InputError, match="by their group: new"):
        cvrunner.predict(run, new.assign(group="family 1"))
    assert set(cvrunner.predict(run, new.assign(group="family 99")).patients["patient"]) == {"new"}


def test_own_folds_may_not_cut_a_site(by_site, cohort, tmp_path):
    table, _ = by_site
    table.assign(fold=table["group"].str[-1].astype(int) % 3).to_csv(tmp_path / "folds.csv")
    with pytest.raises(InputError, match="site hospital 0 is cut"):
        cvrunner.cross_validate(
            table, tmp_path / "run", image_root=cohort, group_by="hospital", splits=tmp_path / "folds.csv"
        )


def test_a_run_that_stored_sites_as_its_groups_says_so(by_site, tmp_path):
    _, run = by_site
    old = shutil.copytree(run.path, tmp_path / "old")
    record = json.loads((old / "run.json").read_text())
    del record["site_column"]
    (old / "run.json").write_text(json.dumps(record))
    assert ["in place of this run's groups" in repr(each) for each in (run, cvrunner.load_run(old))] == [False, True]


def test_a_run_whose_sites_were_stored_as_unit_still_scores_patients(by_site, tmp_path):
    _, run = by_site
    old = shutil.copytree(run.path, tmp_path / "old")
    run.images.rename(columns={"hospital": "unit"}).to_parquet(old / "images.parquet")
    (old / "run.json").write_text((old / "run.json").read_text().replace('"hospital"', '"unit"'))
    pd.testing.assert_frame_equal(cvrunner.load_run(old).patients, run.patients)
