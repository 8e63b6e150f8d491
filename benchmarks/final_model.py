"""The true sensitivity of an exported model and of the folds' ensemble: python -m benchmarks.final_model [STUDIES]

Each study fits probes on a synthetic cohort, with thresholds for 90 % sensitivity, and scores 4,000 fresh patients.
"""

import sys

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.simulated_cohorts import Cohort
from benchmarks.simulated_studies import FOLDS, Learners, Procedure
from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules import rules_named
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.final import final_inner_folds, final_splits
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary

PROCEDURE, MODEL = Procedure(Binary(), ("recalibrated",)), ("arm", "recalibrated")
FEATURES, POSITIVE, SIGNAL, FRESH = 64, 0.35, 2.0, 4000


def cohort_of(random: np.random.Generator, size: int) -> Cohort:
    labels, everyone = 1 * (np.arange(size) < POSITIVE * size), np.arange(size)
    features = random.normal(size=(size, FEATURES)) + SIGNAL * labels[:, None] / np.sqrt(FEATURES)
    patients = pd.DataFrame({"patient": everyone, "group": everyone, "label": labels})
    return Cohort(patients, PatientIndex(everyone, 0 * everyone, size, 1), {"arm": features.astype(np.float32)})


def on_fresh(splits: pd.DataFrame, cohort: Cohort, fresh: Cohort, learners: Learners) -> list[tuple[np.ndarray, float]]:
    """Returns each fold's probabilities for the fresh patients, and its threshold."""
    rules, size, scored = rules_named(PROCEDURE.methods), len(cohort.labels), []
    for roles in fold_roles(splits).values():
        members = [learners.logits(member == "train")["arm"] for member in roles]
        known = "cv", Binary(), cohort.index, cohort.labels, np.arange(size), roles
        logits, settings = [{"arm": each[:size]} for each in members], {"operating_point": ("sensitivity", 0.9)}
        fitted = FoldPredictor.fit(FoldLogits(*known, logits, rules, False, 0, affine=True, **settings))
        p = np.mean([fitted.predict(rules, fresh.index, {"arm": each[size:]})[MODEL] for each in members], axis=0)
        scored.append((p.ravel(), fitted.thresholds[MODEL].item()))
    return scored


def study(patients: int, seed: int) -> list[dict]:
    random = np.random.default_rng([patients, seed])
    cohort, fresh = cohort_of(random, patients), cohort_of(random, FRESH)
    learners, units = Learners(PROCEDURE, cohort, fresh, random), cohort.patients
    splits = CrossValidation(FOLDS, PROCEDURE.repeats, FOLDS - 1, seed).split(units, Binary())
    final = final_splits(units, final_inner_folds(units, Binary(), splits, seed), FOLDS - 1)
    folds, (exported,) = (on_fresh(each, cohort, fresh, learners) for each in (splits, final))
    ensemble = [np.mean(each, axis=0) for each in zip(*folds, strict=True)]
    rows = []
    for model, (p, threshold) in {"one fold": folds[0], "ensemble": ensemble, "exported": exported}.items():
        sensitivity, specificity = (np.mean((p >= threshold)[fresh.labels == label] == label) for label in (1, 0))
        scores = {"sensitivity": sensitivity, "below 80 %": sensitivity < 0.8, "specificity": specificity}
        rows.append({"patients": patients, "model": model} | scores)
    return rows


if __name__ == "__main__":
    with threadpool_limits(1):
        seeds = range(int(sys.argv[1]) if sys.argv[1:] else 300)
        table = pd.DataFrame([row for patients in (40, 160) for seed in seeds for row in study(patients, seed)])
    print((100 * table.groupby(["patients", "model"], sort=False).mean()).round(1))
