"""Subtypes and grades, through whole studies."""

import numpy as np
import pandas as pd
import pytest

import cvrunner
from cvrunner.cohort.reader import read_cohort
from cvrunner.config.loading import load_config
from cvrunner.config.read_options import read_options_of
from cvrunner.plan.study import prepare
from tests.studies import TINY, invoke, read_table

pytestmark = pytest.mark.slow

GRADES = ["None", "Mild", "Severe"]
PROBABILITIES = [f"probability_{grade}" for grade in GRADES]


@pytest.fixture(scope="module")
def graded(cohort):
    """The highest grade has one patient, so some fits never see it and most test folds lack it."""
    images = read_cohort(cohort).images.drop(columns="subtype")
    grade = images["label"].mask(images["patient"] == images["patient"].iloc[-1], 2)
    return images.assign(
        label=np.array(GRADES)[grade], image=[str(cohort / name) for name in images["image"]], age=grade + 50
    )


def ordinal(**settings):
    return {key: value for key, value in TINY.items() if key != "methods"} | {
        "outcome": "ordinal",
        "classes": "None,Mild,Severe",
        "quiet": True,
        **settings,
    }


def test_a_rare_grade_runs_to_the_end_with_a_warning_and_compare_reads_the_result(graded, tmp_path):
    run = cvrunner.cross_validate(graded, tmp_path / "run", **ordinal(frozen=True, report=True))
    assert any("'Severe' has 1 group" in warning for warning in run.warnings)
    patients = read_table(tmp_path / "run/report/patients.csv")
    assert patients[PROBABILITIES].sum(axis=1).tolist() == pytest.approx([1] * len(patients))
    expected = patients[PROBABILITIES].to_numpy() @ np.arange(len(GRADES))
    reached = (expected[:, None] >= patients.filter(like="threshold")).sum(axis=1)
    assert patients["predicted"].tolist() == np.array(GRADES)[reached].tolist()
    assert {"max", "top_k", "platt"} <= set(patients["method"]) and "attention" not in set(patients["method"])
    assert set(run.comparisons.query("verdict != ''")["metric"]) == {"rps"}
    again = cvrunner.compare(tmp_path / "run/report/patients.csv", "mean", outcome="ordinal", classes=GRADES)
    np.testing.assert_allclose(again.metrics["estimate"], run.metrics["estimate"], atol=1e-9)


def test_fine_tuning_search_and_columns_predict_as_they_scored(graded, tmp_path):
    tuned = {"name": "tuned", "backbone": "test_resnet", "search": {"trials": 2, "learning_rate": [1e-3, 1e-2]}}
    both = {"name": "both", "backbone": "test_resnet", "frozen": True, "columns": "age"}
    settings = ordinal(backbones=[], arms=[tuned, both], calibration="affine", epochs=1)
    run = cvrunner.fixed_split(graded, tmp_path, **settings)
    predicted = cvrunner.predict(run, graded, allow_seen=True, quiet=True).patients.query("not seen")
    np.testing.assert_allclose(predicted[PROBABILITIES], run.patients[PROBABILITIES], atol=1e-5)
    assert predicted["decision"].tolist() == run.patients["predicted"].tolist()
    with pytest.raises(cvrunner.InputError, match="The run has the classes None, Mild, Severe, but not 'worse'"):
        cvrunner.predict(run, graded.replace("Severe", "worse"), allow_seen=True)


def test_two_classes_are_binary_under_any_outcome(cohort, original, tmp_path):
    run = cvrunner.cross_validate(
        cohort, tmp_path, **TINY, outcome="multiclass", label_column="subtype", classes=["F", "DC"]
    )
    pd.testing.assert_frame_equal(run.patients, cvrunner.load_run(original).patients)


def test_the_audit_takes_several_classes(graded, tmp_path):
    graded.replace("None", "absent").to_csv(tmp_path / "table.csv", index=False)
    flags = "--outcome multiclass --backbone test_resnet --no-pretrained --image-size 32 --folds 3 --repeats 1"
    result = invoke("audit", "--data", tmp_path / "table.csv", "--out", tmp_path / "audit", *flags.split())
    assert result.exit_code == 0, result.output
    assert read_table(tmp_path / "audit/split_scores.csv")["patient_auroc"].between(0, 1).all()


def test_numbers_are_in_order_by_themselves(graded):
    table = graded.assign(label=graded["label"].map({"None": "2", "Mild": "10.0", "Severe": "-1"}))
    assert read_cohort(table, read_options_of(load_config(outcome="ordinal"))).target.classes == ("-1", "2", "10")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"outcome": "binary", "classes": []}, "with --positive. Or keep them all apart, with --outcome multiclass"),
        ({"classes": []}, "Give their order with --classes"),
        ({"classes": ["absent", "mild"]}, "--classes has the classes absent, mild, but not 'severe'"),
        ({"classes": "absent,mild,severe,Mild"}, "names a class twice"),
        ({"classes": ["absent", "mild", "severe", *map(str, range(30))]}, "2 to 32 classes, and this one has 33"),
        ({"positive": "mild"}, "`positive` makes two classes"),
        ({"outcome": "binary"}, "--classes goes with --outcome"),
        ({"methods": ["attention"]}, "no meaning with --outcome ordinal: attention"),
        (
            {"outcome": "multiclass", "methods": ["max", "noisy_or"]},
            "no meaning with --outcome multiclass: max, noisy_or",
        ),
        ({"operating_point": "youden"}, "`operating_point` is for two classes"),
    ],
)
def test_what_cannot_be_meant_is_refused(graded, tmp_path, settings, message):
    graded.replace("None", "absent").to_csv(table := tmp_path / "table.csv", index=False)
    with pytest.raises(cvrunner.InputError, match=message):
        prepare(
            "cv", load_config(data=table, **TINY | {"outcome": "ordinal", "classes": "absent,mild,severe"} | settings)
        )
