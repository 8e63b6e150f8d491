"""Paired comparisons of models, patient by patient."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import singledispatch

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.inference import (
    Family,
    StandardError,
    delong,
    holm,
    over_folds,
    over_patients,
    without_rounding,
)
from cvrunner.evaluation.predictions import Predictions
from cvrunner.evaluation.refits import FOLD_JACKKNIFE, GROUP_JACKKNIFE, Refits
from cvrunner.targets.class_metrics import Auroc, AurocPerFold
from cvrunner.targets.metrics import MeanMetric, Metric

FEW_GROUPS = 20
# In cross-validation a patient is scored once and also trains the other folds. Both tests see only the first role;
# if the second weighs no more, the standard error at most doubles. benchmarks/simulation.py shows that it can.
REFIT_ALLOWANCE = 2
PROCEDURE, FITTED_MODELS = "procedure", "fitted models"
COLUMNS = [
    *("backbone", "method", "reference_backbone", "reference_method", "metric", "difference", "low", "high"),
    *("p_patient", "p_fold", "p", "p_holm", "verdict", "better", "worse", "tied", "top3_share"),
    *("p_refit", "family", "detectable", "note"),
    *("p_adjusted", "adjustment", "test", "question", "standard_error", "degrees_of_freedom", "patients_needed"),
]
INTEGER_COLUMNS = ("better", "worse", "tied", "patients_needed")


@dataclass(frozen=True)
class Difference:
    """A difference is a model's score minus its reference's, with its standard errors over patients and over folds."""

    estimate: float
    each_patient: np.ndarray | None = None
    patient_error: StandardError | None = None
    fold_error: StandardError | None = None
    test: str = "paired t"  # the test that these standard errors make

    @property
    def errors(self) -> list[StandardError]:
        return [error for error in (self.patient_error, self.fold_error) if error]

    @property
    def is_zero_for_everyone(self) -> bool:
        return self.each_patient is not None and not self.each_patient.any()


def difference(data: Predictions, pair: Pair, metric: str) -> Difference:
    """Returns the first model's score minus the second's, in the metric of this name."""
    return _difference(data.target.metric(metric), data, pair)


def most_influential_patients(each_patient: np.ndarray) -> np.ndarray:
    """Returns the positions of up to three patients with the largest differences, largest first."""
    top = np.argsort(-np.abs(each_patient), kind="stable")[:3]
    return top[each_patient[top] != 0]


@singledispatch
def _difference(metric: Metric, data: Predictions, pair: Pair) -> Difference:
    raise TypeError(f"{metric.name} has no paired test, because it is neither a MeanMetric nor an AUROC.")


@_difference.register
def _difference_of_means(metric: MeanMetric, data: Predictions, pair: Pair) -> Difference:
    first, second = (metric.terms(data.labels, data.values(model)) for model in pair)
    gaps = without_rounding(first - second)
    d = without_rounding(gaps.mean(axis=0))
    return Difference(d.mean(), d, over_patients(d, data.groups), over_folds(data.fold_means(gaps), data.fold_count))


@_difference.register
def _difference_of_aurocs(metric: Auroc, data: Predictions, pair: Pair) -> Difference:
    labels = data.labels
    if not np.ptp(labels):
        return Difference(np.nan)
    first, second = (np.mean([data.target.auroc_placements(labels, p) for p in data.values(m)], axis=0) for m in pair)
    d = without_rounding(first - second)
    estimate = sum(d[labels == label].mean() for label in np.unique(labels)) / 2
    return Difference(float(without_rounding(estimate)), d, delong(d, labels, data.groups), test="DeLong")


@_difference.register
def _difference_of_fold_aurocs(metric: AurocPerFold, data: Predictions, pair: Pair) -> Difference:
    gaps = without_rounding(data.fold_aurocs(pair[0]) - data.fold_aurocs(pair[1]))
    return Difference(gaps.mean() if len(gaps) else np.nan, fold_error=over_folds(gaps, data.fold_count))


def share_their_fit(pair: Pair, sharing_a_fit: Collection[ModelId]) -> bool:
    """Returns whether both are known to be rules over one backbone, between which the noise of its training cancels."""
    return pair[0][0] == pair[1][0] and all(model in sharing_a_fit for model in pair)


@dataclass(frozen=True)
class PairedTest:
    """A paired test decides one difference. Of two standard errors, the more cautious counts."""

    pair: Pair
    difference: Difference
    name: str
    errors: Sequence[StandardError]
    allows_for_refits: bool = False

    @property
    def p(self) -> float:
        return max((error.p(self.difference.estimate) for error in self.errors), default=np.nan)


def comparisons_table(
    data: Predictions,
    pairs: Sequence[Pair],
    declared: Collection[Pair] = (),
    metrics: Sequence[str] | None = None,
    sharing_a_fit: Collection[ModelId] = (),
    *,
    primary_metric: str | None = None,
    margin: float | None = None,
    refits: Refits | None = None,
    imported: bool = False,
) -> pd.DataFrame:
    """Returns a row for each pair and each of the target's paired metrics, or those named.

    Declared pairs form a family of their own, and make the others exploratory. `sharing_a_fit` lists the models that
    a run declares to move with their backbone's fit, since a name proves nothing. `imported` predictions say nothing
    of how their models were trained.
    """
    families = {"all": list(pairs)}
    if declared:
        families = {"primary": list(declared), "exploratory": [pair for pair in pairs if pair not in declared]}
    rows, primary = [], data.target.primary_metric(primary_metric)
    question = FITTED_MODELS if imported or data.fold_count == 1 else PROCEDURE
    for metric in map(data.target.metric, metrics or data.target.paired_metrics):
        if isinstance(metric, AurocPerFold) and data.fold_count == 1:
            continue
        for name, members in families.items():
            tests = [_paired_test(data, pair, metric, sharing_a_fit, refits) for pair in members]
            family = _family(tests)
            for test, p_holm in zip(tests, holm([test.p for test in tests]), strict=True):
                row = _row(test, metric, family)
                row |= {"family": name, "question": question, "p_holm": p_holm, "verdict": ""}
                if metric.name == primary:
                    row |= _verdict_columns(row, test, metric, margin, len(data.labels))
                most = metric.max_difference
                rows.append(row | {key: np.clip(row[key], -most, most) for key in ("low", "high", "detectable")})
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(INTEGER_COLUMNS, "Int64"))


def _paired_test(
    data: Predictions, pair: Pair, metric: Metric, sharing_a_fit: Collection[ModelId], refits: Refits | None
) -> PairedTest:
    gap = _difference(metric, data, pair)
    if not gap.errors:
        return PairedTest(pair, gap, "", [])
    if data.fold_count == 1 or share_their_fit(pair, sharing_a_fit):
        plain = PairedTest(pair, gap, gap.test, gap.errors)
    else:
        doubled = [StandardError(REFIT_ALLOWANCE * error.error, error.df) for error in gap.errors]
        plain = PairedTest(pair, gap, "doubled", doubled, allows_for_refits=True)
    return _with_refits(plain, metric, refits) if refits and data.fold_count > 1 else plain


def _with_refits(plain: PairedTest, metric: Metric, refits: Refits) -> PairedTest:
    """Returns a jackknife's test where one serves. benchmarks/simulation.py is the ground for these choices."""
    if by_group := refits.standard_error(GROUP_JACKKNIFE, plain.pair, metric.name):
        return replace(plain, name=GROUP_JACKKNIFE, errors=[by_group], allows_for_refits=True)
    by_fold = refits.standard_error(FOLD_JACKKNIFE, plain.pair, metric.name)
    # Each of its replicates has one calibration, so two rules may rank and decide alike there and not in the study.
    is_blind = not metric.is_proper and plain.pair[0][0] == plain.pair[1][0]
    if not by_fold or not by_fold.error or is_blind:
        return plain
    # A replicate rests on single fits, whose noise inflates it. The study averages that noise away.
    if by_fold.half_width > max(error.half_width for error in plain.errors):
        return replace(plain, name=FOLD_JACKKNIFE)
    return replace(plain, name=FOLD_JACKKNIFE, errors=[by_fold], allows_for_refits=True)


def _family(tests: Sequence[PairedTest]) -> Family:
    """Identical models cannot be found to differ, so they cost the others nothing."""
    at_risk = [test for test in tests if test.errors and not test.difference.is_zero_for_everyone]
    single = [test for test in at_risk if len(test.errors) == 1 and test.errors[0].terms is not None]
    correlated = [test.errors[0] for test in single if test.name == single[0].name and test.errors[0].error]
    return Family(correlated, len(at_risk) - len(correlated) if at_risk else 1)


def _row(test: PairedTest, metric: Metric, family: Family) -> dict:
    gap, pair = test.difference, test.pair
    unknown = StandardError(np.nan, np.nan)
    widest = max(test.errors, key=lambda error: error.half_width_at(family.level), default=unknown)
    half = widest.half_width_at(family.level)
    row: dict = dict(zip(COLUMNS, (*pair[0], *pair[1], metric.name), strict=False)) | {
        "difference": gap.estimate,
        "low": gap.estimate - half,
        "high": gap.estimate + half,
        "p_patient": (gap.patient_error or unknown).p(gap.estimate),
        "p_fold": (gap.fold_error or unknown).p(gap.estimate),
        "p_refit": test.p if test.allows_for_refits else np.nan,
        "p": test.p,
        "p_adjusted": family.adjusted(test.p),
        "adjustment": family.adjustment,
        "test": test.name,
        "standard_error": widest.error,
        "degrees_of_freedom": widest.df,
        "detectable": max((error.detectable(family.level) for error in test.errors), default=np.nan),
        "note": "" if test.errors else "too few groups of a class for this test",
    }
    if gap.each_patient is not None:
        gain = -gap.each_patient if metric.lower_is_better else gap.each_patient
        squares = np.sort(gain**2)
        row |= {"better": np.sum(gain > 0), "worse": np.sum(gain < 0), "tied": np.sum(gain == 0)}
        row["top3_share"] = squares[-3:].sum() / squares.sum() if squares.any() else np.nan
    return row


def _verdict_columns(row: dict, test: PairedTest, metric: Metric, margin: float | None, patients: int) -> dict:
    gains = (-row["high"], -row["low"]) if metric.lower_is_better else (row["low"], row["high"])
    verdict = "identical" if test.difference.is_zero_for_everyone else verdict_of(*gains, margin)
    if verdict != "inconclusive" or not margin or np.isnan(row["detectable"]):
        return {"verdict": verdict}
    needed = int(np.ceil(patients * (row["detectable"] / margin) ** 2))
    note = "there were enough patients; the difference may lie between 0 and the margin" if needed <= patients else ""
    return {"verdict": verdict, "patients_needed": needed, "note": note}


def verdict_of(least_gain: float, most_gain: float, margin: float | None) -> str:
    """Returns the verdict, which rests on the ends of the interval alone."""
    if least_gain > 0:
        return "better"
    if most_gain < 0:
        return "worse"
    if margin and least_gain > -margin:
        return "equivalent" if most_gain < margin else "non-inferior"
    return "inconclusive"
