"""Image-level results, from the folds' image predictions."""

import numpy as np
import pandas as pd

from cvrunner.core.phrases import naturally_sorted
from cvrunner.evaluation.predictions import BINARY
from cvrunner.targets.interface import Target
from cvrunner.targets.scores import balanced_accuracy_of, confusion_matrix

FOLD = ["repeat", "fold", "backbone"]
CALIBRATION_METRICS = ("brier", "nll", "ece")


def ensemble(predictions: pd.DataFrame, images: pd.DataFrame, role: str, target: Target) -> pd.DataFrame:
    """Returns each image's mean probability over the members, `before` and `after` calibration."""
    rows = predictions[predictions["role"] == role]
    before = target.probabilities(target.values(rows, "logit"))
    stages = target.columns("before", before) | target.columns("after", target.values(rows, "probability"))
    means = rows.assign(**stages).groupby([*FOLD, "image"], sort=False)[list(stages)].mean().reset_index()
    return means.join(images.filter(["patient", "unit", "label", "magnification"]), on="image")


def calibration_table(
    held_out: pd.DataFrame, temperatures: pd.DataFrame, bins: int, target: Target = BINARY
) -> pd.DataFrame:
    """Returns each fold's temperature, with the scores of its held-out images before and after calibration."""
    rows, metrics = [], [target.metric(name).with_bins(bins) for name in CALIBRATION_METRICS]
    for key, fold in held_out.groupby(FOLD, sort=False):
        row, labels = dict(zip(FOLD, key, strict=True)), fold["label"].to_numpy()
        for stage in ("before", "after"):
            p = target.values(fold, stage)
            row |= {f"{metric.name}_{stage}": metric.estimate(labels, p) for metric in metrics}
        rows.append(row)
    return temperatures.merge(pd.DataFrame(rows), on=FOLD)


def image_metrics_table(scored: pd.DataFrame, bins: int, target: Target = BINARY) -> pd.DataFrame:
    """Scores all images, and each magnification's. A patient's images are dependent, so there are no intervals."""
    rows = []
    for backbone, images in scored.groupby("backbone", sort=False):
        subsets = [
            (name, images[images["magnification"] == name]) for name in naturally_sorted(images["magnification"])
        ]
        for name, subset in [("all", images), *subsets]:
            repeats = [_image_scores(repeat, bins, target) for _, repeat in subset.groupby("repeat")]
            row = {"backbone": backbone, "magnification": name, "images": subset["image"].nunique()}
            note = "" if subset["label"].nunique() > 1 else "these images are of one class"
            rows.append({**row, **pd.DataFrame(repeats).mean(), "note": note, "threshold": target.usual_threshold})
    return pd.DataFrame(rows)


def member_scores(predictions: pd.DataFrame, images: pd.DataFrame, target: Target) -> pd.DataFrame:
    """Scores each member on its validation images. If those are of one class, nothing can be said against it."""
    rows, image_labels = [], images["label"].to_numpy()
    for key, member in predictions[predictions["role"] == "validation"].groupby([*FOLD, "member"], sort=False):
        labels, logits = image_labels[member["image"]], target.values(member, "logit")
        matrix = confusion_matrix(labels, target.decisions_of_logits(logits), len(target.classes))
        balanced = float(balanced_accuracy_of(matrix))
        auroc, present = target.auroc(labels, target.ranking_scores(logits)), len(np.unique(labels))
        rows.append((*key, auroc, balanced, present > 1 and (auroc <= 0.5 or balanced <= 1 / present)))
    return pd.DataFrame(rows, columns=[*FOLD, "member", "auroc", "balanced_accuracy", "no_better_than_constant"])


def _image_scores(images: pd.DataFrame, bins: int, target: Target) -> dict[str, float]:
    p, labels = target.values(images, "after"), images["label"].to_numpy()
    correct = pd.Series(target.decisions(p) == labels, dtype=float)
    scores = {
        "accuracy": correct.mean(),
        "mean_patient_accuracy": correct.groupby(images["patient"].to_numpy()).mean().mean(),
    }
    for metric in map(target.metric, target.image_metrics):
        is_defined = np.ptp(labels) or not metric.needs_two_classes
        scores[metric.name] = metric.with_bins(bins).estimate(labels, p) if is_defined else np.nan
    return scores
