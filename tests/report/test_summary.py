from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy.special import expit, logit
from sklearn.metrics import cohen_kappa_score, roc_auc_score

from cvrunner.config.loading import load_config
from cvrunner.evaluation.predictions import model_rows
from cvrunner.report.results import Results
from cvrunner.report.summary import build_summary, summary_lines
from cvrunner.report.wording import DisplayNames
from tests.report.conftest import GRADES, results_in
from tests.studies import read_table

LABELS = np.arange(200) % 2


def compared(labels=LABELS, **given):
    """Of `a` as the reference, and any `b`."""
    methods = {name: given.pop(name) for name in "ab" if name in given}
    ids = {"repeat": 0, "fold": 0, "patient": np.arange(len(labels)).astype(str), "label": labels, "backbone": ""}
    rows = pd.concat(pd.DataFrame(ids | {"method": name, "probability": p}) for name, p in methods.items())
    pairs = [(("", "b"), ("", "a"))] if "b" in methods else []
    return Results(rows.assign(group=rows["patient"]), ("", "a"), pairs, **given)


def scores(gap, labels=LABELS, seed=0):
    return 1 / (1 + np.exp(-np.random.default_rng(seed).normal(gap * (labels - 0.5))))


@pytest.mark.parametrize(
    ("patients", "gap", "said"),
    [
        (200, 2, []),
        (200, 0, ["This is near chance: the AUROC's interval includes 0.5"]),
        (2000, 0.3, ["This is near chance: an AUROC of 0.5"]),
        (6, 0.3, ["This could be chance"]),
        (200, -2, ["This is worse than chance"]),
    ],
)
def test_a_result_near_chance_is_called_so(patients, gap, said):
    labels = np.arange(patients) % 2
    caveats = build_summary(compared(labels, a=scores(gap, labels))).caveats
    assert [caveat[: len(start)] for caveat, start in zip(caveats, said, strict=True)] == said


def test_no_skill_stands_beside_each_measure():
    labels = np.array([1] * 10 + [0] * 30)
    p = np.array([0.8] * 9 + [0.2] + [0.8] * 6 + [0.2] * 24)
    metrics = {each.metric.name: each for each in build_summary(compared(labels, a=p)).metrics}
    assert {name: each.no_skill for name, each in metrics.items()} == pytest.approx(
        {"auroc": 0.5, "sensitivity": 0.2, "specificity": 0.1, "brier": 0.25 * 0.75}
    )
    assert str(metrics["sensitivity"]) == "sensitivity 90 % (60 % to 98 %; no skill, at this specificity: 20 %)"


@pytest.mark.parametrize(
    ("b", "margin", "word", "evidence"),
    [
        (scores(4), None, "better", "below 0 favours the first; p <0.001"),
        (scores(1) + np.resize([1e-3, 1e-3, -1e-3, -1e-3], 200), 0.02, "equivalent", "within the margin of 0.02"),
        (scores(1, seed=1), None, "inconclusive", "this cohort could detect only a difference of about"),
        (scores(1, seed=1), 0.001, "inconclusive", "the margin, 0.001, with 80 % power would take about"),
    ],
)
def test_a_declared_comparison_gets_its_verdict_in_words(b, margin, word, evidence):
    results = compared(a=scores(1), b=b, margin=margin, declared=[(("", "b"), ("", "a"))])
    (verdict,) = build_summary(results).verdicts.declared
    assert (verdict.pair, verdict.word) == ("b against a", word)
    assert evidence in verdict.evidence


def test_imported_predictions_support_claims_about_fitted_models_only():
    assert "these fitted models only" in summary_lines(compared(a=scores(1), b=scores(2)))[-1]


def test_without_a_declaration_the_two_lines_that_make_one_are_valid_config(knees):
    verdicts = build_summary(results_in(knees)).verdicts
    assert "all are exploratory" in verdicts.remarks[0]
    assert len(verdicts.how_to_declare) == 2
    (declared,) = load_config(**yaml.safe_load("\n".join(verdicts.how_to_declare))).primary_comparisons
    assert (declared.method, declared.reference) == ("test_resnet/recalibrated", "test_resnet/mean")


def test_several_classes_go_by_their_names_and_units_are_not_called_patients(knees):
    results, written = results_in(knees), read_table(knees / "report/patients.csv")
    columns = [f"probability_{name}" for name in GRADES]
    thresholds = [f"threshold_{name}" for name in GRADES[1:]]
    assert list(written)[-6:] == ["predicted", *columns, *thresholds]
    reached = (written[columns].to_numpy() @ [[0], [1], [2]] >= written[thresholds]).sum(axis=1)
    assert written["predicted"].tolist() == [GRADES[n] for n in reached]
    assert results.patients["label"].tolist() == written["label"].tolist()

    summary, own = build_summary(results), model_rows(written, results.primary_model)
    kappa = cohen_kappa_score(own["label"], own["predicted"], labels=GRADES, weights="quadratic")
    assert [each.metric.name for each in summary.metrics] == [
        "auroc_per_fold",
        "quadratic_kappa",
        "balanced_accuracy",
        "rps",
    ]
    assert summary.metrics[1].estimate == pytest.approx(kappa)
    assert summary.title == "Predicting grade, in 3 ordered classes"
    assert "36 sides (12 none, 12 mild, 12 severe) of 18 patients" in summary.task[0]
    assert not any("patient" in each.meaning for each in summary.metrics)


def test_held_out_sites_lead_with_the_mean_of_their_own_aurocs(hospitals):
    results, rows = results_in(hospitals), read_table(hospitals / "report/patients.csv")
    rows = model_rows(rows, results.primary_model)
    mean = np.mean([roc_auc_score(own["label"], own["probability"]) for _, own in rows.groupby("fold")])
    first = build_summary(results).metrics[0]
    assert (first.name, first.estimate) == ("mean AUROC of 3 sites", pytest.approx(mean))
    pooled = roc_auc_score(rows["label"], rows["probability"])
    assert any(f"average {mean:.3f}, and pooling them gives {pooled:.3f}" in each for each in results.warnings)


def test_a_declared_comparison_is_not_explored_again_in_reverse(hospitals):
    between_arms = results_in(hospitals).verdict_rows.query("method == 'mean'")
    assert between_arms[["backbone", "reference_backbone", "family"]].to_numpy().tolist() == [
        ["frozen", "both", "primary"],
        ["clinical", "frozen", "exploratory"],
    ]


def test_sensitivity_is_at_each_folds_own_threshold(hospitals):
    results = results_in(hospitals)
    ill = model_rows(results.held_out.drop(columns="threshold").merge(results.stored.thresholds), results.primary_model)
    ill = ill.query("label == 1")
    assert build_summary(results).metrics[1].estimate == pytest.approx((ill["probability"] >= ill["threshold"]).mean())


@pytest.mark.parametrize(("after", "said"), [(0.3, "from 0.040 to 0.090"), (0.1, None)])
def test_calibration_that_does_harm_is_reported(hospitals, after, said):
    results = replace(results_in(hospitals), primary_model=("frozen", "mean"))
    images = results.run_results.held_out_images
    images["before"], images["after"] = (abs(images["label"] - error) for error in (0.2, after))
    found = [each for each in results.warnings if each.startswith("Calibration made the Brier score worse")]
    assert [said in each and "primary_method: recalibrated" in each for each in found] == ([True] if said else [])


def test_probabilities_without_skill_and_misspelt_labels_are_reported(hospitals):
    assert "the Brier score is 0.410, and 0.250 with no skill" in compared(a=np.full(200, 0.9)).warnings[0]
    assert not compared(a=expit(3 * logit(scores(3)))).warnings  # which are the true risks
    results = results_in(hospitals)
    assert any(each.startswith("`labels` names 'frozn', which") for each in results.warnings)
    assert not any("`labels`" in each for each in replace(results, labels={"age": "Age"}).warnings)


@pytest.mark.parametrize(
    ("labels", "column", "values", "noun"),
    [
        ({}, None, ["40X", "100x"], "magnification"),
        ({}, None, ["HE", "Ki67"], "image type"),
        ({}, "view", ["1", "2"], "view"),
        ({"magnification": "stain"}, "kind", ["HE"], "stain"),
    ],
)
def test_a_view_or_a_stain_is_not_called_a_magnification(labels, column, values, noun):
    assert DisplayNames(labels).magnification(column, values) == noun
