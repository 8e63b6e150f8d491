"""Numbers and the answer, in words."""

import numpy as np
import pandas as pd

from cvrunner.core.phrases import counted, some
from cvrunner.core.series import Pair, Series, series_name
from cvrunner.report.results import Results

UNDEFINED = "undefined"
METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "auroc_per_fold": "AUROC per fold",
    "auprc": "AUPRC",
    "brier": "Brier",
    "nll": "NLL",
    "ece": "ECE",
}


def number(value: float, digits: int = 3) -> str:
    return UNDEFINED if np.isnan(value) else f"{value:z.{digits}f}".replace("-", "−")


def with_interval(estimate: float, low: float, high: float, digits: int = 3) -> str:
    interval = "" if np.isnan(low) else f" ({number(low, digits)} to {number(high, digits)})"
    return number(estimate, digits) + interval


def p_value(p: float) -> str:
    return "<0.001" if p < 0.001 else number(p)


def pair_of(row: pd.Series) -> Pair:
    return (row["backbone"], row["method"]), (row["reference_backbone"], row["reference_method"])


def pair_name(pair: Pair) -> str:
    method, reference = pair
    return f"{series_name(method)} against {reference[1] if reference[0] == method[0] else series_name(reference)}"


def metric_of(results: Results, series: Series, metric: str) -> pd.Series:
    table = results.metrics
    own = (table["backbone"] == series[0]) & (table["method"] == series[1])
    return table[own & (table["metric"] == metric)].iloc[0]


def answer(results: Results) -> list[str]:
    """What beat its reference, what is inconclusive, and what this cohort could have shown."""
    data, sentences = results.predictions, []
    if results.run and results.run.stored.record.synthetic:
        sentences.append("These images are synthetic: the numbers say nothing about real patients.")
    brier, auroc = (
        with_interval(*metric_of(results, results.reference, metric)[["estimate", "low", "high"]])
        for metric in ("brier", "auroc")
    )
    sentences.append(
        f"On {results.scored} in {counted(data.group_count, 'group')}, "
        f"{series_name(results.reference)} has a Brier score of {brier} and an AUROC of {auroc}; intervals are 95 %."
    )
    for family, rows in results.brier.groupby("family", sort=False):
        sentences += _family(family, rows, "the plain mean" if results.run and family == "all" else "its reference")
    if results.run and results.run.stored.record.design == "fixed-split":
        sentences.append(
            f"This fixed split is exploratory. It tests {len(data.patients):,} {results.noun}s, so one of "
            "them moves the "
            f"accuracy by {100 / len(data.patients):.1f} points, and it shows nothing of how the results vary with the "
            "split or the training. The attention networks learn from in-sample predictions, which look surer than "
            "those for a new patient. A verdict here is about these fitted models, not about the methods: one poorly "
            "fitted temperature moves every patient alike. Use cross-validation to compare methods."
        )
    return sentences


def _difference(row: pd.Series) -> str:
    """With enough digits that an interval about 0 does not read as 0."""
    width = row["high"] - row["low"]
    digits = int(np.clip(1 - np.floor(np.log10(width)), 3, 6)) if width > 0 else 3
    return with_interval(row["difference"], row["low"], row["high"], digits)


def _family(family: str, rows: pd.DataFrame, baseline: str) -> list[str]:
    kind = {"all": "paired", "primary": "declared primary", "exploratory": "exploratory"}[family]
    verdicts = rows["verdict"].value_counts()
    tally = ", ".join(f"{verdicts[v]} {v}" for v in ("better", "worse", "inconclusive", "identical") if v in verdicts)
    sentences = [f"Of {counted(len(rows), f'{kind} comparison')} of the Brier score, after Holm's correction: {tally}."]
    if "better" not in verdicts:
        sentences[0] += f" None shows a method to beat {baseline}."
    for verdict in ("better", "worse", *(["inconclusive"] if family == "primary" else [])):
        found = [
            f"{pair_name(pair_of(row))}, difference {_difference(row)}"
            for _, row in rows[rows["verdict"] == verdict].sort_values("p").iterrows()
        ]
        if found:
            sentences.append(f"{verdict.capitalize()}: {some(found, 6, '; ')}.")
    detectable = rows.loc[rows["verdict"] == "inconclusive", "detectable"].dropna()
    if len(detectable) and family != "exploratory":
        span = f" ({number(detectable.min())} to {number(detectable.max())}, depending on the pair)"
        sentences.append(
            "Inconclusive does not mean equivalent: with 80 % power, this cohort could have detected a Brier "
            f"difference of about {number(detectable.median())}{span if len(detectable) > 1 else ''}."
        )
    return sentences
