"""Image-level results, from the folds' image predictions."""

import numpy as np
import pandas as pd

from cvrunner.core.natural_order import naturally_sorted
from cvrunner.core.outcome import Outcome, called_positive
from cvrunner.core.scores import auroc, balanced_accuracy_of, confusion, macro_f1
from cvrunner.evaluation.aligned import per_patient
from cvrunner.evaluation.metrics import calibration_error

FOLD = ["repeat", "fold", "backbone"]


def ensemble(predictions: pd.DataFrame, images: pd.DataFrame, role: str, outcome: Outcome) -> pd.DataFrame:
    """Each image's mean probability over members, `before` and `after` the temperature."""
    rows = predictions[predictions["role"] == role]
    before = outcome.probabilities(outcome.values(rows, "logit"))
    rows = rows.assign(**outcome.columns("before", before), after=rows["probability"])
    means = rows.groupby([*FOLD, "image"], sort=False)[["before", "after"]].mean().reset_index()
    return means.join(images.filter(["patient", "unit", "label", "magnification"]), on="image")


def calibration_table(held_out: pd.DataFrame, temperatures: pd.DataFrame, bins: int) -> pd.DataFrame:
    rows = []
    for place, fold in held_out.groupby(FOLD, sort=False):
        row = dict(zip(FOLD, place, strict=True))
        for stage in ("before", "after"):
            scores = _calibration(fold[stage].to_numpy(), fold["label"].to_numpy(), bins)
            row |= {f"{metric}_{stage}": value for metric, value in scores.items()}
        rows.append(row)
    return temperatures.merge(pd.DataFrame(rows), on=FOLD)


def image_metrics_table(scored: pd.DataFrame, bins: int) -> pd.DataFrame:
    """Overall and by magnification. No intervals: a patient's images are not independent."""
    rows = []
    for backbone, own in scored.groupby("backbone", sort=False):
        parts = [(name, own[own["magnification"] == name]) for name in naturally_sorted(own["magnification"])]
        for name, part in [("all", own), *parts]:
            scores = pd.DataFrame([_image_scores(repeat, bins) for _, repeat in part.groupby("repeat")]).mean()
            note = "" if part["label"].nunique() == 2 else "these images are of one class"
            size = {"images": part["image"].nunique()}
            rows.append({"backbone": backbone, "magnification": name, **size, **scores, "note": note})
    return pd.DataFrame(rows)


def member_scores(predictions: pd.DataFrame, images: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    """Each member on its validation images. A constant prediction scores 0.5 on both measures."""
    rows, labels = [], images["label"].to_numpy()
    for place, own in predictions[predictions["role"] == "validation"].groupby([*FOLD, "member"], sort=False):
        truth, logits = labels[own["image"]], outcome.values(own, "logit")
        counts = confusion(truth, outcome.decisions_of_logits(logits)).sum(axis=0)
        scores = outcome.auroc(truth, logits), float(balanced_accuracy_of(counts))
        rows.append((*place, *scores, min(scores) <= 0.5))
    return pd.DataFrame(rows, columns=[*FOLD, "member", "auroc", "balanced_accuracy", "no_better_than_constant"])


def _calibration(p: np.ndarray, labels: np.ndarray, bins: int) -> dict[str, float]:
    losses = {metric: per_patient(metric, p, labels).mean() for metric in ("brier", "nll")}
    return losses | {"ece": calibration_error(p, labels, bins, np.ones((len(p), 1)))[0]}


def _image_scores(images: pd.DataFrame, bins: int) -> dict[str, float]:
    p, labels = images["after"].to_numpy(), images["label"].to_numpy()
    correct = pd.Series(per_patient("accuracy", p, labels))
    both = labels.min() < labels.max()
    return {
        "accuracy": correct.mean(),
        "mean_patient_accuracy": correct.groupby(images["patient"].to_numpy()).mean().mean(),
        "macro_f1": macro_f1(labels, called_positive(p)) if both else np.nan,
        "auroc": auroc(labels, p) if both else np.nan,
        **_calibration(p, labels, bins),
    }
