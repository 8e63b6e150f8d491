import io
import subprocess
import sys
from pathlib import Path

import docx
import numpy as np
import openpyxl
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import cvrunner
from cvrunner.api.readers import readers
from cvrunner.cohort import ratings
from cvrunner.core.errors import InputError
from tests.studies import invoke

STORED = Path(__file__).parents[1] / "stored"


def synthetic_ratings(cases):
    """Three readers' ratings from 1 to 5 of a table of labelled cases, without and with help."""
    table = cases.merge(pd.DataFrame({"reader": ["ann", "bo", "cy"]}), "cross")
    table = table.merge(pd.DataFrame({"condition": ["with", "without"]}), "cross")
    values = np.random.default_rng(0).normal(2.2 + 1.5 * table["label"], 1)
    return table.assign(rating=values.round().clip(1, 5).astype(int))


CASES = pd.DataFrame({"patient": [f"{n:03}" for n in range(24)], "label": np.arange(24) % 2})
LONG = synthetic_ratings(CASES)
ALONE = LONG[LONG["condition"] == "without"].drop(columns="condition")
SCORES = CASES[["patient"]].assign(score=np.random.default_rng(1).normal(CASES["label"], 1).round(3))
YES_NO = LONG.assign(rating=np.where(LONG["rating"] >= 3, "Yes", "no "))
NUMBERS = ["difference", "low", "high", "F", "degrees_of_freedom", "p"]


def numbers(table=LONG, **settings):
    return readers(table, **{"positive_rating": 3} | settings).tests[NUMBERS].to_numpy()


CLEAN = numbers()


def wide(columns):
    table = LONG.pivot(index=[name for name in LONG if name not in (*columns, "rating")], columns=columns)["rating"]
    return table.set_axis(["_".join(np.atleast_1d(name)) for name in table], axis=1).reset_index()


@pytest.mark.parametrize(
    ("name", "aurocs", "f", "df", "p"),
    [
        ("vandyke", [0.89704, 0.94084], 4.456319, 15.25967, 0.051666),
        ("franken", [0.84775, 0.83690], 4.694058, 3, 0.118838),
    ],
)
def test_the_published_studies_are_reproduced(real_data, tmp_path, name, aurocs, f, df, p):
    columns = {"patient": "case", "label": "truth", "reader": "reader", "rating": "rating", "condition": "treatment"}
    flags = [word for role, column in columns.items() for word in (f"--{role}-column", column)]
    result = invoke("readers", real_data / f"mrmc/{name}.csv", *flags, "--out", tmp_path)
    assert result.exit_code == 0, result.output
    (test,) = pd.read_csv(tmp_path / "reader_tests.csv").itertuples()
    assert (test.metric, test.F, test.degrees_of_freedom, test.p) == pytest.approx(("auroc", f, df, p), abs=5e-6)
    assert list(pd.read_csv(tmp_path / "reader_means.csv")["estimate"]) == pytest.approx(aurocs, abs=5e-6)


def test_van_dykes_intervals_are_those_of_mrmcaov(real_data):
    results = readers(real_data / "mrmc/vandyke.csv")
    assert list(results.tests.loc[0, ["low", "high"]]) == pytest.approx([-0.0003588544, 0.0879594986], abs=1e-9)
    ends = results.means[["low", "high"]].to_numpy().ravel()
    assert list(ends) == pytest.approx([0.8252236, 0.9688505, 0.8941378, 0.9875369], abs=1e-7)
    assert "0.0438 (−0.0004 to 0.0880), p = 0.052. No difference is shown." in repr(results)


def test_a_difference_that_the_cases_do_not_support_is_doubted(real_data):
    doubts = [each for each in readers(real_data / "mrmc/franken.csv", positive_rating=3).warnings if "rely" in each]
    assert len(doubts) == 1 and "specificity" in doubts[0]


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (LONG.sample(frac=1, random_state=0), {}),
        (LONG.rename(columns={"patient": "Case", "label": "Truth", "condition": "Treatment"}), {}),
        (LONG.assign(reader=LONG["reader"].mask(LONG.index < 20, LONG["reader"].str.upper())), {}),
        (LONG.assign(label=LONG["label"].mask(LONG.duplicated("patient"))), {}),
        (LONG.assign(label=LONG["label"].map({0: "healthy", 1: "Tumour"})), {"positive": "tumour"}),
        (LONG.assign(rating=(20 * LONG["rating"]).astype(str) + " %"), {"positive_rating": "50%"}),
        (LONG.assign(rating=(LONG["rating"] / 5).astype(str).str.replace(".", ",")), {"positive_rating": 0.5}),
        (LONG.assign(rating=6 - LONG["rating"]), {"rating_scale": "5,4,3,2,1"}),
        (LONG.replace({"rating": {3: "3a", 4: "3B"}}), {"rating_scale": "1,2,3a,3b,5", "positive_rating": "3a"}),
        (wide(["reader"]), {"rating_column": ["Ann", "bo", "cy"]}),
        (wide(["condition"]), {"rating_column": "with*"}),
        (wide(["reader", "condition"]), {"rating_column": "{reader}_{condition}"}),
    ],
)
def test_every_form_of_the_same_ratings_gives_the_same_tests(table, settings):
    np.testing.assert_allclose(numbers(table, **settings), CLEAN)


def test_a_saved_file_reads_like_a_dataframe(tmp_path):
    (tmp_path / "a.csv").write_text("Round two\n\n" + LONG.to_csv(sep=";", index=False), "utf-16")
    np.testing.assert_allclose(numbers(tmp_path / "a.csv"), CLEAN)


def test_the_unaided_condition_is_the_reference_unless_another_is_named():
    (test,) = readers(LONG).tests.itertuples()
    aurocs = LONG.groupby(["condition", "reader"]).apply(lambda rows: roc_auc_score(rows["label"], rows["rating"]))
    assert (test.condition, test.reference) == ("with", "without")
    assert test.difference == pytest.approx(aurocs["with"].mean() - aurocs["without"].mean())
    assert readers(LONG, reference="With").tests["difference"].item() == pytest.approx(-test.difference)


def test_no_threshold_is_guessed():
    results = readers(ALONE, model=SCORES)
    assert list(results.tests["metric"]) == ["auroc"]
    assert all(flag in " ".join(results.warnings) for flag in ("--positive-rating", "--model-threshold"))


def test_yes_and_no_have_sensitivity_and_specificity_but_no_auroc():
    np.testing.assert_allclose(numbers(YES_NO, positive_rating=None), CLEAN[1:])
    words = YES_NO.replace({"rating": {"Yes": "recall", "no ": "routine"}})
    np.testing.assert_allclose(numbers(words, positive_rating="recall"), CLEAN[1:])


def test_a_blank_rating_is_a_case_that_was_not_read_and_is_counted():
    is_blank = (LONG["patient"] == "000") | ((LONG["reader"] == "bo") & (LONG["patient"] < "008"))
    results = readers(LONG.assign(rating=LONG["rating"].astype(str).mask(is_blank, "N/A")), positive_rating=3)
    np.testing.assert_allclose(results.tests[NUMBERS], numbers(LONG[~is_blank]))
    assert all(words in repr(results) for words in ("partly crossed", "did not read: 20", "any rating: 1 case"))


def test_a_reader_without_positive_cases_counts_only_for_specificity():
    results = readers(LONG[(LONG["reader"] != "bo") | (LONG["label"] == 0)], positive_rating=3)
    assert list(results.tests["readers"]) == [2, 2, 3] and "too few cases of a class" in repr(results)


def test_cases_that_share_a_patient_or_a_group_in_either_table_are_left_out_together():
    pair, eye = LONG["patient"].astype(int) // 2, LONG["label"]
    grouped = numbers(LONG.assign(group=pair))
    assert not np.allclose(grouped, CLEAN)
    np.testing.assert_allclose(numbers(LONG.assign(group=pair), group_by="patient"), CLEAN)
    np.testing.assert_allclose(numbers(LONG.assign(patient=pair, eye=eye), unit_column="eye"), grouped)
    np.testing.assert_allclose(numbers(LONG.assign(case=LONG["patient"], patient=pair)), grouped)
    np.testing.assert_allclose(numbers(LONG.assign(id=LONG["patient"], patient=pair), patient_column="id"), grouped)
    np.testing.assert_allclose(numbers(model=SCORES.assign(group=np.arange(24) // 2))[-3:], grouped)


@pytest.mark.parametrize(
    ("table", "scores", "settings"),
    [
        (ALONE, SCORES[::-1].assign(patient=SCORES["patient"].astype(int)).rename(columns={"patient": "ID"}), {}),
        (ALONE, SCORES.rename(columns={"score": "logit"}), {"score_column": "Logit"}),
        (ALONE, SCORES.assign(score=SCORES["score"].astype(str).str.replace(".", ",")), {}),
        (ALONE, pd.concat([SCORES.assign(method="a", score=0), SCORES.assign(method="b")]), {"method": "b"}),
        (ALONE, pd.concat([SCORES, pd.DataFrame({"patient": ["unread"], "score": [9]})]), {}),
        (ALONE.drop(columns="label"), SCORES.merge(CASES), {}),
    ],
)
def test_every_form_of_the_same_scores_gives_the_same_auroc(table, scores, settings):
    expected = roc_auc_score(CASES["label"], SCORES["score"])
    assert readers(table, model=scores, **settings).tests["estimate"].item() == pytest.approx(expected)


def test_the_models_decisions_come_from_its_table_or_from_the_flag():
    expected = (SCORES["score"][CASES["label"] == 1] >= 0.8).mean()
    for scores, threshold in (
        (SCORES.assign(threshold=0.8), None),
        (SCORES.assign(decision=SCORES["score"] >= 0.8), None),
        (SCORES.assign(decision=0), 0.8),
    ):
        tests = readers(ALONE, model=scores, positive_rating=3, model_threshold=threshold).tests.set_index("metric")
        assert tests.loc["sensitivity", "estimate"] == pytest.approx(expected)


@pytest.mark.slow
def test_a_run_and_its_patients_csv_give_the_runs_own_results(tmp_path):
    run = cvrunner.load_run(STORED / "format-1-cv")
    run.patients.to_csv(tmp_path / "patients.csv", index=False)
    table = synthetic_ratings(run.patients[["patient", "label"]].drop_duplicates())
    own = run.metrics.query("backbone == 'test_convnext' and method == 'mean'").set_index("metric")["estimate"]
    for model in (run, tmp_path / "patients.csv"):
        results = readers(table, model=model, method="test_convnext/mean")
        found = results.means.query("condition == 'model alone'").set_index("metric")["estimate"]
        assert len(found) == 3 and found.to_dict() == pytest.approx(own[found.index].to_dict())
        assert "variability of training" in repr(results)


def test_what_predict_wrote_is_read_with_its_decisions():
    predicted = pd.read_csv(STORED / "1c1b4aa/predicted/binary.csv")
    own = predicted.drop_duplicates("patient")
    table = synthetic_ratings(own[["patient", "label"]])
    method = "/".join(own[["backbone", "method"]].iloc[0])
    means = readers(table, model=STORED / "1c1b4aa/predicted/binary.csv", method=method).means
    expected = [roc_auc_score(own["label"], own["probability"]), own["decision"][own["label"] == 1].mean()]
    assert list(means.query("condition == 'model alone'")["estimate"][:2]) == pytest.approx(expected)


def changed(table, **cells):
    """Returns the table with these cells in its first row."""
    return table.assign(**{name: [value, *table[name].astype(str)[1:]] for name, value in cells.items()})


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (LONG.drop(columns="condition"), {}, "72 repeated ratings.*--condition-column"),
        (LONG.rename(columns={"patient": "Subject ID"}), {}, "Try: --patient-column 'Subject ID'"),
        (LONG, {"reader_column": "rater"}, "lacks rater"),
        (wide(["reader"]), {}, "each reader has a column"),
        (wide(["reader"]), {"rating_column": ["ann", "bob"]}, "lacks bob"),
        (LONG.drop(columns="label"), {}, "--label-column"),
        (LONG[LONG["reader"] == "bo"], {}, "one reader"),
        (LONG[LONG["label"] == 0], {}, "0 positive cases"),
        (changed(LONG, label="1"), {}, "label differs between the rows of 000. The first has '0', '1'"),
        (changed(LONG, reader=""), {}, "`reader` is blank beside a rating, in row 0"),
        (changed(LONG, rating="3-4"), {}, r"not numbers: '3-4' \(row 0\)"),
        (changed(LONG.assign(rating="80%"), rating="0.8"), {}, "Some ratings are in per cent"),
        (LONG.assign(group=LONG["reader"]), {}, "--group-by patient"),
        (LONG.assign(rating=1 + (LONG["rating"] > 2)), {}, "Say which is positive"),
        (changed(LONG.assign(rating="yes"), rating="y"), {}, "Every rating is"),
        (LONG, {"positive_rating": 50}, "does not divide the ratings"),
        (LONG, {"rating_scale": "1,2,3,4"}, "but not '5'"),
        (LONG, {"reference": "withot"}, "Did you mean 'without'"),
        (LONG, {"positive_ratings": 3}, "Did you mean 'positive_rating'"),
        (LONG, {"method": "mean"}, "--method needs --model"),
        (LONG, {"model": SCORES[2:]}, "lacks a score for 2 of the 24 rated cases: 000, 001"),
        (LONG, {"model": changed(SCORES, score="NaN")}, "lacks a score for 1 of"),
        (LONG, {"model": changed(SCORES, score="high")}, "must hold numbers"),
        (LONG, {"model": pd.concat([SCORES, SCORES[:1]])}, "several scores for 000"),
        (LONG, {"model": pd.concat([SCORES.assign(method=name) for name in "ab"])}, "Pick one by --method"),
        (LONG, {"model": pd.concat([SCORES.assign(unit=name) for name in "LR"])}, "--unit-column"),
        (LONG, {"model": SCORES.assign(label=1 - CASES["label"])}, "disagree on the label of 24 of 24"),
        (LONG, {"model": CASES}, "--score-column"),
        (LONG, {"model": SCORES, "model_threshold": 50}, "does not divide the scores"),
        (LONG, {"model": SCORES, "model_threshold": "high"}, "--model-threshold must be a number"),
    ],
)
def test_bad_input_is_refused_with_its_cause(table, settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        readers(table, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_study_past_the_limits_is_refused(monkeypatch):
    monkeypatch.setitem(ratings.LIMITS, "reader", 2)
    with pytest.raises(InputError, match="3 readers, and the limit is 2"):
        readers(LONG)


def test_no_one_elses_files_are_replaced(tmp_path):
    (tmp_path / "reader_tests.csv").write_text("mine")
    for out, message in ((tmp_path, "would overwrite"), (STORED / "format-1-cv/report", "belongs to a run")):
        with pytest.raises(InputError, match=message):
            readers(LONG, out)


@pytest.mark.slow
def test_the_command_writes_its_report_without_torch_or_ray(tmp_path):
    table = LONG.replace({"reader": {"ann": "<b>=1+1</b>"}, "condition": {"with": "$a_{b$"}})
    table.replace({"patient": {"001": "Zoe", "003": "zoe"}}).to_csv(tmp_path / "ratings.csv", index=False)
    SCORES.replace({"patient": {"001": "Zoe", "003": "zoe"}}).to_csv(tmp_path / "scores.csv", index=False)
    arguments = ["readers", "ratings.csv", "--model", "scores.csv", "--positive-rating", "3", "--out", "out"]
    script = f"import sys; from cvrunner.cli import app; app({arguments}, standalone_mode=False); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert not {"torch", "ray"} & set(printed.stdout.split()) and "'Zoe' and 'zoe'" in printed.stdout

    out, auroc = tmp_path / "out", f"{roc_auc_score(CASES['label'], SCORES['score']):.3f}"
    page, document = (out / "report.html").read_text(), docx.Document(io.BytesIO((out / "report.docx").read_bytes()))
    for text in (page, " ".join(each.text for each in document.paragraphs)):
        assert f"AUROC: {auroc} against" in text and "Obuchowski-Rockette" in text and "'Zoe'" not in text
    assert "&lt;b&gt;=1+1" in page and "<b>" not in page and "&#39;Zoe" not in page
    assert len(document.inline_shapes) == 1 and len(document.tables) == 4
    assert openpyxl.load_workbook(out / "tables.xlsx").sheetnames[:2] == ["contents", "results"]
    assert {"metric", *NUMBERS} <= set(pd.read_csv(out / "reader_tests.csv"))


@pytest.mark.slow
@pytest.mark.parametrize("model", [None, SCORES.assign(threshold=0.5)])
@pytest.mark.parametrize(
    "table",
    [
        ALONE,
        YES_NO,
        LONG[(LONG["reader"] == "bo") == (LONG["condition"] == "with")],  # nobody reads under both
        ALONE[ALONE["patient"].astype(int) % 3 == ALONE["reader"].factorize()[0]],  # no case is read twice
        LONG[(LONG["condition"] == "with") | (LONG["label"] == 0)],
        LONG.assign(rating=LONG["label"]),
    ],
)
def test_a_thin_design_gets_a_report_that_says_what_is_missing(table, model, tmp_path):
    threshold = 3 if table["rating"].nunique() > 2 else None
    results = readers(table, tmp_path, model=model, positive_rating=threshold)
    for rows, end in ((results.tests, "p"), (results.means, "low"), (results.agreement, "low")):
        assert list(rows[end].isna()) == list(rows["note"] != "")
    assert "nan" not in repr(results) and results.report.is_file()
