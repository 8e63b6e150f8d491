"""Image-level results, from the folds' image predictions."""

import numpy as np
import pandas as pd

from cvrunner.core.natural_order import naturally_sorted
from cvrunner.evaluation.aligned import BINARY, per_patient
from cvrunner.evaluation.metrics import calibration_error, stated_and_observed
from cvrunner.targets.interface import Target
from cvrunner.targets.ordinal import QuadraticKappa
from cvrunner.targets.scores import balanced_accuracy_of, macro_f1_of

FOLD = ["repeat", "fold", "backbone"]


def ensemble(predictions: pd.DataFrame, images: pd.DataFrame, role: str, target: Target) -> pd.DataFrame:
    """Each image's mean probability over members, `before` and `after` the temperature."""
    rows = predictions[predictions["role"] == role]
    before = target.probabilities(target.values(rows, "logit"))
    stages = target.columns("before", before) | target.columns("after", target.values(rows, "probability"))
    means = rows.assign(**stages).groupby([*FOLD, "image"], sort=False)[list(stages)].mean().reset_index()
    return means.join(images.filter(["patient", "unit", "label", "magnification"]), on="image")


def calibration_table(
    held_out: pd.DataFrame, temperatures: pd.DataFrame, bins: int, target: Target = BINARY
) -> pd.DataFrame:
    rows = []
    for place, fold in held_out.groupby(FOLD, sort=False):
        row = dict(zip(FOLD, place, strict=True))
        for stage in ("before", "after"):
            scores = _calibration(target.values(fold, stage), fold["label"].to_numpy(), bins, target)
            row |= {f"{metric}_{stage}": value for metric, value in scores.items()}
        rows.append(row)
    return temperatures.merge(pd.DataFrame(rows), on=FOLD)


def image_metrics_table(scored: pd.DataFrame, bins: int, target: Target = BINARY) -> pd.DataFrame:
    """Overall and by magnification. No intervals: a patient's images are not independent."""
    rows = []
    for backbone, own in scored.groupby("backbone", sort=False):
        parts = [(name, own[own["magnification"] == name]) for name in naturally_sorted(own["magnification"])]
        for name, part in [("all", own), *parts]:
            scores = pd.DataFrame([_image_scores(repeat, bins, target) for _, repeat in part.groupby("repeat")]).mean()
            note = "" if part["label"].nunique() > 1 else "these images are of one class"
            size = {"images": part["image"].nunique()}
            rows.append({"backbone": backbone, "magnification": name, **size, **scores, "note": note})
    return pd.DataFrame(rows)


def member_scores(predictions: pd.DataFrame, images: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Each member on its validation images. On images of one class, nothing can be said against it."""
    rows, labels = [], images["label"].to_numpy()
    for place, own in predictions[predictions["role"] == "validation"].groupby([*FOLD, "member"], sort=False):
        truth, logits = labels[own["image"]], target.values(own, "logit")
        balanced = float(balanced_accuracy_of(_counts(truth, target.decisions_of_logits(logits), target)))
        # One logit ranks as its probability does, and is not rounded to 1.
        auroc = target.auroc(truth, logits if target.is_binary else target.probabilities(logits))
        present = len(np.unique(truth))
        rows.append((*place, auroc, balanced, present > 1 and (auroc <= 0.5 or balanced <= 1 / present)))
    return pd.DataFrame(rows, columns=[*FOLD, "member", "auroc", "balanced_accuracy", "no_better_than_constant"])


def _counts(labels: np.ndarray, called: np.ndarray, target: Target) -> np.ndarray:
    classes = len(target.classes)
    return np.bincount(classes * labels + called, minlength=classes**2)


def _calibration(p: np.ndarray, labels: np.ndarray, bins: int, target: Target) -> dict[str, float]:
    losses = {metric: per_patient(metric, p, labels, target).mean() for metric in ("brier", "nll")}
    return losses | {"ece": calibration_error(*stated_and_observed(p, labels, target), bins, np.ones((len(p), 1)))[0]}


def _image_scores(images: pd.DataFrame, bins: int, target: Target) -> dict[str, float]:
    p, labels = target.values(images, "after"), images["label"].to_numpy()
    correct = pd.Series(per_patient("accuracy", p, labels, target))
    counts, several = _counts(labels, target.decisions(p), target), labels.min() < labels.max()
    scores = {
        "accuracy": correct.mean(),
        "mean_patient_accuracy": correct.groupby(images["patient"].to_numpy()).mean().mean(),
        "macro_f1": float(macro_f1_of(counts)) if several else np.nan,
        "auroc": target.auroc(labels, p) if several else np.nan,
        **_calibration(p, labels, bins, target),
    }
    if target.kind == "ordinal":
        scores["quadratic_kappa"] = float(QuadraticKappa(target).of_counts(counts)) if several else np.nan
        scores["mae"] = per_patient("mae", p, labels, target).mean()
    return scores
