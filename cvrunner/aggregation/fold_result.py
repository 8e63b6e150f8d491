"""Fits a fold, and lays out its predictions as the tables that the run folder stores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor, Probabilities


@dataclass(frozen=True)
class FoldResult:
    """In its tables, `patient` and `image` are row numbers in the cohort."""

    predictor: FoldPredictor
    patients: pd.DataFrame  # role, patient, backbone, method, probability
    images: pd.DataFrame  # member, role, backbone, image, logit, probability, and a column an attention rule


def run_fold(fold: FoldLogits) -> FoldResult:
    predictor = FoldPredictor.fit(fold)
    is_final = not fold.held_out.any()  # as the fold of an exported model is
    patients = [] if is_final else _patient_rows(fold, "test", predictor.predict_held_out(fold))
    if fold.design == "fixed-split":
        patients += _patient_rows(fold, "validation", predictor.predict_validation(fold))
    elif is_final:
        of_first = predictor.predict(fold.rules, *fold.of_member(0, fold.roles[0] == "validation"))
        patients += _patient_rows(fold, "validation", of_first)
    images = [
        rows
        for member in range(len(fold.logits))
        for role in (["validation"] if is_final else ["validation", "test"])
        for rows in _image_rows(fold, predictor, member, role)
    ]
    return FoldResult(predictor, pd.concat(patients, ignore_index=True), pd.concat(images, ignore_index=True))


def _patient_rows(fold: FoldLogits, role: str, probabilities: Probabilities) -> list[pd.DataFrame]:
    keys = {"role": role, "patient": np.flatnonzero(fold.roles[0] == role)}
    return [
        pd.DataFrame({**keys, "backbone": arm, "method": method, **fold.target.columns("probability", p[0])})
        for (arm, method), p in probabilities.items()
    ]


def _image_rows(fold: FoldLogits, predictor: FoldPredictor, member: int, role: str) -> list[pd.DataFrame]:
    patients, columns, tables = fold.roles[member] == role, fold.target.columns, []
    for arm, images in predictor.image_predictions(fold.arm_set.arms, *fold.of_member(member, patients)).items():
        keys = {"member": member, "role": role, "backbone": arm, "image": np.flatnonzero(patients[fold.index.patient])}
        predicted = columns("logit", images.uncalibrated_logit) | columns("probability", images.p)
        attention = predictor.attention(fold.rules, images) if arm == predictor.primary[0] else {}
        tables.append(pd.DataFrame({**keys, **predicted, **attention}))
    return tables
