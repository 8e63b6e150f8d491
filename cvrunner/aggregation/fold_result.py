"""A fitted fold as the tables that the run folder stores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import FoldLogits
from cvrunner.aggregation.fold_predictor import FoldPredictor, fit_aggregators, score_held_out, score_validation
from cvrunner.core.model_ids import ModelId


@dataclass(frozen=True)
class FoldResult:
    """`patient` and `image` are row numbers in the cohort."""

    aggregators: FoldPredictor
    patients: pd.DataFrame  # role, patient, backbone, method, probability
    images: pd.DataFrame  # member, role, backbone, image, logit, probability, and a column an attention rule


def run_fold(fold: FoldLogits) -> FoldResult:
    aggregators = fit_aggregators(fold)
    patients = _patient_rows(fold, "test", score_held_out(fold, aggregators))
    if fold.design == "fixed-split":
        patients += _patient_rows(fold, "validation", score_validation(fold, aggregators))
    images = [
        _image_rows(fold, aggregators, member, role, backbone)
        for member in range(len(fold.logits))
        for role in ("validation", "test")
        for backbone in aggregators.temperatures
    ]
    return FoldResult(aggregators, pd.concat(patients, ignore_index=True), pd.concat(images, ignore_index=True))


def _patient_rows(fold: FoldLogits, role: str, scores: dict[ModelId, np.ndarray]) -> list[pd.DataFrame]:
    who = {"role": role, "patient": np.flatnonzero(fold.roles[0] == role)}
    return [
        pd.DataFrame({**who, "backbone": backbone, "method": method, **fold.target.columns("probability", p)})
        for (backbone, method), p in scores.items()
    ]


def _image_rows(fold: FoldLogits, aggregators: FoldPredictor, member: int, role: str, backbone: str) -> pd.DataFrame:
    patients = fold.roles[member] == role
    index, logits = fold.part(patients, fold.member_logits[member])
    evidence = aggregators.evidence(backbone, index, logits)
    attention = aggregators.attention(fold.rules, evidence) if backbone == aggregators.primary else {}
    place = {
        "member": member,
        "role": role,
        "backbone": backbone,
        "image": np.flatnonzero(patients[fold.index.patient]),
    }
    predicted = fold.target.columns("logit", logits[backbone]) | fold.target.columns("probability", evidence.p)
    return pd.DataFrame({**place, **predicted, **attention})
