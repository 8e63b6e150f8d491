"""Chooses further thresholds for a finished run's folds, from the out-of-fold logits that each has stored."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cvrunner.aggregation.fold_logits import Logits, columns_key
from cvrunner.aggregation.fold_predictor import FoldPredictor
from cvrunner.aggregation.image_predictions import PatientIndex
from cvrunner.aggregation.rules import RULES
from cvrunner.aggregation.rules.interface import Aggregator
from cvrunner.cohort.covariates import infer_types
from cvrunner.config.operating_point import OperatingPoint
from cvrunner.core.phrases import naturally_sorted
from cvrunner.core.units import units_of
from cvrunner.plan.operating_points import choose_point_thresholds
from cvrunner.runs.folder import RunFolder
from cvrunner.runs.record import RunRecord

COLUMNS = ["point", "repeat", "fold", "backbone", "method", "threshold"]


def further_thresholds(
    folder: RunFolder, record: RunRecord, images: pd.DataFrame, points: Sequence[OperatingPoint]
) -> pd.DataFrame:
    """Returns a table of COLUMNS, where `point` is a position in `points`. No held-out patient takes part."""
    if not points:
        return pd.DataFrame(columns=COLUMNS)
    target, rules, rows = record.target, _rules_at_hand(record), []
    index, labels = PatientIndex.of(images, naturally_sorted(images["magnification"])), units_of(images)["label"]
    methods, columns = {rule.name for rule in rules}, folder.patient_columns()
    for fold in record.folds:
        patients, stored = folder.fold_tables(fold.name)
        ran = patients[["backbone", "method"]].drop_duplicates().itertuples(index=False, name=None)
        predictor = folder.predictor(fold.name, [model for model in ran if model[1] in methods], target)
        validated, logits = _out_of_fold(stored.query("role == 'validation'"), record, predictor, index, columns)
        for model, (p,) in predictor.predict(rules, index.subset(validated), logits).items():
            chosen = choose_point_thresholds(points, target, p, labels.to_numpy()[validated])
            rows += [(point, fold.repeat, fold.fold, *model, threshold) for point, threshold in enumerate(chosen)]
    return pd.DataFrame(rows, columns=COLUMNS)


def _rules_at_hand(record: RunRecord) -> list[Aggregator]:
    """A report has neither a user's code nor torch, which attention needs, nor an earlier version of a rule."""
    ran = {name: traits.version for name, traits in record.rules.items() if not traits.is_users}
    return [rule for rule in RULES if ran.get(rule.name) == rule.traits.version and not rule.attention]


def _out_of_fold(
    rows: pd.DataFrame, record: RunRecord, predictor: FoldPredictor, index: PatientIndex, columns: pd.DataFrame | None
) -> tuple[np.ndarray, Logits]:
    """Returns the mask of the validated patients, and their logits as `FoldLogits.out_of_fold` gave them."""
    logits, validated = {}, np.isin(np.arange(index.patients), index.patient[rows["image"]])
    for arm, own in rows.sort_values("image").groupby("backbone"):
        logits[arm] = record.target.values(own, "logit").astype(float)[None]
        if record.arm_set.combines(arm):  # whose columns' logits are not stored
            members = predictor.column_models[arm]
            table = infer_types(columns, record.arms[arm].columns, list(members[0].encoding.categories))
            of_members = np.concatenate([member.logits(table) for member in members])
            logits[columns_key(arm)] = of_members[own["member"], index.patient[own["image"]]][None]
    return validated, logits
