"""Temporal validation holds out the latest patients, and nothing of their period trains."""

import numpy as np
import pandas as pd
import pytest

import cvrunner
from cvrunner.cohort.dates import iso_dates
from cvrunner.config.loading import load_config
from cvrunner.plan.study import configured_cohort, prepare, split_cohort
from cvrunner.runs.folder import RunFolder
from tests.outcomes import CONTINUOUS, SMALL, SURVIVAL, outcome_table
from tests.studies import clinical_table, run_tiny

DAYS = pd.Series(pd.date_range("2018-01-05", periods=60, freq="20D"))
TABLE = outcome_table(60).assign(seen=DAYS.dt.strftime("%Y-%m-%d"))
COLUMNS = {"label_column": "dead", "columns": ["marker"], "date_column": "seen"}
STUDY = SMALL | COLUMNS | {"folds": None, "repeats": None}


def study_of(table, tmp_path, design="cv", **settings):
    config = load_config(out=tmp_path, **COLUMNS | settings)
    return prepare(design, config, configured_cohort(config, tmp_path, table))


@pytest.mark.parametrize(
    ("spelling", "iso"),
    [
        *((each, "%Y-%m-%d") for each in ("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%Y%m%d", "%d %b %Y", "%Y-%m-%d 13:05")),
        *(("%Y", "%Y"), ("%Y.0", "%Y"), ("%Y-%m", "%Y-%m"), ("%m/%Y", "%Y-%m")),
    ],
)
def test_dates_are_read_as_people_spell_them(spelling, iso):
    assert iso_dates(DAYS.dt.strftime(spelling).rename("seen")).tolist() == DAYS.dt.strftime(iso).tolist()


@pytest.mark.parametrize("seed", range(4))
def test_every_training_row_is_earlier_than_every_held_out_row_and_no_group_is_cut(tmp_path, seed):
    random = np.random.default_rng(seed)
    visits = TABLE.sample(100, replace=True, random_state=seed, ignore_index=True)
    visits["seen"] = (pd.to_datetime(visits["seen"]) + pd.to_timedelta(random.integers(0, 400, 100), "D")).astype(str)
    visits["group"] = "g" + (visits["patient"].str[1:].astype(int) // 2).astype(str)
    study = study_of(visits, tmp_path, hold_out_latest=0.35, inner_folds=2)
    splits, cut = split_cohort(study, study.cohort), study.cohort.first_held_out_date
    first_seen = visits.groupby("group")["seen"].transform("min")
    assert set(splits.query("role == 'test'")["patient"]) == set(visits["patient"][first_seen >= cut])
    images = study.cohort.images
    assert ((images["split_date"] >= cut) == images["patient"].isin(splits.query("role == 'test'")["patient"])).all()
    assert [each.images for each in study.cohort.left_out] == [((first_seen < cut) & (visits["seen"] >= cut)).sum()]
    of_patients = first_seen.groupby(visits["patient"]).first()
    gaps = {day: abs((of_patients >= day).mean() - 0.35) for day in of_patients}
    assert gaps[cut] == pytest.approx(min(gaps.values()))


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (TABLE, {}, "exactly one of --hold-out-from"),
        (TABLE, {"date_column": None, "hold_out_latest": 0.3}, "name their column"),
        (TABLE, {"hold_out_from": "03/04/2020"}, "with the year first"),
        (TABLE, {"hold_out_from": 2030}, "leaves nobody to hold out"),
        (TABLE, {"hold_out_from": 2010}, "leaves nobody to train on"),
        (TABLE, {"hold_out_from": DAYS.iloc[-1].date()}, "only one class"),
        (TABLE, {"hold_out_from": 2020, "leave_one_out": "site"}, "neither `splits` nor"),
        (TABLE, {"hold_out_from": 2020, "group_by": "site"}, "cuts through every site"),
        (TABLE, {"hold_out_from": 2020, "design": "fixed-split"}, "belongs to cv"),
        (TABLE.drop(columns="seen"), {"hold_out_from": 2020}, "seen"),
        (TABLE.assign(seen="2020-01-01"), {"hold_out_latest": 0.3}, "leaves nobody"),
        (TABLE.assign(seen=DAYS.dt.year), {"hold_out_from": "2020-06-01"}, "gives only the year"),
        (TABLE.assign(seen=DAYS.dt.strftime("01/%m/%Y")), {"hold_out_from": 2020}, "may put the day or month first"),
        (TABLE.replace("2018-01-05", "n/a"), {"hold_out_from": 2020}, "blank in rows of 1 patient: p000"),
        (TABLE.replace("2018-01-05", "spring"), {"hold_out_from": 2020}, "must hold dates"),
    ],
)
def test_a_cut_that_cannot_be_made_is_refused(tmp_path, table, settings, message):
    with pytest.raises(cvrunner.InputError, match=message):
        study_of(table, tmp_path, **settings)


def test_groups_that_the_audit_joins_across_the_cut_are_refused(tmp_path):
    study = study_of(TABLE, tmp_path, hold_out_from=2020)
    with pytest.raises(cvrunner.InputError, match=r"both before 2020-01-01 and from then on: p000\+p059"):
        split_cohort(study, study.cohort.merge_groups(pd.Series(["p000"]), pd.Series(["p059"])))


def test_the_later_patients_change_nothing_that_is_fitted_and_the_report_gives_the_periods(tmp_path):
    def fitted(table, out, **settings):
        run = cvrunner.cross_validate(table, out, **STUDY | settings, hold_out_from=2020, operating_point="youden")
        (fold,) = RunFolder(run.path).record().folds
        return RunFolder(run.path).fold_facts(fold.name)

    is_late, changed = DAYS >= "2020", TABLE.assign(dead=1 - TABLE["dead"], marker=3 * TABLE["marker"])
    before = fitted(TABLE, tmp_path / "a", report=True)
    assert fitted(TABLE.mask(is_late, changed, axis=0), tmp_path / "b") == before
    assert fitted(TABLE.mask(~is_late, changed, axis=0), tmp_path / "c") != before

    page = (tmp_path / "a/report/report.html").read_text()
    assert "Temporal validation report" in page
    assert "developed on 37 patients of 2018-01-05 to 2019-12-26" in page
    assert "evaluated on 23 later patients, of 2020-01-15 to 2021-03-30" in page
    assert "exploratory" not in page.lower()
    assert "fold cross-validation" not in page


@pytest.mark.slow
def test_images_take_their_dates_from_a_table_of_patients_and_the_run_predicts(cohort, tmp_path):
    table = pd.read_csv(path := clinical_table(cohort, tmp_path / "patients.csv"))
    table.assign(year=2000 + np.arange(len(table)) % 3).to_csv(path, index=False)
    dated = {"patients": path, "date_column": "year", "hold_out_from": 2002}
    run_tiny(cohort, tmp_path / "run", frozen=True, report=True, figures=True, refits=True, **dated)
    run = cvrunner.load_run(tmp_path / "run")
    assert set(run.patients["patient"]) == set(table["patient"][2::3])
    held_out = run.patients.query("method == 'platt'").set_index("patient")["probability"]
    scored = cvrunner.predict(run, cohort, methods="platt", allow_seen=True, quiet=True).patients.set_index("patient")
    assert scored["probability"][held_out.index].to_numpy() == pytest.approx(held_out.to_numpy(), abs=1e-4)


@pytest.mark.slow
def test_a_benchmarks_targets_share_one_cut_which_leaves_no_trace_in_later_folds(tmp_path):
    table = TABLE.assign(size=TABLE["size"].mask(DAYS > "2020-10"))
    settings = STUDY | {"label_column": None, "targets": ["dead", SURVIVAL | {"name": "time"}, CONTINUOUS]}
    benchmark = cvrunner.cross_validate(table, tmp_path, **settings, hold_out_latest=0.4)
    assert benchmark.patients.groupby("target")["patient"].min().to_dict() == dict.fromkeys(benchmark.targets, "p036")
    folds = cvrunner.cross_validate(table, tmp_path, **settings | {"date_column": None})["dead"].patients.query(
        "repeat == 0"
    )["fold"]
    assert folds.value_counts().between(10, 14).all()
