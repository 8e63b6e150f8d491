"""The checks that every run makes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import scale

from cvrunner.audit.duplicates import Look, shared_images
from cvrunner.cohort.cohort import Cohort
from cvrunner.cohort.ids import alike_ids, rounded_ids
from cvrunner.core.phrases import counted, some
from cvrunner.core.scores import auroc
from cvrunner.core.units import unit_names, unit_numbers, units_of
from cvrunner.evaluation.inference import auroc_interval

SHORTCUT_FOLDS, COMMON_SIZES = 5, 12


@dataclass(frozen=True)
class Finding:
    check: str
    found: bool
    text: str


@dataclass(frozen=True)
class Audit:
    cohort: Cohort  # with pixel_hash, and with its groups joined if that was wanted
    findings: list[Finding]
    duplicates: pd.DataFrame


def audit_cohort(cohort: Cohort, looks: list[Look], join: bool) -> Audit:
    cohort = cohort.having(pixel_hash=[look.pixel_hash for look in looks])
    pairs = shared_images(cohort.images, looks)
    identical, blank, near = (pairs[pairs["kind"] == kind] for kind in ("identical", "blank", "near"))
    apart = _across_groups(identical, cohort)
    if join and apart:
        cohort = cohort.joining(identical["patient"], identical["other_patient"])
    outcome = "Their groups were joined." if join else "Their groups were not joined, so splits may leak."
    findings = [
        _shared("Identical images", identical, "pixel-identical", outcome if apart else "They share a group already."),
        _shared("Blank images", blank, "identical but blank", "They say nothing of a patient, and join no groups."),
        _shared(
            "Near-duplicates",
            near,
            "nearly identical",
            "If they are copies, remove them or give those patients one group."
            if _across_groups(near, cohort)
            else "They share a group already.",
        ),
        _ids(cohort),
        _shortcut("Image size", _size_features(looks), cohort.images),
        _shortcut("Magnification mix", pd.get_dummies(cohort.images["magnification"]), cohort.images),
    ]
    return Audit(cohort, findings, pairs)


def _across_groups(pairs: pd.DataFrame, cohort: Cohort) -> bool:
    group = cohort.group_of
    return bool((group[pairs["patient"]].to_numpy() != group[pairs["other_patient"]].to_numpy()).any())


def _shared(check: str, pairs: pd.DataFrame, how: str, outcome: str) -> Finding:
    if pairs.empty:
        return Finding(check, False, "None across patients.")
    counts = pairs.value_counts(["patient", "other_patient"])
    who = some((f"{one} and {other} ({count:,})" for (one, other), count in counts.items()), 5, "; ")
    found = f"Patients share {counted(len(pairs), f'{how} image')}: {who}."
    return Finding(check, True, f"{found} {outcome} duplicates.csv lists the files.")


def _ids(cohort: Cohort) -> Finding:
    images = cohort.images
    columns = [images[name] for name in ("patient", "group", cohort.site_column) if name]
    if "unit" in images and not images["unit"].equals(images["image"]):
        columns.append(unit_names(images))
    text = " ".join(filter(None, [alike_ids(*columns), rounded_ids(images["patient"])]))
    return Finding("Ids", bool(text), text or "No two differ only in case, spacing or zeros.")


def _size_features(looks: list[Look]) -> pd.DataFrame:
    sizes = pd.Series([look.size for look in looks])
    common = {str(size): sizes == size for size in sizes.value_counts().index[:COMMON_SIZES]}
    return pd.DataFrame(np.log(sizes.tolist()), columns=["width", "height"]).assign(**common)


def _shortcut(check: str, features: pd.DataFrame, images: pd.DataFrame) -> Finding:
    """Whether a patient's mean of these features predicts the label in groups that the regression has not seen."""
    patients = units_of(images)
    means = features.astype(float).groupby(unit_numbers(images)).mean().round(9)
    labels, groups = patients["label"].to_numpy(), pd.factorize(patients["group"])[0]
    counts = [len(np.unique(groups[labels == label])) for label in (0, 1)]
    if (means.nunique() == 1).all():
        return Finding(check, False, "The same for every patient.")
    if min(counts) < SHORTCUT_FOLDS:
        return Finding(check, False, f"Not checked: that needs {SHORTCUT_FOLDS} groups of each class.")
    values, scores = scale(means), np.zeros(len(labels))
    for train, test in GroupKFold(SHORTCUT_FOLDS, shuffle=True, random_state=0).split(values, groups=groups):
        if np.ptp(labels[train]):
            model = LogisticRegression(class_weight="balanced").fit(values[train], labels[train])
            scores[test] = model.decision_function(values[test])
    area = auroc(labels, scores)
    low, high = auroc_interval(area, *counts)
    score = f"patient AUROC {area:.2f} ({low:.2f} to {high:.2f})"
    if low > 0.5:
        return Finding(check, True, f"{check} alone predicts the label, with {score}. A model may learn that instead.")
    return Finding(check, False, f"No sign that it predicts the label: {score}.")
