"""Averages the predictions of all of a model's members for new patients, as the tables that `predict` writes."""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import Logits, with_column_logits
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import as_categories, number_table
from cvrunner.core.model_ids import SELECTED
from cvrunner.core.units import units_of


class MemberLogits(NamedTuple):
    predictor: FoldPredictor  # of its fold
    number: int  # in its fold
    logits: Logits  # of every new image


def prediction_tables(
    magnifications: Sequence[str], members: Iterable[MemberLogits], rules: list[Aggregator], cohort: Cohort
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, pd.DataFrame]]:
    """Returns the tables of patients and of images, and each trained arm's own predictions for the images."""
    target, index = cohort.target, PatientIndex.of(cohort.images, magnifications)
    columns = cache(partial(_typed_columns, cohort))
    of_patients, thresholds, of_images, attention = [], [], [], []
    sums: dict[str, np.ndarray] = {}
    for predictor, number, logits in members:
        trained = list(logits)
        encodings = {arm: models[number].encoding for arm, models in predictor.column_models.items()}
        tables = {arm: columns(tuple(each.medians), tuple(each.categories)) for arm, each in encodings.items()}
        logits = with_column_logits(logits, index, predictor.column_models, number, tables)
        (primary,) = predictor.image_predictions(SELECTED[:1], index, logits).values()
        for arm, own in predictor.image_predictions(trained, index, logits).items():
            sums[arm] = sums.get(arm, 0) + own.p
        of_patients.append(predictor.predict(rules, index, logits))
        thresholds.append(predictor.thresholds)
        of_images.append(primary.p)
        attention.append(predictor.attention(rules, primary))

    def averaged(of_members: list[np.ndarray]) -> np.ndarray:
        return np.mean(of_members, axis=0)

    patients = []
    for model in of_patients[0]:
        by_member = [each[model][0] for each in of_patients]
        p = averaged(by_member)
        spread = np.std(by_member, axis=0, ddof=1) if len(by_member) > 1 else np.full_like(p, np.nan)
        cuts = {}
        if thresholds[0]:
            cuts = dict(zip(target.threshold_columns, averaged([each[model][0] for each in thresholds]), strict=True))
        table = pd.DataFrame(target.columns("probability", p) | cuts)
        table = target.with_decisions(table, [pd.Series(0, table.index)])
        values = dict(table.drop(columns=target.threshold_columns, errors="ignore").items())
        values |= target.columns("spread", spread) | dict(table.filter(cuts).items())
        patients.append(units_of(cohort.images).assign(backbone=model[0], method=model[1], **values))
    shares = {method: np.mean([each[method] for each in attention], axis=0) for method in attention[0]}
    images = cohort.images.filter(["image", "patient", "unit", "magnification"])
    images = images.assign(**target.columns("probability", averaged(of_images)), **shares)
    of_arms = {arm: pd.DataFrame(target.columns("probability", p / len(of_images))) for arm, p in sums.items()}
    return pd.concat(patients, ignore_index=True), images, of_arms


def _typed_columns(cohort: Cohort, numbers: tuple[str, ...], categories: tuple[str, ...]) -> pd.DataFrame:
    """Returns the new patients' columns, each with the type that it had in the run."""
    table = cohort.patient_columns
    assert table is not None
    return number_table(table[list(numbers)]).assign(**{name: as_categories(table[name]) for name in categories})
