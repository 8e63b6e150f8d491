"""Looks for what predicts the label without a look at the tissue."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm
from sklearn.model_selection import GroupKFold

from cvrunner.aggregation.column_model import ColumnEncoding
from cvrunner.audit import Finding
from cvrunner.audit.duplicates import ImageSummary
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.covariates import infer_types
from cvrunner.core.errors import InputError
from cvrunner.core.phrases import counted, truncated_list
from cvrunner.core.units import unit_columns, unit_noun, unit_numbers, units_of
from cvrunner.evaluation.inference import auroc_interval
from cvrunner.targets.interface import Target
from cvrunner.targets.linear import balanced_weights, standardised

FOLDS, COMMON_SIZES, MAX_COLUMNS = 5, 12, 200
LEAKAGE_AUROC = 0.95
TOO_FEW = f"Not checked: that needs {FOLDS} groups of each of two classes, or with an event."


@dataclass(frozen=True)
class AurocEstimate:
    """A cross-validated AUROC with its confidence interval. Without classes, it is a C-index."""

    auroc: float
    low: float
    high: float
    p_value: float  # one-sided, against an AUROC of 0.5
    title: str = "AUROC"

    def __str__(self) -> str:
        return f"{self.title} {self.auroc:.2f} ({self.low:.2f} to {self.high:.2f})"


def table_findings(cohort: Cohort) -> Iterator[Finding]:
    images = cohort.images
    if not cohort.is_table_alone and (cohort.row_noun != "scan" or images["magnification"].nunique() > 1):
        yield shortcut_finding("Magnification mix", pd.get_dummies(images["magnification"]), cohort)
    if (columns := cohort.patient_columns) is not None:
        others = [*unit_columns(images), cohort.site_column, *cohort.possible_sites]  # sites.py examines the sites
        yield _column_finding(columns.drop(columns=others, errors="ignore"), cohort)


def size_features(summaries: list[ImageSummary]) -> pd.DataFrame:
    sizes = pd.Series([summary.size for summary in summaries])
    common = {str(size): sizes == size for size in sizes.value_counts().index[:COMMON_SIZES]}
    return pd.DataFrame(np.log(sizes.tolist()), columns=["width", "height"]).assign(**common)


def shortcut_finding(check: str, features: pd.DataFrame, cohort: Cohort) -> Finding:
    """Returns whether each unit's mean of these features, which have one row an image, predicts the label."""
    noun, means = unit_noun(cohort.images), features.astype(float).groupby(unit_numbers(cohort.images)).mean().round(9)
    if (means.nunique() == 1).all():
        return Finding(check, False, f"The same for every {noun}.")
    if not (score := cross_validated_auroc(means.to_numpy(), units_of(cohort.images), cohort.target)):
        return Finding(check, False, TOO_FEW, checked=False)
    if score.low > 0.5:
        return Finding(
            check, True, f"{check} alone predicts the label, with {noun} {score}. A model may learn that instead."
        )
    return Finding(check, False, f"No sign that it predicts the label: {noun} {score}.")


def _column_finding(table: pd.DataFrame, cohort: Cohort) -> Finding:
    check, units, scores = "Patient columns", units_of(cohort.images), {}
    for name in table.columns[:MAX_COLUMNS]:
        if (column := _typed_column(table, name)) is not None:
            values = ColumnEncoding.fit(column).encoded(column)
            if not (score := cross_validated_auroc(values, units, cohort.target)):
                return Finding(check, False, TOO_FEW, checked=False)
            scores[name] = score
    ranked = {f"`{name}`, {score}": score for name, score in sorted(scores.items(), key=lambda item: -item[1].auroc)}
    sentences = []
    if leaking := [text for text, score in ranked.items() if score.auroc >= LEAKAGE_AUROC]:
        sentences.append(
            f"A column gives the label away: {truncated_list(leaking, 5, '; ')}. If it was recorded with or "
            "after the outcome, no arm should use it."
        )
    predictive = [text for text, score in ranked.items() if score.auroc < LEAKAGE_AUROC and score.low > 0.5]
    if cohort.is_table_alone:  # whose columns are meant to predict the label
        predictive = []
        sentences = sentences or [f"None of {counted(len(scores), 'column')} gives the label away."]
    if predictive:
        sentences.append(
            f"A column predicts the label by itself: {truncated_list(predictive, 5, '; ')}. An arm with those "
            "`columns` shows whether the images add to it."
        )
    if not sentences and scores:
        sentences.append(f"No sign that any of {counted(len(scores), 'column')} predicts the label.")
    if others := [f"`{name}`" for name in table if name not in scores]:
        sentences.append(
            f"Not checked, as blank, of too many categories or past the first {MAX_COLUMNS}: {truncated_list(others)}."
        )
    return Finding(check, bool(leaking or predictive), " ".join(sentences) or "There are none.", checked=bool(scores))


def _typed_column(table: pd.DataFrame, name: str) -> pd.DataFrame | None:
    for categorical in ((), (name,)):
        with suppress(InputError):
            return infer_types(table, [name], categorical)
    return None


def cross_validated_auroc(values: np.ndarray, units: pd.DataFrame, target: Target) -> AurocEstimate | None:
    """Returns the concordance of the target's regression, cross-validated by group.

    Rare classes are left out, and the result is None if too little remains.
    """
    labels = units["label"].to_numpy()
    counts, total = target.count_by_class(labels, units["group"]), units["group"].nunique()
    common = ~np.isin(target.class_of(labels), counts.index[counts < FOLDS])
    if total < FOLDS or not common.any() or not target.is_informative(labels[common]):
        return None
    values, labels, counts = standardised(values[common], np.float64)[0], labels[common], counts[counts >= FOLDS]
    groups = pd.factorize(units["group"])[0][common]
    folds = np.zeros(len(labels), int)
    for fold, (_, test) in enumerate(GroupKFold(FOLDS, shuffle=True, random_state=0).split(values, groups=groups)):
        folds[test] = fold
    rows = np.arange(len(labels))
    weights = balanced_weights(rows, target.loss_strata(labels), folds != np.arange(FOLDS)[:, None])
    # Rounded, so that what is constant ranks nobody.
    p = target.probabilities(target.fit_linear(values, labels, weights, 1).logits(values)[folds, rows]).round(9)
    area, smaller = target.concordance(labels, p), int(min(counts, default=total))
    larger = int(counts.sum() - smaller) if len(counts) > 1 else total
    # Mann and Whitney's variance, counting groups
    p_value = norm.sf(area, 0.5, np.sqrt((larger + smaller + 1) / (12 * larger * smaller)))
    return AurocEstimate(area, *auroc_interval(area, larger, smaller), float(p_value), target.concordance_name[1])
