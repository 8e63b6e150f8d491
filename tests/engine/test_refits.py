import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss, roc_auc_score

import cvrunner
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import RefitJob, refitted_models, replicates_table
from cvrunner.aggregation.rules import rules_named
from cvrunner.cohort.synthetic import write_synthetic_cohort
from cvrunner.evaluation.refits import blocks_of
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary
from cvrunner.targets.linear import balanced_weights
from tests.studies import read_table, run_tiny

BINARY = Binary()
UNITS = pd.DataFrame({"patient": np.arange(24), "group": np.arange(24) // 2, "label": np.arange(24) // 2 % 2})
PATIENT = np.arange(72) // 3
LABELS = UNITS["label"].to_numpy()
FEATURES = np.random.default_rng(0).normal(LABELS[PATIENT, None] / 2, size=(72, 5))
RULES = rules_named(["mean", "platt", "hierarchical"])
SETTINGS = {"affine": True, "operating_point": ("sensitivity", 0.9)}


def roles_of():
    return list(fold_roles(CrossValidation(3, 1, 2, 0).split(UNITS, BINARY)).values())


def probe(train, stays):
    """Returns scikit-learn's logits, on features that are standardised over the whole training set."""
    seen = FEATURES[train[PATIENT]]
    scaled = (FEATURES - seen.mean(axis=0)) / seen.std(axis=0)
    rows = (train & stays)[PATIENT]
    labels = LABELS[PATIENT][rows]
    fitted = LogisticRegression(C=0.1, tol=1e-8).fit(scaled[rows], labels, balanced_weights(PATIENT[rows], labels)[0])
    return fitted.decision_function(scaled)[:, None]


def fold_of(roles, stays):
    """Returns the fold of a cohort that has only the patients who stay."""
    images = stays[PATIENT]
    index = PatientIndex((np.cumsum(stays) - 1)[PATIENT[images]], (np.arange(72) % 2)[images], stays.sum(), 2)
    logits = [{"net": probe(member == "train", stays)[images]} for member in roles]
    groups = UNITS["group"].to_numpy()[stays]
    return FoldLogits("cv", BINARY, index, LABELS[stays], groups, roles[:, stays], logits, RULES, False, 0, **SETTINGS)


@pytest.fixture(scope="module")
def job():
    folds = [fold_of(roles, np.ones(24, bool)) for roles in roles_of()]
    return RefitJob(
        0, folds, [[{"net": 0.1}] * len(fold.roles) for fold in folds], 7, ["brier", "auroc", "specificity"]
    )


@pytest.fixture(scope="module")
def replicates(job):
    return replicates_table(job, {"net": FEATURES}).set_index(["test", "left_out", "method"]).sort_index()


@pytest.mark.parametrize("block", [0, 5])
def test_a_replicate_is_the_study_of_a_cohort_without_that_block(replicates, block):
    stays = blocks_of(UNITS["group"].to_numpy(), 7) != block
    folds = [fold_of(roles, stays) for roles in roles_of()]
    fitted = list(map(FoldPredictor.fit, folds))
    scores = [predictor.predict_held_out(fold) for predictor, fold in zip(fitted, folds, strict=True)]
    held_out = [fold.held_out for fold in folds]
    labels = np.concatenate([fold.labels[fold.held_out] for fold in folds])
    for rule in RULES:
        p = np.concatenate([each["net", rule.name][0] for each in scores])
        ours = replicates.loc["group jackknife", block, rule.name]
        assert ours["brier"] == pytest.approx(brier_score_loss(labels, p), abs=1e-4)
        assert ours["auroc"] == pytest.approx(roc_auc_score(labels, p))
        thresholds = np.repeat([each.thresholds["net", rule.name].item() for each in fitted], [*map(sum, held_out)])
        assert ours["specificity"] == pytest.approx(np.mean((p[:, 0] < thresholds)[labels == 0]))


def test_only_results_that_rest_on_probes_alone_are_refitted(job):
    logits = [member | {"tuned": member["net"]} for member in job.folds[0].logits]
    fold = replace(job.folds[0], logits=logits, rules=rules_named(["mean", "pair_mean"]), select=True)
    assert refitted_models(fold.arm_set, fold.rules, ["net"]) == [("net", "mean")]
    assert refitted_models(fold.arm_set, fold.rules, ["net", "tuned"]) == fold.arm_set.models(fold.rules)


def test_refits_are_added_to_a_finished_run_resume_and_can_be_turned_off(tmp_path):
    cohort, out = tmp_path / "cohort", tmp_path / "run"
    write_synthetic_cohort(cohort, patients=24, images_each=1, size=(40, 40))

    def run(refits):
        progress = run_tiny(cohort, out, frozen=True, refits=refits, examples=False, report=True)
        tests = set(read_table(out / "report/comparisons.csv")["test"])
        return len(progress.worked("fit")), len(progress.worked("refit")), tests

    assert run(False) == (3, 0, {"combined t"})
    patients = (out / "report/patients.csv").read_bytes()
    assert run(True) == (0, 1, {"group jackknife"})
    assert (out / "report/patients.csv").read_bytes() == patients
    assert run(True) == (0, 0, {"group jackknife"})

    twin = shutil.copytree(out, tmp_path / "twin")
    across = cvrunner.compare([out, twin], "twin:mean").comparisons
    own = cvrunner.load_run(out).comparisons
    assert across.query("backbone == 'run:test_resnet' and method == 'platt'")["p"].tolist() == own["p"].tolist()
    assert set(across["question"]) == {"procedure"}

    next(out.glob("refits/*/replicates.parquet")).write_bytes(b"cut")
    assert "group jackknife" not in set(cvrunner.load_run(out).comparisons["test"])
    assert run(True) == (0, 1, {"group jackknife"})
