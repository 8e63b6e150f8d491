import shutil
from pathlib import Path

import pandas as pd
import pytest

import cvrunner
from cvrunner.commands import compare as comparison
from cvrunner.config.loading import load_config
from cvrunner.core.errors import InputError
from tests.evaluation.tables import GRADES, graded_table, predictions_table
from tests.studies import invoke, read_table

RUN = Path(__file__).parents[1] / "stored/format-1-cv"
IDS = {"p00000": "007", "p00001": "7", "p00002": "1e3", "p00003": "NA", "p00004": "Zoë, A.", "p00005": "=1+1"}
CLEAN = predictions_table(24, 2, 3).replace({"patient": IDS})
FOR_EXCEL = CLEAN.astype({"label": bool}).replace({"patient": {"=1+1": "'=1+1"}})
WORDS = CLEAN.assign(label=CLEAN["label"].map({0: " Benign", 1: "MALIGNANT "}))


@pytest.fixture
def compared(tmp_path, monkeypatch):
    """Compares without drawing."""
    monkeypatch.setattr(comparison, "write_report", lambda results, out: None)

    def compare(*sources, reference="m0", **settings):
        paths = [tmp_path / "table.csv" if isinstance(source, pd.DataFrame) else source for source in sources]
        for source, path in zip(sources, paths, strict=True):
            if isinstance(source, pd.DataFrame):
                source.to_csv(path, index=False)
        return comparison.compare(comparison.named(paths), reference, tmp_path / "out", load_config(**settings))

    return compare


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda path: CLEAN.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", index=False)),
        ("a.csv", lambda path: CLEAN.to_csv(path, encoding="cp1252", lineterminator="\r\n")),
        ("a.txt", lambda path: WORDS.to_csv(path, sep="\t", encoding="utf-16", index=False)),
        ("a.csv", lambda path: CLEAN.astype({"label": float, "fold": float}).rename(columns=str.title).to_csv(path)),
        ("a.csv", lambda path: path.write_text("Results, final\n\n" + CLEAN.to_csv().replace("\n", "\n,,\n"), "utf-8")),
        ("a.csv", lambda path: CLEAN.assign(probability=CLEAN["probability"].map("{:.0%}".format)).to_csv(path)),
        ("a.XLSX", lambda path: FOR_EXCEL.to_excel(path, startrow=2, engine="openpyxl")),
        ("a.csv", lambda path: path.write_text(CLEAN.to_csv().replace("ë", "e\u0308", 1), "utf-8")),
        ("a.parquet", lambda path: CLEAN.to_parquet(path)),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(compared, tmp_path, name, save):
    save(tmp_path / name)
    expected = CLEAN.astype({"group": str}).assign(threshold=0.5, decision=1 * (CLEAN["probability"] >= 0.5))
    pd.testing.assert_frame_equal(compared(tmp_path / name).patients, expected)


def changed(column, value):
    table = CLEAN.astype(str)
    table.loc[8, column] = value
    return table


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (CLEAN.drop(8), "net/m0 lacks p00008, in some of the 2 repeats"),
        (changed("fold", "9"), "disagree on the fold of p00008"),
        (changed("label", "0"), "disagree on the label of p00008"),
        (changed("group", "x"), "disagree on the group of p00008"),
        (pd.concat([CLEAN, CLEAN[8:9]]), "net/m0 has a repeated row for p00008"),
        (changed("probability", ""), "`probability` is blank for p00008 (row 10)"),
        (changed("probability", "1.2"), "not a number from 0 to 1 for p00008 (row 10)"),
        (changed("probability", "NaN"), "not a number from 0 to 1 for p00008"),
        (changed("label", "2"), "'2' (row 10)"),
        (CLEAN.rename(columns={"probability": "score"}), "It lacks probability"),
        (CLEAN.assign(label=CLEAN["label"] + 1), "--positive"),
        (CLEAN.query("method == 'm0'"), "only one method"),
        (CLEAN[:0], "no rows"),
    ],
)
def test_a_table_that_cannot_be_paired_is_refused_by_name(compared, table, message):
    with pytest.raises(InputError) as error:
        compared(table)
    assert message in str(error.value)


def test_the_positive_class_can_be_named(compared):
    results = compared(CLEAN.assign(label=CLEAN["label"].map({0: "Good", 1: "Poor"})), positive=["POOR"])
    assert (results.classes, results.patients["label"].tolist()) == (("good", "poor"), CLEAN["label"].tolist())


def test_a_group_in_two_folds_is_warned_of(compared):
    assert "may leak: everyone" in compared(CLEAN.assign(group="everyone")).warnings[-1]


def test_a_size_past_the_limit_is_refused(compared):
    with pytest.raises(InputError, match="151 methods; the limit is 150"):
        compared(predictions_table(4, 1, 1, signals=[1] * 151))


def test_runs_and_tables_are_compared_under_their_own_names(compared, tmp_path):
    twin = shutil.copytree(RUN, tmp_path / "twin")
    results = compared(RUN, twin, RUN / "report/patients.csv", reference="twin:test_resnet/mean")
    verdicts = results.verdict_rows.set_index(["backbone", "method"])["verdict"]
    assert verdicts["format-1-cv:test_resnet", "mean"] == verdicts["patients:test_resnet", "mean"] == "identical"
    assert verdicts["twin:test_convnext", "mean"] != "identical"


def test_a_runs_own_table_gives_the_runs_own_metrics(compared):
    ours = compared(RUN / "report/patients.csv", reference="test_resnet/mean").metrics
    pd.testing.assert_frame_equal(ours, cvrunner.load_run(RUN).metrics)
    assert ours["estimate"].tolist() == pytest.approx(read_table(RUN / "report/metrics.csv")["estimate"], nan_ok=True)


@pytest.mark.parametrize("table", [CLEAN, CLEAN.query("repeat == 0").assign(label=1)])
def test_the_command_writes_a_report_from_the_four_needed_columns(tmp_path, table):
    table.query("repeat == 0")[["patient", "label", "method", "probability"]].to_csv(tmp_path / "a.csv", index=False)
    result = invoke("compare", tmp_path / "a.csv", "--reference", "m0", "--out", tmp_path / "out")
    assert result.exit_code == 0, result.output
    assert read_table(tmp_path / "out/comparisons.csv")["p_fold"].isna().all()
    page = (tmp_path / "out/report.html").read_text()
    assert ("needs patients of both classes" in page) == (table["label"].nunique() == 1)
    again = invoke("compare", tmp_path / "out/patients.csv", "--reference", "m0", "--out", tmp_path / "out")
    assert "would overwrite" in again.stderr


def test_a_runs_table_gets_the_runs_test_but_speaks_only_of_the_fitted_models(compared):
    def vote_against_mean(source):
        rows = compared(source, reference="test_resnet/mean").verdict_rows
        return rows.query("backbone == 'test_resnet' and method == 'vote'").iloc[0]

    of_the_run, of_a_table = vote_against_mean(RUN), vote_against_mean(RUN / "report/patients.csv")
    assert of_a_table["p"] == pytest.approx(of_the_run["p"])
    assert (of_the_run["question"], of_a_table["question"]) == ("procedure", "fitted models")


def test_an_outside_methods_name_does_not_choose_its_test(compared):
    named = compared(CLEAN.replace({"method": {"m0": "mean", "m1": "vote"}}), reference="mean").comparisons
    columns = ["low", "high", "p", "p_holm", "p_refit"]
    pd.testing.assert_frame_equal(named[columns], compared(CLEAN).comparisons[columns])


@pytest.mark.parametrize("name", ["kfold", "CV_Fold", "fold_id", "split"])
def test_folds_under_another_name_are_recognised(compared, name):
    results = compared(CLEAN.rename(columns={"fold": name}))
    pd.testing.assert_frame_equal(results.comparisons, compared(CLEAN).comparisons)
    assert f"The column `{name.lower()}` was taken for the folds. See --fold-column." in results.warnings


def test_a_column_that_may_hold_folds_must_be_named(compared):
    table = CLEAN.rename(columns={"fold": "myfold"})
    with pytest.raises(InputError, match="the folds may be in myfold"):
        compared(table)
    assert compared(table, fold_column="MyFold").predictions.fold_count == 3
    assert compared(table, fold_column="none").predictions.fold_count == 1
    with pytest.raises(InputError, match="the fold '-1' means training data"):
        compared(CLEAN.replace({"fold": {0: -1}}))


def test_compare_reads_labels_and_ids_as_a_cohort_does(compared):
    table = WORDS.rename(columns={"patient": "case"}).replace({"method": {"m1": "none"}})
    table.loc[table["case"] == "p00008", "label"] = "[Not Available]"
    with pytest.raises(InputError, match="Try: --patient-column case"):
        compared(table)
    with pytest.raises(InputError, match="`label` is blank for p00008"):
        compared(table, patient_column="case", positive="malignant")
    results = compared(table, patient_column="case", blank_labels="exclude")
    assert len(results.predictions.patients) == 23
    assert "because the label is blank. That is all of 1 patient: p00008." in results.notes[0]
    assert "kept apart: '007' and '7'" in results.notes[1]


GRADED = graded_table(24, 1)
NAMED = GRADED.assign(label=GRADED["label"].map(dict(enumerate(GRADES.classes))).str.title())
IN_ORDER = {"outcome": "ordinal", "classes": ["none,mild", "Moderate", "severe"]}


def test_classes_go_by_their_names_in_any_order_of_columns(compared, tmp_path):
    in_words = NAMED[NAMED.columns[::-1]].rename(columns=lambda name: name.replace("_", " ").title())
    in_words.to_csv(tmp_path / "reversed.csv", index=False)
    results = compared(tmp_path / "reversed.csv", NAMED, reference="table:m0", **IN_ORDER)
    assert (results.target, results.primary_metric) == (GRADES, "rps")
    for source in ("table", "reversed"):
        own = results.held_out[results.held_out["backbone"] == f"{source}:net"]
        assert own["label"].tolist() == GRADED["label"].tolist()
        assert GRADES.values(own, "probability") == pytest.approx(GRADES.values(GRADED, "probability"))


def test_the_published_table_of_several_classes_is_read_back(compared):
    first = compared(NAMED)
    again = compared(first.patients)
    assert again.target.kind == "multiclass"
    assert not [note for note in again.notes if "predicted" in note]
    pd.testing.assert_frame_equal(again.patients, first.patients)
    assert set(compared(NAMED.assign(predicted="mild")).patients["predicted"]) == {"mild"}


def test_two_classes_may_have_a_column_each(compared):
    both = WORDS.assign(probability_malignant=CLEAN["probability"], probability_benign=1 - CLEAN["probability"])
    pd.testing.assert_frame_equal(compared(both.drop(columns="probability")).held_out, compared(CLEAN).held_out)


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (NAMED, {"outcome": "ordinal"}, "with --classes, from the lowest"),
        (NAMED, IN_ORDER | {"classes": ["mild", "severe", "none"]}, "must name each of"),
        (NAMED, {"primary_metric": "rps"}, "rps"),
        (NAMED.drop(columns="probability_mild"), {}, "do not add up to 1"),
        (NAMED.replace({"label": {"Mild": "slight"}}), {}, "has the labels 'slight'"),
    ],
)
def test_classes_that_do_not_fit_their_columns_are_refused(compared, table, settings, message):
    with pytest.raises(InputError, match=message):
        compared(table, **settings)
