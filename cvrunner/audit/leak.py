"""Measures what a split by image would claim, beside splits by patient, by group and by site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.units import unit_numbers
from cvrunner.models.fit import Examples
from cvrunner.models.learners.probe import fit_probe
from cvrunner.splits.cross_validation import CrossValidation


def folds_of_images(cohort: Cohort, scheme: CrossValidation) -> dict[str, list[np.ndarray]]:
    """For each way to split, each image's fold in each repeat."""
    units, labels, unit = cohort.units, cohort.images["label"], unit_numbers(cohort.images)
    by_image = np.zeros((scheme.repeats, len(labels)), int)
    splitter = RepeatedStratifiedKFold(n_splits=scheme.folds, n_repeats=scheme.repeats, random_state=scheme.seed)
    for count, (_, rows) in enumerate(splitter.split(labels, labels)):
        by_image[count // scheme.folds, rows] = count % scheme.folds
    folds = {"image": list(by_image)}
    for block in units.filter(["patient", "group", "site"]):
        blocks = units[["patient", "label"]].assign(group=units[block])
        folds[block] = [outer[unit] for outer in scheme.outer_folds(blocks, cohort.target)]
    return folds


def split_scores(cohort: Cohort, folds: dict[str, list[np.ndarray]], features: np.ndarray, c: float) -> pd.DataFrame:
    """split_by, repeat, image_auroc, patient_auroc"""
    patient, labels = unit_numbers(cohort.images), cohort.images["label"].to_numpy()
    target, bags = cohort.target, PatientIndex(patient, np.zeros_like(patient), patient.max() + 1, 1)
    patient_labels = labels[np.unique(patient, return_index=True)[1]]

    def rows() -> Iterator[tuple[str, int, float, float]]:
        for unit, repeats in folds.items():
            for repeat, fold in enumerate(repeats):
                p = np.empty((len(labels), target.width))
                for held_out in (fold == each for each in np.unique(fold)):
                    train = Examples.of(np.flatnonzero(~held_out), patient, labels)
                    p[held_out] = target.probabilities(fit_probe(features, train, c, target).logits[held_out])
                yield unit, repeat, target.auroc(labels, p), target.auroc(patient_labels, bags.mean(p))

    return pd.DataFrame(rows(), columns=["split_by", "repeat", "image_auroc", "patient_auroc"])
