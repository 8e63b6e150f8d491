"""Scores new patients with all of a run's members."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvrunner.aggregation.arm_set import ArmSet
from cvrunner.aggregation.fold_logits import Logits, column_logits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import as_categories, as_numbers
from cvrunner.core.units import units_of
from cvrunner.targets.interface import Target


class Member(NamedTuple):
    fitted: FoldPredictor  # by its fold
    number: int  # in its fold
    logits: Logits  # of every new image


def score_patients(
    run_target: Target,
    arm_set: ArmSet,
    magnifications: Sequence[str],
    members: Iterable[Member],
    rules: list[Aggregator],
    cohort: Cohort,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Patients and images. As in a fold, each member is calibrated and aggregated alone, and the members are averaged.

    Of two classes, the probabilities are of the new cohort's positive class, which may be the run's negative one.
    """
    images, target, is_reversed = cohort.images, cohort.target, cohort.target != run_target
    index, columns = PatientIndex.of(images, magnifications), cache(partial(_columns, cohort))
    scores, thresholds, of_images, attention = [], [], [], []
    for fitted, number, logits in members:
        tables = {
            arm: columns(tuple(own[0].medians), tuple(own[0].categories)) for arm, own in fitted.column_models.items()
        }
        logits |= column_logits(fitted.column_models, number, tables, arm_set, index)
        scores.append(fitted.score(rules, index, logits))
        thresholds.append(fitted.thresholds)
        evidence = fitted.evidence(fitted.primary, index, logits)
        of_images.append(evidence.p)
        attention.append(fitted.attention(rules, evidence))

    def mean_over_members(probabilities: list) -> np.ndarray:
        p = np.mean(probabilities, axis=0)
        return 1 - p if is_reversed else p

    results = []
    for series in scores[0]:
        own = [each[series] for each in scores]
        p = mean_over_members(own)
        spread = np.std(own, axis=0, ddof=1) if len(own) > 1 else np.full_like(p, np.nan)
        values = target.columns("probability", p) | {"decision": target.decisions(p)} | target.columns("spread", spread)
        if thresholds[0]:
            threshold = mean_over_members([each[series] for each in thresholds])
            values |= {"decision": (p[:, 0] >= threshold).astype(int), "threshold": threshold}
        results.append(units_of(images).assign(backbone=series[0], method=series[1], **values))
    weights = {name: np.mean([each[name] for each in attention], axis=0) for name in attention[0]}
    per_image = target.columns("probability", mean_over_members(of_images)) | weights
    return pd.concat(results, ignore_index=True), images.filter(["image", "patient", "unit", "magnification"]).assign(
        **per_image
    )


def _columns(cohort: Cohort, numbers: tuple[str, ...], categories: tuple[str, ...]) -> pd.DataFrame:
    """Each as the run read it."""
    table = cohort.patient_columns
    assert table is not None
    return pd.DataFrame(
        {name: as_numbers(table[name]) for name in numbers} | {name: as_categories(table[name]) for name in categories}
    )
