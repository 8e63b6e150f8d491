"""Paired comparisons of methods, patient by patient."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cvrunner.core.model_ids import ModelId, Pair
from cvrunner.evaluation.aligned import Predictions
from cvrunner.evaluation.gaps import Difference, difference
from cvrunner.evaluation.inference import StandardError
from cvrunner.evaluation.metrics import metric_range
from cvrunner.evaluation.multiplicity import Family
from cvrunner.evaluation.refits import FOLD_JACKKNIFE, GROUP_JACKKNIFE, Refits

PAIRED_METRICS = ("brier", "nll", "accuracy", "auroc", "auroc_per_fold")
PROPER_SCORES = ("brier", "nll", "rps")
LOWER_IS_BETTER = (*PROPER_SCORES, "mae")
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
WHOLE_NUMBERS = ("better", "worse", "tied", "patients_needed")


def share_their_fit(pair: Pair, sharing_a_fit: Collection[ModelId]) -> bool:
    """Whether both are known to be rules over one backbone, between which the luck of its training cancels."""
    return pair[0][0] == pair[1][0] and all(series in sharing_a_fit for series in pair)


@dataclass(frozen=True)
class Tested:
    """One difference with the test that decides it. Where that has two spreads, the more cautious counts."""

    pair: Pair
    gap: Difference
    test: str
    question: str
    spreads: Sequence[StandardError]
    allows_for_refits: bool = False

    @property
    def p(self) -> float:
        return max((spread.p(self.gap.estimate) for spread in self.spreads), default=np.nan)

    @property
    def is_identical(self) -> bool:
        return self.gap.each_patient is not None and not self.gap.each_patient.any()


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
    """Declared pairs form a family of their own, and make the others exploratory.

    `of_one_fit` lists the series that a run declares to move with their backbone's fit. A name proves nothing.
    `imported` predictions say nothing of how their models were trained.
    """
    families = {"all": list(pairs)}
    if declared:
        families = {"primary": list(declared), "exploratory": [pair for pair in pairs if pair not in declared]}
    rows, judged = [], data.target.primary_metric(primary_metric)
    for metric in metrics or data.target.paired_metrics:
        if metric == "auroc_per_fold" and data.fold_count == 1:
            continue
        for name, members in families.items():
            tested = [_tested(data, pair, metric, sharing_a_fit, refits, imported) for pair in members]
            family = _family(tested)
            for each, p_holm in zip(tested, _holm([each.p for each in tested]), strict=True):
                row = _row(each, metric, family) | {"family": name, "p_holm": p_holm, "verdict": ""}
                if metric == judged:
                    row |= _answer(row, each.is_identical, margin, len(data.labels))
                most = metric_range(metric, data.target)
                rows.append(row | {name: np.clip(row[name], -most, most) for name in ("low", "high", "detectable")})
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(WHOLE_NUMBERS, "Int64"))


def _tested(
    data: Predictions,
    pair: Pair,
    metric: str,
    sharing_a_fit: Collection[ModelId],
    refits: Refits | None,
    imported: bool,
) -> Tested:
    gap = difference(data, pair, metric)
    question = FITTED_MODELS if imported or data.fold_count == 1 else PROCEDURE
    if not gap.tests:
        return Tested(pair, gap, "", question, [])
    if data.fold_count == 1 or share_their_fit(pair, sharing_a_fit):
        plain = Tested(pair, gap, "DeLong" if metric == "auroc" else "paired t", question, gap.tests)
    else:
        doubled = [StandardError(REFIT_ALLOWANCE * test.error, test.df) for test in gap.tests]
        plain = Tested(pair, gap, "doubled", question, doubled, allows_for_refits=True)
    return _with_refits(plain, metric, refits) if refits and data.fold_count > 1 else plain


def _with_refits(plain: Tested, metric: str, refits: Refits) -> Tested:
    """benchmarks/simulation.py is the ground for these choices."""
    if by_group := refits.spread(GROUP_JACKKNIFE, plain.pair, metric):
        return replace(plain, test=GROUP_JACKKNIFE, spreads=[by_group], allows_for_refits=True)
    by_fold = refits.spread(FOLD_JACKKNIFE, plain.pair, metric)
    # Each of its replicates has one calibration, so two rules may rank and decide alike there and not in the study.
    is_blind = metric not in PROPER_SCORES and plain.pair[0][0] == plain.pair[1][0]
    if not by_fold or not by_fold.error or is_blind:
        return plain
    # A replicate rests on single fits, whose noise inflates it. The study averages that noise away.
    if by_fold.half_width > max(spread.half_width for spread in plain.spreads):
        return replace(plain, test=FOLD_JACKKNIFE)
    return replace(plain, test=FOLD_JACKKNIFE, spreads=[by_fold], allows_for_refits=True)


def _family(tested: Sequence[Tested]) -> Family:
    """Methods that are identical cannot be called different, so they cost the others nothing."""
    at_risk = [each for each in tested if each.spreads and not each.is_identical]
    single = [each for each in at_risk if len(each.spreads) == 1 and each.spreads[0].parts is not None]
    correlated = [each.spreads[0] for each in single if each.test == single[0].test and each.spreads[0].error]
    return Family(correlated, len(at_risk) - len(correlated) if at_risk else 1)


def _holm(p_values: Sequence[float]) -> np.ndarray:
    """statsmodels' version collects all garbage at each call, which took longer than the tests themselves."""
    p = np.array(p_values)
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    p[order] = np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return p


def _row(tested: Tested, metric: str, family: Family) -> dict:
    gap, pair = tested.gap, tested.pair
    unknown = StandardError(np.nan, np.nan)
    widest = max(tested.spreads, key=lambda spread: spread.half_width_at(family.level), default=unknown)
    half = widest.half_width_at(family.level)
    row: dict = dict(zip(COLUMNS, (*pair[0], *pair[1], metric), strict=False)) | {
        "difference": gap.estimate,
        "low": gap.estimate - half,
        "high": gap.estimate + half,
        "p_patient": (gap.patient_test or unknown).p(gap.estimate),
        "p_fold": (gap.fold_test or unknown).p(gap.estimate),
        "p_refit": tested.p if tested.allows_for_refits else np.nan,
        "p": tested.p,
        "p_adjusted": family.adjusted(tested.p),
        "adjustment": family.adjustment,
        "test": tested.test,
        "question": tested.question,
        "standard_error": widest.error,
        "degrees_of_freedom": widest.df,
        "detectable": max((spread.detectable(family.level) for spread in tested.spreads), default=np.nan),
        "note": "" if tested.spreads else "too few groups of a class for this test",
    }
    if gap.each_patient is not None:
        gain = -gap.each_patient if metric in LOWER_IS_BETTER else gap.each_patient
        squares = np.sort(gain**2)
        row |= {"better": np.sum(gain > 0), "worse": np.sum(gain < 0), "tied": np.sum(gain == 0)}
        row["top3_share"] = squares[-3:].sum() / squares.sum() if squares.any() else np.nan
    return row


def _answer(row: dict, identical: bool, margin: float | None, patients: int) -> dict:
    gains = (-row["high"], -row["low"]) if row["metric"] in LOWER_IS_BETTER else (row["low"], row["high"])
    verdict = "identical" if identical else verdict_of(*gains, margin)
    if verdict != "inconclusive" or not margin or np.isnan(row["detectable"]):
        return {"verdict": verdict}
    needed = int(np.ceil(patients * (row["detectable"] / margin) ** 2))
    note = "there were enough patients; the difference may lie between 0 and the margin" if needed <= patients else ""
    return {"verdict": verdict, "patients_needed": needed, "note": note}


def verdict_of(least_gain: float, most_gain: float, margin: float | None) -> str:
    """From the ends of the interval alone."""
    if least_gain > 0:
        return "better"
    if most_gain < 0:
        return "worse"
    if margin and least_gain > -margin:
        return "equivalent" if most_gain < margin else "non-inferior"
    return "inconclusive"
