"""A fitted fold as the tables that the run folder stores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold import Aggregators, Fold, Series, fit_aggregators, score_held_out, score_validation


@dataclass(frozen=True)
class FoldResult:
    """`patient` and `image` are row numbers in the cohort."""

    aggregators: Aggregators
    patients: pd.DataFrame  # role, patient, backbone, method, probability
    images: pd.DataFrame  # member, role, backbone, image, logit, probability, and a column an attention method


def run_fold(fold: Fold) -> FoldResult:
    aggregators = fit_aggregators(fold)
    patients = _patient_rows("test", fold.held_out, score_held_out(fold, aggregators))
    if len(fold.logits) == 1:
        patients += _patient_rows("validation", fold.validated, score_validation(fold, aggregators))
    images = [
        _image_rows(fold, aggregators, member, role, backbone)
        for member in range(len(fold.logits))
        for role in ("validation", "test")
        for backbone in aggregators.temperatures
    ]
    return FoldResult(aggregators, pd.concat(patients, ignore_index=True), pd.concat(images, ignore_index=True))


def _patient_rows(role: str, mask: np.ndarray, scores: dict[Series, np.ndarray]) -> list[pd.DataFrame]:
    rows = np.flatnonzero(mask)
    return [
        pd.DataFrame({"role": role, "patient": rows, "backbone": backbone, "method": method, "probability": values})
        for (backbone, method), values in scores.items()
    ]


def _image_rows(fold: Fold, aggregators: Aggregators, member: int, role: str, backbone: str) -> pd.DataFrame:
    patients = fold.roles[member] == role
    bags, logits = fold.part(patients, fold.logits[member])
    evidence = aggregators.evidence(backbone, bags, logits)
    attention = aggregators.attention(evidence) if backbone == aggregators.primary else {}
    place = {"member": member, "role": role, "backbone": backbone, "image": np.flatnonzero(patients[fold.bags.patient])}
    return pd.DataFrame({**place, "logit": logits[backbone], "probability": evidence.p, **attention})
