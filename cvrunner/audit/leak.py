"""Measures what a split by image would claim, beside splits by patient and by group."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.model_selection import RepeatedStratifiedKFold

from cvrunner.aggregation.decisions import auroc
from cvrunner.cohort.table import Cohort
from cvrunner.config import Config
from cvrunner.splits import outer_folds
from cvrunner.training.frozen import fit_probe
from cvrunner.training.recipe import Examples


def folds_of_images(cohort: Cohort, config: Config) -> dict[str, list[np.ndarray]]:
    """For each way to split, each image's fold in each repeat."""
    patients, labels = cohort.patients, cohort.images["label"]
    patient = pd.Index(patients["patient"]).get_indexer(cohort.images["patient"])
    whole = {
        unit: outer_folds(
            patients.assign(group=patients[unit]), cohort.classes, config.folds, config.repeats, config.seed
        )
        for unit in ("patient", "group")
    }
    by_image = np.zeros((config.repeats, len(labels)), int)
    splitter = RepeatedStratifiedKFold(n_splits=config.folds, n_repeats=config.repeats, random_state=config.seed)
    for count, (_, rows) in enumerate(splitter.split(labels, labels)):
        by_image[count // config.folds, rows] = count % config.folds
    return {"image": list(by_image)} | {unit: [folds[patient] for folds in own] for unit, own in whole.items()}


def split_scores(cohort: Cohort, folds: dict[str, list[np.ndarray]], features: np.ndarray, c: float) -> pd.DataFrame:
    """split_by, repeat, image_auroc, patient_auroc"""
    patient, labels = pd.factorize(cohort.images["patient"])[0], cohort.images["label"].to_numpy()
    sizes = np.bincount(patient)

    def rows() -> Iterator[tuple[str, int, float, float]]:
        for unit, repeats in folds.items():
            for repeat, fold in enumerate(repeats):
                p = np.empty(len(labels))
                for held_out in (fold == each for each in np.unique(fold)):
                    train = Examples.of(np.flatnonzero(~held_out), patient, labels)
                    p[held_out] = expit(fit_probe(features, train, c).logits[held_out])
                means = np.bincount(patient, p) / sizes
                yield unit, repeat, auroc(labels, p), auroc(np.bincount(patient, labels) / sizes, means)

    return pd.DataFrame(rows(), columns=["split_by", "repeat", "image_auroc", "patient_auroc"])
