"""Paired comparisons of models, patient by patient."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.differences import Difference, difference, one_error
from cvrunner.evaluation.inference import Family, StandardError, holm, over_patients_and_folds
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.refits import GROUP_JACKKNIFE, Refits
from cvrunner.evaluation.verdicts import MAX_SKILL_LOST, patients_needed, skill, verdict_of
from cvrunner.targets.metrics import Metric

FEW_GROUPS = 20
# With fewer degrees of freedom than this, the folds' variance is so uncertain that it widens an interval visibly.
FEW_FOLD_DF = 10
COMBINED_T = "combined t"
# The weight of its variance over folds. A calibrated model sits at the optimum of its score, where the luck of training
# moves it least. Both weights are heuristics, for which benchmarks/simulation.py is the ground.
IF_CALIBRATED, OTHERWISE = 1, 2
PROCEDURE, FITTED_MODELS = "procedure", "fitted models"
OMITTED = "omitted"  # the family of the rows that only the CSV file has
NO_VERDICT = "no verdict"
NEEDED = ["patients_needed", "patients_needed_low", "patients_needed_high"]
COLUMNS = [
    *("backbone", "method", "reference_backbone", "reference_method", "metric", "difference", "low", "high"),
    *("p_patient", "p_fold", "p", "p_holm", "verdict", "better", "worse", "tied", "top3_share"),
    *("p_refit", "family", "detectable", "note"),
    *("p_adjusted", "adjustment", "test", "question", "standard_error", "degrees_of_freedom", *NEEDED),
    *("threshold", "reference_threshold", "reference_skill"),
]
INTEGER_COLUMNS = ("better", "worse", "tied", *NEEDED)
# These are notes of the table.
UNTESTED = "{too_small} for this test"
FEW_REPEATS = "few repeats limit this test: more would narrow its interval"
POOLED_RULES = "pooling the folds biases this difference, and this test misses that; compare auroc_per_fold"
WIDE_MARGIN = "the margin is over half of the reference's skill, so it cannot show equivalence or non-inferiority"
ENOUGH_PATIENTS = "there were enough patients; the difference may lie between 0 and the margin"


@dataclass(frozen=True)
class PairedTest:
    """A paired test decides one difference. Without a standard error, there is no test."""

    pair: Pair
    difference: Difference
    name: str = ""
    error: StandardError | None = None
    allows_for_training: bool = False
    note: str = ""

    @property
    def p(self) -> float:
        return self.error.p(self.difference.estimate) if self.error else np.nan


def comparisons_table(
    data: Predictions,
    pairs: Sequence[Pair],
    declared: Collection[Pair] = (),
    metrics: Sequence[str] | None = None,
    *,
    omitted: Collection[Pair] = (),
    calibrated: Collection[ModelId] = (),
    primary_metric: str | None = None,
    margin: float | None = None,
    refits: Refits | None = None,
    imported: bool = False,
) -> pd.DataFrame:
    """Returns a row for each pair and each of the target's paired metrics, or those named.

    Declared pairs form a family of their own, and make the others exploratory. So do the `omitted` pairs, which
    therefore widen no other interval. The `calibrated` models are known to have been calibrated on the probability
    that is scored. `imported` predictions say nothing of how their models were trained.
    """
    others = [pair for pair in pairs if pair not in declared]
    families = {
        "primary": list(declared),
        "exploratory" if declared else "all": [pair for pair in others if pair not in omitted],
        OMITTED: [pair for pair in others if pair in omitted],
    }
    rows, primary = [], data.target.metric(data.target.primary_metric(primary_metric))
    question = FITTED_MODELS if imported or data.fold_count == 1 else PROCEDURE
    skill_of, threshold_of = cache(lambda model: skill(data, model, primary)), cache(data.threshold_of)
    for metric in map(data.target.metric, metrics or data.target.paired_metrics):
        if metric.name.endswith("_per_fold") and data.fold_count == 1:
            continue
        for name, members in families.items():
            tests = [_paired_test(data, pair, metric, refits, calibrated) for pair in members]
            family = _family(tests)
            for test, p_holm in zip(tests, holm([test.p for test in tests]), strict=True):
                row = _row(test, metric, family)
                row |= {"family": name, "question": question, "p_holm": p_holm, "verdict": ""}
                if metric.scores_decisions:
                    row["threshold"], row["reference_threshold"] = map(threshold_of, test.pair)
                if metric.name == primary.name:
                    row["reference_skill"] = skill_of(test.pair[1])
                    row |= _verdict_columns(row, test, metric, margin, len(data.labels))
                most = metric.max_difference
                rows.append(row | {key: np.clip(row[key], -most, most) for key in ("low", "high", "detectable")})
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(INTEGER_COLUMNS, "Int64"))


def _paired_test(
    data: Predictions, pair: Pair, metric: Metric, refits: Refits | None, calibrated: Collection[ModelId]
) -> PairedTest:
    """Returns the plain test for one test set. With folds, it is the jackknife if both models were refitted."""
    gap, untested = difference(data, pair, metric.name), UNTESTED.format(too_small=data.target.words.too_small)
    if not gap.patient_error:
        return PairedTest(pair, gap, note=untested)
    if data.fold_count == 1:
        return PairedTest(pair, gap, gap.test, gap.patient_error)
    name, note = GROUP_JACKKNIFE, ""
    if not (error := refits.standard_error(pair, metric.name) if refits else None):
        if not gap.fold_error:
            return PairedTest(pair, gap, note=untested)
        weight = IF_CALIBRATED if all(model in calibrated for model in pair) else OTHERWISE
        name, error = COMBINED_T, over_patients_and_folds(gap.patient_error, gap.fold_error, weight)
        if metric.name == "auroc" and pair[0][0] == pair[1][0] != "":
            note = POOLED_RULES
        elif gap.fold_error.df < FEW_FOLD_DF and 2 * error.df < gap.patient_error.df:
            note = FEW_REPEATS
    if metric.scores_decisions:
        # Two models may decide nearly alike by luck, and a few differences say little of their variance.
        error = replace(error, error=float(np.hypot(error.error, one_error(metric, data.labels))))
    return PairedTest(pair, gap, name, error, True, "" if gap.is_zero_for_everyone else note)


def _family(tests: Sequence[PairedTest]) -> Family:
    """Identical models cannot be found to differ, so they cost the others nothing."""
    at_risk = [test for test in tests if test.error and not test.difference.is_zero_for_everyone]
    known = [(test.name, test.error) for test in at_risk if test.error and test.error.terms is not None]
    correlated = [error for name, error in known if name == known[0][0] and error.error]
    return Family(correlated, len(at_risk) - len(correlated) if at_risk else 1)


def _row(test: PairedTest, metric: Metric, family: Family) -> dict:
    gap, pair, unknown = test.difference, test.pair, StandardError(np.nan, np.nan)
    error = test.error or unknown
    half = error.half_width_at(family.level)
    row: dict = dict(zip(COLUMNS, (*pair[0], *pair[1], metric.name), strict=False)) | {
        "difference": gap.estimate,
        "low": gap.estimate - half,
        "high": gap.estimate + half,
        "p_patient": (gap.patient_error or unknown).p(gap.estimate),
        "p_fold": (gap.fold_error or unknown).p(gap.estimate),
        "p_refit": test.p if test.allows_for_training else np.nan,
        "p": test.p,
        "p_adjusted": family.adjusted(test.p),
        "adjustment": family.adjustment,
        "test": test.name,
        "standard_error": error.error,
        "degrees_of_freedom": error.df,
        "detectable": error.detectable(family.level),
        "note": test.note,
    }
    if gap.each_patient is not None:
        gain = -gap.each_patient if metric.lower_is_better else gap.each_patient
        squares = np.sort(gain**2)
        row |= {"better": np.sum(gain > 0), "worse": np.sum(gain < 0), "tied": np.sum(gain == 0)}
        row["top3_share"] = squares[-3:].sum() / squares.sum() if squares.any() else np.nan
    return row


def _verdict_columns(row: dict, test: PairedTest, metric: Metric, margin: float | None, patients: int) -> dict:
    if test.difference.is_zero_for_everyone:
        return {"verdict": "identical"}
    if test.note == POOLED_RULES:
        return {"verdict": NO_VERDICT}
    is_too_wide = bool(margin and margin > MAX_SKILL_LOST * row["reference_skill"])
    gains = (-row["high"], -row["low"]) if metric.lower_is_better else (row["low"], row["high"])
    verdict = verdict_of(*gains, None if is_too_wide else margin)
    if verdict != "inconclusive" or not margin or not test.error:
        return {"verdict": verdict}
    if is_too_wide:
        return {"verdict": verdict, "note": "; ".join(filter(None, [WIDE_MARGIN, test.note]))}
    needed = patients_needed(patients, row["detectable"], margin, test.error)
    note = ENOUGH_PATIENTS if needed[0] <= patients else test.note
    return {"verdict": verdict, **dict(zip(NEEDED, needed, strict=True)), "note": note}
