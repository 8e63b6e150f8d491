"""Paired comparisons of methods, patient by patient."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from statsmodels.stats.multitest import multipletests

from cvrunner.core.scores import placements
from cvrunner.core.series import Pair, Series
from cvrunner.evaluation.aligned import Predictions, per_patient
from cvrunner.evaluation.inference import ALPHA, Spread, delong, over_folds, over_patients

PAIRED_METRICS = ("brier", "nll", "accuracy", "auroc", "auroc_per_fold")
LOWER_IS_BETTER = ("brier", "nll")
FEW_GROUPS = 20
# Two formulas for one value differ by rounding; without this, that noise would be tested.
ROUNDING = 1e-12
# In cross-validation a patient is scored once and also trains the other folds. Both tests see only the first role;
# if the second weighs no more, the standard error at most doubles. benchmarks/simulation.py shows that it can.
REFIT_ALLOWANCE = 2
COLUMNS = [
    *("backbone", "method", "reference_backbone", "reference_method", "metric", "difference", "low", "high"),
    *("p_patient", "p_fold", "p", "p_holm", "verdict", "better", "worse", "tied", "top3_share"),
    *("p_refit", "family", "detectable", "note"),
]


@dataclass(frozen=True)
class Difference:
    estimate: float
    each_patient: np.ndarray | None
    patient_test: Spread | None
    fold_test: Spread | None

    @property
    def tests(self) -> list[Spread]:
        return [test for test in (self.patient_test, self.fold_test) if test]


def difference(data: Predictions, pair: Pair, metric: str) -> Difference:
    """Method minus reference."""
    if metric == "auroc_per_fold":
        gaps = _exact(data.fold_aurocs(pair[0]) - data.fold_aurocs(pair[1]))
        return Difference(gaps.mean() if len(gaps) else np.nan, None, None, over_folds(gaps, data.fold_count))
    if metric == "auroc":
        if data.labels.min() == data.labels.max():
            return Difference(np.nan, None, None, None)
        own, other = (np.mean([placements(data.labels, p) for p in data.probabilities[s]], axis=0) for s in pair)
        d = _exact(own - other)
        return Difference(d[data.labels == 1].mean(), d, delong(d, data.labels, data.groups), None)
    own, other = (per_patient(metric, data.probabilities[series], data.labels) for series in pair)
    gaps = _exact(own - other)
    d = _exact(gaps.mean(axis=0))
    return Difference(d.mean(), d, over_patients(d, data.groups), over_folds(data.fold_means(gaps), data.fold_count))


def share_their_fit(pair: Pair, of_one_fit: Collection[Series]) -> bool:
    """Whether both are known to be rules over one backbone, between which the luck of its training cancels."""
    return pair[0][0] == pair[1][0] and all(series in of_one_fit for series in pair)


def _exact(gaps: np.ndarray) -> np.ndarray:
    return np.where(np.abs(gaps) < ROUNDING, 0, gaps)


def comparisons_table(
    data: Predictions,
    pairs: Sequence[Pair],
    declared: Collection[Pair] = (),
    metrics: Sequence[str] = PAIRED_METRICS,
    of_one_fit: Collection[Series] = (),
) -> pd.DataFrame:
    """Declared pairs form a Holm family of their own, and make the others exploratory.

    `of_one_fit` lists the series that a run declares to move with their backbone's fit. A name proves nothing.
    """
    families = {"all": list(pairs)}
    if declared:
        families = {"primary": list(declared), "exploratory": [pair for pair in pairs if pair not in declared]}
    rows = []
    for metric in metrics:
        if metric == "auroc_per_fold" and data.fold_count == 1:
            continue
        for family, members in families.items():
            own = [_row(data, pair, metric, len(members), share_their_fit(pair, of_one_fit)) for pair in members]
            if tested := [row for row in own if not np.isnan(row["p"])]:
                adjusted = multipletests([row["p"] for row in tested], method="holm")[1]
                for row, p_holm in zip(tested, adjusted, strict=True):
                    row["p_holm"] = p_holm
            rows += [row | {"family": family, "verdict": _verdict(row) if metric == "brier" else ""} for row in own]
    return pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(("better", "worse", "tied"), "Int64"))


def _row(data: Predictions, pair: Pair, metric: str, family_size: int, one_fit: bool) -> dict:
    gap = difference(data, pair, metric)
    refitted = data.fold_count > 1 and not one_fit
    tests = [Spread(REFIT_ALLOWANCE * test.error, test.freedom) for test in gap.tests] if refitted else gap.tests
    half = max((test.half_width for test in tests), default=np.nan)
    p = max((test.p(gap.estimate) for test in tests), default=np.nan)
    row: dict = dict(zip(COLUMNS, (*pair[0], *pair[1], metric), strict=False)) | {
        "difference": gap.estimate,
        "low": gap.estimate - half,
        "high": gap.estimate + half,
        "p_patient": gap.patient_test.p(gap.estimate) if gap.patient_test else np.nan,
        "p_fold": gap.fold_test.p(gap.estimate) if gap.fold_test else np.nan,
        "p_refit": p if refitted else np.nan,
        "p": p,
        "p_holm": np.nan,
        "detectable": max((test.detectable(family_size) for test in tests), default=np.nan),
        "note": "" if gap.tests else "too few groups of a class for this test",
    }
    if gap.each_patient is not None:
        gain = -gap.each_patient if metric in LOWER_IS_BETTER else gap.each_patient
        squares = np.sort(gain**2)
        row |= {"better": np.sum(gain > 0), "worse": np.sum(gain < 0), "tied": np.sum(gain == 0)}
        row["top3_share"] = squares[-3:].sum() / squares.sum() if squares.any() else np.nan
    return row


def _verdict(row: dict) -> str:
    if row["better"] == row["worse"] == 0:
        return "identical"
    if row["p_holm"] < ALPHA:
        return "better" if row["difference"] < 0 else "worse"
    return "inconclusive"
