"""Prints the CPU time of one repeat's probes and refits, on synthetic features: python -m benchmarks.refits"""

import time

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.refits import RefitJob, refittable_rules, replicates_table
from cvrunner.aggregation.rules import default_methods, rules_named
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.splits.members import fold_roles
from cvrunner.targets.binary import Binary
from cvrunner.targets.linear import balanced_weights, fit_standardised

PATIENTS, IMAGES, FEATURES, FACTORS, PROBE_C = 82, 7909, 2048, 200, 0.01

random, target, everyone = np.random.default_rng(0), Binary(), np.arange(PATIENTS)
labels, patient = (everyone % 10 >= 3).astype(int), np.arange(IMAGES) % PATIENTS
index = PatientIndex(patient, random.integers(4, size=IMAGES), PATIENTS, 4)
# As in a network's features, a few factors explain most, and a patient's images are alike.
factors = random.normal(random.normal(labels[:, None] / 2, size=(PATIENTS, FACTORS))[patient])
loadings = random.normal(size=(FACTORS, FEATURES)) / np.sqrt(np.arange(1, FACTORS + 1))[:, None]
features = random.normal(factors @ loadings).clip(0).astype(np.float32)
units = pd.DataFrame({"patient": everyone, "group": everyone, "label": labels})
splits = CrossValidation(5, 1, 4, 0).split(units, target)
rules = refittable_rules(rules_named(default_methods(Binary)))

with threadpool_limits(1):
    started, fits, folds = time.process_time(), {}, []
    for roles in fold_roles(splits).values():
        for train in roles == "train":
            if train.tobytes() not in fits:
                seen = patient[train[patient]]
                weights = balanced_weights(seen, labels[seen])
                probe = fit_standardised(target, features[train[patient]], labels[seen], weights, PROBE_C)
                fits[train.tobytes()] = {"net": probe.logits(features)[0]}
        logits = [fits[train.tobytes()] for train in roles == "train"]
        folds.append(FoldLogits("cv", target, index, labels, everyone, roles, logits, rules, False, 0))
    print(f"{len(fits)} probes: {time.process_time() - started:.1f} CPU-seconds")
    started = time.process_time()
    replicates_table(
        RefitJob(0, folds, [[{"net": PROBE_C}] * len(fold.roles) for fold in folds], 0, target.paired_metrics),
        {"net": features},
    )
    print(f"their refits: {time.process_time() - started:.1f} CPU-seconds")
