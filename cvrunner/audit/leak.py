"""Measures what a split by image would claim, beside splits by patient, by group and by site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedStratifiedKFold

from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.cohort.cohort import Cohort
from cvrunner.core.units import unit_numbers
from cvrunner.splits.cross_validation import CrossValidation
from cvrunner.targets.linear import balanced_weights, fit_standardised


def folds_of_images(cohort: Cohort, scheme: CrossValidation) -> dict[str, list[np.ndarray]]:
    """Returns each image's fold in each repeat, for each way to split."""
    units, labels, unit = cohort.units, cohort.images["label"], unit_numbers(cohort.images)
    by_image = np.zeros((scheme.repeats, len(labels)), int)
    splitter = RepeatedStratifiedKFold(n_splits=scheme.folds, n_repeats=scheme.repeats, random_state=scheme.seed)
    for count, (_, rows) in enumerate(splitter.split(labels, cohort.target.strata(labels.to_numpy()))):
        by_image[count // scheme.folds, rows] = count % scheme.folds
    folds = {"image": list(by_image)}
    for block in units.filter(["patient", "group", "site"]):
        blocks = units[["patient", "label"]].assign(group=units[block])
        folds[block] = [outer[unit] for outer in scheme.outer_folds(blocks, cohort.target)]
    return folds


def split_scores(cohort: Cohort, folds: dict[str, list[np.ndarray]], features: np.ndarray, c: float) -> pd.DataFrame:
    """Returns a probe's AUROC or C-index by image and by patient, for each way to split and each repeat."""
    patient, labels = unit_numbers(cohort.images), cohort.images["label"].to_numpy()
    target, index = cohort.target, PatientIndex(patient, np.zeros_like(patient), patient.max() + 1, 1)
    patient_labels = labels[np.unique(patient, return_index=True)[1]]

    def rows() -> Iterator[tuple[str, int, float, float]]:
        for unit, repeats in folds.items():
            for repeat, fold in enumerate(repeats):
                p = np.empty((len(labels), target.width))
                for held_out in (fold == each for each in np.unique(fold)):
                    train = ~held_out
                    weights = balanced_weights(patient[train], target.loss_strata(labels[train]))
                    probe = fit_standardised(target, features[train], labels[train], weights, c)
                    p[held_out] = target.probabilities(probe.logits(features[held_out])[0])
                yield unit, repeat, target.concordance(labels, p), target.concordance(patient_labels, index.mean(p))

    name = target.concordance_name[0]
    return pd.DataFrame(rows(), columns=["split_by", "repeat", f"image_{name}", f"patient_{name}"])
